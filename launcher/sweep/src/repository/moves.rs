//! What differs between two states, in git's terms. Packing refs or refreshing the index moves nothing.

use std::collections::{BTreeSet, HashMap};
use std::io;

use agent_shim_fs::disk;
use agent_shim_fs::git::refs::{LogEntry, Target, is_per_worktree};
use gix::bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::keeper::State;
use super::listing::{Differences, Listings};
use super::view::{MAIN, STASH, View, file_digest, split_area, values_digest};
use crate::node::Hash;
use crate::store::Store;

/// The state of an unfinished operation, and what changes how git reads the history or the worktree.
/// Other files count only if they are deleted.
const STATE: &str = "BISECT_ CHERRY_PICK_HEAD MERGE_ REBASE_HEAD REVERT_HEAD SQUASH_MSG rebase-apply/ rebase-merge/ \
                     sequencer/ shallow info/attributes info/grafts info/sparse-checkout objects/info/";
/// Read as refs, or left to the sweep of files.
const ELSEWHERE: &str =
    "HEAD commondir config config.worktree gitdir hooks index logs packed-refs refs reftable";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Part {
    /// Git no longer finds the area, or cannot read its refs.
    Folder,
    /// Files of objects or entries of logs went, as they do in any `git gc`.
    History,
    Ref(Vec<u8>),
    /// One entry of the stash, by its commit.
    Stash(String),
    Index,
    File(Vec<u8>),
    /// A key of the config that names no program. The others are left to the sweep of files.
    Setting(String),
}

/// How much speaks for a move being the session's, where nothing proves that it is someone else's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Proof {
    Shown,
    /// It is judged as the session's, but undo leaves it unless told otherwise.
    Lacking,
    /// All points to someone else, so it is no violation either.
    Contrary,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Owner {
    /// Also where there is doubt.
    Session,
    /// Someone who answers to no sweep, so that the commits which came with it count as existing.
    Operator,
    /// Anyone else, such as another session.
    Other,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    /// The common git folder.
    pub folder: Vec<u8>,
    /// In it, that of the worktree whose part it is. Empty for the main one's, and for what all share.
    pub area: Vec<u8>,
    pub part: Part,
    /// For a ref or a stash, an id or `ref: NAME`. Otherwise a digest.
    pub before: Option<String>,
    pub after: Option<String>,
    pub owner: Owner,
    /// It is one of a record's `repairs`.
    pub violation: bool,
    /// It is the session's by more than doubt: of its own worktree or branch, or onto a commit that it made.
    pub(super) is_own_work: bool,
    pub(super) proof: Proof,
    /// The whole folder, before and after.
    pub(super) roots: [Hash; 2],
}

impl Move {
    /// As git would name it in the worktree of `own_area`. `None` unless it is a ref or a stash.
    pub fn ref_name(&self, own_area: &[u8]) -> Option<BString> {
        match &self.part {
            Part::Stash(_) => Some(STASH.into()),
            Part::Ref(name) if self.area == own_area || self.is_shared_ref() => Some(name[..].into()),
            Part::Ref(name) if self.area == MAIN => Some(disk::join(b"main-worktree", name).into()),
            Part::Ref(name) => Some(disk::join(&self.area, name).into()),
            _ => None,
        }
    }

    pub fn is_shared_ref(&self) -> bool {
        matches!(&self.part, Part::Ref(name) if !is_per_worktree(name))
    }

    /// Whether it only mirrors where a remote's branch stands.
    pub fn is_remote(&self) -> bool {
        matches!(&self.part, Part::Ref(name) if name.starts_with(b"refs/remotes/") || name.starts_with(b"refs/prefetch/"))
    }

    /// What is taken back in order to redo this.
    pub fn reversed(self) -> Self {
        Self { before: self.after, after: self.before, roots: [self.roots[1], self.roots[0]], ..self }
    }

    /// Adds the contents that pruning must spare for these, with their sizes.
    pub fn add_needs(moves: &[Self], store: &Store, needs: &mut HashMap<Hash, u64>) -> io::Result<()> {
        let listings = Listings::new(store);
        moves.iter().flat_map(|it| it.roots).try_for_each(|root| listings.add_needs(root, needs))
    }
}

/// All are the session's, until [`super::Evidence`] says otherwise.
pub fn moves(store: &Store, before: &State, after: &State) -> io::Result<Vec<Move>> {
    let (listings, mut all) = (Listings::new(store), Vec::new());
    for (folder, old) in &before.folders {
        let roots = [*old, after.root(folder)];
        if roots[0] == roots[1] {
            continue;
        }
        let (old, new) = (View::new(&listings, roots[0])?, View::new(&listings, roots[1])?);
        let mut by_area = HashMap::<_, Differences>::new();
        for (path, ends) in listings.differences(roots, b"")? {
            let (area, rest) = split_area(&path);
            by_area.entry(area.to_vec()).or_default().insert(rest.into(), ends);
        }
        for area in old.areas()? {
            let differences = by_area.remove(&area).unwrap_or_default();
            all.extend(in_area([&old, &new], &area, &differences)?.into_iter().map(
                |(part, [before, after])| {
                    let (folder, area) = (folder.clone(), area.clone());
                    Move {
                        folder,
                        area,
                        part,
                        before,
                        after,
                        owner: Owner::Session,
                        violation: false,
                        is_own_work: false,
                        proof: Proof::Shown,
                        roots,
                    }
                },
            ));
        }
    }
    Ok(all)
}

type Found = Vec<(Part, [Option<String>; 2])>;

fn in_area([old, new]: [&View; 2], area: &[u8], differences: &Differences) -> io::Result<Found> {
    let mut found = Found::new();
    if !old.has(area)? {
        return Ok(found);
    }
    let tops: BTreeSet<_> = differences.keys().map(|path| top(path)).collect();
    let touches = |names: &str| names.split(' ').any(|name| tops.contains(name.as_bytes()));
    let touches_many = touches("config packed-refs reftable");
    let is_lost = !new.has(area)? || touches_many && old.is_sound(area)? && !new.is_sound(area)?;
    found.extend(is_lost.then(|| (Part::Folder, [Some(String::new()), None])));
    let mut names: BTreeSet<_> =
        differences.keys().filter(|path| matches!(top(path), b"HEAD" | b"refs")).cloned().collect();
    if touches_many || is_lost {
        for stack in [old.stack(area)?, new.stack(area)?] {
            names.extend(stack.refs.keys().cloned());
        }
    }
    names.extend(differences.contains_key(b"logs/refs/stash".as_bstr()).then(|| STASH.into()));
    names.retain(|name| area == MAIN || is_per_worktree(name));
    found.extend(of_refs([old, new], area, &names)?);
    if is_lost {
        return Ok(found);
    }
    if area == MAIN && touches("config") && old.config.is_some() && new.config.is_some() {
        let ends = [old, new].map(View::harmless_settings);
        for key in ends.iter().flat_map(|it| it.keys()).collect::<BTreeSet<_>>() {
            found.push((
                Part::Setting(key.clone()),
                ends.each_ref().map(|it| it.get(key).map(|it| values_digest(it))),
            ));
        }
    }
    if touches("index") || tops.iter().any(|name| name.starts_with(b"sharedindex.")) {
        found.push((Part::Index, [old.index_digest(area)?, new.index_digest(area)?]));
    }
    let mut lost_history = !lost_logs([old, new], area)?.is_empty();
    for (path, [before, after]) in differences {
        let is_elsewhere = ELSEWHERE.split(' ').any(|it| it.as_bytes() == top(path));
        if STATE.split(' ').any(|it| path.starts_with(it.as_bytes())) {
            found.push((Part::File(path.to_vec()), [before, after].map(|end| end.as_ref().map(file_digest))));
        } else if path.starts_with(b"objects/") {
            lost_history |= before.is_some();
        } else if before.is_none() && !is_elsewhere && is_named_as_branch(new, path)? {
            found.push((Part::File(path.to_vec()), [None, after.as_ref().map(file_digest)]));
        } else if after.is_none() && !is_elsewhere && !is_disposable(path) {
            found.push((Part::File(path.to_vec()), [before.as_ref().map(file_digest), None]));
        }
    }
    found.extend(lost_history.then(|| (Part::History, [Some(String::new()), None])));
    found.retain(|(_, [before, after])| before != after);
    Ok(found)
}

/// Git would read it as a ref, and before the branch.
fn is_named_as_branch(view: &View, path: &[u8]) -> io::Result<bool> {
    Ok(!path.ends_with(b"HEAD") && view.target(MAIN, &disk::join(b"refs/heads", path))?.is_some())
}

fn top(path: &[u8]) -> &[u8] {
    path.split_once_str("/").map_or(path, |(top, _)| top)
}

/// Git clears these out by itself.
fn is_disposable(path: &[u8]) -> bool {
    ["sharedindex.", "rr-cache/", "lfs/tmp/", "info/exclude"].iter().any(|it| path.starts_with(it.as_bytes()))
        || path.ends_with(b"MSG")
}

fn of_refs([old, new]: [&View; 2], area: &[u8], names: &BTreeSet<BString>) -> io::Result<Found> {
    let stashes = if names.contains(STASH) { [old.stashes()?, new.stashes()?] } else { Default::default() };
    let mut found = Found::new();
    for name in names {
        let ends = [old.target(area, name)?, new.target(area, name)?];
        // Unless its ref and its log disagree, the stash is its entries.
        let is_orderly = |end: usize| ends[end] == stashes[end].last().map(|top| Target::Id(top.new));
        if ends[0] != ends[1] && !(name == STASH && is_orderly(1) && (is_orderly(0) || ends[1].is_some())) {
            found.push((Part::Ref(name.to_vec()), ends.map(|end| end.map(|it| it.to_string()))));
        }
    }
    let ids = stashes.map(|entries| entries.iter().map(|entry| entry.new).collect::<BTreeSet<_>>());
    for id in ids[0].symmetric_difference(&ids[1]) {
        let ends = ids.each_ref().map(|ids| ids.contains(id).then(|| id.to_string()));
        found.push((Part::Stash(id.to_string()), ends));
    }
    Ok(found)
}

/// The entries that went from the logs of refs which are still there.
pub fn lost_logs([old, new]: [&View; 2], area: &[u8]) -> io::Result<Vec<(BString, Vec<LogEntry>)>> {
    let dir = disk::join(area, if old.uses_reftable { "reftable" } else { "logs" });
    let changed = old.listings.differences([old.root, new.root], &dir)?;
    let names: BTreeSet<BString> = match old.uses_reftable && !changed.is_empty() {
        true => old.stack(area)?.log_entries().map(|(name, _)| name.clone()).collect(),
        false => changed.keys().map(|path| path[dir.len() + 1..].into()).collect(),
    };
    let mut lost = Vec::new();
    for name in names.into_iter().filter(|name| name != STASH) {
        let entries = missing(old.log(area, &name)?, &new.log(area, &name)?);
        if !entries.is_empty() && new.target(area, &name)?.is_some() {
            lost.push((name, entries));
        }
    }
    Ok(lost)
}

/// Those of `entries` that are not in `log`.
pub fn missing(mut entries: Vec<LogEntry>, log: &[LogEntry]) -> Vec<LogEntry> {
    let logged: BTreeSet<_> = log.iter().map(LogEntry::identity).collect();
    entries.retain(|entry| !logged.contains(&entry.identity()));
    entries
}

/// Joins the moves of one part that follow each other and have one owner, and drops those that lead nowhere.
pub fn net(moves: impl IntoIterator<Item = Move>) -> Vec<Move> {
    let (mut joined, mut latest) = (Vec::<Move>::new(), HashMap::new());
    for next in moves {
        let key = (next.folder.clone(), next.area.clone(), next.part.clone());
        let last = latest.get(&key).and_then(|position: &usize| joined.get_mut(*position));
        match last
            .filter(|last| (last.owner, last.proof) == (next.owner, next.proof) && last.after == next.before)
        {
            Some(last) => {
                (last.after, last.roots[1]) = (next.after, next.roots[1]);
                last.is_own_work |= next.is_own_work;
            }
            None => {
                latest.insert(key, joined.len());
                joined.push(next);
            }
        }
    }
    joined.retain(|it| it.before != it.after);
    joined
}
