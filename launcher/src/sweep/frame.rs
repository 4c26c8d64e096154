//! What holds in one folder: the state that a walk hands down to place each name.

use std::sync::{Arc, OnceLock};

use agent_shim_policy::{Guarding, PathFacts};
use gix::bstr::ByteSlice;
use gix::glob::{Pattern, pattern::Case, wildmatch::Mode};
use rustix::fs::FileType;

use super::disk;
use super::git::index::{Paths, Tracked};
use super::place::{Control, Guard, Marks, Nested, Place, Setting};
use super::rules::Rules;

struct IgnoreFile {
    /// The length of its folder's path.
    folder: usize,
    text: Vec<u8>,
    patterns: OnceLock<Vec<Pattern>>,
}

impl IgnoreFile {
    fn new(folder: &[u8], text: &[u8]) -> Arc<Self> {
        Arc::new(Self { folder: folder.len(), text: text.to_vec(), patterns: OnceLock::new() })
    }

    fn decide(&self, path: &[u8], is_folder: bool) -> Option<bool> {
        let path = path.get(self.folder + 1..)?.as_bstr();
        let name = path.rfind_byte(b'/').map(|slash| slash + 1);
        let parse = || gix::ignore::parse(&self.text, false).map(|(pattern, ..)| pattern).collect();
        let last = self.patterns.get_or_init(parse).iter().rfind(|pattern| {
            let mode = Mode::NO_MATCH_SLASH_LITERAL;
            pattern.matches_repo_relative_path(path, name, Some(is_folder), Case::Sensitive, mode)
        });
        last.map(|pattern| !pattern.is_negative())
    }
}

#[derive(Clone, Default)]
pub struct Frame<'t> {
    /// The place of the folder, as it bears on what the folder holds.
    folder: Place,
    guarding: Guarding,
    /// In a guest worktree, the state of the same folder in ours.
    twin: Guarding,
    /// Git ignored the folder, or one above it.
    ignored: bool,
    /// The length of the path of the outermost such folder that holds nothing tracked.
    ignored_folder: Option<usize>,
    /// Weakest first. Empty outside a repository.
    ignore_files: Arc<Vec<Arc<IgnoreFile>>>,
    /// The session's own index, and the length of its worktree's path.
    own_index: Option<(&'t Tracked, usize)>,
    /// The same for the nearest nested repository.
    nested_index: Option<(Arc<Tracked>, usize)>,
    /// Sums up the rules, ignore files and indexes that led here.
    pub digest: u64,
}

impl<'t> Frame<'t> {
    /// The frame of the folder that holds the root at `path`.
    pub fn above(rules: &Rules, path: &[u8], tracked: &'t Tracked, digest: u64) -> Self {
        if disk::beneath(&rules.worktree, path).is_none() {
            return Self { digest, ..Self::default() };
        }
        let facts = PathFacts::FOLDER;
        let excludes = rules.excludes.iter().map(|text| IgnoreFile::new(&rules.worktree, text));
        Self {
            guarding: rules.policy.guarding(disk::as_path(disk::split(path).0), facts),
            ignore_files: Arc::new(excludes.collect()),
            own_index: Some((tracked, rules.worktree.len())),
            digest,
            ..Self::default()
        }
    }

    /// The frame within the folder at `path`, which lies in this frame's folder.
    pub fn enter(
        &self,
        rules: &Rules,
        path: &[u8],
        place: Place,
        setting: &Setting,
        index: Option<Tracked>,
    ) -> Self {
        let mut frame = Self { folder: place, ..self.clone() };
        if place.in_git || place.outside {
            return frame;
        }
        (frame.guarding, frame.twin) = self.guardings(rules, path, self.facts(path, true, place.tracked));
        frame.ignored = self.hides(path, place);
        // A folder with tracked files is the project's own, not something that a package brought.
        if frame.ignored && !place.tracked && self.ignored_folder.is_none() {
            frame.ignored_folder = Some(path.len());
        }
        if let Some(nested) = setting.nested {
            let excludes = rules.excludes.as_deref().filter(|_| nested == Nested::Worktree);
            frame.ignore_files =
                Arc::new(vec![IgnoreFile::new(path, excludes.unwrap_or(&rules.operator_excludes))]);
            let index = index.unwrap_or_default();
            frame.digest = digest(frame.digest, &[&[nested as u8], &path.len().to_le_bytes(), index.text()]);
            frame.nested_index = Some((Arc::new(index), path.len()));
        }
        if setting.nested == Some(Nested::Worktree) {
            frame.folder.guest_root = path.len() as u16;
            (frame.twin, frame.ignored, frame.ignored_folder) = (Guarding::default(), false, None);
        }
        if !setting.ignore.is_empty() && !frame.ignore_files.is_empty() {
            Arc::make_mut(&mut frame.ignore_files).push(IgnoreFile::new(path, &setting.ignore));
            frame.digest = digest(frame.digest, &[&path.len().to_le_bytes(), &setting.ignore]);
        }
        frame
    }

    /// Whether git ignores this folder, and so all that it holds.
    pub fn hides(&self, path: &[u8], place: Place) -> bool {
        place.disposable && (self.ignored || self.ignores(path, true))
    }

    /// What the nearest index tracks in this frame's folder, or in one beneath it.
    pub fn tracked_in(&self, folder: &[u8]) -> Paths<'_> {
        let nearest = self.nested_index.as_ref().map(|(index, root)| (&**index, *root)).or(self.own_index);
        match nearest.and_then(|(index, root)| Some((index.all(), folder.get(root..)?))) {
            Some((paths, [_slash, rest @ ..])) => paths.beneath(rest),
            Some((paths, [])) => paths,
            None => Paths::default(),
        }
    }

    pub fn tracks(&self, path: &[u8], kind: FileType) -> bool {
        let (folder, name) = disk::split(path);
        self.tracked_in(folder).cover(name, kind)
    }

    /// The place of `path`, which lies in this frame's folder.
    pub fn place(&self, rules: &Rules, marks: Marks, path: &[u8], kind: FileType, tracked: bool) -> Place {
        let (folder, name) = disk::split(path);
        let is_folder = kind == FileType::Directory;
        let is_git_dir = marks.git_dir || folder.ends_with(b"/.git");
        let mut place = Place { guard: None, control: None, tracked, spared: false, ..self.folder };
        place.in_git |= name == b".git" && is_folder;
        place.control = match name {
            _ if self.folder.control == Some(Control::Hook) => Some(Control::Hook),
            b"hooks" if is_git_dir => Some(Control::Hook),
            _ if is_folder => None,
            b"config" | b"config.worktree" if is_git_dir || place.in_git => Some(Control::Config),
            b"commondir" | b"gitdir" if is_git_dir || place.in_git => Some(Control::Pointer),
            b"exclude" if place.in_git && folder.ends_with(b"/info") => Some(Control::Exclude),
            b".git" => Some(Control::Pointer),
            _ => (place.in_git && kind == FileType::Symlink).then_some(Control::Pointer),
        };
        if place.in_git || name == b".git" {
            return place;
        }
        let imposed = place.imposed.then_some(Guard::Protected);
        if place.outside {
            return Place { guard: imposed, ..place };
        }
        let decide = |tracked| {
            let facts = self.facts(path, is_folder, tracked);
            let (own, twin) = self.guardings(rules, path, facts);
            let behind_link =
                kind == FileType::Symlink && rules.policy.guard_behind(disk::as_path(path), facts).is_some();
            let guard = rules.guard(own).max(rules.guard(twin)).max(behind_link.then_some(Guard::Protected));
            (guard.max(imposed), own.is_scratch(&rules.policy))
        };
        let (guard, listed) = decide(false);
        place.spared = tracked && guard == Some(Guard::Secret);
        place.guard = if place.spared { decide(true).0 } else { guard };
        place.disposable =
            place.disposable || listed || (is_folder || !tracked) && self.ignores(path, is_folder);
        place
    }

    fn facts<'p>(&self, path: &'p [u8], is_dir: bool, tracked: bool) -> PathFacts<'p> {
        let ignored_folder = self.ignored_folder.map(|length| disk::as_path(&path[..length]));
        PathFacts { is_dir, tracked, ignored_folder }
    }

    fn guardings(&self, rules: &Rules, path: &[u8], facts: PathFacts) -> (Guarding, Guarding) {
        let own = self.guarding.enter(&rules.policy, disk::as_path(path), facts);
        let twin = rules
            .twin(path, self.folder)
            .map(|twin| self.twin.enter(&rules.policy, disk::as_path(&twin), facts));
        (own, twin.unwrap_or_default())
    }

    fn ignores(&self, path: &[u8], is_folder: bool) -> bool {
        self.ignore_files.iter().rev().find_map(|file| file.decide(path, is_folder)).unwrap_or(false)
    }
}

pub fn digest(outer: u64, parts: &[&[u8]]) -> u64 {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&outer.to_le_bytes());
    for part in parts {
        hasher.update(&part.len().to_le_bytes()).update(part);
    }
    let mut first = [0; 8];
    hasher.finalize_xof().fill(&mut first);
    u64::from_le_bytes(first)
}
