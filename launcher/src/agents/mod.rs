//! What is particular to each agent. A third agent is one more module in [`ALL`], with its names in
//! the baseline policy, the probe's table and the page's filter.

mod claude;
mod codex;
mod config;
mod flags;
mod hook;
mod output;
pub mod real;
mod scripts;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use agent_shim_policy::{Policy, RunMode};
use anyhow::{Context, Result};
use serde_json::Value;

use crate::dirs::Dirs;
use crate::git::Repo;

pub const ALL: &[&dyn Agent] = &[&claude::Claude, &codex::Codex];

pub fn named(name: &str) -> Option<&'static dyn Agent> {
    ALL.iter().copied().find(|agent| agent.name() == name)
}

/// The part of a file that governs later sessions, or `None` if all of it does. An empty part
/// counts as an absent file.
pub fn governing_part(path: &Path, content: &[u8]) -> Option<Vec<u8>> {
    let part = ALL.iter().find_map(|agent| agent.governing_part(path, content))?;
    // One value a line, so that a diff of it shows only what changed.
    Some(if config::is_empty(&part) { Vec::new() } else { format!("{part:#}\n").into_bytes() })
}

/// Whether a change is what an agent saves for "don't ask again". `before` is empty for a new file.
pub fn only_grants_permissions(path: &Path, before: &[u8], after: &[u8]) -> bool {
    ALL.iter().any(|agent| agent.only_grants_permissions(path, before, after))
}

/// Whether a line of git's `info/exclude` is one that an agent adds for its own state.
pub fn excludes_own_state(line: &[u8]) -> bool {
    ALL.iter().any(|agent| agent.excludes_own_state(line))
}

/// The launch calls the methods up to `actions` in the order in which they stand. Their errors refuse it.
pub trait Agent: Sync {
    /// The name of the shim, and the key under `agents` in a policy.
    fn name(&self) -> &'static str;

    fn default_run(&self) -> RunMode;

    /// Reads the command line, before any policy is known.
    fn request(&self, call: &Call) -> Result<Request>;

    /// What the wall must grant and guard. It changes nothing, since `explain` calls it too,
    /// and so does the launch of another agent that may start this one, with an empty call.
    fn needs(&self, setting: &Setting) -> Result<Needs>;

    /// The files that can hold its login or its MCP servers' tokens, which sessions of other agents cannot read.
    fn credential_files(&self, dirs: &Dirs) -> Vec<PathBuf>;

    /// The program to exec. `configured` is the policy's `real`.
    fn real_program(&self, call: &Call, dirs: &Dirs, configured: Option<&Path>) -> Result<PathBuf>;

    /// Readies the agent's state folder, outside the wall, just before a launch that grants it.
    fn prepare(&self, setting: &Setting) -> Result<()>;

    /// The real program's arguments and variables. It runs inside the wall, just before the exec.
    fn start(&self, setting: &Setting, session: &Session) -> Result<Start>;

    /// What a tool call is about to do, from the input of the agent's hook.
    fn actions(&self, hook_input: &Value) -> Result<Vec<Action>>;

    /// See [`governing_part`].
    fn governing_part(&self, path: &Path, content: &[u8]) -> Option<Value>;

    /// See [`only_grants_permissions`].
    fn only_grants_permissions(&self, path: &Path, before: &[u8], after: &[u8]) -> bool;

    /// See [`excludes_own_state`].
    fn excludes_own_state(&self, _line: &[u8]) -> bool {
        false
    }

    /// The MCP servers in the operator's own config.
    fn mcp_servers(&self, setting: &Setting) -> Vec<McpServer>;

    /// How `doctor` gets the agent to list its hooks.
    fn hook_query(&self) -> HookQuery;

    /// The version that its installer would have linked where the shim is, if `NAME-real` does not follow.
    fn successor(&self, _dirs: &Dirs) -> Option<PathBuf> {
        None
    }

    /// Undoes what [`Agent::prepare`] did to the agent's state, for `uninstall`.
    fn restore(&self, _dirs: &Dirs) -> Result<()> {
        Ok(())
    }
}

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
    pub folder: Option<PathBuf>,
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
pub struct Setting<'a> {
    pub call: &'a Call,
    pub request: &'a Request,
    pub dirs: &'a Dirs,
    pub repo: &'a Repo,
    pub policy: &'a Policy,
}

impl Setting<'_> {
    pub fn program_of(&self, agent: &dyn Agent) -> Result<PathBuf> {
        agent.real_program(self.call, self.dirs, self.policy.real.as_deref())
    }

    /// Asks about an agent that this launch does not start, and so has no command line.
    pub fn for_other<T>(self, policy: &Policy, ask: impl FnOnce(&Setting) -> T) -> T {
        let call = Call { cwd: self.call.cwd.clone(), ..Call::default() };
        ask(&Setting { call: &call, request: &Request::default(), policy, ..self })
    }
}

/// Paths are absolute and need not exist.
#[derive(Debug, Clone, Default)]
pub struct Needs {
    /// The agent's own state.
    pub writable: Vec<PathBuf>,
    /// Files and folders that govern the agent: read-only under seals, and swept.
    pub protected: Vec<PathBuf>,
    /// Files that govern the agent but that it must be able to rewrite: swept only.
    pub watched: Vec<PathBuf>,
    /// Folders that the session sees empty and may write; the writes end with it. Needs seals.
    pub throwaway: Vec<PathBuf>,
    /// Folders that the session may change in a copy, which ends with it. Needs seals.
    pub copied: Vec<PathBuf>,
    /// The agent's credential variables, which it keeps although the baseline removes them.
    pub credential_variables: Vec<String>,
    /// Why the worktree is read-only, if it is.
    pub read_only: Option<String>,
    /// Whether the agent's own sandbox would have kept its commands off the network.
    pub network_sandboxed: bool,
    /// Its maker's model and login hosts, and what its own sandbox allowed, written as in `network.allow`.
    pub hosts: Vec<String>,
    /// Hosts that it calls at every start and does without. They are refused and logged, but not summed up.
    pub idle_hosts: &'static [&'static str],
    /// The hosts of the URLs in the operator's config and environment. Their names may be private ones.
    pub endpoints: Vec<String>,
    /// Hosts that it tries by itself as it starts, and can do without.
    pub optional_hosts: &'static [&'static str],
    /// The variables that the operator's config sets for it, which may name a proxy.
    pub variables: BTreeMap<String, String>,
}

/// The session that the agent starts in.
#[derive(Debug, Clone)]
pub struct Session {
    /// The hook, as one shell command line.
    pub gate: String,
    /// A few lines for the model on its scope, what is hidden and how to ask for more.
    pub briefing: String,
    /// The session's private temporary folder.
    pub tmp: PathBuf,
    /// They lead to the network wall's proxy, and must outrank whatever the agent's config sets.
    pub proxy_variables: Vec<(&'static str, String)>,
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
    Shell { line: String, cwd: PathBuf },
    Read(PathBuf),
    Write(PathBuf),
}

pub struct HookQuery {
    pub args: &'static [&'static str],
    /// Lines of JSON for its stdin.
    pub input: &'static str,
    /// Whether a line of its output shows the gate as active; `None` if that line is not the listing.
    pub lists_gate: fn(&Value) -> Option<bool>,
}

/// Whether a hook's command, as an agent shows it, is `agent-shim gate`.
fn is_gate(command: &Value) -> bool {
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
        config::endpoint(self.url.as_ref()?)
    }

    fn new<'a>(name: &str, entry: &Value, variables: impl Iterator<Item = &'a str>) -> Self {
        let text = |key: &str| entry[key].as_str().map(str::to_owned);
        let variables = variables.map(str::to_owned).collect();
        let args = config::strings(&entry["args"]).map(str::to_owned).collect();
        Self { name: name.to_owned(), command: text("command"), args, url: text("url"), variables }
    }
}

/// Settings can hold tokens too. Ones that link into a repository of dotfiles do not, and hiding a
/// tracked file would corrupt commits there.
fn unless_linked(settings: PathBuf) -> Option<PathBuf> {
    crate::paths::through_links(&settings).is_none().then_some(settings)
}

/// The state folder that a variable names. Both agents take a relative one too.
fn folder_in(variable: &str) -> Option<PathBuf> {
    std::path::absolute(std::env::var_os(variable)?).ok()
}

/// Landlock can grant only a folder that exists.
fn make_folders(folders: &[PathBuf]) -> Result<()> {
    folders.iter().try_for_each(|folder| {
        let made = crate::files::make_private(folder);
        made.with_context(|| format!("cannot create {}", folder.display()))
    })
}
