//! Which differences break a rule.

mod checkout;
mod exposure;
mod git;
mod moves;

use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::PathBuf;

use super::compare::{Comparison, Difference};
use super::fingerprint::{self, Fingerprint};
use super::git::history::Existing;
use super::need::{self, LARGEST_JUDGED};
use super::node::{ChangeKind, Hash};
use super::place::{Control, Guard, Place};
use super::record::{Item, Record};
use super::saved::Saved;
use super::store::Store;
use super::tree::{Entry, Tree};
use super::{Author, Change, Depth, Findings, Violation, disk};
use crate::agents;
pub use git::{control_rule, is_sample};
use moves::Departures;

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

pub struct Judge<'j> {
    saved: &'j Saved,
    now: &'j Tree,
    store: &'j Store,
    existing: OnceCell<Option<Existing<'j>>>,
    secrets: OnceCell<HashSet<&'j Hash>>,
    hidden: OnceCell<Vec<(Vec<u8>, Place)>>,
    next_launch: OnceCell<Tree>,
}

impl<'j> Judge<'j> {
    pub fn new(saved: &'j Saved, now: &'j Tree, store: &'j Store) -> Self {
        Self {
            saved,
            now,
            store,
            existing: OnceCell::new(),
            secrets: OnceCell::new(),
            hidden: OnceCell::new(),
            next_launch: OnceCell::new(),
        }
    }

    pub fn judge(&self, comparison: Comparison) -> (Findings, Record) {
        let (mut findings, mut record) = (Findings::default(), Record::begin(self.saved));
        let departures = Departures::among(&comparison.differences);
        for same_path in comparison.differences.chunk_by(|a, b| a.path == b.path) {
            let judged = same_path.iter().map(|difference| (self.verdict(difference), difference));
            let Some((verdict, difference)) = judged.max_by(|a, b| a.0.cmp(&b.0)) else { continue };
            let verdict = match departures.exposes_secret(difference) {
                true => Verdict::Violation { rule: "a secret file was moved here".into(), governing: true },
                false => verdict,
            };
            let origin = self.scratch_origin(&departures, difference);
            self.enter(difference, verdict, origin, &mut findings, &mut record);
            if self.is_lost_repository(difference) {
                record.incomplete.push(format!("the commits in {}", self.shown(&difference.path).display()));
            }
        }
        for (path, reason) in comparison.gaps {
            findings.incomplete.push(format!("cannot look into {}: {reason}", self.shown(&path).display()));
        }
        if let Some(history) = &self.saved.history {
            self.judge_history(history, &mut findings);
        }
        self.judge_indexes(&mut findings);
        record.incomplete.extend_from_slice(&findings.incomplete);
        (findings, record)
    }

    fn enter(
        &self,
        difference: &Difference,
        verdict: Verdict,
        scratch_origin: Option<Vec<u8>>,
        findings: &mut Findings,
        record: &mut Record,
    ) {
        let Difference { path, before, after, place, .. } = difference;
        let listed = verdict != Verdict::Bookkeeping && !difference.implied;
        let violation = matches!(verdict, Verdict::Violation { .. });
        let scratch = place.is_scratch() && !violation;
        if let Some(kind) = difference.kind {
            if listed {
                findings.changes.push(Change {
                    path: self.shown(path),
                    kind,
                    scratch,
                    author: Author::Unknown,
                });
            }
            let has_folder = before.iter().chain(after).any(|entry| entry.node.meta.is_folder());
            let incidental = scratch || verdict == Verdict::Bookkeeping || difference.implied && place.in_git;
            let incidental = incidental && scratch_origin.is_none();
            record.deleted_scratch += usize::from(scratch && !has_folder && kind == ChangeKind::Deleted);
            if has_folder || !incidental {
                record.items.push(Item {
                    path: path.clone(),
                    before: before.map(|entry| entry.node.clone()),
                    after: after.map(|entry| entry.node.clone()),
                    kind,
                    place: *place,
                    secret: self.is_secret(difference),
                    implied: difference.implied,
                    incidental,
                    violation,
                    scratch_origin,
                });
            }
        }
        let (list, rule, governing) = match verdict {
            Verdict::Violation { rule, governing } => (&mut findings.violations, rule, governing),
            Verdict::AwaitsAck(rule) => (&mut findings.awaiting_ack, rule, true),
            _ => return,
        };
        let was = governing.then(|| self.fingerprint(difference));
        list.push(Violation { path: self.shown(path), rule, was, author: Author::Unknown });
    }

    /// Whether the path is secret, or now holds what a secret file held.
    fn is_secret(&self, difference: &Difference) -> bool {
        let secrets = self.secrets.get_or_init(|| {
            let secret =
                |entry: &&Entry| entry.place.guard == Some(Guard::Secret) && entry.node.meta.size > 0;
            self.saved.tree.entries().filter(secret).filter_map(|entry| entry.node.hash()).collect()
        });
        self.saved.rules.is_secret(&difference.path, difference.place)
            || difference.after.and_then(|after| after.node.hash()).is_some_and(|hash| secrets.contains(hash))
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
        if place.control == Some(Control::Exclude) {
            return self.exclude_verdict(difference);
        }
        if self.ignores_a_secret(path) {
            let rule = "it ignores a folder with a secret file, which would no longer be hidden".into();
            return match rules
                .scope_rule(path, *place, false)
                .or_else(|| rules.guard_rule(path, *place, false))
            {
                Some(rule) => Verdict::Violation { rule, governing: true },
                None => Verdict::AwaitsAck(rule),
            };
        }
        if place.in_git || difference.kind.is_none() || place.control.is_some() && path.ends_with(b"/.git") {
            return Verdict::Bookkeeping;
        }
        // Such paths are recorded only on the way to those that govern.
        let in_passing = place.outside || rules.depth != Depth::Whole && (is_folder || place.guard.is_none());
        let allowed = if in_passing { Verdict::Bookkeeping } else { Verdict::Allowed };
        if difference.implied {
            return allowed;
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
            _ => allowed,
        }
    }

    fn guard_breach(&self, difference: &Difference, rule: String) -> Option<Verdict> {
        let Difference { path, before, after, place, kind, .. } = difference;
        if self.is_guest_checkout(difference) {
            return None;
        }
        if self.is_checkout(difference) {
            let in_scope = self.saved.rules.scope_rule(path, *place, false).is_none();
            return self.doubt_about_checkout(difference).map(|doubt| match in_scope {
                true => Verdict::AwaitsAck(doubt.into()),
                false => Verdict::Violation { rule, governing: true },
            });
        }
        let governing = place.guard == Some(Guard::Protected);
        let same_mode = before.zip(*after).is_none_or(|(old, new)| old.node.meta.mode == new.node.meta.mode);
        if governing && let (Some(old), Some(new)) = (self.text(path, *before), self.text(path, *after)) {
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
        // A secret file that is gone may lie where the next session could read it.
        Some(Verdict::Violation { rule, governing: governing || after.is_none() })
    }

    /// What a regular file holds. No file holds nothing.
    fn text(&self, path: &[u8], entry: Option<&Entry>) -> Option<Vec<u8>> {
        let Some(node) = entry.map(|entry| &entry.node) else { return Some(Vec::new()) };
        let hash = node.hash().filter(|_| node.meta.size <= LARGEST_JUDGED)?;
        let kept = node.kept().and_then(|hash| self.store.read(hash).ok());
        kept.or_else(|| disk::read(path, LARGEST_JUDGED).ok().filter(|text| blake3::hash(text) == *hash))
    }

    fn fingerprint(&self, difference: &Difference) -> Fingerprint {
        let Difference { path, before, after, place, kind, .. } = difference;
        let before = before.filter(|_| kind.is_some());
        let is_git_config = place.control == Some(Control::Config);
        let part = |entry| fingerprint::governing_part(path, &self.text(path, Some(entry))?, is_git_config);
        let (old, new) = (before.map_or(Some(Vec::new()), part), after.and_then(part));
        match before {
            _ if new.is_some()
                && old != new
                && let Some(old) = old =>
            {
                Fingerprint::of_part(&old, is_git_config)
            }
            None => Fingerprint::absent(),
            Some(before) if need::is_program(*place, &before.node.meta) => {
                Fingerprint::of_program(&before.node)
            }
            Some(before) => Fingerprint::of(&before.node),
        }
    }
}
