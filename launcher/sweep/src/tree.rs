//! A recorded tree. Folders refer to each other by number, so depth costs neither stack nor long paths.

use std::ffi::{CStr, CString};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use agent_shim_fs::disk;
use agent_shim_fs::git::{Marks, Nested};
use agent_shim_fs::meta::Meta;
use agent_shim_policy::Place;
use gix::bstr::ByteSlice;
use serde::{Deserialize, Serialize, Serializer};

use crate::node::{Content, Node};

/// The listing whose entries are the roots, each named by its absolute path.
pub const ROOTS: u32 = 0;

#[derive(Clone)]
pub struct Tree {
    /// A folder keeps its number from one tree to the next, so some have no folder and no name.
    pub listings: Vec<Listing>,
    /// The store's fingerprint when it held all that is marked as kept here.
    pub store: u64,
}

/// What one folder held.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Listing {
    pub parent: u32,
    pub name: CString,
    /// The folder's metadata, if an equal reading proves that it holds the same names.
    pub proof: Option<Meta>,
    /// With `digest`, all that decided the places of the entries.
    pub place: Place,
    pub digest: u64,
    pub marks: Marks,
    pub setting: DirRules,
    pub gap: Option<Gap>,
    /// Sorted by name.
    pub entries: Entries,
}

/// What a folder adds to the rules. It is read at launch, and never again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DirRules {
    #[serde(with = "serde_bytes")]
    pub ignore: Vec<u8>,
    pub nested: Option<Nested>,
}

/// Shared between trees for as long as nothing in the folder changes.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "Vec<Entry>")]
pub struct Entries(Arc<Vec<Entry>>);

impl Entries {
    pub fn edit(&mut self) -> &mut Vec<Entry> {
        Arc::make_mut(&mut self.0)
    }
}

impl From<Vec<Entry>> for Entries {
    fn from(entries: Vec<Entry>) -> Self {
        Self(Arc::new(entries))
    }
}

impl Deref for Entries {
    type Target = [Entry];

    fn deref(&self) -> &[Entry] {
        &self.0
    }
}

impl Serialize for Entries {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

/// Why a folder could not be listed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Gap {
    pub reason: String,
    pub access: Closure,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Closure {
    /// The agent may have reached what is in it.
    Open,
    /// Nobody can enter it until this user changes its mode.
    Locked,
    /// Another user's, and closed to this one.
    Foreign,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub name: CString,
    pub place: Place,
    /// Equal metadata proves equal content.
    pub settled: bool,
    pub node: Node,
}

impl Entry {
    /// Whether a launch may have taken it from the cache unseen. Nothing is kept of such a file, so all that
    /// matters is whether it changes later, and its change time will tell.
    pub fn may_be_stale(&self) -> bool {
        self.settled
            && self.place.is_scratch()
            && self.node.meta.is_file()
            && self.node.content == Content::Unread
    }
}

impl Listing {
    pub fn get(&self, name: &[u8]) -> Option<&Entry> {
        let found = self.entries.binary_search_by(|entry| entry.name.to_bytes().cmp(name));
        found.ok().map(|position| &self.entries[position])
    }
}

/// Looks up names that are asked for in order.
pub struct InOrder<'t>(pub &'t [Entry]);

impl<'t> InOrder<'t> {
    pub fn get(&mut self, name: &CStr) -> Option<&'t Entry> {
        while self.0.first().is_some_and(|entry| *entry.name < *name) {
            self.0 = &self.0[1..];
        }
        self.0.first().filter(|entry| *entry.name == *name)
    }
}

/// Hands out the numbers that a tree does not use.
pub struct SpareNumbers {
    vacant: Vec<u32>,
    end: usize,
    taken: AtomicUsize,
}

impl SpareNumbers {
    pub fn of(tree: &Tree) -> Self {
        let vacant = (0..).zip(&tree.listings).skip(1).filter(|(_, listing)| listing.name.is_empty());
        Self {
            vacant: vacant.map(|(number, _)| number).collect(),
            end: tree.listings.len(),
            taken: AtomicUsize::new(0),
        }
    }

    pub fn take(&self) -> u32 {
        let taken = self.taken.fetch_add(1, Ordering::Relaxed);
        self.vacant.get(taken).copied().unwrap_or_else(|| (self.end + taken - self.vacant.len()) as u32)
    }
}

impl Default for Tree {
    fn default() -> Self {
        Self { listings: vec![Listing::default()], store: 0 }
    }
}

impl Tree {
    /// Whether the numbers make a tree. Otherwise following them could panic, or never end.
    pub fn is_sound(&self) -> bool {
        let (mut reached, mut open) = (vec![false; self.listings.len()], vec![ROOTS]);
        while let Some(parent) = open.pop() {
            let Some(listing) = self.listings.get(parent as usize) else { return false };
            if std::mem::replace(&mut reached[parent as usize], true) {
                // One path can be a root twice.
                if parent == ROOTS || listing.parent != ROOTS {
                    return false;
                }
                continue;
            }
            let is_child = |number| self.listings.get(number as usize).is_some_and(|it| it.parent == parent);
            for Entry { node, .. } in listing.entries.iter() {
                match (node.listing(), node.meta.is_dir()) {
                    (Some(number), true) if is_child(number) => open.push(number),
                    (None, false) => {}
                    _ => return false,
                }
            }
        }
        self.listings.iter().zip(reached).all(|(listing, reached)| reached || listing.entries.is_empty())
    }

    pub fn listing(&self, number: u32) -> &Listing {
        &self.listings[number as usize]
    }

    /// Returns the listing that had the number.
    pub fn put(&mut self, number: u32, listing: Listing) -> Listing {
        self.listings.resize_with(self.listings.len().max(number as usize + 1), Listing::default);
        std::mem::replace(&mut self.listings[number as usize], listing)
    }

    pub fn numbers(&self) -> Vec<u32> {
        (0..self.listings.len() as u32).collect()
    }

    pub fn inside(&self, entry: &Entry) -> Option<&Listing> {
        entry.node.listing().map(|number| self.listing(number))
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.listings.iter().flat_map(|listing| listing.entries.iter())
    }

    /// The entries for which `is_wanted` holds, each with its path and the listing that it stands in.
    pub fn select(
        &self,
        is_wanted: impl Fn(&Entry) -> bool + Copy,
    ) -> impl Iterator<Item = (Vec<u8>, &Entry, u32)> {
        (0..).zip(&self.listings).flat_map(move |(number, listing)| {
            let wanted = listing.entries.iter().filter(move |entry| is_wanted(entry));
            wanted.map(move |entry| (disk::join(&self.path(number), entry.name.to_bytes()), entry, number))
        })
    }

    pub fn path(&self, mut number: u32) -> Vec<u8> {
        let mut names = Vec::new();
        while number != ROOTS {
            let listing = self.listing(number);
            names.push(listing.name.to_bytes());
            number = listing.parent;
        }
        names.reverse();
        names.join(&b'/')
    }

    pub fn find(&self, path: &[u8]) -> Option<&Entry> {
        self.listing(ROOTS).entries.iter().rev().find_map(|root| {
            let rest = disk::beneath(root.name.to_bytes(), path)?;
            let mut names = rest.split_str("/").filter(|name| !name.is_empty());
            names.try_fold(root, |entry, name| self.inside(entry)?.get(name))
        })
    }

    pub fn is_git_dir(&self, path: &[u8]) -> bool {
        self.find(path).and_then(|entry| self.inside(entry)).is_some_and(|listing| listing.marks.git_dir)
    }
}
