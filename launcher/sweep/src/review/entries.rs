//! Turning a judged difference into a finding, and into an item of a record or of a step.

use agent_shim_policy::Author;

use super::moves::Departures;
use super::{Judgement, Review};
use crate::compare::{Comparison, Difference, Remakeable};
use crate::node::{self, ChangeKind};
use crate::record::{Item, Record};
use crate::tree::Entry;
use crate::{Change, Findings, Violation};

impl Review<'_> {
    pub(super) fn enter(
        &self,
        difference: &Difference,
        judgement: Judgement,
        scratch_origin: Option<Vec<u8>>,
        findings: &mut Findings,
        record: &mut Record,
    ) {
        findings.changes.extend(self.change(difference, &judgement, Author::Unknown));
        let known = record.besides.remakeable.last().map(Vec::as_slice);
        let lost_from = difference.lost_from().filter(|dir| Some(*dir) != known);
        record.besides.remakeable.extend(lost_from.map(Vec::from));
        let has_dir = difference.before.iter().chain(&difference.after).any(|entry| entry.node.meta.is_dir());
        if has_dir
            || scratch_origin.is_some()
            || !is_incidental(difference, &judgement, self.saved.rules.undo_max_size)
        {
            record.items.extend(self.item(difference, &judgement, scratch_origin));
        }
        let (list, rule, governing) = match judgement {
            Judgement::Violation { rule, governing } => (&mut findings.violations, rule, governing),
            Judgement::AwaitsAck(rule) => (&mut findings.awaiting_ack, rule, true),
            _ => return,
        };
        let was = governing.then(|| self.fingerprint(difference));
        list.push(Violation {
            is_change: true,
            kind: difference.kind,
            ..Violation::new(self.shown(&difference.path), rule, was)
        });
    }

    pub(super) fn enter_operators(
        &self,
        difference: &Difference,
        judgement: &Judgement,
        findings: &mut Findings,
        record: &mut Record,
    ) {
        let change = self.change(difference, judgement, Author::Foreign);
        let listed = change.iter().filter(|change| !change.scratch);
        record.besides.operators.extend(listed.map(|change| (difference.path.clone(), change.kind)));
        findings.changes.extend(change);
    }

    /// The differences since the step before. Each is judged by how its path now differs from the launch,
    /// so that putting something right breaks no rule.
    pub fn of_step<'c>(
        &self,
        comparison: &'c Comparison<'c>,
    ) -> Vec<(&'c Difference<'c>, Item, Option<Violation>)> {
        let departures = Departures::among(&comparison.differences);
        let by_path = comparison.differences.chunk_by(|a, b| a.path == b.path);
        let strictest =
            by_path.filter_map(|all| all.iter().max_by_key(|it| (!it.place.outside, it.place.guard)));
        let entries = strictest.filter_map(|difference| {
            let Difference { path, after, place, .. } = difference;
            let was_kept = difference.before.is_some_and(|before| before.node.kept().is_some());
            if difference.is_within_remakeable() && place.is_scratch() && !difference.is_dir() && !was_kept {
                return None;
            }
            let before = self.saved.tree.find(path);
            let kind = node::change(before.map(|it| &it.node), after.map(|it| &it.node));
            let judgement = match kind {
                _ if place.outside => Judgement::Bookkeeping,
                None if place.in_git && place.control.is_none() => Judgement::Bookkeeping,
                None => Judgement::Allowed,
                _ => self.judgement(&Difference { path: path.clone(), before, kind, ..*difference }),
            };
            let item = self.item(difference, &judgement, self.scratch_origin(&departures, difference))?;
            let violation = match judgement {
                Judgement::Violation { rule, .. } => {
                    Some(Violation { kind: difference.kind, ..Violation::new(self.shown(path), rule, None) })
                }
                _ => None,
            };
            Some((difference, item, violation))
        });
        entries.collect()
    }

    fn change(&self, difference: &Difference, judgement: &Judgement, author: Author) -> Option<Change> {
        let kind = difference.kind.filter(|_| *judgement != Judgement::Bookkeeping && !difference.implied)?;
        // The loss of an ignored file that no tool makes is worth a word.
        let is_loss =
            kind == ChangeKind::Deleted && difference.remakeable == Remakeable::No && !difference.is_dir();
        let scratch =
            difference.place.is_scratch() && !is_loss && !matches!(judgement, Judgement::Violation { .. });
        Some(Change { path: self.shown(&difference.path), kind, scratch, author })
    }

    fn item(
        &self,
        difference: &Difference,
        judgement: &Judgement,
        scratch_origin: Option<Vec<u8>>,
    ) -> Option<Item> {
        let mut place = difference.place;
        // Undo must not take a path for sealed that a grant has opened since the launch.
        place.guard.take_if(|_| self.rule(difference).guard.is_none());
        Some(Item {
            kind: difference.kind?,
            path: difference.path.clone(),
            before: difference.before.map(|entry| entry.node.clone()),
            after: difference.after.map(|entry| entry.node.clone()),
            place,
            secret: self.is_secret(difference),
            implied: difference.implied,
            incidental: is_incidental(difference, judgement, self.saved.rules.undo_max_size)
                && scratch_origin.is_none(),
            violation: matches!(judgement, Judgement::Violation { .. }),
            scratch_origin,
        })
    }
}

/// Whether undo passes over it.
fn is_incidental(difference: &Difference, judgement: &Judgement, max_size: u64) -> bool {
    let Difference { before, after, place, kind, remakeable, implied, .. } = difference;
    // Removing a file keeps it first.
    let has_no_room = |entry: &Entry| !entry.node.meta.is_file() || entry.node.meta.size >= max_size;
    let is_unkept = |entry: &Entry| entry.node.content == node::Content::Unread;
    let is_passed_over = match before {
        Some(before) if before.node.kept().is_some() => false,
        Some(before) if !before.node.meta.is_file() && is_unkept(before) => true,
        _ => {
            *remakeable != Remakeable::No
                || *kind == Some(ChangeKind::Added)
                    && after.is_some_and(|it| is_unkept(it) && has_no_room(it))
        }
    };
    place.is_scratch() && is_passed_over && !matches!(judgement, Judgement::Violation { .. })
        || *judgement == Judgement::Bookkeeping
        || *implied && place.in_git
}
