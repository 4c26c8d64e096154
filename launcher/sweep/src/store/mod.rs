//! The folder, out of the agent's reach, that keeps contents by their BLAKE3 hash.

mod batch;
mod copies;
mod packs;
mod power_cut;

mod room;

use std::fs::File;
use std::io::{Read, Seek, Take, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};

use agent_shim_fs::disk;
pub use batch::{Batch, Pack};
pub use copies::copy;
use copies::{if_intact, read_all};
pub(crate) use packs::Packs;
pub use power_cut::unsafe_since;
pub use room::Room;
use tempfile::NamedTempFile;

use crate::hashing::Hashed;
use crate::node::{Hash, Node};

/// The parts of the state folder that the sweep owns.
#[derive(Clone, Copy, PartialEq)]
pub enum Area {
    /// The snapshot of each session that has not been closed.
    Snapshots,
    /// Contents with a file each.
    Contents,
    Packs,
    /// Files that are being written. Any that stays was left by a process that was killed.
    Partial,
    /// Each worktree's newest snapshot, which is its cache of hashes.
    Latest,
    /// What each session changed.
    Records,
    /// A mark for the record of each undo that stands.
    Undone,
    /// For each session, the modes that an undo at work has lent.
    ModeJournal,
    /// Each git folder as it was last captured.
    GitFolders,
    /// What became of git's state in each session.
    GitRecords,
    /// For each session, the commits that its remotes said they have.
    GitRemotes,
    /// For each session, the refs and settings that its git commands could have changed.
    GitNames,
    /// For each repository, the commits that a sweep has rejected.
    GitRejected,
    /// Each session's steps.
    Steps,
}

impl Area {
    pub fn path(self, state: &Path) -> PathBuf {
        state.join(match self {
            Self::Snapshots => "snapshots",
            Self::Contents => "store/contents",
            Self::Packs => "store/packs",
            Self::Partial => "store/partial",
            Self::Latest => "store/latest",
            Self::Records => "store/records",
            Self::ModeJournal => "store/loans",
            Self::GitFolders => "store/git/folders",
            Self::GitRemotes => "store/git/remotes",
            Self::GitNames => "store/git/names",
            Self::GitRejected => "store/git/rejected",
            Self::GitRecords => "store/git/records",
            Self::Undone => "store/undone",
            Self::Steps => "store/steps",
        })
    }
}

/// Opens a private file, making its folders if need be.
pub fn create(path: &Path, options: &mut fs::OpenOptions) -> io::Result<File> {
    options.write(true).mode(0o600);
    with_dirs(path, || options.open(path))
}

pub fn with_dirs<T>(path: &Path, make: impl Fn() -> io::Result<T>) -> io::Result<T> {
    if let Some(made) = disk::present(make())? {
        return Ok(made);
    }
    agent_shim_fs::files::make_private(path.parent().unwrap_or(path))?;
    make()
}

fn place(draft: NamedTempFile, path: &Path) -> io::Result<()> {
    with_dirs(path, || fs::rename(draft.path(), path))?;
    draft.keep().map(drop).map_err(Into::into)
}

pub(crate) fn entries(dir: &Path) -> io::Result<Vec<fs::DirEntry>> {
    disk::present(fs::read_dir(dir))?.into_iter().flatten().collect()
}

/// The store. While one is open, nothing is pruned.
pub struct Store {
    pub state: PathBuf,
    /// The lock. It also lists, as 8-byte numbers, how much each use has added since the last pruning.
    pub(crate) growth_log: File,
    packs: OnceLock<Packs>,
}

impl Store {
    pub fn open(state: &Path) -> io::Result<Self> {
        let growth_log =
            create(&state.join("store/ledger"), File::options().read(true).append(true).create(true))?;
        growth_log.lock_shared()?;
        Ok(Self { state: state.to_owned(), growth_log, packs: OnceLock::new() })
    }

    pub fn path(&self, area: Area, name: &str) -> PathBuf {
        area.path(&self.state).join(name)
    }

    /// A new file, which is removed unless it is given to [`place`].
    fn draft(&self) -> io::Result<NamedTempFile> {
        let dir = Area::Partial.path(&self.state);
        with_dirs(&dir.join("any"), || NamedTempFile::new_in(&dir))
    }

    /// Puts a whole file in place, or nothing.
    pub fn replace<T>(&self, path: &Path, fill: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        let draft = self.draft()?;
        let made = fill(draft.as_file())?;
        place(draft, path).map(|()| made)
    }

    /// For a pass over this many paths.
    pub fn room(&self, paths: usize) -> Room<'_> {
        Room::new(&self.growth_log, paths)
    }

    fn loose_path(&self, hash: &Hash) -> PathBuf {
        let hex = blake3::Hash::from_bytes(*hash).to_hex();
        self.path(Area::Contents, &hex[..2]).join(&hex[2..])
    }

    pub(crate) fn packs(&self) -> &Packs {
        self.packs.get_or_init(|| Packs::open(self))
    }

    /// Makes the packs of a finished [`Batch`] known to this handle.
    pub fn rescan(&mut self) {
        self.packs.take();
    }

    pub fn note_growth(&self, bytes: u64) -> io::Result<()> {
        (&self.growth_log).write_all(&bytes.to_le_bytes())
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
        let _ = [Area::Latest, Area::GitFolders].map(|area| fs::remove_dir_all(area.path(&self.state)));
    }

    fn holds_loose(&self, hash: &Hash, size: u64) -> bool {
        fs::metadata(self.loose_path(hash)).is_ok_and(|found| found.len() == size)
    }

    /// Whether a content need not be kept again. Only one that was read `whole` can be in a pack.
    fn holds_already(&self, hash: &Hash, size: u64, whole: Option<&[u8]>) -> bool {
        self.holds_loose(hash, size) && self.checked(hash).is_ok()
            || whole.is_some_and(|content| self.holds_packed(hash, content))
    }

    /// A damaged copy cannot be taken out of its pack, so it must not stand in the way of a new one.
    fn holds_packed(&self, hash: &Hash, content: &[u8]) -> bool {
        let mut spans = self.packs().spans_of(hash).filter(|span| span.size == content.len() as u64);
        spans.any(|span| self.packs().at(span).and_then(read_all).is_ok_and(|copy| copy == content))
    }

    /// Keeps a content in a file of its own, if `make_room` agrees. Returns how many bytes are new to the store.
    pub fn keep(&self, hashed: &Hashed, make_room: impl FnOnce(u64) -> io::Result<()>) -> io::Result<u64> {
        let Hashed { hash, size, whole, .. } = hashed;
        if self.holds_already(hash, *size, *whole) {
            return Ok(0);
        }
        let taken = if whole.is_some() { *size } else { hashed.file.metadata()?.blocks() * 512 };
        make_room(taken.min(*size))?;
        self.replace(&self.loose_path(hash), |mut file| {
            if let Some(content) = whole {
                return file.write_all(content);
            }
            (&hashed.file).rewind()?;
            copy(&hashed.file, *size, file)?;
            // One that only grew meanwhile, as a log does, still begins with what was hashed.
            file.rewind()?;
            let is_right = hashed.is_unchanged() || if_intact(file.try_clone()?.take(*size), hash)?.is_some();
            if is_right { Ok(()) } else { Err(io::Error::other("it changed while it was copied")) }
        })?;
        Ok(*size)
    }

    /// Keeps a content that is no file's. Returns how many bytes are new to the store.
    pub fn keep_bytes(&self, hash: &Hash, content: &[u8]) -> io::Result<u64> {
        let size = content.len() as u64;
        if self.holds_already(hash, size, Some(content)) {
            return Ok(0);
        }
        self.replace(&self.loose_path(hash), |mut file| file.write_all(content)).map(|()| size)
    }

    /// Changes when packs come, go or are cut short, and when all other contents are removed.
    pub fn fingerprint(&self) -> u64 {
        let loose = fs::metadata(Area::Contents.path(&self.state)).and_then(|found| found.created());
        crate::format::digest(0, &[format!("{:?} {:?}", self.packs().files, loose.ok()).as_bytes()])
    }

    /// Opens kept content, after checking it against its hash.
    pub fn checked(&self, hash: &Hash) -> io::Result<Take<File>> {
        let mut packed = self.packs().spans_of(hash);
        if let Some(copy) = packed.find_map(|span| self.packs().checked(span, hash)) {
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
