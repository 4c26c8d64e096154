//! Changes to git's control files and its history.

use super::Judge;
use crate::sweep::compare::Difference;
use crate::sweep::git::history::History;
use crate::sweep::git::{self, config};
use crate::sweep::node::ChangeKind;
use crate::sweep::place::{Control, Place};
use crate::sweep::tree::Entry;
use crate::sweep::{Author, Findings, Violation, disk};

pub fn control_rule(control: Control) -> &'static str {
    match control {
        Control::Config => "git's configuration can run a program",
        Control::Exclude => "it decides what later sessions count as scratch",
        Control::Hook => "git's hooks run programs",
        Control::Pointer => "it tells git where its configuration and hooks are",
    }
}

/// Git copies these into every new repository, and never runs them.
pub fn is_sample(path: &[u8], place: Place) -> bool {
    place.control == Some(Control::Hook) && path.ends_with(b".sample")
}

impl Judge<'_> {
    pub(super) fn control_breach(&self, difference: &Difference, control: Control) -> Option<String> {
        let Difference { path, before, after, place, kind, .. } = difference;
        let (folder, name) = disk::split(path);
        let own = self.saved.history.as_ref().is_some_and(|history| {
            let in_own = |git_dir: &[u8]| {
                folder == git_dir || disk::beneath(&disk::join(git_dir, "hooks"), path).is_some()
            };
            in_own(&history.git_dir) || in_own(&history.common_dir) || folder == self.saved.rules.worktree
        });
        let before = before.filter(|before| before.place.control.is_some());
        let is_file = after.is_some_and(|after| after.node.meta.is_file());
        let harmless = match control {
            Control::Exclude => after.is_none() || is_file,
            _ if after.is_none() && !own && self.repository_went(path) => true,
            _ if !own && !place.in_git && self.is_checkout(difference) => true,
            Control::Hook if is_sample(path, *place) => after.is_none() || is_file,
            Control::Hook => {
                *kind != Some(ChangeKind::Mode)
                    && before.iter().chain(after).all(|entry| entry.node.meta.is_folder())
            }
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
        (!harmless).then(|| control_rule(control).to_owned())
    }

    /// Whether the git folder that held `path` is none any more.
    fn repository_went(&self, path: &[u8]) -> bool {
        let mut folders = disk::as_path(path).ancestors().skip(1).map(disk::bytes);
        !folders
            .find(|folder| self.saved.tree.is_git_dir(folder))
            .is_some_and(|folder| self.now.is_git_dir(folder))
    }

    fn config_breach(
        &self,
        path: &[u8],
        before: Option<&Entry>,
        after: Option<&Entry>,
        own: bool,
    ) -> Option<String> {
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
                    entry.node.meta.is_folder() && !entry.place.in_git && !entry.place.governs()
                })
            });
            Some(settings)
        };
        let rule = control_rule(Control::Config);
        let (Some(old), Some(new)) = (risky(before), risky(after)) else {
            return Some(format!("{rule}: it cannot be read"));
        };
        let alike = new.iter().zip(&old).take_while(|(new, old)| new == old).count();
        let (key, _) = new.get(alike).or(old.get(alike))?;
        Some(format!("{rule}: {key}"))
    }

    pub(super) fn judge_history(&self, history: &History, findings: &mut Findings) {
        if let Some(head) = history.head.as_ref().filter(|_| history.lost_head()) {
            findings.violations.push(Violation {
                path: self.shown(&disk::join(&history.git_dir, "HEAD")),
                rule: format!("the commit that was HEAD at launch is lost: {head}"),
                was: None,
                author: Author::Unknown,
            });
        }
    }
}
