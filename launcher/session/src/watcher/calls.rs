//! The system calls that the filter hands to the watcher.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use agent_shim_sys::members::Role;
use agent_shim_sys::ready::is_ready;
use agent_shim_sys::runtime::ask_for_quick_wakeups;
use agent_shim_sys::seccomp::{Answer, Listener};
use agent_shim_sys::sync::locked;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::Watch;
use super::caller::Caller;
use super::connect::Connections;
use super::datagrams::Datagrams;
use super::exec::Execs;
use super::workers::{Work, Workers};

/// What to do with a call. Whatever could wait on the agent gets a thread of its own.
pub enum Reply {
    Now(Answer),
    /// The call has had its answer.
    Given,
    /// The work answers, and goes on after that.
    Itself(Box<dyn FnOnce(&Caller) + Send>),
}

impl Reply {
    /// For a thread that may wait.
    pub fn give(self, caller: &Caller) {
        match self {
            Self::Now(answer) => caller.answer(answer),
            Self::Given => {}
            Self::Itself(work) => work(caller),
        }
    }
}

/// Until a call is received, a signal fails it with EINTR. So while one thread judges, others stand ready.
const RECEIVERS: usize = 3;

pub fn serve(watch: &'static Watch, listener: &'static Listener) {
    let checks = Mutex::new((Execs::new(watch), Connections::new(watch), Datagrams::new(watch)));
    let workers = Workers::default();
    thread::scope(|scope| {
        for _ in 1..RECEIVERS {
            let _ =
                thread::Builder::new().spawn_scoped(scope, || receive(watch, listener, &checks, &workers));
        }
        receive(watch, listener, &checks, &workers)
    })
}

fn receive(
    watch: &Watch,
    listener: &'static Listener,
    checks: &Mutex<(Execs, Connections, Datagrams)>,
    workers: &Workers,
) {
    ask_for_quick_wakeups();
    loop {
        let call = match listener.receive() {
            Ok(call) => call,
            Err(_) if is_ready(listener, PollFlags::empty(), Some(Duration::ZERO)) => return,
            // The caller was killed first.
            Err(_) => continue,
        };
        let caller = Caller::new(listener, call);
        if call.syscall == libc::SYS_rt_sigaction {
            caller.answer(super::sigchld::set(&caller));
            continue;
        }
        let mut guard = locked(checks);
        let (execs, connections, datagrams) = &mut *guard;
        let reply = match call.syscall {
            libc::SYS_execve | libc::SYS_execveat => execs.check(&caller),
            libc::SYS_bind => connections.bind(&caller),
            libc::SYS_connect => connections.connect(&caller),
            libc::SYS_listen => connections.listen(&caller),
            libc::SYS_socket if connections.makes(&caller) => connections.socket(&caller),
            libc::SYS_socket => datagrams.socket(&caller),
            libc::SYS_kill => Ok(Reply::Now(is_alive(&caller))),
            libc::SYS_setitimer => Ok(super::timers::set(watch, &caller)),
            _ => Err(Errno::NOSYS),
        };
        drop(guard);
        // A call that cannot be read is refused.
        let work: Work = match reply.unwrap_or_else(|errno| Reply::Now(Answer::Fail(errno))) {
            Reply::Now(answer) => {
                caller.answer(answer);
                continue;
            }
            Reply::Given => continue,
            Reply::Itself(work) => Box::new(move || work(&caller)),
        };
        if workers.run(work).is_err() {
            listener.answer(&call, Answer::Fail(Errno::AGAIN));
        }
    }
}

/// Landlock refuses even the null signal to a process outside, which the agent takes for its death. /proc tells as much.
fn is_alive(caller: &Caller) -> Answer {
    match Pid::from_raw(caller.call.args[0] as i32).filter(|_| caller.role() == Ok(Role::Agent)) {
        Some(pid) => test_kill_process(pid).map_or_else(Answer::Fail, |()| Answer::Done),
        None => Answer::Continue,
    }
}
