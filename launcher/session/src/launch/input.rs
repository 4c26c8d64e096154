//! Passes the agent's stdin through its filter, a line at a time.

use std::io::{self, BufRead, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use agent_shim_agents::InputFilter;
use agent_shim_sys::child;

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
    Ok(())
}
