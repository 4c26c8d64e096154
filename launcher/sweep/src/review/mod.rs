//! Which differences break a rule.

mod checkout;
pub mod commits;
mod entries;
mod exposure;
mod git;
mod moves;

use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::PathBuf;

use agent_shim_fs::disk;
use agent_shim_fs::git::history::Existing;
use agent_shim_policy::{Control, Guard, Place, Reason, Ruling};
use moves::Departures;

use crate::compare::{Comparison, Difference, Unseen};
use crate::fingerprint::Fingerprint;
use crate::need::MAX_JUDGED;
use crate::node::{ChangeKind, Hash};
use crate::record::Record;
use crate::repository::{Additions, GitRecord};
use crate::rules::Depth;
use crate::saved::Saved;
use crate::store::Store;
use crate::tree::{Entry, Tree};
use crate::{Findings, Violation, fingerprint, need, upkeep};

#[derive(PartialEq)]
enum Judgement {
    /// Git's or an agent's own bookkeeping, which is not even a change.
    Bookkeeping,
    Allowed,
    /// No violation, but the operator is asked before the next launch.
    AwaitsAck(Reason),
    Violation {
        governing: bool,
        rule: Reason,
    },
}

impl Judgement {
    fn gravity(&self) -> u8 {
        match self {
            Self::Bookkeeping => 0,
            Self::Allowed => 1,
            Self::AwaitsAck(_) => 2,
            Self::Violation { governing, .. } => 3 + u8::from(*governing),
        }
    }

    /// What would weaken later sessions waits for a yes, unless it breaks a rule as well.
    fn weakening(how: &str, broken: Option<Reason>) -> Self {
        broken.map_or_else(
            || Self::AwaitsAck(Reason::other(how)),
            |rule| Self::Violation { rule, governing: true },
        )
    }
}

pub struct Review<'j> {
    saved: &'j Saved,
    now: &'j Tree,
    store: &'j Store,
    git: Option<&'j GitRecord>,
    additions: OnceCell<std::io::Result<Additions<'j>>>,
    lost_head: OnceCell<bool>,
    existing: OnceCell<Option<Existing<'j>>>,
    secrets: OnceCell<HashSet<&'j Hash>>,
    hidden: OnceCell<Vec<(Vec<u8>, Place)>>,
    next_launch: OnceCell<Tree>,
}

impl<'j> Review<'j> {
    pub fn new(saved: &'j Saved, now: &'j Tree, store: &'j Store, git: Option<&'j GitRecord>) -> Self {
        Self {
            saved,
            now,
            store,
            git,
            additions: OnceCell::new(),
            lost_head: OnceCell::new(),
            existing: OnceCell::new(),
            secrets: OnceCell::new(),
            hidden: OnceCell::new(),
            next_launch: OnceCell::new(),
        }
    }

    /// `operators` are the paths that the session cannot have changed.
    pub fn of(&self, comparison: &Comparison, operators: &HashSet<&[u8]>) -> (Findings, Record) {
        let (mut findings, mut record) = (Findings::default(), Record::begin(self.saved));
        let departures = Departures::among(&comparison.differences);
        for same_path in comparison.differences.chunk_by(|a, b| a.path == b.path) {
            let judged = same_path.iter().map(|difference| (self.judgement(difference), difference));
            let Some((judgement, difference)) = judged.max_by_key(|(judgement, _)| judgement.gravity())
            else {
                continue;
            };
            // An agent saves "don't ask again" by itself, between steps too.
            let is_answer =
                matches!(judgement, Judgement::AwaitsAck(_)) && !self.rule(difference).upkeep.is_empty();
            if operators.contains(&difference.path[..]) && !is_answer {
                self.enter_operators(difference, &judgement, &mut findings, &mut record);
                continue;
            }
            let judgement = match departures.exposes_secret(difference) {
                true => Judgement::Violation {
                    rule: Reason::other("a secret file was moved here"),
                    governing: true,
                },
                false if departures.carries_secret(difference) => {
                    let broken = self.rule(difference).scope;
                    broken.map_or(Judgement::Allowed, |rule| Judgement::Violation { rule, governing: false })
                }
                false => judgement,
            };
            let origin = self.scratch_origin(&departures, difference);
            self.enter(difference, judgement, origin, &mut findings, &mut record);
            if self.is_lost_repository(difference) {
                record.incomplete.push(format!("the commits in {}", self.shown(&difference.path).display()));
            }
        }
        comparison.gaps.iter().for_each(|gap| self.enter_gap(gap, &mut findings));
        self.judge_history(&mut findings);
        self.judge_indexes(&mut findings);
        record.incomplete.extend_from_slice(&findings.incomplete);
        (findings, record)
    }

    /// A governing file may have been planted there, so the next launch waits too.
    fn enter_gap(
        &self,
        Unseen { path, before, reason, untouched, foreign }: &Unseen,
        findings: &mut Findings,
    ) {
        if *untouched && self.saved.rules.judge.hidden.at(disk::as_path(path)) == Some(&Reason::Unlistable) {
            return;
        }
        findings.incomplete.push(format!("cannot look into {}: {reason}", self.shown(path).display()));
        if !untouched && !foreign {
            let is_file = |entry: &&Entry| entry.node.meta.is_file();
            let was =
                before.filter(is_file).map_or_else(Fingerprint::unseen, |file| Fingerprint::of(&file.node));
            let rule =
                Reason::other("it could not be swept, so look in it for files that govern agents or git");
            findings.awaiting_ack.push(Violation::new(self.shown(path), rule, Some(was)));
        }
    }

    /// Whether the path is secret, or now holds what a secret file held.
    fn is_secret(&self, difference: &Difference) -> bool {
        let secrets = self.secrets.get_or_init(|| {
            let secret =
                |entry: &&Entry| entry.place.guard == Some(Guard::Secret) && entry.node.meta.size > 0;
            self.saved.tree.entries().filter(secret).filter_map(|entry| entry.node.hash()).collect()
        });
        matches!(self.rule(difference).guard, Some((Guard::Secret, _)))
            || difference.after.and_then(|after| after.node.hash()).is_some_and(|hash| secrets.contains(hash))
    }

    fn shown(&self, path: &[u8]) -> PathBuf {
        crate::shown(&self.saved.rules.worktree, path).to_owned()
    }

    fn rule(&self, difference: &Difference) -> Ruling<'j> {
        self.saved.rules.judge.rule(disk::as_path(&difference.path), difference.place, difference.is_dir())
    }

    fn judgement(&self, difference: &Difference) -> Judgement {
        let Difference { path, place, kind, .. } = difference;
        let (ruling, is_dir) = (self.rule(difference), difference.is_dir());
        // A path that lies under two roots comes once for each, and is guarded under the one that guards it.
        let guard = ruling.guard.clone().filter(|_| place.guard.is_some()).map(|(_, rule)| rule);
        if let Some(rule) = place.control.and_then(|control| self.control_breach(difference, control)) {
            return Judgement::Violation { rule, governing: true };
        }
        if place.control == Some(Control::Exclude) && guard.is_none() {
            return self.judge_exclude(difference, &ruling.upkeep);
        }
        if self.ignores_a_secret(path) {
            let how = "it ignores a folder with a secret file, which would no longer be hidden";
            return Judgement::weakening(how, ruling.scope.or(guard));
        }
        let is_dot_git = path.ends_with(b"/.git");
        if let Some(rule) = ruling.scope.clone().filter(|_| is_dot_git && self.moves_a_repository(difference))
        {
            // A launch in that folder would take it for the whole project.
            return Judgement::Violation { rule, governing: difference.after.is_some() };
        }
        if kind.is_none()
            || guard.is_none()
                && (place.in_git || is_dot_git && place.control.is_some() && difference.after.is_some())
        {
            return Judgement::Bookkeeping;
        }
        // Such paths are recorded only on the way to those that govern.
        let in_passing =
            place.outside || self.saved.rules.depth != Depth::Whole && (is_dir || guard.is_none());
        let allowed = if in_passing { Judgement::Bookkeeping } else { Judgement::Allowed };
        if difference.implied || self.is_linked_checkout(difference) {
            return allowed;
        }
        // A folder runs nothing by coming or going.
        let guard = guard.filter(|_| !is_dir || *kind == Some(ChangeKind::Mode));
        let judgement = guard.and_then(|rule| self.guard_breach(difference, &ruling, rule));
        let breach = || ruling.scope.clone().filter(|_| !self.was_brought(difference));
        let out_of_scope = || breach().map(|rule| Judgement::Violation { rule, governing: false });
        judgement.or_else(out_of_scope).unwrap_or(allowed)
    }

    fn guard_breach(&self, difference: &Difference, ruling: &Ruling, rule: Reason) -> Option<Judgement> {
        let Difference { path, before, after, place, kind, .. } = difference;
        if self.is_checkout(difference) {
            let broken = ruling.scope.is_some().then_some(rule);
            return self.doubt_about_checkout(difference).map(|doubt| Judgement::weakening(doubt, broken));
        }
        let governing = place.guard == Some(Guard::Protected);
        let same_mode = before.zip(*after).is_none_or(|(old, new)| old.node.meta.mode == new.node.meta.mode);
        let loosened = after.is_some_and(|new| new.node.meta.mode & 0o022 != 0) && !same_mode;
        if governing
            && !loosened
            && !ruling.upkeep.is_empty()
            && let (Some(old), Some(new)) = (self.text(path, *before), self.text(path, *after))
        {
            let path = disk::as_path(path);
            // Upkeep lifts the guard alone. The scope holds as it would for any other file there.
            let scope = self.saved.rules.judge.rule(path, Place { guard: None, ..*place }, false).scope;
            let part = |text: &[u8], entry: &Option<_>| {
                entry.map_or(Some(Vec::new()), |_| upkeep::governing_part(&ruling.upkeep, path, text))
            };
            if part(&old, before).is_some_and(|old| Some(old) == part(&new, after)) {
                let allowed = if place.outside { Judgement::Bookkeeping } else { Judgement::Allowed };
                return Some(scope.map_or(allowed, |rule| Judgement::Violation { rule, governing: false }));
            }
            let edited = matches!(kind, Some(ChangeKind::Added | ChangeKind::Modified));
            if edited && upkeep::only_answers(&ruling.upkeep, path, &old, &new) {
                return Some(Judgement::weakening("the agent may do more without asking", scope));
            }
        }
        // A secret file that is gone may lie where the next session could read it.
        Some(Judgement::Violation { rule, governing: governing || after.is_none() })
    }

    /// What a regular file holds. No file holds nothing.
    fn text(&self, path: &[u8], entry: Option<&Entry>) -> Option<Vec<u8>> {
        let Some(node) = entry.map(|entry| &entry.node) else { return Some(Vec::new()) };
        let hash = node.hash().filter(|_| node.meta.size <= MAX_JUDGED)?;
        let kept = node.kept().and_then(|hash| self.store.read(hash).ok());
        kept.or_else(|| disk::read(path, MAX_JUDGED).ok().filter(|text| blake3::hash(text) == *hash))
    }

    fn fingerprint(&self, difference: &Difference) -> Fingerprint {
        let Difference { path, before, after, place, kind, .. } = difference;
        let before = before.filter(|_| kind.is_some());
        let is_git_config = place.control == Some(Control::Config);
        let upkeep = self.rule(difference).upkeep;
        let part =
            |entry| fingerprint::governing_part(&upkeep, path, &self.text(path, Some(entry))?, is_git_config);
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
