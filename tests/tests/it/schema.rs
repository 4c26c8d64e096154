//! The stored formats of the trail, snapshots, grants and the undo store, and the trail's retention.

use std::fs;
use std::path::Path;
use std::process::Command;

use agent_shim_tests::{Machine, Run, offline_after};
use serde_json::{Value, json};

/// A trail as format 1 wrote it. A change to the schema takes a migration, and a fixture once it is released.
const FORMAT_1: &str = include_str!("../fixtures/trail-1.sql");

fn with_fixture() -> Machine {
    let m = Machine::new();
    m.write(format!("{}/trail.db", Machine::STATE), "");
    m.open_trail().execute_batch(FORMAT_1).unwrap();
    m
}

fn format_of(m: &Machine) -> (i64, Vec<String>) {
    let trail = m.open_trail();
    let mut schema = trail.prepare("SELECT sql FROM sqlite_schema WHERE sql NOT NULL ORDER BY name").unwrap();
    let statements = schema.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    (trail.query_row("PRAGMA user_version", [], |row| row.get(0)).unwrap(), statements)
}

#[test]
fn a_new_trail_has_the_format_of_a_migrated_one() {
    let m = Machine::new();
    m.run("true").succeeds();
    let stored = with_fixture();
    stored.sessions();
    assert_eq!(format_of(&m), format_of(&stored));
}

#[test]
fn a_trail_of_format_1_is_chained_and_a_watcher_of_that_format_may_finish_its_session() {
    let m = with_fixture();
    let open = "INSERT INTO sessions (id, agent, user, pid, worktree, run, holds, started)
                    VALUES ('ba9876543210', 'run', 'u', 1, '/w', 'exec', '{}', 0);
                INSERT INTO unfinished VALUES ('ba9876543210', x'');
                INSERT INTO events VALUES (9, 0, 'ba9876543210', 'session-started', '{}')";
    let write = |sql: &str| m.open_trail().execute_batch(sql).unwrap();
    let end = |id| {
        format!(
            "INSERT INTO events (time, session, event, detail) VALUES (0, '{id}', 'session-ended', '{{}}')"
        )
    };
    write(open);
    m.shim(["verify"]).finish().succeeds().prints("7 events of 2 sessions");
    write(
        &(end("ba9876543210")
            + "; UPDATE sessions SET ended = 0, verdict = 'clean' WHERE seq = 2; DELETE FROM unfinished"),
    );
    m.shim(["verify"]).finish().succeeds().prints("1 event from an older agent-shim");
    write("UPDATE sessions SET verdict = 'clean'; DELETE FROM open_alerts");
    m.shim(["verify"])
        .finish()
        .exits(2)
        .prints("`verdict` of session 0123456789ab")
        .prints("alert in event 6");
    write(&end("0123456789ab"));
    m.shim(["verify"]).finish().exits(2).prints("event 11 was added");
}

#[test]
fn a_trail_of_format_1_is_read_and_its_block_still_holds() {
    let m = with_fixture();
    let [session] = &m.sessions()[..] else { panic!("not one session") };
    assert_eq!((&session["task"], &session["scope"]), (&json!("Fix the source"), &json!(["src/"])));
    assert_eq!((&session["verdict"], &session["violations"]), (&json!("violations"), &json!(2)));
    assert_eq!(session["started"], "2020-01-01T00:00:00Z");
    assert_eq!(m.events("violation")[1]["path"], "stray");
    assert_eq!(m.dashboard().list("overview", "alerts")[0]["agent"], "codex");
    m.run("true").exits(1).says("/gone/.claude/settings.json");
}

/// The fixture is what format 1 kept of the same session, with the edited file's contents in two packs.
#[test]
fn an_undo_store_of_format_1_is_read() {
    let m = with_fixture();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/store-1");
    let store = m.path(Machine::STATE).join("store");
    Command::new("cp").arg("-r").arg(fixture).arg(&store).finish().succeeds();
    Command::new("chown").args(["-R", &m.uid().to_string()]).arg(&store).finish().succeeds();
    let patch = m.shim(["diff", "last"]).finish();
    patch
        .succeeds()
        .prints("+++ b/src/aa\n@@ -1,1 +1,1 @@\n-1\n+edited\n")
        .prints("+src/aa")
        .prints("new mode 100755");
    m.shim(["diff", "last", "--violations", "--stat"]).finish().prints("stray").never_shows("src/a");
}

#[test]
fn launches_drop_what_is_over_a_year_old_and_never_reuse_its_numbers() {
    let m = with_fixture();
    let last_old = m.log().last().unwrap()["seq"].as_i64();
    m.open_trail().execute("DELETE FROM blocks", []).unwrap();
    m.run("true").succeeds();
    let [session] = &m.sessions()[..] else { panic!("not one session") };
    assert_eq!(session["verdict"], "clean");
    assert!(m.log().iter().all(|event| event["seq"].as_i64() > last_old));
    m.shim(["verify"]).finish().succeeds().prints("pruned by age or size: 6 events");
}

/// What format 1 left in `/mnt/home` after `lost.sh` and `blocked.sh`. A snapshot holds full paths, so the
/// test needs that very folder.
fn in_stored_home(test: impl FnOnce(&Machine, &dyn Fn(&str) -> Machine)) {
    offline_after(Some("mount -t tmpfs tmpfs /mnt"), || {
        let fixture = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/home-1"));
        let text = |name| fs::read_to_string(fixture.join(name)).unwrap();
        let at = |project: &str| {
            let mut m = Machine::new();
            (m.home, m.worktree) = ("/mnt/home".into(), Path::new("/mnt/home").join(project));
            m.mkdir(&m.worktree);
            m
        };
        let m = at("lost");
        for script in ["before.sh", "blocked.sh", "lost.sh"] {
            m.sh(&text(script)).succeeds();
        }
        for name in ["AGENT_POLICY.yaml", "AGENT_GRANTS.yaml"] {
            m.write(format!("~/.config/agent-shim/{name}"), text(name));
        }
        let state = m.write(format!("{}/trail.db", Machine::STATE), "").with_file_name("");
        m.open_trail().execute_batch(&text("trail.sql")).unwrap();
        Command::new("cp").arg("-rT").arg(fixture.join("state")).arg(&state).finish().succeeds();
        Command::new("chown").args(["-R", &m.uid().to_string()]).arg(&state).finish().succeeds();
        test(&m, &at);
    });
}

#[test]
fn a_lost_sessions_snapshot_of_format_1_is_swept_and_undone() {
    in_stored_home(|m, _| {
        m.run("true").succeeds().says("132456e32576 in /mnt/home/lost lost its watcher");
        let is_its = |event: &Value| event["session"] == "132456e32576";
        let violations: Vec<_> = m.events("violation").into_iter().filter(is_its).collect();
        let [violation] = &violations[..] else { panic!("{violations:?}") };
        assert_eq!(violation["path"], "README.md");
        m.shim(["undo", "132456e32576"]).finish().succeeds();
        m.shim(["verify"]).finish().succeeds();
        assert_eq!([m.read("README.md"), m.read("src/main.txt")], ["A project.\n", "The source.\n"]);

        // The stored policy and manifest rule a new session too.
        m.script(m.root.join("bin/terraform"), "#!/bin/sh\necho ran $1\n");
        let outcome = m.run("terraform plan; terraform apply; echo x > README.md");
        outcome.exits(2).says("outside the scope").prints("ran plan").never_shows("ran apply");
    });
}

#[test]
fn blocks_of_format_1_hold_until_their_files_are_put_back() {
    in_stored_home(|_, at| {
        let m = at("blocked");
        m.run("true").exits(1).says("blocked/.envrc").says("blocked/.claude/settings.local.json");
        m.write(".envrc", "export A=1\n");
        m.run("true").exits(1).says("blocked/.claude/settings.local.json").never_shows("blocked/.envrc");
        // The theme is no part of what has to come back.
        m.write(".claude/settings.local.json", r#"{"permissions":{"deny":["Bash(rm *)"]}}"#);
        m.run("true").succeeds();
    });
}

#[test]
fn grants_of_format_1_hold_and_can_be_revoked() {
    in_stored_home(|m, at| {
        let script = "cat ~/.npmrc && echo \"kept $NPM_TOKEN\" && touch ~/shared/new";
        m.write("~/.npmrc", "_authToken=hunter2\n");
        m.walled(script).env("NPM_TOKEN", "1").finish().succeeds().prints("hunter2\nkept 1");
        at("elsewhere").run("cat ~/.npmrc").never_shows("hunter2");
        m.shim(["allow", "list"]).finish().prints("host example.org");
        m.shim(["allow", "revoke", "read", "~/.npmrc"]).finish().succeeds();
        m.run("cat ~/.npmrc").never_shows("hunter2");
    });
}
