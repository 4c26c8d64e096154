//! `agent-shim steps`.

use std::collections::HashMap;

use agent_shim_fs::dirs::Dirs;
use agent_shim_sweep::repository::GitRecord;
use agent_shim_sweep::steps::{Call, Timeline};
use agent_shim_sweep::store::Store;
use agent_shim_sweep::{ChangeKind, shown};
use agent_shim_sys::terminal::{counted, say};
use agent_shim_trail::Trail;
use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use crate::{output, sessions};

const MAX_COMMAND: usize = 70;
const MAX_NAMED: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// A session's id, a unique prefix of it, or `last`
    #[arg(default_value = sessions::LAST)]
    session: String,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Step<'t> {
    step: u32,
    started: Timestamp,
    tool: &'t str,
    command: &'t str,
    changes: Vec<Change>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    refs: Vec<Ref>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    refused: bool,
}

#[derive(Serialize)]
struct Change {
    path: String,
    kind: ChangeKind,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    violation: bool,
}

#[derive(Serialize)]
struct Ref {
    name: String,
    before: Option<String>,
    after: Option<String>,
}

impl Ref {
    fn in_words(&self) -> String {
        let verb = match (&self.before, &self.after) {
            (None, _) => "added",
            (_, None) => "deleted",
            _ => "moved",
        };
        match (&*self.name, self.before.as_ref().or(self.after.as_ref())) {
            ("refs/stash", Some(id)) => format!("{verb} stash {id:.7}"),
            (name, _) => format!("{verb} {name}"),
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    let dirs = Dirs::find()?;
    let trail = Trail::open(&dirs.state)?;
    let session = sessions::or_newest(&trail, &dirs, &args.session)?;
    super::changes::settle(&dirs, &trail, &session, false)?;
    drop(trail);
    // To free a long one would take a tenth of the time.
    let timeline = std::mem::ManuallyDrop::new(Timeline::of(&dirs.state, &session.id)?);
    let mut spans = HashMap::<_, Vec<_>>::new();
    for span in &timeline.spans {
        if let Some(step) = span.owner.step() {
            spans.entry(step).or_default().push(span);
        }
    }
    let mut changes_of = |step| {
        let items = Timeline::net_of(&spans.remove(&step).unwrap_or_default());
        let change = |item: std::borrow::Cow<agent_shim_sweep::record::Item>| Change {
            path: shown(timeline.worktree(), &item.path).to_string_lossy().into(),
            kind: item.kind,
            violation: item.violation,
        };
        items.into_iter().map(change).collect::<Vec<_>>()
    };
    let git = GitRecord::load(&Store::open(&dirs.state)?, &session.id)?;
    let mut refs = git.map(|git| timeline.refs_by_step(&git)).unwrap_or_default();
    let early = changes_of(0).len();
    if early > 0 {
        say(format_args!(
            "{} changed before any tool call; `agent-shim diff {}` shows all changes",
            counted(early, "path"),
            session.id
        ));
    } else if timeline.calls.is_empty() {
        say(format_args!("session {} has made no tool call", session.id));
    }
    let steps = timeline.calls.iter().map(|Call { step, started, tool, command, is_refused }| Step {
        step: *step,
        started: *started,
        tool,
        command,
        changes: changes_of(*step),
        refs: (refs.remove(step).into_iter().flatten())
            .map(|it| Ref { name: it.name, before: it.before, after: it.after })
            .collect(),
        refused: *is_refused,
    });
    let zone = TimeZone::system();
    output::list(&steps.collect::<Vec<_>>(), args.json, |step| describe(step, &zone))
}

fn describe(step: &Step, zone: &TimeZone) -> String {
    let mut command = step.command.split_whitespace().collect::<Vec<_>>().join(" ");
    if let Some((end, _)) = command.char_indices().nth(MAX_COMMAND) {
        command.replace_range(end.., "…");
    }
    let name =
        |it: &Change| format!("{} {}{}", it.kind, it.path, if it.violation { " (violation)" } else { "" });
    let (broken, allowed): (Vec<_>, Vec<_>) = step.changes.iter().partition(|change| change.violation);
    let all = broken
        .into_iter()
        .map(name)
        .chain(step.refs.iter().map(Ref::in_words))
        .chain(allowed.into_iter().map(name));
    let named: Vec<_> = all.take(MAX_NAMED).collect();
    let outcome = match step.changes.len() + step.refs.len() - named.len() {
        _ if step.refused => "  (refused)".into(),
        _ if named.is_empty() => String::new(),
        0 => format!("  → {}", named.join(", ")),
        more => format!("  → {} and {more} more", named.join(", ")),
    };
    let time = zone.to_datetime(step.started).strftime("%H:%M:%S");
    format!("{:>4}  {time}  {:<11} {command}{outcome}", step.step, step.tool)
}
