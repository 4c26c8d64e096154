//! What one path holds. No link is followed on the way to it, since a session may have shaped its folder.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use agent_shim_fs::disk;
use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, RenameFlags, openat, readlinkat, renameat, renameat_with, symlinkat,
    unlinkat,
};
use serde::{Deserialize, Serialize};

const MAX_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Absent,
    File {
        content: Vec<u8>,
        mode: u32,
    },
    Link(Vec<u8>),
    Dir,
    /// Special, unreadable or too large.
    Other,
}

impl State {
    pub fn read(path: &Path) -> Self {
        let Ok((dir, name)) = disk::parent_of(disk::bytes(path)) else { return Self::Absent };
        match disk::stat(&dir, name).map(|meta| meta.kind()) {
            Err(_) => Self::Absent,
            Ok(FileType::Directory) => Self::Dir,
            Ok(FileType::Symlink) => {
                readlinkat(dir, name, Vec::new()).map_or(Self::Other, |to| Self::Link(to.into()))
            }
            Ok(_) => disk::open_in(dir, name).map_or(Self::Other, |(file, _)| Self::of(&file)),
        }
    }

    pub fn of(file: &File) -> Self {
        let Some(found) = file.metadata().ok().filter(|found| found.len() <= MAX_BYTES) else {
            return Self::Other;
        };
        let mut content = vec![0; found.len() as usize];
        let Ok(read) = file.read_at(&mut content, 0) else { return Self::Other };
        content.truncate(read);
        Self::File { content, mode: found.permissions().mode() & 0o777 }
    }

    /// Empty if there is no file, and `None` if something else is there.
    pub fn text(&self) -> Option<&[u8]> {
        match self {
            Self::Absent => Some(&[]),
            Self::File { content, .. } => Some(content),
            _ => None,
        }
    }

    pub fn mode(&self) -> Option<u32> {
        if let Self::File { mode, .. } = self { Some(*mode) } else { None }
    }

    pub fn with_text(&self, content: Vec<u8>) -> Self {
        Self::File { content, mode: self.mode().unwrap_or(0o600) }
    }

    /// Puts it there in one step. Whoever has the old file open keeps that.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        self.put(path, |dir, draft, name| Ok(renameat(dir, draft, dir, name)?))
    }

    /// The same, and returns what was there at that moment if the file system can tell.
    pub fn exchange(&self, path: &Path) -> io::Result<Option<Self>> {
        let mut old = None;
        self.put(path, |dir, draft, name| {
            if renameat_with(dir, draft, dir, name, RenameFlags::EXCHANGE).is_err() {
                return Ok(renameat(dir, draft, dir, name)?);
            }
            old = Some(Self::read(&path.with_file_name(draft)));
            let _ = unlinkat(dir, draft, AtFlags::empty());
            Ok(())
        })?;
        Ok(old)
    }

    fn put(
        &self,
        path: &Path,
        rename: impl FnOnce(&OwnedFd, &str, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let (dir, name) = disk::parent_of(disk::bytes(path))?;
        // Git runs no file with this ending, and the sweep takes it for one of git's.
        let draft = format!(".agent-shim-{:x}.sample", agent_shim_sys::random::number()?);
        let made = match self {
            Self::Absent => {
                return disk::present(unlinkat(dir, name, AtFlags::empty()).map_err(Into::into)).map(drop);
            }
            Self::File { content, mode } => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(openat(&dir, &draft, flags, Mode::RUSR)?);
                file.write_all(content).and_then(|()| file.set_permissions(Permissions::from_mode(*mode)))
            }
            Self::Link(target) => Ok(symlinkat(&target[..], &dir, &draft)?),
            Self::Dir | Self::Other => {
                return Err(io::Error::other("it is no file or link that can be kept"));
            }
        };
        made.and_then(|()| rename(&dir, &draft, name))
            .inspect_err(|_| _ = unlinkat(&dir, &draft, AtFlags::empty()))
    }
}

/// Changes the file itself, so that the seals of running sessions stay on it.
pub fn write_in_place(path: &Path, content: &[u8]) -> io::Result<()> {
    let (dir, name) = disk::parent_of(disk::bytes(path))?;
    let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(openat(dir, name, flags, Mode::empty())?);
    // Until it is cut, a reader finds empty lines where the old text went on.
    let mut padded = content.to_vec();
    padded.resize(content.len().max(file.metadata()?.len().min(MAX_BYTES) as usize), b'\n');
    file.write_all_at(&padded, 0)?;
    file.set_len(content.len() as u64)
}

/// Runs `work` under git's lock on a file. `None` if another has that.
pub fn with_git_lock<T>(path: &Path, work: impl FnOnce() -> T) -> Option<T> {
    let (dir, name) = disk::parent_of(disk::bytes(path)).ok()?;
    let lock = [name, b".lock"].concat();
    openat(&dir, &lock[..], OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, Mode::RUSR).ok()?;
    let result = work();
    let _ = unlinkat(&dir, &lock[..], AtFlags::empty());
    Some(result)
}
