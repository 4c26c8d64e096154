//! From the agent's start to the watcher's exit, in each of the two modes.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::stdio::dup2_stderr;

use super::job::{self, Job};
use super::verdict::{self, Subject};
use super::{Watch, summary};
use crate::launch::Report;
use crate::locks::locked;
use crate::ready::is_ready;
use crate::sweep::Findings;
use crate::trail::{Event, Verdict};
use crate::{sys, terminal};

/// The shim is the agent's parent. It ends what the agent left running, sweeps, and sets the exit code.
pub fn supervise(watch: &Watch, job: &Job, report: Option<Report>) -> ! {
    let status = job.wait();
    let exit = status.ok().map(|status| job::exit_code(status.as_raw()));
    let quiet = watch.end_leftovers();
    let mut findings = watch.sweep();
    findings.incomplete.extend(quiet.err().map(|error| format!("the session is not over: {error}")));
    let verdict = watch.close(exit, &mut findings, true);
    summary::of_refused_hosts(
        &locked(&watch.denials),
        watch.launch.plan.needs.idle_hosts,
        &watch.launch.id.to_string(),
    );
    summary::of_changes(&findings, &watch.launch.id.to_string());
    if let Some(report) = report {
        report.write(Some(watch.launch.id), exit, verdict, &findings, &locked(&watch.denials));
    }
    watch.clean_up();
    match status {
        Ok(status) if verdict == Verdict::Clean => job::exit_like(status),
        _ => std::process::exit(2),
    }
}

/// The shim has become the agent. What that leaves running goes on, and is swept again when it is gone.
pub fn follow(watch: &Watch, mounts: Option<File>) -> ! {
    is_ready(&watch.agent_handle, PollFlags::IN, None);
    // The kernel tells the status only once the agent's own parent has collected it.
    is_ready(&watch.agent_handle, PollFlags::empty(), Some(Duration::from_millis(200)));
    let exit = sys::process::wait_status(watch.agent_handle.as_fd()).map(job::exit_code);
    drop(mounts);
    let is_over = watch.is_over(Duration::ZERO);
    let mut findings = watch.sweep();
    watch.close(exit, &mut findings, is_over);
    if !is_over {
        // A terminal stays open for as long as anyone holds it.
        let _ = File::options().write(true).open("/dev/null").map(dup2_stderr);
        while !watch.is_over(Duration::from_secs(1)) {}
        let mut later = watch.sweep();
        let verdict = verdict::of(&findings).max(verdict::of(&later));
        later.violations.retain(|new| !findings.violations.iter().any(|old| old.path == new.path));
        let trail = watch.trail();
        let _ = trail.write(|| {
            watch.subject().record(&trail, &later, verdict)?;
            trail.finish_session(watch.launch.id)
        });
    }
    watch.clean_up();
    std::process::exit(0)
}

impl Watch {
    fn subject(&self) -> Subject<'_> {
        Subject {
            id: self.launch.id,
            worktree: &self.launch.plan.repo.worktree,
            snapshot: Some(&self.snapshot),
        }
    }

    /// The listener hangs up when the last process under the filter has gone.
    fn is_over(&self, patience: Duration) -> bool {
        match &self.listener {
            Some(listener) => is_ready(listener, PollFlags::empty(), Some(patience)),
            None => {
                std::thread::sleep(patience);
                self.launch.id.living_members().is_ok_and(|members| members.is_empty())
            }
        }
    }

    /// A process that keeps forking can slip through one search, but not past the listener.
    fn end_leftovers(&self) -> std::io::Result<()> {
        for _ in 0..1000 {
            job::reap_orphans();
            if self.is_over(Duration::ZERO) {
                return Ok(());
            }
            self.launch.id.end_all()?;
        }
        Err(std::io::Error::other("some of its processes did not end"))
    }

    fn sweep(&self) -> Findings {
        let mut findings = self.snapshot.sweep();
        findings.notices.extend(locked(&self.seals).dropped(&self.launch.plan));
        self.witness.get().into_iter().for_each(|witness| witness.testify(&mut findings));
        // The shell passes over a shim that has lost its run bit, and runs the real program.
        let (launcher, mode) = &self.launcher;
        if fs::metadata(launcher).is_ok_and(|now| now.permissions() != *mode) {
            let _ = fs::set_permissions(launcher, mode.clone());
        }
        findings
    }

    /// Closes the row and then tells the operator. A verdict that is not on record is no pass.
    fn close(&self, exit: Option<i32>, findings: &mut Findings, is_last_sweep: bool) -> Verdict {
        let (id, trail, verdict) = (self.launch.id, self.trail(), verdict::of(findings));
        let recorded = trail.write(|| {
            self.subject().record(&trail, findings, verdict)?;
            trail.close_session(id, exit)?;
            trail.log(Some(id), &Event::SessionEnded { exit, verdict })?;
            if is_last_sweep { trail.finish_session(id) } else { Ok(()) }
        });
        findings.incomplete.extend(recorded.err().map(|error| format!("{error:#}")));
        self.subject().tell(findings);
        verdict::of(findings)
    }

    /// A session that is still unfinished in the trail keeps its snapshot for the next launch.
    fn clean_up(&self) {
        let id = self.launch.id;
        if self.trail().unfinished().is_ok_and(|sessions| sessions.iter().all(|session| session.id != id)) {
            self.snapshot.close();
        }
        if let Err(error) = self.launch.folder.remove() {
            terminal::say(format_args!("cannot remove {}: {error}", self.launch.folder.0.display()));
        }
    }
}
