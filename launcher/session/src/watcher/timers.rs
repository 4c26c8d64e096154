//! Threads under an interval timer.
//!
//! Linux fails a call with EINTR if a handler without `SA_RESTART` runs before the watcher has taken the call, and
//! Python takes that for a `connect` under way. Only a timer makes that likely, so its thread is traced from then on.

use std::collections::BTreeMap;
use std::sync::Mutex;

use agent_shim_sys::inject::Tracee;
use agent_shim_sys::members::Role;
use agent_shim_sys::seccomp::Answer;
use agent_shim_sys::sync::locked;
use rustix::process::Pid;

use super::Watch;
use super::caller::Caller;
use super::calls::Reply;

const MAX_TRACED: usize = 256;

/// Each with whether the watcher has ended its call for a signal, as the kernel would have.
static TRACED: Mutex<BTreeMap<i32, bool>> = Mutex::new(BTreeMap::new());

/// For a call to `setitimer`. It goes on whatever happens here.
pub fn set(watch: &Watch, caller: &Caller) -> Reply {
    let interval = caller.bytes(caller.call.args[1], size_of::<libc::timeval>()).unwrap_or_default();
    // The second wall has to trace the agent itself.
    let is_free =
        watch.launch.plan.second_wall.is_none() || caller.role().is_ok_and(|role| role != Role::Agent);
    let (mut traced, thread, caller) = (locked(&TRACED), caller.call.thread.as_raw_pid(), caller.clone());
    if interval.iter().all(|byte| *byte == 0)
        || !is_free
        || traced.len() == MAX_TRACED
        || traced.contains_key(&thread)
    {
        return Reply::Now(Answer::Continue);
    }
    let trace = move || {
        let tracee = caller.confirm().ok().and_then(|()| Tracee::watch_signals(caller.call.thread).ok());
        caller.answer(Answer::Continue);
        let _ = tracee.map(|tracee| tracee.restart_calls(|call| was_never_taken(thread, call)));
        locked(&TRACED).remove(&thread);
    };
    match std::thread::Builder::new().spawn(trace) {
        Ok(_) => _ = traced.insert(thread, false),
        Err(_) => return Reply::Now(Answer::Continue),
    }
    Reply::Given
}

/// Call it before [`Answer::Interrupted`] is given.
pub fn note_interruption(thread: Pid) {
    locked(&TRACED).entry(thread.as_raw_pid()).and_modify(|is_meant| *is_meant = true);
}

fn was_never_taken(thread: i32, call: i64) -> bool {
    use libc::*;
    match call {
        libc::SYS_connect => locked(&TRACED).insert(thread, false) == Some(false),
        _ => [
            SYS_bind,
            SYS_execve,
            SYS_execveat,
            SYS_kill,
            SYS_listen,
            SYS_rt_sigaction,
            SYS_setitimer,
            SYS_socket,
        ]
        .contains(&call),
    }
}
