//! Reading a policy or a manifest from disk.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::de::IgnoredAny;

use crate::{Error, SCOPE_FILE, yaml};

const MAX_BYTES: u64 = 1 << 20;

/// The text of one policy or manifest, with the name that messages give it.
#[derive(Debug, Clone)]
pub struct Document {
    pub name: String,
    pub text: String,
}

impl Document {
    /// Reads a file of the operator's, which may be a link.
    pub fn read(path: &Path) -> Result<Option<Self>, Error> {
        Self::open(path, 0)
    }

    /// Reads a file that an agent could have shaped, so a link is refused.
    pub fn read_untrusted(path: &Path) -> Result<Option<Self>, Error> {
        Self::open(path, libc::O_NOFOLLOW)
    }

    /// Whether this is meant as a scope manifest rather than a policy.
    pub fn is_manifest(&self) -> bool {
        let keys = yaml::parse::<BTreeMap<String, IgnoredAny>>(&self.text).unwrap_or_default();
        self.name.ends_with(SCOPE_FILE) || keys.contains_key("write") || keys.contains_key("task")
    }

    fn open(path: &Path, flags: i32) -> Result<Option<Self>, Error> {
        let name = path.display().to_string();
        let fail = |message| Error { file: name.clone(), line: None, message };
        // Without O_NONBLOCK a FIFO would hang the launch.
        match File::options().read(true).custom_flags(flags | libc::O_NONBLOCK).open(path).and_then(text_of) {
            Ok(text) => Ok(Some(Self { name, text })),
            Err(_) if path.is_symlink() && (flags != 0 || !path.exists()) => {
                Err(fail("is a link that cannot be followed; put the file itself here".into()))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => match misnamed(path) {
                Some(found) => Err(fail(format!("not found, but `{found}` is beside it; rename that file"))),
                None => Ok(None),
            },
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err(fail("is not UTF-8 text; save it as UTF-8".into()))
            }
            Err(error) => {
                Err(fail(format!("cannot be read: {error}; make it a readable file of at most 1 MiB")))
            }
        }
    }
}

fn text_of(file: File) -> io::Result<String> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    if metadata.len() > MAX_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    io::read_to_string(file.take(MAX_BYTES))
}

/// A neighbour that differs only in case or by `.yml`: its rules would otherwise be dropped in silence.
pub fn misnamed(path: &Path) -> Option<String> {
    let wanted = path.file_name()?.to_str()?;
    let short = wanted.replace(".yaml", ".yml");
    fs::read_dir(path.parent()?).ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).find(
        |name| name != wanted && (name.eq_ignore_ascii_case(wanted) || name.eq_ignore_ascii_case(&short)),
    )
}
