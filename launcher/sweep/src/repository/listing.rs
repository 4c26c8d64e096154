//! A folder as the store keeps it: its names and their contents, with no times, so that equal folders are one.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::rc::Rc;

use agent_shim_fs::disk;
use gix::bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::node::Hash;
use crate::store::Store;

/// Stands for a folder with nothing in it, and for none at all.
pub const EMPTY: Hash = [0; 32];
/// A larger index, log or list of refs counts as damaged.
pub const MAX_READ: u64 = 256 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(with = "serde_bytes")]
    pub name: Vec<u8>,
    pub permissions: u32,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    /// A file no longer than a ref.
    Inline(#[serde(with = "serde_bytes")] Vec<u8>),
    Kept {
        hash: Hash,
        size: u64,
    },
    /// There was no room for it.
    Unkept {
        size: u64,
    },
    Dir(Hash),
    Link(Vec<u8>),
    /// A special file, or something that could not be read.
    Unread,
}

impl Entry {
    pub fn dir(&self) -> Option<Hash> {
        if let Content::Dir(hash) = self.content { Some(hash) } else { None }
    }
}

/// What two trees have at a path, unless that is a folder.
pub type Differences = BTreeMap<BString, [Option<Entry>; 2]>;

/// Reads listings from the store, each once.
#[derive(Clone)]
pub struct Listings<'s> {
    pub store: &'s Store,
    known: Rc<RefCell<HashMap<Hash, Rc<[Entry]>>>>,
}

impl<'s> Listings<'s> {
    pub fn new(store: &'s Store) -> Self {
        Self { store, known: Rc::new(RefCell::new([(EMPTY, Rc::default())].into())) }
    }

    /// Sorted by name.
    pub fn get(&self, hash: Hash) -> io::Result<Rc<[Entry]>> {
        if let Some(known) = self.known.borrow().get(&hash) {
            return Ok(known.clone());
        }
        let entries: Vec<_> = postcard::from_bytes(&self.store.read(&hash)?).map_err(io::Error::other)?;
        Ok(self.known.borrow_mut().entry(hash).or_insert(entries.into()).clone())
    }

    pub fn find(&self, root: Hash, path: &[u8]) -> io::Result<Option<Entry>> {
        let mut found = Some(Entry { name: Vec::new(), permissions: 0o755, content: Content::Dir(root) });
        for name in path.split_str("/").filter(|name| !name.is_empty()) {
            let listing = self.get(found.and_then(|entry| entry.dir()).unwrap_or(EMPTY))?;
            found = named(&listing, name).cloned();
        }
        Ok(found)
    }

    pub fn dir(&self, root: Hash, path: &[u8]) -> io::Result<Hash> {
        Ok(self.find(root, path)?.and_then(|entry| entry.dir()).unwrap_or(EMPTY))
    }

    /// What a regular file holds, if that was kept.
    pub fn content(&self, entry: &Entry) -> io::Result<Option<Vec<u8>>> {
        match &entry.content {
            Content::Inline(content) => Ok(Some(content.clone())),
            Content::Kept { hash, size } if *size <= MAX_READ => self.store.read(hash).map(Some),
            _ => Ok(None),
        }
    }

    /// Beneath `path`. What the trees share is not looked into.
    pub fn differences(&self, roots: [Hash; 2], path: &[u8]) -> io::Result<Differences> {
        let mut found = Vec::new();
        let mut pending = vec![(path.to_vec(), [self.dir(roots[0], path)?, self.dir(roots[1], path)?])];
        while let Some((dir, [old, new])) = pending.pop() {
            let (old, new) = (self.get(old)?, self.get(new)?);
            let added = new.iter().filter(|entry| named(&old, &entry.name).is_none());
            for name in old.iter().chain(added).map(|entry| &entry.name) {
                let ends = [named(&old, name), named(&new, name)];
                let dirs = ends.map(|end| end.and_then(Entry::dir).unwrap_or(EMPTY));
                pending.extend((dirs[0] != dirs[1]).then(|| (disk::join(&dir, name), dirs)));
                let files = ends.map(|end| end.filter(|entry| entry.dir().is_none()));
                if files[0] != files[1] {
                    found.push((disk::join(&dir, name).into(), files.map(|file| file.cloned())));
                }
            }
        }
        Ok(found.into_iter().collect())
    }

    /// Keeps a tree that is this one, but for these files.
    pub fn with_files(&self, root: Hash, files: BTreeMap<Vec<u8>, Vec<u8>>) -> io::Result<Hash> {
        let keep = |content: &[u8]| {
            let hash = blake3::hash(content).into();
            self.store.keep_bytes(&hash, content).map(|_| hash)
        };
        let mut entries: BTreeMap<_, _> =
            self.get(root)?.iter().map(|it| (it.name.clone(), it.clone())).collect();
        let mut deeper = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (name, content) in files {
            if let Some((dir, rest)) = name.split_once_str("/") {
                deeper.entry(dir.to_vec()).or_default().insert(rest.to_vec(), content);
                continue;
            }
            let content = Content::Kept { hash: keep(&content)?, size: content.len() as u64 };
            entries.insert(name.clone(), Entry { name, permissions: 0o644, content });
        }
        for (name, files) in deeper {
            let content = Content::Dir(self.with_files(self.dir(root, &name)?, files)?);
            entries.insert(name.clone(), Entry { name, permissions: 0o755, content });
        }
        keep(&postcard::to_stdvec(&entries.into_values().collect::<Vec<_>>()).map_err(io::Error::other)?)
    }

    /// Adds the kept contents that a tree is made of, with their sizes.
    pub fn add_needs(&self, root: Hash, needs: &mut HashMap<Hash, u64>) -> io::Result<()> {
        if root == EMPTY || needs.contains_key(&root) {
            return Ok(());
        }
        let listing = self.get(root)?;
        needs.insert(root, size_of_val(&*listing) as u64);
        for entry in listing.iter() {
            match entry.content {
                Content::Kept { hash, size } => _ = needs.insert(hash, size),
                Content::Dir(hash) => self.add_needs(hash, needs)?,
                _ => {}
            }
        }
        Ok(())
    }
}

fn named<'l>(listing: &'l [Entry], name: &[u8]) -> Option<&'l Entry> {
    listing.binary_search_by(|entry| entry.name[..].cmp(name)).ok().map(|position| &listing[position])
}
