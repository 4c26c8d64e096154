//! Support for black-box tests of the built programs.
//!
//! A test makes a [`Machine`], a throwaway HOME with a policy and a git repository, on some
//! [`Host`], and runs commands there with or without the walls. The programs come from cargo's
//! target folder, so build them first; `cargo xtask test` does.

pub mod agents;
pub mod browser;
mod cgroups;
mod copies;
pub mod dashboard;
mod git;
mod host;
pub mod http;
mod machine;
pub mod manual;
mod mode;
pub mod model;
mod offline;
mod probe;
mod process;
pub mod receiver;
pub mod service;
pub mod site;
pub mod system;
mod terminal;
mod trail;
mod wait;
pub mod web;

use std::io::Write;
use std::path::PathBuf;

pub use cgroups::Cgroups;
pub use git::with_each_git;
pub use host::{Host, Landlock, Namespaces, User, under_another_listener};
pub use machine::{Machine, on_each, on_every_host};
pub use mode::{Mode, in_both_modes};
pub use offline::{offline, offline_after};
pub use probe::{Probe, cgroup_root, in_cgroup};
pub use process::{Outcome, Run, Running, Signal, is_alive, send_signal};
pub use terminal::Terminal;
pub use wait::{wait_for, wait_until};

/// Says that a test cannot run here, and fails it in CI. The caller then returns.
#[track_caller]
pub fn cannot_run(reason: &str) {
    let message = format!("{} cannot run: {reason}", test_name());
    assert!(std::env::var_os("CI").is_none(), "{message}");
    // Not `eprintln!`: the test runner would swallow it when the test passes.
    std::io::stderr().write_all(format!("{message}\n").as_bytes()).unwrap();
}

/// A program that cargo built along with this test.
pub fn built(program: &str) -> PathBuf {
    let test_binary = std::env::current_exe().unwrap();
    let path = test_binary.ancestors().nth(2).unwrap().join(program);
    assert!(path.exists(), "{} is not built; run `cargo xtask test`", path.display());
    path
}

/// Where `cargo xtask test` keeps what it downloads, readable by the test user.
pub fn downloads() -> PathBuf {
    format!("/var/tmp/agent-shim-dev-{}", rustix::process::getuid().as_raw()).into()
}

/// The test runner names each test's thread after it.
fn test_name() -> String {
    std::thread::current().name().unwrap_or("a test").to_owned()
}
