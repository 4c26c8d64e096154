//! `cargo xtask install`: build, install, `doctor`.

use std::process::Command;

use anyhow::Result;

use crate::workspace;

#[derive(clap::Args)]
pub struct Args {
    /// Passed on to `agent-shim install`
    #[arg(allow_hyphen_values = true)]
    options: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let launcher = workspace::build_release("agent-shim")?.join("agent-shim");
    workspace::run(Command::new(&launcher).arg("install").args(&args.options))?;
    workspace::run(Command::new(&launcher).arg("doctor"))
}
