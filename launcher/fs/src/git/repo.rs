//! Finding the worktree and its git folders, without running git or trusting a pointer.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::marks::Marks;
use super::{config, pointers};
use crate::{disk, links};

/// Every path is absolute and free of links.
#[derive(Debug, Clone)]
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
        let root = roots(start, home).next();
        let (git_dir, common_dir) = match &root {
            Some((root, dot_git)) if dot_git.is_dir() => Some((root.join(".git"), root.join(".git"))),
            Some((root, _)) => follow_pointer(root),
            None => None,
        }
        .unzip();
        Self { worktree: root.map_or(start, |(root, _)| root).to_owned(), git_dir, common_dir }
    }

    /// The repositories that hold this one, nearest first.
    pub fn enclosing<'a>(&'a self, home: &'a Path) -> impl Iterator<Item = &'a Path> {
        roots(&self.worktree, home).map(|(root, _)| root).filter(|root| *root != self.worktree)
    }

    pub fn is_linked(&self) -> bool {
        self.git_dir != self.common_dir
    }

    /// The git folder and the common one.
    pub fn git_dirs(&self) -> Option<(&[u8], &[u8])> {
        Some((disk::bytes(self.git_dir.as_ref()?), disk::bytes(self.common_dir.as_ref()?)))
    }

    /// For a linked worktree, the main one.
    pub fn main_worktree(&self) -> Option<&Path> {
        self.common_dir
            .as_ref()
            .filter(|dir| dir.ends_with(".git") && self.git_dir != self.common_dir)?
            .parent()
    }

    /// Whether `.git` points at a folder that does not point back.
    pub fn has_unproven_pointer(&self) -> bool {
        self.git_dir.is_none() && self.is_found()
    }

    /// Whether the worktree is a repository's root, and not just the starting folder.
    pub fn is_found(&self) -> bool {
        fs::symlink_metadata(self.worktree.join(".git")).is_ok()
    }
}

/// Any `.git` counts, even a broken one: otherwise breaking it would widen the next session's worktree.
fn roots<'a>(start: &'a Path, home: &'a Path) -> impl Iterator<Item = (&'a Path, fs::Metadata)> {
    let candidates = start.ancestors().take_while(|dir| !home.starts_with(dir));
    // Anyone can make one in /tmp, and Codex's sandbox leaves one there.
    let is_shared = |dir: &Path| fs::metadata(dir).is_ok_and(|found| found.mode() & 0o1002 == 0o1002);
    candidates
        .filter_map(|dir| Some((dir, fs::symlink_metadata(dir.join(".git")).ok()?)))
        .filter(move |(dir, _)| !is_shared(dir))
}

/// The git folder of the repository at exactly this place, bare or not.
pub fn git_dir_at(dir: &Path) -> Option<PathBuf> {
    [dir.join(".git"), dir.to_owned()].into_iter().find(|dir| Marks::at(disk::bytes(dir)).git_dir)
}

/// An agent can write the pointer, so it counts only if its target names this worktree in turn.
fn follow_pointer(worktree: &Path) -> Option<(PathBuf, PathBuf)> {
    let lead = |from: &Path, text: &[u8]| links::real(&from.join(disk::as_path(text)));
    let follow =
        |from: &Path, name| Some(lead(from, &pointers::pointer_text(disk::bytes(&from.join(name)))?));
    let git_dir = follow(worktree, ".git")?;
    let common_dir = match follow(&git_dir, "gitdir") {
        Some(back) => {
            let worktrees = git_dir.parent().filter(|dir| dir.ends_with("worktrees"))?;
            (back == worktree.join(".git")).then_some(worktrees.parent()?.to_owned())
        }
        None => {
            let named = config::read(disk::bytes(&git_dir))?.string("core.worktree")?;
            (lead(&git_dir, &named) == worktree).then(|| git_dir.clone())
        }
    }?;
    Marks::at(disk::bytes(&common_dir)).git_dir.then_some((git_dir, common_dir))
}
