//! `denied_commands` at each of its three doors.

mod exec;
mod hook;
mod wrappers;

use agent_shim_tests::Machine;

const RULE: &str = "denied_commands: \"git push*\"";

/// Denies `git push`, and gives the project a remote to push to within the worktree's ignored folder.
fn deny_pushes(m: &Machine) {
    m.policy("denied_commands: ['git push*']");
    m.sh("git init -q --bare target/remote && git remote add origin target/remote").succeeds();
}

/// Whether anything was pushed since the last call.
fn was_pushed(m: &Machine) -> bool {
    std::fs::remove_file(m.path("target/remote/refs/heads/main")).is_ok()
}
