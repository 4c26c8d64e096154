//! `agent-shim gate`: the agents' hook. It asks before each tool call, and reports the other moments of a turn.

use std::io::{Read, Write};

use agent_shim_agents::hook::{self, CallSummary, Moment};
use agent_shim_agents::{Action, Agent};
use agent_shim_fs::{links, settings};
use agent_shim_sys::terminal;
use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use super::{Door, Intent, Question, ask, failures, reading, shell};
use crate::session_dir::SessionDir;

const MAX_INPUT: u64 = 64 << 20;

/// Exits 0 or 2, since the agents take any other ending for a yes.
pub fn run(agent: Option<Agent>, dir: Option<SessionDir>) -> ! {
    let answer = super::bounded::run(move || read(agent)).flatten().and_then(|(input, question)| {
        // To refuse a report would drop the operator's prompt, or keep the model from stopping.
        let is_report = matches!(question, Question::Notes(..));
        put(agent, dir, &input, &question).or_else(|error| if is_report { Ok(()) } else { Err(error) })
    });
    match answer {
        Ok(()) => std::process::exit(0),
        Err(error) => {
            terminal::say(format_args!("{error:#}"));
            std::process::exit(2)
        }
    }
}

fn read(agent: Option<Agent>) -> Result<(Value, Question)> {
    let mut input = Vec::new();
    std::io::stdin().take(MAX_INPUT).read_to_end(&mut input)?;
    ensure!((input.len() as u64) < MAX_INPUT, "the hook's input is over 64 MiB; make the call smaller");
    let input = settings::parse_json(&input).context("the hook's input is not JSON")?;
    if let Some(moment) = Moment::of(&input) {
        let (cwd, home) = (input["cwd"].as_str().unwrap_or("/"), std::env::home_dir().unwrap_or_default());
        let failures = failures::in_output(&hook::call_output(&input), cwd.as_ref(), &home);
        return Ok((input, Question::Notes(moment, failures)));
    }
    // A program under `run` may speak Claude's or Codex's format. Where they share a tool's name, the fuller reading holds.
    let agents =
        Agent::all().filter(|known| agent.map_or(!known.profile().has_plugin(), |agent| agent == *known));
    let readings: Vec<_> = agents.map(|agent| agent.actions(&input)).collect::<Result<_>>()?;
    let actions = readings.into_iter().max_by_key(Vec::len).unwrap_or_default();
    let call = CallSummary::of(&input, &actions);
    let intents = actions.into_iter().map(intents_of).collect::<Result<Vec<_>>>()?;
    let intents = intents.into_iter().flatten().collect();
    let question = match call {
        Some(mut call) => {
            // With room for a secret to be seen whole before the line is cut.
            call.command.truncate(call.command.floor_char_boundary(8 * super::MAX_SHOWN));
            Question::MayCall(call, intents)
        }
        None => Question::MayDo(Door::Hook, intents),
    };
    Ok((input, question))
}

fn put(agent: Option<Agent>, dir: Option<SessionDir>, input: &Value, question: &Question) -> Result<()> {
    let dir = dir.map_or_else(SessionDir::of_this_session, Ok)?;
    let output = if let Question::Notes(..) = question {
        ask::<Option<String>>(&dir, question)?.map(|text| hook::telling(input, &text))
    } else {
        let needs_no_question =
            ask::<Result<bool, String>>(&dir, question)?.map_err(|reason| anyhow!(reason))?;
        agent.filter(|_| needs_no_question).and_then(|agent| agent.approval(input))
    };
    Ok(output.map_or(Ok(()), |output| writeln!(std::io::stdout(), "{output}"))?)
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
        Action::Question(line) if reading::only_reads(&line) => vec![Intent::AskToRead(line)],
        Action::Escalation | Action::Question(_) => vec![Intent::Escalation],
    })
}
