//! The session's steps: told of each tool call by the hook, and of each command by the exec check.

mod operator;
mod others;
mod state;
mod tracker;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{io, thread};

use agent_shim_agents::hook::{CallSummary, Moment};
use agent_shim_sweep::steps::{Call, Seal};
use agent_shim_sweep::{Extent, Snapshot};
use agent_shim_sys::members::Role;
use agent_shim_sys::ready::is_ready;
use agent_shim_sys::sync::locked;
use rustix::event::PollFlags;
use rustix::process::Pid;
use state::State;
use tracker::TrackerProcess;

use super::caller::open_within;
use super::{Watch, mounts, remotes};
use crate::gate::Intent;
use crate::gate::failures::Failure;
use rustix::fs::{OFlags, StatVfsMountFlags, fstatvfs};
use std::os::fd::OwnedFd;

/// The agent's own exec comes first.
const HEAD_START: Duration = Duration::from_millis(4);
const RECHECK: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Steps {
    /// Those that are in place.
    seals: OnceLock<Vec<Seal>>,
    /// The snapshot of the whole worktree, if the launch took only that of the governing files.
    whole: OnceLock<Snapshot>,
    /// Set once the snapshot is complete. Whatever could write waits for that.
    state: OnceLock<Mutex<State>>,
    /// A command has started.
    wake: Condvar,
    /// The session is idle but for the agent's looks, so a command that starts a program is one of those.
    has_looks: AtomicBool,
}

/// What is known of a program that is about to start.
#[derive(Clone, Copy, Default)]
pub struct Start {
    pub needs_no_snapshot: bool,
    pub is_look: bool,
}

impl Steps {
    fn state(&self) -> MutexGuard<'_, State> {
        locked(self.state.wait())
    }
}

/// `root` is the session's. A tracked file is never sealed, whatever names it.
fn is_in_place(seal: &Seal, root: &OwnedFd) -> bool {
    if seal.is_own_mount() {
        return mounts::seen(root, seal.path()).is_some_and(|(_, is_mount)| is_mount);
    }
    let nearest = seal.path().ancestors().find_map(|path| open_within(root, path, OFlags::NOFOLLOW).ok());
    nearest
        .and_then(|file| fstatvfs(file).ok())
        .is_some_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY))
}

impl Watch {
    /// The snapshot that the sweep compares with.
    pub(super) fn fullest_snapshot(&self) -> &Snapshot {
        self.steps.state.wait();
        self.steps.whole.get().unwrap_or(&self.snapshot)
    }

    /// Without roles, nothing tells a command from the agent.
    fn sees_commands(&self) -> bool {
        self.listener.is_some() && self.launch.plan.second_wall.is_some()
    }

    /// Returns when the agent may start. `seals` are those that the plan asks for.
    pub(super) fn follow_steps(
        &'static self,
        is_deferred: bool,
        info_exclude: Option<Vec<u8>>,
        mut seals: Vec<Seal>,
    ) -> io::Result<()> {
        let root = std::fs::File::open(format!("/proc/{}/root", self.agent.as_raw_pid())).map(OwnedFd::from);
        others::follow(self);

        thread::Builder::new().spawn(move || {
            if is_deferred {
                thread::sleep(HEAD_START);
            }
            seals.retain(|seal| root.as_ref().is_ok_and(|root| is_in_place(seal, root)));

            drop(root);
            let prepared = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                self.prepare_steps(is_deferred, info_exclude.as_deref(), seals)
            }));
            self.steps.state.get_or_init(|| prepared.unwrap_or_default().into());
            operator::serve(self);
            if self.launch.plan.options.has_hook() {
                self.notice_idleness();
            }
        })?;
        if is_deferred && !self.sees_commands() {
            self.steps.state.wait();
        }
        Ok(())
    }

    fn prepare_steps(
        &'static self,
        is_deferred: bool,
        info_exclude: Option<&[u8]>,
        mut seals: Vec<Seal>,
    ) -> State {
        let (plan, mut state) = (&self.launch.plan, State::default());
        let own = self.launch.places.all.iter().filter(|place| place.is_gits());
        state.own_copies = own.map(|place| plan.shown(&place.real).into()).collect();
        if is_deferred {
            let id = self.launch.id.to_string();
            match self.snapshot.deepen(&Extent { info_exclude, ..plan.extent(&id) }) {
                Ok(whole) => _ = self.steps.whole.set(whole),
                Err(error) => {
                    state.failure = Some(format!("undo covers only the files that govern agents: {error:#}"))
                }
            }
        }
        let snapshot = self.steps.whole.get().unwrap_or(&self.snapshot);
        snapshot.without_linked(&mut seals);
        match snapshot.begin_journal(self.steps.seals.get_or_init(|| seals).clone()) {
            Ok(journal) => state.journal = Some(journal),
            Err(error) => state.fail(&error.into()),
        }
        if plan.options.has_hook() {
            self.start_tracker(&mut state, snapshot);
        } else {
            let call = &plan.options.call;
            let words: Vec<_> =
                [&call.argv0].into_iter().chain(&call.args).map(|it| it.to_string_lossy()).collect();
            let line = shlex::try_join(words.iter().map(|word| &**word)).unwrap_or_default();
            state.record(plan.options.agent_name(), &line, false);
        }
        state
    }

    /// The calling thread must last as long as the session.
    fn start_tracker(&'static self, state: &mut State, snapshot: &'static Snapshot) {
        if state.tracker.is_none() && state.failure.is_none() && !state.is_over {
            match TrackerProcess::start(
                snapshot,
                self.steps.seals.get_or_init(Vec::new),
                &self.worktree,
                state.steps,
            ) {
                Ok(tracker) => state.tracker = Some(tracker),
                Err(error) => state.fail(&error),
            }
        }
    }

    fn may_have_commands(&self, state: &State) -> bool {
        state.idle_since.is_none() && state.tracker.is_some() && self.sees_commands()
    }

    /// Has the tracker look each time that the last command ends. It never returns.
    fn notice_idleness(&self) {
        // While it waits for the tracker it holds up the agent's programs, and the first look is a long one.
        let first_look = self.steps.state().tracker.as_ref().and_then(TrackerProcess::first_look);
        first_look.into_iter().for_each(|stream| _ = is_ready(&stream, PollFlags::IN, Some(RECHECK)));
        loop {
            let state =
                self.steps.wake.wait_while(self.steps.state(), |state| !self.may_have_commands(state));
            if self.outwait_a_command(state.unwrap_or_else(PoisonError::into_inner), RECHECK).is_err() {
                thread::sleep(RECHECK);
            }
        }
    }

    /// If there is none, the session is idle from now on.
    fn outwait_a_command(&self, state: MutexGuard<State>, timeout: Duration) -> io::Result<()> {
        let (starts, has_called_a_server) = (state.starts, state.has_called_a_server);
        let (residents, early) = (state.residents.clone(), state.early_commands.clone());
        drop(state);
        let counts = |pid| match Role::of(pid) {
            Ok(Role::Command) => true,
            Ok(Role::Helper) if has_called_a_server => true,
            _ => {
                early.contains(&pid) || residents.as_ref().is_some_and(|residents| !residents.contains(&pid))
            }
        };
        if self.launch.id.outwait_one(counts, timeout)? {
            return Ok(());
        }
        remotes::before_a_cut(self);
        let mut state = self.steps.state();
        if (starts, has_called_a_server) == (state.starts, state.has_called_a_server)
            && self.may_have_commands(&state)
        {
            let time = state::now();
            state.cut(None, None, false);
            state.idle_since = Some(time);
            self.own_copies.set_busy(false, self.agent);
            state.early_commands.clear();
        }
        Ok(())
    }

    pub(super) fn has_looks(&self) -> bool {
        self.steps.has_looks.load(Ordering::SeqCst)
    }

    /// The agent, or one of its looks, is about to start a program as `pid`.
    pub(super) fn before_a_start(&self, pid: Pid, role: Role, start: Start) {
        if start.needs_no_snapshot && self.steps.state.get().is_none() {
            return;
        }
        let mut state = self.steps.state();
        if role == Role::Command && state.residents.is_none() {
            state.early_commands.push(pid);
        }
        let stays_idle = start.is_look && state.idle_since.is_some();
        self.steps.has_looks.store(stays_idle, Ordering::SeqCst);
        if stays_idle {
            return;
        }
        state.before_a_start(role == Role::Command);
        (state.idle_since, state.starts) = (None, state.starts + 1);
        self.own_copies.set_busy(true, self.agent);
        self.steps.wake.notify_one();
    }

    /// A session with no hook is one step, whatever its program tells the gate.
    pub(super) fn begin_step(&self, call: CallSummary, intents: &[Intent], is_refused: bool) -> Option<Call> {
        self.launch.plan.options.has_hook().then_some(())?;
        remotes::before_a_cut(self);
        let mut state = self.steps.state();
        state.residents.get_or_insert_with(|| self.launch.id.members().into_iter().flatten().collect());
        let call = state.begin(call, intents, is_refused);
        self.own_copies.set_busy(state.idle_since.is_none(), self.agent);
        self.steps.wake.notify_one();
        call
    }

    pub(super) fn note_moment(&self, moment: &Moment, failures: &[Failure]) -> Option<String> {
        self.launch.plan.options.has_hook().then_some(())?;
        let (broken, conversation) = match moment {
            // The model's first request need not wait for the snapshot. Its first call will.
            Moment::Prompt(id) if self.steps.state.get().is_none() => (Vec::new(), Some(id.clone())),
            Moment::Prompt(id) => (self.steps.state().note(moment), Some(id.clone())),
            _ => {
                remotes::before_a_cut(self);
                let mut state = self.steps.state();
                (state.note(moment), state.conversation.clone().filter(|_| moment.has_a_say()))
            }
        };
        let news = conversation.and_then(|id| crate::news::take(&self.launch.plan.dirs.state, &id));
        let limits = moment.has_a_say().then(|| super::limits::news(self)).into_iter().flatten();
        let lines: Vec<_> =
            news.into_iter().chain(limits).chain(self.hints(failures)).chain(broken).collect();
        (!lines.is_empty()).then(|| format!("agent-shim: {}", lines.join("\n")))
    }

    /// Call it once the agent has ended. Returns lines for the operator.
    pub(super) fn finish_steps(&self) -> Vec<String> {
        let mut state = self.steps.state();
        state.finish(|| self.launch.id.outwait_one(|_| true, Duration::ZERO).unwrap_or(true));
        crate::live::remove(&self.launch.plan.dirs.state, self.launch.id);
        let late = self.steps.whole.get().map(Snapshot::notices).unwrap_or_default();
        late.iter().cloned().chain(state.failure.take()).collect()
    }
}
