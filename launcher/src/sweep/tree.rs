//! A recorded tree. Folders refer to each other by number, so depth costs neither stack nor long paths.

use std::ffi::{CStr, CString};

use gix::bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::disk;
use super::node::{Meta, Node};
use super::place::{Marks, Place, Setting};

/// The listing whose entries are the roots, each named by its absolute path.
pub const ROOTS: u32 = 0;

#[derive(Serialize, Deserialize)]
pub struct Tree {
    pub listings: Vec<Listing>,
}

/// What one folder held.
#[derive(Default, Serialize, Deserialize)]
pub struct Listing {
    pub parent: u32,
    pub name: CString,
    /// The folder's metadata, if an equal reading proves that it holds the same names.
    pub proof: Option<Meta>,
    /// With `digest`, all that decided the places of the entries.
    pub place: Place,
    pub digest: u64,
    pub marks: Marks,
    pub setting: Setting,
    pub gap: Option<Gap>,
    /// Sorted by name.
    pub entries: Vec<Entry>,
}

/// Why a folder could not be listed.
#[derive(Serialize, Deserialize)]
pub struct Gap {
    pub reason: String,
    pub access: Access,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// The agent may have reached what is in it.
    Open,
    /// Nobody can enter it until this user changes its mode.
    Locked,
    /// Another user's, and closed to this one.
    Foreign,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub name: CString,
    pub place: Place,
    /// Equal metadata proves equal content.
    pub settled: bool,
    pub node: Node,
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

impl Default for Tree {
    fn default() -> Self {
        Self { listings: vec![Listing::default()] }
    }
}

impl Tree {
    pub fn listing(&self, number: u32) -> &Listing {
        &self.listings[number as usize]
    }

    pub fn inside(&self, entry: &Entry) -> Option<&Listing> {
        entry.node.listing().map(|number| self.listing(number))
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.listings.iter().flat_map(|listing| &listing.entries)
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
