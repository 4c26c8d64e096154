//! The exec check: the real argv of every program that the session starts.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use agent_shim_policy::Command;
use agent_shim_sys::inject::Tracee;
use agent_shim_sys::members::{Role, SessionId};
use agent_shim_sys::seccomp::Answer;
use agent_shim_trail::Event;
use rustix::fs::{FileType, OFlags, fstat};
use rustix::io::{Errno, Result};
use rustix::process::Pid;

use super::caller::{Caller, open_within, path_of};
use super::calls::Reply;
use super::commands::Commands;
use super::desktop::Errand;
use super::excludes::Excludes;
use super::relinked::Relinked;
use super::replaced::Replaced;
use super::reseal::Reseal;
use super::{Watch, in_place, looks, unasked};
use crate::gate;
use crate::gate::{Door, wrappers};
use crate::plan::caches::wrappers_dir;

pub struct Execs {
    watch: &'static Watch,
    /// The session's root folder, as its first process has it.
    root: Option<OwnedFd>,
    /// The programs that the rules name, by device and inode, to know a hard link. Filled on first need.
    named: Option<HashMap<(u64, u64), PathBuf>>,
    /// A shell tries each folder on PATH in turn, and that is one refusal.
    last_denied: Option<(Pid, Vec<String>)>,
    commands: Option<&'static Commands>,
    /// Set at the first program, where no second wall renews the seals.
    reseal: Option<Reseal>,
    replaced: Replaced,
    relinked: Relinked,
    excludes: Excludes,
    has_started: bool,
    is_ready_for_java: bool,
}

impl Execs {
    pub fn new(watch: &'static Watch) -> Self {
        let commands =
            watch.launch.plan.second_wall.as_ref().map(|wall| &*Box::leak(Commands::new(watch, wall).into()));
        super::git_writes::start(watch);
        Self {
            watch,
            root: None,
            named: None,
            last_denied: None,
            commands,
            reseal: None,
            replaced: Replaced::new(watch.launch),
            relinked: Relinked::new(watch.launch),
            excludes: Excludes::new(watch.launch),
            has_started: false,
            is_ready_for_java: false,
        }
    }

    pub fn check(&mut self, caller: &Caller) -> Result<Reply> {
        let [first, second, third, ..] = caller.call.args;
        let (dir, path, argv) = if caller.call.syscall == libc::SYS_execve {
            (libc::AT_FDCWD, first, second)
        } else {
            (first as i32, second, third)
        };
        let called = PathBuf::from(OsStr::from_bytes(&caller.text(path)?));
        let Some(aliases) = self.aliases(caller, dir, &called) else {
            return Err(Errno::NOENT);
        };
        let mut args = caller.texts(argv)?;
        let argv0 = if args.is_empty() { PathBuf::new() } else { args.remove(0).into() };
        let paths = [&called, &argv0].into_iter().chain(&aliases);
        let mut names: Vec<_> =
            paths.filter_map(|path| Some(path.file_name()?.to_string_lossy().into_owned())).collect();
        names.dedup();
        let command = Command { names, args };
        if self.commands.is_some_and(|it| unasked::is_misplaced(self.watch, it, caller, &command, &aliases)) {
            // Of an exec that fails, the model would get only the errno.
            let refuse = || anyhow::bail!(unasked::MISPLACED);
            return Ok(Reply::Itself(Box::new(move |caller| in_place::answer(caller, refuse))));
        }
        // A wrapper asks for itself.
        let wrappers = wrappers_dir(&self.watch.launch.plan.dirs);
        if aliases.first().is_some_and(|real| {
            real.parent().and_then(Path::parent) == Some(&wrappers)
                && !real.components().any(|it| it == Component::ParentDir)
                && wrappers::asks_for_itself(real)
        }) {
            return self.allow(caller, command, &aliases);
        }
        let plan = self.watch.grants.plan();
        let errand = aliases.first().and_then(|program| Errand::of(plan, program, &command));
        if let Some(errand) =
            errand.filter(|_| plan.policy.denied_command(std::slice::from_ref(&command)).is_none())
        {
            let is_agents =
                caller.role()? == Role::Agent && self.commands.is_some_and(|it| !it.is_models(caller));
            if is_agents || !matches!(errand, Errand::Paste { .. }) {
                let watch = self.watch;
                let run = move || errand.run(watch, is_agents);
                return Ok(Reply::Itself(Box::new(move |caller| in_place::answer(caller, run))));
            }
        }
        self.judge(caller, command, &aliases)
    }

    /// The usual case, and the quick one: a file that is no link, and has no other name among the rules.
    fn is_known_by_its_name(&mut self, caller: &Caller, absolute: &Path) -> bool {
        if self.root.is_none() {
            self.root = caller.resolve(Path::new("/")).ok();
        }
        let Some(root) = &self.root else { return false };
        let found = open_within(root, absolute, OFlags::NOFOLLOW).and_then(fstat);
        found.is_ok_and(|found| {
            FileType::from_raw_mode(found.st_mode) == FileType::RegularFile
                && self.named(&found).is_none_or(|named| named.file_name() == absolute.file_name())
        })
    }

    /// The other paths of the program. `None` if there is no such file, as for most tries of a search along PATH.
    fn aliases(&mut self, caller: &Caller, dir: i32, called: &Path) -> Option<Vec<PathBuf>> {
        let Ok(absolute) = caller.absolute(dir, called) else { return Some(Vec::new()) };
        if self.is_known_by_its_name(caller, &absolute) {
            return Some(vec![absolute]);
        }
        let file = caller.resolve(&absolute);
        // A deleted file or a memfd has no path either, but can run.
        let is_plain = dir == libc::AT_FDCWD && !called.starts_with("/proc") && !called.starts_with("/dev");
        if is_plain && matches!(file, Err(Errno::NOENT)) {
            return None;
        }
        let real = file.as_ref().ok().and_then(|file| path_of(file).ok()).unwrap_or(absolute);
        let twin = file.ok().and_then(|file| self.named(&fstat(file).ok()?));
        // A hard link in the same folder is another tool of a multi-call program, not this one in disguise.
        let twin = twin.filter(|twin| twin.parent() != real.parent()).cloned();
        Some([real].into_iter().chain(twin).collect())
    }

    /// The program that a rule names, if `file` is a hard link to one.
    fn named(&mut self, file: &rustix::fs::Stat) -> Option<&PathBuf> {
        if file.st_nlink < 2 {
            return None;
        }
        let named = self.named.get_or_insert_with(|| {
            let programs = wrappers::named_programs(&self.watch.launch.plan.policy).into_iter();
            let identify =
                |path: PathBuf| path.metadata().ok().map(|found| ((found.dev(), found.ino()), path));
            programs.filter_map(|path| identify(path.canonicalize().ok()?)).collect()
        });
        named.get(&(file.st_dev, file.st_ino))
    }

    /// `paths` are those of the program.
    fn allow(&mut self, caller: &Caller, command: Command, paths: &[PathBuf]) -> Result<Reply> {
        let watch = self.watch;
        watch.own_copies.sync(caller.call.thread);
        let entry = match self.commands {
            Some(commands) if caller.role()? == Role::Agent => {
                Some((commands, commands.role_of(caller, &command))).filter(|(_, role)| *role != Role::Agent)
            }
            _ => None,
        };
        let is_of_a_look = entry.is_none() && watch.has_looks() && caller.role()? == Role::Command;
        let is_look = (entry.is_some() || is_of_a_look)
            && watch.own_copies.planted_variables().is_empty()
            && paths.first().is_some_and(|program| looks::is_one(watch.launch, caller, &command, program));
        let ends_idleness = is_of_a_look && !is_look;
        let seed = self.watch.seeds.before(self.watch, &command.names);
        self.relinked.before_exec();
        self.prepare_for_java();
        if command.names.iter().any(|name| name == "git") {
            self.excludes.before_git();
        }
        self.renew_seals(caller);
        let variables = self.replaced.before_exec(caller);
        if entry.is_none() && seed.is_none() && variables.is_empty() && !ends_idleness {
            return Ok(Reply::Now(Answer::Continue));
        }
        Ok(Reply::Itself(Box::new(move |caller| {
            // It confines its thread, so it cannot have one that is used again.
            let _ =
                seed.map(|seed| std::thread::Builder::new().spawn(seed).map(std::thread::JoinHandle::join));
            if ends_idleness {
                watch.before_a_start(caller.call.thread, Role::Command, Default::default());
            }
            match entry {
                Some((commands, role)) => commands.start(caller, role, command, is_look, variables),
                None => start_with(caller, &variables),
            }
        })))
    }

    /// Any program can hold a JVM, except an agent that is known.
    fn prepare_for_java(&mut self) {
        let is_known = self.watch.launch.plan.options.agent.is_some_and(|agent| agent.is_known());
        let may_be_java = std::mem::replace(&mut self.has_started, true) || !is_known;
        if may_be_java && !self.is_ready_for_java {
            self.is_ready_for_java = self.watch.launch.prepare_for_java().is_ok();
        }
    }

    /// If that fails the next program tries again, and the session's end names the file.
    fn renew_seals(&mut self, caller: &Caller) {
        let Watch { launch, hidden, .. } = self.watch;
        let has_secrets = !hidden.is_empty() || !launch.plan.files.in_worktree.is_empty();
        match &mut self.reseal {
            Some(reseal) => _ = reseal.before_command(caller),
            None if self.commands.is_none() && launch.plan.kernel.has_seals() && has_secrets => {
                self.reseal = Some(Reseal::of_the_launch(self.watch));
            }
            None => {}
        }
    }

    /// As git's wrapper does, for a git that is called by its path.
    fn judge_git(&self, caller: &Caller, command: &Command) -> Option<(Event, String)> {
        let plan = &self.watch.launch.plan;
        plan.git_rule(plan.repo.common_dir.as_ref()?)
            .filter(|_| command.names.iter().any(|it| it == "git"))?;
        let cwd = caller.absolute(libc::AT_FDCWD, Path::new("")).ok()?;
        let dir = gate::git::changed_repository(command, &cwd, &plan.dirs.home)?;
        let is_bound = self.commands.is_none() || caller.role().is_ok_and(|role| role == Role::Command);
        (is_bound && !is_within_commit(caller.call.thread, self.watch.launch.id))
            .then(|| self.watch.judge_git(command, &dir, Door::Exec))?
    }

    fn judge(&mut self, caller: &Caller, command: Command, paths: &[PathBuf]) -> Result<Reply> {
        let watch = self.watch;
        let pipeline = std::slice::from_ref(&command);
        let denial = watch
            .grants
            .plan()
            .policy
            .denied_command(pipeline)
            .map(|rule| gate::denial(pipeline, rule, Door::Exec));
        let Some((event, reason)) = denial.or_else(|| self.judge_git(caller, &command)) else {
            let check = super::ref_commands::Check::of(watch, caller, &command);
            let git = crate::gate::git_names::GitNames::of(&command);
            let allowed = self.allow(caller, command, paths)?;
            let allowed =
                if let Some(git) = git { super::git_names::note(watch, git, allowed) } else { allowed };
            return Ok(if let Some(check) = check { check.before(watch, allowed) } else { allowed });
        };
        caller.confirm()?;
        let denied = Some((caller.call.thread, command.args));
        if denied == self.last_denied {
            return Err(Errno::PERM);
        }
        self.last_denied = denied;
        Ok(Reply::Itself(Box::new(move |caller| {
            watch.recorder.deny(event);
            in_place::refuse(caller, &reason)
        })))
    }
}

/// A program that cannot be traced starts without them.
fn start_with(caller: &Caller, variables: &[Vec<u8>]) {
    let tracee = (!variables.is_empty()).then(|| Tracee::seize(caller.call.thread).ok()).flatten();
    caller.answer(Answer::Continue);
    let _ = tracee.map(|it| it.at_exec(|tracee| tracee.edit_variables(|_| false, variables), None));
}

/// Whether this process, or one of the session's above it, is a git that commits.
fn is_within_commit(pid: Pid, session: SessionId) -> bool {
    let read = |pid: Pid, entry: &str| {
        let bytes = std::fs::read(format!("/proc/{}/{entry}", pid.as_raw_pid())).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    };
    let parent =
        |pid: &Pid| Pid::from_raw(read(*pid, "stat").rsplit(") ").next()?.split(' ').nth(1)?.parse().ok()?);
    let mut members = std::iter::successors(Some(pid), parent).take_while(|pid| session.has_member(*pid));
    members.any(|pid| {
        let words: Vec<_> = read(pid, "cmdline").split('\0').map(String::from).collect();
        Path::new(&words[0]).ends_with("git") && gate::git::is_part_of_commit(&words[1..])
    })
}
