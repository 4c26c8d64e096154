//! `cargo xtask build-ebpf`

use agent_shim_ebpf_toolchain::{Toolchain, development_object};
use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    /// Lint the programs as well
    #[arg(long)]
    clippy: bool,
}

pub fn run(args: &Args) -> Result<()> {
    build()?;
    if args.clippy { Toolchain::set_up()?.clippy() } else { Ok(()) }
}

/// Makes the object that the next debug build of the probe embeds.
pub fn build() -> Result<()> {
    Toolchain::set_up()?.build(&development_object())
}
