//! The commits that came during a session: which of them are its own, and what each of those changed.

use std::cell::{LazyCell, OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::rc::Rc;

use agent_shim_fs::disk;
use agent_shim_fs::git::graph::{Graph, MAX_FOUND};
use agent_shim_fs::git::objects::{Leaf, Objects};
use agent_shim_fs::git::refs::parse_id;
use agent_shim_policy::Reason;
use gix::ObjectId;
use gix::bstr::BString;

use super::{Offence, PathRules};
use crate::repository::listing::Listings;
use crate::repository::moves::{Move, Owner, Part, Proof, net};
use crate::repository::record::GitRecord;
use crate::repository::rejected::Rejected;
use crate::repository::view::{MAIN, STASH, View};
use crate::store::Store;

/// A rebase or an amend writes older commits again. It is recognised if they are no more than this.
const MAX_REPLAYED: usize = 1000;
const MAX_JOINED: usize = 1 << 20;

pub type Changes = BTreeMap<BString, [Option<Leaf>; 2]>;

/// Who brought a ref to a commit. Of two moves at one time, the first of these counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Remote,
    Operator,
    Session,
}

pub struct Additions<'a> {
    pub(super) record: &'a GitRecord,
    /// At launch, and at the last capture.
    pub(super) views: [View<'a>; 2],
    pub(super) graph: Graph<'a>,
    /// The session's own net moves in its own repository.
    pub(super) moves: Vec<Move>,
    /// The commits at launch, without their ancestors.
    launch_tips: Vec<ObjectId>,
    /// Those that an earlier sweep rejected.
    rejected: Vec<ObjectId>,
    /// Each commit that came, and whether someone else answers for it.
    came: HashMap<ObjectId, bool>,
    changes: RefCell<HashMap<ObjectId, Option<Rc<Changes>>>>,
    brought: OnceCell<Changes>,
}

impl<'a> Additions<'a> {
    /// `asked` are commits to know of besides those that refs lead to.
    pub fn find(
        store: &'a Store,
        record: &'a GitRecord,
        has_scope: bool,
        asked: &[ObjectId],
    ) -> io::Result<Self> {
        let listings = &Listings::new(store);
        let folder = &record.own.common_dir;
        let views =
            [View::new(listings, record.first.root(folder))?, View::new(listings, record.last.root(folder))?];
        let mut moves = net(record.moves.iter().filter(|it| it.folder == *folder).cloned());
        moves.retain(|it| it.owner == Owner::Session && it.proof != Proof::Contrary);
        let stack = views[0].stack(MAIN)?;
        let tips = stack.refs.iter().filter(|(name, _)| *name != STASH).filter_map(|(_, target)| target.id());
        let mut additions = Self {
            launch_tips: tips.chain(views[0].head(record.own.area())?.1).collect(),
            graph: Graph::new(Objects::new(&record.own.object_dirs, views[0].hash)),
            record,
            views,
            moves,
            rejected: Vec::new(),
            came: HashMap::new(),
            changes: RefCell::default(),
            brought: OnceCell::new(),
        };
        if has_scope {
            let main = additions.views[0].head(MAIN)?.1;
            additions.rejected = Rejected::of(&store.state, folder).standing(&additions.graph, main);
            additions.leave_out_rejected();
            additions.leave_out_fetched();
        }
        additions.came = additions.sort_out(has_scope, asked)?;
        Ok(additions)
    }

    /// A rejected commit, and what is built on it, is judged as if it had come after the launch.
    fn leave_out_rejected(&mut self) {
        let (graph, tips) = (&self.graph, &mut self.launch_tips);
        for rejected in &self.rejected {
            tips.iter_mut().for_each(|id| *id = graph.peel(*id));
            let Some(above) = graph.only_in(tips, &graph.parents(*rejected)) else { continue };
            let mut tainted = HashSet::new();
            for id in graph.in_order(tips, |id| above.contains(id)) {
                if id == *rejected || graph.parents(id).iter().any(|it| tainted.contains(it)) {
                    tainted.insert(id);
                }
            }
            tips.extend(tainted.iter().flat_map(|id| graph.parents(*id)));
            tips.retain(|id| !tainted.contains(id));
        }
    }

    /// Someone's `git fetch origin main:main` leaves no trace in a checkout, but the remote bears it out.
    fn leave_out_fetched(&mut self) {
        let confirmed = self.record.confirmed(self.views[0].listings.store);
        let is_fetched = |it: &Move| match (self.id(&it.before), self.id(&it.after)) {
            (Some(before), Some(after)) if it.proof == Proof::Lacking && !it.is_remote() => {
                self.graph.is_within(after, &confirmed) && self.graph.is_within(before, &[after])
            }
            _ => false,
        };
        self.moves = self.moves.iter().filter(|it| !is_fetched(it)).cloned().collect();
    }

    /// The newest of a commit of the launch and its first parents that holds no rejected one.
    pub(super) fn before_rejected(&self, id: ObjectId) -> Option<ObjectId> {
        let mut line = std::iter::successors(Some(id), |id| self.graph.parents(*id).first().copied());
        line.find(|id| !self.came.contains_key(id))
    }

    /// Keeps the offending commits in mind for later sessions.
    pub(super) fn reject(&self, offences: &[Offence]) -> io::Result<()> {
        let (main, _) = self.views[1].head(MAIN)?;
        let is_of_main = |it: &&Move| matches!(&it.part, Part::Ref(name) if main == name[..]);
        let moved_to: Vec<_> =
            self.moves.iter().filter(is_of_main).filter_map(|it| self.id(&it.after)).collect();
        let all = Rejected::of(&self.views[0].listings.store.state, &self.record.own.common_dir);
        let new: HashSet<_> = offences.iter().map(|it| it.commit).collect();
        for id in new.iter().chain(&self.rejected) {
            let is_on_main = !moved_to.is_empty() && self.graph.is_within(*id, &moved_to);
            if is_on_main || new.contains(id) {
                all.add(*id, is_on_main)?;
            }
        }
        Ok(())
    }

    pub(super) fn area(&self) -> &[u8] {
        self.record.own.area()
    }

    /// The session's area, and those of the worktrees that lay within its own at launch.
    pub(super) fn own_areas(&self) -> io::Result<Vec<Vec<u8>>> {
        let (launch, own) = (&self.views[0], &self.record.own);
        let lies_within = |area: &Vec<u8>| {
            let text = launch.read(area, "gitdir").ok()??;
            let pointer = disk::resolve(&disk::join(&own.common_dir, area), text.trim_ascii_end())?;
            disk::beneath(&own.worktree, &pointer).map(drop)
        };
        Ok(launch
            .areas()?
            .into_iter()
            .filter(|area| area == own.area() || lies_within(area).is_some())
            .collect())
    }

    /// The branches that those began on.
    pub(super) fn own_branches(&self) -> io::Result<Vec<BString>> {
        self.own_areas()?.iter().map(|area| Ok(self.views[0].head(area)?.0)).collect()
    }

    pub(super) fn id(&self, value: &Option<String>) -> Option<ObjectId> {
        parse_id(value.as_ref()?.as_bytes(), self.views[0].hash).map(|id| self.graph.peel(id))
    }

    /// HEAD, the branch that the session began on, and the refs that it made or brought to its own work.
    pub(super) fn judged_refs(&self) -> io::Result<BTreeMap<BString, ObjectId>> {
        let mut names = vec![self.views[0].head(self.area())?.0, self.views[1].head(self.area())?.0];
        let own = self.own_branches()?;
        for it in self.moves.iter().filter(|it| it.is_shared_ref()) {
            let Part::Ref(name) = &it.part else { continue };
            let is_new_branch = it.before.is_none() && name.starts_with(b"refs/heads/");
            names.extend(
                (it.is_own_work || is_new_branch || own.iter().any(|it| it == name)).then(|| name[..].into()),
            );
        }
        let mut tips = BTreeMap::new();
        for name in names {
            let (name, id) = self.views[1].follow(self.area(), &name)?;
            tips.extend(id.map(|id| (name, self.graph.peel(id))));
        }
        Ok(tips)
    }

    /// A commit is of whoever first brought a ref to it, and in doubt the session's.
    fn sort_out(&self, has_scope: bool, asked: &[ObjectId]) -> io::Result<HashMap<ObjectId, bool>> {
        let confirmed = self.record.confirmed(self.views[0].listings.store);
        let mut claims: Vec<_> = confirmed.into_iter().map(|id| (id, Claim::Remote)).collect();
        let moves: Vec<_> =
            self.record.moves.iter().filter(|it| it.folder == self.record.own.common_dir).collect();
        for together in moves.chunk_by(|one, other| one.roots == other.roots) {
            let claim = |it: &&Move| match it.owner {
                _ if !matches!(it.part, Part::Ref(_)) => None,
                // Without a scope nothing is merged unread, and a pull is everyday work.
                _ if !has_scope && it.is_remote() && !it.is_own_work => Some(Claim::Remote),
                Owner::Operator => Some(Claim::Operator),
                Owner::Session if it.is_own_work => Some(Claim::Session),
                _ => None,
            };
            let start = claims.len();
            claims.extend(
                together
                    .iter()
                    .filter_map(|it| Some((claim(it)?, self.id(&it.after)?)))
                    .map(|it| (it.1, it.0)),
            );
            claims[start..].sort_by_key(|(_, claim)| *claim);
        }
        let tips: Vec<_> = self.judged_refs()?.into_values().chain(asked.iter().copied()).collect();
        let too_many =
            || io::Error::other(format!("over {MAX_FOUND} commits came, which are too many to judge"));
        if self.graph.only_in(&tips, &self.launch_tips).ok_or_else(too_many)?.is_empty() {
            return Ok(HashMap::new());
        }
        claims.retain(|(id, _)| self.graph.commit(*id).is_some());
        claims.extend(tips.iter().map(|id| (*id, Claim::Session)));
        let starts: Vec<_> = claims.iter().map(|(id, _)| *id).collect();
        let new = self.graph.only_in(&starts, &self.launch_tips).ok_or_else(too_many)?;
        let mut came = HashMap::new();
        let held =
            |tip: &ObjectId| HashSet::<_>::from_iter(self.graph.in_order(&[*tip], |id| new.contains(id)));
        let held = LazyCell::new(|| tips.iter().map(held).collect::<Vec<_>>());
        for (tip, claim) in claims {
            let claimed = self.graph.in_order(&[tip], |id| new.contains(id) && !came.contains_key(id));
            // The operator's files vouch for the last commit of a move, and not for a stop on the way there.
            let stops_short =
                |held: &HashSet<_>| !held.contains(&tip) && claimed.iter().any(|id| held.contains(id));
            if claim != Claim::Operator || !held.iter().any(stops_short) {
                came.extend(claimed.into_iter().map(|id| (id, claim != Claim::Session)));
            }
        }
        Ok(came)
    }

    /// The commits that `tips` have gained, each after its parents, and whether it is the session's.
    pub(super) fn gained(&self, tips: &[ObjectId]) -> Vec<(ObjectId, bool)> {
        let gained = self.graph.in_order(tips, |id| self.came.contains_key(id));
        gained.into_iter().map(|id| (id, !self.came[&id])).collect()
    }

    /// Commits in whose making, and that of their ancestors, the session surely had no part.
    pub fn existing(&self, has_scope: bool) -> Vec<ObjectId> {
        let is_sure = |it: &&Move| it.owner == Owner::Operator;
        let mut tips: Vec<_> =
            self.record.moves.iter().filter(is_sure).filter_map(|it| self.id(&it.after)).collect();
        tips.extend(self.came.iter().filter(|(_, is_theirs)| has_scope && **is_theirs).map(|(id, _)| *id));
        tips.extend(self.record.confirmed(self.views[0].listings.store).into_iter().filter(|_| !has_scope));
        let mut clear = HashSet::new();
        for (id, is_own) in self.gained(&tips) {
            let is_clear = |parent: &ObjectId| clear.contains(parent) || !self.came.contains_key(parent);
            if !is_own && self.graph.parents(id).iter().all(is_clear) {
                clear.insert(id);
            }
        }
        self.launch_tips.iter().copied().chain(clear).collect()
    }

    pub(super) fn tree(&self, commit: Option<ObjectId>) -> Option<ObjectId> {
        commit.map_or(Some(self.graph.objects.empty_tree()), |id| Some(self.graph.commit(id)?.tree))
    }

    pub(super) fn between(&self, old: Option<ObjectId>, new: Option<ObjectId>) -> Option<Changes> {
        self.graph.objects.changes([self.tree(old)?, self.tree(new)?])
    }

    /// The outer `None` says that an object could not be read.
    pub(super) fn leaf(&self, commit: Option<ObjectId>, path: &[u8]) -> Option<Option<Leaf>> {
        Some(self.graph.objects.entry(self.tree(commit)?, path)?.filter(|(mode, _)| !mode.is_tree()))
    }

    /// What a commit changed of its own accord. For a merge, that is where it differs from what merging gives.
    fn changes_of(&self, id: ObjectId) -> Option<Rc<Changes>> {
        let find = || {
            let parents = &self.graph.commit(id)?.parents;
            if parents.len() < 2 {
                return self.between(parents.first().copied(), Some(id));
            }
            let each: Vec<_> =
                parents.iter().map(|it| self.between(Some(*it), Some(id))).collect::<Option<_>>()?;
            let mut bases = HashMap::new();
            let mut changes = Changes::new();
            for (other, differences) in parents.iter().zip(&each) {
                for (path, ends) in differences {
                    // It may overrule a parent with what another has, if that parent left the path alone.
                    let mut sources = parents.iter().zip(&each).filter(|(_, it)| !it.contains_key(path));
                    let is_merged = sources.any(|(source, _)| {
                        let bases = bases
                            .entry((source, other))
                            .or_insert_with(|| self.graph.merge_bases(*source, *other));
                        self.all_have(bases, path, ends[0])
                    });
                    let is_merged = is_merged || self.joins_both_sides(id, parents, path);
                    changes.extend((!is_merged).then(|| (path.clone(), *ends)));
                }
            }
            Some(changes)
        };
        self.changes.borrow_mut().entry(id).or_insert_with(|| find().map(Rc::new)).clone()
    }

    /// Whether a merge has at `path` just what joining both parents' lines gives.
    fn joins_both_sides(&self, merge: ObjectId, parents: &[ObjectId], path: &[u8]) -> bool {
        let joins = || {
            let [ours, theirs] = *parents else { return None };
            let [base] = self.graph.merge_bases(ours, theirs)[..] else { return None };
            let mode = self.leaf(Some(merge), path)??.0;
            let text = |commit| {
                let (_, id) = self.leaf(Some(commit), path)?.filter(|it| it.0 == mode && mode.is_blob())?;
                Some(self.objects().find(id)?.1).filter(|text| text.len() <= MAX_JOINED)
            };
            Some(diffy::merge_bytes(&text(base)?, &text(ours)?, &text(theirs)?).ok()? == text(merge)?)
        };
        joins() == Some(true)
    }

    /// Histories with nothing in common start from nothing.
    fn all_have(&self, bases: &[ObjectId], path: &[u8], leaf: Option<Leaf>) -> bool {
        bases.iter().all(|base| self.leaf(Some(*base), path) == Some(leaf))
            && (!bases.is_empty() || leaf.is_none())
    }

    /// The changes that HEAD had at launch and that `tips` lack as commits, one by one and all together.
    fn replayed(&self, tips: &[ObjectId]) -> io::Result<HashSet<(BString, [Option<Leaf>; 2])>> {
        let Some(head) = self.views[0].head(self.area())?.1 else { return Ok(HashSet::new()) };
        let mut all = HashSet::new();
        let has_own = |tip: &&ObjectId| self.gained(&[**tip]).iter().any(|(_, is_own)| *is_own);
        let tips: Vec<_> = tips.iter().filter(has_own).copied().collect();
        for tip in &tips {
            let dropped =
                self.graph.only_in(&[head], &[*tip]).filter(|it| (1..=MAX_REPLAYED).contains(&it.len()));
            let Some(dropped) = dropped else { continue };
            all.extend(
                dropped.into_iter().filter_map(|id| self.changes_of(id)).flat_map(Rc::unwrap_or_clone),
            );
            all.extend(
                self.between(self.graph.merge_bases(head, *tip).pop(), Some(head)).unwrap_or_default(),
            );
        }
        // A change that HEAD had since reverted, or that was rejected, is no more welcome the second time.
        let rejected = self.rejected.iter().filter(|id| self.graph.is_within(**id, &[head]));
        let rejected: Vec<_> = rejected.filter_map(|id| self.changes_of(*id)).collect();
        all.retain(|(path, _): &(BString, _)| {
            tips.iter().all(|tip| self.leaf(Some(*tip), path) == self.leaf(Some(head), path))
                && rejected.iter().all(|changes| !changes.contains_key(path))
        });
        Ok(all)
    }

    /// Oldest first.
    pub(super) fn offences(&self, tips: &[ObjectId], rules: &PathRules) -> io::Result<Vec<Offence>> {
        let mut offences = Vec::new();
        let mut replayed = None;
        for (commit, _) in self.gained(tips).into_iter().filter(|(_, is_own)| *is_own) {
            let Some(changes) = self.changes_of(commit) else {
                let rule = Reason::other("that commit cannot be read, or git would not have written it");
                offences.extend((!rules.judge.scopes.is_empty()).then(|| Offence {
                    commit,
                    path: ".".into(),
                    rule,
                }));
                continue;
            };
            for (path, ends) in changes.iter() {
                let Some((_, rule)) = rules.broken(self.objects(), path, *ends) else { continue };
                let replayed = match &replayed {
                    Some(replayed) => replayed,
                    None => replayed.insert(self.replayed(tips)?),
                };
                if !replayed.contains(&(path.clone(), *ends)) {
                    offences.push(Offence { commit, path: path.clone(), rule });
                }
            }
        }
        Ok(offences)
    }

    /// What HEAD had at a path and has now, if that change came with other people's commits alone.
    pub fn brought(&self, path: &[u8]) -> Option<[Option<Leaf>; 2]> {
        let find = || {
            let [old, new] = self.views.each_ref().map(|view| view.head(self.area()).ok()?.1);
            let (mut changes, bases) =
                (self.between(Some(old?), Some(new?))?, self.graph.merge_bases(old?, new?));
            for (id, _) in self.gained(&[new?]).into_iter().filter(|(_, is_own)| *is_own) {
                self.changes_of(id)?.keys().for_each(|path| _ = changes.remove(path));
            }
            // Going back in the history brings nothing in.
            changes.retain(|path, [before, _]| bases.iter().eq(&old) || self.all_have(&bases, path, *before));
            Some(changes)
        };
        self.brought.get_or_init(|| find().unwrap_or_default()).get(path).copied()
    }

    pub fn objects(&self) -> &Objects<'a> {
        &self.graph.objects
    }
}
