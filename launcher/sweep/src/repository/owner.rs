//! Whose move it was. A session can write anything in the git folder, logs included, so nothing there clears it.
//!
//! What does: a time when it ran nothing, the files of a checkout that it cannot write, and the record of another
//! session, whose own sweep answers for the move.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::rc::Rc;

use agent_shim_fs::git::graph::Graph;
use agent_shim_fs::git::objects::{Leaf, Objects};
use agent_shim_fs::git::refs::parse_id;
use agent_shim_fs::{disk, files, git};
use agent_shim_policy::Judge;
use gix::ObjectId;
use gix::bstr::{BString, ByteSlice};

use super::checkout::{has_change, was_touched};
use super::doubt::Doubt;
use super::listing::Listings;
use super::moves::{Move, Owner, Part, missing};
use super::record::GitRecord;
use super::view::{MAIN, View};
use crate::node::Hash;
use crate::store::Store;

/// What is known of the time between two states.
#[derive(Clone, Copy)]
pub struct Evidence<'e> {
    /// No step was open and no command was alive.
    pub was_idle: bool,
    /// It says what the session can write.
    pub judge: &'e Judge,
}

/// The checkouts of a repository, whose files [`Evidence`] reads.
pub fn other_checkouts(common_dir: &[u8]) -> Vec<Vec<u8>> {
    let linked = pointers(common_dir).map(|pointer| disk::split(&pointer).0.to_vec());
    let main = common_dir.strip_suffix(b"/.git").map(<[u8]>::to_vec);
    linked.filter(|dir| git::is_linked_worktree(dir)).chain(main).collect()
}

/// Whether one of them is closed to this process, as it is if it came after that was confined.
pub fn has_closed_checkout(common_dir: &[u8]) -> bool {
    pointers(common_dir)
        .any(|it| disk::open(&it).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied))
}

/// The `.git` files that the repository knows of.
fn pointers(common_dir: &[u8]) -> impl Iterator<Item = Vec<u8>> + use<> {
    let areas: Vec<_> = files::entries(disk::as_path(&disk::join(common_dir, "worktrees"))).collect();
    areas.into_iter().filter_map(|area| git::pointer_target(disk::bytes(&area.path().join("gitdir"))))
}

pub fn attribute(
    store: &Store,
    record: &GitRecord,
    evidence: Evidence,
    moves: &mut [Move],
) -> io::Result<()> {
    let listings = Listings::new(store);
    for moves in moves.chunk_by_mut(|one, other| one.folder == other.folder) {
        let (folder, roots) = (moves[0].folder.clone(), moves[0].roots);
        let object_dirs = record.own.object_dirs_of(&folder);
        let inquiry = Inquiry::new(store, record, evidence, &folder, &object_dirs, &listings, roots)?;
        for it in &mut *moves {
            it.owner = inquiry.owner(it)?;
            it.is_own_work = it.owner != Owner::Other && inquiry.is_own_work(it)?;
        }
        let Some(own) = inquiry.own()?.filter(|_| folder == record.own.common_dir) else { continue };
        let doubt = Doubt {
            views: &inquiry.views,
            graph: Graph::new(Objects::new(&object_dirs, inquiry.views[0].hash)),
            named: record.named(store),
            own_branches: own.heads.each_ref().map(|(name, _)| &name[..]),
            own_commits: &own.committed,
        };
        if moves.iter().all(|it| it.owner != Owner::Session) || doubt.is_wrecked()? {
            continue;
        }
        for it in moves.iter_mut().filter(|it| it.owner == Owner::Session) {
            it.proof = doubt.proof(it, |ends| inquiry.was_visited(ends))?;
        }
        doubt.spread_to_indexes(moves)?;
    }
    Ok(())
}

/// `git worktree add -b` makes a branch, then a HEAD that leads nowhere, and only then what shows whose they are.
/// Returns the places in the record's moves of those that a capture in between has given to the session.
pub fn of_new_worktrees(store: &Store, record: &GitRecord, evidence: Evidence) -> io::Result<Vec<usize>> {
    let (own, listings) = (&record.own, Listings::new(store));
    let is_first = |it: &Move| it.before.as_ref().is_none_or(|id| id.bytes().all(|digit| digit == b'0'));
    let is_doubtful = |(_, it): &(usize, &Move)| {
        it.owner == Owner::Session
            && !it.is_own_work
            && it.folder == own.common_dir
            && !it.is_remote()
            && is_first(it)
    };
    let mut doubtful: Vec<_> = record.moves.iter().enumerate().filter(is_doubtful).collect();
    if doubtful.is_empty() {
        return Ok(Vec::new());
    }
    let roots = [&record.first, &record.last].map(|state| state.root(&own.common_dir));
    let inquiry = Inquiry::new(store, record, evidence, &own.common_dir, &own.object_dirs, &listings, roots)?;
    let mut theirs: BTreeSet<(Vec<u8>, Vec<u8>)> =
        inquiry.peers().map(|peer| (peer.own.area().into(), peer.own.branch.clone())).collect();
    for area in inquiry.other_areas() {
        if matches!(inquiry.checkout(area)?, Checkout::At(_)) {
            theirs.extend(inquiry.views[1].head(area).ok().map(|(branch, _)| (area.into(), branch.into())));
        }
    }
    theirs.retain(|(area, _)| inquiry.views[0].has(area).is_ok_and(|was_there| !was_there));
    doubtful.retain(|(_, it)| {
        theirs.iter().any(|(area, branch)| {
            it.area == *area || matches!(&it.part, Part::Ref(name) if it.is_shared_ref() && name == branch)
        })
    });
    Ok(doubtful.into_iter().map(|(place, _)| place).collect())
}

/// Where a worktree's files are, as far as the session can have had no say in that.
enum Checkout {
    At(Vec<u8>),
    Gone,
    Unproven,
}

struct Worktree {
    checkout: Checkout,
    /// The branch and its commit, before and after.
    heads: [(BString, Option<ObjectId>); 2],
    /// The commits that HEAD's log has gained, or `None` if there is no log. They prove nothing, but git would have
    /// logged them.
    logged: Option<HashSet<ObjectId>>,
    /// Those that the log says were made here.
    committed: HashSet<ObjectId>,
}

impl Worktree {
    /// Before, and after.
    fn is_on(&self, branch: &[u8]) -> [bool; 2] {
        self.heads.each_ref().map(|(name, _)| name == branch)
    }

    fn has_logged(&self, id: Option<ObjectId>) -> bool {
        id.is_some_and(|id| self.logged.as_ref().is_none_or(|logged| logged.contains(&id)))
    }

    fn has_committed(&self, id: Option<ObjectId>) -> bool {
        id.is_some_and(|id| self.committed.contains(&id))
    }
}

struct Inquiry<'i> {
    store: &'i Store,
    record: &'i GitRecord,
    evidence: Evidence<'i>,
    folder: &'i [u8],
    /// `None` in the submodule of another worktree.
    own_area: Option<&'i [u8]>,
    areas: BTreeSet<Vec<u8>>,
    views: [View<'i>; 2],
    objects: Objects<'i>,
    peers: OnceCell<Vec<GitRecord>>,
    worktrees: RefCell<HashMap<Vec<u8>, Rc<Worktree>>>,
}

impl<'i> Inquiry<'i> {
    fn new(
        store: &'i Store,
        record: &'i GitRecord,
        evidence: Evidence<'i>,
        folder: &'i [u8],
        object_dirs: &'i [Vec<u8>],
        listings: &Listings<'i>,
        roots: [Hash; 2],
    ) -> io::Result<Self> {
        let views = [View::new(listings, roots[0])?, View::new(listings, roots[1])?];
        Ok(Self {
            store,
            record,
            evidence,
            own_area: record.own.area_in(folder),
            areas: &views[0].areas()? | &views[1].areas()?,
            objects: Objects::new(object_dirs, views[0].hash),
            folder,
            views,
            peers: OnceCell::new(),
            worktrees: RefCell::default(),
        })
    }

    fn owner(&self, it: &Move) -> io::Result<Owner> {
        let is_shared = it.is_shared_ref() || matches!(it.part, Part::Stash(_) | Part::History);
        let is_own = match &it.part {
            Part::Ref(name) if is_shared => self.own()?.is_some_and(|own| own.is_on(name) == [true; 2]),
            _ => !is_shared && self.own_area == Some(&it.area),
        };
        let shown = match &it.part {
            _ if is_own => None,
            Part::History => None,
            _ if self.own_area.is_none() => self.views[1].has(MAIN)?.then_some(Owner::Other),
            Part::Setting(_) => None,
            Part::Stash(id) => self.of_stash(it, id)?,
            Part::Ref(name) if is_shared => self.of_shared_ref(it, name)?,
            _ => self.of_other_worktree(it)?,
        };
        Ok(shown.unwrap_or(if self.evidence.was_idle { Owner::Operator } else { Owner::Session }))
    }

    fn is_own_work(&self, it: &Move) -> io::Result<bool> {
        let Some(own) = self.own()? else { return Ok(false) };
        Ok(match &it.part {
            Part::Ref(name) if it.is_shared_ref() => {
                own.is_on(name).contains(&true) || own.has_committed(self.id(&it.after))
            }
            Part::Stash(_) | Part::History | Part::Setting(_) => false,
            _ => self.own_area == Some(&it.area),
        })
    }

    fn own(&self) -> io::Result<Option<Rc<Worktree>>> {
        self.own_area.map(|area| self.worktree(area)).transpose()
    }

    fn worktree(&self, area: &[u8]) -> io::Result<Rc<Worktree>> {
        if let Some(known) = self.worktrees.borrow().get(area) {
            return Ok(known.clone());
        }
        let [old, new] = &self.views;
        let (older, log) = (old.log(area, b"HEAD")?, new.log(area, b"HEAD")?);
        let committed = log.iter().filter(|it| it.message.starts_with(b"commit")).map(|it| it.new).collect();
        let has_log = !older.is_empty() || !log.is_empty();
        // Git logs a move before it makes it, and a capture can fall in between.
        let older = &older[..older.len().saturating_sub(1)];
        let worktree = Worktree {
            checkout: self.checkout(area)?,
            heads: [old.head(area)?, new.head(area)?],
            logged: has_log.then(|| missing(log, older).iter().map(|it| it.new).collect()),
            committed,
        };
        Ok(self.worktrees.borrow_mut().entry(area.to_vec()).or_insert(worktree.into()).clone())
    }

    fn other_areas(&self) -> impl Iterator<Item = &[u8]> {
        self.areas.iter().map(|area| &area[..]).filter(|area| Some(*area) != self.own_area)
    }

    /// The sessions that ran at the same time in the repository's other worktrees.
    fn peers(&self) -> impl Iterator<Item = &GitRecord> {
        let peers = self.peers.get_or_init(|| self.record.peers(self.store));
        peers.iter().filter(|peer| peer.own.common_dir == self.folder)
    }

    fn has_live_peer(&self, area: &[u8]) -> bool {
        self.peers().any(|peer| peer.own.area() == area && peer.ended.is_none())
    }

    fn id(&self, value: &Option<String>) -> Option<ObjectId> {
        parse_id(value.as_ref()?.as_bytes(), self.views[0].hash)
    }

    fn of_shared_ref(&self, it: &Move, name: &[u8]) -> io::Result<Option<Owner>> {
        if it.is_remote() {
            return Ok(None);
        }
        let (before, after) = (self.id(&it.before), self.id(&it.after));
        let is_own_work = self.own()?.is_some_and(|own| own.has_committed(after));
        for peer in self.peers().filter(|peer| peer.ended.is_some() && peer.owns_up_to(it)) {
            // Two tickets can make the very same commit.
            if !is_own_work || peer.own.branch == name && self.worktree(peer.own.area())?.has_committed(after)
            {
                return Ok(Some(Owner::Other));
            }
        }
        // A queue drops the branch of a ticket that is over.
        if it.after.is_none() && self.peers().any(|peer| peer.has_left(name)) {
            return Ok(Some(Owner::Other));
        }
        for area in self.other_areas() {
            let other = self.worktree(area)?;
            let ([had, has], is_logged) = (other.is_on(name), other.has_logged(after));
            let is_peers = ((had || has) && is_logged || other.has_committed(after) && !is_own_work)
                && self.has_live_peer(area);
            match &other.checkout {
                _ if is_peers => return Ok(Some(Owner::Other)),
                Checkout::Gone if had && !is_own_work => return Ok(Some(Owner::Other)),
                Checkout::At(_) if it.before.is_none() && (has || is_logged && !is_own_work) => {
                    return Ok(Some(Owner::Other));
                }
                // `git branch -m`
                Checkout::At(_) if had && it.after.is_none() && other.heads[1].1 == before => {
                    return Ok(other.has_logged(before).then_some(Owner::Other));
                }
                Checkout::At(dir) if (had || has) && is_logged && self.bears_out(dir, [before, after]) => {
                    let has_peer = self.peers().any(|peer| peer.own.area() == area);
                    return Ok(Some(if has_peer { Owner::Other } else { Owner::Operator }));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn of_stash(&self, it: &Move, id: &str) -> io::Result<Option<Owner>> {
        let stash = parse_id(id.as_bytes(), self.views[0].hash).and_then(|id| self.objects.commit(id));
        let Some((id, commit)) = stash else { return Ok(None) };
        let entry =
            self.views[usize::from(it.after.is_some())].stashes()?.into_iter().find(|it| it.new == id);
        let message = entry.map(|entry| entry.message).unwrap_or_default();
        for area in self.other_areas() {
            let other = self.worktree(area)?;
            let (Checkout::At(dir), branch) = (&other.checkout, &other.heads[1].0) else { continue };
            let made_on = [b"n ", branch.strip_prefix(b"refs/heads/").unwrap_or(branch), b":"].concat();
            let ends = [commit.parents.first().copied(), Some(id)];
            // One that is dropped must have been applied there.
            let is_applied =
                || self.changes(ends).is_some_and(|it| !it.is_empty()) && self.bears_out(dir, ends);
            if if it.after.is_some() { message.contains_str(made_on) } else { is_applied() } {
                return Ok(Some(Owner::Other));
            }
        }
        Ok(None)
    }

    fn of_other_worktree(&self, it: &Move) -> io::Result<Option<Owner>> {
        let other = self.worktree(&it.area)?;
        let is_theirs = match (&it.part, &other.checkout) {
            (_, Checkout::Gone) => true,
            _ if !self.views[1].has(&it.area)? => false,
            (Part::File(path), _) if it.area == MAIN && !is_of_an_operation(path) => false,
            (Part::Ref(name), checkout) if name == b"HEAD" => {
                let ends = other.heads.each_ref().map(|(_, id)| *id);
                let is_shown = matches!(checkout, Checkout::At(dir) if self.bears_out(dir, ends));
                (is_shown || self.has_peer_that_owns(it)) && other.has_logged(ends[1])
            }
            _ if self.has_peer_that_owns(it) => true,
            (Part::Index, Checkout::At(dir)) => self.is_staged_from(dir, &it.area)?,
            (_, checkout) => matches!(checkout, Checkout::At(_)),
        };
        Ok(is_theirs.then_some(Owner::Other))
    }

    fn has_peer_that_owns(&self, it: &Move) -> bool {
        self.has_live_peer(&it.area) || self.peers().any(|peer| peer.owns_up_to(it))
    }

    fn is_in_reach(&self, path: &[u8]) -> bool {
        self.evidence.judge.rule_outside(disk::as_path(path)).grant.is_ok()
    }

    fn checkout(&self, area: &[u8]) -> io::Result<Checkout> {
        let git_dir = disk::join(self.folder, area);
        let named = |view: &View| {
            let text = view.read(area, "gitdir").ok()??;
            disk::resolve(&git_dir, text.trim_ascii_end())
        };
        let is_out_of_reach = |path: &[u8]| !self.is_in_reach(path);
        if area == MAIN {
            let dir = self.folder.strip_suffix(b"/.git").filter(|dir| is_out_of_reach(dir));
            return Ok(dir.map_or(Checkout::Unproven, |dir| Checkout::At(dir.to_vec())));
        }
        let mut pointers = self.views.iter().filter_map(named).filter(|pointer| is_out_of_reach(pointer));
        if let Some(pointer) =
            pointers.find(|pointer| git::pointer_target(pointer).as_ref() == Some(&git_dir))
        {
            return Ok(Checkout::At(disk::split(&pointer).0.to_vec()));
        }
        // Had the session rewritten the pointer, any folder that never was would seem to be gone.
        let launch = View::new(&self.views[0].listings, self.record.first.root(self.folder))?;
        let is_gone = |pointer: Vec<u8>| {
            let found = disk::parent_of(&pointer).and_then(|(dir, name)| disk::stat(dir, name));
            is_out_of_reach(&pointer) && matches!(disk::present(found), Ok(None))
        };
        let of_peer =
            || self.peers().find(|it| it.own.area() == area).map(|it| disk::join(&it.own.worktree, ".git"));
        let pointer = named(&launch).or_else(|| named(&self.views[0])).or_else(of_peer);
        Ok(if pointer.is_some_and(is_gone) { Checkout::Gone } else { Checkout::Unproven })
    }

    fn changes(&self, commits: [Option<ObjectId>; 2]) -> Option<BTreeMap<BString, [Option<Leaf>; 2]>> {
        let tree = |id: Option<ObjectId>| Some(self.objects.commit(id?)?.1.tree);
        self.objects.changes([tree(commits[0])?, tree(commits[1])?])
    }

    /// Whether the files of a checkout went from one commit to the other.
    fn bears_out(&self, dir: &[u8], commits: [Option<ObjectId>; 2]) -> bool {
        self.changes(commits).is_some_and(|all| all.iter().all(|(path, ends)| self.holds(dir, path, *ends)))
    }

    /// Whether a checkout has logged the second commit, and has been written wherever the two differ.
    fn was_visited(&self, commits: [Option<ObjectId>; 2]) -> io::Result<bool> {
        let changes = self.changes(commits);
        for area in self.other_areas() {
            let other = self.worktree(area)?;
            let (Checkout::At(dir), Some(changes)) = (&other.checkout, &changes) else { continue };
            let is_shown = |path: Vec<u8>| {
                !self.is_in_reach(&path) && was_touched(&path, self.record.started.as_nanosecond() as i64)
            };
            if other.has_logged(commits[1]) && changes.keys().all(|path| is_shown(disk::join(dir, path))) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether all that is newly staged in a worktree is in its files or in its HEAD.
    fn is_staged_from(&self, dir: &[u8], area: &[u8]) -> io::Result<bool> {
        let (Some(old), Some(new)) = (self.views[0].staged(area)?, self.views[1].staged(area)?) else {
            return Ok(false);
        };
        let known: BTreeSet<_> = old.iter().map(|entry| (&entry.path, entry.id)).collect();
        let head = self.views[1].head(area)?.1.and_then(|id| self.objects.commit(id));
        let mut added = new.iter().filter(|it| it.stage == 0 && !known.contains(&(&it.path, it.id)));
        Ok(!new.is_empty()
            && added.all(|entry| {
                let committed =
                    head.as_ref().and_then(|(_, head)| self.objects.entry(head.tree, &entry.path)?);
                let leaf = entry.leaf();
                entry.id.is_empty_blob()
                    || committed == leaf
                    || self.holds(dir, &entry.path, [committed, leaf])
            }))
    }

    fn holds(&self, dir: &[u8], path: &[u8], ends: [Option<Leaf>; 2]) -> bool {
        let path = disk::join(dir, path);
        !self.is_in_reach(&path) && has_change(&self.objects, &path, ends)
    }
}

/// Whether a file of the main git folder is its worktree's alone.
fn is_of_an_operation(path: &[u8]) -> bool {
    path.first().is_some_and(u8::is_ascii_uppercase)
        || ["rebase-", "sequencer/", "info/sparse-checkout"].iter().any(|it| path.starts_with(it.as_bytes()))
}
