//! A shell's handler for SIGCHLD.
//!
//! Linux fails an exec with EINTR if a handler without `SA_RESTART` runs before the watcher has taken the call, and a
//! background job often ends just then. So the handler gets that flag. These shells wait in `sigsuspend`, which ignores it.

use agent_shim_sys::process::write_memory;
use agent_shim_sys::seccomp::Answer;
use rustix::io::Result;

use super::caller::Caller;

const SHELLS: [&str; 2] = ["dash", "zsh"];
/// The kernel's `struct sigaction` starts with the handler and the flags, a word each.
const WORD: usize = size_of::<u64>();

/// For a call to `rt_sigaction`. It goes on whatever happens here.
pub fn set(caller: &Caller) -> Answer {
    let program = caller.proc("exe").read_link().unwrap_or_default();
    if SHELLS.iter().any(|shell| program.ends_with(shell)) {
        let _ = add_restart(caller);
    }
    Answer::Continue
}

fn add_restart(caller: &Caller) -> Result<()> {
    let address = caller.call.args[1].saturating_add(WORD as u64);
    let flags = u64::from_ne_bytes(caller.bytes(address, WORD)?.try_into().unwrap_or_default());
    caller.confirm()?;
    write_memory(caller.call.thread, address, &(flags | libc::SA_RESTART as u64).to_ne_bytes())
        .map_err(agent_shim_sys::errno)
}
