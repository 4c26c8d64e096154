//! `agent-shim steps`.

use agent_shim_fs::dirs::Dirs;
use agent_shim_sweep::steps::Timeline;
use agent_shim_sys::terminal::{counted, say};
use agent_shim_trail::Trail;
use anyhow::Result;
use jiff::tz::TimeZone;

use crate::steps::{Change, Ref, Step, Steps};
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

fn in_words(moved: &Ref) -> String {
    let verb = match (moved.before, moved.after) {
        (None, _) => "added",
        (_, None) => "deleted",
        _ => "moved",
    };
    match (moved.name, moved.before.or(moved.after)) {
        ("refs/stash", Some(id)) => format!("{verb} stash {id:.7}"),
        (name, _) => format!("{verb} {name}"),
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
    let steps = Steps::of(&timeline, &dirs.state, &session.id)?;
    let early = steps.changes(0).len();
    if early > 0 {
        say(format_args!(
            "{} changed before any tool call; `agent-shim diff {}` shows all changes",
            counted(early, "path"),
            session.id
        ));
    } else if timeline.calls.is_empty() {
        say(format_args!("session {} has made no tool call", session.id));
    }
    let zone = TimeZone::system();
    output::list(&steps.iter().collect::<Vec<_>>(), args.json, |step| describe(step, &zone))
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
        .chain(step.refs.iter().map(in_words))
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
