//! Where a path stands under the rules, and the facts about a folder that decide it.

use std::ffi::CString;

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Guard {
    Protected,
    Secret,
}

/// A file of git's that is more than bookkeeping, mostly because it could make git run a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Control {
    Config,
    /// The hooks folder, or something in it.
    Hook,
    /// Sends git to another folder: a `.git` file, `commondir`, `gitdir`, or any link in a git folder.
    Pointer,
    /// `info/exclude`, which runs nothing but bears on the rules.
    Exclude,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub guard: Option<Guard>,
    pub control: Option<Control>,
    /// Protected with all that it holds, though no pattern says so.
    pub imposed: bool,
    /// A governing path from outside the worktree.
    pub outside: bool,
    /// A `.git` folder or something in one.
    pub in_git: bool,
    /// In an index at launch, or a folder that holds such a file.
    pub tracked: bool,
    /// It would be secret if it were not tracked.
    pub spared: bool,
    /// Ignored by git at launch or on the `scratch` list, itself or through a folder above it.
    pub disposable: bool,
    /// If it lies in a linked worktree within this one, the length of that worktree's path. Otherwise 0.
    pub guest_root: u16,
}

impl Place {
    pub fn is_scratch(self) -> bool {
        self.disposable && !self.tracked && !self.in_git && self.guard.is_none() && self.control.is_none()
    }

    pub fn governs(self) -> bool {
        self.guard == Some(Guard::Protected) || self.control.is_some()
    }

    /// Whether seals, where there are any, hide it or make it read-only.
    pub fn is_sealed(self) -> bool {
        self.is_read_only() || self.guard == Some(Guard::Secret) && !self.tracked
    }

    pub fn is_read_only(self) -> bool {
        self.governs() && self.control != Some(Control::Exclude) && !self.tracked && !self.is_removable()
    }

    /// Seals would keep a guest worktree, or a repository in `target/`, from being removed. The sweep covers them.
    pub fn is_removable(self) -> bool {
        self.guest_root != 0 || self.disposable && self.guard.is_none() && !self.imposed
    }

    /// The stricter view of a path that was one thing and is now another.
    pub fn at_least(self, other: Self) -> Self {
        Self {
            guard: self.guard.max(other.guard),
            control: self.control.or(other.control),
            in_git: self.in_git && other.in_git,
            disposable: self.disposable && other.disposable,
            ..self
        }
    }
}

/// What the names in a folder say about it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Marks {
    pub ignore_file: bool,
    pub git_folder: bool,
    pub git_pointer: bool,
    /// Git would take this folder itself for a repository.
    pub git_dir: bool,
}

impl Marks {
    pub fn of(names: &[(CString, FileType)]) -> Self {
        Self::asking(|name| {
            let found = names.binary_search_by(|(other, _)| other.to_bytes().cmp(name.as_bytes()));
            found.ok().map(|position| names[position].1)
        })
    }

    pub fn asking(kind: impl Fn(&str) -> Option<FileType>) -> Self {
        let (has, git) = (|name| kind(name).is_some(), kind(".git"));
        Self {
            ignore_file: kind(".gitignore") == Some(FileType::RegularFile),
            git_folder: git == Some(FileType::Directory),
            git_pointer: git == Some(FileType::RegularFile),
            git_dir: has("HEAD") && (has("commondir") || has("objects") && has("refs")),
        }
    }
}

/// What a folder adds to the rules. It is read at launch, and never again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Setting {
    #[serde(with = "serde_bytes")]
    pub ignore: Vec<u8>,
    pub nested: Option<Nested>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Nested {
    /// A submodule or another repository, with its own index and ignore files.
    Repository,
    /// A linked worktree, such as `claude -w` makes. Its paths are also judged as if they were ours.
    Worktree,
}
