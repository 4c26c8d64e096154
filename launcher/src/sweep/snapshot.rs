//! A session's state at launch, and the comparison with it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::contents::{self, Allowance, Need};
use super::git::history::History;
use super::git::index::Tracked;
use super::judge::Judge;
use super::node::Content;
use super::record::Record;
use super::rules::{Root, Rules};
use super::store::{Shelf, Store};
use super::tree::{Entry, Tree};
use super::walk::{Pass, Walk};
use super::{Findings, compare, disk, format, prune};

pub const TAG: format::Tag = b"agent-shim snapshot 1\n";

/// A file this large whose size gives it away is not worth hashing.
const TELLING_SIZE: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
pub struct Saved {
    /// First, so that it can be read without the rest.
    pub tree: Tree,
    pub rules: Rules,
    pub roots: Vec<Root>,
    /// Tracked paths that were not on disk.
    pub absent: Tracked,
    pub history: Option<History>,
}

pub struct Snapshot {
    pub(super) saved: Saved,
    pub(super) state: PathBuf,
    pub(super) session: String,
    pub(super) notices: Vec<String>,
    /// Its lock keeps the saved snapshot from being pruned.
    pub(super) _in_use: Option<File>,
}

impl Snapshot {
    /// The saved snapshot of a session that was never closed.
    pub fn load(state: &Path, session: &str) -> Result<Self> {
        let path = Shelf::Snapshots.path(state).join(session);
        let saved = format::load(TAG, &path)?;
        let file = File::open(path)?;
        file.lock_shared()?;
        Ok(Self {
            saved,
            state: state.to_owned(),
            session: session.to_owned(),
            notices: Vec::new(),
            _in_use: Some(file),
        })
    }

    /// Lines for the operator at launch, such as what undo will not be able to restore.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    pub fn policy(&self) -> &agent_shim_policy::Policy {
        &self.saved.rules.policy
    }

    /// Compares the present with the launch, and records the changes for `diff` and `undo`.
    pub fn sweep(&self) -> Findings {
        let store = match Store::open(&self.state) {
            Ok(store) => store,
            Err(error) => {
                return Findings {
                    incomplete: vec![format!("cannot open the store: {error}")],
                    ..Findings::default()
                };
            }
        };
        let now = self.record_again(&store);
        let comparison = compare::compare(&self.saved.tree, &now);
        let (mut findings, record) = Judge::new(&self.saved, &now, &store).judge(comparison);
        // A record that was undone is all that leads to what the undo replaced.
        if !store.path(Shelf::Undone, &self.session).exists()
            && let Err(error) = record.save(&store, &self.session)
        {
            findings.notices.push(format!("cannot record the changes for diff and undo: {error:#}"));
        }
        findings
    }

    fn record_again(&self, store: &Store) -> Tree {
        let Saved { tree: known, rules, roots, absent, .. } = &self.saved;
        let mut tree = Tree::default();
        Walk::new(rules, absent, known, Pass::Sweep).record(roots, &mut tree);

        let unread = |entry: &Entry| entry.node.content == Content::Unread;
        let allowance =
            Allowance::new(rules.policy.undo_max_size(), tree.entries().filter(|entry| unread(entry)));
        let large: HashSet<_> =
            known.entries().map(|entry| entry.node.meta.size).filter(|size| *size > TELLING_SIZE).collect();
        contents::fill(&mut tree, store, |entry| match (allowance.need(entry), entry.node.meta.size) {
            (Need::Hash, size) if size > TELLING_SIZE && !large.contains(&size) => Need::Nothing,
            (need, _) if unread(entry) => need,
            _ => Need::Nothing,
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
        let _ = fs::remove_file(Shelf::Snapshots.path(&self.state).join(&self.session));
        // Pruning is tried again when the next session closes.
        let _ = prune::if_due(&self.state, self.saved.rules.policy.undo_max_size());
    }
}
