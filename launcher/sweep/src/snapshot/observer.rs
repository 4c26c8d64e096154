//! Finding the place of one path as a walk would, without the walk: for the gate, `explain` and the probe's events.

use std::collections::HashMap;

use agent_shim_fs::disk;
use agent_shim_fs::git::Marks;
use agent_shim_fs::meta::Meta;
use agent_shim_policy::{Control, Place, Reason, Ruling};
use gix::bstr::ByteSlice;
use rustix::fs::FileType;

use super::Snapshot;
use crate::rules::{Depth, Root};
use crate::saved::Saved;
use crate::tree::{Entry, Listing, ROOTS};
use crate::walk::{Frame, setting_of_new};

const MAX_DIRS: usize = 1024;

/// What the sweep makes of a file that is written.
pub enum Standing {
    Unswept,
    /// Allowed, or judged only by what it holds at the end, as are the files that git and the agents rewrite
    /// in the course of their work.
    Swept,
    Forbidden(Place),
}

/// Judges many paths, and remembers the folders that they lay in.
pub struct Observer<'s> {
    saved: &'s Saved,
    directories: HashMap<Vec<u8>, Vec<Descent<'s>>>,
}

impl<'s> Observer<'s> {
    pub fn new(snapshot: &'s Snapshot) -> Self {
        Self { saved: &snapshot.saved, directories: HashMap::new() }
    }

    /// The strictest ruling that any root gives.
    pub fn rule(&mut self, path: &[u8]) -> Ruling<'s> {
        let (judge, is_dir) = (&self.saved.rules.judge, self.kind(path) == FileType::Directory);
        match self
            .places(path)
            .into_iter()
            .max_by_key(|place| (place.guard, place.control.is_some(), !place.outside))
        {
            Some(place) => judge.rule(disk::as_path(path), place, is_dir),
            None => judge.rule_outside(disk::as_path(path)),
        }
    }

    pub fn standing(&mut self, path: &[u8]) -> Standing {
        let places = self.places(path);
        // An agent keeps locks and temporary files in its own governing folders.
        let counts = |place: &&Place| !place.outside || self.at_launch(path).is_some() || self.is_root(path);
        let whole = self.saved.rules.depth == Depth::Whole;
        let is_swept =
            |place: &Place| place.control.is_some() || place.guard.is_some() || whole && !place.in_git;
        match places.iter().filter(counts).find(|place| self.broken_rule(path, **place, false).is_some()) {
            Some(place) => Standing::Forbidden(*place),
            None if places.iter().any(is_swept) => Standing::Swept,
            None => Standing::Unswept,
        }
    }

    /// The rule that a write breaks even if it is put back. Git brings files to what a commit holds.
    pub fn broken_rule(&self, path: &[u8], place: Place, by_git: bool) -> Option<Reason> {
        let ruling = self.saved.rules.judge.rule(disk::as_path(path), place, false);
        let guard = ruling.guard.filter(|_| place.guard.is_some()).map(|(_, rule)| rule);
        let hook = ruling.control.filter(|control| *control == Control::Hook).map(Reason::Git);
        let scope = ruling.scope.filter(|_| place.control.is_none());
        guard.or(hook).or(scope).filter(|_| !by_git && ruling.upkeep.is_empty())
    }

    fn kind(&self, path: &[u8]) -> FileType {
        if self.at_launch(path).is_some_and(|meta| meta.is_dir()) {
            FileType::Directory
        } else {
            FileType::RegularFile
        }
    }

    pub fn at_launch(&self, path: &[u8]) -> Option<Meta> {
        self.saved.tree.find(path).map(|entry| entry.node.meta)
    }

    /// Whether this metadata proves that the file is as it was at launch, and has been all along.
    pub fn is_untouched(&self, path: &[u8], now: Meta) -> bool {
        self.saved.tree.find(path).is_some_and(|entry| entry.settled && entry.node.meta == now)
    }

    /// The files that lay beneath a folder at launch.
    pub fn files_at_launch(&self, dir: &[u8]) -> Vec<Vec<u8>> {
        let tree = &self.saved.tree;
        let mut files = Vec::new();
        let mut pending: Vec<(Vec<u8>, &Entry)> =
            tree.find(dir).map(|entry| (dir.to_vec(), entry)).into_iter().collect();
        while let Some((path, entry)) = pending.pop() {
            match tree.inside(entry) {
                Some(listing) => pending.extend(
                    listing.entries.iter().map(|entry| (disk::join(&path, entry.name.to_bytes()), entry)),
                ),
                None => files.push(path),
            }
        }
        files
    }

    fn is_root(&self, path: &[u8]) -> bool {
        self.saved.roots.iter().any(|root| root.path == path)
    }

    /// The place of a file under each root that holds it.
    fn places(&mut self, path: &[u8]) -> Vec<Place> {
        let (saved, (dir, _)) = (self.saved, disk::split(path));
        if !self.directories.contains_key(dir) {
            if self.directories.len() >= MAX_DIRS {
                self.directories.clear();
            }
            let descents = saved.roots.iter().filter_map(|root| Descent::to(saved, root, dir));
            self.directories.insert(dir.to_vec(), descents.collect());
        }
        let kind = self.kind(path);
        let own = saved.roots.iter().filter(|root| root.path == path).map(|root| root.place);
        self.directories[dir].iter().map(|descent| descent.place(saved, path, kind).0).chain(own).collect()
    }
}

/// Where a walk from a root stands within one folder.
struct Descent<'s> {
    frame: Frame<'s>,
    marks: Marks,
    known: Option<&'s Listing>,
}

impl<'s> Descent<'s> {
    /// Takes the steps that a walk would take. `None` if it would not get there.
    fn to(saved: &'s Saved, root: &Root, dir: &[u8]) -> Option<Self> {
        let Saved { tree, rules, absent, .. } = saved;
        let rest = disk::beneath(&root.path, dir)?;
        let mut reached = root.path.clone();
        let above = Frame::above(rules, &reached, absent, 0);
        let mut descent = Self::enter(saved, &above, &reached, root.place, tree.listing(ROOTS).get(&reached));
        for name in rest.split_str("/").filter(|name| !name.is_empty()) {
            disk::push(&mut reached, name);
            let (place, entry) = descent.place(saved, &reached, FileType::Directory);
            if !rules.records(place, (descent.frame.parent.place, descent.marks), name, FileType::Directory) {
                return None;
            }
            descent = Self::enter(saved, &descent.frame, &reached, place, entry);
        }
        Some(descent)
    }

    fn enter(saved: &'s Saved, outer: &Frame<'s>, dir: &[u8], place: Place, entry: Option<&Entry>) -> Self {
        let Saved { tree, rules, .. } = saved;
        let known = entry.and_then(|entry| tree.inside(entry));
        let marks = known.map_or_else(|| Marks::at(dir), |known| known.marks);
        let setting =
            known.map_or_else(|| setting_of_new(rules, dir, marks, tree), |known| known.setting.clone());
        Self { frame: outer.enter(rules, dir, place, &setting, None), marks, known }
    }

    fn place(&self, saved: &Saved, path: &[u8], kind: FileType) -> (Place, Option<&'s Entry>) {
        let entry = self.known.and_then(|known| known.get(disk::split(path).1));
        let tracked = entry.map_or_else(|| self.frame.tracks(path, kind), |entry| entry.place.tracked);
        let was = entry.map(|entry| entry.place).unwrap_or_default();
        (self.frame.place(&saved.rules, self.marks, (path, kind), tracked, Some(was)), entry)
    }
}
