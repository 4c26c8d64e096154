//! What `/proc` says of a process.

use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::{fs, io};

/// `/proc` gives times in hundredths of a second, whatever the kernel's own tick.
pub const NANOSECONDS_PER_TICK: u64 = 10_000_000;

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    pub fn all() -> io::Result<Vec<Self>> {
        Ok(fs::read_dir("/proc")?
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Self))
            .collect())
    }

    pub fn path(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    pub fn read(self, name: &str) -> Option<Vec<u8>> {
        fs::read(self.path(name)).ok()
    }

    /// A process chooses its own name, which need not be UTF-8.
    pub fn text(self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&self.read(name)?).into_owned())
    }

    /// Where `exe` or `cwd` leads, even if an update has since replaced it.
    pub fn link(self, name: &str) -> Option<Vec<u8>> {
        let target = fs::read_link(self.path(name)).ok()?.into_os_string().into_vec();
        Some(target.strip_suffix(b" (deleted)").unwrap_or(&target).to_vec())
    }

    /// The real and the effective user.
    pub fn uids(self) -> Option<[u32; 2]> {
        let status = self.text("status")?;
        let mut uids = field(&status, "Uid")?.split('\t').map(|uid| uid.parse().ok());
        Some([uids.next()??, uids.next()??])
    }

    /// Its parent, and the ticks from boot to its fork.
    pub fn parent_and_start(self) -> Option<(Self, u64)> {
        let stat = self.text("stat")?;
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        Some((Self(fields.nth(1)?.parse().ok()?), fields.nth(17)?.parse().ok()?))
    }
}

/// The value on a `name: value` line.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
}
