//! The rules of one session as they stood at launch.

use agent_shim_policy::{self as policy, Guarding, PathFacts, Policy, Scope};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::frame::Frame;
use super::git::index::Tracked;
use super::git::{self, config};
use super::place::{Guard, Marks, Nested, Place, Setting};
use super::tree::Tree;
use super::{Depth, disk};

/// Folders of a git folder that hold only bookkeeping, and a great deal of it.
const BOOKKEEPING: [&[u8]; 8] =
    [b"objects", b"refs", b"reftable", b"logs", b"lfs", b"annex", b"rr-cache", b"svn"];

#[derive(Serialize, Deserialize)]
pub struct Rules {
    pub policy: Policy,
    pub scope: Option<Scope>,
    pub depth: Depth,
    pub worktree: Vec<u8>,
    /// The operator's ignore file.
    pub operator_excludes: Vec<u8>,
    /// The same, then the repository's `info/exclude`. `None` if nothing counts as ignored.
    pub excludes: Option<Vec<u8>>,
}

/// A path that is recorded with all that it holds.
#[derive(Serialize, Deserialize)]
pub struct Root {
    pub path: Vec<u8>,
    pub place: Place,
}

impl Rules {
    pub fn guard(&self, guarding: Guarding) -> Option<Guard> {
        guarding.guard(&self.policy).map(|guard| match guard {
            policy::Guard::Secret(_) => Guard::Secret,
            policy::Guard::Protected(_) => Guard::Protected,
        })
    }

    /// For a path in a guest worktree, the same path in ours.
    pub fn twin(&self, path: &[u8], place: Place) -> Option<Vec<u8>> {
        (place.guest_root != 0).then(|| [&self.worktree, &path[usize::from(place.guest_root)..]].concat())
    }

    /// Whether a name is worth recording.
    pub fn records(&self, place: Place, folder: Marks, name: &[u8], kind: FileType) -> bool {
        match kind {
            _ if place.control.is_some() => true,
            FileType::Directory => !(place.in_git && folder.git_dir && BOOKKEEPING.contains(&name)),
            _ => {
                !place.in_git
                    && (self.depth == Depth::Whole
                        || place.guard.is_some()
                        || place.spared
                        || name == b".gitignore")
            }
        }
    }

    /// Reads what the folder at `path` adds to the rules, and its index if it has its own.
    pub fn survey(
        &self,
        outer: &Frame,
        path: &[u8],
        place: Place,
        marks: Marks,
    ) -> (Setting, Option<Tracked>) {
        let repository = (marks.git_folder || marks.git_pointer) && path != self.worktree;
        if place.in_git || place.outside || !repository && !marks.ignore_file {
            return Default::default();
        }
        let hidden = outer.hides(path, place) && !place.tracked;
        // A folder of which the outer repository tracks files is no repository, whatever it holds.
        let nested = (repository && outer.tracked_in(path).is_empty() && (marks.git_pointer || !hidden))
            .then(|| git::nested(path, marks.git_pointer))
            .flatten()
            .filter(|(nested, _)| !hidden || *nested == Nested::Worktree);
        let ignore = (marks.ignore_file && (!hidden || nested.is_some()))
            .then(|| disk::read(&disk::join(path, ".gitignore"), config::SIZE_LIMIT).ok());
        let (nested, index) = nested.unzip();
        (Setting { ignore: ignore.flatten().unwrap_or_default(), nested }, index)
    }

    /// What a folder that did not exist at launch adds: nothing of its own making.
    pub fn setting_of_new(&self, marks: Marks, launch: &Tree) -> Setting {
        let ours = || launch.inside(launch.find(&self.worktree)?);
        let ours = marks.git_pointer.then(ours).flatten();
        ours.map_or_else(Setting::default, |ours| Setting {
            nested: Some(Nested::Worktree),
            ..ours.setting.clone()
        })
    }

    pub fn is_secret(&self, path: &[u8], place: Place) -> bool {
        let listed = || self.guard(self.policy.guarding(disk::as_path(path), PathFacts::default()));
        (if place.outside { listed() } else { place.guard }) == Some(Guard::Secret)
    }

    /// The rule that makes a path protected or secret.
    pub fn guard_rule(&self, path: &[u8], place: Place, is_dir: bool) -> Option<String> {
        place.guard?;
        let facts = PathFacts { is_dir, tracked: place.tracked, ignored_folder: None };
        let named = |path: &[u8]| {
            let path = disk::as_path(path);
            let guard = self.policy.guard(path, facts).map(policy::Guard::origin);
            guard.or_else(|| self.policy.guard_behind(path, facts)).map(ToString::to_string)
        };
        let named = named(path).or_else(|| named(&self.twin(path, place)?));
        Some(named.unwrap_or_else(|| "protected: it governs agents or git".into()))
    }

    /// The rule that a change to a path breaks by lying outside the scope.
    pub fn scope_rule(&self, path: &[u8], place: Place, is_dir: bool) -> Option<String> {
        let scope = self.scope.as_ref().filter(|_| !(place.is_scratch() || place.in_git || place.outside))?;
        let within = |path: &[u8]| scope.contains(disk::as_path(path), is_dir);
        let allowed = within(path) || self.twin(path, place).is_some_and(|twin| within(&twin));
        (!allowed).then(|| scope.to_string())
    }
}
