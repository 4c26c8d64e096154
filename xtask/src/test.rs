//! `cargo xtask test`: sets up what the tests need, then runs them.

use std::process::Command;

use anyhow::Result;

use crate::workspace::{self, cargo};

/// The versions that the tests of the real agents were written against.
const AGENTS: [&str; 2] = ["@anthropic-ai/claude-code@2.1.328", "@openai/codex@0.169.0"];

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    install_agents()?;
    crate::ebpf::build()?;
    if args.filters.is_empty() || args.filters.iter().any(|filter| filter.contains("packages")) {
        build_packages()?;
    }
    workspace::run(cargo().args(["build", "--workspace", "--locked"]))?;
    workspace::run(
        cargo().args(["test", "--workspace", "--locked", "--no-fail-fast", "--"]).args(&args.filters),
    )
}

/// Installs the agents in a prefix of their own that is on nobody's PATH.
fn install_agents() -> Result<()> {
    let prefix = workspace::downloads()?.join("agents");
    let mut npm = Command::new("npm");
    npm.args(["install", "--no-audit", "--no-fund", "--prefix"]).arg(&prefix).args(AGENTS);
    workspace::fill_once(&prefix, &AGENTS.join("\n"), || workspace::run(&mut npm))
}

/// The three ways to install, unoptimised so that they share the tests' compiled dependencies.
fn build_packages() -> Result<()> {
    crate::dist::run(&crate::dist::Args { debug: true })?;
    let (url, target) = (format!("file://{}", workspace::root().display()), workspace::target()?);
    let mut install = cargo();
    install.args(["install", "--debug", "--locked", "--force", "--git", &url, "agent-shim", "--root"]);
    workspace::run(install.arg(target.join("debug/installed")).arg("--target-dir").arg(&target))
}
