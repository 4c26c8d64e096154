//! What an undo would do to each path, given what is there now.

use std::collections::HashSet;
use std::io;
use std::os::fd::AsFd;

use agent_shim_fs::disk;
use agent_shim_fs::disk::Cursor;
use agent_shim_fs::meta::Meta;
use rustix::fs::FileType;
use rustix::io::Errno;

use super::modes::{ModeJournal, READING};
use crate::node::{ChangeKind, Node};
use crate::progress::Progress;
use crate::record::{Item, Record};
use crate::store::Store;
use crate::{look, need, node};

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
pub enum Repair {
    Remove,
    Restore,
    SetMode,
}

pub struct Operation {
    /// Its place in the record.
    pub item: usize,
    pub action: Repair,
    pub found: Option<Node>,
}

#[derive(Default)]
pub struct UndoPlan {
    /// In the record's order.
    pub operations: Vec<Operation>,
    /// The items that are left alone, each with the reason.
    pub left: Vec<(usize, Left)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Left {
    /// A folder that holds more than the session put there.
    NotEmpty,
    Because(String),
}

impl From<io::Error> for Left {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::DirectoryNotEmpty {
            Self::NotEmpty
        } else {
            Self::Because(error.to_string())
        }
    }
}

impl std::fmt::Display for Left {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::NotEmpty => "it holds files that undo leaves alone",
            Self::Because(reason) => reason,
        })
    }
}

#[derive(Clone, Copy)]
pub struct Options {
    pub direction: Direction,
    pub only_violations: bool,
    /// Also takes what may be the operator's.
    pub is_forced: bool,
    /// The session had seals, and no probe said who changed what.
    pub trusts_seals: bool,
}

impl UndoPlan {
    /// With `journal`, files that their owner cannot read are read too.
    pub fn make(store: &Store, journal: Option<&ModeJournal>, record: &Record, options: Options) -> Self {
        let Options { direction, only_violations, is_forced, trusts_seals } = options;
        let chosen = choose(record, only_violations);
        let size = |item: &Item| direction.ends(item).0.map_or(0, |node| node.meta.size);
        let progress =
            Progress::start("checking the worktree", chosen.iter().map(|(_, item)| size(item)).sum());
        let (mut plan, mut cursor) = (UndoPlan::default(), Cursor::default());
        // A file that was only moved is kept on its way out, in time to be restored.
        let outgoing: HashSet<_> =
            chosen.iter().filter_map(|(_, item)| direction.ends(item).0?.hash()).collect();
        let held = |node: &Node| node.hash().is_some_and(|hash| outgoing.contains(hash)) || store.holds(node);
        for (position, item) in chosen {
            let foreign = record.foreign.as_ref().is_some_and(|foreign| foreign.contains(&item.path));
            let mut leave = |reason: String| plan.left.push((position, Left::Because(reason)));
            match operation(held, journal, &mut cursor, item, direction) {
                Ok(Some(_)) if let Some(origin) = &item.scratch_origin => {
                    let origin = crate::findings::shown(&record.worktree, origin).display();
                    leave(format!(
                        "it was moved here from {origin}, which git ignores; move it back yourself"
                    ));
                }
                // What it writes from then on would be lost, and a database would be left in pieces.
                Ok(Some((action, Some(_))))
                    if action != Repair::SetMode && is_being_written(&mut cursor, item) =>
                {
                    leave("a program has it open for writing; stop that, and run undo again".into());
                }
                Ok(Some(_)) if foreign => leave("the probe saw someone else change it".into()),
                Ok(Some(_)) if !is_forced && record.besides.shared.contains_key(&item.path) => {
                    leave(SHARED.into())
                }
                Ok(Some(_)) if !is_forced && item.secret && record.besides.in_doubt.contains(&item.path) => {
                    leave(IN_DOUBT.into())
                }
                Ok(Some(_)) if !is_forced && trusts_seals && was_sealed(item) => leave(SEALED.into()),
                Ok(Some((action, found))) => {
                    plan.operations.push(Operation { item: position, action, found })
                }
                Ok(None) => {}
                Err(reason) => leave(reason.to_string()),
            }
            progress.advance(size(item));
        }
        plan
    }

    /// What it changed, each as a change from what was there.
    pub fn outcome(&self, record: &Record, direction: Direction) -> Vec<Item> {
        let done = self.operations.iter().filter_map(|operation| {
            let item = &record.items[operation.item];
            let (before, after) = direction.ends(item);
            let kind = node::change(before, after).filter(|_| !item.incidental)?;
            Some(Item { before: before.cloned(), after: after.cloned(), kind, ..item.clone() })
        });
        done.collect()
    }

    /// Drops all that it will not touch, also from `record`, so that taking it back touches no more.
    pub fn narrow(&mut self, record: &mut Record) {
        let renumber = |(position, operation): (usize, &mut Operation)| {
            record.items[std::mem::replace(&mut operation.item, position)].clone()
        };
        record.items = self.operations.iter_mut().enumerate().map(renumber).collect();
        self.left.clear();
    }
}

const IN_DOUBT: &str =
    "it is secret and changed between steps, so the change may be yours; --yes takes it back anyway";
const SHARED: &str = "somebody else's edit lies between those of the session; --yes takes back all of them";

const SEALED: &str =
    "it was sealed against the session, so the change is probably yours; --yes restores it anyway";

fn is_being_written(cursor: &mut Cursor, item: &Item) -> bool {
    let opened = cursor.parent_of(&item.path).and_then(|(dir, name)| disk::open_in(dir, name));
    opened.is_ok_and(|(file, _)| agent_shim_sys::lock::has_writer(file))
}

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

fn operation(
    held: impl Fn(&Node) -> bool,
    journal: Option<&ModeJournal>,
    cursor: &mut Cursor,
    item: &Item,
    direction: Direction,
) -> io::Result<Option<(Repair, Option<Node>)>> {
    let leave = |reason: &str| Err(io::Error::other(reason));
    let (expected, wanted) = direction.ends(item);
    let found = look(cursor, journal, item, [expected, wanted])?;
    if same(found.as_ref(), wanted) {
        return Ok(None);
    }
    // To turn a folder into a file, or back, it is removed first. An earlier undo may have got that far.
    let halfway = found.is_none() && item.kind == ChangeKind::Type;
    if !halfway && !same(found.as_ref(), expected) {
        return leave(match expected {
            None => "something else is there now; move that aside, and run undo again",
            Some(_) => "it changed again afterwards",
        });
    }
    let Some(wanted) = wanted else { return Ok(Some((Repair::Remove, found))) };
    let action = match wanted.meta.kind() {
        _ if node::change(found.as_ref(), Some(wanted)) == Some(ChangeKind::Mode)
            && !hides_content(&found, wanted)
            && !is_another_file(&found, wanted) =>
        {
            Repair::SetMode
        }
        FileType::Directory | FileType::Symlink | FileType::Fifo => Repair::Restore,
        FileType::RegularFile if held(wanted) => Repair::Restore,
        FileType::RegularFile if item.kind == ChangeKind::Mode => Repair::SetMode,
        FileType::RegularFile if wanted.kept().is_some() => return leave("its kept copy is gone"),
        FileType::RegularFile => return leave("its content was not kept"),
        _ => return leave("a socket or a device cannot be made again"),
    };
    Ok(Some((action, found)))
}

/// It may be a link to a file elsewhere, whose mode must stay.
fn is_another_file(found: &Option<Node>, wanted: &Node) -> bool {
    wanted.meta.is_file() && found.as_ref().is_some_and(|found| found.meta.inode != wanted.meta.inode)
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
    journal: Option<&ModeJournal>,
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
        let (dir, name) = cursor.parent_of(&item.path)?;
        let mut hash = || look::at(cursor, &item.path, true);
        let hashed = match journal.filter(|_| found.meta.is_file()) {
            Some(journal) => journal.with(READING, (dir.as_fd(), name, &item.path), hash),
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
