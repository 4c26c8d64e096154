//! What the kernel saw a session do. Paths are bytes, as they are to the kernel.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Write<'a> {
    /// The executable's path. Empty if it is not known.
    #[serde(with = "serde_bytes")]
    pub program: &'a [u8],
    pub action: Action,
    /// What was acted on. For `Link` the existing name, and for `Symlink` the link.
    pub first: Name<'a>,
    /// The new name for `Rename`, `Exchange` and `Link`, and the link's text for `Symlink`.
    pub second: Name<'a>,
    /// The file's modification time after the call, in nanoseconds, if the call had a descriptor for it.
    pub modified: Option<i64>,
    /// Why the call was refused, or 0 if it succeeded.
    pub errno: u16,
}

/// A file as a syscall named it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Name<'a> {
    /// An absolute path from the kernel's own objects, with no link in it.
    #[serde(with = "serde_bytes")]
    pub base: &'a [u8],
    /// The caller's text, which leads on from `base` and may hold links and `..`. Empty if `base` is all.
    #[serde(with = "serde_bytes")]
    pub rest: &'a [u8],
    /// Whether the call follows a link in the last component.
    pub follows: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// Opened for writing, which by itself changes nothing.
    Open,
    Create,
    Truncate {
        length: u64,
    },
    Rename,
    Exchange,
    Link,
    Symlink,
    Unlink,
    Mkdir,
    Rmdir,
    Chmod {
        mode: u32,
    },
    /// Times set through a descriptor that is still at the start of its file, as `touch` does.
    Touch,
    SetTimes,
    /// Owner, extended attributes or inode flags.
    SetAttributes,
    /// Opened for reading, where that failed or a seal may have covered the file. Any may be left out.
    Read,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Exec<'a> {
    /// The executable's path: for a script, the interpreter's.
    #[serde(with = "serde_bytes")]
    pub program: &'a [u8],
    /// The script, as the caller named it.
    pub script: Option<Name<'a>>,
    /// The arguments that `program` got, each ended by a NUL. Only the first 8 KiB are here.
    #[serde(with = "serde_bytes")]
    pub arguments: &'a [u8],
}
