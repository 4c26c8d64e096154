//! The agents that a launch does not start: guests, which its agent may start, and strangers.

use std::path::{Path, PathBuf};

use agent_shim_agents::{self, Agent, Invocation, Needs};
use agent_shim_policy::Policy;
use anyhow::Result;

#[derive(Debug, Clone)]
pub struct ChildAgent {
    pub agent: Agent,
    pub policy: Policy,
    pub needs: Needs,
    pub program: Option<PathBuf>,
}

/// The strangers' files.
#[derive(Default)]
pub(super) struct OtherAgents {
    pub credentials: Vec<PathBuf>,
    pub governing: Vec<PathBuf>,
}

pub(super) fn sort(
    host: &str,
    invocation: Invocation,
    policy_of: impl Fn(&str) -> Result<Policy>,
) -> Result<(Vec<ChildAgent>, OtherAgents)> {
    let (mut children, mut others) = (Vec::new(), OtherAgents::default());
    let may_start = |agent: &str| invocation.policy.may_start.deciding(|name| name == agent).is_some();
    let in_use: Vec<_> = Agent::in_use(invocation.dirs).collect();
    let described = invocation.policy.described.iter().filter(|name| may_start(name));
    let agents = Agent::all().filter(|agent| in_use.contains(agent) || may_start(agent.name()));
    for agent in agents.chain(described.map(|name| Agent::any(name))).filter(|agent| agent.name() != host) {
        if may_start(agent.name()) {
            let policy = policy_of(agent.name())?;
            let (needs, program) =
                invocation.for_other(&policy, |own| (agent.needs(own), own.program_of(&*agent)));
            children.push(ChildAgent { agent, policy, needs: needs?, program: program.ok() });
        } else {
            others.credentials.extend(agent.profile().credential_files(invocation.anchors()));
            // A config that the other agent could not use either is no reason to refuse this one.
            let needs = invocation.for_other(invocation.policy, |own| agent.needs(own)).unwrap_or_default();
            others.governing.extend(needs.protected.into_iter().chain(needs.watched));
        }
    }
    for name in invocation.policy.described.iter().filter(|name| *name != host && !may_start(name)) {
        others.credentials.extend(state_dirs(name, &policy_of(name)?, &invocation));
    }
    Ok((children, others))
}

/// Where an agent with no profile keeps its login: in the hidden folders of its name that it alone may write.
fn state_dirs(name: &str, own: &Policy, launch: &Invocation) -> Vec<PathBuf> {
    let is_state = |dir: &&Path| {
        let is_hidden = dir.iter().any(|part| part.as_encoded_bytes().starts_with(b"."));
        let is_named =
            dir.file_name().is_some_and(|it| it.to_string_lossy().trim_start_matches('.').starts_with(name));
        let is_shared = launch.policy.writable.iter().any(|rule| rule.pattern.base().starts_with(dir));
        is_hidden && is_named && !is_shared && !launch.anchors().cwd.starts_with(dir)
    };
    let granted = own.writable.iter().filter(|rule| !rule.exception).map(|rule| rule.pattern.base());
    granted.filter(is_state).map(Path::to_owned).collect()
}
