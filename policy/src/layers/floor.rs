//! The machine's policy as a floor: later layers add to it, and lift nothing of it.

use std::ffi::OsStr;

use super::Layer;
use crate::bounds::Bounds;
use crate::command::wild;
use crate::error::Fault;
use crate::pattern::{Root, USUAL_FOLDERS};
use crate::{
    Context, Limit, MACHINE_FILE, MachinePolicy, NetworkMode, Origin, PathPattern, Policy, Rule, Rules,
    RunMode, Trust,
};

/// What the machine's policy says by itself.
pub(super) struct Floor {
    alone: Policy,
    pins_probe: bool,
    pub bounds: Bounds,
}

impl Floor {
    /// Adds the machine's policy to `policy`, with `base` saying for which agent and worktree.
    pub fn apply(machine: &MachinePolicy, base: Layer, policy: &mut Policy) -> Result<Self, Fault> {
        let (text, given) = (&machine.document.text, base.context);
        let home = machine.account_home.as_deref().unwrap_or(given.home);
        let account = Context { home, variable: &|_| None, ..*given };
        let is_moved = |(name, usual): &(&str, &str)| {
            text.contains(name) && (given.variable)(OsStr::new(name)).is_some_and(|it| it != home.join(usual))
        };
        // A variable can add a place that an entry means, and take none away.
        let differs = home != given.home && text.contains(['~', '$']) || USUAL_FOLDERS.iter().any(is_moved);
        let layer =
            |context| Layer { main: base.main, ..Layer::new(MACHINE_FILE, Root::FileSystem, context) };
        let mut alone = Policy::default();
        for context in differs.then_some(given).into_iter().chain([&account]) {
            layer(context).apply_file(text, MACHINE_FILE, policy)?;
            layer(context).apply_file(text, MACHINE_FILE, &mut alone)?;
        }
        let bounds = Bounds {
            pins_allowlist: alone.network_mode == Some(NetworkMode::Allowlist),
            whom_to_ask: machine.whom_to_ask(),
            ..Bounds::parse(text, layer(&account))?
        };
        Ok(Self { pins_probe: machine.needs_probe || alone.probe_required, alone, bounds })
    }

    /// Puts back whatever the later layers changed of it.
    pub fn restore(self, policy: &mut Policy) {
        let floor = self.alone;
        note_overruled(&floor, policy);
        keep_guards(&floor.secret, &mut policy.secret);
        keep_guards(&floor.protected, &mut policy.protected);
        keep_exceptions(&floor.writable, &mut policy.writable);
        keep_exceptions(&floor.sockets, &mut policy.sockets);
        keep_exceptions(&floor.scratch, &mut policy.scratch);
        keep_exceptions(&floor.allowed_hosts, &mut policy.allowed_hosts);
        keep_exceptions(&floor.may_start, &mut policy.may_start);
        policy.network_mode =
            floor.network_mode.filter(|it| *it == NetworkMode::Allowlist).or(policy.network_mode);
        policy.run = floor.run.filter(|it| *it == RunMode::Supervise).or(policy.run);
        policy.trust = floor.trust.filter(|it| *it == Trust::Untrusted).or(policy.trust);
        policy.real = floor.real.or(policy.real.take());
        policy.undo_max_size = floor.undo_max_size.or(policy.undo_max_size);
        policy.caches_max_size = floor.caches_max_size.or(policy.caches_max_size);
        policy.limits = policy.limits.lowered_by(floor.limits);
        policy.probe_required |= floor.probe_required;
        if self.pins_probe || floor.probe_socket.is_some() {
            policy.probe_socket = floor.probe_socket;
        }
        policy.bounds = self.bounds;
    }
}

/// The settings and exceptions that plainly aim at one of the machine's entries.
fn note_overruled(floor: &Policy, policy: &mut Policy) {
    let lifted = std::mem::take(&mut policy.exceptions);
    let is_overruled = |(origin, sample): &(Origin, Option<std::path::PathBuf>)| {
        let text = origin.text.trim_start_matches(['!', ' ']);
        let covers = |rules: &Rules<PathPattern>| {
            sample.as_ref().is_some_and(|path| rules.deciding(|it| it.covers(path, true)).is_some())
        };
        match origin.key.as_str() {
            "filesystem.secret" => covers(&floor.secret),
            "filesystem.protected" => covers(&floor.protected),
            "environment.remove" => floor.removed_variables.deciding(|glob| wild(glob, text)).is_some(),
            _ => floor.denied_line(text).is_some(),
        }
    };
    let (wanted, capped) = (policy.limits, policy.limits.lowered_by(floor.limits));
    let raised = Limit::ALL.into_iter().filter(|it| wanted.describe(*it) != capped.describe(*it));
    let settings = [
        (
            floor.network_mode == Some(NetworkMode::Allowlist) && policy.network_mode != floor.network_mode,
            "network.mode: open",
        ),
        (floor.probe_required && !policy.probe_required, "probe.required: false"),
    ];
    let settings = settings.into_iter().filter(|(is_lifted, _)| *is_lifted).map(|(_, text)| text.to_owned());
    for setting in settings.chain(raised.filter_map(|limit| wanted.describe(limit))) {
        let (key, text) = setting.split_once(": ").unwrap_or_default();
        policy.overruled.push(Origin { file: "your policy".into(), ..Origin::built_in(key, text) });
    }
    policy.overruled.extend(lifted.into_iter().filter(is_overruled).map(|(origin, _)| origin));
}

/// The last entry that matches decides, so the machine's go to the end. Its exceptions must not lift what
/// a later layer guards, so such entries follow them again.
fn keep_guards(floor: &Rules<PathPattern>, rules: &mut Rules<PathPattern>) {
    let meets_entry = |exception: &Rule<PathPattern>| {
        floor.iter().any(|rule| !rule.exception && rule.pattern.may_meet(&exception.pattern))
    };
    let kept: Vec<_> = floor.iter().filter(|rule| !rule.exception || meets_entry(rule)).cloned().collect();
    let is_exposed = |rule: &&Rule<PathPattern>| {
        let is_later = !rule.exception && !rule.origin.is_baseline() && !rule.origin.is_machine();
        is_later && kept.iter().any(|it| it.exception && it.pattern.may_meet(&rule.pattern))
    };
    let again: Vec<_> = rules.iter().filter(is_exposed).cloned().collect();
    rules.retain(|rule| rule.exception || !rule.origin.is_machine());
    rules.surround([], kept.into_iter().chain(again));
}

/// In a list of grants it is the exceptions that restrict.
fn keep_exceptions<P: Clone>(floor: &Rules<P>, rules: &mut Rules<P>) {
    let is_in_force = |rule: &&Rule<P>| rule.exception || rules.iter().any(|it| it.origin == rule.origin);
    let kept: Vec<_> = floor.iter().skip_while(|rule| !rule.exception).filter(is_in_force).cloned().collect();
    rules.retain(|rule| !kept.iter().any(|it| it.origin == rule.origin));
    rules.surround([], kept);
}
