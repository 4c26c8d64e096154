//! Git's state at a session's two ends.

use agent_shim_fs::disk;
use anyhow::Result;

use super::Snapshot;
use crate::repository::{Evidence, GitRecord, Own, other_checkouts};
use crate::store::Store;
use crate::tree::Listing;

impl Snapshot {
    /// Captures the session's repository, and those in the worktree that git does not ignore.
    pub(super) fn keep_git(&mut self, store: &mut Store) -> Result<()> {
        let (tree, max_size) = (&self.saved.tree, self.saved.rules.undo_max_size);
        let own = self.saved.history.as_ref().map_or_else(Own::default, |history| Own {
            common_dir: history.common_dir.clone(),
            git_dir: history.git_dir.clone(),
            object_dirs: history.object_dirs.clone(),
        });
        let is_repository =
            |Listing { marks, place, .. }: &Listing| marks.git_dir && place.in_git && !place.disposable;
        let listings =
            (0..).zip(&tree.listings).filter(|(_, it)| is_repository(it) && it.get(b"commondir").is_none());
        let mut nested: Vec<_> = listings.map(|(number, _)| tree.path(number)).collect();
        nested.retain(|path| *path != own.common_dir);
        nested.sort();
        nested.dedup();
        if own.common_dir.is_empty() && nested.is_empty() {
            return Ok(());
        }
        let (_, keeper) = GitRecord::begin(store, &self.session, own, nested, max_size)?;
        self.notices.extend((keeper.unkept() > 0 && max_size > 0).then(|| {
            let size = indicatif::DecimalBytes(keeper.unkept());
            format!("undo cannot restore {size} of git's history; raise undo.max_size or free some space")
        }));
        Ok(())
    }

    pub(super) fn sweep_git(&self, store: &mut Store) -> Result<Option<GitRecord>> {
        let Some(mut record) = GitRecord::load(store, &self.session)? else { return Ok(None) };
        let mut keeper = record.keeper(store);
        record.finish(store, &mut keeper, Evidence { was_idle: false, judge: &self.saved.rules.judge })?;
        Ok(Some(record))
    }

    /// Their files tell who moved a branch.
    pub(super) fn other_checkouts(&self) -> impl Iterator<Item = std::path::PathBuf> {
        let all = self.saved.history.iter().flat_map(|history| other_checkouts(&history.common_dir));
        all.map(|path| disk::as_path(&path).into())
    }
}
