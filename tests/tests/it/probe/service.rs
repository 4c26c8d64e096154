//! The service: its clients, its cgroups and its set-up.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use agent_shim_probe_protocol::{Connection, Error, Launch, Request, frame};
use agent_shim_tests::{Host, Machine, Probe, Run, built, wait_until};

use super::{as_user, cgroup_of, held, watched};

fn refusal(probe: &Probe, bytes: &[u8]) -> String {
    let mut stream = UnixStream::connect(&probe.socket).unwrap();
    stream.write_all(bytes).unwrap();
    let mut connection = Connection::from(stream);
    let Err(Error::Refused(reason)) = connection.receive() else { panic!("{bytes:?} was not refused") };
    assert!(matches!(connection.receive(), Err(Error::Closed)));
    reason
}

#[test]
fn malformed_and_oversized_requests_are_refused_with_their_cause() {
    let Some(probe) = Probe::shared() else { return };
    let register = |session: &str| {
        Request::Register(Launch { session: session.into(), ..Launch::default() }).encode().unwrap()
    };
    for (bytes, cause) in [
        (vec![2, 0, 0, 0, frame::VERSION, 0x7f], "malformed"),
        (vec![0xff; 4], "over the limit"),
        (vec![2, 0, 0, 0, frame::VERSION + 1, 0], "install one version of both"),
        (Request::CatchUp.encode().unwrap(), "no session"),
        (Request::Resume { session: "absent".into() }.encode().unwrap(), "no such session"),
        (register("../up"), "letters and digits"),
        (register("abc"), "outside the cgroup that the probe watches"),
    ] {
        let reason = refusal(probe, &bytes);
        assert!(reason.contains(cause), "{reason}");
    }
    let health = Connection::health(&probe.socket).unwrap();
    assert_eq!(health.watched_cgroup.as_deref(), probe.cgroup.to_str());
}

#[test]
fn silent_and_flooding_clients_are_dropped_while_others_are_served() {
    let Some((probe, machine)) = watched(Host::USER) else { return };
    let connect = || UnixStream::connect(&probe.socket).unwrap();
    let mut flood = as_user(4001, &[], || (0..700).map(|_| connect()).collect::<Vec<_>>());
    flood[0].write_all(&[9, 0]).unwrap();
    assert_eq!(flood[699].read(&mut [0]).unwrap(), 0, "a connection past the limit is closed at once");

    probe.policy(&machine, true, "");
    probe.watch(machine.walled("echo changed >README.md")).finish().succeeds();

    let mut silent = Connection::from(flood.swap_remove(0));
    assert!(silent.receive().unwrap_err().to_string().contains("no request came in time"));
}

#[test]
fn a_session_has_a_cgroup_beneath_the_shims_until_it_ends() {
    let Some((probe, machine)) = watched(Host::USER) else { return };
    let shim = machine.fake_agent("claude", "echo $$; read -r _; exit 0");
    for command in [machine.command(shim), machine.walled("echo $$; read -r _; exit 0")] {
        let agent = held(probe, command);
        let pid = agent.first_line().parse().unwrap();
        let id = machine.wait_for_session("active")["id"].as_str().unwrap().to_owned();
        let cgroup = probe.cgroup.join(format!("agent-shim-{id}"));
        assert_eq!(cgroup_of(pid), cgroup);
        let listed = || {
            Connection::sessions(&probe.socket).unwrap().into_iter().find(|live| live.launch.session == id)
        };
        let session = listed().unwrap();
        assert_eq!((session.pid, session.uid, &*session.user), (pid, machine.uid(), "nobody"));
        assert_eq!(session.launch.worktree, machine.worktree.to_str().unwrap());

        agent.finish().succeeds();
        wait_until("the cgroup and the listing to go", || !cgroup.exists() && listed().is_none());
        wait_until("the row to close", || {
            machine.sessions().iter().all(|session| session["state"] == "ended")
        });
    }
}

#[test]
fn a_process_cannot_leave_its_sessions_cgroup() {
    for host in [Host::ROOT, Host::ROOT.without_namespaces()] {
        let Some((probe, machine)) = watched(host) else { return };
        let leave = format!("echo $$ >{}/cgroup.procs", probe.cgroup.display());
        probe.watch(machine.unwalled(&leave)).finish().succeeds();
        let script = format!("({leave}) || grep ^0:: /proc/self/cgroup");
        probe.watch(machine.walled(&script)).finish().succeeds().prints("/agent-shim-");
    }
}

#[test]
fn a_session_is_seen_only_by_its_user_and_by_operators() {
    let Some((probe, machine)) = watched(Host::USER) else { return };
    let agent = held(probe, machine.walled("echo up; read -r _; exit 0"));
    agent.expect("up");
    let id = machine.wait_for_session("active")["id"].as_str().unwrap().to_owned();
    let sees = |uid, groups: &[u32]| {
        let sessions = as_user(uid, groups, || Connection::sessions(&probe.socket).unwrap());
        sessions.iter().any(|live| live.launch.session == id)
    };
    assert!(sees(machine.uid(), &[]) && sees(0, &[]) && sees(4002, &[Probe::OPERATORS.1]));
    assert!(!sees(4002, &[]));

    let resume = || Connection::ask(&probe.socket, &Request::Resume { session: id.clone() }).unwrap();
    assert!(matches!(as_user(4002, &[Probe::OPERATORS.1], resume).receive(), Err(Error::Refused(_))));
    agent.finish().succeeds();
}

#[test]
fn a_second_probe_a_wrong_cgroup_and_an_ordinary_user_are_told_what_is_wrong() {
    let Some((probe, machine)) = watched(Host::USER) else { return };
    let program = machine.add_program(built("agent-shim-probe"));
    let serve = |mut command: Command, cgroup: &std::path::Path| {
        command.args(["serve", "--socket"]).arg(&probe.socket).arg("--watch-cgroup").arg(cgroup);
        command.stderr(std::process::Stdio::piped()).finish().exits(1)
    };
    serve(Command::new(&program), &probe.cgroup).says("already");
    serve(Command::new(&program), &machine.root).says("is not a cgroup");
    serve(machine.command(&program), &probe.cgroup).says("sudo agent-shim-probe install");
    Connection::health(&probe.socket).unwrap();
}

#[test]
fn install_writes_a_working_program_and_its_unit_and_uninstall_removes_them() {
    let machine = Machine::new();
    machine.add_program(built("agent-shim-probe"));
    machine
        .sh("agent-shim-probe install --root ~/system && agent-shim-probe install --root ~/system")
        .succeeds();
    let unit = machine.read("~/system/etc/systemd/system/agent-shim-probe.service");
    let program = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")?.split(' ').next()).unwrap();
    machine.sh(&format!("~/system{program} --version")).succeeds().prints("agent-shim-probe");

    machine.sh("agent-shim-probe uninstall --root ~/system").succeeds();
    assert_eq!(machine.sh("find ~/system -type f").succeeds().stdout, "");
}
