//! Running a test as the administrator of a system of its own.

use std::fs;

use crate::{cannot_run, offline_after};

pub const MACHINE_POLICY: &str = "/etc/agent-shim/AGENT_POLICY.yaml";

/// What a test writes in these stays in memory, and only its own processes see it.
const LAYERS: &str = r#"mount -t tmpfs -o mode=755 scratch /run
for dir in /etc /usr /var/lib; do
    mkdir -p "/run/layers$dir/upper" "/run/layers$dir/work"
    mount -t overlay -o "lowerdir=$dir,upperdir=/run/layers$dir/upper,workdir=/run/layers$dir/work" scratch "$dir" || exit 1
done
mount -t tmpfs -o mode=755 scratch /usr/local/bin"#;

/// Runs `test` offline, with a throwaway layer over `/etc`, `/usr` and `/var/lib` and an empty `/run` and `/usr/local/bin`.
/// Make this call the test's whole body.
#[track_caller]
pub fn on_scratch_system(test: impl FnOnce()) {
    if !rustix::process::getuid().is_root() {
        return cannot_run("a scratch system needs root");
    }
    offline_after(Some(LAYERS), || {
        assert!(is_scratch());
        test()
    });
}

fn is_scratch() -> bool {
    fs::read_to_string("/proc/self/mounts").unwrap().contains("scratch /etc overlay")
}

/// Replaces the machine's policy with `version: 1` and then `keys`.
pub fn machine_policy(keys: &str) {
    assert!(is_scratch() || std::env::var_os("AGENT_SHIM_TEST_VM").is_some());
    fs::create_dir_all("/etc/agent-shim").unwrap();
    fs::write("/etc/agent-shim/new", format!("version: 1\n{keys}\n")).unwrap();
    fs::rename("/etc/agent-shim/new", MACHINE_POLICY).unwrap();
}
