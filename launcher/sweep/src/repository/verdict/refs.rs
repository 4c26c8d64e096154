//! With a scope, a session's own refs are the branch that it began on and those that it made.

use std::collections::HashSet;
use std::io;

use agent_shim_fs::disk;
use agent_shim_fs::git::refs::LogEntry;
use agent_shim_policy::{Judge, Reason};
use gix::bstr::{BString, ByteSlice};

use super::{Additions, MAX_LISTED, Verdict};
use crate::repository::moves::{Move, Part};
use crate::repository::view::{MAIN, STASH};

/// Where git looks for a short name, in order.
pub const SEARCHED: [&str; 5] = ["", "refs/", "refs/tags/", "refs/heads/", "refs/remotes/"];

/// The branch that a stash was made on, as its message has it.
fn branch_of(entry: &LogEntry) -> Option<BString> {
    let rest = entry.message.strip_prefix(b"WIP on ").or(entry.message.strip_prefix(b"On "))?;
    let (name, _) = rest.split_once_str(":").filter(|(name, _)| !name.contains(&b' '))?;
    Some([b"refs/heads/", name].concat().into())
}

impl Additions<'_> {
    pub(super) fn judge_refs(&self, judge: &Judge) -> io::Result<Verdict> {
        let mut verdict = Verdict::default();
        let Some(scope) = judge.scopes.first() else { return Ok(verdict) };
        let lost: Vec<_> =
            self.moves.iter().filter(|it| it.part == Part::Folder).map(|it| &it.area).collect();
        let (areas, branches) = (self.own_areas()?, self.own_branches()?);
        let is_own = |it: &&Move| match &it.part {
            Part::Ref(name) if it.is_shared_ref() => branches.iter().any(|own| own == name),
            _ => it.area != self.area() && areas.contains(&it.area),
        };
        let unremarkable = &self.made() | &self.tidied_up()?;
        for it in self.moves.iter().filter(|it| !is_own(it) || lost.contains(&&MAIN.to_vec())) {
            let went_with_folder = it.part != Part::Folder && lost.contains(&&it.area);
            let breach = if went_with_folder { None } else { self.breach(it, &unremarkable)? };
            if breach.is_some() || went_with_folder {
                verdict.repairs.push(it.clone());
            }
            verdict.violations.extend(breach.map(|what| {
                let rule =
                    Reason::Other(format!("{what}, which a session with a scope may not ({})", scope.file));
                (self.name_of(it, judge), rule)
            }));
        }
        // The stash is one name for many moves.
        verdict.violations.dedup_by(|one, other| one.0 == other.0);
        verdict.violations.truncate(MAX_LISTED);
        Ok(verdict)
    }

    fn name_of(&self, it: &Move, judge: &Judge) -> BString {
        let (mut path, worktree) = (it.folder.clone(), disk::bytes(judge.worktree()));
        let file = if let Part::File(file) = &it.part { &file[..] } else { b"" };
        [&it.area[..], file].iter().filter(|it| !it.is_empty()).for_each(|it| disk::push(&mut path, it));
        it.ref_name(self.area())
            .unwrap_or_else(|| disk::bytes(crate::findings::shown(worktree, &path)).into())
    }

    /// `unremarkable` refs may move or go.
    fn breach(&self, it: &Move, unremarkable: &HashSet<&[u8]>) -> io::Result<Option<&'static str>> {
        const HIDES: &str = "it changed how git reads a name or the history";
        let [launch, _] = &self.views;
        Ok(match &it.part {
            Part::Folder => Some("it deleted or damaged a worktree's state"),
            Part::File(path) if path == b"info/grafts" || self.shadows(path)? => {
                it.after.as_ref().map(|_| HIDES)
            }
            Part::File(path) if path == b"shallow" || path == b"info/attributes" => {
                it.after.as_ref().map(|_| "it changed how git reads every worktree's history or files")
            }
            // The session's own entries came and went, which is no move.
            Part::Stash(id) if it.after.is_none() => {
                let was_there = launch.stashes()?.iter().any(|entry| entry.new == id[..]);
                (was_there || !self.is_peers_stash(it, id)?).then_some("it dropped someone else's stash")
            }
            Part::Ref(_) if it.is_shared_ref() && self.leads_nowhere(it) => {
                Some("it left a ref that names no object")
            }
            Part::Ref(name) if !it.is_shared_ref() => {
                (it.area != self.area() && name == b"HEAD").then_some("it moved another worktree's HEAD")
            }
            Part::Ref(name) if it.before.is_none() => {
                (name.starts_with(b"refs/replace/") || self.shadows(name)?).then_some(HIDES)
            }
            Part::Ref(name) if it.is_remote() || unremarkable.contains(&name[..]) => None,
            Part::Ref(_) if it.after.is_none() => Some("it deleted someone else's ref"),
            Part::Ref(name) => {
                (name != STASH || !launch.stashes()?.is_empty()).then_some("it moved someone else's ref")
            }
            _ => None,
        })
    }

    /// The refs that the session made.
    pub(super) fn made(&self) -> HashSet<&[u8]> {
        self.moves.iter().filter(|it| it.before.is_none()).filter_map(name_of_ref).collect()
    }

    /// Such a ref fails every fetch.
    fn leads_nowhere(&self, it: &Move) -> bool {
        let is_direct = it.after.as_ref().is_some_and(|target| !target.starts_with("ref: "));
        is_direct && self.id(&it.after).is_none_or(|id| self.objects().find(id).is_none())
    }

    /// Whether an entry came in the session's time, on a commit and a branch that its worktree has been on.
    pub(super) fn made_stash(&self, entry: &LogEntry) -> io::Result<bool> {
        let (now, part) = (&self.views[1], Part::Stash(entry.new.to_string()));
        let (mut own, base) = (self.own_branches()?, self.graph.parents(entry.new).first().copied());
        own.push(now.head(self.area())?.0);
        let is_on_own = match branch_of(entry) {
            Some(branch) => own.contains(&branch) || self.made().contains(&branch[..]),
            None => {
                let log = now.log(self.area(), b"HEAD")?;
                now.head(self.area())?.1 == base || log.iter().any(|it| Some(it.new) == base)
            }
        };
        Ok(is_on_own && self.moves.iter().any(|it| it.part == part && it.before.is_none()))
    }

    /// Whether another session made the entry that went. It may drop its own, which leaves no trace.
    fn is_peers_stash(&self, it: &Move, id: &str) -> io::Result<bool> {
        let entries = self.views[0].with_root(it.roots[0]).stashes()?;
        let Some(branch) = entries.iter().find(|entry| entry.new == *id).and_then(branch_of) else {
            return Ok(false);
        };
        Ok(self.record.peers(self.views[0].listings.store).iter().any(|peer| peer.own.branch == *branch))
    }

    /// Whether git would now take this in place of a branch, as it takes a tag named `main`.
    fn shadows(&self, name: &[u8]) -> io::Result<bool> {
        let refs = self.views[1].stack(MAIN)?;
        Ok((0..SEARCHED.len()).any(|rank| {
            let Some(short) = name.strip_prefix(SEARCHED[rank].as_bytes()) else { return false };
            let mut later = SEARCHED[(rank + 1).max(3)..].iter().map(|dir| [dir.as_bytes(), short].concat());
            later.any(|hidden| refs.refs.contains_key(&hidden[..]))
        }))
    }

    /// The branches that git deleted while nobody was on them and another held them, as whoever tidies up does.
    fn tidied_up(&self) -> io::Result<HashSet<&[u8]>> {
        let [launch, now] = &self.views;
        let deleted = self.moves.iter().filter(|it| it.after.is_none());
        let mut deleted: Vec<_> =
            deleted.filter_map(|it| Some((name_of_ref(it)?, self.id(&it.before)?))).collect();
        if deleted.is_empty() {
            return Ok(HashSet::new());
        }
        let in_use: Vec<_> = now.areas()?.iter().filter_map(|area| Some(now.head(area).ok()?.0)).collect();
        let is_free = |name: &[u8]| {
            in_use.iter().all(|it| it != name) && now.log(MAIN, name).is_ok_and(|it| it.is_empty())
        };
        deleted.retain(|(name, _)| name.starts_with(b"refs/heads/") && is_free(name));
        let (own, stack) = (self.judged_refs()?, now.stack(MAIN)?);
        let others = stack
            .refs
            .iter()
            .filter(|(name, _)| name.starts_with(b"refs/heads/") && !own.contains_key(*name));
        let holders: Vec<_> =
            others.filter_map(|(_, it)| it.id()).chain(launch.head(self.area())?.1).collect();
        let unmerged = self.graph.only_in(&deleted.iter().map(|(_, id)| *id).collect::<Vec<_>>(), &holders);
        deleted.retain(|(_, id)| unmerged.as_ref().is_some_and(|unmerged| !unmerged.contains(id)));
        Ok(deleted.into_iter().map(|(name, _)| name).collect())
    }
}

fn name_of_ref(it: &Move) -> Option<&[u8]> {
    if let Part::Ref(name) = &it.part { Some(name) } else { None }
}
