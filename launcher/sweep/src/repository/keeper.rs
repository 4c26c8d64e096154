//! Captures the state of some git folders, again and again.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use agent_shim_fs::disk;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::listing::{EMPTY, Listings};
use super::scan::{Care, Scan, Seen};
use crate::clock::Moment;
use crate::format::{Stored, Tag, Writer};
use crate::node::Hash;
use crate::store::{Area, Store};
use crate::{clock, format, pool};

const TAG: Tag = b"agent-shim git folder 1\n";
/// A pass that overlaps `git pack-refs` can miss a ref in both its places, so passes go on until two agree.
const MAX_PASSES: usize = 8;

/// With more folders than this, all threads read their caches and find those that have not changed.
const FEW: usize = 16;

/// Git folders at one moment. All that they held is in the store.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    /// Each one's path, and the hash of its listing.
    pub(super) folders: Vec<(Vec<u8>, Hash)>,
    /// It shows an edit that the capture before it missed, so nobody knows when that was made.
    pub(super) is_late: bool,
}

impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        self.folders == other.folders
    }
}

impl State {
    pub(super) fn root(&self, folder: &[u8]) -> Hash {
        self.folders.iter().find(|(path, _)| path == folder).map_or(EMPTY, |(_, root)| *root)
    }

    /// Adds the contents that pruning must spare for it, with their sizes.
    pub fn add_needs(&self, store: &Store, needs: &mut HashMap<Hash, u64>) -> io::Result<()> {
        let listings = Listings::new(store);
        self.folders.iter().try_for_each(|(_, root)| listings.add_needs(*root, needs))
    }
}

pub struct Keeper {
    folders: Vec<Folder>,
    max_size: u64,
    last_capture: Option<Moment>,
}

struct Folder {
    path: Vec<u8>,
    seen: Seen,
    /// The bytes that are kept, and those that are not.
    sizes: [u64; 2],
    is_saved: bool,
    /// During a capture: a look has found that already.
    is_unchanged: bool,
}

impl Keeper {
    /// `folders` are common git folders, which need not exist. The first has the first claim on `max_size`.
    pub fn open(store: &Store, folders: impl IntoIterator<Item = Vec<u8>>, max_size: u64) -> Self {
        let mut keeper = Self { folders: Vec::new(), max_size, last_capture: None };
        folders.into_iter().for_each(|path| keeper.add(&path));
        keeper.for_each(|folder| {
            if let Ok(seen) = load(store, &cache_of(store, &folder.path)) {
                (folder.sizes, folder.seen) = (seen.sizes(), seen);
            }
        });
        keeper
    }

    /// The same after a time in which other keepers may have captured.
    pub(super) fn resumed(self) -> Self {
        Self { last_capture: None, ..self }
    }

    pub(super) fn state(&self) -> State {
        State {
            folders: self.folders.iter().map(|it| (it.path.clone(), it.root())).collect(),
            is_late: false,
        }
    }

    fn for_each(&mut self, work: impl Fn(&mut Folder) + Sync) {
        pool::map(self.folders.chunks_mut(FEW).collect(), |some, _: &mut ()| some.iter_mut().for_each(&work));
    }

    pub(super) fn add(&mut self, path: &[u8]) {
        self.folders.push(Folder {
            path: path.into(),
            seen: unseen(path),
            sizes: [0, 0],
            is_saved: true,
            is_unchanged: false,
        });
    }

    pub fn capture(&mut self, store: &mut Store, care: Care) -> Result<State> {
        let (began, mut is_late, mut allowance) = (Moment::now(), false, self.max_size);
        if self.folders.len() > FEW {
            self.for_each(|folder| folder.is_unchanged = folder.look(store, care).is_ok());
        }
        for folder in &mut self.folders {
            let earliest = match std::mem::take(&mut folder.is_unchanged) {
                true => Ok(i64::MAX),
                false => folder.capture(store, care, allowance).inspect_err(|_| folder.forget()),
            };
            let earliest =
                earliest.with_context(|| format!("cannot keep {}", disk::as_path(&folder.path).display()))?;
            is_late |= self.last_capture.is_some_and(|last| last.is_after(earliest));
            allowance = allowance.saturating_sub(folder.sizes[0]);
        }
        self.last_capture = Some(began);
        Ok(State { is_late, ..self.state() })
    }

    /// How many bytes found no room at the last capture.
    pub fn unkept(&self) -> u64 {
        self.folders.iter().map(|folder| folder.sizes[1]).fold(0, u64::saturating_add)
    }

    /// Spares the next keeper what this one has read. If that fails it costs only time.
    pub fn save(&mut self, store: &Store) {
        for folder in self.folders.iter_mut().filter(|folder| !folder.is_saved) {
            let write = |file: &_| Writer::begin(file, TAG)?.append(&folder.seen, &mut Vec::new());
            folder.is_saved = store.replace(&cache_of(store, &folder.path), write).is_ok();
        }
    }

    /// Adds the contents that the saved file at `path` counts on.
    pub fn add_needs(store: &Store, path: &Path, needs: &mut HashMap<Hash, u64>) -> Result<()> {
        Ok(Listings::new(store).add_needs(load(store, path)?.entry.dir().unwrap_or(EMPTY), needs)?)
    }
}

impl Folder {
    fn root(&self) -> Hash {
        self.seen.entry.dir().unwrap_or(EMPTY)
    }

    fn forget(&mut self) {
        (self.seen, self.sizes) = (unseen(&self.path), [0, 0]);
    }

    /// Fails unless a capture would find nothing new.
    fn look(&mut self, store: &Store, care: Care) -> io::Result<()> {
        let (parent, _) = disk::parent_of(&self.path)?;
        let mut scan = Scan::new(store, care, Some(Moment::now()), 0);
        scan.only_looks = true;
        scan.run(parent.as_fd(), &mut self.seen).map(drop)
    }

    /// Returns the time of the earliest change that it found.
    fn capture(&mut self, store: &mut Store, mut care: Care, allowance: u64) -> io::Result<i64> {
        let mut earliest = i64::MAX;
        let Ok((parent, _)) = disk::parent_of(&self.path) else {
            self.forget();
            return Ok(earliest);
        };
        let has_times = clock::keeps_faithful_times(parent.as_fd());
        for _ in 0..MAX_PASSES {
            let (root, left) = (self.root(), allowance.saturating_sub(self.sizes[0]));
            let mut scan = Scan::new(store, care, has_times.then(Moment::now), left);
            let has_packed = scan.run(parent.as_fd(), &mut self.seen)?;
            self.is_saved &= !scan.is_stirred;
            earliest = earliest.min(scan.earliest_change);
            if has_packed {
                store.rescan();
            }
            if self.root() == root {
                break;
            }
            (self.sizes, care) = (self.seen.sizes(), Care::Quick);
        }
        Ok(earliest)
    }
}

fn unseen(path: &[u8]) -> Seen {
    Seen::new(disk::split(path).1.to_vec())
}

fn cache_of(store: &Store, folder: &[u8]) -> std::path::PathBuf {
    store.path(Area::GitFolders, &format!("{:016x}", format::digest(0, &[folder])))
}

/// It is of no use if the store has lost what it describes.
fn load(store: &Store, path: &Path) -> Result<Seen> {
    let seen: Seen = Stored::open(&[TAG], path)?.first()?;
    let (listings, root) = (Listings::new(store), seen.entry.dir().unwrap_or(EMPTY));
    listings.get(root)?;
    if let Some(time) = crate::store::unsafe_since(path) {
        let mut needs = HashMap::new();
        listings.add_needs(root, &mut needs)?;
        anyhow::ensure!(
            needs.keys().all(|hash| store.has_survived(hash, time)),
            "a power cut has damaged it"
        );
        // So that it is checked once after each start.
        std::fs::File::open(path)?.set_modified(std::time::SystemTime::now())?;
    }
    Ok(seen)
}
