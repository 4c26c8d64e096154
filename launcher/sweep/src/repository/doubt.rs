//! Moves of what all worktrees share, where [`super::owner`] found no proof that they are someone else's.
//!
//! The watcher notes what each git command of the session could change. Anything else was changed by another's git,
//! or by hand, and a write by hand leaves none of git's logs.

use std::collections::HashSet;
use std::io;

use agent_shim_fs::disk;
use agent_shim_fs::git::graph::Graph;
use agent_shim_fs::git::refs::parse_id;
use gix::ObjectId;
use gix::bstr::ByteSlice;

use super::moves::{Move, Part, Proof, missing};
use super::view::{MAIN, STASH, View};

pub struct Doubt<'d> {
    pub views: &'d [View<'d>; 2],
    pub graph: Graph<'d>,
    /// One a line, where a `*` at the end stands for any rest.
    pub named: Vec<u8>,
    /// Those that the session's worktree was on.
    pub own_branches: [&'d [u8]; 2],
    pub own_commits: &'d HashSet<ObjectId>,
}

impl Doubt<'_> {
    /// Whether the git folder was damaged or started afresh, which is no everyday work of anyone's.
    pub fn is_wrecked(&self) -> io::Result<bool> {
        let [old, new] = self.views;
        let newest = Vec::from_iter(old.log(MAIN, b"HEAD")?.pop());
        Ok(!new.is_sound(MAIN)? || !missing(newest, &new.log(MAIN, b"HEAD")?).is_empty())
    }

    /// `was_visited` says whether a checkout of someone else's went between two commits and came away again.
    pub fn proof(
        &self,
        it: &Move,
        was_visited: impl FnOnce([Option<ObjectId>; 2]) -> io::Result<bool>,
    ) -> io::Result<Proof> {
        let contrary_unless = |is_shown| if is_shown { Proof::Shown } else { Proof::Contrary };
        Ok(match &it.part {
            Part::Setting(key) => {
                let branch = key.strip_prefix("branch.").and_then(|rest| rest.rsplit_once('.'));
                let is_of_own = |(name, _)| self.is_own(format!("refs/heads/{name}").as_bytes());
                contrary_unless(self.is_own(key.to_lowercase().as_bytes()) || branch.is_some_and(is_of_own))
            }
            Part::Stash(_) if it.after.is_none() => {
                let is_orderly = self.views[1].target(MAIN, STASH)?.is_none()
                    == self.views[1].log(MAIN, STASH)?.is_empty();
                contrary_unless(self.is_own(STASH) || !is_orderly)
            }
            Part::Stash(_) => contrary_unless(self.is_own(b"a new stash")),
            Part::Ref(name) if it.is_shared_ref() && !self.is_own(name) => {
                self.of_ref(it, name, was_visited)?
            }
            _ => Proof::Shown,
        })
    }

    /// If a worktree's branch is left where it is, so is its index.
    pub fn spread_to_indexes(&self, moves: &mut [Move]) -> io::Result<()> {
        let doubted = moves.iter().filter(|it| it.proof != Proof::Shown);
        let doubted: Vec<_> = doubted.filter(|it| it.is_shared_ref()).map(|it| it.part.clone()).collect();
        for it in moves.iter_mut().filter(|it| it.part == Part::Index && !doubted.is_empty()) {
            if doubted.contains(&Part::Ref(self.views[1].head(&it.area)?.0.into())) {
                it.proof = Proof::Lacking;
            }
        }
        Ok(())
    }

    fn is_own(&self, name: &[u8]) -> bool {
        let matches =
            |line: &[u8]| line.strip_suffix(b"*").map_or(line == name, |start| name.starts_with(start));
        self.own_branches.contains(&name) || self.named.lines().any(matches)
    }

    fn of_ref(
        &self,
        it: &Move,
        name: &[u8],
        was_visited: impl FnOnce([Option<ObjectId>; 2]) -> io::Result<bool>,
    ) -> io::Result<Proof> {
        let now = &self.views[1];
        let ends = [&it.before, &it.after].map(|end| parse_id(end.as_ref()?.as_bytes(), now.hash));
        let (branch, tag) = (name.strip_prefix(b"refs/heads/"), name.strip_prefix(b"refs/tags/"));
        let log = now.log(MAIN, name)?;
        let is_by_hand = match ends[1] {
            None if it.after.is_none() => !log.is_empty(),
            None => !it.is_remote(),
            Some(id) if !self.graph.objects.holds(id) => true,
            // A bare repository keeps no logs.
            Some(id) => {
                branch.is_some() && log.iter().all(|it| it.new != id) && !now.log(MAIN, b"HEAD")?.is_empty()
            }
        };
        if is_by_hand {
            return Ok(Proof::Shown);
        }
        let is_everyday = match (ends, branch.or(tag)) {
            ([_, None], _) => it.after.is_none() && (branch.is_some() || it.is_remote()),
            ([before, Some(after)], _) if self.brings_own_commits(before, after) => false,
            ([None, _], Some(short)) if it.before.is_none() => !self.hides_a_branch(name, short)?,
            _ => branch.is_some() && was_visited(ends)?,
        };
        let mut users = now.areas()?.into_iter().filter(|area| now.head(area).is_ok_and(|it| it.0 == name));
        Ok(if is_everyday && (it.before.is_none() || users.next().is_none()) {
            Proof::Contrary
        } else {
            Proof::Lacking
        })
    }

    fn brings_own_commits(&self, before: Option<ObjectId>, after: ObjectId) -> bool {
        let older = self.own_commits.iter().flat_map(|id| self.graph.parents(*id));
        let known: Vec<_> = older.filter(|id| !self.own_commits.contains(id)).chain(before).collect();
        !self.own_commits.is_empty()
            && self
                .graph
                .only_in(&[self.graph.peel(after)], &known)
                .is_none_or(|new| !new.is_disjoint(self.own_commits))
    }

    fn hides_a_branch(&self, name: &[u8], short: &[u8]) -> io::Result<bool> {
        for other in [&b"refs/heads"[..], b"refs/remotes"].map(|dir| disk::join(dir, short)) {
            if other != name && self.views[1].target(MAIN, &other)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
