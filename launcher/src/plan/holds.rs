//! What holds on this host, rule by rule.

use std::collections::BTreeMap;

use super::Plan;

const ENFORCED: &str = "enforced";
const DETECTED: &str = "detected";
const NOT_COVERED: &str = "not covered";

impl Plan {
    /// `listener` says whether the watcher sees every exec, and `probe` whether the probe sees the session.
    pub fn holds(&self, listener: bool, probe: bool) -> BTreeMap<String, String> {
        let seals = self.host.has_seals();
        let enforced_or = |enforced, otherwise| if enforced { ENFORCED } else { otherwise };
        let rules = [
            ("outside writes", ENFORCED),
            ("outside modes and times", enforced_or(seals, NOT_COVERED)),
            ("outside secrets", ENFORCED),
            ("worktree secrets", enforced_or(seals, NOT_COVERED)),
            ("untracked protected files", enforced_or(seals, DETECTED)),
            ("tracked or new protected files", DETECTED),
            ("scope", DETECTED),
            ("writes that were put back", if probe { DETECTED } else { NOT_COVERED }),
            ("outside signals", enforced_or(self.host.landlock_stops_signals(), NOT_COVERED)),
            ("outside sockets", ENFORCED),
            ("unlisted hosts", enforced_or(self.has_network_wall(), NOT_COVERED)),
            ("other terminals", enforced_or(seals, NOT_COVERED)),
            ("denied commands", enforced_or(listener, NOT_COVERED)),
        ];
        rules.into_iter().map(|(rule, holds)| (rule.to_owned(), holds.to_owned())).collect()
    }
}

/// The layers around a session of which `holds` is on record.
pub fn layers(holds: &BTreeMap<String, String>) -> impl Iterator<Item = &'static str> + use<> {
    let shown_by = |rule, layer| holds.get(rule).is_some_and(|holds| holds == ENFORCED).then_some(layer);
    let (seals, network) = (shown_by("other terminals", "seals"), shown_by("unlisted hosts", "network"));
    ["landlock", "seccomp"].into_iter().chain(seals).chain(network)
}
