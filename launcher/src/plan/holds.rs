//! What holds on this host, rule by rule.

use std::collections::BTreeMap;

use Cover::{Detected, Enforced, NotCovered};

use super::Plan;

/// Each of these is enforced by one layer alone, so a stored row tells whether that was there.
const OTHER_TERMINALS: &str = "other terminals";
const UNLISTED_HOSTS: &str = "unlisted hosts";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cover {
    NotCovered,
    Detected,
    Enforced,
}

impl Cover {
    pub fn name(self) -> &'static str {
        match self {
            NotCovered => "not covered",
            Detected => "detected",
            Enforced => "enforced",
        }
    }
}

impl Plan {
    /// `listener` says whether the watcher sees every exec, and `probe` whether the probe sees the session.
    pub fn holds(&self, listener: bool, probe: bool) -> BTreeMap<String, String> {
        let seals = self.host.has_seals();
        let enforced_or = |enforced, otherwise| if enforced { Enforced } else { otherwise };
        let rules = [
            ("outside writes", Enforced),
            ("outside modes and times", enforced_or(seals, NotCovered)),
            ("outside secrets", Enforced),
            ("worktree secrets", enforced_or(seals, NotCovered)),
            ("untracked protected files", enforced_or(seals, Detected)),
            ("tracked or new protected files", Detected),
            ("scope", Detected),
            ("writes that were put back", if probe { Detected } else { NotCovered }),
            ("outside signals", enforced_or(self.host.landlock_stops_signals(), NotCovered)),
            ("outside sockets", Enforced),
            (UNLISTED_HOSTS, enforced_or(self.has_network_wall(), NotCovered)),
            (OTHER_TERMINALS, enforced_or(seals, NotCovered)),
            ("denied commands", enforced_or(listener, NotCovered)),
        ];
        rules.into_iter().map(|(rule, holds)| (rule.to_owned(), holds.name().to_owned())).collect()
    }
}

/// The layers around a session of which `holds` is on record.
pub fn layers(holds: &BTreeMap<String, String>) -> impl Iterator<Item = &'static str> + use<> {
    let shown_by =
        |rule, layer| holds.get(rule).is_some_and(|holds| holds == Enforced.name()).then_some(layer);
    let (seals, network) = (shown_by(OTHER_TERMINALS, "seals"), shown_by(UNLISTED_HOSTS, "network"));
    ["landlock", "seccomp"].into_iter().chain(seals).chain(network)
}
