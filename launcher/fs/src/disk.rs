//! Access to a tree that an agent shaped: no link is followed and no special file is opened.
//!
//! Paths here are absolute byte strings, and may be longer than `PATH_MAX`.

use std::borrow::Cow;
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io;
use std::io::Read;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use gix::bstr::ByteSlice;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RawDir, ResolveFlags};
use rustix::io::Errno;

use crate::meta::Meta;
pub use crate::paths::beneath;

/// A cursor keeps one folder open for about this many bytes of path. It exceeds `NAME_MAX`.
const STRIDE: usize = 512;

/// A folder's path as it is on record, and as it is now. The last of the list holds.
/// It has no lock, which a forked child could find taken.
struct Move {
    from: Vec<u8>,
    to: Vec<u8>,
    next: OnceLock<Box<Move>>,
}

static MOVES: OnceLock<Box<Move>> = OnceLock::new();

fn last_move() -> Option<&'static Move> {
    std::iter::successors(MOVES.get(), |it| it.next.get()).last().map(|it| &**it)
}

/// From now on, in this process, a path beneath `from` stands for the same one beneath `to`.
///
/// It is for a process that works on one session's records, after that session's worktree was renamed.
pub fn follow_move(from: &[u8], to: &[u8]) {
    let last = last_move();
    if last.map_or(from != to, |last| last.from != from || last.to != to) {
        let next = Move { from: from.into(), to: to.into(), next: OnceLock::new() };
        let _ = last.map_or(&MOVES, |last| &last.next).set(next.into());
    }
}

/// Where a path on record is now.
pub fn moved(path: &[u8]) -> Cow<'_, [u8]> {
    match last_move().and_then(|it| Some((beneath(&it.from, path)?, &it.to))) {
        Some((b"", to)) => to.clone().into(),
        Some((rest, to)) => join(to, rest).into(),
        None => path.into(),
    }
}

/// Opens folders one after another, at a cost that does not grow with their depth.
#[derive(Default)]
pub struct Cursor {
    path: Vec<u8>,
    /// Open ancestors of `path`, each with the offset at which the rest of the path begins.
    anchors: Vec<(usize, OwnedFd)>,
}

impl Cursor {
    /// Opens a folder to list it.
    pub fn list(&mut self, path: &[u8]) -> io::Result<OwnedFd> {
        self.open(&moved(path), OFlags::RDONLY)
    }

    /// Opens a folder to reach what is in it.
    pub fn enter(&mut self, path: &[u8]) -> io::Result<OwnedFd> {
        self.open(&moved(path), OFlags::PATH)
    }

    /// The folder that holds `path`, and its name there.
    pub fn parent_of<'p>(&mut self, path: &'p [u8]) -> io::Result<(OwnedFd, &'p [u8])> {
        let (dir, name) = split(path);
        Ok((self.enter(dir)?, name))
    }

    fn open(&mut self, path: &[u8], access: OFlags) -> io::Result<OwnedFd> {
        while self.anchors.last().is_some_and(|(rest, _)| !path.starts_with(&self.path[..*rest])) {
            self.anchors.pop();
        }
        path.clone_into(&mut self.path);
        loop {
            let (start, from) = self.anchors.last().map_or((0, CWD), |(rest, fd)| (*rest, fd.as_fd()));
            let rest = &path[start..];
            if rest.len() <= STRIDE {
                return open_dir(from, rest, access);
            }
            let cut = rest[..STRIDE].rfind_byte(b'/').ok_or(Errno::NAMETOOLONG)?;
            let anchor = open_dir(from, &rest[..cut], OFlags::PATH)?;
            self.anchors.push((start + cut + 1, anchor));
        }
    }
}

fn open_dir(from: BorrowedFd, path: &[u8], access: OFlags) -> io::Result<OwnedFd> {
    let flags = access | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(from, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

pub fn parent_of(path: &[u8]) -> io::Result<(OwnedFd, &[u8])> {
    Cursor::default().parent_of(path)
}

pub fn stat(dir: impl AsFd, name: impl rustix::path::Arg) -> io::Result<Meta> {
    Ok(Meta::from(&rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?))
}

/// The same for what a link leads to, in one call.
pub fn stat_target(path: &Path) -> io::Result<Meta> {
    Ok(Meta::from(&rustix::fs::stat(path)?))
}

/// The names in a folder, sorted, with their types.
pub fn names(dir: BorrowedFd) -> io::Result<Vec<(CString, FileType)>> {
    let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
    let mut listing = RawDir::new(dir, &mut buffer);
    let mut names = Vec::new();
    while let Some(entry) = listing.next() {
        let entry = entry?;
        let name = entry.file_name();
        let kind = match entry.file_type() {
            _ if name == c"." || name == c".." => continue,
            FileType::Unknown => match present(stat(dir, name))? {
                Some(meta) => meta.kind(),
                None => continue,
            },
            kind => kind,
        };
        names.push((name.to_owned(), kind));
    }
    names.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Ok(names)
}

/// Opens what was just seen to be a regular file. If it was swapped since, this neither blocks nor reads.
pub fn open_seen(dir: impl AsFd, name: impl rustix::path::Arg + Copy) -> io::Result<(File, Meta)> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let open = |flags| rustix::fs::openat(&dir, name, flags, Mode::empty());
    // Reading a fresh checkout would otherwise write every inode. Only a file's owner may ask for that.
    let fd = open(flags | OFlags::NOATIME).or_else(|_| open(flags))?;
    let meta = regular(Meta::from(&rustix::fs::fstat(&fd)?))?;
    Ok((fd.into(), meta))
}

pub fn open(path: &[u8]) -> io::Result<(File, Meta)> {
    parent_of(path).and_then(|(dir, name)| open_in(dir, name))
}

/// Opens a regular file, and nothing else.
pub fn open_in(dir: impl AsFd, name: impl rustix::path::Arg + Copy) -> io::Result<(File, Meta)> {
    regular(stat(&dir, name)?)?;
    open_seen(dir, name)
}

/// The content of a regular file of at most `limit` bytes.
pub fn read(path: &[u8], limit: u64) -> io::Result<Vec<u8>> {
    read_opened(open(path)?, limit)
}

pub fn read_opened((file, meta): (File, Meta), limit: u64) -> io::Result<Vec<u8>> {
    if meta.size > limit {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("larger than {limit} bytes")));
    }
    let mut content = Vec::with_capacity(meta.size as usize);
    file.take(meta.size).read_to_end(&mut content)?;
    Ok(content)
}

fn regular(meta: Meta) -> io::Result<Meta> {
    if meta.is_file() { Ok(meta) } else { Err(io::Error::other("not a regular file")) }
}

/// Tells "it is not there" from other failures.
pub fn present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn push(path: &mut Vec<u8>, name: &[u8]) {
    if path.last().is_some_and(|last| *last != b'/') {
        path.push(b'/');
    }
    path.extend_from_slice(name);
}

pub fn join(dir: &[u8], name: impl AsRef<[u8]>) -> Vec<u8> {
    let mut path = dir.to_vec();
    push(&mut path, name.as_ref());
    path
}

/// A path's folder and last name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.rfind_byte(b'/').map_or((b"/", path), |cut| (&path[..cut.max(1)], &path[cut + 1..]))
}

/// Where `target`, as written in a file of `dir`, leads.
///
/// `None` if a `..` follows a name: that name could be a link, and the text alone would mislead.
pub fn resolve(dir: &[u8], target: &[u8]) -> Option<Vec<u8>> {
    let mut path = PathBuf::from(as_path(dir));
    let mut descended = false;
    for component in as_path(target).components() {
        match component {
            Component::ParentDir if descended => return None,
            Component::ParentDir => _ = path.pop(),
            Component::CurDir => {}
            _ => {
                descended = true;
                path.push(component);
            }
        }
    }
    Some(bytes(&path).to_vec())
}
