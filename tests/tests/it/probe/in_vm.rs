//! The probe as it is deployed: installed, under systemd, watching the whole machine.

use std::process::Stdio;
use std::sync::Mutex;

use agent_shim_probe_protocol::{Connection, DEFAULT_SOCKET};
use agent_shim_tests::receiver::Receiver;
use agent_shim_tests::{Machine, Run, built, cannot_run, cgroup_root, in_cgroup, wait_for, wait_until};

use super::{cgroup_of, listed_alerts, notices};
use crate::machine::{as_root, dpkg, governed, install_package};

/// Each test has the machine to itself.
static TURN: Mutex<()> = Mutex::new(());

#[test]
#[ignore = "needs the VM"]
fn the_installed_service_watches_the_machine_through_a_reload_and_a_restart() {
    if std::env::var_os("AGENT_SHIM_TEST_VM").is_none() {
        return cannot_run("it installs a service, so it runs only under `cargo xtask vm`");
    }
    let _turn = TURN.lock();
    let machine = Machine::new();
    machine.policy("probe: {required: true}");
    machine.write("AGENT_SCOPE.yaml", "write: [src/]\n");
    let agent = machine.copy_program("/bin/cat".as_ref(), "~/native/claude");
    let mut early = machine.command(&agent).stdin(Stdio::piped()).start();
    early.send("running\n");
    early.expect("running");

    let program = built("agent-shim-probe");
    let journal = "journalctl --sync; journalctl -u agent-shim-probe -o cat";
    as_root(&format!("{} install || {{ {journal}; false; }}; getent group agent-shim", program.display()))
        .succeeds();
    assert_eq!(Connection::health(DEFAULT_SOCKET.as_ref()).unwrap().watched_cgroup, None);
    let threads = "/proc/$(systemctl show -P MainPID agent-shim-probe)/task/*/status";
    let kept = as_root(&format!("grep -h CapPrm {threads} | sort -u")).stdout;
    assert_eq!(
        kept, "CapPrm:\t0000000000080022\n",
        "every thread keeps only DAC_OVERRIDE, KILL and SYS_PTRACE"
    );

    // One cgroup that systemd manages, as a login's is, and one that it hands to a user, as a desktop's is.
    for (name, setting) in [("managed", ""), ("delegated", "Delegate=yes")] {
        let unit = format!("[Service]\nUser=nobody\nExecStart=sleep infinity\n{setting}\n");
        std::fs::write(format!("/run/systemd/system/{name}.service"), unit).unwrap();
    }
    as_root("systemctl start managed delegated").succeeds();
    let in_service = |name: &str| {
        let script = "echo $$; ~/native/claude; ~/native/claude; : >stray; rm stray";
        let cgroup = cgroup_root().join(format!("system.slice/{name}.service"));
        in_cgroup(&cgroup, machine.walled(script)).stdin(Stdio::piped()).start()
    };
    let session = in_service("managed");
    let pid = session.first_line().parse().unwrap();
    let cgroup = cgroup_of(pid);
    assert!(cgroup.to_str().unwrap().contains("managed.service/agent-shim-"), "{cgroup:?}");
    as_root("systemctl daemon-reload").succeeds();
    assert_eq!(cgroup_of(pid), cgroup);
    session.finish().exits(2).says("stray").never_shows("the probe stopped");

    let session = in_service("delegated");
    session.first_line();
    as_root("systemctl restart agent-shim-probe").succeeds();
    wait_until("the session to be taken up again", || notices(&machine).contains("came back"));
    session.finish().exits(2).says("stray").says("the probe stopped");

    let late = machine.script("~/late/codex", "#!/bin/sh\n");
    let link = machine.symlink(&late, "~/renamed");
    machine.command(link).finish().succeeds();
    let alerts =
        wait_for("the last alert", || Some(listed_alerts(&machine)).filter(|alerts| alerts.len() > 1));
    let programs: Vec<_> = alerts.iter().map(|alert| alert["program"].as_str()).collect();
    assert_eq!(programs, [agent.to_str(), late.to_str()]);
    as_root(journal).prints("unshimmed-agent").prints(late.to_str().unwrap());

    as_root("systemctl stop managed delegated").succeeds();
    as_root(&format!("{} uninstall; ! systemctl is-active agent-shim-probe", program.display())).succeeds();
    assert!(Connection::health(DEFAULT_SOCKET.as_ref()).is_err());
}

#[test]
#[ignore = "needs the VM"]
fn with_the_package_and_a_machines_policy_two_users_run_governed() {
    if std::env::var_os("AGENT_SHIM_TEST_VM").is_none() {
        return cannot_run("it installs a package, so it runs only under `cargo xtask vm`");
    }
    let _turn = TURN.lock();
    let collector = Receiver::start();
    let office = governed::Office::set_up("", &format!("export: {{otlp: {{url: '{}'}}}}", collector.url));
    install_package();
    as_root("agent-shim install --system").succeeds();
    office.both_users_are_governed(|command| command);

    install_package();
    let runs = as_root("readlink /proc/$(systemctl show -P MainPID agent-shim-probe)/exe").stdout;
    assert_eq!(runs, "/usr/sbin/agent-shim-probe\n", "the old program would be `(deleted)`");
    wait_until("both users' sessions to be exported", || {
        let logs = serde_json::Value::from(collector.accepted("/resourceLogs")).to_string();
        ["user4101", "user4102"].iter().all(|user| logs.contains(user))
    });
    dpkg("--purge agent-shim");
    as_root("! systemctl is-active agent-shim-probe agent-shim-export && test ! -L /usr/bin/codex && rm -r /etc/agent-shim")
        .succeeds();
}
