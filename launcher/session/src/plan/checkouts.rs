//! The repository's other checkouts, and the secrets in them.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use agent_shim_fs::files::{entries, may_be_secret};
use agent_shim_fs::links::real;
use agent_shim_fs::{disk, git};
use agent_shim_policy::{Reason, Regions};

use super::Plan;
use super::tmp::{TMP, Tmp};

/// Other checkouts are searched from the top, up to this many folders in all.
const MAX_SEARCHED: usize = 400;
const UNSEARCHED: [&str; 5] = ["node_modules", "target", "vendor", "build", "dist"];

impl Plan {
    /// What the worktree's own patterns name there, and where such a link at its own top leads.
    pub(super) fn hide_in_other_checkouts(&self, hidden: &mut Regions<Reason>) {
        let own = &self.repo.worktree;
        let roots = self
            .other_checkouts()
            .into_iter()
            .chain([own.clone()])
            .filter(|root| !self.dirs.home.starts_with(root));
        let mut pending: VecDeque<_> = roots.map(|root| (root, own.clone())).collect();
        for _ in 0..MAX_SEARCHED {
            let Some((dir, counterpart)) = pending.pop_front() else { break };
            for entry in entries(&dir) {
                let (name, Ok(kind)) = (entry.file_name(), entry.file_type()) else { continue };
                if dir == *own && !kind.is_symlink() {
                    continue;
                }
                let ours = counterpart.join(&name);
                match self.judge.secret_by_name(&ours, kind.is_dir()) {
                    Some(reason) => {
                        let path = real(&entry.path());
                        if (kind.is_file() || may_be_secret(&path)) && !self.is_in_project(&path) {
                            hidden.add(path, Some(reason));
                        }
                    }
                    None if kind.is_dir() && entry.path() != *own => {
                        let name = name.to_string_lossy();
                        pending.extend(
                            (!name.starts_with('.') && !UNSEARCHED.contains(&&*name))
                                .then(|| (entry.path(), ours)),
                        );
                    }
                    None => {}
                }
            }
        }
    }

    /// The main one, those that enclose this one, and linked ones that lie outside it.
    pub(super) fn other_checkouts(&self) -> Vec<PathBuf> {
        let known = self.repo.main_worktree().into_iter().chain(self.repo.enclosing(&self.dirs.home));
        let mut all: Vec<_> = known.map(Path::to_owned).chain(self.linked_worktrees()).collect();
        all.retain(|root| !root.starts_with(&self.repo.worktree));
        all.dedup();
        all
    }

    /// The files of the worktree that has this git folder, if that is another's and the session cannot write them.
    pub fn foreign_checkout(&self, git_dir: &Path) -> Option<PathBuf> {
        let common =
            self.repo.common_dir.as_ref().filter(|_| self.repo.git_dir.as_deref() != Some(git_dir))?;
        let checkout = match git_dir.parent()? {
            _ if git_dir == common => self.repo.main_worktree()?.to_owned(),
            above if above == common.join("worktrees") => {
                disk::as_path(&git::pointer_target(disk::bytes(&git_dir.join("gitdir")))?)
                    .parent()?
                    .to_owned()
            }
            _ => return None,
        };
        let is_in_tmp = self.files.tmp == Tmp::Shared && checkout.starts_with(TMP);
        (!is_in_tmp && self.judge.rule_outside(&checkout).grant.is_err()).then_some(checkout)
    }

    /// What git keeps for those worktrees alone. A scope has it sealed.
    pub fn state_of_other_worktrees(&self) -> Vec<PathBuf> {
        let Some(common) = self.repo.common_dir.as_ref().filter(|_| self.scope().is_some()) else {
            return Vec::new();
        };
        let linked = entries(&common.join("worktrees")).map(|entry| entry.path());
        let foreign = linked.filter(|dir| self.foreign_checkout(dir).is_some());
        // Git moves neither HEAD nor its branch unless it can log that.
        let mut all: Vec<_> = foreign.flat_map(|dir| ["index", "logs"].map(|name| dir.join(name))).collect();
        if self.foreign_checkout(common).is_some() {
            all.extend(["HEAD", "index"].map(|name| common.join(name)));
        }
        all
    }

    /// As the repository lists them. A session can write that list.
    pub fn linked_worktrees(&self) -> impl Iterator<Item = PathBuf> {
        let records = self.repo.common_dir.iter().flat_map(|dir| entries(&dir.join("worktrees")));
        let pointers =
            records.filter_map(|record| git::pointer_target(disk::bytes(&record.path().join("gitdir"))));
        pointers.filter_map(|pointer| Some(disk::as_path(&pointer).parent()?.to_owned()))
    }
}
