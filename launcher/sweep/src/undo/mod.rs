//! Showing what a session changed, and taking it back.

mod apply;
mod hunks;
mod merge;
mod modes;
mod patch;
mod plan;
pub mod rewinds;

use std::path::Path;

use agent_shim_fs::disk;
use agent_shim_policy::Exemption;
use agent_shim_sys::terminal::counted;
use anyhow::{Result, ensure};
pub use apply::{apply, remove_hollow};
pub use hunks::Hunks;
pub use modes::ModeJournal;
pub use patch::PatchUse;
pub use plan::{Direction, Left, Options, Repair, UndoPlan};

use crate::Fingerprint;
use crate::findings::shown;

use crate::record::{Item, Record};
use crate::repository::GitRecord;
use crate::steps::{Selection, Timeline};
use crate::store::{Area, Store};

/// One session's record, with the store that holds its contents.
pub struct Changes {
    pub store: Store,
    pub record: Record,
    session: String,
    /// They tell which part of an agent's settings governs. The rest may hold tokens, and is not shown.
    exemptions: Vec<Exemption>,
}

impl Changes {
    pub fn open(state: &Path, session: &str, exemptions: Vec<Exemption>) -> Result<Self> {
        let store = Store::open(state)?;
        ensure!(
            store.path(Area::Records, session).exists(),
            "session {session} has no record of changes: it was never swept, or the record has been pruned"
        );
        Ok(Self { record: Record::load(&store, session)?, store, session: session.into(), exemptions })
    }

    /// Some steps' changes, or all so far of a session that still runs.
    pub fn of_steps(
        state: &Path,
        session: &str,
        selection: Selection,
        exemptions: Vec<Exemption>,
    ) -> Result<Self> {
        let store = Store::open(state)?;
        let timeline = Timeline::of(state, session)?;
        if let Selection::Step(step) | Selection::From(step) = selection {
            let count = timeline.calls.len();
            ensure!(
                (1..=count).contains(&(step as usize)),
                "session {session} has {}, and none is number {step}; see them with: agent-shim steps {session}",
                counted(count, "step")
            );
        }
        Ok(Self { record: timeline.record(selection), store, session: session.into(), exemptions })
    }

    /// Makes the record say what is left to take back, after earlier undos and around other people's edits.
    pub fn bring_up_to_date(&mut self, selection: Selection) -> Result<()> {
        let timeline = Timeline::read(&self.store.state, &self.session).ok();
        if let Some(timeline) = timeline.as_ref().filter(|_| selection == Selection::All) {
            timeline.amend(&mut self.record);
        }
        let git = GitRecord::load(&self.store, &self.session)?;
        let (moves, repairs) = git.map(|git| (git.moves, git.repairs)).unwrap_or_default();
        self.record.besides.moves = match &timeline {
            Some(timeline) => timeline.chosen_moves(&moves, selection),
            None => moves,
        };
        self.record.besides.moves.extend(repairs.into_iter().filter(|_| selection == Selection::All));
        timeline.iter().for_each(|timeline| timeline.complete(&mut self.record, selection));
        merge::around_other_changes(&self.store, &mut self.record);
        Ok(())
    }

    pub fn patches(&self, only_violations: bool, purpose: PatchUse) -> impl Iterator<Item = (&Item, Hunks)> {
        let wanted = move |item: &&Item| if only_violations { item.violation } else { item.is_listed() };
        self.record.items.iter().filter(wanted).map(move |item| (item, self.patch_of(item, purpose)))
    }

    /// The patch for display. It ends after the file that takes it past `limit` bytes.
    pub fn text(&self, only_violations: bool, limit: usize) -> String {
        let mut text = Vec::new();
        for (_, patch) in self.patches(only_violations, PatchUse::Reading) {
            if text.len() > limit {
                text.extend(
                    format!("# The rest is left out. See it with: agent-shim diff {}\n", self.session)
                        .bytes(),
                );
                break;
            }
            text.extend(patch.text);
        }
        String::from_utf8_lossy(&text).into_owned()
    }

    /// The first lines of the change to one path.
    pub fn lines_for(&self, path: &Path) -> Vec<String> {
        const MAX_LINES: usize = 60;
        let Some(item) = self.item_at(path) else { return Vec::new() };
        let text = self.patch_of(item, PatchUse::Reading).text;
        let mut lines: Vec<_> =
            String::from_utf8_lossy(&text).lines().map(|line| line.replace('\t', "    ")).collect();
        if lines.len() > MAX_LINES {
            let more = counted(lines.drain(MAX_LINES..).count(), "line");
            lines.push(format!("… and {more} more; see them with: agent-shim diff {}", self.session));
        }
        lines
    }

    /// Whether the absolute `path` is no longer as the session left it.
    pub fn has_changed_again(&self, path: &Path) -> bool {
        let left = |item: &Item| item.after.as_ref().map_or_else(Fingerprint::absent, Fingerprint::of);
        self.item_at(path).is_some_and(|item| !left(item).matches(path, &[]))
    }

    /// `path` is absolute, or as the operator is shown it.
    pub fn item_at(&self, path: &Path) -> Option<&Item> {
        self.record.items.iter().find(|item| {
            disk::as_path(&item.path) == path || shown(&self.record.worktree, &item.path) == path
        })
    }

    pub fn patch_of(&self, item: &Item, purpose: PatchUse) -> Hunks {
        patch::of(&self.store, &self.record, item, &self.exemptions, purpose)
    }
}
