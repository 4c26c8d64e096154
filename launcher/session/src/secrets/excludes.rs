//! The session's `core.excludesFile`: the operator's, and the sealed files, so that `git add -A` commits no
//! stand-in and `git stash -u` does not fail on a mount.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use agent_shim_fs::git::{Repo, Settings, config};
use agent_shim_fs::{disk, files};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

const NAME: &str = "git-excludes";
const END_OF_OPERATORS: &str = "\n# agent-shim adds what follows.";

/// `names` are ignored in every folder.
pub fn create(
    repo: &Repo,
    home: &Path,
    tmp: &Path,
    paths: &[PathBuf],
    names: &[&OsStr],
) -> io::Result<PathBuf> {
    let settings = Settings::read(disk::bytes(&repo.worktree), repo.git_dirs());
    let anywhere = names.iter().flat_map(|name| line("**/", name)).collect();
    let text =
        [settings.operator_excludes, END_OF_OPERATORS.into(), lines(paths.iter(), home), anywhere].concat();
    fs::write(tmp.join(NAME), text).map(|()| tmp.join(NAME))
}

pub fn exists(tmp: &Path) -> bool {
    tmp.join(NAME).exists()
}

/// Puts this in place of the operator's part.
pub fn renew(tmp: &Path, operators: &[u8]) -> io::Result<()> {
    let old = disk::read(disk::bytes(&tmp.join(NAME)), config::SIZE_LIMIT)?;
    let end = old.windows(END_OF_OPERATORS.len()).rposition(|it| it == END_OF_OPERATORS.as_bytes());
    match end.filter(|end| old[..*end] != *operators) {
        Some(end) => files::replace(&tmp.join(NAME), &[operators, &old[end..]].concat(), 0o600),
        None => Ok(()),
    }
}

/// The session can write there, so nothing but a plain file with one name is added to.
pub fn add<'p>(home: &Path, tmp: &Path, hidden: impl Iterator<Item = &'p PathBuf>) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut file = File::from(openat2(CWD, tmp.join(NAME), flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?);
    match file.metadata()? {
        found if found.is_file() && found.nlink() == 1 => file.write_all(&lines(hidden, home)),
        _ => Err(io::ErrorKind::InvalidInput.into()),
    }
}

fn lines<'p>(paths: impl Iterator<Item = &'p PathBuf>, home: &Path) -> Vec<u8> {
    let mut roots = HashMap::new();
    let anchored = |path: &'p PathBuf| {
        // Most folders are no repository, and share the answer for the one above.
        let dir = path.parent().unwrap_or(path);
        let start = dir.parent().filter(|_| dir.join(".git").symlink_metadata().is_err()).unwrap_or(dir);
        let repo =
            roots.entry(start).or_insert_with(|| Some(Repo::discover(start, home)).filter(Repo::is_found));
        // Outside any, the session may begin one in any folder above the file.
        let (start, root) = repo.as_ref().map_or(("**/", dir), |repo| ("/", &repo.worktree));
        line(start, path.strip_prefix(root).unwrap_or(path).as_os_str())
    };
    paths.flat_map(anchored).collect()
}

fn line(start: &str, name: &OsStr) -> Vec<u8> {
    pattern(&format!("\n{start}"), name)
}

/// One of git's that matches this name and no other.
pub fn pattern(start: &str, name: &OsStr) -> Vec<u8> {
    let mut text = Vec::from(start);
    for byte in name.as_bytes() {
        match byte {
            b'\n' => text.push(b'?'),
            b'*' | b'?' | b'[' | b'\\' | b' ' => text.extend([b'\\', *byte]),
            _ => text.push(*byte),
        }
    }
    text
}
