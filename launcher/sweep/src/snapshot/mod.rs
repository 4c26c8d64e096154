//! A session's state at launch, and the comparison with it.

mod deepen;
mod git;
mod launch;
mod observer;

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use agent_shim_fs::disk;
use agent_shim_policy::{Author, Exemption, Ruling};
use anyhow::{Context, Result};
pub use launch::Extent;
pub use observer::{Observer, Standing};

use crate::need::{Allowance, Need};
use crate::node::Content;
use crate::record::Record;
use crate::repository::Keeper;
use crate::review::Review;
use crate::saved::Saved;
use crate::steps::{Entry as Line, Journal, Seal, Timeline, lifts};
use crate::store::{Area, Store};
use crate::tree::{Entry, Tree};
use crate::walk::{Pass, Walk};
use crate::{Change, Findings, compare, contents, prune};

/// A file this large whose size gives it away is not worth hashing.
const TELLING_SIZE: u64 = 1 << 30;

pub struct Snapshot {
    pub(crate) saved: Saved,
    pub(crate) state: PathBuf,
    pub(crate) session: String,
    pub(crate) notices: Vec<String>,
    /// It was loaded after its session's end.
    pub(crate) is_late: bool,
    /// Its lock keeps the saved snapshot from being pruned.
    pub(crate) _in_use: Option<File>,
    /// What the launch read of git's folders, which spares the sweep reading it back.
    keeper: Mutex<Option<Keeper>>,
}

impl Snapshot {
    /// The saved snapshot of a session that was never closed.
    pub fn load(state: &Path, session: &str, exemptions: impl FnOnce() -> Vec<Exemption>) -> Result<Self> {
        let path = Area::Snapshots.path(state).join(session);
        let (saved, file) =
            Saved::load(&path, exemptions).with_context(|| format!("cannot read {}", path.display()))?;
        file.lock_shared()?;
        Ok(Self {
            saved,
            state: state.to_owned(),
            session: session.to_owned(),
            notices: Vec::new(),
            is_late: true,
            keeper: Mutex::default(),
            _in_use: Some(file),
        })
    }

    /// Removes the saved snapshot of a session that was closed or refused.
    pub fn discard(state: &Path, session: &str) {
        let _ = fs::remove_file(Area::Snapshots.path(state).join(session));
        prune::discard_if_orphaned(state, session);
    }

    /// Lines for the operator at launch, such as what undo will not be able to restore.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    pub fn governs_every_launch(&self, path: &Path) -> bool {
        self.saved.global.iter().any(|global| disk::beneath(global, disk::bytes(path)).is_some())
    }

    pub fn worktree(&self) -> &Path {
        disk::as_path(&self.saved.rules.worktree)
    }

    pub fn requires_probe(&self) -> bool {
        self.saved.rules.probe_required
    }

    /// What the file at this absolute, normal path is.
    pub fn rule(&self, path: &Path) -> Ruling<'_> {
        Observer::new(self).rule(disk::bytes(path))
    }

    /// If the worktree has been renamed to `path`, has this process look for it there.
    pub fn follow_to(&self, path: &[u8]) {
        let old = &self.saved.rules.worktree;
        // The trail has no room for a path that is not UTF-8.
        let is_same = String::from_utf8_lossy(old).as_bytes() == path;
        disk::follow_move(old, if is_same { old } else { path });
    }

    /// All that a sweep reads, and the one folder that it writes.
    pub fn reach(&self) -> (Vec<PathBuf>, PathBuf) {
        let objects = self.saved.history.iter().flat_map(|history| &history.object_dirs);
        let read = self.saved.roots.iter().map(|root| &root.path).chain(objects);
        (
            read.map(|path| disk::as_path(&disk::moved(path)).into()).chain(self.other_checkouts()).collect(),
            self.state.join("store"),
        )
    }

    /// Compares the present with the launch, and records the changes for `diff` and `undo`.
    pub fn sweep(&self) -> Findings {
        let mut store = match Store::open(&self.state) {
            Ok(store) => store,
            Err(error) => return Findings::incomplete(format!("cannot open the store: {error}")),
        };
        let now = self.record_again(&mut store);
        let comparison = compare::compare(|number| self.saved.tree.listing(number), &now);
        // Without its steps, every change is the session's.
        let timeline = Timeline::read(&self.state, &self.session).ok();
        timeline.iter().for_each(|it| self.saved.rules.judge.lifts.set(lifts::in_force(&it.lifts)));
        let operators = timeline.as_ref().map(|it| it.operators(&comparison)).unwrap_or_default();
        let git = self.sweep_git(&mut store, timeline.as_ref().is_some_and(Timeline::is_over));
        let review = Review::new(&self.saved, &now, &store, git.as_ref().ok().and_then(Option::as_ref));
        let (mut findings, mut record) = review.of(&comparison, &operators);
        git::judge(&review, &store, &git, &mut findings);
        if let Some(mut timeline) = timeline {
            let late = timeline.catch_up(&comparison, &record, &now);
            late.iter().for_each(|span| self.append(&Line::Span(span.clone())));
            let unlisted = timeline.amend(&mut record).into_iter().filter(|item| !item.implied);
            findings.changes.extend(unlisted.map(|item| Change {
                path: crate::shown(&record.worktree, &item.path).into(),
                kind: item.kind,
                scratch: item.place.is_scratch(),
                author: Author::Unknown,
            }));
        }
        findings.notices.extend(losses(&record));
        record.swept_late = self.is_late.then(jiff::Timestamp::now);
        // A record that was undone is all that leads to what the undo replaced.
        let is_undone = store.path(Area::Undone, &self.session).exists();
        match if is_undone { Ok(()) } else { record.save(&store, &self.session) } {
            Ok(()) => findings.is_recorded = true,
            Err(error) => findings.notices.push(format!(
                "cannot record the changes for diff and undo: {error:#}; free some space, and they will try again"
            )),
        }
        findings
    }

    /// The record has these changes too, so a failure costs only their step.
    fn append(&self, line: &Line) {
        let _ = Journal::open(&self.state, &self.session).and_then(|journal| journal.append(line));
    }

    /// Drops the seals over a file that had a second name at launch, through which it could be written.
    pub fn without_linked(&self, seals: &mut Vec<Seal>) {
        let tree = &self.saved.tree;
        let is_guarded = |entry: &Entry| {
            entry.node.meta.is_file() && (entry.place.guard.is_some() || entry.place.governs())
        };
        let inodes: HashSet<_> =
            tree.entries().filter(|it| is_guarded(it)).map(|it| it.node.meta.inode).collect();
        let mut names = HashMap::<_, HashSet<_>>::new();
        for (path, entry, _) in tree.select(|entry| inodes.contains(&entry.node.meta.inode)) {
            names.entry((entry.node.meta.device, entry.node.meta.inode)).or_default().insert(path);
        }
        let linked: Vec<_> = names.into_values().filter(|paths| paths.len() > 1).flatten().collect();
        seals.retain(|seal| !linked.iter().any(|path| disk::as_path(path).starts_with(seal.path())));
    }

    /// Begins the session's steps.
    pub fn begin_journal(&self, seals: Vec<Seal>) -> std::io::Result<Journal> {
        Journal::create(&self.state, &self.session, &Line::Opening(Record::begin(&self.saved).into(), seals))
    }

    /// The findings when no sweep could be had. Anything may have changed, so launches here wait for `ack`.
    pub fn unswept(&self, reason: String) -> Findings {
        let rule = agent_shim_policy::Reason::other(
            "it could not be swept, so files that govern agents or git may have changed",
        );
        let block = crate::findings::Violation::new(
            disk::as_path(&self.saved.rules.worktree),
            rule,
            Some(crate::fingerprint::Fingerprint::unseen()),
        );
        let awaiting_ack =
            (self.saved.rules.depth != crate::rules::Depth::Outside).then_some(block).into_iter().collect();
        Findings { awaiting_ack, ..Findings::incomplete(reason) }
    }

    fn record_again(&self, store: &mut Store) -> Tree {
        let Saved { tree: known, rules, roots, absent, moment, .. } = &self.saved;
        let mut tree = Tree::default();
        Walk::new(rules, absent, known, Pass::Sweep(*moment)).record(roots, &mut tree);

        let unread = |entry: &Entry| entry.node.content == Content::Unread;
        let all = tree.numbers();
        let allowance = Allowance::new(
            rules.undo_max_size,
            contents::keepable(&tree, &all).filter(|entry| unread(entry)),
        );
        let sizes = known.entries().map(|entry| entry.node.meta.size);
        let large = LazyCell::new(|| sizes.filter(|size| *size > TELLING_SIZE).collect::<HashSet<_>>());
        let gives_itself_away = |size| size > TELLING_SIZE && !large.contains(&size);
        contents::fill(&mut tree, &all, store, |entry| match unread(entry).then(|| allowance.need(entry)) {
            Some(Need::Hash) if gives_itself_away(entry.node.meta.size) => Need::Nothing,
            need => need.unwrap_or(Need::Nothing),
        });
        tree
    }

    /// Notes, after a sweep, that the probe saw the whole run: which absolute paths only others changed, and which they did too.
    pub fn attribute(&self, theirs: &[PathBuf], shared: impl Iterator<Item = Vec<u8>>) -> Result<()> {
        let store = Store::open(&self.state)?;
        let mut record = Record { foreign: Some(shared.collect()), ..Record::load(&store, &self.session)? };
        let theirs: HashSet<_> = theirs.iter().map(|path| disk::bytes(path).to_vec()).collect();
        let taken = record.items.extract_if(.., |item| theirs.contains(&item.path[..]));
        record.besides.operators.extend(taken.map(|item| (item.path, item.kind)));
        self.append(&Line::Theirs(theirs));
        record.save(&store, &self.session)
    }

    /// Forgets the saved snapshot, once the session's last sweep is in the trail.
    /// If that left no record, `diff` and `undo` will sweep again.
    pub fn close(&self, last: &Findings) {
        if last.is_recorded {
            Self::discard(&self.state, &self.session);
        }
        // Pruning is tried again when the next session closes.
        let _ = prune::if_due(&self.state, self.saved.rules.undo_max_size);
    }
}

/// Names what the session destroyed and undo cannot bring back.
fn losses(record: &Record) -> Option<String> {
    const MAX_NAMED: usize = 10;
    let lost =
        record.items.iter().filter(|item| item.is_loss() && !item.place.outside && record.max_size > 0);
    let mut names = lost.map(|item| crate::shown(&record.worktree, &item.path).display().to_string());
    let named = names.by_ref().take(MAX_NAMED).collect::<Vec<_>>().join(", ");
    let more = Some(names.count()).filter(|count| *count > 0).map(|count| format!(" and {count} more"));
    (!named.is_empty()).then(|| {
        format!(
            "undo has no copy of what the session changed or deleted in {named}{}",
            more.unwrap_or_default()
        )
    })
}
