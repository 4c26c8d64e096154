//! A probe that is killed, and one that serves many launches.

use std::fs;
use std::time::Duration;

use agent_shim_tests::{Host, Machine, Mode, Probe, Signal, is_alive, wait_until};

use super::held;

#[test]
fn a_required_probe_killed_at_any_stage_never_gives_a_clean_verdict() {
    // While the launch registers, while it raises the walls, and once the agent runs.
    for delay in [Some(0), Some(10), None] {
        let Some(mut probe) = Probe::stopped() else { return };
        probe.start();
        let machine = probe.machine(Host::USER).unwrap();
        probe.policy(&machine, true, "");
        let agent = held(&probe, machine.walled("touch ~/outside; echo started; read -r _; exit 0"));
        match delay {
            Some(millis) => std::thread::sleep(Duration::from_millis(millis)),
            None => agent.expect("started"),
        }
        probe.signal(Signal::KILL);
        wait_until("the probe to die", || std::os::unix::net::UnixStream::connect(&probe.socket).is_err());
        let outcome = agent.finish();
        let started = outcome.stdout.contains("started");
        outcome.exits(if started { 2 } else { 1 }).says("probe");
        assert!(machine.sessions().iter().all(|session| session["verdict"] == "incomplete"));
        assert!(!machine.exists("~/outside"));
    }
}

#[test]
fn a_required_probe_killed_during_the_sweep_never_gives_a_clean_verdict() {
    // Before the sweep asks for the last events, and while it waits for them.
    for is_asked in [false, true] {
        let Some(mut probe) = Probe::stopped() else { return };
        probe.start();
        let machine = probe.machine(Host::USER).unwrap();
        probe.policy(&machine, true, "");
        let mut agent = held(&probe, machine.walled("echo $$; read -r _; touch new"));
        let pid = agent.first_line().parse().unwrap();
        let sweeps = (!is_asked).then(|| machine.hold_sweeps());
        probe.signal(Signal::STOP);
        agent.send("\n");
        wait_until("the agent to end", || !is_alive(pid));
        wait_until("the changes to be on record", || {
            !is_asked || machine.exists(format!("{}/store/records", Machine::STATE))
        });
        probe.signal(Signal::KILL);
        drop(sweeps);
        agent.finish().exits(2).says("the probe stopped");
        assert_eq!(machine.wait_for_session("ended")["verdict"], "incomplete");
    }
}

#[test]
fn hundreds_of_launches_leave_no_cgroup_or_descriptor_behind() {
    let Some(mut probe) = Probe::stopped() else { return };
    probe.start();
    let machine = probe.machine(Host::USER).unwrap();
    probe.policy(&machine, true, "");
    let launch = |mode| drop(probe.start_watched(machine.launch(mode, "true")).finish().succeeds());
    let cgroups = || {
        fs::read_dir(&probe.cgroup).unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir()).count()
    };
    Mode::BOTH.into_iter().for_each(launch);
    let descriptors = probe.open_descriptors();
    std::thread::scope(|scope| {
        for mode in Mode::BOTH {
            scope.spawn(move || (1..100).for_each(|_| launch(mode)));
        }
    });
    wait_until("all to be let go", || cgroups() == 0 && probe.open_descriptors() <= descriptors);
    assert_eq!(machine.sessions().len(), 200);
}
