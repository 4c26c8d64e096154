//! What holds on this host, rule by rule.

use agent_shim_trail::Coverage::{Detected, Enforced, NotCovered};
use agent_shim_trail::{Holds, Protection};

use super::Plan;

pub fn without_a_hook(name: &str) -> String {
    format!(
        "{name} has no hook, so each session is one step, its model is not told the rules or why the walls \
         refused something, and its commands can read its login"
    )
}

impl Plan {
    /// `listener` says whether the watcher sees every exec, and `probe` whether the probe sees the session.
    pub fn holds(&self, listener: bool, probe: bool) -> Holds {
        let seals = self.kernel.has_seals();
        let enforced_or = |enforced, otherwise| if enforced { Enforced } else { otherwise };
        let unhooked = self.unhooked().map(|_| (Protection::ToolCalls, NotCovered));
        Holds(
            [
                (Protection::AgentsOwn, enforced_or(self.second_wall.is_some(), NotCovered)),
                (Protection::OutsideWrites, Enforced),
                (Protection::OutsideModes, enforced_or(seals, NotCovered)),
                (Protection::OutsideSecrets, Enforced),
                (Protection::WorktreeSecrets, enforced_or(seals, NotCovered)),
                (Protection::UntrackedProtected, enforced_or(seals, Detected)),
                (Protection::TrackedProtected, Detected),
                (Protection::Scope, Detected),
                (Protection::WritesPutBack, if probe { Detected } else { NotCovered }),
                (Protection::OutsideSignals, enforced_or(self.kernel.landlock_stops_signals(), NotCovered)),
                (Protection::OutsideSockets, Enforced),
                (Protection::UnlistedHosts, enforced_or(self.has_network_wall(), NotCovered)),
                (Protection::OtherTerminals, enforced_or(seals, NotCovered)),
                (Protection::DeniedCommands, enforced_or(listener, NotCovered)),
            ]
            .into_iter()
            .chain(unhooked)
            .collect(),
        )
    }

    /// For the record of an agent that only the policy describes.
    pub fn unhooked(&self) -> Option<String> {
        self.options.agent.filter(|agent| !agent.is_known()).map(|agent| without_a_hook(agent.name()))
    }
}
