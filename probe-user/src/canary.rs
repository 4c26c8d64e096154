//! The proof, at each start, that events arrive and are read rightly on this kernel.
//!
//! A child in a cgroup of its own execs, makes and removes a file, enters a Landlock domain and execs again.
//! The difference between its two execs shows where this kernel keeps a process's domain.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

use agent_shim_probe_protocol::Action;
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use landlock::{AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr};

use crate::cgroup::{Cgroup, Hierarchy};
use crate::kernel::Kernel;
use crate::process::Process;

#[derive(Clone, Copy, ValueEnum)]
pub enum Stage {
    Wait,
    Write,
    Walled,
}

/// The bit of an exec's `security` that is set inside a Landlock domain.
#[derive(Clone, Copy)]
pub struct LandlockBit(pub u32);

pub fn listen(kernel: &Kernel, hierarchy: &Hierarchy, state: &Path) -> Result<LandlockBit> {
    let own = Process(std::process::id());
    let parent = hierarchy.of(own).unwrap_or_else(|| hierarchy.watched.clone());
    let cgroup = Cgroup::create(&parent, &format!("canary-{}-{}", own.0, crate::now()))?;
    let file = state.join("canary");
    let flown = fly(kernel, &cgroup, &file);
    kernel.remove_session(cgroup.id);
    cgroup.remove();
    flown?;

    let (mut writes, mut security) = (Vec::new(), Vec::new());
    kernel.writes.catch_up(|record| {
        security.extend(record.exec().map(|exec| exec.process.security));
        if let Some(write) = record.write(&[], &mut Default::default()).filter(|it| it.action != Action::Read)
        {
            let path = if write.first.rest.is_empty() { write.first.base } else { write.first.rest };
            writes.push((write.action, path == file.as_os_str().as_bytes()));
        }
    });
    // A slow child may still have been in its first exec when it was admitted, which makes three.
    ensure!(
        writes == [(Action::Create, true), (Action::Unlink, true)] && security.len() >= 2,
        "the canary's events did not arrive as sent on this kernel (writes: {writes:?}, execs: {})",
        security.len()
    );
    // Words past the end of the kernel's data are noise, but the domain comes before them.
    let gained = security[security.len() - 1] & !security[security.len() - 2];
    ensure!(gained != 0, "cannot tell a Landlock domain on this kernel; is the probe itself inside one?");
    Ok(LandlockBit(1 << gained.trailing_zeros()))
}

fn fly(kernel: &Kernel, cgroup: &Cgroup, file: &Path) -> Result<()> {
    let _ = fs::remove_file(file);
    kernel.add_session(cgroup.id, 0)?;
    let mut child = command("wait", file).stdin(Stdio::piped()).spawn()?;
    let admitted = cgroup.admit(Process(child.id()));
    // This closes its stdin, which lets it go on.
    let status = child.wait()?;
    admitted?;
    ensure!(status.success(), "the canary failed: {status}");
    Ok(())
}

/// The child's side.
pub fn perform(stage: Stage, file: &Path) -> Result<()> {
    let next = match stage {
        Stage::Wait => {
            io::stdin().read_to_end(&mut Vec::new())?;
            rustix::thread::set_no_new_privs(true)?;
            "write"
        }
        Stage::Write => {
            fs::File::create_new(file)?;
            fs::remove_file(file)?;
            let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
            ruleset
                .handle_access(AccessFs::MakeBlock)
                .context("this kernel has no Landlock")?
                .create()?
                .restrict_self()?;
            "walled"
        }
        Stage::Walled => return Ok(()),
    };
    Err(command(next, file).exec().into())
}

fn command(stage: &str, file: &Path) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.args(["canary", stage]).arg(file);
    command
}
