//! Commits, the index and refs, and the changes to files that other people's commits brought.

use std::collections::HashSet;
use std::io;

use agent_shim_fs::disk;
use agent_shim_fs::git::objects::{Leaf, Objects};

use super::Review;
use crate::compare::Difference;
use crate::node::Content;
use crate::repository::{Additions, Excuse, GitRecord, Move, PathRules};
use crate::saved::Saved;
use crate::tree::{Entry, Tree};
use crate::{Findings, Violation};

impl<'j> Review<'j> {
    /// `None` for a session that had no repository, or that an earlier version began.
    pub(super) fn git_record(&self) -> Option<&'j GitRecord> {
        self.git
    }

    pub(super) fn has_scope(&self) -> bool {
        !self.saved.rules.judge.scopes.is_empty()
    }

    pub(super) fn additions(&self) -> Option<&io::Result<Additions<'j>>> {
        let record = self.git_record().filter(|record| !record.own.common_dir.is_empty())?;
        Some(self.additions.get_or_init(|| Additions::find(self.store, record, self.has_scope(), &[])))
    }

    /// Adds to the findings of a review of the files, and returns what `undo --violations` takes back in git.
    pub fn judge_git(&self, findings: &mut Findings) -> io::Result<Vec<Move>> {
        let Some(record) = self.git_record() else { return Ok(Vec::new()) };
        findings.git = record.summary(self.store)?;
        let Some(additions) =
            (self.has_scope() || !record.moves.is_empty()).then(|| self.additions()).flatten()
        else {
            return Ok(Vec::new());
        };
        let additions = additions.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
        let listed: HashSet<_> = findings.violations.iter().map(|it| it.path.clone()).collect();
        let excuse = |path: &[u8], objects: &Objects, leaf| {
            is_in(&self.saved.tree, path, objects, leaf)
                || !listed.contains(&self.shown(path)) && is_in(self.now, path, objects, leaf)
        };
        let verdict = additions.verdict(&path_rules(self.saved, &excuse), self.has_lost_head())?;
        let found = verdict
            .violations
            .into_iter()
            .map(|(path, rule)| Violation::new(disk::as_path(&path), rule, None));
        let (repeated, found): (Vec<_>, Vec<_>) = found.partition(|it| listed.contains(&it.path));
        // The session committed it, even if the probe goes on to show that someone else wrote the file.
        let repeated: HashSet<_> = repeated.into_iter().map(|it| it.path).collect();
        findings.violations.iter_mut().for_each(|it| it.is_change &= !repeated.contains(&it.path));
        findings.violations.extend(found);
        Ok(verdict.repairs)
    }

    /// Whether a merge, a rebase or a switch brought the file from what HEAD had to what other people committed.
    pub(super) fn was_brought(&self, Difference { path, before, after, place, .. }: &Difference) -> bool {
        let relative = disk::beneath(&self.saved.rules.worktree, path).filter(|_| place.linked_root == 0);
        let has_moved = || self.git_record().is_some_and(|record| !record.moves.is_empty());
        let Some((relative, Ok(additions))) =
            relative.filter(|_| has_moved()).and_then(|it| Some((it, self.additions()?)))
        else {
            return false;
        };
        let is = |entry: &Option<&Entry>, leaf: Option<Leaf>| match (
            entry.filter(|it| !it.node.meta.is_dir()),
            leaf,
        ) {
            (Some(entry), Some(leaf)) => self
                .content(path, entry)
                .is_some_and(|content| additions.objects().is_checkout_of(leaf, entry.node.meta, &content)),
            (None, leaf) => leaf.is_none_or(|(mode, _)| mode.is_commit()),
            (Some(_), None) => false,
        };
        additions.brought(relative).is_some_and(|[old, new]| is(before, old) && is(after, new))
    }

    /// What a file holds, or where a link leads.
    pub(super) fn content(&self, path: &[u8], entry: &Entry) -> Option<Vec<u8>> {
        match &entry.node.content {
            Content::Link(target) => Some(target.to_bytes().to_vec()),
            _ => self.text(path, Some(entry)).or_else(|| self.store.read(entry.node.kept()?).ok()),
        }
    }
}

pub fn path_rules<'r>(saved: &'r Saved, excuse: Excuse<'r>) -> PathRules<'r> {
    let forced = saved.roots.iter().filter(|root| root.place.forced && !root.place.outside);
    PathRules { judge: &saved.rules.judge, forced: forced.map(|root| &root.path[..]).collect(), excuse }
}

/// Whether a recorded tree has at `path` just what a commit has.
pub fn is_in(tree: &Tree, path: &[u8], objects: &Objects, leaf: Option<Leaf>) -> bool {
    let (found, (mode, id)) = match (tree.find(path), leaf) {
        (Some(found), Some(leaf)) => (&found.node, leaf),
        (found, leaf) => return found.is_none() && leaf.is_none(),
    };
    objects.find(id).is_some_and(|(_, blob)| match &found.content {
        Content::Link(target) => mode.is_link() && target.to_bytes() == blob,
        _ => mode.is_blob() && found.hash() == Some(blake3::hash(&blob).as_bytes()),
    })
}
