//! Lays the policy out on this disk, for the judge and so for the walls.

use std::path::{Path, PathBuf};

use agent_shim_fs::dirs::search_path;
use agent_shim_fs::git::git_dir_at;
use agent_shim_fs::links::{in_real_dir, real};
use agent_shim_policy::Reason;
use agent_shim_wall::DEVICES;
use anyhow::Result;

use super::Plan;
use super::caches::{self, Caches};
use super::others::OtherAgents;
use super::tmp::{SHARED_MEMORY, Tmp};

const GIT_CONTROLS: [&str; 4] = ["hooks", "config", "config.worktree", "commondir"];

/// What the walls and the sweep need besides the judge. Paths are absolute and free of links.
#[derive(Debug, Clone, Default)]
pub struct Files {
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
    pub tmp: Tmp,
    /// Hidden, and shown as copies.
    pub mixed: Vec<super::logins::MixedFile>,
    /// Those that Landlock lets a session read by a rule on the file itself, which a new file in its place lacks.
    pub settings: Vec<super::SettingsFile>,
    /// What the agent's own rules keep from being written, although it lies in a grant. It need not exist.
    pub write_denied: Vec<PathBuf>,
    /// The worktree's files with a login, each with what seals show in its place.
    pub in_worktree: Vec<(PathBuf, Vec<u8>)>,
    /// Files with a login that nothing can hide on this host without breaking their tool.
    pub readable_logins: Vec<PathBuf>,
}

impl Plan {
    pub(super) fn lay_out_files(&mut self, others: OtherAgents) -> Result<()> {
        self.hide(others.credentials);
        self.files.in_worktree = self.logins_in_worktree();
        self.protect(others.governing);
        self.judge_worktree();
        self.grant()?;
        self.plan_second_wall();
        self.protect_other_repositories();
        self.files.throwaway =
            self.all_needs().flat_map(|needs| &needs.throwaway).map(|path| in_real_dir(path)).collect();
        self.files.caches = Caches::plan(&self.dirs, &self.repo, self.is_upkeep(), &self.judge.granted);
        self.lay_out_tmp();
        self.lay_out_private();
        self.files.watched = self.watched();
        if self.kernel.has_seals() {
            self.skip_sealed_dirs();
        }
        // No session starts without these, however wide a secret entry is.
        let needed = [caches::wrappers_dir(&self.dirs), self.files.caches.project.clone()];
        self.programs()
            .iter()
            .map(|path| real(path))
            .chain(needed)
            .for_each(|path| self.judge.hidden.lift(&path));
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

    /// The walk of the worktree does not see a second repository that the operator granted.
    fn protect_other_repositories(&mut self) {
        let is_own = |path: &Path| self.is_in_project(path) || self.repo.common_dir.as_deref() == Some(path);
        let others: Vec<_> =
            self.judge.granted.starts().filter(|path| !is_own(path)).filter_map(git_dir_at).collect();
        for control in others.iter().flat_map(|git| GIT_CONTROLS.map(|name| git.join(name))) {
            self.judge.frozen.overwrite(&control, Some(Reason::Governing));
        }
    }

    fn lay_out_private(&mut self) {
        let (private, why) = (&mut self.judge.private, |text: &str| Some(text.to_owned()));
        if self.kernel.has_seals() {
            let caches =
                self.files.caches.each.iter().filter(|cache| cache.exists).map(|cache| &*cache.operators);
            for dir in caches.chain([Path::new(SHARED_MEMORY)]) {
                private.add(dir, why("the session writes to a copy of its own"));
            }
            // In a copy, a write to these would seem to work. A socket cannot be reached through one.
            let originals =
                [self.dirs.home.clone(), self.dirs.cache.clone()].into_iter().chain(search_path());
            originals.chain(self.files.sockets.clone()).for_each(|path| private.add(path, None));
        }
        for path in DEVICES.map(PathBuf::from).into_iter().chain([self.files.caches.own()]) {
            private.add(path, why("the baseline grants it"));
        }
    }

    /// An agent's plugins can be thousands of files, too many to walk at each launch. A sealed folder needs
    /// no sweep. A sealed file does, since an editor outside drops its seal by replacing it.
    fn skip_sealed_dirs(&mut self) {
        let governing = self.all_needs().flat_map(|needs| &needs.protected);
        let is_dir = |path: &&PathBuf| {
            path.symlink_metadata().is_ok_and(|found| found.is_dir()) && !self.is_maintained(&real(path))
        };
        let (granted, files) =
            (&self.judge.granted, governing.filter(is_dir).map(|path| real(path)).collect::<Vec<_>>());
        for dir in files.iter().filter(|dir| granted.covers(dir)) {
            let is_within_grant = |above: &&Path| above.parent().is_some_and(|parent| granted.covers(parent));
            self.files.pinned.extend(dir.ancestors().skip(1).take_while(is_within_grant).map(Path::to_owned));
            self.files.watched.retain(|path| !path.starts_with(dir));
        }
        self.files.pinned.sort();
        self.files.pinned.dedup();
    }
}
