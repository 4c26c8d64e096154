//! Puts the eBPF object where the probe embeds it from.

use std::path::PathBuf;
use std::{env, fs};

use agent_shim_ebpf_toolchain::{Toolchain, development_object};

fn main() -> anyhow::Result<()> {
    let object = PathBuf::from(env::var("OUT_DIR")?).join("probe.o");
    // The test of `cargo install` asks for this in a debug build, which is much quicker.
    println!("cargo::rerun-if-env-changed=AGENT_SHIM_BUILD_EBPF");
    if env::var("PROFILE")? == "release" || env::var_os("AGENT_SHIM_BUILD_EBPF").is_some() {
        println!("cargo::rerun-if-changed=../probe-ebpf/src");
        return Toolchain::set_up()?.build(&object);
    }
    // Checks, lints and unit tests do not wait for the toolchain: they embed what
    // `cargo xtask build-ebpf` last made, which is nothing at first.
    let development = development_object();
    fs::create_dir_all(development.with_file_name(""))?;
    fs::File::options().append(true).create(true).open(&development)?;
    println!("cargo::rerun-if-changed={}", development.display());
    fs::copy(development, object)?;
    Ok(())
}
