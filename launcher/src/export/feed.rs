//! One trail that is exported, and how it is read.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use agent_shim_probe_protocol::Head;
use agent_shim_trail::{Cursor, Event, Fate, Logged, Stretch, Trail};
use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Source;
use super::owner::Owner;

/// A collector that refuses a whole request for its old records must not take new ones with them.
const MAX_SPAN: i64 = 60 * 60 * 1000;

#[derive(Clone)]
pub struct Feed {
    pub source: Source,
    pub state: PathBuf,
    /// Set if the trail is someone else's, and so is read with their rights.
    pub owner: Option<Owner>,
    /// Where its progress is kept, but for the receiver's name.
    pub progress: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Query {
    pub state: PathBuf,
    /// The last event that was sent. Its hash may be unknown.
    pub sent: Option<Head>,
    /// The time from which to send if there is no such event, or the trail no longer has it.
    pub since: i64,
    pub limit: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Batch {
    pub stretch: Stretch,
    /// Whether the trail has lost or changed what was sent.
    pub is_broken: bool,
    /// The number of the trail's last event.
    pub newest: i64,
}

/// The time of change and the size of each of a trail's files.
pub type Stamp = [(i64, u64); 2];

impl Feed {
    /// The caller's own.
    pub fn own(state: PathBuf) -> Self {
        let progress = state.join("export");
        Self { source: Source::here(), state, owner: None, progress }
    }

    pub fn progress_file(&self, receiver: Cursor) -> PathBuf {
        self.progress.with_added_extension(receiver.name()).with_added_extension("json")
    }

    /// `None` if the same stamp might come again after a write.
    pub fn stamp(&self) -> Option<Stamp> {
        let look = |name| match self.state.join(name).metadata() {
            Ok(file) => Some((file.ctime(), file.len())),
            Err(error) => (error.kind() == ErrorKind::NotFound).then_some((0, 0)),
        };
        let look = || Some([look("trail.db")?, look("trail.db-wal")?]);
        let stamp = self.owner.map_or_else(look, |owner| owner.look(look))?;
        stamp.iter().all(|(time, _)| time + 2 < agent_shim_trail::now().as_second()).then_some(stamp)
    }

    pub fn read(&self, query: &Query) -> Result<Batch> {
        self.owner.map_or_else(|| query.answer(), |owner| owner.ask(query))
    }
}

impl Query {
    /// The point after which events have yet to be sent, and whether the trail is broken.
    fn start(&self, trail: &Trail) -> Result<(Head, bool)> {
        let is_broken = match &self.sent {
            Some(sent) if sent.hash.is_empty() => return Ok((trail.head_at(sent.seq)?, false)),
            Some(sent)
                if *sent == trail.head()? || matches!(trail.fate_of(sent)?, Fate::Same | Fate::Pruned) =>
            {
                return Ok((sent.clone(), false));
            }
            sent => sent.is_some(),
        };
        Ok((trail.head_at(if self.since == 0 { 0 } else { trail.seq_before(self.since)? })?, is_broken))
    }

    pub fn answer(&self) -> Result<Batch> {
        if !self.state.join("trail.db").try_exists()? {
            let end = self.sent.clone().unwrap_or_default();
            return Ok(Batch { stretch: Stretch { end, ..Stretch::default() }, ..Batch::default() });
        }
        let trail = Trail::open(&self.state)?;
        trail.read(|| {
            let (start, is_broken) = self.start(&trail)?;
            let mut stretch = trail.follow(&start, self.limit)?;
            let times: Vec<_> = stretch.events.iter().map(|event| event.time.as_millisecond()).collect();
            if let Some(count) = times.iter().position(|time| (time - times[0]).abs() > MAX_SPAN) {
                stretch = trail.follow(&start, count as u32)?;
            }
            if is_broken {
                stretch
                    .edits
                    .insert(0, "events that were sent are no longer in the trail as they were".into());
            }
            Ok(Batch { stretch, is_broken, newest: trail.newest_event()? })
        })
    }
}

impl Batch {
    /// Its events, after one for each edit.
    pub fn records(&self) -> Result<Vec<Logged>> {
        let Stretch { events, edits, end, .. } = &self.stretch;
        let edits =
            edits.iter().map(|text| Logged::unrecorded(end.seq, &Event::TrailEdited { text: text.clone() }));
        edits.chain(events.iter().cloned().map(Ok)).collect()
    }
}
