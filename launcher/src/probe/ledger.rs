//! The writes of one session, boiled down to who changed what and which forbidden files were changed.

use std::collections::{BTreeMap, HashSet};

use agent_shim_probe_protocol::Action;

use super::authors::Authors;
use super::links::take_tree;
use super::suspect::{Suspect, Writer};
use crate::sweep::node::Meta;
use crate::sweep::observed::{Observer, Standing};
use crate::sweep::{Snapshot, disk};

/// Past this many forbidden files, more are only counted.
const MAX_SUSPECTS: usize = 50_000;

/// A call that succeeded, with its names resolved.
pub struct Call<'a> {
    pub action: Action,
    pub first: &'a [u8],
    pub second: &'a [u8],
    pub modified: Option<i64>,
    pub program: &'a [u8],
    pub is_git: bool,
    /// For a rename, whether what moved is a folder.
    pub moves_folder: bool,
}

/// A forbidden file that was changed, though it ended as it began.
pub struct Undone<'l> {
    pub path: &'l [u8],
    pub rule: String,
    pub program: &'l [u8],
}

pub struct Ledger<'s> {
    observer: Observer<'s>,
    authors: Authors,
    suspects: BTreeMap<Vec<u8>, Suspect>,
    /// Linked worktrees that git made within ours. They are judged by what they hold at the end.
    guests: HashSet<Vec<u8>>,
    /// Files that someone else had written when the session first opened them.
    pub shared: HashSet<Vec<u8>>,
    /// Writes to forbidden files for which there was no room.
    pub overflow: u64,
}

impl<'s> Ledger<'s> {
    pub fn new(snapshot: &'s Snapshot) -> Self {
        let (authors, suspects, guests, shared) = Default::default();
        Self { observer: Observer::new(snapshot), authors, suspects, guests, shared, overflow: 0 }
    }

    pub fn note(&mut self, call: &Call) {
        let Call { action, first, second, modified, program, is_git, moves_folder } = *call;
        let writer = Writer { program: self.authors.program(program), is_git };
        let (folder, name) = disk::split(first);
        if writer.is_git
            && action == Action::Create
            && name == b".git"
            && self.observer.at_launch(folder).is_none()
        {
            self.guests.insert(folder.to_vec());
        }
        if moves_folder {
            return self.move_folder(first, second, writer);
        }
        if self.admit(first) {
            if action == Action::Open
                && self.authors.of(first).is_none()
                && self.observer.at_launch(first).is_some_and(|launch| Some(launch.modified) != modified)
            {
                self.shared.insert(first.to_vec());
            }
            self.attribute(first, action, writer);
            if let Some(suspect) = self.suspects.get_mut(first) {
                suspect.note(action, modified, writer);
            }
        }
        if matches!(action, Action::Rename | Action::Exchange | Action::Link) && self.admit(second) {
            self.authors.changed(second, writer.program);
            let is_backup = is_named_after(second, first) && self.observer.at_launch(second).is_none();
            if let Some(suspect) = self.suspects.get_mut(second).filter(|_| !is_backup) {
                suspect.change(writer);
            }
            if action != Action::Exchange
                && self.suspects.get(first).is_some_and(|temporary| is_saved_as(temporary, first, second))
            {
                self.suspects.remove(first);
            }
        }
    }

    /// Makes a forbidden file a suspect, and says whether the sweep would list a change to it.
    fn admit(&mut self, path: &[u8]) -> bool {
        if self.suspects.contains_key(path) {
            return true;
        }
        let place = match self.observer.standing(path) {
            Standing::Unswept => return false,
            Standing::Swept => return true,
            Standing::Forbidden(place) => place,
        };
        let at_launch = self.observer.at_launch(path);
        let in_guest =
            || disk::as_path(path).ancestors().any(|folder| self.guests.contains(disk::bytes(folder)));
        if self.suspects.len() >= MAX_SUSPECTS {
            self.overflow += 1;
        } else if !at_launch.is_some_and(|launch| launch.is_folder()) && !in_guest() {
            self.suspects.insert(path.to_vec(), Suspect::new(place, at_launch));
        }
        true
    }

    fn attribute(&mut self, path: &[u8], action: Action, Writer { program, .. }: Writer) {
        match action {
            Action::Unlink | Action::Rmdir | Action::Rename if self.observer.at_launch(path).is_none() => {
                self.authors.forget(path);
            }
            Action::Open => self.authors.opened(path, program),
            Action::Touch => self.authors.touched(path, program),
            Action::Link | Action::SetTimes | Action::SetAttributes => self.authors.brushed(path, program),
            _ => self.authors.changed(path, program),
        }
    }

    fn move_folder(&mut self, from: &[u8], to: &[u8], writer: Writer) {
        for folder in [from, to] {
            if self.authors.moved_folder(folder, writer.program) {
                for file in self.observer.files_at_launch(folder) {
                    self.note_change(&file, writer);
                }
            }
        }
        // What the session made there is now judged under its new name, as after an atomic save.
        for (rest, suspect) in take_tree(&mut self.suspects, from) {
            if suspect.at_launch.is_none() && suspect.culprit(None).is_some() && !suspect.place.governs() {
                self.note_change(&[to, &rest].concat(), writer);
            } else {
                self.suspects.insert([from, &rest].concat(), suspect);
            }
        }
    }

    fn note_change(&mut self, path: &[u8], writer: Writer) {
        if self.admit(path)
            && let Some(suspect) = self.suspects.get_mut(path)
        {
            suspect.change(writer);
        }
    }

    /// Whether a write to this path would have been noted.
    pub fn follows(&mut self, path: &[u8]) -> bool {
        !matches!(self.observer.standing(path), Standing::Unswept)
    }

    pub fn was_folder(&self, path: &[u8]) -> bool {
        self.observer.at_launch(path).is_some_and(|launch| launch.is_folder())
    }

    /// The program that last changed a path.
    pub fn author(&self, path: &[u8]) -> Option<&[u8]> {
        self.authors.of(path).map(|program| self.authors.name(program))
    }

    /// Of the paths that the sweep did not list, those that break a rule all the same.
    pub fn undone(&self, is_listed: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = Undone<'_>> {
        self.suspects.iter().filter(move |(path, _)| !is_listed(path)).filter_map(|(path, suspect)| {
            let now = disk::parent_of(path).and_then(|(folder, name)| disk::stat(folder, name)).ok();
            let writer = suspect.culprit(now)?;
            let what = self.what_happened(path, suspect.at_launch, now)?;
            let guard = self.observer.guard_rule(path, suspect.place).filter(|_| !writer.is_git);
            let rule = guard.or_else(|| self.observer.scope_rule(path, suspect.place))?;
            Some(Undone { path, rule: format!("{what}; {rule}"), program: self.authors.name(writer.program) })
        })
    }

    fn what_happened(&self, path: &[u8], at_launch: Option<Meta>, now: Option<Meta>) -> Option<&'static str> {
        match (at_launch, now) {
            (None, None) => Some("created and deleted"),
            // The session may have written to a private copy that lay over it.
            (Some(_), Some(now))
                if self.observer.is_untouched(path, now) && self.authors.mover(path).is_none() =>
            {
                None
            }
            (Some(_), Some(_)) => Some("changed and put back"),
            // The sweep has seen that, and let it pass.
            _ => None,
        }
    }
}

/// Whether `temporary`, a new file at `path`, was only the first step in saving `saved`.
fn is_saved_as(temporary: &Suspect, path: &[u8], saved: &[u8]) -> bool {
    temporary.at_launch.is_none() && (!temporary.place.governs() || is_named_after(path, saved))
}

/// As `notes.txt~` and `.notes.txt.tmp` are after `notes.txt`.
fn is_named_after(path: &[u8], original: &[u8]) -> bool {
    let ((folder, name), (its_folder, its_name)) = (disk::split(path), disk::split(original));
    let trimmed = name.strip_prefix(b".").unwrap_or(name);
    folder == its_folder && (name.starts_with(its_name) || trimmed.starts_with(its_name))
}
