//! The differences between two records of a tree.

use std::cmp::Ordering;

use agent_shim_fs::disk;
use agent_shim_policy::Place;

use crate::node::{ChangeKind, Node};
use crate::tree::{Closure, Entry, Listing, ROOTS, Tree};
use crate::{node, remakeable};

pub struct Difference<'t> {
    pub path: Vec<u8>,
    pub before: Option<&'t Entry>,
    pub after: Option<&'t Entry>,
    /// `None` for an unchanged file that became a control file, because a git folder grew round it.
    pub kind: Option<ChangeKind>,
    pub place: Place,
    /// A folder that came or went with what it holds, which speaks for it.
    pub implied: bool,
    pub remakeable: Remakeable,
}

/// Whether a tool can make the path again.
#[derive(Clone, Copy, PartialEq)]
pub enum Remakeable {
    No,
    /// With the length of the path of the outermost such folder.
    Dir(usize),
    File,
}

impl Difference<'_> {
    /// No event tells of a change there.
    pub fn is_within_remakeable(&self) -> bool {
        ![Remakeable::No, Remakeable::Dir(self.path.len())].contains(&self.remakeable)
    }

    /// The outermost folder that a tool can make again, if this is the loss of it or of a file in it.
    pub fn lost_from(&self) -> Option<&[u8]> {
        let Remakeable::Dir(length) = self.remakeable else { return None };
        (self.after.is_none() && self.before?.node.kept().is_none()).then(|| &self.path[..length])
    }

    /// Whether it was made after `time`, given that the names in its folder were known then.
    /// A write through a mapping, or through a link from elsewhere, can have gone unnoticed until now.
    pub fn is_after(&self, time: i64) -> bool {
        let in_place =
            self.before.zip(self.after).filter(|(old, new)| old.node.meta.inode == new.node.meta.inode);
        !self.is_within_remakeable() && in_place.is_none_or(|(_, new)| new.node.meta.changed > time)
    }

    pub fn is_dir(&self) -> bool {
        self.before.iter().chain(&self.after).all(|entry| entry.node.meta.is_dir())
    }
}

#[derive(Default)]
pub struct Comparison<'t> {
    /// Sorted by path. Where roots overlap, a path comes once for each.
    pub differences: Vec<Difference<'t>>,
    pub gaps: Vec<Unseen<'t>>,
}

/// A path at or beneath which a change could have gone unseen.
pub struct Unseen<'t> {
    pub path: Vec<u8>,
    pub before: Option<&'t Entry>,
    pub reason: &'t str,
    /// Its own metadata is as it was.
    pub untouched: bool,
    /// It is another user's, so the session can have written nothing there.
    pub foreign: bool,
}

type Pair<'t> = (Option<&'t Entry>, Option<&'t Entry>);

/// `old` gives the earlier tree's listings. One that it shares with `new` is unchanged, with all beneath it.
pub fn compare<'t>(old: impl Fn(u32) -> &'t Listing, new: &'t Tree) -> Comparison<'t> {
    let mut found = Comparison::default();
    let mut path = Vec::new();
    let mut open = vec![(0, Remakeable::No, pairs(Some(old(ROOTS)), Some(new.listing(ROOTS))))];
    while let Some((length, above, entries)) = open.last_mut() {
        let Some((before, after)) = entries.next() else {
            open.pop();
            continue;
        };
        let Some(entry) = after.or(before) else { continue };
        path.truncate(*length);
        disk::push(&mut path, entry.name.to_bytes());
        let untouched = before.map(|entry| entry.node.meta) == after.map(|entry| entry.node.meta);
        let unreached = |entry: &Entry| entry.node == Node::out_of_reach();
        if before.into_iter().chain(after).any(unreached) && !entry.place.forced {
            let reason = "a folder above it is locked or has become a link";
            found.gaps.push(Unseen { path: path.clone(), before, reason, untouched, foreign: false });
            continue;
        }

        let was_inside = before.and_then(|entry| entry.node.listing()).map(&old);
        let inside = (was_inside, after.and_then(|entry| new.inside(entry)));
        let listings = || inside.0.into_iter().chain(inside.1);
        let remakeable = match above {
            Remakeable::No if listings().next().is_some_and(remakeable::is_dir) => {
                Remakeable::Dir(path.len())
            }
            Remakeable::No if listings().next().is_none() && remakeable::is_file(&path, entry.place) => {
                Remakeable::File
            }
            inherited => *inherited,
        };
        let kind = node::change(before.map(|entry| &entry.node), after.map(|entry| &entry.node));
        let controls = |entry: &Entry| entry.place.control.is_some();
        if kind.is_some() || after.is_some_and(controls) && !before.is_some_and(controls) {
            let implied = matches!(kind, Some(ChangeKind::Added | ChangeKind::Deleted))
                && listings().any(|listing| !listing.entries.is_empty());
            let place = before.map_or(entry.place, |before| entry.place.at_least(before.place));
            let path = path.clone();
            found.differences.push(Difference { path, before, after, kind, place, implied, remakeable });
        }
        if inside.0.zip(inside.1).is_some_and(|(old, new)| std::ptr::eq(old, new)) {
            continue;
        }
        if let Some(gap) = listings().find_map(|listing| listing.gap.as_ref()) {
            if !stayed_shut(inside, untouched) {
                let foreign = gap.access == Closure::Foreign;
                found.gaps.push(Unseen {
                    path: path.clone(),
                    before,
                    reason: &gap.reason,
                    untouched,
                    foreign,
                });
            }
        } else if listings().next().is_some() {
            open.push((path.len(), remakeable, pairs(inside.0, inside.1)));
        }
    }
    found.differences.sort_by(|a, b| a.path.cmp(&b.path));
    found
}

/// Whether a folder that could not be listed was out of the agent's reach throughout.
fn stayed_shut(inside: (Option<&Listing>, Option<&Listing>), untouched: bool) -> bool {
    let access = |listing: Option<&Listing>| Some(listing?.gap.as_ref()?.access);
    match (access(inside.0), access(inside.1)) {
        (Some(Closure::Foreign), Some(Closure::Foreign)) => true,
        (Some(Closure::Locked), Some(Closure::Locked)) => untouched,
        _ => false,
    }
}

/// The entries of two listings that may differ, matched by name.
fn pairs<'t>(old: Option<&'t Listing>, new: Option<&'t Listing>) -> impl Iterator<Item = Pair<'t>> {
    let shared = old.zip(new).is_some_and(|(old, new)| std::ptr::eq::<[Entry]>(&*old.entries, &*new.entries));
    let entries = |listing: Option<&'t Listing>| {
        let all = listing.map_or(&[][..], |listing| &listing.entries).iter();
        all.filter(move |entry| !shared || entry.node.meta.is_dir()).peekable()
    };
    let (mut old, mut new) = (entries(old), entries(new));
    std::iter::from_fn(move || {
        let order = match (old.peek(), new.peek()) {
            (None, None) => return None,
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (Some(before), Some(after)) => before.name.cmp(&after.name),
        };
        Some((old.next_if(|_| order.is_le()), new.next_if(|_| order.is_ge())))
    })
}
