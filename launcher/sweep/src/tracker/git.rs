//! Following git's state from step to step.

use anyhow::Result;

use super::Cut;
use crate::Snapshot;
use crate::repository::{Care, Evidence, GitRecord, Keeper, Own, has_closed_checkout};
use crate::steps::{Entry, Journal, Owner};
use crate::store::Store;

pub enum Moves {
    None,
    Recorded,
    /// Whose they are may show in a checkout that this process cannot read. They are left to one that can.
    Unrecorded,
}

pub struct GitTracker {
    pub record: GitRecord,
    keeper: Keeper,
}

impl GitTracker {
    /// `None` if the session has no repository.
    pub fn open(launch: &Snapshot, store: &Store) -> Result<Option<Self>> {
        Ok(GitRecord::load(store, &launch.session)?
            .map(|record| Self { keeper: record.keeper(store), record }))
    }

    /// After an error, or moves that are not recorded, it is of no more use.
    pub fn cut(&mut self, launch: &Snapshot, cut: &Cut, store: &mut Store, may_defer: bool) -> Result<Moves> {
        let Self { record, keeper } = self;
        let was_idle = cut.is_after_undo || cut.is_hooked && cut.idle_since.is_some();
        let (start, care) = (record.moves.len(), if cut.is_full { Care::Files } else { Care::Quick });
        if !record.advance(store, keeper, care, Evidence { was_idle, judge: &launch.saved.rules.judge })? {
            return Ok(Moves::None);
        }
        if record.moves.len() == start {
            // Pruning spares only what a saved record needs, and the keeper counts on all of the last state.
            record.save(store)?;
            return Ok(Moves::None);
        }
        if may_defer && !was_idle && has_closed_checkout(&record.own.common_dir) {
            keeper.save(store);
            return Ok(Moves::Unrecorded);
        }
        record.save(store)?;
        let owner = if cut.is_after_undo { Owner::Undo } else { Owner::Step(cut.step) };
        Journal::open(&launch.state, &launch.session)?
            .append(&Entry::Moves(owner, start..record.moves.len()))?;
        Ok(Moves::Recorded)
    }
}

/// Follows a git folder that has come, from its present state on.
pub fn adopt(git: &mut Option<GitTracker>, launch: &Snapshot, store: &mut Store, path: &[u8]) -> Result<()> {
    if git.is_none() {
        *git = GitTracker::open(launch, store)?;
    }
    if let Some(GitTracker { record, keeper }) = git {
        return record.adopt(store, keeper, path);
    }
    let max_size = launch.saved.rules.undo_max_size;
    let (record, keeper) =
        GitRecord::begin(store, &launch.session, Own::default(), vec![path.into()], max_size)?;
    *git = Some(GitTracker { record, keeper });
    Ok(())
}

/// Records the moves that the tracker left unrecorded.
pub fn record_moves(launch: &Snapshot, cut: &Cut) -> Result<()> {
    let mut store = Store::open(&launch.state)?;
    GitTracker::open(launch, &store)?
        .map(|mut git| git.cut(launch, cut, &mut store, false))
        .transpose()
        .map(drop)
}
