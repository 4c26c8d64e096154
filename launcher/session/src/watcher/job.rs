//! Signals and job control: the shell must see the shim do whatever the agent does.

use std::fs::File;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, OnceLock};

use agent_shim_policy::RunMode;
use agent_shim_sys::process::peek_at_children;
use agent_shim_sys::signal::{Received, Signals};
use agent_shim_sys::sync::locked;
use agent_shim_sys::{errno, signal};
use anyhow::Result;
use libc::{
    SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2, SIGWINCH,
};
use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, Signal, WaitOptions, WaitStatus, getpgid, getpgrp, pidfd_open,
    pidfd_send_signal, setrlimit, setsid, wait, waitpid,
};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stderr};

use crate::caches::shadows;
use crate::guardian::Guardian;
use crate::report::Report;
use crate::shared::Launch;

const ENDING: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];
const OTHERS: [i32; 3] = [SIGTSTP, SIGCONT, SIGWINCH];

/// Not those that other threads trace.
const OWN_CHILDREN: WaitOptions = WaitOptions::from_bits_retain(libc::__WNOTHREAD as u32);

pub struct Job {
    launch: &'static Launch,
    agent: Pid,
    /// Set once the agent may start.
    handle: OnceLock<std::os::fd::OwnedFd>,
    /// Set once it has been started, which only a supervised session's is.
    guardian: OnceLock<Option<Mutex<Guardian>>>,
    /// Hangs up when the caches are fit for the agent to start.
    caches: Mutex<Receiver<()>>,
}

impl Job {
    /// Takes over the signals. Call it before any other thread starts.
    pub fn begin(launch: &'static Launch, agent: Pid, report: Option<&Report>) -> &'static Self {
        let (caches_pending, caches) = mpsc::channel();
        let job: &Self = Box::leak(Box::new(Self {
            launch,
            agent,
            handle: OnceLock::new(),
            guardian: OnceLock::new(),
            caches: caches.into(),
        }));
        let taken = Signals::of(&[&ENDING[..], &OTHERS].concat());
        taken.block();
        // From the background the watcher writes without being stopped, and a read just fails.
        Signals::of(&[SIGTTIN, SIGTTOU]).block();
        if let Some(slot) = &launch.slot {
            std::thread::spawn(move || shadows::remove(&launch.plan.files.caches, slot, caches_pending));
        }
        let command = (launch.plan.run == RunMode::Supervise).then(|| Guardian::command(launch.id, report));
        std::thread::spawn(move || {
            // Here it costs the launch no time. Without one, the next launch sweeps a killed shim's session.
            let guardian = command.and_then(|command| command.and_then(Guardian::start).ok());
            let _ = job.guardian.set(guardian.map(Mutex::new));
            loop {
                job.pass_on(taken.wait());
            }
        });
        job
    }

    /// Lets go of the caller's streams, so that they close when the agent's do.
    pub fn start(&self) -> Result<()> {
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        if self.launch.plan.run == RunMode::Exec {
            if !rustix::termios::isatty(stderr()) {
                dup2_stderr(File::options().write(true).open("/dev/tty").as_ref().unwrap_or(&nothing))?;
            }
            setsid()?;
        }
        dup2_stdin(&nothing)?;
        dup2_stdout(&nothing)?;
        let _ = self.handle.set(pidfd_open(self.agent, PidfdFlags::empty())?);
        let _ = locked(&self.caches).recv();
        self.guardian.wait().iter().for_each(|guardian| locked(guardian).arm());
        Ok(())
    }

    /// Call it when nothing is left to do for the session.
    pub fn finish(&self) {
        self.guardian.wait().iter().for_each(|guardian| locked(guardian).dismiss());
    }

    fn pass_on(&self, Received { signal, sender }: Received) {
        let Some(handle) = self.handle.get() else { return self.interrupt_launch(signal) };
        let agent_got_it = match sender {
            // A terminal signals its whole foreground group, but on a hang-up only the session's leader.
            None => signal != SIGHUP && getpgid(Some(self.agent)) == Ok(getpgrp()),
            Some(sender) => self.launch.id.has_member(sender),
        };
        if let Some(signal) = Signal::from_named_raw(signal)
            .filter(|_| self.launch.plan.run == RunMode::Supervise && !agent_got_it)
        {
            let _ = pidfd_send_signal(handle, signal);
        }
    }

    /// Until the agent starts there is nothing to sweep, and a long snapshot can be given up.
    fn interrupt_launch(&self, signal: i32) {
        if signal::is_ignored(signal) {
            return;
        }
        if ENDING.contains(&signal) {
            let _ = self.launch.dir.remove();
        }
        if signal != SIGCONT {
            signal::raise_default(signal);
        }
    }

    /// Waits for the agent's end, stops whenever it stops, and reaps the orphans that it leaves.
    pub fn wait(&self) -> Result<WaitStatus, Errno> {
        // What happens to a child while another thread traces it wakes only that thread.
        let _ticker = signal::Ticker::start(std::time::Duration::from_secs(1));
        loop {
            // A child that another thread traces shows its stops here too, and they are that thread's to take.
            let Some(child) = rustix::io::retry_on_intr(|| peek_at_children().map_err(errno))? else {
                std::thread::sleep(std::time::Duration::from_micros(200));
                continue;
            };
            match waitpid(Some(child), WaitOptions::UNTRACED | WaitOptions::NOHANG | OWN_CHILDREN)? {
                Some((pid, status)) if pid == self.agent => match status.stopping_signal() {
                    Some(stop) => signal::raise_default(stop),
                    None => return Ok(status),
                },
                _ => {}
            }
        }
    }
}

pub fn reap_orphans() {
    while let Ok(Some(_)) = wait(WaitOptions::NOHANG | OWN_CHILDREN) {}
}

/// Ends as the agent did.
pub fn exit_like(status: WaitStatus) -> ! {
    if let Some(signal) = status.terminating_signal() {
        let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        signal::raise_default(signal);
    }
    std::process::exit(exit_code(status.as_raw()))
}

/// As a shell reports it.
pub fn exit_code(wait_status: i32) -> i32 {
    if libc::WIFSIGNALED(wait_status) {
        128 + libc::WTERMSIG(wait_status)
    } else {
        libc::WEXITSTATUS(wait_status)
    }
}
