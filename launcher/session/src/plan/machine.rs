//! What users and the record are told of the machine's policy.

use agent_shim_fs::dirs::Dirs;
use agent_shim_policy::{Destination, Document, Error, Layers, MachinePolicy, Policy};
use agent_shim_trail::PolicyFile;
use sha2::{Digest, Sha256};

use super::{Plan, with_context};

impl Plan {
    pub fn machine_policy(&self) -> Option<&MachinePolicy> {
        self.layers.machine.as_ref()
    }

    pub fn remedies(&self) -> agent_shim_net::Remedies {
        agent_shim_net::Remedies { policy_file: self.policy_file.clone(), bounds: self.policy.bounds.clone() }
    }

    /// A line for each URL in the agent's settings that `grantable` cuts off. An agent retries those in silence.
    pub(super) fn blocked_endpoints(&self) -> Vec<String> {
        let is_blocked = |host: &&String| {
            !self.policy.admits_host(host)
                && Destination::parse(host, 443).is_some_and(|it| self.host_rules().judge(&it).is_err())
        };
        let ask = &self.policy.bounds.whom_to_ask;
        let line =
            |host| format!("the agent is set to use {host}, which this machine does not let it reach; {ask}");
        self.needs.endpoints.iter().filter(|_| self.has_network_wall()).filter(is_blocked).map(line).collect()
    }

    /// Every policy file that applies.
    pub fn policy_files(&self) -> Vec<PolicyFile> {
        let hashed = |file: &Document| PolicyFile {
            path: file.name.clone(),
            sha256: format!("{:x}", Sha256::digest(&file.text)),
        };
        self.policy.files.iter().map(hashed).collect()
    }
}

/// The baseline and the machine's policy, as they are for a user with no files.
pub fn machine_alone(machine: MachinePolicy, dirs: &Dirs, agent: &str) -> Result<Policy, Error> {
    let operator = Document { name: String::new(), text: "version: 1".into() };
    let layers = Layers { machine: Some(machine), operator, grants: None, worktree: None };
    with_context(dirs, &dirs.config, agent, |context| layers.merge(context))
}

/// A line for each of the user's entries that the machine's policy leaves without effect.
pub fn overruled(layers: &Layers, policy: &Policy) -> Vec<String> {
    let Some(machine) = &layers.machine else { return Vec::new() };
    let ask = machine.whom_to_ask();
    policy.overruled.iter().map(|entry| format!("{entry} has no effect on this machine; {ask}")).collect()
}
