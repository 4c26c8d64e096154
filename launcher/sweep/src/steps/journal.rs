//! The file to which a session's steps are appended. A reader stops at the first part that is not whole.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Seal;
use crate::format::{self, Tag};
use crate::record::{Item, Record};
use crate::store::{self, Area};

const TAG: Tag = b"agent-shim steps 1\n";

#[derive(Serialize, Deserialize)]
pub enum Entry {
    /// A record with no changes yet, and what the session cannot change.
    Opening(Box<Record>, Vec<Seal>),
    /// The agent's hooks work, so it does nothing outside a step but through a command.
    Hooked,
    /// The agent's id for the conversation that the following calls are in.
    Conversation(String),
    Call(Call),
    Span(Span),
    /// When these moves of the session's [`crate::repository::GitRecord`] were made. Each says itself whose it is.
    Moves(Owner, std::ops::Range<usize>),
    /// The session has done nothing since this time, in nanoseconds, and nothing before it was missed.
    Over(i64),
    /// What a look could not see.
    Gap(Owner, String),
    /// A git folder has come, and is followed from here on.
    Repository(Owner, Vec<u8>),
    /// The probe saw that the session changed none of these paths.
    Theirs(HashSet<Vec<u8>>),
    /// All the guards that the operator has lifted so far.
    Lifts(Vec<agent_shim_policy::Lift>),
}

/// One tool call, or the whole of a `run`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    pub step: u32,
    pub started: jiff::Timestamp,
    pub tool: String,
    pub command: String,
    pub is_refused: bool,
}

/// The changes of one owner between two looks at the worktree.
#[derive(Clone, Serialize, Deserialize)]
pub struct Span {
    pub owner: Owner,
    pub items: Vec<Item>,
    /// Folders that a tool can make again, and that lost files.
    pub remakeable: Vec<Vec<u8>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Owner {
    /// 0 stands for the time before the first.
    Step(u32),
    /// No step was open and no command alive. That proves it the operator's if hooks work, and otherwise it is this step's.
    Idle(u32),
    /// After this step and with none open, but a command was alive. In doubt it is the step's.
    Between(u32),
    Operator,
    /// `undo`, while the session ran.
    Undo,
}

impl Owner {
    /// The step that the change counts for, if it is the session's.
    pub fn step(self) -> Option<u32> {
        if let Self::Step(step) | Self::Between(step) = self { Some(step) } else { None }
    }
}

pub struct Journal(File);

impl Journal {
    pub fn create(state: &Path, session: &str, opening: &Entry) -> io::Result<Self> {
        let path = Area::Steps.path(state).join(session);
        let journal = Self(store::create(&path, File::options().create(true).append(true))?);
        (&journal.0).write_all(TAG)?;
        journal.append(opening).map(|()| journal)
    }

    pub fn open(state: &Path, session: &str) -> io::Result<Self> {
        File::options().append(true).open(Area::Steps.path(state).join(session)).map(Self)
    }

    /// Writers take turns.
    pub fn append(&self, entry: &Entry) -> io::Result<()> {
        let mut bytes = Vec::new();
        format::encode(entry, &mut bytes)?;
        let length = self.0.metadata()?.len();
        // Half a part would hide all later ones.
        (&self.0).write_all(&bytes).inspect_err(|_| _ = self.0.set_len(length))
    }

    /// The entries, and whether they are all that the file holds.
    pub fn read(state: &Path, session: &str) -> Result<(Vec<Entry>, bool)> {
        let bytes = std::fs::read(Area::Steps.path(state).join(session))?;
        let mut rest =
            bytes.strip_prefix(TAG).context("it is damaged, or from another version of agent-shim")?;
        let entries = std::iter::from_fn(|| format::decode(&mut rest)).collect();
        Ok((entries, rest.is_empty()))
    }
}
