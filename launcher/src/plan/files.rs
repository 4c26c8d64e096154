//! Which paths a session may write, and which it may not read.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Plan;
use super::caches::Caches;
use super::others::Strangers;
use crate::git::git_dir_at;
use crate::paths::{in_real_folder, lies_in, real};

const GIT_CONTROLS: [&str; 4] = ["hooks", "config", "config.worktree", "commondir"];

/// Paths are absolute and free of links. Those in the worktree that depend on what git tracks
/// come later, from the snapshot.
#[derive(Default)]
pub struct Files {
    pub writable: Vec<Grant>,
    /// Neither read nor written.
    pub hidden: Vec<PathBuf>,
    /// Readable although they lie in something hidden.
    pub revealed: Vec<PathBuf>,
    /// Not written although they may lie in something writable.
    pub protected: Vec<PathBuf>,
    /// The shim's own files. Without seals Landlock keeps them out of every grant.
    pub ours: Vec<PathBuf>,
    /// Seen empty, and written to no effect.
    pub throwaway: Vec<PathBuf>,
    /// Writable folders that seals keep from being renamed, since a sealed folder lies in them.
    pub pinned: Vec<PathBuf>,
    pub sockets: Vec<PathBuf>,
    /// Governing paths that the wall does not put wholly out of reach, and so the sweep compares.
    pub watched: Vec<PathBuf>,
    /// The agents' own settings, which a link can put inside a worktree.
    pub global: Vec<PathBuf>,
    pub caches: Caches,
}

pub struct Grant {
    pub path: PathBuf,
    /// The rule or the reason behind it.
    pub why: String,
}

impl Files {
    pub fn grant_of(&self, path: &Path) -> Option<&Grant> {
        self.writable.iter().find(|grant| path.starts_with(&grant.path))
    }

    pub fn is_hidden(&self, path: &Path) -> bool {
        lies_in(path, &self.hidden) && !lies_in(path, &self.revealed)
    }

    pub fn is_protected(&self, path: &Path) -> bool {
        lies_in(path, &self.protected) || lies_in(path, &self.ours)
    }

    pub fn granted(&self) -> Vec<PathBuf> {
        self.writable.iter().map(|grant| grant.path.clone()).collect()
    }
}

impl Plan {
    pub(super) fn lay_out_files(&mut self, strangers: Strangers) -> Result<()> {
        let mut files = Files::default();
        self.hide(&mut files, strangers.credentials);
        self.protect(&mut files, strangers.governing);
        self.judge_worktree(&files);
        self.grant(&mut files)?;
        // The walk of the worktree does not see a second repository that the operator granted.
        let is_own = |path: &PathBuf| self.is_in_project(path) || self.repo.common_dir.as_ref() == Some(path);
        let others =
            files.granted().into_iter().filter(|path| !is_own(path)).filter_map(|path| git_dir_at(&path));
        let controls = others.flat_map(|git| GIT_CONTROLS.map(|name| git.join(name)));
        files.protected.extend(controls);
        files.throwaway =
            self.all_needs().flat_map(|needs| &needs.throwaway).map(|path| in_real_folder(path)).collect();
        files.caches = Caches::plan(&self.dirs, &self.repo, self.is_upkeep(), &files);
        files.watched = self.watched(&files);
        if self.host.has_seals() {
            self.spare_sealed_folders(&mut files);
        }
        self.files = files;
        Ok(())
    }

    /// False in HOME and above it.
    pub fn has_project(&self) -> bool {
        !self.dirs.home.starts_with(&self.repo.worktree)
    }

    pub(super) fn is_in_project(&self, path: &Path) -> bool {
        self.has_project() && path.starts_with(&self.repo.worktree)
    }

    /// Such a file must never be sealed or hidden: git would take what it sees for a change.
    pub fn may_be_tracked(&self, path: &Path) -> bool {
        self.repo.git_dir.is_some() && self.is_in_project(path)
    }

    /// An agent's plugins can be thousands of files, too many to walk at each launch. A sealed folder needs
    /// no sweep. A sealed file does, since an editor outside drops its seal by replacing it.
    fn spare_sealed_folders(&self, files: &mut Files) {
        let governing = self.all_needs().flat_map(|needs| &needs.protected);
        for folder in governing.filter(|path| path.symlink_metadata().is_ok_and(|found| found.is_dir())) {
            let folder = real(folder);
            let Some(grant) = files.grant_of(&folder).map(|grant| grant.path.clone()) else { continue };
            let between =
                folder.ancestors().skip(1).take_while(|above| *above != grant && above.starts_with(&grant));
            files.pinned.extend(between.map(Path::to_owned));
            files.watched.retain(|path| *path != folder);
        }
        files.pinned.sort();
        files.pinned.dedup();
    }
}
