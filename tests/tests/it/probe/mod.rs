//! The probe, and what the launcher makes of it. Only `in_vm` watches more than a cgroup made for the tests.

mod agents;
mod alerts;
mod faults;
mod gaps;
mod in_vm;
mod service;
mod writes;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use agent_shim_tests::{Host, Machine, Probe, Run, Running, cgroup_root, wait_for};
use rustix::fs::{Gid, Uid};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};
use serde_json::Value;

/// The shared probe, and a machine whose policy names it.
fn watched(host: Host) -> Option<(&'static Probe, Machine)> {
    let probe = Probe::shared()?;
    Some((probe, probe.machine(host)?))
}

/// Starts a command that goes on until it is sent a line or is finished.
fn held(probe: &Probe, mut command: Command) -> Running {
    command.stdin(Stdio::piped());
    probe.start_watched(command)
}

fn notices(machine: &Machine) -> String {
    machine.events("notice").iter().map(|event| format!("{}\n", event["text"])).collect()
}

fn cgroup_of(pid: u32) -> PathBuf {
    let lines = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    cgroup_root().join(lines.lines().find_map(|line| line.strip_prefix("0::/")).unwrap())
}

/// Runs `work` on a thread that is another user.
fn as_user<T: Send>(uid: u32, groups: &[u32], work: impl FnOnce() -> T + Send) -> T {
    let become_user = || {
        set_thread_groups(&groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>()).unwrap();
        set_thread_gid(Gid::from_raw(uid)).unwrap();
        set_thread_uid(Uid::from_raw(uid)).unwrap();
        work()
    };
    std::thread::scope(|scope| scope.spawn(become_user).join().unwrap())
}

/// The alerts for programs in this machine, as its user sees them, once all that came before has been read.
///
/// The probe reads execs in order, so the alert for a last, marked agent proves that there are no others.
fn alerts(probe: &Probe, machine: &Machine) -> Vec<Value> {
    let folder = machine.root.join(format!("last-{:x}", fastrand::u64(..)));
    let last = machine.copy_program("/bin/true".as_ref(), folder.join("codex"));
    probe.start_watched(machine.command(&last)).finish().succeeds();
    let mut alerts = wait_for("the last alert", || {
        let alerts = listed_alerts(machine);
        alerts.iter().any(|alert| alert["program"].as_str() == last.to_str()).then_some(alerts)
    });
    alerts.retain(|alert| !alert["program"].as_str().unwrap().contains("/last-"));
    alerts
}

fn listed_alerts(machine: &Machine) -> Vec<Value> {
    let mut alerts = machine.shim(["alerts", "--json"]).finish().succeeds().json_lines();
    alerts.retain(|alert| alert["folder"].as_str().unwrap().starts_with(machine.root.to_str().unwrap()));
    alerts
}
