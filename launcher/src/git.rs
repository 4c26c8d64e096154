//! Finding the worktree and its git folders, without running git or trusting a pointer.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files::read_untrusted;

const LARGEST_CONTROL_FILE: u64 = 4 << 20;

/// Every path is absolute and free of links.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Repo {
    /// The repository's root, or the starting folder outside any repository.
    pub worktree: PathBuf,
    /// Holds HEAD and the index. `None` outside a repository, and for a pointer that nothing vouches for.
    pub git_dir: Option<PathBuf>,
    /// Holds objects, refs, config and hooks. It differs from `git_dir` in a linked worktree.
    pub common_dir: Option<PathBuf>,
}

impl Repo {
    /// `start` is free of links. A repository at or above `home`, as for dotfiles, is not the project.
    pub fn discover(start: &Path, home: &Path) -> Self {
        let mut candidates = start.ancestors().take_while(|folder| !home.starts_with(folder));
        let root =
            candidates.find_map(|folder| Some((folder, fs::symlink_metadata(folder.join(".git")).ok()?)));
        let (git_dir, common_dir) = match &root {
            Some((root, dot_git)) if dot_git.is_dir() => Some((root.join(".git"), root.join(".git"))),
            Some((root, _)) => follow_pointer(root),
            None => None,
        }
        .unzip();
        Self { worktree: root.map_or(start, |(root, _)| root).to_owned(), git_dir, common_dir }
    }

    /// Whether `.git` points at a folder that does not point back.
    pub fn has_unproven_pointer(&self) -> bool {
        self.git_dir.is_none() && fs::symlink_metadata(self.worktree.join(".git")).is_ok()
    }
}

fn is_git_dir(folder: &Path) -> bool {
    ["HEAD", "objects", "refs"].iter().all(|name| folder.join(name).exists())
}

/// The git folder of the repository at exactly this place, bare or not.
pub fn git_dir_at(folder: &Path) -> Option<PathBuf> {
    [folder.join(".git"), folder.to_owned()].into_iter().find(|folder| is_git_dir(folder))
}

/// An agent can write the pointer, so it counts only if its target names this worktree in turn.
fn follow_pointer(worktree: &Path) -> Option<(PathBuf, PathBuf)> {
    let pointer = worktree.join(".git");
    let git_dir =
        resolve(worktree, read_untrusted(&pointer, LARGEST_CONTROL_FILE)?.strip_prefix(b"gitdir:")?)?;
    let common_dir = match read_untrusted(&git_dir.join("gitdir"), LARGEST_CONTROL_FILE) {
        Some(back) => {
            let worktrees = git_dir.parent().filter(|folder| folder.ends_with("worktrees"))?;
            (resolve(&git_dir, &back)? == pointer).then_some(worktrees.parent()?.to_owned())
        }
        None => (submodule_worktree(&git_dir)? == worktree).then(|| git_dir.clone()),
    }?;
    is_git_dir(&common_dir).then_some((git_dir, common_dir))
}

fn submodule_worktree(git_dir: &Path) -> Option<PathBuf> {
    let text = read_untrusted(&git_dir.join("config"), LARGEST_CONTROL_FILE)?;
    let config = gix::config::File::try_from(gix::bstr::BStr::new(&text)).ok()?;
    resolve(git_dir, &config.string("core.worktree")?)
}

fn resolve(folder: &Path, text: &[u8]) -> Option<PathBuf> {
    folder.join(OsStr::from_bytes(text.trim_ascii())).canonicalize().ok()
}
