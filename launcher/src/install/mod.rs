//! `install` and `uninstall`: putting the shims in front of the agents, and taking them away.

mod advice;
pub mod doctor;
mod hook_check;
mod record;
mod shims;
pub mod system;
pub mod trials;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use agent_shim_agents::Agent;
use agent_shim_agents::real::{LAUNCHER, SYSTEM_DIRS, is_shim, is_shim_link, kept_program};
use agent_shim_fs::dirs::Dirs;
use agent_shim_session::plan::{RUN, policy_anywhere, policy_file, without_a_hook};
use agent_shim_session::{probe, search_path};
use agent_shim_sys::kernel::Kernel;
use agent_shim_sys::terminal::{detail, say};
use anyhow::{Context, Result, ensure};

/// Where the Debian package has the launcher.
const PACKAGED: &str = "/usr/bin/agent-shim";
const STARTER_POLICY: &str = include_str!("starter.yaml");

pub fn install(names: &[String]) -> Result<()> {
    let dirs = Dirs::find()?;
    // A shim that cannot work must not displace an agent that does.
    let kernel = Kernel::detect()?;
    let agents = shims::wanted(names, &dirs)?;
    agents.iter().try_for_each(|agent| refuse_to_lose_a_program(agent.name(), &dirs))?;
    // A starter must not hide a policy that is only misnamed.
    if !policy_file(&dirs).exists() {
        agent_shim_policy::Document::read(&policy_file(&dirs))?;
    }
    write_policy(&dirs).with_context(|| format!("cannot write {}", policy_file(&dirs).display()))?;
    copy_launcher(&dirs).with_context(|| format!("cannot write {}", launcher(&dirs).display()))?;
    for &agent in &agents {
        let (name, shim) = (agent.name(), dirs.bin.join(agent.name()));
        place_shim(&shim, &kept_program(name, &dirs))
            .with_context(|| format!("cannot write {}", shim.display()))?;
        if !agent.is_known() {
            detail(without_a_hook(name));
            tell_probe(agent, shims::program(agent, &dirs).ok().as_deref(), &dirs);
        }
    }
    search_path::save(&dirs).with_context(|| format!("cannot write in {}", dirs.state.display()))?;
    let mut advice: Vec<_> = agents.iter().filter_map(|agent| advice::on_path(agent.name(), &dirs)).collect();
    advice.dedup();
    advice.extend(advice::on_seals(&kernel, &dirs));
    for advice in advice {
        say(advice.problem);
        detail(advice.remedy);
    }
    say("installed; in shells that are already open run `hash -r`, then check with `agent-shim doctor`");
    Ok(())
}

pub fn uninstall() -> Result<()> {
    let dirs = Dirs::find()?;
    for agent in Agent::shimmed(&dirs) {
        agent.restore(&dirs)?;
        tell_probe(agent, None, &dirs);
        let shim = dirs.bin.join(agent.name());
        remove_shim(agent, &shim, &dirs).with_context(|| format!("cannot restore {}", shim.display()))?;
    }
    let (launcher, policy) = (launcher(&dirs), policy_file(&dirs));
    if launcher.symlink_metadata().is_ok_and(|found| found.is_file())
        || launcher.read_link().is_ok_and(|it| it == Path::new(PACKAGED))
    {
        fs::remove_file(&launcher).with_context(|| format!("cannot remove {}", launcher.display()))?;
    }
    if !policy.is_symlink() && fs::read_to_string(&policy).is_ok_and(|text| text == STARTER_POLICY) {
        fs::remove_file(&policy).with_context(|| format!("cannot remove {}", policy.display()))?;
        // It stays if the operator keeps anything else in it.
        let _ = fs::remove_dir(&dirs.config);
    }
    say("uninstalled");
    for (dir, holds) in
        [(&dirs.config, "your policy"), (&dirs.state, "the trail"), (&dirs.cache, "the caches")]
    {
        if dir.exists() {
            detail(format_args!("kept {holds} in {}", dir.display()));
        }
    }
    Ok(())
}

fn tell_probe(agent: Agent, program: Option<&Path>, dirs: &Dirs) {
    probe::describe(agent, program, &policy_anywhere(dirs, RUN).unwrap_or_default(), dirs);
}

fn launcher(dirs: &Dirs) -> PathBuf {
    dirs.bin.join(LAUNCHER)
}

/// With `bin` as the folder whose shims count: the user's own, or else the system's.
fn with_shims(dirs: &Dirs) -> Dirs {
    let system = Path::new(SYSTEM_DIRS[0]);
    let is_systems = !is_taken(&launcher(dirs)) && system::is_installed();
    Dirs { bin: if is_systems { system.into() } else { dirs.bin.clone() }, ..dirs.clone() }
}

fn is_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Also true of a shim whose launcher has been deleted.
fn is_ours(shim: &Path) -> bool {
    is_shim(shim) || is_shim_link(shim)
}

/// An updater that took a shim's place supersedes the link that we kept. Any other clash is the operator's to settle.
fn refuse_to_lose_a_program(name: &str, dirs: &Dirs) -> Result<()> {
    let (shim, kept) = (dirs.bin.join(name), kept_program(name, dirs));
    let clash = is_taken(&shim) && !is_ours(&shim) && is_taken(&kept);
    ensure!(
        !clash || kept.is_symlink() && is_taken(&launcher(dirs)),
        "both {} and {} exist; move away the one that should not be the real {name}, and install again",
        shim.display(),
        kept.display()
    );
    Ok(())
}

fn write_policy(dirs: &Dirs) -> io::Result<()> {
    fs::create_dir_all(&dirs.config)?;
    match File::create_new(policy_file(dirs)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(()),
        file => file?.write_all(STARTER_POLICY.as_bytes())?,
    }
    say(format_args!("wrote a starter policy to {}", policy_file(dirs).display()));
    Ok(())
}

fn copy_launcher(dirs: &Dirs) -> io::Result<()> {
    let (target, this) = (launcher(dirs), std::env::current_exe()?);
    // A package's launcher is linked, so that an upgrade reaches the shims.
    if this == Path::new(PACKAGED) {
        let new = target.with_added_extension(std::process::id().to_string());
        fs::create_dir_all(&dirs.bin)?;
        return symlink(this, &new).and_then(|()| fs::rename(new, target));
    }
    let program = fs::read("/proc/self/exe")?;
    if agent_shim_fs::files::is_program(&target) && fs::read(&target)? == program {
        return Ok(());
    }
    fs::create_dir_all(&dirs.bin)?;
    agent_shim_fs::files::replace(&target, &program, 0o755)
}

fn place_shim(shim: &Path, kept: &Path) -> io::Result<()> {
    if is_ours(shim) {
        return Ok(());
    }
    if is_taken(shim) {
        fs::rename(shim, kept)?;
        say(format_args!("kept {} as {}", shim.display(), kept.display()));
    }
    symlink(LAUNCHER, shim)?;
    say(format_args!("{} is now a shim", shim.display()));
    Ok(())
}

fn remove_shim(agent: Agent, shim: &Path, dirs: &Dirs) -> io::Result<()> {
    let kept = kept_program(agent.name(), dirs);
    if !is_ours(shim) {
        if is_taken(shim) && is_taken(&kept) {
            say(format_args!("{} is no shim, so it stays, and so does {}", shim.display(), kept.display()));
        }
        return Ok(());
    }
    // Restoring the old link would take back every update since.
    if let Some(newer) =
        agent.successor(dirs).filter(|newer| newer.canonicalize().ok() != kept.canonicalize().ok())
    {
        if kept.is_symlink() {
            fs::remove_file(&kept)?;
        }
        symlink(newer, &kept)?;
    }
    if is_taken(&kept) { fs::rename(&kept, shim) } else { fs::remove_file(shim) }
}
