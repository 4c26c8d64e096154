//! What a session left in the index, for the next commit to take along.

use std::collections::BTreeMap;
use std::io;

use agent_shim_fs::disk;
use agent_shim_fs::git::index::Staged;
use agent_shim_fs::git::objects::Leaf;
use agent_shim_policy::{Guard, Reason};
use gix::bstr::BString;

use super::{Additions, PathRules};
use crate::repository::moves::Part;
use crate::repository::view::View;

impl Additions<'_> {
    /// The entries of the session's index, with the folders of a sparse one spelt out. `None` if it is damaged.
    pub(super) fn entries(&self, view: &View) -> io::Result<Option<Vec<Staged>>> {
        let (mut all, objects) = (Vec::new(), &self.graph.objects);
        let Some(staged) = view.staged(self.area())? else { return Ok(None) };
        for entry in staged {
            if !entry.path.ends_with(b"/") {
                all.push(entry);
                continue;
            }
            let Some(inside) = objects.changes([objects.empty_tree(), entry.id]) else { return Ok(None) };
            let leaves = inside.into_iter().filter_map(|(path, [_, leaf])| Some((path, leaf?)));
            let full = |(path, leaf): (BString, _)| Staged::of(disk::join(&entry.path, path).into(), leaf);
            all.extend(leaves.map(|it| Staged { flags: entry.flags, ..full(it) }));
        }
        Ok(Some(all))
    }

    /// A path in conflict cannot be committed, and is left out.
    fn leaves(&self, view: &View) -> io::Result<Option<BTreeMap<BString, Option<Leaf>>>> {
        let leaf = |entry: Staged| (entry.path.clone(), entry.leaf());
        let ready =
            |all: Vec<Staged>| all.into_iter().filter(|entry| entry.flags[1] & Staged::INTENT_TO_ADD == 0);
        Ok(self.entries(view)?.map(|all| ready(all).map(leaf).collect()))
    }

    pub(super) fn staged_offences(&self, rules: &PathRules) -> io::Result<BTreeMap<BString, Reason>> {
        let mut offences = BTreeMap::new();
        let mut moves =
            self.moves.iter().filter(|it| it.part == Part::Index && it.area == self.area()).peekable();
        let Some(last) = moves.peek().map(|_| self.leaves(&self.views[1])).transpose()?.flatten() else {
            return Ok(offences);
        };
        let head = self.views[1].head(self.area())?.1;
        for it in moves {
            let end = |root| self.leaves(&View::new(&self.views[0].listings, root)?);
            let (old, new) = (end(it.roots[0])?.unwrap_or_default(), end(it.roots[1])?.unwrap_or_default());
            let gone = old.keys().filter(|path| !new.contains_key(*path));
            for path in new.keys().chain(gone) {
                let staged = new.get(path);
                if old.get(path) == staged || last.get(path) != staged || staged == Some(&None) {
                    continue;
                }
                let (staged, was) = (staged.copied().flatten(), old.get(path).copied().flatten());
                let broken = rules
                    .broken(self.objects(), path, [was, staged])
                    .filter(|_| self.leaf(head, path) != Some(staged));
                // A secret file in the index has a rule of its own.
                let broken = broken.filter(|(guard, _)| *guard != Some(Guard::Secret));
                offences.extend(broken.map(|(_, rule)| (path.clone(), rule)));
            }
        }
        Ok(offences)
    }
}
