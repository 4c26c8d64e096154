//! The guest's disk: Debian with systemd, the built programs, and a unit that runs the tests.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::debian::Tree;
use super::selection::Round;
use crate::workspace::{self, cargo};

pub const KERNEL_ARGUMENTS: [&str; 4] = [
    // The cloud kernels have NVMe and ext4 built in, so they need no initramfs.
    "root=/dev/nvme0n1 rw console=ttyS0 quiet panic=-1",
    // On a busy host the check fails, and the boot then hangs.
    "no_timer_check",
    // QEMU translates code anew at each address, so with random ones every exec is slow.
    "norandmaps mitigations=off init_on_alloc=0",
    "systemd.unit=tests.service systemd.show_status=false systemd.mask=ldconfig.service",
];

/// Laid out like cargo's target folder, where the tests look for the programs.
const PROGRAMS: &str = "opt/tests";
const TEST_BINARY: &str = "opt/tests/deps/it";

/// Returns the disk image, which it makes in `folder`.
pub fn build(guest: &Tree, rounds: &[Round], folder: &Path) -> Result<PathBuf> {
    let system = Tree { root: folder.join("root") };
    let root = &system.root;
    workspace::run(Command::new("cp").arg("-al").arg(&guest.root).arg(root))?;
    configure(&system)?;
    add_programs(root)?;
    let dist = root.join(PROGRAMS).join("dist");
    fs::create_dir(&dist)?;
    crate::dist::debian_package(&crate::dist::stage(&root.join(PROGRAMS))?, &dist, 0)?;
    check_selection(&root.join(TEST_BINARY), rounds)?;
    fs::write(root.join("etc/systemd/system/tests.service"), unit(rounds))?;

    let disk = folder.join("disk.img");
    fs::File::create(&disk)?.set_len(4 << 30)?;
    workspace::run(
        Command::new("/sbin/mkfs.ext4").args(["-q", "-O", "^has_journal", "-d"]).arg(root).arg(&disk),
    )?;
    Ok(disk)
}

/// Does the little that the packages' own scripts would have, and that the tests need.
fn configure(system: &Tree) -> Result<()> {
    let root = &system.root;
    fs::create_dir_all(root.join("etc/systemd/system"))?;
    for table in ["passwd", "group"] {
        fs::copy(root.join(format!("usr/share/base-passwd/{table}.master")), root.join("etc").join(table))?;
    }
    for empty in ["machine-id", "hosts", "resolv.conf"] {
        fs::write(root.join("etc").join(empty), "")?;
    }
    symlink("../lib/systemd/systemd", root.join("usr/sbin/init"))?;
    // The kernel loads overlay and unix_diag on demand, through modprobe.
    for release in system.kernels()? {
        workspace::run(system.command("usr/bin/kmod", "depmod").arg("-b").arg(root).arg(release))?;
    }
    Ok(())
}

fn add_programs(root: &Path) -> Result<()> {
    fs::create_dir_all(root.join(PROGRAMS).join("deps"))?;
    crate::ebpf::build()?;
    let messages = workspace::output(cargo().args([
        "build",
        "--workspace",
        "--locked",
        "--bins",
        "--test=it",
        "--message-format=json-render-diagnostics",
    ]))?;
    for line in messages.lines() {
        let message: Value = serde_json::from_str(line)?;
        let Some(program) = message["executable"].as_str().map(Path::new) else { continue };
        let copy = match message["target"]["name"].as_str().context("a nameless program")? {
            // The policy crate has a test of that name too.
            "it" if !message["package_id"].to_string().contains("agent-shim-tests") => continue,
            "it" => root.join(TEST_BINARY),
            name => root.join(PROGRAMS).join(name),
        };
        // Tests copy the launcher, which is slow under emulation.
        workspace::run(Command::new("strip").arg(program).arg("-o").arg(copy))?;
    }
    Ok(())
}

/// A renamed test must not drop out of the selection in silence.
fn check_selection(test_binary: &Path, rounds: &[Round]) -> Result<()> {
    let names = workspace::output(Command::new(test_binary).arg("--list"))?;
    for filter in rounds.iter().flat_map(|round| &round.filters) {
        ensure!(names.contains(filter), "no test's name contains `{filter}`");
    }
    Ok(())
}

fn unit(rounds: &[Round]) -> String {
    let mut unit = String::from(
        "[Unit]
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
Type=oneshot
Environment=CI=true AGENT_SHIM_TEST_VM=1
IgnoreSIGPIPE=no
StandardOutput=file:/dev/ttyS0
StandardError=inherit
",
    );
    for Round { settings, filters } in rounds {
        unit += &format!("ExecStart=sysctl {settings}\n");
        unit += &format!(
            "ExecStart=-/{TEST_BINARY} --include-ignored --nocapture --color=never {}\n",
            filters.join(" ")
        );
    }
    unit
}
