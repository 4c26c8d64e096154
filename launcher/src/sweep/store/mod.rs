//! The folder, out of the agent's reach, that keeps contents by their BLAKE3 hash.

mod batch;
mod packs;
pub mod prune;

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Take, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::disk;
use super::hashing::Hashed;
use super::node::{Hash, Node};
pub use batch::{Batch, Pack};
use packs::Packs;

/// The parts of the state folder that the sweep owns.
#[derive(Clone, Copy, PartialEq)]
pub enum Shelf {
    /// The snapshot of each session that has not been closed.
    Snapshots,
    /// Contents with a file each.
    Contents,
    Packs,
    /// Each worktree's newest snapshot, which is its cache of hashes.
    Latest,
    /// What each session changed.
    Records,
    /// A mark for each session that was undone.
    Undone,
}

impl Shelf {
    pub fn path(self, state: &Path) -> PathBuf {
        state.join(match self {
            Self::Snapshots => "snapshots",
            Self::Contents => "store/contents",
            Self::Packs => "store/packs",
            Self::Latest => "store/latest",
            Self::Records => "store/records",
            Self::Undone => "store/undone",
        })
    }
}

/// Opens a private file, making its folders if need be.
pub fn create(path: &Path, options: &mut fs::OpenOptions) -> io::Result<File> {
    options.write(true).mode(0o600);
    with_folders(path, || options.open(path))
}

pub fn with_folders<T>(path: &Path, make: impl Fn() -> io::Result<T>) -> io::Result<T> {
    if let Some(made) = disk::present(make())? {
        return Ok(made);
    }
    crate::files::make_private(path.parent().unwrap_or(path))?;
    make()
}

/// Puts a whole file in place, or nothing.
pub fn replace(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let partial = path.with_extension(format!("partial-{}", rustix::thread::gettid().as_raw_nonzero()));
    let mut file = create(&partial, File::options().create(true).truncate(true))?;
    let placed = fill(&mut file).and_then(|()| fs::rename(&partial, path));
    placed.inspect_err(|_| _ = fs::remove_file(&partial))
}

fn entries(folder: &Path) -> io::Result<Vec<fs::DirEntry>> {
    disk::present(fs::read_dir(folder))?.into_iter().flatten().collect()
}

/// The store. While one is open, nothing is pruned.
pub struct Store {
    pub state: PathBuf,
    /// The lock. It also lists, as 8-byte numbers, how much each use has added since the last pruning.
    ledger: File,
    packs: OnceLock<Packs>,
}

impl Store {
    pub fn open(state: &Path) -> io::Result<Self> {
        let ledger =
            create(&state.join("store/ledger"), File::options().read(true).append(true).create(true))?;
        ledger.lock_shared()?;
        Ok(Self { state: state.to_owned(), ledger, packs: OnceLock::new() })
    }

    pub fn path(&self, shelf: Shelf, name: &str) -> PathBuf {
        shelf.path(&self.state).join(name)
    }

    fn loose_path(&self, hash: &Hash) -> PathBuf {
        let hex = blake3::Hash::from_bytes(*hash).to_hex();
        self.path(Shelf::Contents, &hex[..2]).join(&hex[2..])
    }

    /// Packs that cannot be read hold nothing.
    fn packs(&self) -> &Packs {
        self.packs.get_or_init(|| Packs::open(&Shelf::Packs.path(&self.state)).unwrap_or_default())
    }

    /// Makes the packs of a finished [`Batch`] known to this handle.
    pub fn rescan(&mut self) {
        self.packs.take();
    }

    pub fn note_growth(&self, bytes: u64) -> io::Result<()> {
        (&self.ledger).write_all(&bytes.to_le_bytes())
    }

    /// Whether there is a copy of a file, which may yet prove damaged.
    pub fn holds(&self, node: &Node) -> bool {
        let is_held =
            |hash| self.packs().spans_of(hash).next().is_some() || self.holds_loose(hash, node.meta.size);
        let held = node.hash().is_some_and(is_held);
        if !held && node.kept().is_some() {
            self.forget_caches();
        }
        held
    }

    /// They claim that something is kept which is not. Without them the next launch keeps it afresh.
    fn forget_caches(&self) {
        let _ = fs::remove_dir_all(Shelf::Latest.path(&self.state));
    }

    fn holds_loose(&self, hash: &Hash, size: u64) -> bool {
        fs::metadata(self.loose_path(hash)).is_ok_and(|found| found.len() == size)
    }

    /// A damaged copy cannot be taken out of its pack, so it must not stand in the way of a new one.
    fn holds_packed(&self, hash: &Hash, content: &[u8]) -> bool {
        let mut spans = self.packs().spans_of(hash).filter(|span| span.size == content.len() as u64);
        spans.any(|span| self.packs().at(span).and_then(read_all).is_ok_and(|copy| copy == content))
    }

    /// Keeps a content in a file of its own, and returns how many bytes are new to the store.
    pub fn keep(&self, hashed: &Hashed) -> io::Result<u64> {
        let Hashed { hash, size, whole, .. } = hashed;
        if self.holds_loose(hash, *size) || whole.is_some_and(|content| self.holds_packed(hash, content)) {
            return Ok(0);
        }
        replace(&self.loose_path(hash), |copy| {
            if let Some(content) = whole {
                return copy.write_all(content);
            }
            // This makes a reflink where the file system can.
            (&hashed.file).rewind()?;
            io::copy(&mut (&hashed.file).take(*size), copy)?;
            if hashed.is_unchanged() {
                Ok(())
            } else {
                Err(io::Error::other("it changed while it was copied"))
            }
        })?;
        Ok(*size)
    }

    /// Opens kept content, after checking it against its hash.
    pub fn checked(&self, hash: &Hash) -> io::Result<Take<File>> {
        let mut packed = self.packs().spans_of(hash);
        if let Some(copy) = packed.find_map(|span| if_intact(self.packs().at(span).ok()?, hash).ok()?) {
            return Ok(copy);
        }
        let path = self.loose_path(hash);
        if let Some(file) = disk::present(File::open(&path))? {
            let size = file.metadata()?.len();
            match if_intact(file.take(size), hash)? {
                Some(copy) => return Ok(copy),
                None => fs::remove_file(path)?,
            }
        }
        self.forget_caches();
        Err(io::Error::other("its kept copy is damaged or gone"))
    }

    pub fn read(&self, hash: &Hash) -> io::Result<Vec<u8>> {
        read_all(self.checked(hash)?)
    }
}

/// The copy, still unread, if it has this hash.
fn if_intact(mut copy: Take<File>, hash: &Hash) -> io::Result<Option<Take<File>>> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(&mut copy)?;
    let mut file = copy.into_inner();
    file.seek(SeekFrom::Current(-(hasher.count() as i64)))?;
    Ok((hasher.finalize() == *hash).then(|| file.take(hasher.count())))
}

fn read_all(mut copy: Take<File>) -> io::Result<Vec<u8>> {
    let mut content = Vec::with_capacity(copy.limit() as usize);
    copy.read_to_end(&mut content)?;
    Ok(content)
}
