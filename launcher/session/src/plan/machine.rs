//! What users and the record are told of the machine's policy.

use agent_shim_fs::dirs::Dirs;
use agent_shim_policy::{Document, Error, Layers, MachinePolicy, Policy};
use agent_shim_trail::PolicyFile;
use sha2::{Digest, Sha256};

use super::{Plan, with_context};

impl Plan {
    pub fn machine_policy(&self) -> Option<&MachinePolicy> {
        self.layers.machine.as_ref()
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
