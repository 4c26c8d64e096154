//! Limits on time, memory and processes, with a cgroup and without.

use std::process::Command;

use agent_shim_tests::{Cgroups, Host, Machine, Mode, Outcome, Run, is_alive, on_each, wait_until};
use serde_json::Value;

const HOG: &str = "python3 -c 'import time; held = b\"x\" * 150_000_000; time.sleep(1)'; echo status $?";
const SWARM: &str = "sh -c 'for n in $(seq 40); do sleep 1 & done; wait'; echo status $?";

/// Runs `script` past the limit and then within it. `run` gives a command's outcome and report.
fn is_stopped(m: &Machine, run: impl Fn(Command) -> (Outcome, Value), limit: &str, holds: &str) {
    let (key, name, script) = match limit {
        "memory" => ("memory: 60MB", "memory limit", HOG),
        _ => ("processes: 20", "process limit", SWARM),
    };
    m.policy(&format!("limits: {{{key}}}"));
    let (outcome, report) = run(m.walled(script));
    outcome.succeeds().prints("status").never_shows("status 0").says(&format!("limits.{limit}"));
    assert_eq!(report["limit"], limit);
    assert_eq!(m.sessions().pop().unwrap()["holds"][name], holds);
    assert_eq!(m.events("limit-reached").pop().unwrap()["limit"], limit);
    m.policy("limits: {memory: 1GB, processes: 200}");
    let (outcome, report) = run(m.walled(script));
    outcome.succeeds().prints("status 0");
    assert!(report["limit"].is_null());
}

#[test]
fn without_a_cgroup_the_watcher_kills_the_command_that_passes_a_limit() {
    for (host, limit) in [(Host::USER, "memory"), (Host::USER.in_docker(), "processes")] {
        on_each([host], |m| is_stopped(m, |mut command| m.report(&mut command), limit, "detected"));
    }
}

#[test]
fn a_cgroup_caps_memory_and_processes_and_goes_with_the_session() {
    let m = Machine::new();
    if Cgroups::delegated_to(&m).is_none() {
        return;
    }
    // A new one each time, since one of version 2 that has had limited children takes no member.
    let run = |command| {
        let cgroups = Cgroups::delegated_to(&m).unwrap();
        let result = m.report(&mut cgroups.hold(command));
        assert!(cgroups.children().iter().all(|it| it.ends_with("agent-shim-watcher")));
        result
    };
    ["memory", "processes"].into_iter().for_each(|limit| is_stopped(&m, run, limit, "enforced"));
}

#[test]
fn past_its_time_a_session_is_ended_and_swept() {
    let m = Machine::new();
    m.policy("limits: {time: 1h}");
    m.write("AGENT_SCOPE.yaml", "write: [src/]\nlimits: {time: 1s}");
    let (outcome, report) = m.report(&mut m.walled("trap 'exit 0' TERM; setsid sleep 600 & echo $!; wait"));
    assert!(!is_alive(outcome.exits(124).says("limits.time: 1s").stdout.trim().parse().unwrap()));
    assert_eq!([&report["limit"], &report["verdict"]], ["time", "clean"]);

    // Neither the manifest nor the worktree's policy can raise it.
    m.policy("limits: {time: 1s}");
    m.write("AGENT_POLICY.yaml", "version: 1\nlimits: {time: 2h}");
    m.write("AGENT_SCOPE.yaml", "write: [src/]\nlimits: {time: 1h}");
    m.launch(Mode::Exec, ": > stray; sleep 600").finish().fails();
    wait_until("the sweep", || m.events("violation").len() == 1);
}

#[test]
fn a_limit_that_cannot_be_read_refuses_the_launch_and_says_how_to_write_it() {
    let m = Machine::new();
    for (keys, remedy) in [
        ("time: 45", "45m"),
        ("time: 0s", "45m"),
        ("time: -5m", "45m"),
        ("time: 2 months", "45m"),
        ("memory: 512", "8GB"),
        ("memory: lots", "8GB"),
        ("processes: 0", "remove it"),
        ("processes: 2.5", "2000"),
        ("procesess: 20", "processes"),
    ] {
        m.policy(&format!("limits:\n  {keys}"));
        m.run("true").exits(1).says("AGENT_POLICY.yaml:3").says(remedy);
    }
    for keys in ["time: 1d", "time: 1h 30m", "time: 90 minutes", "memory: 1.5 GiB"] {
        m.policy(&format!("limits:\n  {keys}"));
        m.run("true").succeeds();
    }
}
