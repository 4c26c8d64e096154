//! `agent-shim gate`: the agents' `PreToolUse` hook.

use std::io::{Read, Write};

use agent_shim_agents::{self, Action, Agent};
use agent_shim_fs::{links, settings};
use agent_shim_sys::terminal;
use anyhow::{Context, Result, anyhow, ensure};

use super::{Door, Intent, Question, ask, shell};
use crate::session_dir::SessionDir;

const MAX_INPUT: u64 = 64 << 20;

/// Exits 0 or 2, since the agents take any other ending for a yes.
pub fn run(agent: Option<Agent>, dir: Option<SessionDir>) -> ! {
    match super::bounded::run(move || judge(agent, dir)).flatten() {
        Ok(()) => std::process::exit(0),
        Err(error) => {
            terminal::say(format_args!("{error:#}"));
            std::process::exit(2)
        }
    }
}

fn judge(agent: Option<Agent>, dir: Option<SessionDir>) -> Result<()> {
    let mut input = Vec::new();
    std::io::stdin().take(MAX_INPUT).read_to_end(&mut input)?;
    ensure!((input.len() as u64) < MAX_INPUT, "the hook's input is over 64 MiB; make the call smaller");
    let input = settings::parse_json(&input).context("the hook's input is not JSON")?;
    // A program under `run` may speak either agent's format. Where they share a tool's name, the fuller reading holds.
    let agents = Agent::all().filter(|known| agent.is_none_or(|agent| agent == *known));
    let readings: Vec<_> = agents.map(|agent| agent.actions(&input)).collect::<Result<_>>()?;
    let intents = readings
        .into_iter()
        .max_by_key(Vec::len)
        .into_iter()
        .flatten()
        .map(intents_of)
        .collect::<Result<Vec<_>>>()?;
    let intents = intents.into_iter().flatten().collect();
    let dir = dir.map_or_else(SessionDir::of_this_session, Ok)?;
    let answer: Result<bool, String> = ask(&dir, &Question::MayDo(Door::Hook, intents))?;
    if answer.map_err(|reason| anyhow!(reason))?
        && let Some(approval) = agent.and_then(|agent| agent.approval(&input))
    {
        writeln!(std::io::stdout(), "{approval}")?;
    }
    Ok(())
}

/// Links are resolved here, inside the wall, where the paths mean what they mean to the agent.
fn intents_of(action: Action) -> Result<Vec<Intent>> {
    let real = |path: &std::path::Path| {
        super::check_length(path).map(|()| links::real(path)).map_err(|error| anyhow!(error))
    };
    Ok(match action {
        Action::Shell { line, cwd } => shell::intents(&line, &cwd),
        Action::Read(path) => vec![Intent::Read(real(&path)?)],
        Action::Write(path) => vec![Intent::Write(real(&path)?)],
        Action::Escalation => vec![Intent::Escalation],
    })
}
