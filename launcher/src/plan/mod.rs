//! The plan: what one launch will enforce, as a plain value.

mod briefing;
pub mod caches;
mod decide;
pub mod doubts;
mod environment;
mod files;
mod grants;
mod guards;
mod holds;
mod others;
mod places;
mod sources;

use std::path::{Path, PathBuf};

use agent_shim_policy::{Document, Layers, NetworkMode, Policy, RunMode, Scope};
use anyhow::{Result, ensure};

use crate::agents::real::is_program;
use crate::agents::{Agent, Call, McpServer, Needs, Purpose, Request, Setting};
use crate::allow::Grant;
use crate::dirs::{self, Dirs};
use crate::git::Repo;
use crate::host::Host;
use crate::paths;
use crate::sweep::{self, Depth, Ground, disk};
pub use decide::{Decision, UNGRANTED};
pub use files::Files;
pub use holds::{Cover, layers};
pub use others::Guest;
pub use places::{around, resolve_grant};
pub use sources::{agent_names, find_repo, merge, read_scope, with_context};

/// The agent's name for a command that `agent-shim run` starts.
pub const RUN: &str = "run";

/// What the operator asked for.
#[derive(Default)]
pub struct Order {
    /// `None` for `agent-shim run`.
    pub agent: Option<&'static dyn Agent>,
    pub call: Call,
    pub policy_file: Option<PathBuf>,
    pub scope_file: Option<PathBuf>,
}

impl Order {
    /// For a question about a launch here, which has no command line.
    pub fn at(cwd: PathBuf, agent: Option<&'static dyn Agent>) -> Self {
        Self { agent, call: Call { cwd, ..Call::default() }, ..Self::default() }
    }

    pub fn agent_name(&self) -> &'static str {
        self.agent.map_or(RUN, |agent| agent.name())
    }
}

pub struct Plan {
    pub order: Order,
    pub request: Request,
    pub dirs: Dirs,
    pub host: Host,
    pub repo: Repo,
    pub policy_file: PathBuf,
    pub policy: Policy,
    pub scope: Option<Scope>,
    pub run: RunMode,
    pub needs: Needs,
    /// What to exec. Only a launch needs there to be one.
    pub program: Result<PathBuf>,
    /// The agents that this one may start.
    pub guests: Vec<Guest>,
    /// Why the worktree is read-only, if it is.
    pub read_only: Option<String>,
    pub network: NetworkMode,
    pub files: Files,
    /// What the operator is told at launch, a line each.
    pub notices: Vec<String>,
}

impl Plan {
    pub fn make(order: Order, dirs: Dirs, host: Host) -> Result<Self> {
        Self::with_grants(order, dirs, host, None)
    }

    /// `grants`, if given, stands in for the saved file.
    pub fn with_grants(order: Order, dirs: Dirs, host: Host, grants: Option<Document>) -> Result<Self> {
        let request = order.agent.map(|agent| agent.request(&order.call)).transpose()?.unwrap_or_default();
        let repo = find_repo(&order.call, &request, &dirs)?;
        let policy_file =
            order.policy_file.as_ref().map_or_else(|| dirs.policy(), |file| order.call.cwd.join(file));
        let mut layers = Layers::read(&policy_file, &dirs.config, &repo.worktree)?;
        layers.grants = grants.or(layers.grants);
        let merge = |agent: &str| merge(&layers, &dirs, &repo, agent);
        let policy = merge(order.agent_name())?;
        let mut scope = read_scope(&order, &dirs, &repo)?;

        let setting =
            Setting { call: &order.call, request: &request, dirs: &dirs, repo: &repo, policy: &policy };
        let needs = order.agent.map(|agent| agent.needs(&setting)).transpose()?.unwrap_or_default();
        if let Some(scope) = &mut scope {
            // Such as the file of `codex exec -o`.
            let asked = needs.writable.iter().cloned().chain(redirections());
            asked
                .filter(|path| path.starts_with(&repo.worktree) && *path != repo.worktree)
                .for_each(|path| scope.include(&path));
        }
        let (guests, strangers) = others::sort(order.agent_name(), setting, merge)?;
        let program = match order.agent {
            Some(agent) => setting.program_of(agent),
            None => command_to_run(&order.call),
        };

        let sandboxed = if needs.network_sandboxed { NetworkMode::Allowlist } else { NetworkMode::Open };
        let wanted =
            order.agent.map_or(RunMode::Supervise, |agent| policy.run.unwrap_or(agent.default_run()));
        let mut plan = Self {
            run: if host.only_ancestors_inspect { RunMode::Supervise } else { wanted },
            network: policy.network_mode.unwrap_or(sandboxed),
            read_only: needs.read_only.clone(),
            files: Files::default(),
            notices: Vec::new(),
            order,
            request,
            dirs,
            host,
            repo,
            policy_file,
            policy,
            scope,
            needs,
            program,
            guests,
        };
        plan.add_mcp_endpoints();
        plan.lay_out_files(strangers)?;
        plan.check_requested_writes()?;
        plan.add_notices();
        Ok(plan)
    }

    pub fn setting(&self) -> Setting<'_> {
        Setting {
            call: &self.order.call,
            request: &self.request,
            dirs: &self.dirs,
            repo: &self.repo,
            policy: &self.policy,
        }
    }

    /// The needs of the agent and of those that it may start.
    pub fn all_needs(&self) -> impl Iterator<Item = &Needs> {
        [&self.needs].into_iter().chain(self.guests.iter().map(|guest| &guest.needs))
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

    /// Whether Landlock alone cannot judge the session's connections.
    pub fn watcher_connects(&self) -> bool {
        !self.host.landlock_stops_sockets() || self.has_network_wall()
    }

    pub fn ground<'a>(&'a self, session: &'a str) -> Ground<'a> {
        let depth = match (&self.read_only, self.run, &self.scope) {
            _ if self.is_upkeep() || !self.has_project() => Depth::Outside,
            (Some(_), ..) | (None, RunMode::Exec, None) => Depth::Governing,
            _ => Depth::Whole,
        };
        let (policy, scope, outside) = (&self.policy, self.scope.as_ref(), &self.files.watched);
        Ground {
            policy,
            scope,
            repo: &self.repo,
            depth,
            outside,
            global: &self.files.global,
            state: &self.dirs.state,
            session,
        }
    }

    /// This reads the agents' config again, so it is left out where hosts do not matter.
    fn add_mcp_endpoints(&mut self) {
        if !self.has_network_wall() || self.is_upkeep() {
            return;
        }
        let setting = self.setting();
        let own = self.order.agent.map(|agent| agent.mcp_servers(&setting));
        let guests = self
            .guests
            .iter()
            .map(|guest| setting.for_other(&guest.policy, |own| guest.agent.mcp_servers(own)));
        let servers: Vec<_> = own.into_iter().chain(guests).flatten().collect();
        self.needs.endpoints.extend(servers.iter().filter_map(McpServer::endpoint));
    }

    fn check_requested_writes(&self) -> Result<()> {
        for (flag, path) in &self.request.writes {
            let path = paths::real(&self.order.call.cwd.join(path));
            ensure!(
                self.files.grant_of(&path).is_some() || path.starts_with(&self.repo.worktree),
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
        if !self.host.has_seals() {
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
            &self.order.call.cwd,
            &self.dirs.home,
        ));
        let guards = |key: &str| matches!(key, "filesystem.secret" | "filesystem.protected");
        let inert = self.policy.inert.iter().filter(|(origin, _)| guards(&origin.key));
        self.notices
            .extend(inert.map(|(origin, name)| format!("{origin} guards nothing, since ${name} is not set")));
    }
}

/// The name stays as it was given, so that PATH inside the wall decides.
fn command_to_run(call: &Call) -> Result<PathBuf> {
    let name = PathBuf::from(&call.argv0);
    let folders = if name.components().count() > 1 { vec![call.cwd.clone()] } else { dirs::search_path() };
    let found = folders.is_empty() || folders.iter().any(|folder| is_program(&folder.join(&name)));
    ensure!(found, "`{}` is not a program here or on PATH; check its name and its run bit", name.display());
    Ok(name)
}

/// Where the caller sent stdout and stderr, if to files.
fn redirections() -> impl Iterator<Item = PathBuf> {
    ["/proc/self/fd/1", "/proc/self/fd/2"].into_iter().filter_map(|stream| std::fs::read_link(stream).ok())
}
