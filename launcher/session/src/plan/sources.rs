//! What a plan is made from: the worktree, the layers of the policy and the scope manifest.

use std::env;
use std::path::{Path, PathBuf};

use agent_shim_agents::{self, Agent, Call, Request};
use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::git::Repo;
use agent_shim_fs::links;
use agent_shim_policy::{AgentKeys, Context, Document, Layers, Policy, SCOPE_FILE, Scope};
use agent_shim_sys::accounts;
use anyhow::{Context as _, Result, ensure};
use rustix::process::geteuid;

use super::{Options, RUN};

const SCOPE_VARIABLE: &str = "AGENT_SHIM_SCOPE";

/// The names under which this user's sessions start.
pub fn agent_names() -> Vec<&'static str> {
    Dirs::find().iter().flat_map(Agent::shimmed).map(|agent| agent.name()).chain([RUN]).collect()
}

/// The operator's policy for an agent, as it is in no project.
pub fn policy_anywhere(dirs: &Dirs, agent: &str) -> Result<Policy> {
    let layers = Layers { worktree: None, ..read_layers(&policy_file(dirs), dirs, &dirs.config)? };
    Ok(with_context(dirs, &dirs.config, agent, |context| layers.merge(context))?)
}

pub fn policy_file(dirs: &Dirs) -> PathBuf {
    dirs.config.join(agent_shim_policy::POLICY_FILE)
}

/// The files of the policy, with `operator` as the operator's.
pub fn read_layers(operator: &Path, dirs: &Dirs, worktree: &Path) -> Result<Layers> {
    let mut layers = Layers::read(operator, &dirs.config, worktree)?;
    if let Some(machine) = layers.machine.as_mut().filter(|it| it.document.text.contains(['~', '$'])) {
        machine.account_home = accounts::user(geteuid().as_raw()).map(|user| links::real(&user.home));
    }
    Ok(layers)
}

/// Runs `read` with what policies and manifests are read against.
pub fn with_context<T>(dirs: &Dirs, worktree: &Path, agent: &str, read: impl FnOnce(&Context) -> T) -> T {
    let (variable, resolve) = (&|name: &_| env::var_os(name), &links::through_links);
    let keys = |agent: Agent| {
        let profile = agent.profile();
        AgentKeys {
            name: &profile.name,
            keys: &profile.policy_keys,
            protected: &profile.project_files,
            scratch: &profile.local_files,
        }
    };
    let agents: Vec<_> =
        Agent::all().map(keys).chain([AgentKeys { name: RUN, ..AgentKeys::default() }]).collect();
    read(&Context { home: &dirs.home, worktree, agent, agents: &agents, variable, resolve })
}

/// The worktree that a call works in.
pub fn find_repo(call: &Call, request: &Request, dirs: &Dirs) -> Result<Repo> {
    let Some(dir) = &request.dir else { return Ok(Repo::discover(&call.cwd, &dirs.home)) };
    let start = call.cwd.join(dir).canonicalize();
    Ok(Repo::discover(&start.with_context(|| format!("cannot work in {}", dir.display()))?, &dirs.home))
}

/// A repository within another keeps the outer one's rules, or a `git init` would shed them.
pub fn merge(layers: &Layers, dirs: &Dirs, repo: &Repo, agent: &str) -> Result<Policy> {
    let mut policy = with_context(dirs, &repo.worktree, agent, |context| {
        layers.merge_linked(context, repo.main_worktree())
    })?;
    for root in repo.enclosing(&dirs.home) {
        with_context(dirs, root, agent, |context| layers.add_outer(&mut policy, context))?;
    }
    Ok(policy)
}

/// The manifest that was named, or else the worktree's own and those of the repositories around it.
pub fn read_scopes(options: &Options, dirs: &Dirs, repo: &Repo) -> Result<Vec<Scope>> {
    let read = |file: &Path, holder: &Path, root: &Path| -> Result<Option<Scope>> {
        let read = if file.starts_with(holder) { Document::read_untrusted } else { Document::read };
        let parse = |document| with_context(dirs, root, RUN, |context| Scope::parse(&document, context));
        Ok(read(file)?.map(parse).transpose()?)
    };
    let worktree = &*repo.worktree;
    if let Some(named) = options.scope_file.clone().or(env::var_os(SCOPE_VARIABLE).map(PathBuf::from)) {
        // As when a script's own variable is unset. The task would get the whole worktree.
        ensure!(
            !named.as_os_str().is_empty(),
            "{SCOPE_VARIABLE} is set but empty; name a scope manifest, or unset it"
        );
        let file = options.call.cwd.join(named);
        let missing =
            || format!("{}: there is no such scope manifest; create it, or name another", file.display());
        return Ok(vec![read(&file, worktree, worktree)?.with_context(missing)?]);
    }
    let mut scopes = Vec::from_iter(read(&worktree.join(SCOPE_FILE), worktree, worktree)?);
    for outer in repo.enclosing(&dirs.home) {
        // A linked worktree is another copy of the project, not a part of it.
        let is_main = repo.main_worktree() == Some(outer);
        if !is_main || scopes.is_empty() {
            scopes.extend(read(&outer.join(SCOPE_FILE), outer, if is_main { worktree } else { outer })?);
        }
    }
    Ok(scopes)
}
