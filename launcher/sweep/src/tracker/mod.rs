//! Follows the worktree through a session, and puts each change in the journal under its owner.

mod git;
mod watches;

pub use git::record_moves;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use agent_shim_fs::disk;
use agent_shim_fs::git::index::Tracked;
use agent_shim_policy::Lift;
use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::compare::{self, Comparison, Difference, Unseen};
use crate::need::{Allowance, Need};
use crate::node::{ChangeKind, Content};
use crate::review::Review;
use crate::rules::Depth;
use crate::steps::Seals;
use crate::steps::{Entry as Line, Journal, Owner, Seal, Span};
use crate::store::Store;
use crate::tree::{Entry, Listing, ROOTS, Tree};
use crate::walk::{Pass, Revisit, Walk};
use crate::{Findings, Snapshot, Violation, contents, progress};
use git::{GitTracker, Moves};
use watches::Watches;

/// When the steps have used up `undo.max_size`, each still keeps this much.
const MIN_ROOM: u64 = 1 << 20;

/// A request to look, and whose the changes since the last look are.
#[derive(Default, Serialize, Deserialize)]
pub struct Cut {
    /// Where the worktree is now.
    pub worktree: Vec<u8>,
    /// It has those that nobody else has.
    pub step: u32,
    /// Since when, in nanoseconds, no step has been open and no command alive, if that is since before the last look.
    pub idle_since: Option<i64>,
    /// No step is open.
    pub is_between_steps: bool,
    /// The agent's hooks are known to work.
    pub is_hooked: bool,
    /// `undo` has been at work since the last look.
    pub is_after_undo: bool,
    /// The files that an editing tool was about to write, or that `undo` has.
    pub claims: Vec<(Vec<u8>, Owner)>,
    /// Looks everywhere, whatever the events say.
    pub is_full: bool,
    pub lifts: Vec<Lift>,
}

impl Cut {
    fn owner(&self) -> Owner {
        if self.is_hooked && self.idle_since.is_some() { Owner::Operator } else { Owner::Step(self.step) }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Seen {
    /// The session's changes that break a rule.
    pub violations: Vec<Violation>,
    /// Something could not be seen, or not be recorded.
    pub has_gaps: bool,
    /// [`record_moves`] is due, in a process that may read all of the repository's checkouts.
    pub has_moves_left: bool,
}

pub struct Tracker<'s> {
    launch: &'s Snapshot,
    tree: Tree,
    tracked: Tracked,
    watches: Watches,
    /// Each file's inode with its listing. A write through one name sends no event to the folders of the others.
    homes: BTreeSet<(u64, u32)>,
    git: Option<GitTracker>,
    /// It is to be read from the store before the next look.
    is_git_stale: bool,
    seals: Seals,
    journal: Journal,
    /// The violations in commits, the index and refs that have been reported.
    told: HashSet<PathBuf>,
    /// How much the steps have put in the store.
    stored: u64,
}

impl<'s> Tracker<'s> {
    pub fn new(launch: &'s Snapshot, seals: Vec<Seal>) -> Result<Self> {
        progress::hide();
        let (tree, mut watches) = (launch.saved.tree.clone(), Watches::new());
        watches.add(&tree, &tree.numbers());
        let index = launch.saved.history.as_ref().and_then(|it| Tracked::read(&it.git_dir, it.hash()).ok());
        Ok(Self {
            launch,
            git: None,
            is_git_stale: true,
            homes: homes(&tree, &tree.numbers()).collect(),
            tree,
            tracked: index.unwrap_or_default(),
            watches,
            seals: Seals::new(seals),
            journal: Journal::open(&launch.state, &launch.session)?,
            told: HashSet::new(),
            stored: 0,
        })
    }

    pub fn cut(&mut self, cut: &Cut) -> Result<Seen> {
        self.launch.follow_to(&cut.worktree);
        self.seals.forget(&cut.lifts);
        self.launch.saved.rules.judge.lifts.set(crate::steps::lifts::in_force(&cut.lifts));
        let mut store = Store::open(&self.launch.state)?;
        let changed = self.watches.take().filter(|_| !cut.is_full);
        let (mut earlier, has_moves) = (HashMap::new(), self.follow_git(cut, &mut store));
        self.revisit(cut, changed, &mut earlier, &mut store);
        let other_names = self.other_names(&self.since(&earlier), &earlier);
        if !other_names.is_empty() {
            self.revisit(cut, Some(other_names), &mut earlier, &mut store);
        }
        let comparison = self.since(&earlier);
        let seen = self.record(cut, &comparison, &store);
        let repositories = self.new_repositories(&comparison);
        let gone = comparison.differences.iter().filter_map(|it| {
            let number = |entry: Option<&Entry>| entry?.node.listing();
            number(it.before).filter(|was| Some(*was) != number(it.after))
        });
        let gone: Vec<_> = gone.collect();
        let deleted = comparison.differences.iter().filter(|it| it.after.is_none());
        for path in deleted.map(|it| it.path.clone()).collect::<Vec<_>>() {
            self.seals.note_deletion(&path);
        }
        for number in gone {
            self.tree.put(number, Listing::default());
        }
        let mut seen = seen?;
        // Without its record, git is no longer followed at all.
        if !matches!(has_moves, Err(_) | Ok(Moves::Unrecorded)) {
            for path in repositories {
                git::adopt(&mut self.git, self.launch, &mut store, &path)?;
                self.journal.append(&Line::Repository(cut.owner(), path))?;
            }
        }
        match has_moves {
            Ok(Moves::Recorded) if cut.idle_since.is_none() => {
                seen.violations.extend(self.breaches_in_git(&store))
            }
            Ok(Moves::Unrecorded) => (seen.has_moves_left, self.is_git_stale) = (true, true),
            Ok(_) => {}
            // Git is left to the sweep, for which every move is in doubt.
            Err(_) => (seen.has_gaps, self.git) = (true, None),
        }
        Ok(seen)
    }

    fn new_repositories(&self, comparison: &Comparison) -> Vec<Vec<u8>> {
        let is_repository = |difference: &&Difference| {
            let listing = difference.after.and_then(|entry| self.tree.inside(entry));
            listing.is_some_and(|it| it.marks.git_dir && it.place.in_git && it.get(b"commondir").is_none())
                && difference.before.is_none_or(|before| !before.place.in_git)
                && !difference.is_within_remakeable()
                && !self.git.as_ref().is_some_and(|git| git.record.follows(&difference.path))
        };
        let all = comparison.differences.iter().filter(|_| self.launch.saved.rules.depth == Depth::Whole);
        all.filter(is_repository).map(|difference| difference.path.clone()).collect()
    }

    fn breaches_in_git(&mut self, store: &Store) -> Vec<Violation> {
        let (git, mut findings) = (self.git.as_ref().map(|git| &git.record), Findings::default());
        let _ = Review::new(&self.launch.saved, &self.tree, store, git).judge_git(&mut findings);
        let earlier =
            std::mem::replace(&mut self.told, findings.violations.iter().map(|it| it.path.clone()).collect());
        findings.violations.into_iter().filter(|it| !earlier.contains(&it.path)).collect()
    }

    fn follow_git(&mut self, cut: &Cut, store: &mut Store) -> Result<Moves> {
        if std::mem::take(&mut self.is_git_stale) {
            self.git = GitTracker::open(self.launch, store)?;
        }
        self.git.as_mut().map_or(Ok(Moves::None), |git| git.cut(self.launch, cut, store, true))
    }

    /// Brings these folders up to date, and moves their listings to `earlier`.
    fn revisit(
        &mut self,
        cut: &Cut,
        changed: Option<HashSet<u32>>,
        earlier: &mut HashMap<u32, Listing>,
        store: &mut Store,
    ) {
        let saved = &self.launch.saved;
        let only = changed.map(|changed| Revisit::of(&self.tree, changed));
        let mut roots = Vec::new();
        let walk =
            Walk::new(&saved.rules, &self.tracked, &self.tree, Pass::Sweep(saved.moment)).only(only.as_ref());
        let mut listings = walk.listings(&saved.roots, &mut roots);
        listings.push((ROOTS, Listing { entries: roots.into(), ..Listing::default() }));
        let numbers: Vec<_> = listings.iter().map(|(number, _)| *number).collect();
        for (number, listing) in listings {
            let was = self.tree.put(number, listing);
            earlier.entry(number).or_insert(was);
        }
        self.watches.add(&self.tree, &numbers);

        let is_new = |number: &u32| {
            !std::ptr::eq::<[_]>(&*earlier[number].entries, &*self.tree.listing(*number).entries)
        };
        let numbers: Vec<_> = numbers.into_iter().filter(is_new).collect();
        self.homes.extend(homes(&self.tree, &numbers));
        // Outside the worktree only the sweep can read, and here it matters only who changed a file.
        let is_unread = |entry: &Entry| entry.node.content == Content::Unread && !entry.place.outside;
        let max_size = saved.rules.undo_max_size;
        let room = max_size.saturating_sub(self.stored).max(MIN_ROOM.min(max_size));
        let unread = contents::keepable(&self.tree, &numbers).filter(|entry| is_unread(entry));
        let allowance = Allowance::new(room, unread);
        let allowance = if cut.idle_since.is_some() { allowance } else { allowance.for_a_step() };
        let need = |entry: &Entry| if is_unread(entry) { allowance.need(entry) } else { Need::Nothing };
        self.stored += contents::fill(&mut self.tree, &numbers, store, need).bytes;
    }

    fn since<'t>(&'t self, earlier: &'t HashMap<u32, Listing>) -> Comparison<'t> {
        compare::compare(
            |number| earlier.get(&number).unwrap_or_else(|| self.tree.listing(number)),
            &self.tree,
        )
    }

    /// The folders that hold another name of a changed file, and have not been listed again.
    fn other_names(&self, comparison: &Comparison, earlier: &HashMap<u32, Listing>) -> HashSet<u32> {
        let entries = comparison.differences.iter().flat_map(|it| it.before.into_iter().chain(it.after));
        let inodes = entries.filter(|entry| entry.node.meta.is_file()).map(|entry| entry.node.meta.inode);
        let homes = inodes.flat_map(|inode| self.homes.range((inode, 0)..=(inode, u32::MAX)));
        let is_stale = |number: &u32| {
            earlier
                .get(number)
                .is_none_or(|was| std::ptr::eq::<[_]>(&*was.entries, &*self.tree.listing(*number).entries))
        };
        homes.map(|(_, number)| *number).filter(is_stale).collect()
    }

    fn record(&self, cut: &Cut, comparison: &Comparison, store: &Store) -> Result<Seen> {
        let claims: HashMap<_, _> = cut.claims.iter().map(|(path, owner)| (&path[..], *owner)).collect();
        // An editing tool makes the folders on its way.
        let on_the_way: HashMap<_, _> = (cut.claims.iter())
            .flat_map(|(path, owner)| disk::as_path(path).ancestors().map(|dir| (PathBuf::from(dir), *owner)))
            .collect();
        let owner = |difference: &Difference| {
            let path = &difference.path[..];
            let is_new_dir = difference.is_dir() && difference.kind == Some(ChangeKind::Added);
            match claims.get(path).or(on_the_way.get(disk::as_path(path)).filter(|_| is_new_dir)) {
                Some(Owner::Undo) => Owner::Undo,
                _ if self.seals.cover(path) => Owner::Operator,
                Some(owner) => *owner,
                None if cut.idle_since.is_some_and(|time| difference.is_after(time)) => Owner::Idle(cut.step),
                None if cut.is_between_steps && cut.is_hooked => Owner::Between(cut.step),
                None => Owner::Step(cut.step),
            }
        };
        let git = self.git.as_ref().map(|git| &git.record);
        let review = Review::new(&self.launch.saved, &self.tree, store, git);
        let (mut spans, mut seen) =
            (Vec::<Span>::new(), Seen { has_gaps: !comparison.gaps.is_empty(), ..Seen::default() });
        for (difference, item, violation) in review.of_step(comparison) {
            let owner = owner(difference);
            let position = spans.iter().position(|span| span.owner == owner).unwrap_or_else(|| {
                spans.push(Span { owner, items: Vec::new(), remakeable: Vec::new() });
                spans.len() - 1
            });
            spans[position]
                .remakeable
                .extend(difference.lost_from().filter(|dir| *dir == item.path).map(Vec::from));
            spans[position].items.push(item);
            seen.violations.extend(violation.filter(|_| owner.step().is_some()));
        }
        for Unseen { path, reason, .. } in comparison.gaps.iter().filter(|gap| !gap.untouched) {
            let path = crate::shown(&self.launch.saved.rules.worktree, path).display();
            self.journal.append(&Line::Gap(cut.owner(), format!("cannot look into {path}: {reason}")))?;
        }
        for span in spans {
            self.journal.append(&Line::Span(span))?;
        }
        Ok(seen)
    }
}

fn homes<'t>(tree: &'t Tree, numbers: &'t [u32]) -> impl Iterator<Item = (u64, u32)> {
    numbers.iter().flat_map(|number| {
        let files = tree.keepable(*number).filter(|(_, entry)| entry.node.meta.is_file());
        files.map(|(_, entry)| (entry.node.meta.inode, *number))
    })
}
