//! The plan: what one launch will enforce, as a plain value.

mod briefing;
pub mod caches;
mod checkouts;
pub mod doubts;
mod environment;

mod grants;
mod guards;
mod holds;
mod hook_logs;
mod layout;
mod logins;
mod machine;
mod others;
pub(crate) mod own_rules;
mod places;
mod second_wall;
mod sources;
pub mod tmp;

use std::path::{Path, PathBuf};

use agent_shim_agents::{Agent, Call, Invocation, McpServer, Needs, Purpose, Request};
use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::files::{is_compiled, is_program};
use agent_shim_fs::git::Repo;
use agent_shim_fs::{dirs, disk, links};
use agent_shim_policy::{
    Document, Grant, Guard, HostRules, Judge, Layers, Limits, NetworkMode, Policy, RunMode, Scope,
};
use agent_shim_sweep as sweep;
use agent_shim_sweep::{self, Depth, Extent};
use agent_shim_sys::kernel::Kernel;
use anyhow::{Result, ensure};
pub use holds::without_a_hook;
pub use layout::Files;
pub use logins::{GIT_VARIABLE, SettingsFile};
pub use machine::{machine_alone, overruled};
pub use others::ChildAgent;
pub use places::resolve_grant;
pub use second_wall::{COPIES, SecondWall};
pub use sources::{
    agent_names, find_repo, merge, policy_anywhere, policy_file, read_layers, read_scopes, with_context,
};

/// The agent's name for a command that `agent-shim run` starts.
pub const RUN: &str = "run";

/// Names the file for the report.
pub const REPORT_VARIABLE: &str = "AGENT_SHIM_REPORT";

/// What the operator asked for.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// `None` for `agent-shim run`.
    pub agent: Option<Agent>,
    pub call: Call,
    pub policy_file: Option<PathBuf>,
    pub scope_file: Option<PathBuf>,
    /// Only a shim that stays can write a report and set the exit code.
    pub wants_report: bool,
}

impl Options {
    /// For a question about a launch here, which has no command line.
    pub fn at(cwd: PathBuf, agent: Option<Agent>) -> Self {
        Self { agent, call: Call { cwd, ..Call::default() }, ..Self::default() }
    }

    /// Whether the agent tells the gate of each tool call.
    pub fn has_hook(&self) -> bool {
        self.agent.is_some_and(Agent::is_known)
    }

    pub fn agent_name(&self) -> &'static str {
        self.agent.map_or(RUN, |agent| agent.name())
    }
}

#[derive(Debug, Clone)]
pub struct Plan {
    pub options: Options,
    pub request: Request,
    pub dirs: Dirs,
    pub kernel: Kernel,
    pub repo: Repo,
    pub policy_file: PathBuf,
    /// As they were at launch.
    layers: Layers,
    pub policy: Policy,
    pub judge: Judge,
    pub run: RunMode,
    pub needs: Needs,
    /// What to exec. Only a launch needs there to be one.
    pub program: Result<PathBuf, String>,
    /// The agents that this one may start.
    pub children: Vec<ChildAgent>,

    pub network: NetworkMode,
    pub files: Files,
    pub second_wall: Option<SecondWall>,
    /// What the agent's own rules and the machine's full paths guard in the worktree. It is sealed even if git tracks it.
    pub sealed: Vec<(Guard, PathBuf)>,
    /// What the operator is told at launch, a line each.
    pub notices: Vec<String>,
}

impl Plan {
    pub fn make(options: Options, dirs: Dirs, kernel: Kernel) -> Result<Self> {
        Self::with_grants(options, dirs, kernel, None)
    }

    /// `grants`, if given, stands in for the saved file.
    pub fn with_grants(
        options: Options,
        dirs: Dirs,
        kernel: Kernel,
        grants: Option<Document>,
    ) -> Result<Self> {
        let request =
            options.agent.map(|agent| agent.request(&options.call)).transpose()?.unwrap_or_default();
        let repo = find_repo(&options.call, &request, &dirs)?;
        let policy_file = options
            .policy_file
            .as_ref()
            .map_or_else(|| policy_file(&dirs), |file| options.call.cwd.join(file));
        let mut layers = read_layers(&policy_file, &dirs, &repo.worktree)?;
        layers.grants = grants.or(layers.grants);
        let merge = |agent: &str| merge(&layers, &dirs, &repo, agent);
        let policy = merge(options.agent_name())?;
        let mut scopes = read_scopes(&options, &dirs, &repo)?;

        let invocation =
            Invocation { call: &options.call, request: &request, dirs: &dirs, repo: &repo, policy: &policy };
        let needs = options.agent.map(|agent| agent.needs(&invocation)).transpose()?.unwrap_or_default();
        for scope in &mut scopes {
            let outputs = needs.outputs.iter().map(|(_, file)| file);
            let asked = needs.writable.iter().chain(outputs).cloned().chain(redirections());
            asked
                .filter(|path| path.starts_with(&repo.worktree) && *path != repo.worktree)
                .for_each(|path| scope.include(&path));
        }
        let (children, others) = others::sort(options.agent_name(), invocation, merge)?;
        let agents = options.agent.into_iter().chain(children.iter().map(|child| child.agent));
        let exemptions = agents.flat_map(|agent| agent.profile().exemptions(invocation.anchors())).collect();
        let own_rules = own_rules::read(options.agent, &children, invocation)?;
        let program = match options.agent {
            Some(agent) => invocation.program_of(&*agent),
            None => command_to_run(&options.call),
        };

        let sandboxed = if needs.network_sandboxed { NetworkMode::Allowlist } else { NetworkMode::Open };
        let wanted =
            options.agent.map_or(RunMode::Supervise, |agent| policy.run.unwrap_or(agent.profile().run));
        let mut plan = Self {
            run: if kernel.only_ancestors_inspect || options.wants_report {
                RunMode::Supervise
            } else {
                wanted
            },
            network: policy.network_mode.unwrap_or(sandboxed),
            program: program.map_err(|error| format!("{error:#}")),
            judge: Judge::default(),
            sealed: Vec::new(),
            files: Files::default(),
            second_wall: None,
            notices: Vec::new(),
            options,
            request,
            dirs,
            kernel,
            repo,
            policy_file,
            layers,
            policy,
            needs,
            children,
        };
        plan.open_granted_instructions();
        plan.adopt(own_rules)?;
        plan.judge = Judge::new(&plan.policy, &plan.repo.worktree, plan.repo.common_dir.as_deref());
        (plan.judge.scopes, plan.judge.exemptions) = (scopes, exemptions);
        plan.judge.read_only = plan.needs.read_only.clone();
        plan.add_mcp_endpoints();
        plan.lay_out_files(others)?;
        plan.seal_tracked()?;
        plan.check_requested_writes()?;
        plan.add_notices();
        Ok(plan)
    }

    pub fn invocation(&self) -> Invocation<'_> {
        Invocation {
            call: &self.options.call,
            request: &self.request,
            dirs: &self.dirs,
            repo: &self.repo,
            policy: &self.policy,
        }
    }

    /// The needs of the agent and of those that it may start.
    pub fn all_needs(&self) -> impl Iterator<Item = &Needs> {
        [&self.needs].into_iter().chain(self.children.iter().map(|child| &child.needs))
    }

    /// The nearest scope, which is the one that operators and the model are shown.
    pub fn scope(&self) -> Option<&Scope> {
        self.judge.scopes.first()
    }

    pub fn limits(&self) -> Limits {
        self.judge.scopes.iter().fold(self.policy.limits, |limits, scope| limits.lowered_by(scope.limits))
    }

    pub fn host_rules(&self) -> HostRules {
        let (hosts, endpoints) =
            (self.all_needs().map(|it| &it.hosts), self.all_needs().map(|it| &it.endpoints));
        // Without the second wall a command could name an editor, and reach its port in the next session.
        let editors = self.needs.editors.iter().filter(|_| self.second_wall.is_some());
        let endpoints = endpoints.chain(editors).flatten().filter(|host| self.policy.admits_host(host));
        HostRules::new(&self.policy.allowed_hosts, hosts.flatten(), endpoints)
    }

    /// Those of [`Self::host_rules`] without the agent's way to its model and its servers.
    pub fn commands_host_rules(&self) -> HostRules {
        if self.second_wall.is_none() {
            return self.host_rules();
        }
        let children = || self.children.iter().map(|child| &child.needs);

        let (hosts, endpoints) =
            (children().flat_map(|it| &it.hosts), children().flat_map(|it| &it.endpoints));
        HostRules::new(
            &self.policy.allowed_hosts,
            hosts,
            endpoints.filter(|host| self.policy.admits_host(host)),
        )
    }

    /// Whether a governing file is one that an agent saves in the course of its work, and so has no seal.
    pub fn agent_rewrites(&self, path: &Path) -> bool {
        self.all_needs().any(|needs| needs.watched.iter().any(|own| own == path))
    }

    /// A path as users see it.
    pub fn shown<'p>(&self, path: &'p Path) -> &'p Path {
        sweep::shown(disk::bytes(&self.repo.worktree), disk::bytes(path))
    }

    pub fn is_upkeep(&self) -> bool {
        self.request.purpose == Purpose::Upkeep
    }

    pub fn has_network_wall(&self) -> bool {
        self.network == NetworkMode::Allowlist
    }

    pub fn has_tokens(&self) -> bool {
        !self.is_upkeep() && self.policy.placeholders().next().is_some()
    }

    pub fn has_proxy(&self) -> bool {
        self.has_network_wall() || self.has_tokens()
    }

    /// Whether Landlock alone cannot judge the session's connections.
    pub fn watcher_connects(&self) -> bool {
        !self.kernel.landlock_stops_sockets() || self.has_proxy()
    }

    pub fn extent<'a>(&'a self, session: &'a str) -> Extent<'a> {
        Extent {
            policy: &self.policy,
            judge: &self.judge,
            repo: &self.repo,
            depth: self.depth(),
            has_seals: self.kernel.has_seals(),
            outside: &self.files.watched,
            global: &self.files.global,
            info_exclude: None,
            state: &self.dirs.state,
            session,
        }
    }

    fn depth(&self) -> Depth {
        match self.judge.read_only {
            _ if self.is_upkeep() || !self.has_project() => Depth::Outside,
            Some(_) => Depth::Governing,
            None => Depth::Whole,
        }
    }

    /// Whether the agent starts once the governing files are on record, and the rest is recorded while it loads.
    /// An agent writes only after its hook or through a command, and both wait. A script in its place might not,
    /// nor an agent whose plugin fails to load.
    pub fn defers_snapshot(&self) -> bool {
        (self.run, self.depth()) == (RunMode::Exec, Depth::Whole)
            && self.scope().is_none()
            && self.second_wall.is_some()
            && self.options.agent.is_some_and(|agent| !agent.profile().has_plugin())
            && self.program.as_ref().is_ok_and(|program| is_compiled(program))
    }

    /// This reads the agents' config again, so it is left out where hosts do not matter.
    fn add_mcp_endpoints(&mut self) {
        if !self.has_network_wall() || self.is_upkeep() {
            return;
        }
        let invocation = self.invocation();
        let own = self.options.agent.map(|agent| agent.mcp_servers(&invocation));
        let children = self
            .children
            .iter()
            .map(|child| invocation.for_other(&child.policy, |own| child.agent.mcp_servers(own)));
        let servers: Vec<_> = own.into_iter().chain(children).flatten().collect();
        self.needs.endpoints.extend(servers.iter().filter_map(McpServer::endpoint));
    }

    fn check_requested_writes(&self) -> Result<()> {
        for (flag, file) in &self.needs.outputs {
            let place = self.judge.place_alone(file, agent_shim_policy::Facts::default());
            if let Some((_, rule)) = self.judge.rule(file, place, false).guard {
                anyhow::bail!("`{flag} {}` is guarded by {rule}; name another file", file.display());
            }
        }
        for (flag, path) in &self.request.writes {
            let path = links::real(&self.options.call.cwd.join(path));
            ensure!(
                self.judge.granted.covers(&path) || path.starts_with(&self.repo.worktree),
                "`{flag}` asks to write {shown}, which the policy does not grant; run `{allow}`, \
                 or add `filesystem: {{writable: [{shown}]}}` to {}",
                self.policy_file.display(),
                shown = path.display(),
                allow = Grant::Write { path: path.clone() }.command(),
            );
        }
        Ok(())
    }

    fn add_notices(&mut self) {
        if !self.kernel.has_seals() {
            self.notices.push(
                "seals are off, since this host denies namespaces; `agent-shim doctor` has the remedy".into(),
            );
        }
        if self.repo.has_unproven_pointer() && self.has_project() {
            self.notices.push(
                "`.git` points to a folder that does not point back, so that is not writable; \
                 run `git worktree repair`, or `agent-shim allow write` with the folder"
                    .into(),
            );
        }
        self.notices.extend(doubts::find(
            &self.policy,
            &self.policy_file,
            &self.repo.worktree,
            &self.options.call.cwd,
            &self.dirs.home,
        ));
        self.notices.extend(self.hook_notices());
        self.notices.extend(overruled(&self.layers, &self.policy));
        self.notices.extend(self.blocked_endpoints());
        let guards = |key: &str| matches!(key, "filesystem.secret" | "filesystem.protected");
        let inert = self.policy.inert.iter().filter(|(origin, _)| guards(&origin.key));
        self.notices
            .extend(inert.map(|(origin, name)| format!("{origin} guards nothing, since ${name} is not set")));
    }
}

/// The name stays as it was given, so that PATH inside the wall decides.
fn command_to_run(call: &Call) -> Result<PathBuf> {
    let name = PathBuf::from(&call.argv0);
    let directories =
        if name.components().count() > 1 { vec![call.cwd.clone()] } else { dirs::search_path() };
    let found = directories.is_empty() || directories.iter().any(|dir| is_program(&dir.join(&name)));
    ensure!(found, "`{}` is not a program here or on PATH; check its name and its run bit", name.display());
    Ok(name)
}

/// Where the caller sent stdout and stderr, if to files.
fn redirections() -> impl Iterator<Item = PathBuf> {
    ["/proc/self/fd/1", "/proc/self/fd/2"].into_iter().filter_map(|stream| std::fs::read_link(stream).ok())
}
