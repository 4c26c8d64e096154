//! Where a path really leads, and what it lies in.

use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use agent_shim_policy::normalize;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

/// The kernel's own limit for one lookup.
pub const MOST_LINKS: usize = 40;

/// A path as a person typed it in `cwd`, with `~` for `home`.
pub fn typed(path: impl AsRef<Path>, cwd: &Path, home: &Path) -> PathBuf {
    path.as_ref().strip_prefix("~").map_or_else(|_| cwd.join(&path), |rest| home.join(rest))
}

/// An absolute path with its links resolved, whether or not it exists.
pub fn real(path: &Path) -> PathBuf {
    through_links(path).unwrap_or_else(|| normalize(path))
}

/// Like [`real`], but `None` in the usual case of no link, which takes one system call to see.
pub fn through_links(path: &Path) -> Option<PathBuf> {
    let opened = openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    if !matches!(opened, Err(Errno::LOOP | Errno::NOSYS)) {
        return None;
    }
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let (existing, resolved) =
            path.ancestors().find_map(|part| Some((part, part.canonicalize().ok()?)))?;
        let mut missing = path.strip_prefix(existing).ok()?.iter();
        let Some(name) = missing.next() else { return Some(resolved) };
        // A write through a dangling link creates its target.
        match fs::read_link(resolved.join(name)) {
            Ok(target) => path = resolved.join(target).iter().chain(missing).collect(),
            Err(_) => return Some(normalize(&resolved.join(name).join(missing.as_path()))),
        }
    }
    None
}

/// Resolves the links above a path, and leaves the path itself as it is.
pub fn in_real_folder(path: &Path) -> PathBuf {
    path.parent()
        .zip(path.file_name())
        .map_or_else(|| path.to_owned(), |(folder, name)| real(folder).join(name))
}

pub fn lies_in(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| is_within(path, folder))
}

/// `Path::starts_with` for normal paths, at a fraction of its cost.
pub fn is_within(path: &Path, folder: &Path) -> bool {
    beneath(folder.as_os_str().as_encoded_bytes(), path.as_os_str().as_encoded_bytes()).is_some()
}

/// The rest of `path` if it is `folder` or lies in it.
pub fn beneath<'p>(folder: &[u8], path: &'p [u8]) -> Option<&'p [u8]> {
    let rest = path.strip_prefix(folder)?;
    if rest.is_empty() || folder == b"/" { Some(rest) } else { rest.strip_prefix(b"/") }
}

/// A path that leads to an open file, whatever has become of its name.
pub fn to_open(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}
