//! The child that follows the worktree. It reads what the agent writes, so it has the walls of the sweep's.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use agent_shim_sweep::Snapshot;
use agent_shim_sweep::steps::Seal;
use agent_shim_sweep::tracker::{Cut, Seen, Tracker, record_moves};
use agent_shim_sys::{child, wire};
use anyhow::{Result, anyhow};
use rustix::process::{Signal, WaitOptions, kill_process, waitpid};

use crate::sweeper;
use crate::watcher::worktree::Worktree;

const TIMEOUT: Duration = Duration::from_secs(600);

/// The child ends when this is dropped, or when the thread that started it does.
pub struct TrackerProcess {
    stream: UnixStream,
    snapshot: &'static Snapshot,
    worktree: &'static Worktree,
    /// The answer to the first look, which is at everything, has yet to be read.
    is_new: bool,
}

impl TrackerProcess {
    /// What has changed so far goes to `step`.
    pub fn start(
        snapshot: &'static Snapshot,
        seals: &[Seal],
        worktree: &'static Worktree,
        step: u32,
    ) -> Result<Self> {
        let (_, stream) = child::spawn(|stream| {
            let _ = rustix::thread::set_name(c"steps");
            // Whoever reads the agent's stderr waits until nobody holds it.
            let _ = std::fs::File::open("/dev/null").map(rustix::stdio::dup2_stderr);
            if let Err(error) = serve(stream, snapshot, seals) {
                let _ = wire::send(stream, &Err::<Seen, _>(format!("{error:#}")));
            }
        })?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        let tracker = Self { stream, snapshot, worktree, is_new: true };
        wire::send(
            &tracker.stream,
            &Cut { worktree: tracker.worktree(), step, is_full: true, ..Cut::default() },
        )?;
        Ok(tracker)
    }

    /// Something that is readable once the first look is over, if that has to be waited for.
    pub fn first_look(&self) -> Option<UnixStream> {
        self.stream.try_clone().ok().filter(|_| self.is_new)
    }

    pub fn worktree(&self) -> Vec<u8> {
        self.worktree.path().into_os_string().into_encoded_bytes()
    }

    pub fn cut(&mut self, cut: &Cut) -> Result<Seen> {
        let answer =
            || wire::receive::<Result<Seen, String>>(&self.stream)?.map_err(|reason| anyhow!(reason));
        let had_gaps = std::mem::take(&mut self.is_new) && answer()?.has_gaps;
        // If it has failed, its reason is still there to read.
        let _ = wire::send(&self.stream, cut);
        let seen = answer()?;
        let has_failed = seen.has_moves_left && self.record_moves(cut).is_err();
        Ok(Seen { has_gaps: seen.has_gaps || had_gaps || has_failed, ..seen })
    }

    /// A new child can read the worktrees that have come since the tracker started.
    fn record_moves(&self, cut: &Cut) -> Result<()> {
        let (pid, stream) = child::spawn(|stream| {
            self.snapshot.follow_to(&cut.worktree);
            let confined = sweeper::limit_memory().and_then(|()| sweeper::isolate(self.snapshot));
            _ = confined.and_then(|()| record_moves(self.snapshot, cut)).map(|()| wire::send(stream, &()));
        })?;
        let answer = stream.set_read_timeout(Some(TIMEOUT)).and_then(|()| wire::receive::<()>(&stream));
        let _ = kill_process(pid, Signal::KILL).and_then(|()| waitpid(Some(pid), WaitOptions::empty()));
        Ok(answer?)
    }
}

fn serve(stream: &UnixStream, snapshot: &Snapshot, seals: &[Seal]) -> Result<()> {
    sweeper::limit_memory().and_then(|()| sweeper::isolate(snapshot))?;
    let mut tracker = Tracker::new(snapshot, seals.to_vec())?;
    while let Ok(cut) = wire::receive(stream) {
        wire::send(stream, &Ok::<_, String>(tracker.cut(&cut)?))?;
    }
    Ok(())
}
