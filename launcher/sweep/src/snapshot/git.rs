//! Git's state at a session's two ends, and when one of its commands is about to push.

use std::io::Write;
use std::path::Path;

use agent_shim_fs::disk;
use agent_shim_fs::git::history::History;
use agent_shim_fs::git::objects::Objects;
use agent_shim_policy::Reason;
use agent_shim_sys::sync::locked;
use anyhow::Result;

use super::Snapshot;
use crate::findings::Findings;
use crate::repository::{Evidence, GitRecord, Own, Present, other_checkouts};
use crate::review::{Review, commits};
use crate::store::{Area, Store};
use crate::tree::Listing;

impl Snapshot {
    /// Captures the session's repository, and the others in the worktree that no tool can make again.
    pub(super) fn keep_git(&mut self, store: &mut Store) -> Result<()> {
        let (tree, max_size) = (&self.saved.tree, self.saved.rules.undo_max_size);
        let own = self.saved.history.as_ref().map_or_else(Own::default, |history| Own {
            common_dir: history.common_dir.clone(),
            worktree: self.saved.rules.worktree.clone(),
            git_dir: history.git_dir.clone(),
            branch: history.follow_head().0.into(),
            object_dirs: history.object_dirs.clone(),
        });
        let is_repository = |Listing { marks, place, .. }: &Listing| marks.git_dir && place.in_git;
        let listings =
            (0..).zip(&tree.listings).filter(|(_, it)| is_repository(it) && it.get(b"commondir").is_none());
        let listings = listings.filter(|(number, _)| !tree.is_remakeable(*number));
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
        self.keeper = Some(keeper).into();
        Ok(())
    }

    /// `was_idle` says that the session has done nothing since the last capture.
    pub(super) fn sweep_git(&self, store: &mut Store, was_idle: bool) -> Result<Option<GitRecord>> {
        let Some(mut record) = GitRecord::load(store, &self.session)? else { return Ok(None) };
        let mut keeper = record.resume(locked(&self.keeper).take(), store);
        record.finish(store, &mut keeper, Evidence { was_idle, judge: &self.saved.rules.judge })?;
        Ok(Some(record))
    }

    /// Git's state at this moment, for the questions that the watcher asks before a command runs.
    pub fn present_git(&self) -> Result<Present> {
        let evidence = Evidence { was_idle: false, judge: &self.saved.rules.judge };
        Present::capture(Store::open(&self.state)?, &self.session, evidence)
    }

    /// The first path or name that keeps `sources` from being pushed, with its rule.
    pub fn push_breach(
        &self,
        present: &Present,
        git_dir: &Path,
        sources: &[String],
    ) -> Result<Option<(String, Reason)>> {
        let excuse =
            |path: &[u8], objects: &Objects, leaf| commits::is_in(&self.saved.tree, path, objects, leaf);
        let found =
            present.push_breach(disk::bytes(git_dir), sources, &commits::path_rules(&self.saved, &excuse))?;
        Ok(found.map(|(path, rule)| (path.to_string(), rule)))
    }

    /// Whether another repository has the commit that was HEAD here at launch.
    pub fn is_cloned_in(&self, other: &History) -> bool {
        let head = self.saved.history.as_ref().and_then(|history| history.head.as_ref()?.parse().ok());
        head.is_some_and(|head: gix::ObjectId| {
            head.kind() == other.hash() && other.objects().commit(head).is_some()
        })
    }

    /// The addresses of `origin` and of the branch's remote, as of the launch.
    pub fn upstream_urls(&self) -> Result<Vec<Vec<u8>>> {
        let store = Store::open(&self.state)?;
        let Some(record) = GitRecord::load(&store, &self.session)? else { return Ok(Vec::new()) };
        Ok(record.upstream_urls(&store)?)
    }

    /// Whether the verdict may turn on which commits were fetched.
    pub fn needs_remotes(&self) -> bool {
        self.saved.history.as_ref().is_some_and(History::head_moved)
            || self.present_git().is_ok_and(|present| present.record.has_unexplained_move())
    }

    /// Whether a remote-tracking ref has come to a commit that changes a protected or secret file.
    pub fn has_fetched_a_guarded_file(&self) -> bool {
        let rules = commits::path_rules(&self.saved, &|_, _, _| false);
        self.present_git().is_ok_and(|present| present.has_fetched_a_breach(&rules).unwrap_or(true))
    }

    /// `names` are the refs and settings that a git command is about to be able to change, one a line.
    pub fn note_git_names(&self, names: &str) -> std::io::Result<()> {
        self.add_lines(Area::GitNames, names.as_bytes())
    }

    fn add_lines(&self, area: Area, lines: &[u8]) -> std::io::Result<()> {
        let path = area.path(&self.state).join(&self.session);
        crate::store::create(&path, std::fs::OpenOptions::new().create(true).append(true))?.write_all(lines)
    }

    /// `answers` are those of `git ls-remote`.
    pub fn confirm_fetched(&self, answers: &[u8]) -> std::io::Result<()> {
        self.add_lines(Area::GitRemotes, answers)
    }

    /// Their files tell who moved a branch.
    pub(super) fn other_checkouts(&self) -> impl Iterator<Item = std::path::PathBuf> {
        let all = self.saved.history.iter().flat_map(|history| other_checkouts(&history.common_dir));
        all.map(|path| disk::as_path(&path).into())
    }
}

/// Adds commits, the index and refs to the findings, and saves what `undo --violations` does about them.
pub(super) fn judge(
    review: &Review,
    store: &Store,
    git: &Result<Option<GitRecord>>,
    findings: &mut Findings,
) {
    let judged = match git {
        Ok(Some(record)) => review.judge_git(findings).and_then(|repairs| record.save_with(store, repairs)),
        Ok(None) => Ok(()),
        Err(error) => return findings.incomplete.push(format!("{error:#}")),
    };
    findings.incomplete.extend(judged.err().map(|error| format!("cannot judge git's state: {error}")));
}
