//! The folder, out of the agent's reach, that keeps contents by their BLAKE3 hash.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::disk;
use super::node::Hash;

/// The parts of the state folder that the sweep owns.
#[derive(Clone, Copy, PartialEq)]
pub enum Shelf {
    /// The snapshot of each session that has not been closed.
    Snapshots,
    Contents,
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
    crate::dirs::make_private(path.parent().unwrap_or(path))?;
    make()
}

/// Puts a whole file in place, or nothing.
pub fn replace(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let partial = path.with_extension(format!("partial-{}", rustix::thread::gettid().as_raw_nonzero()));
    let mut file = create(&partial, File::options().create(true).truncate(true))?;
    let placed = fill(&mut file).and_then(|()| fs::rename(&partial, path));
    placed.inspect_err(|_| _ = fs::remove_file(&partial))
}

/// The store. While one is open, nothing is pruned.
pub struct Store {
    pub state: PathBuf,
    /// The lock. It also lists, as 8-byte numbers, how much each use has added since the last pruning.
    pub(super) ledger: File,
}

impl Store {
    pub fn open(state: &Path) -> io::Result<Self> {
        let ledger =
            create(&state.join("store/ledger"), File::options().read(true).append(true).create(true))?;
        ledger.lock_shared()?;
        Ok(Self { state: state.to_owned(), ledger })
    }

    pub fn path(&self, shelf: Shelf, name: &str) -> PathBuf {
        shelf.path(&self.state).join(name)
    }

    pub(super) fn content_path(&self, hash: &Hash) -> PathBuf {
        let hex = blake3::Hash::from_bytes(*hash).to_hex();
        self.path(Shelf::Contents, &hex[..2]).join(&hex[2..])
    }

    pub fn note_growth(&self, bytes: u64) -> io::Result<()> {
        (&self.ledger).write_all(&bytes.to_le_bytes())
    }

    pub fn holds(&self, hash: &Hash, size: u64) -> bool {
        fs::metadata(self.content_path(hash)).is_ok_and(|found| found.len() == size)
    }

    /// Keeps `content`, and says whether it was new.
    pub fn put(&self, hash: &Hash, content: &[u8]) -> io::Result<bool> {
        let path = self.content_path(hash);
        // Written in place, since a rename for each file would double the cost of a first launch.
        match create(&path, File::options().create_new(true)) {
            Ok(mut file) => file.write_all(content).inspect_err(|_| _ = fs::remove_file(&path))?,
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            Err(_) if self.holds(hash, content.len() as u64) => return Ok(false),
            Err(_) => replace(&path, |file| file.write_all(content))?,
        }
        Ok(true)
    }

    /// Keeps a large file, as a reflink where the file system can, if it is `still` what was hashed.
    pub fn put_file(
        &self,
        hash: &Hash,
        mut source: &File,
        size: u64,
        still: impl Fn() -> bool,
    ) -> io::Result<bool> {
        if self.holds(hash, size) {
            return Ok(false);
        }
        replace(&self.content_path(hash), |copy| {
            source.rewind()?;
            io::copy(&mut source.take(size), copy)?;
            if still() { Ok(()) } else { Err(io::Error::other("it changed while it was copied")) }
        })?;
        Ok(true)
    }

    /// Opens kept content, after checking it against its hash.
    pub fn checked(&self, hash: &Hash) -> io::Result<File> {
        let path = self.content_path(hash);
        if let Some(mut file) = disk::present(File::open(&path))? {
            if blake3::Hasher::new().update_reader(&file)?.finalize() == *hash {
                file.rewind()?;
                return Ok(file);
            }
            fs::remove_file(path)?;
        }
        // The caches claim that it is kept. Without them the next launch keeps it afresh.
        disk::present(fs::remove_dir_all(Shelf::Latest.path(&self.state)))?;
        Err(io::Error::other("its kept copy is damaged or gone"))
    }

    pub fn read(&self, hash: &Hash) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        self.checked(hash)?.read_to_end(&mut content)?;
        Ok(content)
    }
}
