//! Which commits lead to which. Grafts and replacements, which an agent can write, are not followed.

use std::cell::RefCell;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::rc::Rc;

use gix::ObjectId;

use super::objects::{Commit, Objects};

/// How many commits one search may find, and how many it may pass over.
pub const MAX_FOUND: usize = 100_000;
const MAX_PASSED: usize = 500_000;

pub struct Graph<'f> {
    pub objects: Objects<'f>,
    known: RefCell<HashMap<ObjectId, Option<Rc<Commit>>>>,
}

impl<'f> Graph<'f> {
    pub fn new(objects: Objects<'f>) -> Self {
        Self { objects, known: RefCell::default() }
    }

    pub fn commit(&self, id: ObjectId) -> Option<Rc<Commit>> {
        let read =
            || self.objects.commit(id).filter(|(found, _)| *found == id).map(|(_, commit)| commit.into());
        self.known.borrow_mut().entry(id).or_insert_with(read).clone()
    }

    /// The commit that a tag is of. Anything else stays as it is.
    pub fn peel(&self, id: ObjectId) -> ObjectId {
        self.commit(id).map_or_else(|| self.objects.commit(id).map_or(id, |(id, _)| id), |_| id)
    }

    pub fn parents(&self, id: ObjectId) -> Vec<ObjectId> {
        self.commit(id).map(|commit| commit.parents.clone()).unwrap_or_default()
    }

    /// As `git rev-list TIPS --not OTHERS`, with the ids that cannot be read. `None` if they are too many.
    ///
    /// Dates only steer the search. A false one can add to the answer, and never takes from it.
    pub fn only_in(&self, tips: &[ObjectId], others: &[ObjectId]) -> Option<HashSet<ObjectId>> {
        let date = |id: ObjectId| self.commit(id).map_or(i64::MAX, |commit| commit.seconds);
        let mut passed: HashSet<_> = others.iter().copied().collect();
        let mut found: HashSet<_> = tips.iter().copied().filter(|tip| !passed.contains(tip)).collect();
        if found.is_empty() {
            return Some(found);
        }
        passed = passed.into_iter().map(|id| self.peel(id)).collect();
        let mut ours: BinaryHeap<_> = found.iter().map(|id| (date(*id), *id)).collect();
        let mut theirs: BinaryHeap<_> = passed.iter().map(|id| (date(*id), *id)).collect();
        while let Some((seconds, id)) = ours.pop() {
            while !passed.contains(&id)
                && passed.len() < others.len() + MAX_PASSED
                && let Some(&(_, other)) = theirs.peek().filter(|(newest, _)| *newest >= seconds)
            {
                theirs.pop();
                theirs.extend(
                    self.parents(other).into_iter().filter(|it| passed.insert(*it)).map(|it| (date(it), it)),
                );
            }
            if !passed.contains(&id) {
                ours.extend(
                    self.parents(id).into_iter().filter(|it| found.insert(*it)).map(|it| (date(it), it)),
                );
                (found.len() < MAX_FOUND).then_some(())?;
            }
        }
        Some(&found - &passed)
    }

    pub fn is_within(&self, id: ObjectId, others: &[ObjectId]) -> bool {
        self.only_in(&[id], others).is_some_and(|only| only.is_empty())
    }

    /// The newest commits that both have. Empty if there are none, or if the search is too long.
    pub fn merge_bases(&self, one: ObjectId, other: ObjectId) -> Vec<ObjectId> {
        let Some(only) = self.only_in(&[one], &[other]) else { return Vec::new() };
        let edge = only.iter().flat_map(|id| self.parents(*id)).chain([one]).filter(|id| !only.contains(id));
        let edge: HashSet<_> = edge.collect();
        let rest = |id: ObjectId| edge.iter().copied().filter(|it| *it != id).collect::<Vec<_>>();
        edge.iter().copied().filter(|id| edge.len() == 1 || !self.is_within(*id, &rest(*id))).collect()
    }

    /// Those of `within` that `tips` lead to without leaving it, each after its parents.
    pub fn in_order(&self, tips: &[ObjectId], within: impl Fn(&ObjectId) -> bool) -> Vec<ObjectId> {
        let (mut order, mut seen) = (Vec::new(), HashSet::new());
        let mut pending: Vec<_> = tips.iter().map(|id| (*id, false)).collect();
        while let Some((id, has_parents_done)) = pending.pop() {
            if has_parents_done {
                order.push(id);
            } else if within(&id) && seen.insert(id) {
                pending.push((id, true));
                pending.extend(self.parents(id).into_iter().map(|parent| (parent, false)));
            }
        }
        order
    }
}
