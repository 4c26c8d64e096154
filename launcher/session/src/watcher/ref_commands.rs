//! Pushes go on record. With a scope, git may neither push a violation nor move someone else's ref.
//!
//! A push has left before any sweep runs, and a moved ref misleads every other worktree until it is put back.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Mutex;

use agent_shim_fs::git::history::History;
use agent_shim_fs::git::{Repo, config};
use agent_shim_policy::{Command, Reason};
use agent_shim_sweep::Violation;
use agent_shim_sys::seccomp::Answer;
use agent_shim_sys::sync::locked;
use agent_shim_sys::terminal;
use agent_shim_trail::Event;
use anyhow::Result;
use rustix::io::Errno;
use rustix::process::Pid;

use super::Watch;
use super::caller::Caller;
use super::calls::Reply;
use crate::gate::git_refs::RefCommand;
use crate::gate::{Door, line_of};

const MAX_ATTEMPTS: usize = 100;
const MAX_RECENT: usize = 32;

/// The refs that the session was kept from moving. A process has one watcher.
static ATTEMPTS: Mutex<Vec<Violation>> = Mutex::new(Vec::new());

/// Those since the last call.
pub fn violations() -> Vec<Violation> {
    std::mem::take(&mut locked(&ATTEMPTS))
}

pub struct Check {
    what: RefCommand,
    line: String,
}

impl Check {
    pub fn of(caller: &Caller, command: &Command) -> Option<Self> {
        let what = RefCommand::of(command, || caller.absolute(libc::AT_FDCWD, Path::new("")).ok())?;
        Some(Self { what, line: line_of(std::slice::from_ref(command)) })
    }

    /// Gives `allowed` unless the check, which reads the history and so has a thread of its own, says no.
    pub fn before(self, watch: &'static Watch, allowed: Reply) -> Reply {
        Reply::Itself(Box::new(move |caller| {
            let repo = self.what.repository(&watch.launch.plan.dirs.home);
            let breach = watch.launch.plan.scope().map_or(Ok(None), |_| self.breach(watch, &repo));
            let unchecked =
                |error| Some(Reason::Other(format!("it cannot be checked against the scope: {error:#}")));
            if let Some(rule) = breach.unwrap_or_else(unchecked) {
                return self.refuse(watch, caller, rule);
            }
            if self.what.pushed.is_some() && self.is_first(caller) {
                let head = history_of(&repo).and_then(|history| history.head);
                watch.recorder.log(&Event::Push { command: self.line, head });
            }
            match allowed {
                Reply::Now(answer) => caller.answer(answer),
                Reply::Given => {}
                Reply::Later(work) => caller.answer(work()),
                Reply::Itself(work) => work(caller),
            }
        }))
    }

    fn breach(&self, watch: &Watch, repo: &Repo) -> Result<Option<Reason>> {
        let (plan, snapshot) = (&watch.launch.plan, &watch.snapshot);
        let Some(git_dir) = repo.git_dir.as_ref().filter(|_| repo.common_dir == plan.repo.common_dir) else {
            let is_clone =
                self.what.pushed.is_some() && history_of(repo).is_some_and(|it| snapshot.is_cloned_in(&it));
            return Ok(is_clone.then(|| {
                Reason::other("a copy of the repository cannot be checked; push from the worktree")
            }));
        };
        let present = snapshot.present_git()?;
        if let Some(name) = present.foreign_ref(&self.what.moved)? {
            let rule = Reason::other(
                "it tried to move or delete someone else's ref, which a session with a scope may not",
            );
            let mut attempts = locked(&ATTEMPTS);
            if attempts.len() < MAX_ATTEMPTS && attempts.iter().all(|it| it.path != Path::new(name)) {
                attempts.push(Violation::new(name, rule, None));
            }
            return Ok(Some(Reason::Other(format!("{name} is not this session's; work on your own branch"))));
        }
        let Some(sources) = &self.what.pushed else { return Ok(None) };
        let breach = || snapshot.push_breach(&present, git_dir, sources);
        let found = match breach()? {
            Some(_) if super::remotes::confirm_fetches(watch) => breach()?,
            found => found,
        };
        Ok(found.map(|(path, rule)| Reason::After(format!("it would send {path}"), rule.into())))
    }

    /// One command comes by here for the wrapper, and for each folder on PATH that is tried.
    fn is_first(&self, caller: &Caller) -> bool {
        static RECENT: Mutex<VecDeque<(Pid, String)>> = Mutex::new(VecDeque::new());
        let (mut recent, this) = (locked(&RECENT), (caller.call.thread, self.line.clone()));
        let is_first = !recent.contains(&this);
        recent.push_front(this);
        recent.truncate(MAX_RECENT);
        is_first
    }

    fn refuse(self, watch: &Watch, caller: &Caller, rule: Reason) {
        if self.is_first(caller) {
            let text = terminal::plain(format_args!("agent-shim: `{}` is refused: {rule}", self.line)) + "\n";
            let _ = caller.stderr().and_then(|stderr| rustix::io::write(stderr, text.as_bytes()));
            let (command, door) = (self.line, Door::Exec.to_string());
            watch.recorder.deny(Event::CommandDenied { command, rule: rule.into(), door });
        }
        caller.answer(Answer::Fail(Errno::PERM));
    }
}

fn history_of(repo: &Repo) -> Option<History> {
    let (git_dir, common_dir) = repo.git_dirs()?;
    Some(History::read(git_dir, common_dir, config::object_hash(config::read(common_dir).as_ref())))
}
