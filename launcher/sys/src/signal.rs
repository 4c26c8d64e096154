//! Signals, taken by one waiting thread rather than by handlers wherever that can be done.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, ptr};

use rustix::process::Pid;

use crate::checked;

#[derive(Clone, Copy)]
pub struct Signals(libc::sigset_t);

pub struct Received {
    pub signal: i32,
    /// `None` if the kernel sent it, as the terminal does.
    pub sender: Option<Pid>,
}

impl Signals {
    pub fn of(signals: &[i32]) -> Self {
        // SAFETY: `sigset_t` is plain data, and zero is the empty set.
        let mut set = unsafe { std::mem::zeroed() };
        for &signal in signals {
            // SAFETY: the set is a live local.
            unsafe { libc::sigaddset(&mut set, signal) };
        }
        Self(set)
    }

    /// Holds for this thread and those that it starts.
    pub fn block(&self) {
        self.mask(libc::SIG_BLOCK);
    }

    pub fn unblock(&self) {
        self.mask(libc::SIG_UNBLOCK);
    }

    fn mask(&self, how: i32) {
        // SAFETY: the set is valid, and the old mask may be null.
        unsafe { libc::pthread_sigmask(how, &self.0, ptr::null_mut()) };
    }

    pub fn wait(&self) -> Received {
        // SAFETY: `siginfo_t` is plain data, for which zero is valid.
        let mut info: libc::siginfo_t = unsafe { std::mem::zeroed() };
        // SAFETY: both pointers are to live values.
        while unsafe { libc::sigwaitinfo(&self.0, &mut info) } < 0 {}
        // SAFETY: a code of zero or less means that a process sent it, and then `si_pid` is set.
        let sender =
            (info.si_code <= 0).then(|| unsafe { info.si_pid() }).and_then(|pid| Pid::from_raw(pid.max(0)));
        Received { signal: info.si_signo, sender }
    }
}

/// Gives a signal its default action, or ignores it. Returns whether it was ignored before.
pub fn set_ignored(signal: i32, ignored: bool) -> bool {
    // SAFETY: neither disposition runs any code of ours.
    unsafe { libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) == libc::SIG_IGN }
}

pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: `sigaction` is plain data, for which zero is valid.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    // SAFETY: a null new action only reads the old one into a live local.
    unsafe { libc::sigaction(signal, ptr::null(), &mut action) };
    action.sa_sigaction == libc::SIG_IGN
}

/// Makes a crash end the process with `STATUS`. Rust aborts when stack or memory runs out.
pub fn exit_on_abort<const STATUS: i32>(message: &'static str) {
    static MESSAGE: OnceLock<&str> = OnceLock::new();
    extern "C" fn leave<const STATUS: i32>(_: i32) {
        let _ = rustix::io::write(rustix::stdio::stderr(), MESSAGE.get().unwrap_or(&"").as_bytes());
        crate::process::exit_at_once(STATUS)
    }
    let _ = MESSAGE.set(message);
    // SAFETY: the handler only calls `write` and `_exit`, which are async-signal-safe.
    unsafe { libc::signal(libc::SIGABRT, leave::<STATUS> as extern "C" fn(i32) as libc::sighandler_t) };
}

/// While it lives, each blocking call of this thread fails with EINTR after at most one interval.
pub struct Ticker(libc::timer_t);

impl Ticker {
    pub fn start(interval: Duration) -> io::Result<Self> {
        extern "C" fn tick(_: i32) {}
        // SAFETY: both are plain data, for which zero is valid.
        let (mut action, mut event): (libc::sigaction, libc::sigevent) = unsafe { std::mem::zeroed() };
        action.sa_sigaction = tick as extern "C" fn(i32) as libc::sighandler_t;
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGURG);
        event.sigev_notify_thread_id = rustix::thread::gettid().as_raw_pid();
        Signals::of(&[libc::SIGURG]).unblock();
        // SAFETY: the handler does nothing, and the old action may be null.
        checked(unsafe { libc::sigaction(libc::SIGURG, &action, ptr::null_mut()) })?;
        let mut timer = ptr::null_mut();
        // SAFETY: both pointers are to live locals.
        checked(unsafe { libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) })?;
        let every =
            libc::timespec { tv_sec: interval.as_secs() as _, tv_nsec: interval.subsec_nanos().into() };
        let (ticker, times) = (Self(timer), libc::itimerspec { it_interval: every, it_value: every });
        // SAFETY: the timer exists, and the old setting may be null.
        checked(unsafe { libc::timer_settime(timer, 0, &times, ptr::null_mut()) }).map(|_| ticker)
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        // SAFETY: the timer exists, and nothing uses it afterwards.
        unsafe { libc::timer_delete(self.0) };
    }
}

static CALLER_IGNORES_SIGPIPE: AtomicBool = AtomicBool::new(false);

/// Runs before Rust's runtime, which ignores SIGPIPE and forgets how the caller had it.
#[used]
// SAFETY: the function takes no argument and needs nothing set up.
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        CALLER_IGNORES_SIGPIPE.store(is_ignored(libc::SIGPIPE), Ordering::Relaxed);
    }
    note
};

/// `Command` gives SIGPIPE its default action; this gives it the caller's.
pub fn restore_sigpipe(command: &mut Command) -> &mut Command {
    let restore = || {
        set_ignored(libc::SIGPIPE, CALLER_IGNORES_SIGPIPE.load(Ordering::Relaxed));
        Ok(())
    };
    // SAFETY: the closure makes one call, which is async-signal-safe.
    unsafe { command.pre_exec(restore) }
}

/// For a program that may outlive the watcher: a session of its own, and none of the watcher's signals blocked.
pub fn detach(command: &mut Command) -> &mut Command {
    let none = Signals::of(&[]);
    let detach = move || {
        none.mask(libc::SIG_SETMASK);
        Ok(rustix::process::setsid().map(drop)?)
    };
    // SAFETY: the closure makes two calls, which are async-signal-safe.
    unsafe { command.pre_exec(detach) }
}

/// Dies or stops as that signal does by default. After a stop it returns with the signal blocked.
pub fn raise_default(signal: i32) {
    set_ignored(signal, false);
    let only = Signals::of(&[signal]);
    // SAFETY: the signal has no handler.
    unsafe { libc::raise(signal) };
    only.unblock();
    only.block();
}
