//! Which agents get a shim.

use std::path::{Path, PathBuf};

use agent_shim_agents::real::SYSTEM_DIRS;
use agent_shim_agents::{Agent, Call};
use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::links::real;
use agent_shim_policy::MACHINE_FILE;
use agent_shim_session::plan::{RUN, policy_anywhere, policy_file};
use anyhow::{Context, Result, ensure};

/// Those that have one, those that are found, and those in `names`.
pub fn wanted(names: &[String], dirs: &Dirs) -> Result<Vec<Agent>> {
    let file = if dirs.bin == Path::new(SYSTEM_DIRS[0]) { MACHINE_FILE.into() } else { policy_file(dirs) };
    let described = match policy_anywhere(dirs, RUN) {
        Err(error) if file.exists() && !names.is_empty() => return Err(error),
        policy => policy.unwrap_or_default().described,
    };
    let mut agents = Agent::shimmed(dirs);
    for agent in names.iter().map(|name| Agent::any(name)) {
        if !agent.is_known() {
            let name = agent.name();
            ensure!(
                described.iter().any(|it| it == name),
                "there is no agent `{name}`; name one of {}, or add `agents: {{{name}: {{real: PATH}}}}` to {}",
                Agent::all().map(|it| it.name()).collect::<Vec<_>>().join(", "),
                file.display()
            );
            program(agent, dirs).with_context(|| format!("cannot shim {name}"))?;
        }
        agents.push(agent);
    }
    let others = Agent::all().chain(described.iter().map(|name| Agent::any(name)));
    agents.extend(others.filter(|agent| is_found(*agent, dirs)));
    let mut seen = std::collections::HashSet::new();
    agents.retain(|agent| seen.insert(agent.name()));
    Ok(agents)
}

pub fn program(agent: Agent, dirs: &Dirs) -> Result<PathBuf> {
    let configured = policy_anywhere(dirs, agent.name()).ok().and_then(|policy| policy.real);
    let in_place = Some(dirs.bin.join(agent.name())).filter(|it| agent_shim_agents::real::is_real(it));
    agent.real_program(&Call::default(), dirs, configured.as_deref()).or_else(|error| in_place.ok_or(error))
}

/// Another program may have the agent's name.
fn is_found(agent: Agent, dirs: &Dirs) -> bool {
    let ends = &agent.profile().programs;
    program(agent, dirs).is_ok_and(|path| {
        ends.is_empty() || ends.iter().any(|end| path.ends_with(end) || real(&path).ends_with(end))
    })
}
