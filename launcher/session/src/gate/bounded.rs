//! Reading a shell line within bounds. The parser recurses, and some lines make it allocate for ever.

use std::sync::mpsc;
use std::time::Duration;

use agent_shim_sys::signal;
use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, setrlimit};

const DEADLINE: Duration = Duration::from_secs(10);
/// Untouched pages cost nothing.
const STACK: usize = 256 << 20;
/// With the stack. A hook that was killed for its memory would count as a yes.
const MAX_MEMORY: Option<u64> = Some(1 << 30);

/// If `work` runs out of stack or memory, the process says so and exits 2.
pub fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    signal::exit_on_abort::<2>("agent-shim: the gate reached no decision; make the call simpler\n");
    // It fails only where the limit is lower already.
    let _ = setrlimit(Resource::Data, Rlimit { current: MAX_MEMORY, maximum: MAX_MEMORY });
    let (sender, receiver) = mpsc::channel();
    let _ = std::thread::Builder::new().stack_size(STACK).spawn(move || _ = sender.send(work()));
    receiver.recv_timeout(DEADLINE).context("the gate reached no decision; make the call simpler")
}
