//! From the agent's start to the watcher's exit, in each of the two modes.

use std::fs;
use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use agent_shim_policy::Limit;
use agent_shim_sweep::Findings;
use agent_shim_sys as sys;
use agent_shim_sys::ready::is_ready;
use agent_shim_sys::sync::locked;
use agent_shim_sys::terminal;
use agent_shim_trail::{Event, Verdict};
use rustix::event::PollFlags;
use rustix::stdio::dup2_stderr;

use super::job::Job;
use super::{Watch, job, limits, summary};
use crate::plan::tmp::Tmp;
use crate::report::{Outcome, Report};
use crate::sweeper::{self, Sweeper};
use crate::verdict;
use crate::verdict::Subject;

/// The shim is the agent's parent. It ends what the agent left running, sweeps, and sets the exit code.
pub fn supervise(watch: &Watch, job: &Job, report: Option<Report>) -> ! {
    let sweeper = Sweeper::start(&watch.snapshot);
    let status = job.wait();
    let exit = status.ok().map(|status| job::exit_code(status.as_raw()));
    let (limit, quiet) = (limits::reached(watch), watch.end_leftovers());
    let notices = watch.finish_steps();
    let mut findings = watch.sweep(sweeper.ok());
    findings.notices.extend(notices);
    findings.incomplete.extend(quiet.as_ref().err().map(|error| format!("the session is not over: {error}")));
    let verdict = watch.close(exit, &mut findings, true);
    let idle_hosts = watch.launch.plan.options.agent.map_or(&[][..], |agent| &agent.profile().idle_hosts);
    summary::of_refused_hosts(&watch.recorder.denials().events, idle_hosts, &watch.launch.id.to_string());
    summary::of_changes(&findings, &watch.launch.id.to_string());
    if let Some(report) = report {
        let (session, denials) = (Some(watch.launch.id), serde_json::json!(watch.recorder.denials().events));
        report.write(Outcome {
            session,
            agent_exit: exit,
            verdict,
            findings: &findings,
            denials,
            limit,
            reason: None,
        });
    }
    job.finish();
    watch.clean_up(&findings, quiet.is_ok());
    match status {
        _ if verdict == Verdict::Clean && limit == Some(Limit::Time) => std::process::exit(limits::TIMED_OUT),
        Ok(status) if verdict == Verdict::Clean => job::exit_like(status),
        _ => std::process::exit(2),
    }
}

/// The shim has become the agent. What that leaves running goes on, and is swept again when it is gone.
pub fn follow(watch: &Watch, mounts: Option<File>) -> ! {
    is_ready(&watch.agent_handle, PollFlags::IN, None);
    let notices = watch.finish_steps();
    // The kernel tells the status only once the agent's own parent has collected it.
    is_ready(&watch.agent_handle, PollFlags::empty(), Some(Duration::from_millis(200)));
    let exit = sys::process::wait_status(watch.agent_handle.as_fd()).map(job::exit_code);
    drop(mounts);
    let is_over = watch.is_over(Duration::ZERO);
    let mut findings = watch.sweep(None);
    findings.notices.extend(notices);
    watch.close(exit, &mut findings, is_over);
    if !is_over {
        // A terminal stays open for as long as anyone holds it.
        let _ = File::options().write(true).open("/dev/null").map(dup2_stderr);
        while !watch.is_over(Duration::from_secs(1)) {}
        let mut later = watch.sweep(None);
        let verdict = verdict::of(&findings).max(verdict::of(&later));
        later.violations.retain(|new| !findings.violations.iter().any(|old| old.path == new.path));
        let trail = watch.recorder.trail();
        let recorded = trail.write(|| {
            watch.subject().record(&trail, &later, verdict)?;
            trail.log(Some(watch.launch.id), &Event::SweptAgain { verdict })?;
            trail.finish_session(watch.launch.id)
        });
        watch.tell_probe(recorded.is_ok().then_some(&trail), Some(verdict));
        findings = later;
    }
    watch.clean_up(&findings, true);
    std::process::exit(0)
}

impl Watch {
    fn subject(&self) -> Subject<'_> {
        Subject { id: self.launch.id, worktree: self.worktree.path(), snapshot: Some(&self.snapshot) }
    }

    /// The listener hangs up when the last process under the filter has gone.
    fn is_over(&self, timeout: Duration) -> bool {
        match &self.listener {
            Some(listener) => is_ready(listener, PollFlags::empty(), Some(timeout)),
            None => {
                std::thread::sleep(timeout);
                self.launch.id.living_members().is_ok_and(|members| members.is_empty())
            }
        }
    }

    /// A process that keeps forking can slip through one search, but not past the listener.
    fn end_leftovers(&self) -> std::io::Result<()> {
        for round in 0..1000 {
            job::reap_orphans();
            if self.is_over(Duration::ZERO) {
                return Ok(());
            }
            // Git, for one, removes its lock files on SIGTERM.
            if round == 0 { self.launch.id.stop().map(drop)? } else { self.launch.id.end_all()? }
        }
        Err(std::io::Error::other("some of its processes did not end"))
    }

    fn sweep(&self, waiting: Option<Sweeper>) -> Findings {
        let plan = &self.launch.plan;
        if self.is_over(Duration::ZERO) {
            super::absent::wait_until_removed();
        }
        let proposed = self.close_own_copies(self.is_over(Duration::ZERO));
        let may_have_copies =
            !self.hidden.is_empty() && plan.kernel.has_seals() && self.is_over(Duration::ZERO);
        let removed = may_have_copies.then(|| super::stand_in_copies::remove(plan, &self.hidden));
        super::remotes::confirm_fetches(self);
        let (snapshot, path) = (self.fullest_snapshot(), &self.worktree.path());
        let mut findings =
            waiting.map_or_else(|| sweeper::sweep(snapshot, path, None), |it| it.sweep(snapshot, path));
        findings.notices.extend(removed.into_iter().flatten().chain(locked(&self.seals).dropped(plan)));
        if plan.files.tmp == Tmp::Private && self.is_over(Duration::ZERO) {
            findings.notices.extend(crate::private_tmp::keep(
                &plan.dirs,
                self.launch.id,
                &self.recorder.trail(),
            ));
        }
        if self.is_over(Duration::ZERO) {
            findings.notices.extend(super::stale_locks::notices(plan));
        }
        findings.violations.extend(super::git_writes::violations(self));
        findings.violations.extend(super::ref_commands::violations());
        let of_probe = self.client.get().map_or(0, |client| client.add_findings(&mut findings));
        let swept = findings.violations.len() - of_probe;
        self.add_own_copies(&mut findings, swept, proposed);
        // The shell passes over a shim that has lost its run bit, and runs the real program.
        let (launcher, mode) = &self.launcher;
        if fs::metadata(launcher).is_ok_and(|now| now.permissions() != *mode) {
            let _ = fs::set_permissions(launcher, mode.clone());
        }
        findings
    }

    /// Closes the row and then tells the operator. A verdict that is not on record is no pass.
    fn close(&self, exit: Option<i32>, findings: &mut Findings, is_last_sweep: bool) -> Verdict {
        let (id, trail, verdict) = (self.launch.id, self.recorder.trail(), verdict::of(findings));
        let recorded = trail.write(|| {
            self.subject().record(&trail, findings, verdict)?;
            trail.close_session(id, exit)?;
            trail.log(Some(id), &Event::SessionEnded { exit, verdict })?;
            if is_last_sweep { trail.finish_session(id) } else { Ok(()) }
        });
        self.tell_probe(recorded.is_ok().then_some(&trail), Some(verdict));
        findings.incomplete.extend(recorded.err().map(|error| format!("{error:#}")));
        self.subject().tell(findings);
        verdict::of(findings)
    }

    /// A session that is still unfinished in the trail keeps its snapshot for the next launch.
    /// A process that survived could fill its folder as fast as that is emptied.
    fn clean_up(&self, last: &Findings, is_over: bool) {
        let id = self.launch.id;
        if self
            .recorder
            .trail()
            .unfinished()
            .is_ok_and(|sessions| sessions.iter().all(|session| session.id != id))
        {
            self.snapshot.close(last);
        }
        self.launch.remove_cgroups();
        crate::caches::upkeep::start(&self.launch.plan, self.launch.slot.as_ref());
        let removed =
            if is_over { self.launch.dir.remove() } else { Err(std::io::ErrorKind::ResourceBusy.into()) };
        if let Err(error) = removed {
            terminal::say(format_args!("cannot remove {}: {error}", self.launch.dir.0.display()));
        }
    }
}
