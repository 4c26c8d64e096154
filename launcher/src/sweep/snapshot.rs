//! A session's state at launch, and the comparison with it.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};

use super::judge::Judge;
use super::need::{Allowance, Need};
use super::node::Content;
use super::record::Record;
use super::saved::Saved;
use super::store::{Shelf, Store, prune};
use super::tree::{Entry, Tree};
use super::walk::{Pass, Walk};
use super::{Findings, compare, contents, disk};

/// A file this large whose size gives it away is not worth hashing.
const TELLING_SIZE: u64 = 1 << 30;

pub struct Snapshot {
    pub(super) saved: Saved,
    pub(super) state: PathBuf,
    pub(super) session: String,
    pub(super) notices: Vec<String>,
    /// It was loaded after its session's end.
    pub(super) is_late: bool,
    /// The last sweep could not save its record, so `diff` and `undo` will have to sweep again.
    pub(super) is_unrecorded: AtomicBool,
    /// Its lock keeps the saved snapshot from being pruned.
    pub(super) _in_use: Option<File>,
}

impl Snapshot {
    /// The saved snapshot of a session that was never closed.
    pub fn load(state: &Path, session: &str) -> Result<Self> {
        let path = Shelf::Snapshots.path(state).join(session);
        let (saved, file) = Saved::load(&path).with_context(|| format!("cannot read {}", path.display()))?;
        file.lock_shared()?;
        Ok(Self {
            saved,
            state: state.to_owned(),
            session: session.to_owned(),
            notices: Vec::new(),
            is_late: true,
            is_unrecorded: AtomicBool::new(false),
            _in_use: Some(file),
        })
    }

    /// Removes the saved snapshot of a session that was closed or refused.
    pub fn discard(state: &Path, session: &str) {
        let _ = fs::remove_file(Shelf::Snapshots.path(state).join(session));
    }

    /// Lines for the operator at launch, such as what undo will not be able to restore.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    pub fn governs_every_launch(&self, path: &Path) -> bool {
        self.saved.global.iter().any(|global| disk::beneath(global, disk::bytes(path)).is_some())
    }

    pub fn policy(&self) -> &agent_shim_policy::Policy {
        &self.saved.rules.policy
    }

    /// Compares the present with the launch, and records the changes for `diff` and `undo`.
    pub fn sweep(&self) -> Findings {
        self.is_unrecorded.store(true, Ordering::Relaxed);
        let mut store = match Store::open(&self.state) {
            Ok(store) => store,
            Err(error) => {
                return Findings {
                    incomplete: vec![format!("cannot open the store: {error}")],
                    ..Findings::default()
                };
            }
        };
        let now = self.record_again(&mut store);
        let comparison = compare::compare(&self.saved.tree, &now);
        let (mut findings, mut record) = Judge::new(&self.saved, &now, &store).judge(comparison);
        record.swept_late = self.is_late.then(jiff::Timestamp::now);
        // A record that was undone is all that leads to what the undo replaced.
        let is_undone = store.path(Shelf::Undone, &self.session).exists();
        match if is_undone { Ok(()) } else { record.save(&store, &self.session) } {
            Ok(()) => self.is_unrecorded.store(false, Ordering::Relaxed),
            Err(error) => findings.notices.push(format!(
                "cannot record the changes for diff and undo: {error:#}; free some space, and they will try again"
            )),
        }
        findings
    }

    fn record_again(&self, store: &mut Store) -> Tree {
        let Saved { tree: known, rules, roots, absent, .. } = &self.saved;
        let mut tree = Tree::default();
        Walk::new(rules, absent, known, Pass::Sweep).record(roots, &mut tree);

        let unread = |entry: &Entry| entry.node.content == Content::Unread;
        let allowance =
            Allowance::new(rules.policy.undo_max_size(), tree.entries().filter(|entry| unread(entry)));
        let sizes = known.entries().map(|entry| entry.node.meta.size);
        let large = LazyCell::new(|| sizes.filter(|size| *size > TELLING_SIZE).collect::<HashSet<_>>());
        let gives_itself_away = |size| size > TELLING_SIZE && !large.contains(&size);
        contents::fill(&mut tree, store, |entry| match unread(entry).then(|| allowance.need(entry)) {
            Some(Need::Hash) if gives_itself_away(entry.node.meta.size) => Need::Nothing,
            need => need.unwrap_or(Need::Nothing),
        });
        tree
    }

    /// Notes, after a sweep, that the probe saw the whole run, and which absolute paths others changed.
    pub fn attribute<'p>(&self, foreign: impl Iterator<Item = &'p Path>) -> Result<()> {
        let store = Store::open(&self.state)?;
        let foreign = Some(foreign.map(|path| disk::bytes(path).to_vec()).collect());
        Record { foreign, ..Record::load(&store, &self.session)? }.save(&store, &self.session)
    }

    /// Forgets the saved snapshot, once the session's last sweep is in the trail.
    pub fn close(&self) {
        if !self.is_unrecorded.load(Ordering::Relaxed) {
            Self::discard(&self.state, &self.session);
        }
        // Pruning is tried again when the next session closes.
        let _ = prune::if_due(&self.state, self.saved.rules.policy.undo_max_size());
    }
}
