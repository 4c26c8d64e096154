//! Where the operator's and the shim's files are.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use agent_shim_policy::{POLICY_FILE, normalize};
use anyhow::{Context, Result};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use crate::agents::real::is_program;

/// The kernel's own limit for one lookup.
pub const MOST_LINKS: usize = 40;

/// Every path is absolute and free of links.
#[derive(Debug, Clone)]
pub struct Dirs {
    pub home: PathBuf,
    /// Holds the operator's policy.
    pub config: PathBuf,
    /// Holds the trail and the snapshots. Nothing inside the wall can read it.
    pub state: PathBuf,
    /// Holds the toolchain caches of each project.
    pub cache: PathBuf,
    /// Holds the shims.
    pub bin: PathBuf,
}

impl Dirs {
    pub fn find() -> Result<Self> {
        let home = env::home_dir().filter(|home| home.is_absolute());
        let home = real(&home.context("HOME is not a full path; set it to your home folder")?);
        let ours =
            |variable, usual| real(&from_variable(variable).unwrap_or(home.join(usual)).join("agent-shim"));
        Ok(Self {
            config: ours("XDG_CONFIG_HOME", ".config"),
            state: ours("XDG_STATE_HOME", ".local/state"),
            cache: ours("XDG_CACHE_HOME", ".cache"),
            bin: real(&home.join(".local/bin")),
            home,
        })
    }

    pub fn policy(&self) -> PathBuf {
        self.config.join(POLICY_FILE)
    }
}

pub fn current() -> Result<PathBuf> {
    env::current_dir().context("the current folder is gone; change to one that exists")
}

/// The value of a variable, if it is a full path.
pub fn from_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// The folders on PATH that are full paths.
pub fn search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter(|dir| dir.is_absolute()).collect()
}

/// The programs of this name on PATH, in order.
pub fn programs_named(name: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    search_path().into_iter().map(move |folder| folder.join(&name)).filter(|path| is_program(path))
}

/// A path as a person typed it in `cwd`, with `~` for `home`.
pub fn typed(path: impl AsRef<Path>, cwd: &Path, home: &Path) -> PathBuf {
    path.as_ref().strip_prefix("~").map_or_else(|_| cwd.join(&path), |rest| home.join(rest))
}

/// Makes a folder and those above it, closed to other users.
pub fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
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
