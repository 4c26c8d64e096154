//! Small operations on files that several parts need.

use std::fs::{DirBuilder, Permissions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::{fs, io};

use rustix::fs::CWD;

use crate::disk;

/// Makes a folder and those above it, closed to other users.
pub fn make_private(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// What can be listed of a folder, which need not exist.
pub fn entries(dir: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten()
}

/// A regular file of at most `limit` bytes, which an agent could have swapped for a link or a FIFO.
pub fn read_untrusted(path: &Path, limit: u64) -> Option<Vec<u8>> {
    disk::open_in(CWD, path).and_then(|opened| disk::read_opened(opened, limit)).ok()
}

pub fn is_compiled(program: &Path) -> bool {
    let mut start = [0; 4];
    let read = fs::File::open(program).and_then(|mut file| io::Read::read_exact(&mut file, &mut start));
    read.is_ok() && start == *b"\x7fELF"
}

pub fn is_program(path: &Path) -> bool {
    fs::metadata(path)
        .is_ok_and(|found| found.is_file() && found.len() > 0 && found.permissions().mode() & 0o111 != 0)
}

/// Whether the target of a secret link may be hidden too. A project can hold such a link, and must not
/// take a hook's program or an agent's settings away with it.
pub fn may_be_secret(path: &Path) -> bool {
    let is_data = |ending: &std::ffi::OsStr| {
        ["env", "key", "local", "pem", "txt", "vars"].iter().any(|it| ending == *it)
    };
    let is_dotenv = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"));
    path.is_file()
        && !is_program(path)
        && (is_dotenv || path.extension().is_none_or(is_data))
        && !path.starts_with("/etc")
}

/// A reader sees the old file or the new one, never a part, after a power cut too.
pub fn replace(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    new.write_all(content)?;
    new.as_file().set_permissions(Permissions::from_mode(mode))?;
    new.as_file().sync_all()?;
    Ok(new.into_temp_path().persist(path)?)
}
