//! Inside the wall: raise it, wait for the row, exec the real agent.

use std::env;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use agent_shim_policy::RunMode;
use anyhow::Result;
use rustix::process::{Signal, set_parent_process_death_signal};

use super::{Launch, Walled, report};
use crate::agents::{Agent, Purpose, Session, Setting};
use crate::folder::{self, Folder};
use crate::gate::wrappers;
use crate::network::variables;
use crate::sys::helper;
use crate::sys::process::exit_at_once;
use crate::sys::signal::restore_sigpipe;
use crate::{allow, terminal, wall, wire};

pub fn become_agent(launch: &Launch, channel: UnixStream) -> ! {
    // What this runs is no part of the session, so the probe is told afterwards.
    let equipped = allow::equip(launch);
    launch.probe.register(&launch.plan, launch.id);
    let command = equipped.and_then(|variables| raise(launch, &channel, variables));
    helper::reap_all();
    if let Err(error) = &command {
        let _ = wire::send(&channel, &Err::<Walled, _>(format!("{error:#}")));
    }
    // The watcher says go once the row is open. If it refuses, it has said why before it hangs up.
    match command {
        Ok(command) if wire::receive::<()>(&channel).is_ok() => exec(command),
        _ => {
            let _ = std::io::copy(&mut &channel, &mut std::io::sink());
            exit_at_once(1)
        }
    }
}

fn raise(launch: &Launch, channel: &UnixStream, variables: Vec<(&str, OsString)>) -> Result<Command> {
    let Launch { plan, folder, .. } = launch;

    let wrappers = wrappers::install(plan)?;
    let raised = wall::raise(plan, launch.id, folder, launch.slot.as_ref(), || Ok(wire::receive(channel)?))?;
    if plan.run == RunMode::Supervise {
        set_parent_process_death_signal(Some(Signal::KILL))?;
    }
    let mut command = match plan.order.agent {
        Some(agent) => {
            let session = session(folder, plan.briefing(), launch.proxy_address());
            agent_command(agent, &launch.program, &plan.setting(), &session)?
        }
        None => {
            let mut command = Command::new(&launch.program);
            command.args(&plan.order.call.args);
            command
        }
    };
    set_variables(launch, &raised.redirected, command.envs(variables));
    wrappers::put_on_path(&wrappers, &mut command);
    let walled = Walled { listener: raised.listener.is_some(), redirected: raised.redirected };
    wire::send(channel, &Ok::<_, String>(walled))?;
    raised.listener.iter().try_for_each(|listener| wire::send_descriptor(channel, listener.as_fd()))?;
    Ok(command)
}

pub fn session(folder: &Folder, briefing: String, proxy: Option<SocketAddr>) -> Session {
    let gate = format!("{} gate --session {}", folder.launcher().display(), folder.0.display());
    Session { gate, briefing, tmp: folder.tmp(), proxy_variables: variables::for_session(proxy) }
}

pub fn agent_command(
    agent: &dyn Agent,
    program: &Path,
    setting: &Setting,
    session: &Session,
) -> Result<Command> {
    let start = agent.start(setting, session)?;
    let mut command = Command::new(program);
    command.args(start.args);
    if setting.request.purpose == Purpose::Helper {
        command.arg0(&setting.call.argv0);
    }
    for (name, value) in start.environment {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    Ok(command)
}

fn set_variables(launch: &Launch, redirected: &[usize], command: &mut Command) {
    let Launch { plan, folder, .. } = launch;
    for name in plan.removed_variables().into_iter().chain([report::VARIABLE.into()]) {
        command.env_remove(name);
    }
    command
        .env("TMPDIR", folder.tmp())
        .env(folder::RUNTIME_VARIABLE, folder.tmp())
        .env(folder::VARIABLE, &folder.0);

    command.envs(variables::for_session(launch.proxy_address()));
    if let Some(proxy) = launch.proxy_address() {
        add_git_setting(command, "http.proxy", &variables::url(proxy));
    }
    command.envs(plan.files.caches.variables(&plan.dirs, redirected));
    if plan.host.has_seals() {
        // `git push -u` cannot save the upstream in a sealed config, and the next push must work without it.
        add_git_setting(command, "push.autoSetupRemote", "true");
    }
}

fn add_git_setting(command: &mut Command, key: &str, value: &str) {
    let count =
        variable(command, "GIT_CONFIG_COUNT").and_then(|count| count.to_str()?.parse().ok()).unwrap_or(0u32);
    command.env(format!("GIT_CONFIG_KEY_{count}"), key).env(format!("GIT_CONFIG_VALUE_{count}"), value);
    command.env("GIT_CONFIG_COUNT", (count + 1).to_string());
}

/// A variable as the command would get it.
pub fn variable(command: &Command, name: &str) -> Option<OsString> {
    let set = command.get_envs().find(|(key, _)| *key == name);
    set.map_or_else(|| env::var_os(name), |(_, value)| value.map(Into::into))
}

/// Fails as a shell would.
pub fn exec(mut command: Command) -> ! {
    let error = restore_sigpipe(&mut command).exec();
    terminal::say(format_args!("cannot run {}: {error}", command.get_program().display()));
    exit_at_once(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 })
}
