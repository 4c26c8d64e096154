//! Git's files, read without running git, following a link or opening a special file.

pub mod config;
pub mod history;
pub mod index;
mod objects;

use gix::bstr::ByteSlice;

use super::disk;
use super::place::Nested;
use index::Tracked;

const POINTER_LIMIT: u64 = 8192;

/// Where the pointer file at `path` leads.
pub fn pointer_target(path: &[u8]) -> Option<Vec<u8>> {
    let (folder, name) = disk::split(path);
    let text = disk::read(path, POINTER_LIMIT).ok()?;
    let target = if name == b".git" { text.strip_prefix(b"gitdir: ")? } else { &text };
    disk::resolve(folder, target.trim_end_with(|last| matches!(last, '\n' | '\r')))
}

/// The kind and the index of the repository whose worktree is `folder`.
pub fn nested(folder: &[u8], has_pointer: bool) -> Option<(Nested, Tracked)> {
    let dot_git = disk::join(folder, ".git");
    let git_dir = if has_pointer { pointer_target(&dot_git)? } else { dot_git };
    let common_dir = pointer_target(&disk::join(&git_dir, "commondir"));
    let config =
        disk::read(&disk::join(common_dir.as_ref().unwrap_or(&git_dir), "config"), config::SIZE_LIMIT);
    let hash = config::object_hash(config.ok().and_then(|text| config::parse(&text)).as_ref());
    let kind = if common_dir.is_some() { Nested::Worktree } else { Nested::Repository };
    Some((kind, Tracked::read(&git_dir, hash).ok()?))
}
