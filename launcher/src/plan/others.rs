//! The agents that a launch does not start: guests, which its agent may start, and strangers.

use std::path::PathBuf;

use agent_shim_policy::Policy;
use anyhow::Result;

use crate::agents::{self, Agent, Needs, Setting};

pub struct Guest {
    pub agent: &'static dyn Agent,
    pub policy: Policy,
    pub needs: Needs,
    pub program: Option<PathBuf>,
}

/// The strangers' files.
#[derive(Default)]
pub(super) struct Strangers {
    pub credentials: Vec<PathBuf>,
    pub governing: Vec<PathBuf>,
}

pub(super) fn sort(
    host: &str,
    setting: Setting,
    policy_of: impl Fn(&str) -> Result<Policy>,
) -> Result<(Vec<Guest>, Strangers)> {
    let (mut guests, mut strangers) = (Vec::new(), Strangers::default());
    for &agent in agents::ALL.iter().filter(|agent| agent.name() != host) {
        if setting.policy.may_start.deciding(|name| name == agent.name()).is_some() {
            let policy = policy_of(agent.name())?;
            let (needs, program) =
                setting.for_other(&policy, |own| (agent.needs(own), own.program_of(agent)));
            guests.push(Guest { agent, policy, needs: needs?, program: program.ok() });
        } else {
            strangers.credentials.extend(agent.credential_files(setting.dirs));
            // A config that the other agent could not use either is no reason to refuse this one.
            let needs = setting.for_other(setting.policy, |own| agent.needs(own)).unwrap_or_default();
            strangers.governing.extend(needs.protected.into_iter().chain(needs.watched));
        }
    }
    Ok((guests, strangers))
}
