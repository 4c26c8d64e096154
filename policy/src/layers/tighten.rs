//! The worktree's policy can only tighten.

use super::line;
use crate::error::Fault;
use crate::format::Section;
use crate::{NetworkMode, RunMode, Trust};

pub(super) fn refuse_widening(section: &Section, operator_file: &str) -> Result<(), Fault> {
    // Taken apart in full, so that a new key does not compile until it is judged here.
    let Section {
        version: _,
        filesystem,
        denied_commands,
        environment,
        network,
        credentials,
        probe,
        undo,
        caches,
        // These only ever lower the operator's.
        limits: _,
        agents,
        projects,
        grants,
        run,
        real,
        trust,
        may_start,
        // Only the machine's policy takes these.
        contact: _,
        grantable: _,
        export: _,
    } = section;
    let tightening = [&filesystem.secret, &filesystem.protected, denied_commands, &environment.remove];
    let widening = [
        ("filesystem.writable", line(filesystem.writable.first())),
        ("filesystem.scratch", line(filesystem.scratch.first())),
        ("filesystem.sockets", line(filesystem.sockets.first())),
        ("\"!entry\"", line(tightening.into_iter().flatten().find(|entry| entry.trim().starts_with('!')))),
        ("network.mode: open", line(network.mode.as_ref().filter(|mode| mode.value == NetworkMode::Open))),
        ("network.allow", line(network.allow.first())),
        ("credentials", line(credentials.keys().next())),
        ("probe.socket", line(probe.socket.as_ref())),
        ("probe.required: false", line(probe.required.as_ref().filter(|required| !required.value))),
        ("undo.max_size", line(undo.max_size.as_ref())),
        ("caches.max_size", line(caches.max_size.as_ref())),
        ("projects", line(projects.keys().next())),
        ("grants", line(grants.keys().next())),
        ("run: exec", line(run.as_ref().filter(|run| run.value == RunMode::Exec))),
        ("real", line(real.as_ref())),
        ("trust: trusted", line(trust.as_ref().filter(|trust| trust.value == Trust::Trusted))),
        ("may_start", line(may_start.first())),
    ];
    if let Some((key, line)) = widening.into_iter().find_map(|(key, line)| Some((key, line?))) {
        let message = format!(
            "`{key}` would widen the policy, and a worktree's file can only tighten it; \
             move it to {operator_file}, under `projects` if it is for this folder alone"
        );
        return Err(Fault::new(line, message));
    }
    agents.values().try_for_each(|part| refuse_widening(part, operator_file))
}
