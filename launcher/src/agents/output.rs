//! A file that a flag tells the agent to write its answer to. The wall grants that one file.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use agent_shim_policy::{PathFacts, normalize};
use anyhow::{Context, Result, bail, ensure};

use super::Setting;
use crate::paths::real;

/// The file to grant, or `None` for a device such as `/dev/stdout`.
pub fn grant(flag: &str, file: &Path, setting: &Setting) -> Result<Option<PathBuf>> {
    let Setting { dirs, repo, policy, .. } = setting;
    if normalize(file).starts_with("/dev") && !file.starts_with("/dev/shm") {
        return Ok(None);
    }
    let (target, shown) = (real(file), file.display());
    // An earlier session could have left a link for us to follow.
    let leaves_worktree = normalize(file).starts_with(&repo.worktree) && target != normalize(file);
    ensure!(
        !file.is_symlink() && !leaves_worktree,
        "`{flag} {shown}` goes through a link; name the file itself"
    );
    ensure!(!target.is_dir(), "`{flag} {shown}` is a folder; name a file");
    if let Some(guard) = policy.guard(&target, PathFacts::default()) {
        bail!("`{flag} {shown}` is guarded by {}; name another file", guard.origin());
    }
    let is_ours = [&dirs.bin, &dirs.config, &dirs.state].iter().any(|folder| target.starts_with(folder));
    ensure!(!is_ours, "`{flag} {shown}` lies among the shim's own files; name another file");
    Ok(Some(target))
}

/// Landlock can grant only a file that exists.
pub fn create(flag: &str, file: &Path, setting: &Setting) -> Result<()> {
    let Some(file) = grant(flag, file, setting)? else { return Ok(()) };
    let opened = File::options()
        .create(true)
        .append(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(&file);
    opened.map(drop).with_context(|| format!("cannot write `{flag} {}`", file.display()))
}
