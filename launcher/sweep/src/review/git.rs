//! Changes to git's control files and its history.

use std::path::{Path, PathBuf};

use agent_shim_fs::git::config;
use agent_shim_fs::git::history::History;
use agent_shim_fs::{disk, git, links, paths};
use agent_shim_policy::{Control, Reason};

use super::Review;
use crate::compare::Difference;
use crate::node::ChangeKind;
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
        match new.get(alike).or(old.get(alike)) {
            Some((key, _)) => Some(Reason::Other(format!("{rule}: {key}"))),
            None => self.unguarded_remote(path, [before, after]).filter(|_| own).map(|key| {
                Reason::Other(format!(
                    "{key} leads to a folder that the session can write, and a push runs its hooks"
                ))
            }),
        }
    }

    /// The key of a new address on this machine whose hooks the session can write unseen, now or later.
    fn unguarded_remote(&self, path: &[u8], ends: [Option<&Entry>; 2]) -> Option<String> {
        let settings = |entry| Some(config::entries(&config::parse(&self.text(path, entry)?)?));
        let (old, new, rules) = (settings(ends[0])?, settings(ends[1])?, &self.saved.rules);
        let main = self.saved.history.as_ref().and_then(|history| history.common_dir.strip_suffix(b"/.git"));
        let (tops, home) = ([&rules.worktree[..]].into_iter().chain(main), std::env::home_dir()?);
        let is_in_reach = |path: &Path| rules.judge.rule_outside(path).grant.is_ok();
        let is_swept =
            |dir: &Path| [dir.join(".git"), dir.into()].iter().any(|it| self.now.is_git_dir(disk::bytes(it)));
        let is_unguarded = |dir: &PathBuf| {
            let (real, links) = links::with_links(dir).unwrap_or_else(|| (paths::normalize(dir), Vec::new()));
            is_in_reach(&real) && !is_swept(&real) || links.iter().any(|link| is_in_reach(link))
        };
        let mut added =
            new.iter().filter(|setting| config::is_push_address(&setting.0) && !old.contains(setting));
        let found = added.find(|(key, address)| {
            // Other keys usually name a remote, and one that is not defined is taken for a path.
            let is_defined = new.iter().any(|(key, _)| *key == format!("remote.{address}.url"));
            tops.clone().any(|top| {
                let dirs = config::local_remotes(address, disk::as_path(top), &home);
                let counts = |at: usize| {
                    dirs[at].symlink_metadata().is_ok()
                        || at == 0 && (config::is_remote_url(key) || address.contains(&b'/'))
                };
                !is_defined && (0..dirs.len()).any(|at| counts(at) && is_unguarded(&dirs[at]))
            })
        });
        found.map(|(key, _)| key.clone())
    }

    pub(super) fn has_lost_head(&self) -> bool {
        *self.lost_head.get_or_init(|| self.saved.history.as_ref().is_some_and(History::lost_head))
    }

    pub(super) fn judge_history(&self, findings: &mut Findings) {
        let history = self.saved.history.as_ref().filter(|_| self.has_lost_head());
        if let Some((history, head)) = history.and_then(|it| Some((it, it.head.as_ref()?))) {
            let rule = Reason::Other(format!("the commit that was HEAD at launch is lost: {head}"));
            findings.violations.push(Violation::new(
                self.shown(&disk::join(&history.git_dir, "HEAD")),
                rule,
                None,
            ));
        }
    }
}
