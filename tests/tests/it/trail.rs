//! Every run is on record: the session row, its events, `sessions` and `log`.

use std::collections::HashSet;

use agent_shim_tests::{Host, Machine, Mode, Run, Signal, in_both_modes, on_each, send_signal, wait_until};

#[test]
fn the_row_is_open_when_the_agent_starts_and_closed_when_it_ends() {
    in_both_modes(|m, mode| {
        m.write("AGENT_SCOPE.yaml", "task: Fix the source\nwrite: [src/]\n");
        let (agent, pid) = m.start_waiting_agent(mode);
        let [row] = &m.shim(["sessions", "--json"]).finish().json_lines()[..] else { panic!("not one row") };
        assert_eq!(row["state"], "active");
        assert_eq!(row["agent"] == "claude", mode == Mode::Exec);
        assert_eq!(row["user"], m.sh("id -un").stdout.trim());
        assert_eq!(row["pid"], pid);
        assert_eq!(row["worktree"], m.worktree.to_str().unwrap());
        assert!(row["scope"].to_string().contains("src/"), "{row}");
        assert!(!row["started"].is_null() && row["ended"].is_null() && row["verdict"].is_null(), "{row}");

        agent.finish().succeeds();
        let closed = m.wait_for_session("ended");
        assert_eq!((&closed["id"], &closed["started"]), (&row["id"], &row["started"]));
        assert_eq!(closed["verdict"], "clean");
        assert!(!closed["ended"].is_null());
        assert_eq!(m.shim(["sessions", "--json"]).finish().succeeds().stdout, "");
    });
}

#[test]
fn the_row_says_what_was_enforced() {
    on_each([Host::USER, Host::USER.without_namespaces().with_abi(2)], |m| {
        m.run("true").succeeds();
        let holds = &m.sessions()[0]["holds"];
        assert_eq!(holds["outside writes"], "enforced", "{holds}");
        assert_eq!(holds["scope"], "detected", "{holds}");
        assert_eq!(holds["outside modes and times"] == "enforced", m.host.has_seals(), "{holds}");
        assert_eq!(holds["outside signals"] == "enforced", m.host.abi() >= 6, "{holds}");
    });
}

#[test]
fn a_supervised_run_is_on_record_with_its_status_before_the_shim_exits() {
    let m = Machine::new();
    let (outcome, report) = m.report(&mut m.walled("echo x > new; exit 2"));
    outcome.exits(2);
    let row = &m.sessions()[0];
    assert_eq!((&row["state"], &row["exit"], &row["verdict"]), (&"ended".into(), &2.into(), &"clean".into()));
    assert_eq!((&report["session"], &report["agent_exit"]), (&row["id"], &row["exit"]));
    assert_eq!(report["verdict"], "clean");
    assert_eq!(report["changes"][0]["path"], "new");
}

#[test]
fn the_row_is_closed_after_the_agent_is_killed() {
    for host in [Host::USER, Host::USER.without_namespaces()] {
        for mode in Mode::BOTH {
            let m = Machine::on(host).unwrap();
            let (mut agent, pid) = m.start_waiting_agent(mode);
            send_signal(pid, Signal::KILL);
            agent.wait();
            agent.finish().dies_of(Signal::KILL);
            assert_eq!(m.wait_for_session("ended")["verdict"], "clean");
        }
    }
}

#[test]
fn what_an_execd_agent_left_running_goes_on_working_and_is_swept_when_it_has_gone() {
    let m = Machine::new();
    m.write("AGENT_SCOPE.yaml", "task: Fix the source\nwrite: [src/]\n");
    let script = "(until [ -e ~/project/src/go ]; do sleep 0.02; done; touch stray) > /dev/null 2>&1 &";
    m.launch(Mode::Exec, script).finish().succeeds();
    assert_eq!(m.wait_for_session("ended")["verdict"], "clean");
    m.write("src/go", "");
    wait_until("the watcher to end", || m.watchers().is_empty());
    assert_eq!(m.sessions()[0]["verdict"], "violations");
    assert_eq!(m.events("violation")[0]["path"], "stray");
}

#[test]
fn a_session_whose_watcher_died_is_lost_though_its_pid_lives() {
    in_both_modes(|m, mode| {
        let (_agent, _) = m.start_waiting_agent(mode);
        m.kill_watcher();
        m.wait_for_session("lost");

        // Stands in for reuse of the pid: the row now names a process that is certainly alive.
        let trail = m.open_trail();
        assert_eq!(trail.execute("UPDATE sessions SET pid = ?", [std::process::id()]).unwrap(), 1);
        drop(trail);
        assert_eq!(m.sessions()[0]["state"], "lost");
    });
}

#[test]
fn the_log_has_each_sessions_events_in_order_and_finds_a_session_by_prefix_or_as_last() {
    let m = Machine::new();
    m.write("AGENT_SCOPE.yaml", "task: Fix the source\nwrite: [src/]\n");
    let first = m.report(&mut m.walled("true")).1["session"].as_str().unwrap().to_owned();
    let second = m.report(&mut m.walled("echo x > stray")).1["session"].as_str().unwrap().to_owned();
    let events = |session: &str, id: &str| -> Vec<String> {
        let events = m.shim(["log", "--json", session]).finish().succeeds().json_lines();
        assert!(events.iter().all(|event| event["session"] == id && !event["time"].is_null()), "{events:?}");
        events.iter().map(|event| event["event"].as_str().unwrap().to_owned()).collect()
    };
    assert_eq!(events(&first, &first), ["session-started", "session-ended"]);
    assert_eq!(events(&first[..8], &first), ["session-started", "session-ended"]);
    assert_eq!(events("last", &second), ["session-started", "violation", "session-ended"]);
    m.shim(["log", "nothing"]).finish().exits(1).says("nothing");
    m.shim(["log"]).finish().succeeds().prints("violation").prints("stray");
    m.shim(["sessions", "--all"]).finish().succeeds().prints(&first[..8]).prints("violations");
}

#[test]
fn a_followed_log_shows_new_events() {
    let m = Machine::new();
    m.run("true").succeeds();
    let follower = m.shim(["log", "--follow", "--json"]).start();
    follower.expect("session-ended");
    follower.expect(m.report(&mut m.walled("true")).1["session"].as_str().unwrap());
}

#[test]
fn names_in_listings_cannot_drive_the_terminal() {
    let m = Machine::new();
    let folder = m.mkdir("~/odd\x1b]0;title\x07");
    m.write(folder.join("AGENT_SCOPE.yaml"), "task: \"\\e[2J\"\nwrite: [src/]\n");
    m.walled("echo x > \"$(printf 'stray\\033[2J')\"")
        .current_dir(folder)
        .finish()
        .exits(2)
        .never_shows("\x1b");
    m.shim(["sessions", "--all"]).finish().prints("odd").never_shows("\x1b");
    m.shim(["log"]).finish().prints("stray").never_shows("\x1b");
}

#[test]
fn the_state_folder_is_private_and_follows_xdg_state_home() {
    let m = Machine::new();
    m.walled("true").env("XDG_STATE_HOME", m.path("~/state")).finish().succeeds();
    assert_eq!(m.sh("test -s ~/state/agent-shim/trail.db && stat -c %a ~/state/agent-shim").stdout, "700\n");
}

#[test]
fn a_hundred_launches_at_once_on_a_new_machine_lose_no_row() {
    let m = Machine::new();
    let launches: Vec<_> = (0..100).map(|number| m.launch(Mode::BOTH[number % 2], "true").start()).collect();
    for launch in launches {
        launch.finish().succeeds();
    }
    wait_until("all rows to close", || m.sessions().iter().all(|session| session["state"] != "active"));
    let sessions = m.sessions();
    assert!(sessions.iter().all(|session| session["state"] == "ended" && session["verdict"] == "clean"));
    assert_eq!(sessions.iter().map(|session| &session["id"]).collect::<HashSet<_>>().len(), 100);
    assert_eq!((m.events("session-started").len(), m.events("session-ended").len()), (100, 100));
    m.shim(["verify"]).finish().succeeds();
}
