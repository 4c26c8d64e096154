//! Inside the wall: raise it, wait for the row, exec the real agent.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use agent_shim_agents::{Agent, Invocation, Purpose, SessionInfo};
use agent_shim_net::variables;
use agent_shim_policy::RunMode;
use agent_shim_sweep::Guarded;
use agent_shim_sys::cgroup::Cgroup;
use agent_shim_sys::process::exit_at_once;
use agent_shim_sys::{helper, wire};
use anyhow::{Context, Result};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::{copies, input, walls};
use crate::exec::{exec, variable};
use crate::gate::wrappers;
use crate::own_copy::Kind;
use crate::plan::caches;
use crate::secrets::excludes;
use crate::session_dir::SessionDir;
use crate::shared::{Launch, Walled};
use crate::tokens::trust;
use crate::{logins, report, session_dir};

pub fn become_agent(launch: &Launch, channel: UnixStream) -> ! {
    // What this runs is no part of the session, so the probe is told afterwards.
    let equipped = logins::equip(&launch.plan, &launch.dir);
    // The probe makes its cgroup inside the one that this process is in.
    let joined =
        launch.cgroups.iter().try_for_each(Cgroup::join).context("cannot enter the session's cgroup");
    if let Some(agent) = launch.plan.options.agent {
        crate::probe::describe(agent, Some(&launch.program), &launch.plan.policy, &launch.plan.dirs);
    }
    launch.probe.register(&launch.plan, launch.id);
    let command = joined.and(equipped).and_then(|variables| raise(launch, &channel, variables));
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

fn raise(launch: &Launch, channel: &UnixStream, mut variables: Vec<(&str, OsString)>) -> Result<Command> {
    let Launch { plan, dir, .. } = launch;

    let wrappers = wrappers::install(plan)?;
    if plan.has_tokens() {
        _ = launch.placeholders.set(wire::receive(channel)?);
    }
    let redirects = copies::without_logins(launch)?;
    variables.extend(redirects.variables);
    let mut sealed = Guarded::default();
    let guarded = || Ok(wire::receive(channel).inspect(|it: &Guarded| sealed.clone_from(it))?);
    let (walled, listener) = walls::raise(launch, guarded)?;
    if plan.run == RunMode::Supervise {
        set_parent_process_death_signal(Some(Signal::KILL))?;
    }
    let mut command = match plan.options.agent {
        Some(agent) => {
            let withheld = plan.second_wall.iter().flat_map(|wall| wall.withheld.clone()).collect();
            let session =
                SessionInfo { withheld, ..session(agent, dir, plan.briefing(), launch.proxy_address()) };
            agent_command(agent, &launch.program, &plan.invocation(), &session)?
        }
        None => {
            let mut command = Command::new(&launch.program);
            command.args(&plan.options.call.args);
            command
        }
    };
    set_variables(launch, &walled.redirected, command.envs(variables));
    redirects.options.iter().for_each(|(name, options)| add_options(&mut command, name, options));
    if let Some(file) = excludes_file(launch, sealed)? {
        add_git_setting(&mut command, "core.excludesFile", &file.to_string_lossy());
    }
    wrappers::put_on_path(&wrappers, &mut command);

    wire::send(channel, &Ok::<_, String>(walled))?;
    listener.iter().try_for_each(|listener| wire::send_descriptor(channel, listener.as_fd()))?;
    Ok(command)
}

/// Git can neither read nor move what is sealed, so it has to pass over that. So too over the file for "don't ask
/// again", which Claude by itself would add to the operator's global list.
fn excludes_file(Launch { plan, dir, places, .. }: &Launch, sealed: Guarded) -> Result<Option<PathBuf>> {
    let answers = places.all.iter().filter(|it| it.kind == Kind::Answers).map(|it| it.real.clone());
    let mut paths: Vec<_> = answers.filter(|path| path.starts_with(&plan.repo.worktree)).collect();
    let create = |paths: &[PathBuf], names: &[&OsStr]| {
        excludes::create(&plan.repo, &plan.dirs.home, &dir.tmp(), paths, names)
    };
    if !plan.kernel.has_seals() {
        return Ok((!paths.is_empty()).then(|| create(&paths, &[])).transpose()?);
    }
    let is_work = |path: &PathBuf| {
        let name = path.strip_prefix(&plan.repo.worktree);
        name.is_ok_and(|name| !name.iter().any(|part| part == ".git")) && !plan.agent_rewrites(path)
    };
    let logins = plan.files.in_worktree.iter().map(|(path, _)| path.clone());
    paths.extend(sealed.read_only.into_iter().filter(is_work).chain(sealed.unignored).chain(logins));
    // These stay hidden if their folder is moved.
    let is_secret_anywhere = |name: &&OsStr| {
        plan.judge.secret_by_name(&plan.repo.worktree.join("any").join(name), false).is_some()
    };
    let mut names = BTreeSet::new();
    for (path, name) in sealed.hidden.iter().filter_map(|path| Some((path, path.file_name()?))) {
        if !names.contains(name) && is_secret_anywhere(&name) && path.is_file() {
            names.insert(name);
        }
    }
    let names = Vec::from_iter(names);
    // Behind the second wall, more may be hidden later.
    let is_needed = !paths.is_empty() || !names.is_empty() || plan.second_wall.is_some();
    Ok(is_needed.then(|| create(&paths, &names)).transpose()?)
}

pub fn session(agent: Agent, dir: &SessionDir, briefing: String, proxy: Option<SocketAddr>) -> SessionInfo {
    let own = [
        session_dir::VARIABLE,
        session_dir::RUNTIME_VARIABLE,
        session_dir::BROWSER_VARIABLE,
        session_dir::GRADLE_VARIABLE,
        variables::JAVA_OPTIONS,
    ];
    SessionInfo {
        gate: dir.gate_command(agent.name()),
        plugin: dir.plugin(agent.name()),
        briefing,
        tmp: dir.tmp(),
        proxy_variables: proxy_variables(dir, proxy),
        variable_names: own
            .into_iter()
            .chain(caches::variable_names())
            .chain(copies::variable_names())
            .collect(),
        withheld: Vec::new(),
    }
}

fn proxy_variables(dir: &SessionDir, proxy: Option<SocketAddr>) -> Vec<(&'static str, String)> {
    [variables::for_session(proxy), proxy.map(|_| trust::variables(dir)).unwrap_or_default()].concat()
}

pub fn agent_command(
    agent: Agent,
    program: &Path,
    invocation: &Invocation,
    session: &SessionInfo,
) -> Result<Command> {
    let start = agent.start(invocation, session)?;
    let mut command = Command::new(program);
    command.args(start.args);
    if invocation.request.purpose == Purpose::Helper {
        command.arg0(&invocation.call.argv0);
    }
    if let Some(filter) =
        agent.input_filter(invocation.call).filter(|_| invocation.request.purpose == Purpose::Work)
    {
        input::filter(&mut command, filter)?;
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
    let Launch { plan, dir, .. } = launch;
    let is_set_anew = |name: &OsString| command.get_envs().any(|(set, _)| set == name);
    let inherited = std::env::vars_os().filter(|(name, _)| !is_set_anew(name));
    let masked: Vec<_> = inherited
        .filter_map(|(name, value)| Some((plan.masked(&name.to_string_lossy(), &value)?, name)))
        .collect();
    command.envs(masked.into_iter().map(|(value, name)| (name, value)));
    for name in plan.removed_variables().into_iter().chain([report::VARIABLE.into()]) {
        command.env_remove(name);
    }
    command
        .env("TMPDIR", dir.tmp())
        .env(session_dir::RUNTIME_VARIABLE, dir.tmp())
        .env(session_dir::BROWSER_VARIABLE, dir.tmp())
        .env(session_dir::VARIABLE, &dir.0);
    // These two do not look at TMPDIR. zsh needs its place for every here-document.
    command.env("TMPPREFIX", dir.tmp().join("zsh")).envs(plan.tmux_dir().map(|_| ("TMUX_TMPDIR", dir.tmp())));

    if let Some(placeholders) = launch.placeholders.get() {
        command.envs(&placeholders.variables);
        placeholders.git_settings.iter().for_each(|(key, value)| add_git_setting(command, key, value));
        trust::java_options(dir).iter().for_each(|it| add_options(command, variables::JAVA_OPTIONS, it));
    }
    command.envs(proxy_variables(dir, launch.proxy_address()));
    if let Some(proxy) = launch.proxy_address() {
        add_git_setting(command, "http.proxy", &variables::url(proxy));
        add_options(command, variables::JAVA_OPTIONS, &variables::java_options(proxy));
    }
    command.envs(plan.files.caches.variables(&plan.dirs, redirected));
    if let Some(own) = &plan.needs.own_cache {
        let usual =
            variable(command, "XDG_CACHE_HOME").unwrap_or_else(|| plan.dirs.home.join(".cache").into());
        command.env("AGENT_SHIM_CACHE", usual).env("XDG_CACHE_HOME", own);
    }
    if let Some(options) = plan.files.caches.maven_options(redirected) {
        caches::MAVEN_OPTIONS.iter().for_each(|name| add_options(command, name, &options));
    }
    // A daemon of the operator's would run the session's build outside the wall.
    add_options(
        command,
        session_dir::GRADLE_VARIABLE,
        &format!("-Dorg.gradle.daemon.registry.base={}/gradle", dir.tmp().display()),
    );
    if plan.judge.guards_git() {
        // Or `git status` would rewrite a protected index.
        command.env("GIT_OPTIONAL_LOCKS", "0");
    }
    if plan.kernel.has_seals() && plan.scope().is_some() {
        // Or `git gc` would fail at the sealed logs of other worktrees.
        add_git_setting(command, "gc.reflogExpire", "never");
        add_git_setting(command, "gc.reflogExpireUnreachable", "never");
        add_git_setting(command, "maintenance.reflog-expire.enabled", "false");
    }
    let config = launch.places.all.iter().find(|place| place.kind == Kind::GitConfig && place.copy.is_none());
    if let Some(git_dir) = config.and_then(|place| place.real.parent()?.to_str()) {
        let escaped = |it: char| "*?[\\".contains(it).then_some('\\').into_iter().chain([it]);
        let (pattern, held) = (
            String::from_iter(git_dir.chars().flat_map(escaped)),
            dir.copies().join(session_dir::HELD_CONFIG),
        );
        for within in ["", "/worktrees/*"] {
            add_git_setting(
                command,
                &format!("includeIf.gitdir:{pattern}{within}.path"),
                &held.to_string_lossy(),
            );
        }
    }
}

/// After the operator's own, since the last of a repeated option wins.
fn add_options(command: &mut Command, name: &str, options: &str) {
    let own = variable(command, name).into_iter().chain([options.into()]).collect::<Vec<_>>();
    command.env(name, own.join(" ".as_ref()));
}

fn add_git_setting(command: &mut Command, key: &str, value: &str) {
    let count =
        variable(command, "GIT_CONFIG_COUNT").and_then(|count| count.to_str()?.parse().ok()).unwrap_or(0u32);
    command.env(format!("GIT_CONFIG_KEY_{count}"), key).env(format!("GIT_CONFIG_VALUE_{count}"), value);
    command.env("GIT_CONFIG_COUNT", (count + 1).to_string());
}
