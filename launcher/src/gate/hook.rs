//! `agent-shim gate`: the agents' `PreToolUse` hook.

use std::io::Read;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::{Door, Intent, Question, ask, shell};
use crate::agents::{self, Action};
use crate::folder::Folder;
use crate::paths;
use crate::terminal;

/// Shorter than the agents' own, after which they let the call through.
const DEADLINE: Duration = Duration::from_secs(10);
const LONGEST_INPUT: u64 = 64 << 20;
/// The shell parser recurses. Untouched pages cost nothing.
const STACK: usize = 256 << 20;

/// Exits 0 or 2, since the agents take any other ending for a yes.
pub fn run(folder: Option<Folder>) -> ! {
    let (sender, receiver) = mpsc::channel();
    let _ = std::thread::Builder::new().stack_size(STACK).spawn(move || sender.send(judge(folder)));
    let answer =
        receiver.recv_timeout(DEADLINE).context("the gate reached no decision; make the call simpler");
    match answer.flatten() {
        Ok(()) => std::process::exit(0),
        Err(error) => {
            terminal::say(format_args!("{error:#}"));
            std::process::exit(2)
        }
    }
}

fn judge(folder: Option<Folder>) -> Result<()> {
    let mut input = Vec::new();
    std::io::stdin().take(LONGEST_INPUT).read_to_end(&mut input)?;
    ensure!((input.len() as u64) < LONGEST_INPUT, "the hook's input is over 64 MiB; make the call smaller");
    let input = serde_json::from_slice(&input).context("the hook's input is not JSON")?;
    // The hook is not told whose call this is. Where agents share a tool's name, the fuller reading holds.
    let readings: Vec<_> = agents::ALL.iter().map(|agent| agent.actions(&input)).collect::<Result<_>>()?;
    let actions = readings.into_iter().max_by_key(Vec::len).unwrap_or_default();
    let intents = actions.into_iter().flat_map(intents_of).collect();
    let folder = folder.map_or_else(Folder::of_this_session, Ok)?;
    ask::<Result<(), String>>(&folder, &Question::MayDo(Door::Hook, intents))?
        .map_err(|reason| anyhow!(reason))
}

/// Links are resolved here, inside the wall, where the paths mean what they mean to the agent.
fn intents_of(action: Action) -> Vec<Intent> {
    match action {
        Action::Shell { line, cwd } => shell::intents(&line, &cwd),
        Action::Read(path) => vec![Intent::Read(paths::real(&path))],
        Action::Write(path) => vec![Intent::Write(paths::real(&path))],
    }
}
