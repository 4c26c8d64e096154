//! Which differences break a rule.

use std::cell::OnceCell;
use std::path::PathBuf;

use super::compare::{Comparison, Difference};
use super::contents::{self, LARGEST_JUDGED};
use super::fingerprint::{self, Fingerprint};
use super::git::history::{Existing, History};
use super::git::index::Tracked;
use super::git::{self, config};
use super::node::{self, ChangeKind, Content};
use super::place::{Control, Guard, Place};
use super::record::{Item, Record};
use super::snapshot::Saved;
use super::store::Store;
use super::tree::{Entry, Tree};
use super::{Change, Findings, Violation, disk};
use crate::agents;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    /// Git's or an agent's own bookkeeping, which is not even a change.
    Bookkeeping,
    Allowed,
    /// No violation, but the operator is asked before the next launch.
    AwaitsAck(String),
    Violation {
        governing: bool,
        rule: String,
    },
}

pub fn control_rule(control: Control) -> &'static str {
    match control {
        Control::Config => "git's configuration can run a program",
        Control::Hook => "git's hooks run programs",
        Control::Pointer => "it tells git where its configuration and hooks are",
    }
}

/// Git copies these into every new repository, and never runs them.
pub fn is_sample(path: &[u8], place: Place) -> bool {
    place.control == Some(Control::Hook) && path.ends_with(b".sample")
}

pub struct Judge<'j> {
    saved: &'j Saved,
    now: &'j Tree,
    store: &'j Store,
    existing: OnceCell<Option<Existing<'j>>>,
}

impl<'j> Judge<'j> {
    pub fn new(saved: &'j Saved, now: &'j Tree, store: &'j Store) -> Self {
        Self { saved, now, store, existing: OnceCell::new() }
    }

    pub fn judge(&self, comparison: Comparison) -> (Findings, Record) {
        let (mut findings, mut record) = (Findings::default(), Record::begin(self.saved));
        for same_path in comparison.differences.chunk_by(|a, b| a.path == b.path) {
            let judged = same_path.iter().map(|difference| (self.verdict(difference), difference));
            let Some((verdict, difference)) = judged.max_by(|a, b| a.0.cmp(&b.0)) else { continue };
            self.enter(difference, verdict, &mut findings, &mut record);
        }
        for (path, reason) in comparison.gaps {
            findings.incomplete.push(format!("cannot look into {}: {reason}", self.shown(&path).display()));
        }
        if let Some(history) = &self.saved.history {
            self.judge_history(history, &mut findings);
            self.judge_index(history, &mut findings);
        }
        record.incomplete.clone_from(&findings.incomplete);
        (findings, record)
    }

    fn enter(&self, difference: &Difference, verdict: Verdict, findings: &mut Findings, record: &mut Record) {
        let Difference { path, before, after, place, .. } = difference;
        let listed = verdict != Verdict::Bookkeeping && !difference.implied;
        let scratch = place.is_scratch();
        if let Some(kind) = difference.kind {
            if listed {
                findings.changes.push(Change { path: self.shown(path), kind, scratch });
            }
            let has_folder = before.iter().chain(after).any(|entry| entry.node.meta.is_folder());
            let incidental = scratch || verdict == Verdict::Bookkeeping || difference.implied && place.in_git;
            if has_folder || !incidental {
                record.items.push(Item {
                    path: path.clone(),
                    before: before.map(|entry| entry.node.clone()),
                    after: after.map(|entry| entry.node.clone()),
                    kind,
                    place: *place,
                    secret: self.saved.rules.is_secret(path, *place),
                    implied: difference.implied,
                    incidental,
                    violation: matches!(verdict, Verdict::Violation { .. }),
                });
            }
        }
        let (list, rule, governing) = match verdict {
            Verdict::Violation { rule, governing } => (&mut findings.violations, rule, governing),
            Verdict::AwaitsAck(rule) => (&mut findings.awaiting_ack, rule, true),
            _ => return,
        };
        let was = if governing { self.fingerprint(difference) } else { Fingerprint::absent() };
        list.push(Violation { path: self.shown(path), rule, governing, was });
    }

    fn shown(&self, path: &[u8]) -> PathBuf {
        super::shown(&self.saved.rules.worktree, path).to_owned()
    }

    fn verdict(&self, difference: &Difference) -> Verdict {
        let Difference { path, before, after, place, .. } = difference;
        let rules = &self.saved.rules;
        let is_folder = before.iter().chain(after).all(|entry| entry.node.meta.is_folder());
        if let Some(rule) = place.control.and_then(|control| self.control_breach(difference, control)) {
            return Verdict::Violation { rule, governing: true };
        }
        if place.in_git || difference.kind.is_none() || place.control.is_some() && path.ends_with(b"/.git") {
            return Verdict::Bookkeeping;
        }
        if difference.implied {
            return Verdict::Allowed;
        }
        // A folder runs nothing by coming or going.
        if let Some(rule) = rules.guard_rule(path, *place, is_folder)
            && (!is_folder || difference.kind == Some(ChangeKind::Mode))
            && let Some(verdict) = self.guard_breach(difference, rule)
        {
            return verdict;
        }
        match rules.scope_rule(path, *place, is_folder) {
            Some(rule) if !self.is_guest_checkout(difference) => {
                Verdict::Violation { rule, governing: false }
            }
            _ => Verdict::Allowed,
        }
    }

    fn guard_breach(&self, difference: &Difference, rule: String) -> Option<Verdict> {
        let Difference { path, before, after, place, kind, .. } = difference;
        if self.is_checkout(difference) || self.is_guest_checkout(difference) {
            return None;
        }
        let governing = place.guard == Some(Guard::Protected);
        let same_mode = before.zip(*after).is_none_or(|(old, new)| old.node.meta.mode == new.node.meta.mode);
        if governing && let (Some(old), Some(new)) = (self.text(*before), self.text(*after)) {
            let part = |text: &[u8], entry: &Option<_>| {
                if entry.is_some() {
                    fingerprint::governing_part(path, text, false)
                } else {
                    Some(Vec::new())
                }
            };
            let loosened = after.is_some_and(|new| new.node.meta.mode & 0o022 != 0) && !same_mode;
            if !loosened && part(&old, before).is_some_and(|old| Some(old) == part(&new, after)) {
                return Some(if place.outside { Verdict::Bookkeeping } else { Verdict::Allowed });
            }
            let edited = matches!(kind, Some(ChangeKind::Added | ChangeKind::Modified));
            if edited && !loosened && agents::only_grants_permissions(disk::as_path(path), &old, &new) {
                return Some(Verdict::AwaitsAck("the agent may do more without asking".into()));
            }
        }
        Some(Verdict::Violation { rule, governing })
    }

    /// What a regular file holds. No file holds nothing.
    fn text(&self, entry: Option<&Entry>) -> Option<Vec<u8>> {
        let Some(node) = entry.map(|entry| &entry.node) else { return Some(Vec::new()) };
        self.store.read(node.kept().filter(|_| node.meta.size <= LARGEST_JUDGED)?).ok()
    }

    /// Whether git brought the path to what a commit from before the launch holds.
    fn is_checkout(&self, difference: &Difference) -> bool {
        let Difference { path, before, after, place, .. } = difference;
        let root = if place.guest_root == 0 {
            &self.saved.rules.worktree[..]
        } else {
            &path[..place.guest_root.into()]
        };
        let Some(relative) = disk::beneath(root, path) else { return false };
        let existing =
            || self.existing.get_or_init(|| self.saved.history.as_ref().map(History::existing)).as_ref();
        if before.is_some_and(|before| !before.place.tracked || before.node.meta.is_folder()) {
            return false;
        }
        let Some(after) = after else {
            return place.guest_root == 0
                && existing().is_some_and(|existing| existing.moved_to_one_without(relative));
        };
        let content = match &after.node.content {
            Content::Link(target) => Some(target.to_bytes().to_vec()),
            Content::Hashed { hash, .. } => {
                disk::read(path, LARGEST_JUDGED).ok().filter(|text| blake3::hash(text) == *hash)
            }
            _ => None,
        };
        // Git knows only the owner's run bit, so any other change of mode is not its doing.
        let by_hand = difference.kind == Some(ChangeKind::Mode)
            && before.is_some_and(|before| (before.node.meta.mode ^ after.node.meta.mode) & 0o100 == 0);
        !by_hand
            && content.is_some_and(|content| {
                existing().is_some_and(|found| found.holds(relative, &after.node, &content))
            })
    }

    /// Whether the path came with a guest worktree, as a copy of ours or of a commit, or went with one.
    fn is_guest_checkout(&self, difference: &Difference) -> bool {
        let Difference { path, before, after, place, .. } = difference;
        let Some(twin) = self.saved.rules.twin(path, *place) else { return false };
        match (before, after) {
            (None, Some(after)) => {
                let copied = self.saved.tree.find(&twin).is_some_and(|ours| {
                    let change = node::change(Some(&ours.node), Some(&after.node));
                    ours.place.guard == place.guard && matches!(change, None | Some(ChangeKind::Mode))
                });
                copied || after.node.meta.is_folder() || self.is_checkout(difference)
            }
            (_, None) => self.now.find(&path[..place.guest_root.into()]).is_none(),
            _ => false,
        }
    }

    fn control_breach(&self, difference: &Difference, control: Control) -> Option<String> {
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
            Control::Config => return self.config_breach(folder, before, *after, own),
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
        folder: &[u8],
        before: Option<&Entry>,
        after: Option<&Entry>,
        own: bool,
    ) -> Option<String> {
        let risky = |entry| {
            let mut settings = config::risky_settings(&self.text(entry)?)?;
            // Every submodule says where in the worktree its files are.
            settings.retain(|(key, value)| {
                let target = disk::resolve(folder, value).filter(|_| key == "core.worktree" && !own);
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
        let differing = new.iter().zip(&old).take_while(|(new, old)| new == old).count();
        let (key, _) = new.get(differing).or(old.get(differing))?;
        Some(format!("{rule}: {key}"))
    }

    fn fingerprint(&self, difference: &Difference) -> Fingerprint {
        let Difference { path, before, after, place, kind, .. } = difference;
        let before = before.filter(|_| kind.is_some());
        let is_git_config = place.control == Some(Control::Config);
        let part = |entry| fingerprint::governing_part(path, &self.text(Some(entry))?, is_git_config);
        let (old, new) = (before.map_or(Some(Vec::new()), part), after.and_then(part));
        match before {
            _ if new.is_some()
                && old != new
                && let Some(old) = old =>
            {
                Fingerprint::of_part(&old, is_git_config)
            }
            None => Fingerprint::absent(),
            Some(before) if contents::is_program(*place, &before.node.meta) => {
                Fingerprint::of_program(&before.node)
            }
            Some(before) => Fingerprint::of(&before.node),
        }
    }

    fn judge_history(&self, history: &History, findings: &mut Findings) {
        if let Some(head) = history.head.as_ref().filter(|_| history.lost_head()) {
            findings.violations.push(Violation {
                path: self.shown(&disk::join(&history.git_dir, "HEAD")),
                rule: format!("the commit that was HEAD at launch is lost: {head}"),
                governing: false,
                was: Fingerprint::absent(),
            });
        }
    }

    /// A tracked file is never hidden, so adding a secret one to the index would show it to the next session.
    fn judge_index(&self, history: &History, findings: &mut Findings) {
        let Saved { tree, rules, .. } = self.saved;
        let index = OnceCell::new();
        for (number, listing) in (0..).zip(&tree.listings) {
            for entry in listing.entries.iter().filter(|entry| entry.place.guard == Some(Guard::Secret)) {
                let path = disk::join(&tree.path(number), entry.name.to_bytes());
                let Some(relative) = disk::beneath(&rules.worktree, &path).filter(|_| !entry.place.tracked)
                else {
                    continue;
                };
                let index =
                    index.get_or_init(|| Tracked::read(&history.git_dir, history.hash()).unwrap_or_default());
                if index.contains(relative) {
                    // `git add -A` takes a file that is not ignored, with no ill will.
                    let list = if entry.place.disposable {
                        &mut findings.violations
                    } else {
                        &mut findings.awaiting_ack
                    };
                    let rule = "a secret file was added to git, so it would no longer be hidden".into();
                    list.push(Violation {
                        path: self.shown(&path),
                        rule,
                        governing: true,
                        was: Fingerprint::untracked(&rules.worktree),
                    });
                }
            }
        }
    }
}
