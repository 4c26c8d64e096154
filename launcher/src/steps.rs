//! A session's steps with what each changed, as `agent-shim steps` and the dashboard list them.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use agent_shim_sweep::record::Item;
use agent_shim_sweep::repository::GitRecord;
use agent_shim_sweep::steps::{Call, Span, Timeline};
use agent_shim_sweep::store::Store;
use agent_shim_sweep::{ChangeKind, RefMove, shown};
use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

#[derive(Serialize)]
pub struct Step<'t> {
    pub step: u32,
    pub started: Timestamp,
    pub tool: &'t str,
    pub command: &'t str,
    pub changes: Vec<Change>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refs: Vec<Ref<'t>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub refused: bool,
}

#[derive(Serialize)]
pub struct Change {
    pub path: String,
    pub kind: ChangeKind,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub violation: bool,
}

#[derive(Serialize)]
pub struct Ref<'t> {
    pub name: &'t str,
    pub before: Option<&'t str>,
    pub after: Option<&'t str>,
}

pub struct Steps<'t> {
    timeline: &'t Timeline,
    spans: HashMap<u32, Vec<&'t Span>>,
    refs: BTreeMap<u32, Vec<RefMove>>,
}

impl<'t> Steps<'t> {
    pub fn of(timeline: &'t Timeline, state: &Path, session: &str) -> Result<Self> {
        let mut spans = HashMap::<_, Vec<_>>::new();
        for span in &timeline.spans {
            if let Some(step) = span.owner.step() {
                spans.entry(step).or_default().push(span);
            }
        }
        let git = GitRecord::load(&Store::open(state)?, session)?;
        Ok(Self { timeline, spans, refs: git.map(|git| timeline.refs_by_step(&git)).unwrap_or_default() })
    }

    /// Step 0 is the time before the first tool call.
    pub fn changes(&self, step: u32) -> Vec<Change> {
        let change = |item: Cow<Item>| Change {
            path: shown(self.timeline.worktree(), &item.path).to_string_lossy().into(),
            kind: item.kind,
            violation: item.violation,
        };
        Timeline::net_of(self.spans.get(&step).map_or(&[], Vec::as_slice)).into_iter().map(change).collect()
    }

    /// Oldest first. Each is put together only when it is asked for.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Step<'_>> {
        self.timeline.calls.iter().map(|Call { step, started, tool, command, is_refused }| Step {
            step: *step,
            started: *started,
            tool,
            command,
            changes: self.changes(*step),
            refs: (self.refs.get(step).into_iter().flatten())
                .map(|it| Ref { name: &it.name, before: it.before.as_deref(), after: it.after.as_deref() })
                .collect(),
            refused: *is_refused,
        })
    }
}
