//! What the code for one agent is asked, and what it answers.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::git::Repo;
use agent_shim_fs::settings as config;
use agent_shim_policy::{AgentRule, Origin, Policy};
use anyhow::{Context, Result};
use serde_json::Value;

use crate::endpoint::endpoint;
use crate::profile::{self, Anchors, Profile};
use crate::real;

/// The launch calls the methods up to `actions` in the order in which they stand. Their errors refuse it.
pub trait Adapter: Sync {
    /// That of its profile.
    fn name(&self) -> &'static str;

    fn profile(&self) -> &'static Profile {
        profile::named(self.name())
    }

    /// Reads the command line, before any policy is known.
    fn request(&self, call: &Call) -> Result<Request>;

    /// What the wall must grant and guard. It changes nothing, since `explain` calls it too,
    /// and so does the launch of another agent that may start this one, with an empty call.
    fn needs(&self, invocation: &Invocation) -> Result<Needs>;

    /// What its own sandbox would have enforced and granted. A setting that no session can honour is an error.
    fn rules(&self, _invocation: &Invocation) -> Result<Vec<AgentRule>> {
        Ok(Vec::new())
    }

    /// The program to exec. `configured` is the policy's `real`.
    fn real_program(&self, _call: &Call, dirs: &Dirs, configured: Option<&Path>) -> Result<PathBuf> {
        real::find(self.name(), dirs, configured, || None)
    }

    /// Readies the agent's state folder, outside the wall, just before a launch that grants it.
    fn prepare(&self, _invocation: &Invocation) -> Result<()> {
        Ok(())
    }

    /// If it calls the gate through a plugin, the text to put at [`SessionInfo::plugin`].
    fn plugin(&self, _gate: &str, _briefing: &str) -> String {
        String::new()
    }

    /// The real program's arguments and variables. It runs inside the wall, just before the exec.
    fn start(&self, invocation: &Invocation, session: &SessionInfo) -> Result<Start>;

    /// If a client can change the agent's settings through stdin, what each line has to pass.
    fn input_filter(&self, _call: &Call) -> Option<InputFilter> {
        None
    }

    /// Fails if managed settings that it has fetched since the launch drop the gate.
    fn check_fetched(&self, _dirs: &Dirs) -> Result<()> {
        Ok(())
    }

    /// What a tool call is about to do, from the input of the agent's hook.
    fn actions(&self, _hook_input: &Value) -> Result<Vec<Action>> {
        Ok(Vec::new())
    }

    /// The hook's output that runs this call with no question.
    fn approval(&self, _hook_input: &Value) -> Option<Value> {
        None
    }

    /// The setting by which the agent itself keeps a variable from its commands.
    fn withholds(&self, _invocation: &Invocation, _name: &str) -> Option<Origin> {
        None
    }

    /// The MCP servers in the operator's own config.
    fn mcp_servers(&self, _invocation: &Invocation) -> Vec<McpServer> {
        Vec::new()
    }

    /// How `doctor` gets the agent to list its hooks.
    fn hook_query(&self) -> HookQuery {
        HookQuery { args: &[], input: "", lists_gate: |_| None }
    }

    /// The version that its installer would have linked where the shim is, if `NAME-real` does not follow.
    fn successor(&self, _dirs: &Dirs) -> Option<PathBuf> {
        None
    }

    /// Undoes what [`Adapter::prepare`] did to the agent's state, for `uninstall`.
    fn restore(&self, _dirs: &Dirs) -> Result<()> {
        Ok(())
    }
}

/// Returns what the agent gets in place of a line, if not that.
pub type InputFilter = fn(&[u8]) -> Option<Vec<u8>>;

/// How the shim was called.
#[derive(Debug, Clone, Default)]
pub struct Call {
    pub argv0: OsString,
    pub args: Vec<OsString>,
    pub cwd: PathBuf,
}

#[derive(Debug, Clone, Default)]
pub struct Request {
    pub purpose: Purpose,
    /// Where the agent was told to work, if not in the current folder.
    pub dir: Option<PathBuf>,
    /// Paths that flags ask to write, each with its flag. The launch is refused unless the plan grants them.
    pub writes: Vec<(String, PathBuf)>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Work,
    /// Login, update or config: the worktree is read-only, and [`Needs`] grants what the subcommand changes.
    Upkeep,
    /// The agent runs its own program as a tool. Inside a session that goes straight to the real program.
    Helper,
}

#[derive(Clone, Copy)]
pub struct Invocation<'a> {
    pub call: &'a Call,
    pub request: &'a Request,
    pub dirs: &'a Dirs,
    pub repo: &'a Repo,
    pub policy: &'a Policy,
}

impl Invocation<'_> {
    pub fn anchors(&self) -> Anchors<'_> {
        Anchors { home: &self.dirs.home, repo: self.repo, cwd: &self.call.cwd }
    }

    pub fn program_of(&self, agent: &dyn Adapter) -> Result<PathBuf> {
        agent.real_program(self.call, self.dirs, self.policy.real.as_deref())
    }

    /// Asks about an agent that this launch does not start, and so has no command line.
    pub fn for_other<T>(self, policy: &Policy, ask: impl FnOnce(&Invocation) -> T) -> T {
        let call = Call { cwd: self.call.cwd.clone(), ..Call::default() };
        ask(&Invocation { call: &call, request: &Request::default(), policy, ..self })
    }
}

/// What its profile and the operator's settings add up to. Paths are absolute and need not exist.
#[derive(Debug, Clone, Default)]
pub struct Needs {
    /// The agent's own state.
    pub writable: Vec<PathBuf>,
    /// Files that flags tell it to write its answer to, each with its flag.
    pub outputs: Vec<(String, PathBuf)>,
    pub protected: Vec<PathBuf>,
    pub watched: Vec<PathBuf>,
    pub throwaway: Vec<PathBuf>,
    pub copied: Vec<PathBuf>,
    pub credential_variables: Vec<String>,
    /// Why the worktree is read-only, if it is.
    pub read_only: Option<String>,
    /// Whether the agent's own sandbox would have kept its commands off the network.
    pub network_sandboxed: bool,
    /// Whether it would have kept them from writing in /tmp.
    pub closes_tmp: bool,
    /// Its maker's model and login hosts, written as in `network.allow`.
    pub hosts: Vec<String>,
    /// The hosts of the URLs in the operator's config and environment. Their names may be private ones.
    pub endpoints: Vec<String>,
    /// The variables that the operator's config sets for it, which may name a proxy.
    pub variables: BTreeMap<String, String>,
    /// The project's files whose `env` it takes up while it runs, and passes to all that it starts.
    pub reloaded: Vec<PathBuf>,
    /// What the operator's own settings run as hooks, status line, `notify` or key helpers. A line for a shell
    /// is verbatim, and a program with a list of arguments is quoted as one line.
    pub own_commands: Vec<String>,
    /// The hooks that run before a tool call and may block it, a project's too, in the same form.
    pub guard_hooks: Vec<String>,
    /// Where its own process keeps its cache, since commands can write the usual one.
    pub own_cache: Option<PathBuf>,
    /// The open editors' addresses, if an editor's extension works with it. It deletes the lock file of one that it
    /// cannot signal.
    pub editors: Option<Vec<String>>,
    /// Whether it asks the operator even before a command that only reads, which the gate then approves.
    pub asks_before_reading: bool,
    /// Scripts, by name, that go on PATH in place of programs that cannot work inside the walls.
    pub stand_ins: &'static [(&'static str, &'static str)],
}

impl Needs {
    /// What follows from the profile alone. `variables` are those of the operator's config.
    pub(crate) fn of(
        profile: &Profile,
        invocation: &Invocation,
        variables: BTreeMap<String, String>,
    ) -> Self {
        let is_upkeep = invocation.request.purpose == Purpose::Upkeep;
        let at_work =
            |entries| if is_upkeep { Vec::new() } else { profile.paths(entries, invocation.anchors()) };
        let url = |name: &String| variables.get(name).cloned().or_else(|| std::env::var(name).ok());
        Self {
            writable: profile.state_dirs(&invocation.dirs.home),
            protected: at_work(&profile.protected),
            watched: at_work(&profile.watched),
            throwaway: at_work(&profile.throwaway),
            copied: at_work(&profile.copied),
            credential_variables: profile.credential_variables.clone(),
            hosts: profile
                .hosts
                .iter()
                .chain(profile.upkeep_hosts.iter().filter(|_| is_upkeep))
                .cloned()
                .collect(),
            endpoints: profile.url_variables.iter().filter_map(|name| endpoint(&url(name)?)).collect(),
            variables,
            ..Self::default()
        }
    }
}

/// The session that the agent starts in.
#[derive(Debug, Clone)]
pub struct SessionInfo {
    /// The hook, as one shell command line.
    pub gate: String,
    /// A file that no process of the session can change.
    pub plugin: PathBuf,
    /// A few lines for the model on its scope, what is hidden and how to ask for more.
    pub briefing: String,
    /// The session's private temporary folder.
    pub tmp: PathBuf,
    /// They lead to the network wall's proxy, and must outrank whatever the agent's config sets.
    pub proxy_variables: Vec<(&'static str, String)>,
    /// The other variables that the session's programs depend on.
    pub variable_names: Vec<&'static str>,
    /// Variables that the agent keeps and its commands must not get.
    pub withheld: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Start {
    pub args: Vec<OsString>,
    /// Variables to set, or with `None` to remove.
    pub environment: Vec<(OsString, Option<OsString>)>,
}

/// Paths are absolute.
#[derive(Debug, Clone)]
pub enum Action {
    Shell {
        line: String,
        cwd: PathBuf,
    },
    Read(PathBuf),
    Write(PathBuf),
    /// The agent's own sandbox would not have held the call: the operator is being asked, or has a rule for it.
    Escalation,
    /// The same, where the operator is being asked about this shell line and no rule of theirs calls for that.
    Question(String),
}

pub struct HookQuery {
    pub args: &'static [&'static str],
    /// Lines of JSON for its stdin.
    pub input: &'static str,
    /// Whether a line of its output shows the gate as active; `None` if that line is not the listing.
    pub lists_gate: fn(&Value) -> Option<bool>,
}

/// Whether a hook's command, as an agent shows it, is `agent-shim gate`.
pub fn is_gate(command: &Value) -> bool {
    command.as_str().is_some_and(|command| command.contains(real::LAUNCHER) && command.contains(" gate"))
}

#[derive(Debug, Clone)]
pub struct McpServer {
    pub name: String,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub url: Option<String>,
    /// The variables that it takes from the agent's environment.
    pub variables: Vec<String>,
}

impl McpServer {
    /// Its host and port, if it is reached by a URL.
    pub fn endpoint(&self) -> Option<String> {
        endpoint(self.url.as_ref()?)
    }

    pub(crate) fn new<'a>(name: &str, entry: &Value, variables: impl Iterator<Item = &'a str>) -> Self {
        let text = |key: &str| entry[key].as_str().map(str::to_owned);
        let variables = variables.map(str::to_owned).collect();
        let args = config::strings(&entry["args"]).map(str::to_owned).collect();
        Self { name: name.to_owned(), command: text("command"), args, url: text("url"), variables }
    }
}

/// Landlock can grant only a folder that exists.
pub fn make_dirs(directories: &[PathBuf]) -> Result<()> {
    directories.iter().try_for_each(|dir| {
        let made = agent_shim_fs::files::make_private(dir);
        made.with_context(|| format!("cannot create {}", dir.display()))
    })
}
