//! Answering for a program: its process ends before its first instruction, with our output and exit code.

use std::os::fd::OwnedFd;
use std::time::Duration;

use agent_shim_sys::inject::Tracee;
use agent_shim_sys::ready::is_ready;
use agent_shim_sys::seccomp::Answer;
use agent_shim_sys::terminal;
use rustix::event::PollFlags;
use rustix::io::Errno;

use super::caller::Caller;

const TIMEOUT: Duration = Duration::from_secs(10);
/// A shell's exit code for a program that it may not run.
const CANNOT_RUN: u8 = 126;

/// Fails an exec, and says why. Bash would go on to blame a script's interpreter, so it exits there and then.
pub fn refuse(caller: &Caller, why: &str) {
    let _ = caller.stderr().map(|stderr| say(&stderr, why));
    let is_bash = std::fs::read_link(caller.proc("exe")).is_ok_and(|shell| shell.ends_with("bash"));
    let tracee = (is_bash && caller.confirm().is_ok()).then(|| Tracee::seize(caller.call.thread).ok());
    caller.answer(Answer::Fail(Errno::PERM));
    let _ = tracee.flatten().map(|tracee| tracee.exit_after_call(CANNOT_RUN));
}

/// Answers an exec. `work` returns what is printed.
/// Its parent can read only once the exec is through, so the output comes after that.
pub fn answer(caller: &Caller, work: impl FnOnce() -> anyhow::Result<Vec<u8>>) {
    let (stdout, stderr) = (caller.output(1), caller.stderr());
    let conclude = || match work() {
        Ok(output) => u8::from(!output.is_empty() && stdout.and_then(|it| write_all(&it, &output)).is_err()),
        Err(why) => {
            let _ = stderr.map(|stderr| say(&stderr, &format!("{why:#}")));
            1
        }
    };
    match Tracee::seize(caller.call.thread) {
        Ok(tracee) => {
            caller.answer(Answer::Continue);
            let _ = tracee.at_exec(|tracee| tracee.exit(conclude()), None);
        }
        Err(_) => {
            conclude();
            caller.answer(Answer::Fail(Errno::PERM))
        }
    }
}

fn say(stderr: &OwnedFd, text: &str) {
    let _ = write_all(stderr, (terminal::plain(format_args!("agent-shim: {text}")) + "\n").as_bytes());
}

fn write_all(output: &OwnedFd, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(output, bytes) {
            Err(Errno::AGAIN | Errno::INTR) if is_ready(output, PollFlags::OUT, Some(TIMEOUT)) => {}
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}
