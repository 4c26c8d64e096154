//! What an undo would do to each path, given what is there now.

use std::collections::HashSet;
use std::io;
use std::os::fd::AsFd;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::modes::{Loans, READING};
use crate::sweep::disk::{self, Cursor};
use crate::sweep::node::{self, ChangeKind, Meta, Node};
use crate::sweep::progress::Progress;
use crate::sweep::record::{Item, Record};
use crate::sweep::store::Store;
use crate::sweep::{self, look, need};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Undo,
    /// Takes an undo back.
    Redo,
}

impl Direction {
    /// What is expected at the path, and what is to be put there.
    pub fn ends(self, item: &Item) -> (Option<&Node>, Option<&Node>) {
        let (before, after) = (item.before.as_ref(), item.after.as_ref());
        if self == Self::Undo { (after, before) } else { (before, after) }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Remove,
    Restore,
    SetMode,
}

pub struct Step {
    /// Its place in the record.
    pub item: usize,
    pub action: Action,
    pub found: Option<Node>,
}

#[derive(Default)]
pub struct Plan {
    /// In the record's order.
    pub steps: Vec<Step>,
    /// The items that are left alone, each with the reason.
    pub left: Vec<(usize, String)>,
}

/// With `spare_sealed`, edits to files that the session had no way to edit are left alone.
/// With `loans`, files that their owner cannot read are read too.
pub fn make(
    store: &Store,
    loans: Option<&Loans>,
    record: &Record,
    direction: Direction,
    only_violations: bool,
    spare_sealed: bool,
) -> Plan {
    let chosen = choose(record, only_violations);
    let size = |item: &Item| direction.ends(item).0.map_or(0, |node| node.meta.size);
    let progress = Progress::start("checking the worktree", chosen.iter().map(|(_, item)| size(item)).sum());
    let (mut plan, mut cursor) = (Plan::default(), Cursor::default());
    // A file that was only moved is kept on its way out, in time to be restored.
    let outgoing: HashSet<_> = chosen.iter().filter_map(|(_, item)| direction.ends(item).0?.hash()).collect();
    let held = |node: &Node| node.hash().is_some_and(|hash| outgoing.contains(hash)) || store.holds(node);
    for (position, item) in chosen {
        let foreign = record.foreign.as_ref().is_some_and(|foreign| foreign.contains(&item.path));
        match step(held, loans, &mut cursor, item, direction) {
            Ok(Some(_)) if let Some(origin) = &item.scratch_origin => {
                let origin = sweep::shown(&record.worktree, origin).display();
                plan.left.push((
                    position,
                    format!("it was moved here from {origin}, which git ignores; move it back yourself"),
                ));
            }
            Ok(Some(_)) if foreign => {
                plan.left.push((position, "the probe saw someone else change it".into()))
            }
            Ok(Some(_)) if spare_sealed && was_sealed(item) => plan.left.push((position, SEALED.into())),
            Ok(Some((action, found))) => plan.steps.push(Step { item: position, action, found }),
            Ok(None) => {}
            Err(reason) => plan.left.push((position, reason.to_string())),
        }
        progress.advance(size(item));
    }
    plan
}

const SEALED: &str =
    "it was sealed against the session, so the change is probably yours; --yes restores it anyway";

fn was_sealed(item: &Item) -> bool {
    item.place.is_sealed()
        && !item.place.outside
        && matches!(item.kind, ChangeKind::Modified | ChangeKind::Mode)
}

/// The items asked for, and the folders that came or went round them.
fn choose(record: &Record, only_violations: bool) -> Vec<(usize, &Item)> {
    let mut needed = HashSet::new();
    let mut chosen = Vec::new();
    for (position, item) in record.items.iter().enumerate().rev() {
        let asked = item.violation || !only_violations && !item.incidental;
        if asked || item.kind != ChangeKind::Mode && needed.contains(&item.path[..]) {
            needed.insert(disk::split(&item.path).0);
            chosen.push((position, item));
        }
    }
    chosen.reverse();
    chosen
}

fn step(
    held: impl Fn(&Node) -> bool,
    loans: Option<&Loans>,
    cursor: &mut Cursor,
    item: &Item,
    direction: Direction,
) -> io::Result<Option<(Action, Option<Node>)>> {
    let leave = |reason: &str| Err(io::Error::other(reason));
    let (expected, wanted) = direction.ends(item);
    let found = look(cursor, loans, item, [expected, wanted])?;
    if same(found.as_ref(), wanted) {
        return Ok(None);
    }
    // To turn a folder into a file, or back, it is removed first. An earlier undo may have got that far.
    let halfway = found.is_none() && item.kind == ChangeKind::Type;
    if !halfway && !same(found.as_ref(), expected) {
        return leave("it changed again after the run");
    }
    let Some(wanted) = wanted else { return Ok(Some((Action::Remove, found))) };
    let action = match wanted.meta.kind() {
        _ if node::change(found.as_ref(), Some(wanted)) == Some(ChangeKind::Mode)
            && !hides_content(&found, wanted) =>
        {
            Action::SetMode
        }
        FileType::Directory | FileType::Symlink | FileType::Fifo => Action::Restore,
        FileType::RegularFile if held(wanted) => Action::Restore,
        FileType::RegularFile if item.kind == ChangeKind::Mode => Action::SetMode,
        FileType::RegularFile if wanted.kept().is_some() => return leave("its kept copy is gone"),
        FileType::RegularFile => return leave("its content was not kept"),
        _ => return leave("a socket or a device cannot be made again"),
    };
    Ok(Some((action, found)))
}

/// A file that was made unreadable may have been edited first.
fn hides_content(found: &Option<Node>, wanted: &Node) -> bool {
    wanted.hash().is_some() && found.as_ref().is_some_and(|found| found.hash().is_none())
}

fn same(found: Option<&Node>, other: Option<&Node>) -> bool {
    node::change(other, found).is_none()
}

/// What is at the path now. Behind a link or a file there is nothing.
fn look(
    cursor: &mut Cursor,
    loans: Option<&Loans>,
    item: &Item,
    ends: [Option<&Node>; 2],
) -> io::Result<Option<Node>> {
    let mut found = match look::at(cursor, &item.path, false) {
        Err(error)
            if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)) =>
        {
            return Ok(None);
        }
        found => found?,
    };
    if need::is_program(item.place, &found.meta) {
        found = need::program(found.meta);
    } else if ends.iter().flatten().any(|end| end.hash().is_some() && end.meta.size == found.meta.size) {
        let (folder, name) = cursor.parent_of(&item.path)?;
        let mut hash = || look::at(cursor, &item.path, true);
        let hashed = match loans.filter(|_| found.meta.is_file()) {
            Some(loans) => loans.with(READING, (folder.as_fd(), name, &item.path), hash),
            None => hash(),
        };
        found.content = hashed.map_or(found.content, |hashed| hashed.content);
    }
    // A loan, by this undo or by one that was killed, moves the change time of a file that cannot be read.
    let but_for_that = |end: &&&Node| Meta { changed: found.meta.changed, ..end.meta } == found.meta;
    if let Some(end) = ends.iter().flatten().find(but_for_that).filter(|end| end.meta.mode & READING == 0) {
        found.meta = end.meta;
    }
    Ok(Some(found))
}
