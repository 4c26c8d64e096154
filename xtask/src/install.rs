//! `cargo xtask install`: build, install, `doctor`.

use std::process::Command;

use anyhow::Result;

use crate::workspace;

pub fn run() -> Result<()> {
    let launcher = workspace::build_release("agent-shim")?.join("agent-shim");
    workspace::run(Command::new(&launcher).arg("install"))?;
    workspace::run(Command::new(&launcher).arg("doctor"))
}
