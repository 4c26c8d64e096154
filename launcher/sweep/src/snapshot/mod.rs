//! A session's state at launch, and the comparison with it.

mod git;
mod launch;
mod observer;

use std::cell::LazyCell;
use std::collections::HashSet;
use std::fs;
use std::fs::File;
use std::path::{Path, PathBuf};

use agent_shim_fs::disk;
use agent_shim_policy::{Exemption, Ruling};
use anyhow::{Context, Result};
pub use launch::Extent;
pub use observer::{Observer, Standing};

use crate::need::{Allowance, Need};
use crate::node::Content;
use crate::record::Record;
use crate::review::Review;
use crate::saved::Saved;
use crate::store::{Area, Store};
use crate::tree::{Entry, Tree};
use crate::walk::{Pass, Walk};
use crate::{Findings, compare, contents, prune};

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

            _in_use: Some(file),
        })
    }

    /// Removes the saved snapshot of a session that was closed or refused.
    pub fn discard(state: &Path, session: &str) {
        let _ = fs::remove_file(Area::Snapshots.path(state).join(session));
        crate::repository::GitRecord::discard_if_orphaned(state, session);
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

    /// All that a sweep reads, and the one folder that it writes.
    pub fn reach(&self) -> (Vec<PathBuf>, PathBuf) {
        let objects = self.saved.history.iter().flat_map(|history| &history.object_dirs);
        let read = self.saved.roots.iter().map(|root| &root.path).chain(objects);
        (
            read.map(|path| disk::as_path(path).into()).chain(self.other_checkouts()).collect(),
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
        let comparison = compare::compare(&self.saved.tree, &now);
        let git = self.sweep_git(&mut store);
        let review = Review::new(&self.saved, &now, &store, git.as_ref().ok().and_then(Option::as_ref));
        let (mut findings, mut record) = review.of(comparison);
        git::judge(&review, &store, &git, &mut findings);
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
        let Saved { tree: known, rules, roots, absent, .. } = &self.saved;
        let mut tree = Tree::default();
        Walk::new(rules, absent, known, Pass::Sweep).record(roots, &mut tree);

        let unread = |entry: &Entry| entry.node.content == Content::Unread;
        let allowance = Allowance::new(rules.undo_max_size, tree.entries().filter(|entry| unread(entry)));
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
    /// If that left no record, `diff` and `undo` will sweep again.
    pub fn close(&self, last: &Findings) {
        if last.is_recorded {
            Self::discard(&self.state, &self.session);
        }
        // Pruning is tried again when the next session closes.
        let _ = prune::if_due(&self.state, self.saved.rules.undo_max_size);
    }
}
