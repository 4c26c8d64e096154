//! Passes the agent's stdin through its filter, a line at a time.

use std::io::{self, BufRead, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use agent_shim_agents::{InputFilter, Purpose};
use agent_shim_sys::child;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use crate::plan::Plan;

/// The child never execs, so it has the operator's variables and tokens in its memory. It inherits being
/// closed to other processes, which the filter would no longer let it ask for.
pub fn needs_closing(plan: &Plan) -> bool {
    plan.request.purpose == Purpose::Work
        && plan.options.agent.is_some_and(|agent| agent.input_filter(&plan.options.call).is_some())
}

/// The child that does it stands inside the walls, and ends with the agent.
pub fn filter(command: &mut Command, filter: InputFilter) -> io::Result<()> {
    let pass_on = |mut agent: &UnixStream| {
        let (mut stdin, mut line) = (io::stdin().lock(), Vec::new());
        while stdin.read_until(b'\n', &mut line).is_ok_and(|read| read > 0)
            && agent.write_all(filter(&line).as_ref().unwrap_or(&line)).is_ok()
        {
            line.clear();
        }
    };
    command.stdin(OwnedFd::from(child::spawn(pass_on)?.1));
    // The watcher has to read this process's exec.
    Ok(set_dumpable_behavior(DumpableBehavior::Dumpable)?)
}
