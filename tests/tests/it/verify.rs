//! `agent-shim verify`: the hash chain, and the probe's record of sessions.

use agent_shim_tests::{Host, Machine, Mode, Outcome, Probe, Run, wait_for, wait_until};

/// Takes the chain off, so that the next command computes it anew, as a careful forger would.
pub const RECHAIN: &str = "ALTER TABLE events DROP hash; ALTER TABLE events DROP facts;
    DROP TABLE head; DROP TABLE pruned; PRAGMA user_version = 1";
const WHITEWASH: &str = r#"UPDATE sessions SET verdict = 'clean', violations = 0; DELETE FROM events WHERE event = 'violation';
    UPDATE events SET detail = replace(detail, '"violations"', '"clean"')"#;

fn verify(m: &Machine) -> Outcome {
    m.shim(["verify"]).finish()
}

/// Runs `check` on an edited trail, and then puts the trail back.
fn edited(m: &Machine, sql: &str, check: impl FnOnce()) {
    let copy = |from, to| {
        m.sh(&format!("cd {}; rm -f {to}/trail.db*; mkdir -p {to}; cp {from}/trail.db* {to}", Machine::STATE))
    };
    copy(".", "saved").succeeds();
    m.open_trail().execute_batch(sql).unwrap();
    check();
    copy("saved", ".").succeeds();
}

#[test]
fn each_kind_of_edit_is_found_and_named() {
    let m = Machine::new();
    verify(&m).succeeds().prints("no edit found: 0 events");
    m.write("AGENT_SCOPE.yaml", "write: [src/]\n");
    m.run("touch stray").exits(2);
    m.run("true").succeeds();
    verify(&m).succeeds().prints("5 events of 2 sessions").prints("only the chain itself").prints("no probe");
    for (sql, finding) in [
        ("UPDATE sessions SET verdict = 'clean'", r#"changed from "violations" to "clean""#),
        ("UPDATE sessions SET violations = 0", "changed from 1 to 0"),
        ("UPDATE sessions SET scope = NULL", "`scope` of session"),
        ("UPDATE sessions SET worktree = '/other'", "`worktree` of session"),
        ("UPDATE sessions SET hosts = '[\"a:1\"]'", "`hosts` of session"),
        ("UPDATE sessions SET seq = 9 WHERE seq = 1", "`seq` of session"),
        ("DELETE FROM sessions WHERE seq = 1", "the row of session"),
        ("UPDATE events SET detail = '{}' WHERE seq = 2", "event 2 was edited"),
        ("UPDATE events SET detail = x'ff', time = 'never' WHERE seq = 2", "event 2 was edited"),
        (
            "UPDATE events SET seq = -seq WHERE seq IN (1, 2); UPDATE events SET seq = 3 + seq WHERE seq < 0",
            "moved",
        ),
        ("DELETE FROM events WHERE seq = 2", "event 2 was deleted"),
        (
            "DELETE FROM events WHERE seq < 4; DELETE FROM sessions WHERE seq = 1",
            "events 1 to 3 were deleted",
        ),
        (
            "DELETE FROM events WHERE seq > 3; DELETE FROM sessions WHERE seq = 2",
            "events 4 to 5 were deleted",
        ),
        ("UPDATE events SET hash = NULL WHERE seq = 5", "event 5 was added"),
        ("INSERT INTO events (time, event, detail) VALUES (0, 'notice', '{}')", "event 6 was added"),
        (
            "INSERT INTO pruned SELECT seq, 0, hash FROM events WHERE seq = 2; DELETE FROM events WHERE seq = 2",
            "event 2 was deleted, and passed off as pruned",
        ),
    ] {
        edited(&m, sql, || _ = verify(&m).exits(2).prints("the trail was edited").prints(finding));
    }

    // Later work covers nothing up.
    edited(&m, "DELETE FROM events WHERE seq = 5; UPDATE sessions SET verdict = 'clean'", || {
        m.run("true").succeeds();
        verify(&m).exits(2).prints("event 5 was deleted").prints("`verdict`");
    });

    let last = m.log().pop().unwrap();
    let head = format!("{}:{}", last["seq"], last["hash"].as_str().unwrap());
    m.shim(["verify", "--head", &head])
        .finish()
        .succeeds()
        .prints("through event 5")
        .never_shows("only the chain");
    m.shim(["verify", "--head", "5"]).finish().exits(1).says("64 digits");
    m.open_trail().execute_batch(&format!("{WHITEWASH}; {RECHAIN}")).unwrap();
    verify(&m).succeeds();
    let report = m.shim(["verify", "--json", "--head", &head]).finish().exits(2).json_lines();
    assert_eq!(report[0]["edits"][0], "event 5 or one before it is not what `--head` holds");
}

#[test]
fn a_second_sweep_a_lost_session_a_renamed_worktree_and_a_new_trail_are_no_edits() {
    let mut m = Machine::new();
    m.write("AGENT_SCOPE.yaml", "write: [src/]\n");
    let script = "(until [ -e ~/project/src/go ]; do sleep 0.02; done; touch stray) > /dev/null 2>&1 &";
    m.launch(Mode::Exec, script).finish().succeeds();
    m.wait_for_session("ended");
    m.write("src/go", "");
    wait_until("the watcher to end", || m.watchers().is_empty());
    assert_eq!(m.events("swept-again")[0]["verdict"], "violations");

    let (_agent, _) = m.start_waiting_agent(Mode::Supervise);
    verify(&m).succeeds();
    m.kill_watcher();
    m.run("true").succeeds().says("lost its watcher");
    m.sh("mv ~/project ~/renamed").succeeds();
    m.worktree = m.path("~/renamed");
    m.shim(["status"]).finish().succeeds();
    assert_eq!(m.sessions()[0]["worktree"], m.worktree.to_str().unwrap());
    verify(&m).succeeds().prints("of 3 sessions");

    m.sh(&format!("rm {}/trail.db*", Machine::STATE)).succeeds();
    m.shim(["status"]).finish().succeeds();
    assert_eq!(m.sessions()[0]["agent"], "unknown");
    verify(&m).succeeds();
}

#[test]
fn the_probe_shows_a_chain_that_was_computed_anew_and_keeps_sessions_of_other_state_folders() {
    let Some(probe) = Probe::shared() else { return };
    let m = probe.machine(Host::USER).unwrap();
    m.write("AGENT_SCOPE.yaml", "write: [src/]\n");
    probe.watch(m.walled("touch stray")).finish().exits(2);
    verify(&m).succeeds().prints("the probe, which has 1 session").never_shows("only the chain");
    for (sql, finding) in [
        (WHITEWASH, "another verdict than the probe's, `violations`"),
        ("DELETE FROM events WHERE event = 'violation'", "is not what the probe holds"),
        ("DELETE FROM events; DELETE FROM sessions", "is gone; the probe has its verdict as `violations`"),
    ] {
        edited(&m, &format!("{sql}; {RECHAIN}"), || _ = verify(&m).exits(2).prints(finding));
    }
    let as_if_old =
        "INSERT INTO pruned SELECT max(seq), 0, hash FROM events; DELETE FROM events; DELETE FROM sessions";
    edited(&m, as_if_old, || _ = verify(&m).exits(2).prints("passed off as pruned"));

    m.sh(&format!("mv {0} ~/moved && ln -s ~/moved {0}", Machine::STATE)).succeeds();
    verify(&m).succeeds().prints("the probe, which has 1 session");

    let state = m.path("~/hidden");
    probe.watch(m.walled("touch other")).env("XDG_STATE_HOME", &state).finish().exits(2);
    m.sh("rm -rf ~/hidden").succeeds();
    let is_hidden = |it: &serde_json::Value| it["state_folder"].as_str() == state.join("agent-shim").to_str();
    let kept = wait_for("the session's end", || {
        let listed = m.shim(["sessions", "--probe", "--json"]).finish().succeeds().json_lines();
        listed.into_iter().find(|it| is_hidden(it) && it["ended"].is_string())
    });
    assert_eq!((&kept["verdict"], kept["worktree"].as_str()), (&"violations".into(), m.worktree.to_str()));
    verify(&m).succeeds().prints("another state folder").prints(kept["id"].as_str().unwrap());
}
