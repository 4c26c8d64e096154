//! `cargo xtask bench`: times the product beside the peers found on PATH, in the same run.
//!
//! A benchmark is one file with a `run(&Bench)`, listed in [`BENCHMARKS`]. No peer is built here.

mod commands;
mod dashboard;
mod gate;
mod growth;
mod launch;
mod linux;
pub mod network;
pub mod probe;
mod process;
mod scratch;
mod steps;
mod sweep;
mod table;
mod task;
mod timing;
mod trail;

use std::path::PathBuf;

use anyhow::{Result, ensure};
pub use scratch::Scratch;
pub use table::{Table, Target};
pub use timing::{Contender, median_times};

use crate::workspace;

type Benchmark = fn(&Bench) -> Result<()>;

const BENCHMARKS: &[(&str, Benchmark)] = &[
    // In the order they run.
    ("launch", launch::run),
    ("growth-ignored", growth::ignored_files),
    ("growth-refs", growth::loose_refs),
    ("growth-nested", growth::nested_repositories),
    ("growth-home", growth::crowded_home),
    ("growth-env", growth::secret_files),
    ("task", task::run),
    ("gate", gate::run),
    ("sweep-linux", sweep::on_linux),
    ("sweep-shapes", sweep::on_shapes),
    ("steps-small", steps::in_a_small_repository),
    ("steps-linux", steps::on_linux),
    ("commands", commands::run),
    ("trail", trail::run),
    ("dashboard", dashboard::on_a_long_session),
    ("network", network::run),
    ("tokens", network::with_tokens),
    ("probe-syscalls", probe::on_syscalls),
    ("probe-work", probe::on_work),
    ("probe-launch", probe::on_launch),
    ("probe-alerts", probe::on_alerts),
];

#[derive(clap::Args)]
pub struct Args {
    /// Run only the benchmarks whose names contain one of these
    filters: Vec<String>,
    /// Use the unoptimised build, to check that a benchmark works
    #[arg(long)]
    debug: bool,
}

/// What every benchmark is given.
pub struct Bench {
    /// The folder with the built `agent-shim`.
    pub programs: PathBuf,
    /// Large inputs are this many times smaller, where a run only checks that a benchmark works.
    pub divisor: usize,
}

pub fn run(args: &Args) -> Result<()> {
    let is_chosen =
        |name: &str| args.filters.is_empty() || args.filters.iter().any(|part| name.contains(part));
    let chosen: Vec<_> = BENCHMARKS.iter().filter(|(name, _)| is_chosen(name)).collect();
    let names: Vec<_> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
    ensure!(!chosen.is_empty(), "no benchmark has such a name; there are: {}", names.join(", "));

    let programs = if args.debug {
        crate::ebpf::build()?;
        workspace::run(workspace::cargo().args(["build", "--workspace"]))?;
        workspace::target()?.join("debug")
    } else {
        workspace::build_release("agent-shim")?
    };
    let bench = Bench { programs, divisor: if args.debug { 20 } else { 1 } };
    chosen.iter().try_for_each(|(_, benchmark)| benchmark(&bench))
}
