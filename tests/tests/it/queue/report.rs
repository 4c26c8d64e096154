//! The report, and what becomes of a run whose shim is killed.

use std::process::Stdio;

use agent_shim_tests::receiver::Receiver;
use agent_shim_tests::{Machine, Mode, Run, Signal, is_alive, wait_until};
use rustix::process::{Pid, kill_process_group};
use serde_json::{Value, json};

const SCOPE: &str = "task: Fix the source\nwrite: [src/]\n";

#[test]
fn asking_claude_for_a_report_gets_one_and_the_sweeps_exit_code() {
    let m = Machine::new();
    m.write("AGENT_SCOPE.yaml", SCOPE);
    m.launch(Mode::Exec, "touch first").finish().succeeds();
    let (outcome, report) =
        m.report(&mut m.launch(Mode::Exec, "touch stray; echo '*.x' >> .git/info/exclude"));
    outcome.exits(2);
    assert_eq!((&report["task"], &report["scope"]), (&json!("Fix the source"), &json!(["src/"])));
    assert_eq!((&report["agent_exit"], &report["violations"][0]["path"]), (&json!(0), &json!("stray")));
    assert_eq!(report["waiting"][0]["path"], ".git/info/exclude");
    assert!(report["limit"].is_null() && report["reason"].is_null(), "{report}");

    let (outcome, report) = m.report(&mut m.launch(Mode::Exec, "true"));
    assert_eq!((&report["verdict"], &report["task"]), (&json!("refused"), &json!("Fix the source")));
    outcome.exits(1).says(report["reason"].as_str().unwrap());
}

#[test]
fn a_killed_shims_processes_end_and_its_report_and_webhook_follow() {
    let (m, webhook) = (Machine::new(), Receiver::start());
    m.write("AGENT_SCOPE.yaml", SCOPE);
    m.write(format!("{}/export.yaml", Machine::STATE), format!("webhook: {{url: '{}'}}", webhook.url));
    let script = "touch stray; git push --force; setsid sleep 600 & sleep 0.1; echo $!; read line";
    let mut shim = m.walled(script);
    let shim = shim.env("AGENT_SHIM_REPORT", m.path("~/report.json")).stdin(Stdio::piped()).start();
    let detached = shim.first_line().parse().unwrap();
    kill_process_group(Pid::from_raw(shim.pid() as i32).unwrap(), Signal::KILL).unwrap();

    wait_until("the report", || m.exists("~/report.json"));
    let report: Value = serde_json::from_str(&m.read("~/report.json")).unwrap();
    assert!(!is_alive(detached));
    assert_eq!((&report["verdict"], &report["agent_exit"]), (&json!("violations"), &json!(null)));
    assert_eq!(
        (&report["task"], &report["reason"]),
        (&json!("Fix the source"), &json!("the shim was killed"))
    );
    assert_eq!(report["denials"][0]["event"], "command-denied");
    m.sh("ls -A $TMPDIR | wc -l").prints("0\n");

    m.walled("true").env("AGENT_SHIM_SCOPE", "absent.yaml").finish().exits(1);
    m.shim(["export", "--once"]).finish().succeeds();
    let events: Vec<_> = webhook.accepted("/events").iter().map(|event| event["event"].clone()).collect();
    assert_eq!(events, ["violation", "session-lost", "shim-init-failed"]);
}

#[test]
fn leftovers_get_sigterm_and_those_that_ignore_it_sigkill() {
    let m = Machine::new();
    let script = r#"
        (trap 'rm lock; exit' TERM; touch lock; while :; do sleep 0.05; done) &
        (trap '' TERM; touch deaf; exec sleep 600) &
        until [ -e lock -a -e deaf ]; do sleep 0.01; done; echo $!"#;
    let deaf = m.run(script).succeeds().stdout.trim().parse().unwrap();
    assert!(!m.exists("lock") && !is_alive(deaf));
}

#[test]
fn check_warns_of_a_scope_entry_that_is_one_slip_from_a_folder() {
    let m = Machine::new();
    m.mkdir("src/parser");
    for (entry, meant) in [("scr/", "`src`"), ("SRC/parser/", "`src`"), ("src/parsers/*.rs", "`parser`")] {
        m.write("AGENT_SCOPE.yaml", format!("write: [{entry}]"));
        m.shim(["check"]).finish().succeeds().says(entry).says(meant);
    }
    m.write("AGENT_SCOPE.yaml", "write: [src/, src/lexer/, docs/, '*.md']");
    assert_eq!(m.shim(["check", "AGENT_SCOPE.yaml"]).finish().succeeds().stderr, "");
}
