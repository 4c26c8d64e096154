//! The watcher: the side of a launch that stays outside the wall.
//!
//! It takes the snapshot, opens the row, answers the session's calls, sweeps and closes the row.

mod absent;
mod answers;
mod caller;
mod calls;
mod command_rules;
mod commands;
mod connect;
mod datagrams;
mod desktop;
mod dropped;
mod ending;
mod excludes;
mod exec;
mod git_names;
mod git_settings;
mod git_writes;
mod grants;
mod guard_hooks;
mod hints;
mod in_place;
mod job;
mod limits;
mod looks;
mod made_sockets;
mod makers;
mod mounts;
mod own_copy;
mod own_sockets;
mod ref_commands;
mod relinked;
mod remotes;
mod replaced;
mod reseal;
mod seed;
mod sigchld;
mod stale_locks;
mod stand_in_copies;
mod steps;
mod summary;
mod timers;
mod unasked;
mod workers;
mod worktree;

use std::fs::{File, Permissions};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};
use std::{fs, io, thread};

use agent_shim_policy::RunMode;
use agent_shim_sweep::{Depth, Extent, Snapshot};
use agent_shim_sys::seccomp::Listener;
use agent_shim_sys::{terminal, wire};
use agent_shim_trail as trail;
use agent_shim_trail::{Event, Session, State, Trail, Verdict};
use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, getrlimit, pidfd_open, setrlimit};

use crate::probe::{self, Client, Outcome, Watched};
use crate::recorder::Recorder;
use crate::refusal::tell_of_refusal;
use crate::report::Report;
use crate::shared::{Launch, Walled};
use crate::{blocks, info_exclude, lost};

/// One live session, shared by the watcher's threads.
pub struct Watch {
    pub launch: &'static Launch,
    pub snapshot: Snapshot,
    agent: Pid,
    agent_handle: OwnedFd,
    listener: Option<Listener>,
    /// Set if the probe watches the session.
    client: OnceLock<&'static Client>,
    worktree: worktree::Worktree,
    steps: steps::Steps,
    seeds: seed::Seeds,
    own_copies: own_copy::OwnCopies,
    seals: Mutex<dropped::SealedFiles>,
    /// The worktree's secrets at launch.
    hidden: Vec<PathBuf>,
    /// And what was protected there.
    read_only: Vec<PathBuf>,
    /// This program's file and its mode at launch.
    launcher: (PathBuf, Permissions),
    recorder: Recorder,
    limits: limits::Reached,
    grants: grants::Grants,
}

pub fn watch(launch: &'static Launch, channel: UnixStream, agent: Pid, report: Option<Report>) -> ! {
    let job = job::Job::begin(launch, agent, report.as_ref());
    let watch = open(launch, &channel, agent, job).unwrap_or_else(|error| {
        tell_of_refusal(launch.plan.options.agent_name(), &error, report.as_ref());
        // Until the inside has hung up in turn, it may still be making things in the folder.
        let _ = channel.shutdown(Shutdown::Write).and_then(|()| io::copy(&mut &channel, &mut io::sink()));
        let _ = launch.dir.remove();
        launch.places.remove_stands();
        job.finish();
        launch.remove_cgroups();
        Snapshot::discard(&launch.plan.dirs.state, &launch.id.to_string());
        std::process::exit(1)
    });
    drop(channel);
    match launch.plan.run {
        RunMode::Supervise => ending::supervise(watch, job, report),
        // Whoever holds the seals last takes them down, and the caller should not wait for that.
        RunMode::Exec => {
            ending::follow(watch, File::open(format!("/proc/{}/ns/mnt", agent.as_raw_pid())).ok())
        }
    }
}

/// Everything up to the moment when the agent may start.
fn open(launch: &'static Launch, channel: &UnixStream, agent: Pid, job: &job::Job) -> Result<&'static Watch> {
    let plan = &launch.plan;
    let agent_handle = pidfd_open(agent, PidfdFlags::empty())?;
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;

    let trail = Trail::open(&plan.dirs.state)?;
    lost::settle(&trail, &plan.dirs, &plan.repo.worktree)?;
    blocks::refuse_while_any(&trail, &plan.dirs, &plan.repo.worktree)?;
    let mut notices = Vec::new();
    if plan.has_tokens() {
        let send = |placeholders| _ = wire::send(channel, &placeholders);
        let tokens = crate::tokens::prepare(plan, &launch.dir, &mut notices, send)
            .context("cannot set up the session's tokens")?;
        tokens.into_iter().for_each(|tokens| _ = launch.tokens.set(tokens));
    }
    // If the inside has failed, its own message follows.
    let (mut seals, mut hidden, mut read_only) = (dropped::SealedFiles::default(), Vec::new(), Vec::new());
    let (session, mut unchangeable) = (launch.id.to_string(), Vec::new());
    let excluded = info_exclude::accepted(&trail, &plan.dirs, &plan.repo)?;
    let mut extent = Extent { info_exclude: excluded.as_deref(), ..plan.extent(&session) };
    let is_deferred = plan.defers_snapshot();
    if is_deferred {
        extent.depth = Depth::Governing;
    }
    let snapshot = Snapshot::take(&extent, |guarded| {
        _ = wire::send(channel, &guarded);
        unchangeable = dropped::SealedFiles::for_steps(plan, &guarded);
        seals = dropped::SealedFiles::at_launch(launch, &guarded);
        (hidden, read_only) = (guarded.hidden, guarded.read_only);
    })?;
    let walled: Result<Walled, String> = wire::receive(channel).context("the walled process ended early")?;
    let walled = walled.map_err(|reason| anyhow!(reason))?;
    let listener = walled.listener.then(|| wire::receive_descriptor(channel)).transpose()?.map(Listener::new);

    let launcher = std::env::current_exe()?;
    let watch: &Watch = Box::leak(Box::new(Watch {
        launch,
        snapshot,
        agent,
        agent_handle,
        listener,
        client: OnceLock::new(),
        worktree: worktree::Worktree::open(&plan.repo.worktree),
        steps: steps::Steps::default(),
        own_copies: own_copy::OwnCopies::new(launch),
        seeds: seed::Seeds::new(plan, walled.redirected),
        seals: Mutex::new(seals),
        hidden,
        read_only,
        launcher: (launcher.clone(), fs::metadata(launcher)?.permissions()),
        limits: limits::Reached::default(),
        grants: grants::Grants::new(plan),
        recorder: Recorder::new(launch.id, plan.options.agent.map(|agent| agent.profile()), trail),
    }));
    match &watch.listener {
        Some(listener) => _ = thread::Builder::new().spawn(move || calls::serve(watch, listener))?,
        None => launch.prepare_for_java()?,
    }

    // Last, since the kernel takes longer to move the agent into its cgroup than all of the above.
    let mut unwatched = None;
    match launch.probe.answer(plan)? {
        Outcome::Accepted(connection) => {
            let Watch { snapshot, recorder, .. } = watch;
            let watched = Watched {
                plan,
                plans: &watch.grants.plans,
                id: launch.id,
                dir: &launch.dir,
                snapshot,
                recorder,
            };
            _ = watch.client.set(Client::start(watched, connection)?);
        }
        Outcome::Failure(reason) => unwatched = Some(reason),
        Outcome::Silence => {}
    }
    notices.extend(plan.readable_secrets(&watch.hidden).into_iter().chain(unwatched));
    // The agent's own banner says that it has full access.
    notices.extend(plan.needs.read_only.iter().map(|why| format!("the worktree is read-only, since {why}")));
    watch.open_row(notices)?;
    limits::enforce(watch)?;
    watch.own_copies.serve(agent)?;
    job.start()?;
    watch.follow_steps(is_deferred, excluded, unchangeable)?;
    // An inside that died meanwhile is seen as the agent's end.
    let _ = wire::send(channel, &());
    // If this fails, the hook and the wrappers get no answer, and refuse.
    let _ = answers::serve(watch);
    Ok(watch)
}

impl Watch {
    fn tell_probe(&self, trail: Option<&Trail>, verdict: Option<Verdict>) {
        let Launch { plan, id, .. } = self.launch;
        if self.client.get().is_some() {
            probe::history::tell(probe::socket(&plan.policy), trail, &plan.dirs, *id, verdict);
        }
    }

    fn open_row(&self, more_notices: Vec<String>) -> Result<()> {
        let Launch { plan, id, dir, .. } = self.launch;
        let session = Session {
            id: id.to_string(),
            agent: plan.options.agent_name().into(),
            user: agent_shim_sys::process::user_name(),
            pid: self.agent.as_raw_pid(),
            worktree: plan.repo.worktree.to_string_lossy().into(),
            task: plan.scope().and_then(|scope| scope.task.clone()),
            scope: plan.scope().map(|scope| scope.entries()),
            run: plan.run.name().into(),
            holds: self.launch.holds(self.listener.is_some(), self.client.get().is_some()),
            state: State::Active,
            started: trail::now(),
            ended: None,
            exit: None,
            verdict: None,
            violations: 0,
            hosts: Vec::new(),
        };
        let notices = || plan.notices.iter().chain(self.snapshot.notices()).chain(&more_notices);
        let trail = self.recorder.trail();
        trail.write(|| {
            trail.open_session(&session, &dir.0)?;
            let (agent, worktree) = (session.agent.clone(), session.worktree.clone());
            trail
                .log(Some(*id), &Event::SessionStarted { agent, worktree, policies: plan.policy_files() })?;
            let mut texts = notices().cloned().chain(plan.unhooked());
            texts.try_for_each(|text| trail.log(Some(*id), &Event::Notice { text }))
        })?;
        self.tell_probe(Some(&trail), None);
        notices().for_each(terminal::say);
        Ok(())
    }
}
