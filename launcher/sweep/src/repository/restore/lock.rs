//! Changing a file the way git does: by way of `NAME.lock`, which nobody else may hold. No link is followed.

use std::fs::File;
use std::io;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use agent_shim_fs::disk;
use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, renameat, unlinkat};
use rustix::io::Errno;

const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_DEPTH: usize = 64;

pub struct Lock {
    dir: OwnedFd,
    name: Vec<u8>,
    pub file: File,
    is_held: bool,
}

impl Lock {
    /// Makes the folders above `path` if need be.
    pub fn take(path: &[u8]) -> io::Result<Self> {
        let (dir, name) = disk::split(path);
        let (dir, deadline) = (make_dir(dir)?, Instant::now() + TIMEOUT);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        loop {
            match openat(&dir, lock_name(name), flags, Mode::from_raw_mode(0o666)) {
                Ok(file) => return Ok(Self { dir, name: name.to_vec(), file: file.into(), is_held: true }),
                Err(Errno::EXIST) if Instant::now() < deadline => std::thread::sleep(TIMEOUT / 50),
                Err(Errno::EXIST) => {
                    let path = disk::as_path(path).display();
                    return Err(io::Error::other(format!(
                        "{path}.lock exists; remove it if no git is running"
                    )));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// What the file holds, if it is a regular one.
    pub fn read(&self) -> Option<Vec<u8>> {
        disk::open_in(&self.dir, &self.name[..])
            .and_then(|file| disk::read_opened(file, u32::MAX.into()))
            .ok()
    }

    pub fn write(mut self, content: &[u8]) -> io::Result<()> {
        self.file.write_all(content)?;
        self.commit()
    }

    pub fn commit(mut self) -> io::Result<()> {
        // Git leaves the folder of refs that it has deleted or packed.
        let _ = remove_if_only_dirs(&self.dir, &self.name, MAX_DEPTH);
        renameat(&self.dir, lock_name(&self.name), &self.dir, &self.name[..])?;
        self.is_held = false;
        Ok(())
    }

    pub fn remove(self) -> io::Result<()> {
        match unlinkat(&self.dir, &self.name[..], AtFlags::empty()) {
            Err(Errno::NOENT | Errno::ISDIR) => Ok(()),
            removed => Ok(removed?),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if self.is_held {
            let _ = unlinkat(&self.dir, lock_name(&self.name), AtFlags::empty());
        }
    }
}

fn remove_if_only_dirs(parent: &OwnedFd, name: &[u8], depth: usize) -> io::Result<()> {
    let dir = openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    for (inner, _) in disk::names(dir.as_fd())?.iter().filter(|_| depth > 0) {
        remove_if_only_dirs(&dir, inner.to_bytes(), depth - 1)?;
    }
    Ok(unlinkat(parent, name, AtFlags::REMOVEDIR)?)
}

fn lock_name(name: &[u8]) -> Vec<u8> {
    [name, b".lock"].concat()
}

pub fn make_dir(path: &[u8]) -> io::Result<OwnedFd> {
    if let Some(dir) = disk::present(disk::Cursor::default().enter(path))? {
        return Ok(dir);
    }
    let (parent, name) = disk::split(path);
    match mkdirat(make_dir(parent)?, name, Mode::from_raw_mode(0o777)) {
        Ok(()) | Err(Errno::EXIST) => disk::Cursor::default().enter(path),
        Err(error) => Err(error.into()),
    }
}

/// Removes the folders above `path` that are empty, up to `top`.
pub fn remove_empty_dirs(path: &[u8], top: &[u8]) {
    let remove = |dir: &[u8]| {
        disk::parent_of(dir).is_ok_and(|(parent, name)| unlinkat(parent, name, AtFlags::REMOVEDIR).is_ok())
    };
    let mut dir = disk::split(path).0;
    while dir.len() > top.len() && remove(dir) {
        dir = disk::split(dir).0;
    }
}
