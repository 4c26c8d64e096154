//! What a project's agents can write, and running programs outside the wall without any of it.

use std::env;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use agent_shim_fs::dirs::search_path;
use agent_shim_fs::files::is_program;
use agent_shim_fs::links::real;
use agent_shim_fs::paths::lies_in;
use agent_shim_sys::ready::is_ready;
use anyhow::{Context, Result, bail, ensure};
use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::plan::Plan;

const SECRET_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_SECRET: usize = 32 << 10;

/// The stdout of a program that is installed and succeeds.
pub fn answer_of(command: &mut Command) -> Option<String> {
    let output = command.stdin(Stdio::null()).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
}

/// What a password manager prints. It may ask the operator first, and its errors are theirs to see.
pub fn secret_from(command: &mut Command) -> Result<String> {
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let handle = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
    if !is_ready(&handle, PollFlags::IN, Some(SECRET_TIMEOUT)) {
        child.kill().and_then(|()| child.wait())?;
        bail!("it did not end within {} seconds", SECRET_TIMEOUT.as_secs());
    }
    let (status, mut printed) = (child.wait()?, vec![0; MAX_SECRET + 1]);
    ensure!(status.success(), "it ended with {status}");
    // A daemon that it has started may hold the pipe open.
    let stdout = child.stdout.as_mut().filter(|it| is_ready(it, PollFlags::IN, Some(Duration::ZERO)));
    let length = stdout.map_or(Ok(0), |stdout| stdout.read(&mut printed))?;
    ensure!(length <= MAX_SECRET, "it printed more than {MAX_SECRET} bytes");
    Ok(String::from_utf8_lossy(&printed[..length]).trim_start_matches('\u{feff}').trim().into())
}

pub struct AgentWritable(pub Vec<PathBuf>);

impl AgentWritable {
    pub fn of<'a>(plans: impl IntoIterator<Item = &'a Plan>) -> Self {
        let written = |plan: &'a Plan| {
            plan.judge.granted.starts().chain([&*plan.repo.worktree, &plan.files.caches.project])
        };
        Self(plans.into_iter().flat_map(written).map(Into::into).collect())
    }

    pub fn is_beyond(&self, path: &Path) -> bool {
        !lies_in(path, &self.0) && !lies_in(&real(path), &self.0)
    }

    /// An active `.venv` or direnv puts the worktree on PATH, for the program and for those that it starts.
    pub fn command(&self, name: &str) -> Result<Command> {
        let is_beyond = |path: &PathBuf| self.is_beyond(path);
        let directories: Vec<_> = search_path().into_iter().filter(is_beyond).collect();
        let program =
            directories.iter().map(|dir| dir.join(name)).find(|path| is_program(path) && is_beyond(path));
        let mut command = Command::new(
            program.with_context(|| format!("PATH has no `{name}` that agents cannot change; install it"))?,
        );
        // Not in the worktree, where a version manager's shim would read the agent's files.
        command.env("PATH", env::join_paths(directories)?).current_dir("/");
        Ok(command)
    }
}
