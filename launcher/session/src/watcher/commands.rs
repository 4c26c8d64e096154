//! Puts each program that the agent starts inside the second wall, unless it is the agent or the operator's.

use std::io;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;

use agent_shim_fs::links::real;
use agent_shim_policy::Command;
use agent_shim_sys::inject::{Observer, Tracee};
use agent_shim_sys::members::Role;
use agent_shim_sys::ready::is_ready;
use agent_shim_sys::seccomp::Answer;
use agent_shim_sys::sync::locked;
use anyhow::{Context, Result};
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::process::{PidfdFlags, pidfd_open};

use super::Watch;
use super::absent::Placeholders;
use super::caller::Caller;
use super::command_rules::CommandRules;
use super::guard_hooks::GuardHook;
use super::makers::Run;
use super::reseal::Reseal;
use super::steps::Start;
use crate::plan::SecondWall;

/// High, so that it displaces nothing, and fixed, so that failed execs leave one. The first that the limit allows is used.
const RULESET_NUMBERS: [RawFd; 3] = [1000, 250, 30];

const NOT_INSIDE: &str = "it could not be put inside the second wall";

/// The agent's own start comes first.
const HEAD_START: std::time::Duration = std::time::Duration::from_millis(20);

pub struct Commands {
    watch: &'static Watch,
    wall: &'static SecondWall,
    /// The arguments that the shim gave the agent. A launcher such as `node codex.js` passes them on.
    agents_args: OnceLock<Vec<String>>,
    /// The gate and the operator's hooks and MCP servers, each as a program and its arguments. Read on first need.
    helpers: OnceLock<Vec<Vec<String>>>,
    rules: Mutex<Option<CommandRules>>,
    /// Set at the first command, if there are seals.
    reseal: Mutex<Option<Reseal>>,
    last_told: Mutex<Option<String>>,
}

impl Commands {
    pub fn new(watch: &'static Watch, wall: &'static SecondWall) -> Self {
        let (agents_args, helpers, rules, reseal, last_told) = Default::default();
        Self { watch, wall, agents_args, helpers, rules, reseal, last_told }
    }

    /// What a program becomes that the agent's own process starts.
    pub fn role_of(&'static self, caller: &Caller, command: &Command) -> Role {
        if caller.call.thread == self.watch.agent {
            if self.agents_args.set(command.args.clone()).is_ok() && self.watch.launch.plan.kernel.has_seals()
            {
                // A large worktree takes a while, and the agent does too before its first command.
                let _ = std::thread::Builder::new().spawn(|| {
                    std::thread::sleep(HEAD_START);
                    locked(&self.reseal).get_or_insert_with(|| Reseal::new(self.watch));
                });
            }
            Role::Agent
        } else if (self.is_operators(command) || self.is_upkeep(caller, command))
            && !self.is_models(caller)
            && !self.watch.own_copies.planted_variables().has_gap
        {
            Role::Helper
        } else if self.passes_launch_on(command) && !self.is_gate(command) {
            Role::Agent
        } else {
            Role::Command
        }
    }

    /// Where a launcher has made one line of the arguments, the gate in it tells. The model could copy that.
    fn passes_launch_on(&self, command: &Command) -> bool {
        let Some(ours) = self.agents_args.get() else { return false };
        let (name, is_early) =
            (self.wall.agent.name(), !self.watch.recorder.model_has_acted.load(Ordering::Relaxed));
        // Such an agent's arguments can be as plain as `-c`, which every shell gets too.
        if self.wall.agent.profile().has_plugin() {
            let script = command.args.first().filter(|_| command.args.len() == ours.len() + 1);
            let plugin = self.watch.launch.dir.plugin(name);
            let is_named = command.names.iter().any(|it| it.trim_start_matches('.').starts_with(name))
                || ours.iter().any(|it| plugin == Path::new(it));
            return is_early && is_named && command.args[usize::from(script.is_some())..] == **ours;
        }
        let gate = self.watch.launch.dir.gate_command(name);
        !ours.is_empty() && command.args.windows(ours.len()).any(|args| args == ours)
            || is_early && command.args.iter().any(|arg| arg.contains(&gate))
    }

    /// These come from settings that no session can change.
    fn is_operators(&self, command: &Command) -> bool {
        let (launch, agent) = (self.watch.launch, self.wall.agent);
        let gate = launch.dir.gate_command(agent.name());
        let lines = || launch.plan.needs.own_commands.iter().chain([&gate]);
        let helpers = self.helpers.get_or_init(|| {
            let servers = agent.mcp_servers(&launch.plan.invocation()).into_iter();
            let servers = servers.filter_map(|it| Some([vec![it.command?], it.args].concat()));
            servers.chain(lines().filter_map(|line| shlex::split(line))).collect()
        });
        lines().any(|line| is_in_shell(command, line))
            || helpers.iter().any(|words| is_called(command, words))
    }

    /// The line of the hook that this is, if one that may block a tool call.
    fn guard_hook(&self, command: &Command) -> Option<&'static str> {
        let is_it = |line: &&String| {
            is_in_shell(command, line) || shlex::split(line).is_some_and(|words| is_called(command, &words))
        };
        self.watch.launch.plan.needs.guard_hooks.iter().find(is_it).map(String::as_str)
    }

    fn is_gate(&self, command: &Command) -> bool {
        let gate = self.watch.launch.dir.gate_command(self.wall.agent.name());
        is_in_shell(command, &gate) || shlex::split(&gate).is_some_and(|words| is_called(command, &words))
    }

    /// Whether it is one of the agent's own looks at the project, before the model's first call.
    fn only_reads(&self, command: &Command) -> bool {
        let is_reader = |name: &String| name == "git" || self.wall.agent.profile().helpers.contains(name);
        command.names.iter().any(is_reader) && !self.watch.recorder.model_has_acted.load(Ordering::Relaxed)
    }

    /// The model can ask for the very line that a hook runs.
    pub fn is_models(&self, caller: &Caller) -> bool {
        let Some(mark) = &self.wall.agent.profile().second_wall.command_variable else { return false };
        caller.variables().map_or(true, |all| all.iter().any(|it| it.split('=').next() == Some(mark)))
    }

    /// The agent fetches plugins with git, in folders that no command can have prepared.
    fn is_upkeep(&self, caller: &Caller, command: &Command) -> bool {
        if !command.names.first().is_some_and(|name| name == "git" || name == "npm") {
            return false;
        }
        let args = || command.args.iter().map(String::as_str);
        let named = match args().take_while(|arg| *arg != "--").any(|arg| arg == "clone") {
            true => args().next_back(),
            false => args().skip_while(|arg| !["-C", "--prefix"].contains(arg)).nth(1),
        };
        caller.absolute(libc::AT_FDCWD, Path::new(named.unwrap_or("."))).is_ok_and(|dir| {
            let dir = real(&dir);
            self.watch.launch.plan.is_maintained(&dir)
                && !self.wall.writable.iter().any(|it| dir.starts_with(it))
        })
    }

    /// Answers the call. It waits for the caller, so it needs a thread of its own.
    pub fn start(
        &'static self,
        caller: &Caller,
        role: Role,
        command: Command,
        is_look: bool,
        variables: Vec<Vec<u8>>,
    ) {
        if role == Role::Command || !self.is_gate(&command) {
            let start = Start {
                needs_no_snapshot: self.only_reads(&command),
                is_look: is_look && role == Role::Command,
            };
            self.watch.before_a_start(caller.call.thread, role, start);
        }
        let Some(line) = self.guard_hook(&command) else {
            return self.enter(caller, role, &command, &variables, None);
        };
        let own = caller.clone();
        let follow = move || {
            let mut hook = GuardHook::new(self.watch, line, own.stderr().ok());
            self.enter(&own, role, &command, &variables, Some(&mut hook));
        };
        if std::thread::Builder::new().spawn(follow).is_err() {
            caller.answer(Answer::Fail(Errno::AGAIN));
        }
    }

    /// For a command under seals, this returns when that has ended.
    fn enter(
        &self,
        caller: &Caller,
        role: Role,
        command: &Command,
        variables: &[Vec<u8>],
        observer: Option<&mut dyn Observer>,
    ) {
        let (id, is_command) = (self.watch.launch.id, role == Role::Command);
        let planted = (!is_command).then(|| self.watch.own_copies.planted_variables());
        let prepare = || -> Result<_> {
            let sealed = is_command.then(|| self.renew_seals(caller, command)).transpose()?.flatten();
            let ruleset = is_command.then(|| self.hand_over_rules(caller)).transpose()?;
            let tracee = Tracee::seize(caller.call.thread);
            Ok((
                tracee.context("it cannot be traced; run the agent without a debugger or strace")?,
                ruleset,
                sealed,
            ))
        };
        let prepared = self.check_gate().and_then(|()| prepare().context(NOT_INSIDE));
        let (tracee, ruleset, sealed) = match prepared {
            Ok(prepared) => prepared,
            Err(error) => {
                self.tell(caller.stderr().ok(), &error);
                return caller.answer(Answer::Fail(Errno::PERM));
            }
        };
        caller.answer(Answer::Continue);
        let mut process = None;
        let work = |tracee: &mut Tracee| {
            ruleset.iter().try_for_each(|ruleset| tracee.restrict(*ruleset))?;
            let is_withheld = |name: &[u8]| match &planted {
                None => self.wall.withheld.iter().any(|it| it.as_bytes() == name),
                Some(planted) => planted.names.contains(&*String::from_utf8_lossy(name)),
            };
            tracee.edit_variables(is_withheld, variables)?;
            process = pidfd_open(tracee.pid(), PidfdFlags::empty()).ok();
            id.assign(tracee.pid(), role)
        };
        match tracee.at_exec(work, observer) {
            Err(error) if error.raw_os_error() != Some(libc::ESRCH) => {
                self.tell(None, &anyhow::Error::from(error).context(NOT_INSIDE));
            }
            _ => {}
        }
        if let Some((run, _placeholders)) = sealed {
            process.iter().for_each(|process| _ = is_ready(process, PollFlags::IN, None));
            let _ = run.ended.set(SystemTime::now());
        }
    }

    /// Once the hook has been called, it is known to work.
    fn check_gate(&self) -> Result<()> {
        match self.watch.recorder.model_has_acted.load(Ordering::Relaxed) {
            true => Ok(()),
            false => self.wall.agent.check_fetched(&self.watch.launch.plan.dirs),
        }
    }

    fn renew_seals(&self, caller: &Caller, command: &Command) -> Result<Option<(Arc<Run>, Placeholders)>> {
        let plan = &self.watch.launch.plan;
        if !plan.kernel.has_seals() {
            return Ok(None);
        }
        let mut reseal = locked(&self.reseal);
        let reseal = reseal.get_or_insert_with(|| Reseal::new(self.watch));
        reseal.before_command(caller)?;
        let run = reseal.makers.begin(&command.args, caller.absolute(libc::AT_FDCWD, Path::new(""))?);
        Ok(Some((run, Placeholders::make(self.watch.launch, caller)?)))
    }

    fn hand_over_rules(&self, caller: &Caller) -> Result<RawFd> {
        let plan = &self.watch.launch.plan;
        let ruleset = match &mut *locked(&self.rules) {
            Some(rules) => rules.current()?,
            none => {
                none.insert(CommandRules::new(plan, self.wall, caller.resolve(Path::new("/"))?)?).current()?
            }
        };
        let number =
            RULESET_NUMBERS.into_iter().find(|number| caller.hand_over(ruleset.as_fd(), *number).is_ok());
        Ok(number.ok_or(io::Error::from(Errno::MFILE))?)
    }

    fn tell(&self, stderr: Option<OwnedFd>, error: &anyhow::Error) {
        let text = format!("a command was stopped: {error:#}");
        let _ = stderr.map(|stderr| rustix::io::write(stderr, format!("agent-shim: {text}\n").as_bytes()));
        if locked(&self.last_told).replace(text.clone()).is_none_or(|last| last != text) {
            self.watch.recorder.notice(text);
        }
    }
}

fn is_called(command: &Command, words: &[String]) -> bool {
    let name = words.first().and_then(|program| Path::new(program).file_name()?.to_str());
    name.is_some_and(|name| command.names.iter().any(|it| it == name)) && words[1..] == command.args
}

fn is_in_shell(command: &Command, line: &str) -> bool {
    matches!(&command.args[..], [flag, script] if ["-c", "-lc"].contains(&&**flag) && script == line)
}
