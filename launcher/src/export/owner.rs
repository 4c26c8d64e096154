//! Reading a user's trail for the machine's export. Root never opens it: a child with the user's rights does,
//! and has none of the receivers' keys.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::process::Uid;

use super::feed::{Batch, Query};

/// The user can stop the child, or make it say anything.
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ANSWER_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    /// For names and times of files. Only the effective user changes, so the user cannot signal the thread.
    pub fn look<T: Send>(self, look: impl FnOnce() -> Option<T> + Send) -> Option<T> {
        let as_user = || {
            rustix::thread::set_thread_res_uid(None, Uid::from_raw(self.uid), None).ok()?;
            look()
        };
        thread::scope(|scope| scope.spawn(as_user).join().ok()?)
    }

    pub fn ask(self, query: &Query) -> Result<Batch> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut child = Command::new("/proc/self/exe")
            .arg0("agent-shim")
            .args(["export", "--answer", &serde_json::to_string(query)?])
            .env_clear()
            .current_dir("/")
            .uid(self.uid)
            .gid(self.gid)
            .stdin(Stdio::null())
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null())
            .spawn()?;
        let ((done, is_done), hang_up) = (mpsc::channel::<()>(), ours.try_clone()?);
        thread::spawn(move || {
            if is_done.recv_timeout(TIMEOUT) == Err(RecvTimeoutError::Timeout) {
                let _ = hang_up.shutdown(Shutdown::Both);
            }
            let _ = child.kill().and_then(|()| child.wait());
        });
        let answer = io::read_to_string(ours.take(MAX_ANSWER_BYTES))?;
        drop(done);
        let answer: Result<Batch, String> =
            serde_json::from_str(&answer).context("its reader gave no answer")?;
        answer.map_err(|reason| anyhow!(reason.chars().take(500).collect::<String>()))
    }
}

/// The child's side.
pub fn answer(query: &str) -> Result<()> {
    let answer = serde_json::from_str::<Query>(query)?.answer().map_err(|error| format!("{error:#}"));
    Ok(io::Write::write_all(&mut io::stdout(), &serde_json::to_vec(&answer)?)?)
}
