//! The part of `agent-shim undo` that concerns refs, stashes, the index and the objects.

use std::collections::HashSet;

use agent_shim_sweep::repository::{GitRecord, Move, Outcome, Restored, Selection, restore};
use agent_shim_sweep::store::Store;
use agent_shim_sys::terminal;
use anyhow::Result;

pub struct GitUndo {
    record: Option<GitRecord>,
    moves: Vec<Move>,
    selection: Selection,
    /// The plan, and after [`Self::apply`] how it turned out.
    parts: Vec<Restored>,
}

impl GitUndo {
    pub fn plan(store: &mut Store, session: &str, moves: Vec<Move>, selection: Selection) -> Result<Self> {
        let mut undo = Self { record: GitRecord::load(store, session)?, moves, selection, parts: Vec::new() };
        undo.run(store, true).map(|()| undo)
    }

    /// After the files, among which are git's config and hooks.
    pub fn apply(&mut self, store: &mut Store) -> Result<()> {
        self.run(store, false)
    }

    fn run(&mut self, store: &mut Store, is_dry: bool) -> Result<()> {
        if let Some(record) = &self.record {
            self.parts = restore(store, &self.moves, self.selection, record.max_size, is_dry)?;
        }
        Ok(())
    }

    /// For dry runs in a row: what an earlier one would have moved is not in this one's way.
    pub fn foresee(&mut self, worktree: &[u8], moved: &mut HashSet<Vec<u8>>) {
        let Some(record) = &self.record else { return };
        for part in &mut self.parts {
            let name = part.what(worktree, &record.own).into_bytes();
            match part.outcome {
                Outcome::Left(_) if moved.contains(&name) => part.outcome = Outcome::Done,
                Outcome::Done => _ = moved.insert(name),
                _ => {}
            }
        }
    }

    /// The moves that it takes back.
    pub fn done(&self) -> impl Iterator<Item = &Move> {
        self.parts.iter().filter(|it| it.outcome == Outcome::Done).map(|it| &it.of)
    }

    /// Their names.
    pub fn names(&self, worktree: &[u8]) -> impl Iterator<Item = String> {
        self.named(worktree).filter(|(_, it)| it.outcome == Outcome::Done).map(|(what, _)| what)
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn is_whole(&self) -> bool {
        !self.parts.iter().any(|it| matches!(it.outcome, Outcome::Left(_)))
    }

    fn named(&self, worktree: &[u8]) -> impl Iterator<Item = (String, &Restored)> {
        self.record
            .iter()
            .flat_map(move |record| self.parts.iter().map(move |it| (it.what(worktree, &record.own), it)))
    }

    /// The verb and the name of each.
    pub fn operations(&self, worktree: &[u8]) -> impl Iterator<Item = (&'static str, String)> {
        let done = self.named(worktree).filter(|(_, it)| it.outcome == Outcome::Done);
        done.map(|(what, it)| (if it.of.before.is_some() { "restore" } else { "remove" }, what))
    }

    pub fn tell_what_is_left(&self, worktree: &[u8]) {
        for (what, it) in self.named(worktree) {
            if let Outcome::Left(reason) | Outcome::Spared(reason) = &it.outcome {
                terminal::say(format_args!("left {what}: {reason}"));
            }
        }
    }
}
