//! Pushes go on record, and git stays out of other worktrees. With a scope, it may neither push a violation nor move
//! someone else's ref.
//!
//! A push has left before any sweep runs, and a moved ref misleads every other worktree until it is put back.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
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
use crate::gate::git_push::Push;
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

fn note_attempt(name: &Path, what: &str) {
    let rule = Reason::Other(format!("it tried to {what}, which a session with a scope may not"));
    let mut attempts = locked(&ATTEMPTS);
    if attempts.len() < MAX_ATTEMPTS && attempts.iter().all(|it| it.path != name) {
        attempts.push(Violation::new(name, rule, None));
    }
}

pub struct Check {
    what: RefCommand,
    /// Another worktree's, which it would change.
    checkout: Option<PathBuf>,
    variables: Vec<String>,
    line: String,
}

impl Check {
    pub fn of(watch: &Watch, caller: &Caller, command: &Command) -> Option<Self> {
        let mut what = RefCommand::of(command, || caller.absolute(libc::AT_FDCWD, Path::new("")).ok())?;
        let (variables, dir) = (caller.variables().unwrap_or_default(), what.dir.clone());
        let git_dir = variables.iter().find_map(|it| it.strip_prefix("GIT_DIR="));
        what.dir.extend(git_dir.filter(|_| !what.names_git_dir && what.removed.is_none()));
        let checkout =
            what.foreign_checkout(watch.grants.plan()).filter(|it| !it.starts_with(&watch.launch.dir.0));
        what.dir = dir;
        (checkout.is_some() || what.names_refs()).then(|| Self {
            what,
            checkout,
            variables,
            line: line_of(std::slice::from_ref(command)),
        })
    }

    /// Gives `allowed` unless the check, which reads the history and so has a thread of its own, says no.
    pub fn before(self, watch: &'static Watch, allowed: Reply) -> Reply {
        Reply::Itself(Box::new(move |caller| {
            let repo = self.what.repository(&watch.launch.plan.dirs.home);
            let unchecked =
                |error| Some(Reason::Other(format!("it cannot be checked against the scope: {error:#}")));
            if let Some(rule) = self.breach(watch, &repo).unwrap_or_else(unchecked) {
                return self.refuse(watch, caller, rule);
            }
            if self.what.push.is_some() && self.is_first(caller) {
                let head = history_of(&repo).and_then(|history| history.head);
                watch.recorder.log(&Event::Push { command: self.line, head });
            }
            allowed.give(caller)
        }))
    }

    fn breach(&self, watch: &Watch, repo: &Repo) -> Result<Option<Reason>> {
        let has_scope = watch.launch.plan.scope().is_some();
        if let Some(checkout) = &self.checkout {
            if has_scope {
                note_attempt(checkout, "change another worktree");
            }
            return Ok(Some(Reason::Other(format!(
                "{} is another worktree; work in your own",
                checkout.display()
            ))));
        }
        let head =
            self.what.push.as_ref().and_then(|_| history_of(repo)).map(|it| it.follow_head().0.to_string());
        let branch = head.as_deref().unwrap_or_default().trim_start_matches("refs/heads/");
        let config = || super::git_settings::of(watch.launch, repo, &self.variables);
        let push = self.what.push.as_ref().map(|typed| typed.configured(config(), branch));
        // Whoever lifted a rule for the line as it was typed meant no other.
        let added = push
            .as_ref()
            .zip(self.what.push.as_ref())
            .filter(|(whole, typed)| whole.refspecs != typed.refspecs && whole.refspecs != ["HEAD"]);
        if let Some(command) = added.map(|(whole, _)| [whole.command()])
            && let Some(rule) = watch.grants.plan().policy.denied_command(&command)
        {
            let what = format!("git's configuration makes it `{}`", line_of(&command));
            return Ok(Some(Reason::After(what, Reason::from(rule).into())));
        }
        if has_scope {
            return self.breach_of_scope(watch, repo, push.as_ref().zip(Some(branch)));
        }
        push.inspect(|push| super::remotes::before_pushing(watch, || is_harmless(watch, repo, push)));
        Ok(None)
    }

    /// A push comes with the branch that is checked out.
    fn breach_of_scope(
        &self,
        watch: &Watch,
        repo: &Repo,
        push: Option<(&Push, &str)>,
    ) -> Result<Option<Reason>> {
        let (plan, snapshot) = (&watch.launch.plan, &watch.snapshot);
        let Some(git_dir) = repo.git_dir.as_ref().filter(|_| repo.common_dir == plan.repo.common_dir) else {
            let is_clone = push.is_some() && history_of(repo).is_some_and(|it| snapshot.is_cloned_in(&it));
            return Ok(is_clone.then(|| {
                Reason::other("a copy of the repository cannot be checked; push from the worktree")
            }));
        };
        let present = snapshot.present_git()?;
        if let Some(name) = present.foreign_ref(&self.what.moved)? {
            note_attempt(
                name.split("@{").next().unwrap_or(name).as_ref(),
                "move or delete someone else's ref",
            );
            return Ok(Some(Reason::Other(format!("{name} is not this session's; work on your own branch"))));
        }
        let Some((push, branch)) = push else { return Ok(None) };
        let breach = || snapshot.push_breach(&present, git_dir, &push.sources());
        let found = match breach()? {
            Some(_) if super::remotes::confirm_fetches(watch) => breach()?,
            found => found,
        };
        if let Some((path, rule)) = found {
            return Ok(Some(Reason::After(format!("it would send {path}"), rule.into())));
        }
        let at_remote = |name: &str| super::remotes::had_branch(watch, name);
        let taken = present.foreign_destination(|branches| push.destinations(branch, branches), at_remote)?;
        Ok(taken
            .map(|name| Reason::Other(format!("the branch {name} is not this session's; push to your own"))))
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

fn is_harmless(Watch { launch, snapshot, .. }: &Watch, repo: &Repo, push: &Push) -> bool {
    let git_dir = repo.git_dir.as_ref().filter(|_| repo.common_dir == launch.plan.repo.common_dir);
    let breach = |git_dir: &PathBuf| snapshot.push_breach(&snapshot.present_git()?, git_dir, &push.sources());
    git_dir.map(breach).is_some_and(|found| matches!(found, Ok(None)))
}

fn history_of(repo: &Repo) -> Option<History> {
    let (git_dir, common_dir) = repo.git_dirs()?;
    Some(History::read(git_dir, common_dir, config::object_hash(config::read(common_dir).as_ref())))
}
