//! The line that the dashboard offers for a refusal does allow it.

use agent_shim_tests::receiver::Receiver;
use agent_shim_tests::{Host, Machine, Probe, Run};
use serde_json::{Value, json};

use super::run_task;

/// The remedy of the last session's first event of this kind.
fn remedy(m: &Machine, kind: &str) -> Value {
    let events = m.dashboard().list("events?session=last", "events");
    events.iter().find(|event| event["event"] == kind).unwrap_or_else(|| panic!("{events:?}"))["remedy"]
        .clone()
}

fn add_remedy_to_policy(m: &Machine, kind: &str) {
    let remedy = remedy(m, kind);
    assert_eq!((&remedy["action"], &remedy["to"]), (&json!("add"), &json!("policy")), "{remedy}");
    m.write(Machine::POLICY, m.read(Machine::POLICY) + remedy["line"].as_str().unwrap());
}

#[test]
fn for_a_command_that_the_baseline_denies() {
    let m = Machine::new();
    m.script(m.root.join("bin/doas"), "#!/bin/sh\necho it ran\n");
    m.run("doas x").fails().never_shows("it ran");
    add_remedy_to_policy(&m, "command-denied");
    m.run("doas x").succeeds().prints("it ran");
}

#[test]
fn for_a_command_that_a_file_denies() {
    let m = Machine::new();
    let file = m.write("AGENT_POLICY.yaml", "version: 1\ndenied_commands: [\"git log*\"]\n");
    m.run("git log").fails();
    let (line, from) = (r#"denied_commands: ["git log*"]"#, format!("{}:2", file.display()));
    assert_eq!(remedy(&m, "command-denied"), json!({"action": "remove", "line": line, "from": from}));
}

#[test]
fn for_a_path_outside_the_scope_and_no_other() {
    let m = Machine::new();
    run_task(&m, "Stray", r#"echo 1 > '*" #'"#);
    m.write("AGENT_SCOPE.yaml", remedy(&m, "violation")["line"].as_str().unwrap());
    m.run(r#"echo 2 > '*" #'"#).succeeds();
    m.run(r#"echo 2 > 'other" #'"#).exits(2);
}

#[test]
fn for_a_protected_file() {
    let m = Machine::new();
    m.run("echo 1 > .envrc").exits(2);
    add_remedy_to_policy(&m, "violation");
    m.sh("rm .envrc").succeeds();
    m.run("echo 1 > .envrc").succeeds();
}

#[test]
fn for_a_write_outside_the_worktree_and_not_for_its_whole_folder() {
    let Some(probe) = Probe::shared() else { return };
    let m = probe.machine(Host::USER).unwrap();
    let write = |name: &str| probe.watch(m.walled(&format!("echo x > ~/{name}"))).finish();
    write("notes").fails();
    assert_eq!(remedy(&m, "write-denied")["action"], "create-and-add");
    m.write("~/notes", "");
    add_remedy_to_policy(&m, "write-denied");
    write("notes").succeeds();
    write("other").fails();
}

#[test]
fn for_a_host_which_the_record_then_lists_as_reached() {
    let (m, server) = (Machine::new(), Receiver::start());
    m.policy("agents: {run: {network: {mode: allowlist}}}");
    let script = format!("curl -fsS --noproxy '' --json 1 {}", server.url);
    m.run(&script).fails();
    add_remedy_to_policy(&m, "host-denied");
    m.run(&script).succeeds();
    assert_eq!(m.sessions()[1]["hosts"], json!([server.url.strip_prefix("http://")]));
}

/// Entries are trimmed, so the line for `docs/ ` would allow all of `docs/`.
#[test]
fn there_is_none_for_a_name_that_no_line_can_hold() {
    let m = Machine::new();
    m.write("docs/a", "");
    run_task(&m, "Stray", "echo 1 > 'docs/ '");
    assert_eq!(remedy(&m, "violation"), Value::Null);
}
