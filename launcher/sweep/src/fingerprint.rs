//! What a governing file was, in few enough words to keep in the trail.

use std::path::Path;

use agent_shim_fs::disk::Cursor;
use agent_shim_fs::git::config;
use agent_shim_fs::{disk, git};
use agent_shim_policy::{Exemption, Upkeep};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use crate::need::MAX_JUDGED;
use crate::node::{Content, Node};
use crate::{need, upkeep};

const ABSENT: &str = "absent";
const PROGRAM: &str = "program";
const UNSEEN: &str = "unseen";
const UNTRACKED: &str = "untracked in ";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint(pub String);

/// The part of a file that governs, if only a part does. An empty part is as good as no file.
pub fn governing_part(
    upkeep: &[&Upkeep],
    path: &[u8],
    content: &[u8],
    is_git_config: bool,
) -> Option<Vec<u8>> {
    if !is_git_config {
        return upkeep::governing_part(upkeep, disk::as_path(path), content);
    }
    let lines =
        config::risky_settings(content)?.into_iter().map(|(key, value)| format!("{key} = {value:?}\n"));
    Some(lines.collect::<String>().into_bytes())
}

impl Fingerprint {
    pub fn absent() -> Self {
        Self(ABSENT.into())
    }

    /// Of a folder whose changes are not known. Nothing short of its removal shows that they are gone.
    pub fn unseen() -> Self {
        Self(UNSEEN.into())
    }

    /// Of a file that the index of `worktree` did not list.
    pub(super) fn untracked(worktree: &[u8]) -> Self {
        Self(format!("{UNTRACKED}{}", worktree.len()))
    }

    /// For a file whose worktree has a new path.
    pub fn moved(self, from: &Path, to: &Path) -> Self {
        let length = self.0.strip_prefix(UNTRACKED).and_then(|length| length.parse::<usize>().ok());
        let length = length.and_then(|length| length.checked_sub(from.as_os_str().len()));
        length.map_or(self, |rest| Self(format!("{UNTRACKED}{}", to.as_os_str().len() + rest)))
    }

    pub(super) fn of_program(node: &Node) -> Self {
        Self(format!("{PROGRAM} {}", Self::of(&need::program(node.meta)).0))
    }

    pub(super) fn of_part(part: &[u8], is_git_config: bool) -> Self {
        Self(format!("{} {}", if is_git_config { "git-config" } else { "part" }, blake3::hash(part)))
    }

    pub(super) fn of(node: &Node) -> Self {
        let meta = &node.meta;
        Self(match &node.content {
            Content::Hashed { hash, .. } => {
                format!("file {:o} {}", meta.mode, blake3::Hash::from_bytes(*hash))
            }
            Content::Link(target) => format!("link {}", blake3::hash(target.to_bytes())),
            _ if meta.is_file() => {
                format!("unread {:o} {} {} {}", meta.mode, meta.size, meta.inode, meta.modified)
            }
            _ => format!("other {:o}", meta.mode),
        })
    }

    /// Whether the absolute `path` is again what it was.
    pub fn matches(&self, path: &Path, exemptions: &[Exemption]) -> bool {
        let (upkeep, path) = (upkeep::of(exemptions, path), disk::bytes(path));
        if let Some(length) = self.0.strip_prefix(UNTRACKED) {
            return is_untracked(path, length).unwrap_or(false);
        }
        let kind = self.0.split(' ').next().unwrap_or_default();
        if let "git-config" | "part" = kind {
            let part = match disk::present(disk::read(path, MAX_JUDGED)) {
                Ok(Some(content)) => governing_part(&upkeep, path, &content, kind != "part"),
                Ok(None) => Some(Vec::new()),
                Err(_) => None,
            };
            return part.is_some_and(|part| *self == Self::of_part(&part, kind != "part"));
        }
        match disk::present(look(path, kind == "file")) {
            Ok(None) => kind == ABSENT || kind == UNSEEN,
            Ok(Some(node)) if kind == PROGRAM => *self == Self::of_program(&node),
            Ok(Some(node)) => *self == Self::of(&node),
            Err(error) => {
                kind == ABSENT && error.kind() == std::io::ErrorKind::NotADirectory && !through_link(path)
            }
        }
    }
}

/// Whether the first name of `path` that is no folder is a link.
fn through_link(path: &[u8]) -> bool {
    let mut above = disk::as_path(path).ancestors();
    above
        .find_map(|path| look(disk::bytes(path), false).ok())
        .is_none_or(|node| node.meta.kind() == FileType::Symlink)
}

fn is_untracked(path: &[u8], worktree_length: &str) -> Option<bool> {
    let (worktree, rest) = path.split_at_checked(worktree_length.parse().ok()?)?;
    let marks = git::Marks::at(worktree);
    if !marks.has_dot_git() {
        return Some(disk::present(look(&disk::join(worktree, ".git"), false)).ok()?.is_none());
    }
    Some(!git::nested(worktree, marks.git_pointer)?.1.all().contains(rest.get(1..)?))
}

fn look(path: &[u8], hash: bool) -> std::io::Result<Node> {
    crate::look::at(&mut Cursor::default(), path, hash)
}
