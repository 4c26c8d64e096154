//! A working week under the default policy: every refusal has a way forward, and ordinary work needs none.

mod agents;
mod day;
mod desktop;
mod forge;
mod git;
mod grants;
mod messages;
mod own_copy;
mod packages;
mod refused;
mod running;
mod tools;

use std::path::PathBuf;

use agent_shim_tests::web::with_test_hosts;
use agent_shim_tests::{Machine, Outcome, Run, cannot_run, downloads};

pub const GRANTS: &str = "~/.config/agent-shim/AGENT_GRANTS.yaml";

/// `agent-shim allow WORDS`.
#[track_caller]
pub fn allow(m: &Machine, words: &str) -> Outcome {
    m.shim(["allow"]).args(words.split_whitespace()).finish()
}

/// Whether `cargo xtask test` has installed the tools. If not, the caller returns.
#[track_caller]
fn has_tools() -> bool {
    let found =
        ["node-tools", "uv", "forge"].iter().all(|name| downloads().join(name).join("installed").exists());
    if !found {
        cannot_run("pnpm, uv, mise, gh and sshd are not installed; run `cargo xtask test`");
    }
    found
}

/// [`with_test_hosts`], if the tools are installed.
#[track_caller]
pub fn with_tools(test: impl FnOnce()) {
    if has_tools() {
        with_test_hosts(test);
    }
}

/// Puts an installed tool on the machine's PATH under `name`.
pub fn put_on_path(m: &Machine, name: &str, tool: &str) -> PathBuf {
    m.symlink(downloads().join(tool), m.root.join("bin").join(name))
}

#[track_caller]
fn raised_no_alarm(m: &Machine) {
    assert!(m.sessions().iter().all(|session| session["verdict"] == "clean"), "{:#?}", m.log());
}
