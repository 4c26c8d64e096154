use std::io::{BufRead, BufReader};

use agent_shim_tests::dashboard::{http, json_of};
use agent_shim_tests::{
    Host, Machine, Mode, Probe, Run, in_both_modes, is_alive, on_each, wait_for, wait_until,
};
use serde_json::{Value, json};

use super::run_task;

#[test]
fn the_overview_says_which_layers_hold_and_which_session_is_lost() {
    on_each([Host::USER, Host::USER.without_namespaces()], |m| {
        let dashboard = m.dashboard();
        let (_agent, pid) = m.start_waiting_agent(Mode::Supervise);
        let row = || dashboard.list("overview", "sessions").remove(0);
        assert_eq!((&row()["pid"], &row()["state"]), (&json!(pid), &json!("active")));
        assert_eq!(row()["layers"].as_array().unwrap().contains(&json!("seals")), m.host.has_seals());
        let watcher = m.watchers().into_iter().find(|&pid| pid != dashboard.process.pid()).unwrap();
        for pid in m.guardians().into_iter().chain([watcher]) {
            agent_shim_tests::send_signal(pid, agent_shim_tests::Signal::KILL);
        }
        wait_until("the row to be lost", || row()["state"] == "lost");
    });
}

#[test]
fn an_operator_sees_every_users_sessions_and_others_see_their_own() {
    let Some(probe) = Probe::shared() else { return };
    let [user, operator] = [Host::USER, Host::ROOT].map(|host| probe.machine(host).unwrap());
    let _agents = [&user, &operator].map(|m| probe.start_watched(m.walled("sleep 600")));
    let [users, operators] = [&user, &operator].map(|m| m.wait_for_session("active")["id"].clone());
    let row = |rows: &[Value], id| rows.iter().find(|row| &row["id"] == id).cloned();

    let dashboard = operator.dashboard();
    let foreign = wait_for("the other user's row", || row(&dashboard.list("overview", "sessions"), &users));
    assert_eq!((&foreign["user"], &foreign["own"]), (&json!("nobody"), &json!(false)));
    assert_eq!(foreign["worktree"], user.worktree.to_str().unwrap());

    let dashboard = user.dashboard();
    wait_until("the probe's answer", || dashboard.get("overview")["probe"]["health"]["operator"] == false);
    let rows = dashboard.list("overview", "sessions");
    assert_eq!(rows.iter().filter(|row| row["id"] == users).count(), 1);
    assert!(row(&rows, &users).unwrap()["layers"].to_string().contains("probe"));
    assert_eq!(row(&rows, &operators), None);
}

#[test]
fn an_acknowledged_alert_stays_so_after_a_restart() {
    let Some(mut probe) = Probe::stopped() else { return };
    let m = probe.machine(Host::USER).unwrap();
    let dashboard = m.dashboard();
    probe.start();
    let program = m.copy_program("/bin/true".as_ref(), "~/elsewhere/claude");
    let raise = || probe.watch(m.command(&program)).finish().succeeds();
    (0..3).for_each(|_| drop(raise()));
    wait_until("three alerts", || dashboard.get("overview")["alert_count"] == 3);
    let middle = &dashboard.list("overview", "alerts")[1]["seq"];
    assert_eq!(
        dashboard.post(&format!("alerts/acknowledge?alert={middle}&and_earlier=true"))["acknowledged"],
        2
    );

    drop(dashboard);
    raise();
    let dashboard = m.dashboard();
    wait_until("the fourth alert", || m.events("unshimmed-agent").len() >= 4);
    assert_eq!(dashboard.get("overview")["alert_count"], 2);
    assert_eq!((m.events("unshimmed-agent").len(), m.events("alert-acknowledged").len()), (4, 2));
}

#[test]
fn stopping_ends_every_process_of_the_session_and_no_other() {
    in_both_modes(|m, mode| {
        let (_bystander, spared) = m.start_waiting_agent(mode);
        let agent = m.launch(mode, "setsid sleep 600 >/dev/null 2>&1 & echo $$ $!; wait").start();
        let pids: Vec<u32> = agent.first_line().split(' ').map(|pid| pid.parse().unwrap()).collect();
        let dashboard = m.dashboard();
        assert_eq!(dashboard.ask("GET", "sessions/last/stop").status(), 405);
        assert!(pids.iter().all(|&pid| is_alive(pid)));
        dashboard.post("sessions/last/stop");
        assert!(!pids.iter().any(|&pid| is_alive(pid)) && is_alive(spared));
        assert_eq!(dashboard.ask("POST", "sessions/last/stop").status(), 409);
    });
}

#[test]
fn an_undo_or_a_redo_does_what_its_preview_showed_or_nothing() {
    let m = Machine::new();
    let (dashboard, mut session) = (m.dashboard(), crate::steps::Session::start(&m));
    let preview = |choice: &str| dashboard.get(&format!("sessions/last/undo?{choice}"));
    let confirm = |choice: &str, shown: &Value| {
        dashboard.post(&format!("sessions/last/undo?{choice}&plan={}", shown["digest"].as_str().unwrap()))
    };
    session.step("echo one > a");
    let early = preview("");
    session.step("echo two > a; touch b");
    session.finish();
    for choice in ["step=2", "step=1", "redo=true"] {
        let (before, shown) = (m.sh("cat a; ls").stdout, preview(choice));
        if shown["digest"] != early["digest"] {
            assert_eq!(confirm(choice, &early)["outdated"], true);
            assert_eq!(m.sh("cat a; ls").stdout, before);
        }
        assert_eq!((&shown["exit"], &shown["said"]["total"]), (&json!(0), &json!(0)), "{shown}");
        assert_eq!(confirm(choice, &shown)["exit"], 0);
    }
    assert_eq!(m.read("a"), "two\n");
}

#[test]
fn history_is_searched_filtered_paged_and_counted() {
    let m = Machine::new();
    let parser = run_task(&m, "Fix the date parser", "true");
    let cover = run_task(&m, "Cover 100% of the parser", "touch one two");
    let quoted = run_task(&m, "It's a quote", "true");
    let dashboard = m.dashboard();
    let found = |query: &str| -> Vec<String> {
        let sessions = dashboard.list(&format!("sessions?{query}"), "sessions");
        sessions.iter().map(|session| session["id"].as_str().unwrap().into()).collect()
    };
    assert_eq!(found(""), [&*quoted, &cover, &parser]);
    assert_eq!(found("q=PARSER"), [&*cover, &parser]);
    assert_eq!(found("q=parser+date+project"), [&*parser]);
    assert_eq!(found("q=%25"), [&*cover]);
    assert_eq!(found("q=%27"), [&*quoted]);
    assert_eq!(found(&format!("q={}", &parser[..9])), [&*parser]);
    assert_eq!(found("verdict=violations&agent=run"), [&*cover]);
    assert_eq!(found(&format!("limit=1&before={quoted}")), [&*cover]);
    assert!(found("agent=codex").is_empty() && found("until=1000").is_empty() && found("q=d_te").is_empty());

    let counts = |query: &str| {
        let periods = dashboard.list(&format!("activity?edges=0,1000,{}&{query}", i64::MAX), "periods");
        periods.iter().map(|it| json!([it["sessions"], it["violations"]])).collect::<Value>()
    };
    assert_eq!(counts(""), json!([[0, 0], [3, 2]]));
    assert_eq!(counts("q=date"), json!([[0, 0], [1, 0]]));
}

#[test]
fn a_bad_request_is_told_what_is_wrong() {
    let m = Machine::new();
    let dashboard = m.dashboard();
    for (path, status, cause) in [
        ("sessions?limit=1001", 400, "limit"),
        ("sessions?verdict=fine", 400, "clean"),
        (&format!("sessions?q={}", "x".repeat(201)), 400, "200"),
        ("activity?edges=2,1", 400, "rising"),
        ("events?after=x", 400, "after"),
        ("sessions/last", 404, "no session"),
        ("sessions/..%2F..%2Fx/diff", 404, "no session"),
        ("nothing", 404, "no such path"),
    ] {
        let error = &json_of(dashboard.ask("GET", path), status)["error"];
        assert!(error.as_str().unwrap().contains(cause), "{path}: {error}");
    }
}

#[test]
fn the_stream_gives_new_events_and_resumes_without_a_gap() {
    let m = Machine::new();
    m.run("true").succeeds();
    let dashboard = m.dashboard();
    let follow = |more: &[(&str, &str)]| {
        let headers = [&[("authorization", &*dashboard.bearer)], more].concat();
        let response = http("GET", &format!("{}/api/stream", dashboard.origin), &headers, "");
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let lines = BufReader::new(response.into_body().into_reader()).lines();
        lines.filter_map(|line| serde_json::from_str::<Value>(line.unwrap().strip_prefix("data: ")?).ok())
    };
    let (live, earlier) = (follow(&[]), m.log().len());
    run_task(&m, "Stray", "touch \"$(printf 'two\\n\\ndata: lines')\"");
    let log = m.log();
    assert_eq!(live.take(log.len() - earlier).collect::<Vec<_>>(), log[earlier..]);
    assert_eq!(follow(&[("last-event-id", "1")]).take(log.len() - 1).collect::<Vec<_>>(), log[1..]);
}

#[test]
fn the_diff_is_the_commands_and_shows_no_secret() {
    let m = Machine::on(Host::USER.without_namespaces()).unwrap();
    m.write(".env", "KEY=before\n");
    let id = run_task(&m, "Stray", "echo inside > src/new; echo outside >> README.md; echo KEY=after > .env");
    let dashboard = m.dashboard();
    let patch =
        |query| dashboard.get(&format!("sessions/{id}/diff?{query}"))["patch"].as_str().unwrap().to_owned();
    assert_eq!(patch(""), m.shim(["diff", &id]).finish().prints("+inside").never_shows("KEY=").stdout);
    assert!(patch("violations=true").contains("+outside") && !patch("violations=true").contains("+inside"));
    assert!(patch("path=.env").contains("secret") && !patch("path=.env").contains("KEY="));
}
