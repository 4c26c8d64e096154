//! Judging one path by the rules of the sweep, without a walk: for the gate, and for what the probe saw.

use std::collections::HashMap;
use std::path::Path;

use gix::bstr::ByteSlice;
use rustix::fs::FileType;

use super::frame::Frame;
use super::node::Meta;
use super::place::{Control, Guard, Marks, Place};
use super::rules::Root;
use super::saved::Saved;
use super::snapshot::Snapshot;
use super::tree::{Entry, Listing, ROOTS};
use super::{Depth, disk, judge};
use crate::agents;

const MAX_FOLDERS: usize = 1024;

impl Snapshot {
    /// The rule that makes the file at this absolute, normal path secret.
    pub fn judge_read(&self, path: &Path) -> Option<String> {
        let path = disk::bytes(path);
        let places = Observer::new(self).places(path);
        let secret = places.into_iter().find(|place| place.guard == Some(Guard::Secret))?;
        self.saved.rules.guard_rule(path, secret, false)
    }

    /// The rule that writing the file at this absolute, normal path would break.
    pub fn judge_write(&self, path: &Path) -> Option<String> {
        let (mut observer, path) = (Observer::new(self), disk::bytes(path));
        let places = observer.places(path);
        let rules = &self.saved.rules;
        (places.iter().find_map(|place| rules.guard_rule(path, *place, false)))
            .or_else(|| places.iter().find_map(|place| control_rule(path, *place)))
            .or_else(|| places.iter().find_map(|place| observer.scope_rule(path, *place)))
    }
}

fn control_rule(path: &[u8], place: Place) -> Option<String> {
    let control = place.control.filter(|_| !judge::is_sample(path, place))?;
    Some(judge::control_rule(control).to_owned())
}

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
    folders: HashMap<Vec<u8>, Vec<Descent<'s>>>,
}

impl<'s> Observer<'s> {
    pub fn new(snapshot: &'s Snapshot) -> Self {
        Self { saved: &snapshot.saved, folders: HashMap::new() }
    }

    pub fn standing(&mut self, path: &[u8]) -> Standing {
        let places = self.places(path);
        // An agent keeps locks and temporary files in its own governing folders.
        let counts = |place: &&Place| !place.outside || self.at_launch(path).is_some() || self.is_root(path);
        let breaks = |place: &&Place| {
            self.guard_rule(path, **place).or_else(|| self.scope_rule(path, **place)).is_some()
        };
        let whole = self.saved.rules.depth == Depth::Whole;
        let is_swept =
            |place: &Place| place.control.is_some() || place.guard.is_some() || whole && !place.in_git;
        match places.iter().filter(counts).find(breaks) {
            Some(place) if agents::governing_part(disk::as_path(path), b"{}").is_none() => {
                Standing::Forbidden(*place)
            }
            _ if places.iter().any(is_swept) => Standing::Swept,
            _ => Standing::Unswept,
        }
    }

    /// The rule that makes a file protected, secret or one of git's hooks.
    pub fn guard_rule(&self, path: &[u8], place: Place) -> Option<String> {
        let hook = || control_rule(path, place).filter(|_| place.control == Some(Control::Hook));
        self.saved.rules.guard_rule(path, place, false).or_else(hook)
    }

    pub fn scope_rule(&self, path: &[u8], place: Place) -> Option<String> {
        self.saved.rules.scope_rule(path, place, false).filter(|_| place.control.is_none())
    }

    pub fn at_launch(&self, path: &[u8]) -> Option<Meta> {
        self.saved.tree.find(path).map(|entry| entry.node.meta)
    }

    /// Whether this metadata proves that the file is as it was at launch, and has been all along.
    pub fn is_untouched(&self, path: &[u8], now: Meta) -> bool {
        self.saved.tree.find(path).is_some_and(|entry| entry.settled && entry.node.meta == now)
    }

    /// The files that lay beneath a folder at launch.
    pub fn files_at_launch(&self, folder: &[u8]) -> Vec<Vec<u8>> {
        let tree = &self.saved.tree;
        let mut files = Vec::new();
        let mut pending: Vec<(Vec<u8>, &Entry)> =
            tree.find(folder).map(|entry| (folder.to_vec(), entry)).into_iter().collect();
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
        let (saved, (folder, _)) = (self.saved, disk::split(path));
        if !self.folders.contains_key(folder) {
            if self.folders.len() >= MAX_FOLDERS {
                self.folders.clear();
            }
            let descents = saved.roots.iter().filter_map(|root| Descent::to(saved, root, folder));
            self.folders.insert(folder.to_vec(), descents.collect());
        }
        let own = saved.roots.iter().filter(|root| root.path == path).map(|root| root.place);
        self.folders[folder]
            .iter()
            .map(|descent| descent.place(saved, path, FileType::RegularFile).0)
            .chain(own)
            .collect()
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
    fn to(saved: &'s Saved, root: &Root, folder: &[u8]) -> Option<Self> {
        let Saved { tree, rules, absent, .. } = saved;
        let rest = disk::beneath(&root.path, folder)?;
        let mut reached = root.path.clone();
        let above = Frame::above(rules, &reached, absent, 0);
        let mut descent = Self::enter(saved, &above, &reached, root.place, tree.listing(ROOTS).get(&reached));
        for name in rest.split_str("/").filter(|name| !name.is_empty()) {
            disk::push(&mut reached, name);
            let (place, entry) = descent.place(saved, &reached, FileType::Directory);
            if !rules.records(place, descent.marks, name, FileType::Directory) {
                return None;
            }
            descent = Self::enter(saved, &descent.frame, &reached, place, entry);
        }
        Some(descent)
    }

    fn enter(
        saved: &'s Saved,
        outer: &Frame<'s>,
        folder: &[u8],
        place: Place,
        entry: Option<&Entry>,
    ) -> Self {
        let Saved { tree, rules, .. } = saved;
        let known = entry.and_then(|entry| tree.inside(entry));
        let marks = known.map_or_else(|| marks_on_disk(folder), |known| known.marks);
        let setting = known.map_or_else(|| rules.setting_of_new(marks, tree), |known| known.setting.clone());
        Self { frame: outer.enter(rules, folder, place, &setting, None), marks, known }
    }

    fn place(&self, saved: &Saved, path: &[u8], kind: FileType) -> (Place, Option<&'s Entry>) {
        let entry = self.known.and_then(|known| known.get(disk::split(path).1));
        let tracked = entry.map_or_else(|| self.frame.tracks(path, kind), |entry| entry.place.tracked);
        (self.frame.place(&saved.rules, self.marks, path, kind, tracked), entry)
    }
}

fn marks_on_disk(folder: &[u8]) -> Marks {
    let Ok(folder) = disk::Cursor::default().enter(folder) else { return Marks::default() };
    Marks::asking(|name| disk::stat(&folder, name).ok().map(|meta| meta.kind()))
}
