//! Running a test with no network but its own loopback.

use std::process::Command;

use crate::{cannot_run, test_name};

const MARK: &str = "AGENT_SHIM_TEST_IS_OFFLINE";

/// Runs `test`, with its threads and children, in a network namespace that has only loopback.
///
/// A threaded process cannot enter the user namespace that an ordinary user needs for this, so the
/// calling test is started again in a new process. Make this call the test's whole body.
#[track_caller]
pub fn offline(test: impl FnOnce()) {
    offline_after(None, test);
}

/// As [`offline`]. `setup` is shell text that runs first, in a mount namespace of the test's own too.
#[track_caller]
pub fn offline_after(setup: Option<&str>, test: impl FnOnce()) {
    if std::env::var_os(MARK).is_some() {
        return test();
    }
    if !in_new_network(setup).arg("true").output().is_ok_and(|output| output.status.success()) {
        return cannot_run("it needs `unshare`, `setpriv`, `ip` and a network namespace");
    }
    let output = in_new_network(setup)
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", "--include-ignored", &test_name()])
        .env(MARK, "1")
        .output()
        .unwrap();
    std::io::Write::write_all(&mut std::io::stderr(), &output.stderr).unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && stdout.contains(" 1 passed"), "{stdout}");
}

fn in_new_network(setup: Option<&str>) -> Command {
    let mut command = Command::new("unshare");
    if !rustix::process::getuid().is_root() {
        command.args(["--map-current-user", "--keep-caps"]);
    }
    let script = format!(
        r#"set -e; (PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; {}); exec setpriv --inh-caps=-all -- "$@""#,
        setup.unwrap_or_default()
    );
    command.args(setup.map(|_| "--mount")).args(["--net", "sh", "-c", &script, "sh"]);
    command
}
