//! Whether what a session left in git is safe to merge: its commits, its index and the refs that it moved.

mod additions;
mod commands;
mod refs;
mod repair;
mod staged;

use std::collections::BTreeMap;
use std::io;

pub use additions::Additions;
use agent_shim_fs::disk;
use agent_shim_fs::git::objects::{Leaf, Objects};
use agent_shim_policy::{Facts, Guard, Judge, Kind, Place, Reason};
pub use commands::Present;
use gix::ObjectId;
use gix::bstr::{BString, ByteSlice};

use super::moves::Move;

/// A commit can name any number of paths, and each violation is a row in the trail.
const MAX_LISTED: usize = 1000;

/// Whether a protected file is as someone other than the session left it.
pub type Excuse<'e> = &'e dyn Fn(&[u8], &Objects, Option<Leaf>) -> bool;

/// What decides on a path in a commit or the index.
pub struct PathRules<'r> {
    pub judge: &'r Judge,
    /// Absolute paths that are protected with all that they hold, though no pattern says so.
    pub forced: Vec<&'r [u8]>,
    pub excuse: Excuse<'r>,
}

impl PathRules<'_> {
    /// Nothing is scratch here: what is committed is merged, whatever git would have ignored.
    fn broken(
        &self,
        objects: &Objects,
        relative: &[u8],
        [before, after]: [Option<Leaf>; 2],
    ) -> Option<(Option<Guard>, Reason)> {
        if relative.split_str("/").any(|name| name.eq_ignore_ascii_case(b".git")) {
            return Some((None, Reason::other("git's own folder is in the path")));
        }
        let path = disk::join(disk::bytes(self.judge.worktree()), relative);
        let kind = match after.or(before)?.0 {
            mode if mode.is_link() => Kind::Link,
            mode if mode.is_commit() => Kind::Dir,
            _ => Kind::File,
        };
        let facts = Facts { kind, tracked: before.is_some(), ..Facts::default() };
        let place = self.judge.place_alone(disk::as_path(&path), facts);
        // A link on the way to such a path could lead anywhere.
        let leads_to = |root: &[u8]| kind == Kind::Link && disk::beneath(&path, root).is_some();
        let is_forced = self.forced.iter().any(|root| disk::beneath(root, &path).is_some() || leads_to(root));
        let guard = place.guard.max(is_forced.then_some(Guard::Protected));
        let place = Place { guard, disposable: false, ..place };
        let ruling = self.judge.rule(disk::as_path(&path), place, kind == Kind::Dir);
        let is_breach =
            |(guard, _): &(Guard, Reason)| *guard == Guard::Secret || !(self.excuse)(&path, objects, after);
        let guarded = ruling.guard.filter(|_| guard.is_some()).filter(is_breach);
        guarded.map(|(guard, rule)| (Some(guard), rule)).or(ruling.scope.map(|rule| (None, rule)))
    }
}

/// A change in one commit that breaks a rule.
pub struct Offence {
    commit: ObjectId,
    /// Relative to the worktree.
    path: BString,
    rule: Reason,
}

impl Offence {
    fn reason(&self) -> Reason {
        Reason::After(
            format!("changed in commit {}", self.commit.to_hex_with_len(12)),
            self.rule.clone().into(),
        )
    }
}

#[derive(Default)]
pub struct Verdict {
    /// By the path in the worktree, or by the name of the ref.
    pub violations: Vec<(BString, Reason)>,
    /// What `undo --violations` takes back.
    pub repairs: Vec<Move>,
}

impl Additions<'_> {
    /// With `is_head_lost`, only taking back every move is sure to bring that commit back.
    pub fn verdict(&self, rules: &PathRules, is_head_lost: bool) -> io::Result<Verdict> {
        let tips = self.judged_refs()?;
        let offences = self.offences(&tips.values().copied().collect::<Vec<_>>(), rules)?;
        if !rules.judge.scopes.is_empty() {
            self.reject(&offences)?;
        }
        let staged = self.staged_offences(rules)?;
        let mut verdict = self.judge_refs(rules.judge)?;
        if is_head_lost {
            verdict.repairs = self.moves.clone();
        } else if !offences.is_empty() || !staged.is_empty() {
            let paths: Vec<_> = staged.keys().map(|path| path.as_bstr()).collect();
            let repairs = self.repairs(&tips, &offences, &paths)?;
            let is_new = |it: &Move| {
                verdict.repairs.iter().all(|other| other.part != it.part || other.area != it.area)
            };
            verdict.repairs.extend(repairs.into_iter().filter(is_new).collect::<Vec<_>>());
        }
        let mut by_path: BTreeMap<_, _> = staged
            .into_iter()
            .map(|(path, rule)| (path, Reason::After("staged".into(), rule.into())))
            .collect();
        by_path.extend(offences.iter().rev().map(|it| (it.path.clone(), it.reason())));
        verdict.violations.splice(..0, by_path.into_iter().take(MAX_LISTED));
        verdict.repairs.iter_mut().for_each(|it| it.violation = true);
        Ok(verdict)
    }
}
