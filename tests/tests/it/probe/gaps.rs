//! Launches with no probe, and probes that miss things.

use agent_shim_probe_protocol::Connection;
use agent_shim_tests::{Host, Machine, Probe, Run, Signal, wait_until};

use super::{alerts, cgroup_of, held, notices, watched};

#[test]
fn with_no_probe_the_launch_goes_on_and_the_record_says_so() {
    let machine = Machine::new();
    machine.policy("probe: {socket: /nonexistent/probe.sock}");
    let (outcome, report) = machine.report(&mut machine.walled("echo x >new"));
    outcome.succeeds().never_shows("probe");
    assert!(report["changes"][0].get("program").is_none() && report["changes"][0].get("foreign").is_none());
    assert_eq!(machine.sessions()[0]["holds"]["writes that were put back"], "not covered");
}

#[test]
fn with_a_probe_the_record_says_that_too() {
    let Some((probe, machine)) = watched(Host::USER) else { return };
    probe.watch(machine.walled("true")).finish().succeeds();
    assert_eq!(machine.sessions()[0]["holds"]["writes that were put back"], "detected");
}

#[test]
fn a_required_probe_that_is_missing_refuses_the_launch() {
    let machine = Machine::new();
    machine.policy("probe: {socket: /nonexistent/probe.sock, required: true}");
    let shim = machine.fake_agent("claude", "echo started");
    for mut command in [machine.walled("echo started"), machine.command(shim)] {
        command
            .finish()
            .exits(1)
            .says("/nonexistent/probe.sock")
            .says("probe.required")
            .never_shows("started");
    }
    assert_eq!(machine.events("shim-init-failed").len(), 2);
}

#[test]
fn a_probe_that_will_not_take_the_session_is_no_probe_and_its_reason_is_shown() {
    let Some((probe, machine)) = watched(Host::USER) else { return };
    machine.run("true").succeeds().says("outside the cgroup that the probe watches");
    probe.policy(&machine, true, "");
    machine.run("echo started").exits(1).says("outside the cgroup").never_shows("started");
}

#[test]
fn a_path_too_long_to_keep_is_a_gap_that_matters_only_if_the_probe_is_required() {
    let Some((probe, machine)) = watched(Host::USER) else { return };
    let script = r#"python3 -S -c '
import os
for _ in range(70): os.mkdir("d" * 250); os.chdir("d" * 250)
for _ in range(70): os.chdir(".."); os.rmdir("d" * 250)'"#;
    probe.watch(machine.walled(script)).finish().succeeds().says("too long");
    assert!(notices(&machine).contains("too long"));

    probe.policy(&machine, true, "");
    let (outcome, report) = machine.report(&mut probe.watch(machine.walled(script)));
    outcome.exits(2).says("too long");
    assert_eq!(report["verdict"], "incomplete");
}

/// One test, since each probe of its own takes the kernel seconds to detach.
#[test]
fn lost_events_and_a_restart_are_gaps_and_only_agents_outside_sessions_raise_alerts_afterwards() {
    let Some(mut probe) = Probe::stopped() else { return };
    let machine = probe.machine(Host::USER).unwrap();
    probe.policy(&machine, true, "");
    let agent = machine.copy_program("/bin/cat".as_ref(), "~/native/claude");
    let mut early = held(&probe, machine.command(&agent));
    early.send("running\n");
    early.expect("running");
    probe.start();

    // Long paths fill the ring quickly.
    let deep = format!("target{}", format!("/{}", "d".repeat(250)).repeat(14));
    machine.mkdir(&deep);
    let flood = format!(
        "echo ready; read -r _; cd {deep}; i=0; while [ $i -lt 4000 ]; do : >f; i=$((i + 1)); done; echo done"
    );
    let mut flooding = held(&probe, machine.walled(&flood));
    flooding.expect("ready");
    probe.signal(Signal::STOP);
    flooding.send("\n");
    flooding.expect("done");
    probe.signal(Signal::CONT);
    flooding.finish().exits(2).says("the probe lost");
    assert_eq!(machine.sessions()[0]["verdict"], "incomplete");

    machine.write("AGENT_SCOPE.yaml", "write: [src/]\n");
    let mut survivor =
        held(&probe, machine.walled("echo $$; ~/native/claude; ~/native/claude; : >stray; rm stray"));
    let cgroup = cgroup_of(survivor.first_line().parse().unwrap());
    survivor.send("running\n");
    survivor.expect("running");
    probe.signal(Signal::KILL);
    probe.start();
    assert_eq!(Connection::sessions(&probe.socket).unwrap().len(), 1);
    wait_until("the session to be taken up again", || notices(&machine).contains("came back"));
    survivor.finish().exits(2).says("the probe stopped").says("stray");
    wait_until("the cgroup to go", || !cgroup.exists());

    let [alert] = &alerts(&probe, &machine)[..] else { panic!("not one alert") };
    assert_eq!((&alert["pid"], &alert["already_running"]), (&early.pid().into(), &true.into()));
}
