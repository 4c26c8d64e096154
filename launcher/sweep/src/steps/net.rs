//! Joining the chosen changes of one path into one.

use super::Owner;
use crate::node::{self, Node};
use crate::record::Item;

/// Which of a session's changes are meant.
#[derive(Clone, Copy, PartialEq)]
pub enum Selection {
    All,
    Step(u32),
    /// That step and all later ones.
    From(u32),
}

impl Selection {
    /// What `undo` did counts only for a path that a chosen step had changed.
    pub(super) fn takes(self, owner: Owner, has_begun: bool) -> bool {
        match (self, owner.step()) {
            (Self::All, Some(_)) => true,
            (Self::Step(chosen), Some(step)) => step == chosen,
            (Self::From(chosen), Some(step)) => step >= chosen,
            (Self::Step(_), None) => false,
            (_, None) => owner == Owner::Undo && (has_begun || self == Self::All),
        }
    }
}

/// The changes of one path, in order.
pub(super) type History<'t> = Vec<(Owner, &'t Item)>;

pub(super) fn is_same(one: Option<&Node>, other: Option<&Node>) -> bool {
    node::change(one, other).is_none()
}

/// One change for several that follow each other. `None` if they cancel out.
pub(super) fn joined(first: &Item, last: &Item) -> Option<Item> {
    let kind = node::change(first.before.as_ref(), last.after.as_ref())?;
    let has_dir = first.before.iter().chain(&last.after).any(|node| node.meta.is_dir());
    Some(Item {
        before: first.before.clone(),
        kind,
        secret: first.secret || last.secret,
        implied: has_dir && (first.implied || last.implied) && first.before.is_some() != last.after.is_some(),
        incidental: first.incidental && last.incidental,
        ..last.clone()
    })
}

/// The chosen changes of a path as one. If others' changes lie between them, also as several.
pub(super) fn net(history: &[(Owner, &Item)], selection: Selection) -> Option<(Item, Option<Vec<Item>>)> {
    let mut has_begun = false;
    let chosen = history.iter().map(|(owner, item)| {
        let is_taken = selection.takes(*owner, has_begun);
        has_begun |= is_taken;
        (is_taken, *item)
    });
    let chosen: Vec<_> = chosen.collect();
    let runs = chosen.chunk_by(|one, other| one.0 == other.0).filter(|run| run[0].0);
    let runs: Vec<_> = runs.filter_map(|run| joined(run[0].1, run[run.len() - 1].1)).collect();
    let is_broken = runs.windows(2).any(|pair| !is_same(pair[0].after.as_ref(), pair[1].before.as_ref()));
    // What the last run destroyed is worth having back, even if the first had made the path.
    let whole = joined(runs.first()?, runs.last()?);
    match whole {
        Some(item) => Some((item, is_broken.then_some(runs))),
        None => Some((runs.last().filter(|_| is_broken)?.clone(), None)),
    }
}
