//! Changes to git's control files and its history.

use agent_shim_fs::git::config;
use agent_shim_fs::git::history::History;
use agent_shim_fs::{disk, git};
use agent_shim_policy::{Control, Reason};

use super::Review;
use crate::compare::Difference;
use crate::node::ChangeKind;
use crate::repository::GitRecord;
use crate::tree::Entry;
use crate::{Findings, Violation};

impl Review<'_> {
    /// Whether a `.git` came, went or was replaced, other than with a linked worktree.
    pub(super) fn moves_a_repository(&self, Difference { path, place, kind, .. }: &Difference) -> bool {
        let is_linked = usize::from(place.linked_root) == disk::split(path).0.len();
        kind.is_some_and(|kind| kind != ChangeKind::Mode) && !is_linked
    }

    pub(super) fn control_breach(&self, difference: &Difference, control: Control) -> Option<Reason> {
        let Difference { path, before, after, place, kind, .. } = difference;
        let (dir, name) = disk::split(path);
        let own = self.saved.history.as_ref().is_some_and(|history| {
            let in_own = |git_dir: &[u8]| {
                dir == git_dir || disk::beneath(&disk::join(git_dir, "hooks"), path).is_some()
            };
            in_own(&history.git_dir) || in_own(&history.common_dir) || dir == self.saved.rules.worktree
        });
        let before = before.filter(|before| before.place.control.is_some());
        let is_file = after.is_some_and(|after| after.node.meta.is_file());
        let harmless = match control {
            Control::Exclude => after.is_none() || is_file,
            _ if after.is_none() && !own && self.repository_went(path) => true,
            _ if !own && !place.in_git && self.is_checkout(difference) => true,
            Control::Hook if place.is_sample(disk::as_path(path)) => after.is_none() || is_file,
            Control::Hook => *kind != Some(ChangeKind::Mode) && difference.is_dir(),
            Control::Pointer if own => false,
            Control::Pointer if after.is_none() => true,
            Control::Pointer if name == b"gitdir" => is_file,
            Control::Pointer => {
                let target = if is_file { git::pointer_target(path) } else { Some(path.clone()) };
                target.is_some_and(|target| self.now.is_git_dir(&target))
            }
            Control::Config if after.is_none() && name == b"config" || *kind == Some(ChangeKind::Mode) => {
                false
            }
            Control::Config => return self.config_breach(path, before, *after, own),
        };
        (!harmless).then_some(Reason::Git(control))
    }

    /// Whether the git folder that held `path` is none any more.
    fn repository_went(&self, path: &[u8]) -> bool {
        let mut directories = disk::as_path(path).ancestors().skip(1).map(disk::bytes);
        !directories.find(|dir| self.saved.tree.is_git_dir(dir)).is_some_and(|dir| self.now.is_git_dir(dir))
    }

    fn config_breach(
        &self,
        path: &[u8],
        before: Option<&Entry>,
        after: Option<&Entry>,
        own: bool,
    ) -> Option<Reason> {
        let risky = |entry| {
            let mut settings = config::risky_settings(&self.text(path, entry)?)?;
            // Every submodule says where in the worktree its files are.
            settings.retain(|(key, value)| {
                let target =
                    disk::resolve(disk::split(path).0, value).filter(|_| key == "core.worktree" && !own);
                let target = target.and_then(|target| {
                    self.now.find(&target).filter(|_| target != self.saved.rules.worktree)
                });
                !target.is_some_and(|entry| {
                    entry.node.meta.is_dir() && !entry.place.in_git && !entry.place.governs()
                })
            });
            Some(settings)
        };
        let rule = Reason::Git(Control::Config);
        let (Some(old), Some(new)) = (risky(before), risky(after)) else {
            return Some(Reason::Other(format!("{rule}: it cannot be read")));
        };
        let alike = new.iter().zip(&old).take_while(|(new, old)| new == old).count();
        let (key, _) = new.get(alike).or(old.get(alike))?;
        Some(Reason::Other(format!("{rule}: {key}")))
    }

    /// `None` for a session that had no repository, or that an earlier version began.
    pub(super) fn git_record(&self) -> Option<&GitRecord> {
        self.git.as_ref().ok()?.as_ref()
    }

    pub(super) fn judge_repository(&self, findings: &mut Findings) {
        self.saved.history.iter().for_each(|history| self.judge_history(history, findings));
        let summary = self.git_record().map(|record| record.summary(self.store)).transpose();
        findings.incomplete.extend(self.git.as_ref().err().map(|error| format!("{error:#}")));
        match summary {
            Ok(summary) => findings.git = summary.unwrap_or_default(),
            Err(error) => findings.incomplete.push(format!("cannot read git's state: {error}")),
        }
    }

    fn judge_history(&self, history: &History, findings: &mut Findings) {
        if let Some(head) = history.head.as_ref().filter(|_| history.lost_head()) {
            let rule = Reason::Other(format!("the commit that was HEAD at launch is lost: {head}"));
            findings.violations.push(Violation::new(
                self.shown(&disk::join(&history.git_dir, "HEAD")),
                rule,
                None,
            ));
        }
    }
}
