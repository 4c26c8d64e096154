//! What a plan is made from: the worktree, the layers of the policy and the scope manifest.

use std::env;
use std::path::{Path, PathBuf};

use agent_shim_policy::{Context, Document, Layers, Policy, SCOPE_FILE, Scope};
use anyhow::{Context as _, Result, bail};

use super::{Order, RUN};
use crate::agents::{self, Call, Request};
use crate::dirs::Dirs;
use crate::git::Repo;
use crate::paths;

const SCOPE_VARIABLE: &str = "AGENT_SHIM_SCOPE";

/// Every name that may stand under `agents` in a policy.
pub fn agent_names() -> Vec<&'static str> {
    agents::ALL.iter().map(|agent| agent.name()).chain([RUN]).collect()
}

/// Runs `read` with what policies and manifests are read against.
pub fn with_context<T>(dirs: &Dirs, worktree: &Path, agent: &str, read: impl FnOnce(&Context) -> T) -> T {
    let (variable, resolve) = (&|name: &_| env::var_os(name), &paths::through_links);
    read(&Context { home: &dirs.home, worktree, agent, agents: &agent_names(), variable, resolve })
}

/// The worktree that a call works in.
pub fn find_repo(call: &Call, request: &Request, dirs: &Dirs) -> Result<Repo> {
    let Some(folder) = &request.folder else { return Ok(Repo::discover(&call.cwd, &dirs.home)) };
    let start = call.cwd.join(folder).canonicalize();
    Ok(Repo::discover(&start.with_context(|| format!("cannot work in {}", folder.display()))?, &dirs.home))
}

/// A repository within another keeps the outer one's rules, or a `git init` would shed them.
pub fn merge(layers: &Layers, dirs: &Dirs, repo: &Repo, agent: &str) -> Result<Policy> {
    let mut policy = with_context(dirs, &repo.worktree, agent, |context| layers.merge(context))?;
    let above = repo.worktree.ancestors().skip(1).take_while(|folder| !dirs.home.starts_with(folder));
    for root in above.filter(|folder| folder.join(".git").exists()) {
        with_context(dirs, root, agent, |context| layers.add_outer(&mut policy, context))?;
    }
    Ok(policy)
}

pub fn read_scope(order: &Order, dirs: &Dirs, repo: &Repo) -> Result<Option<Scope>> {
    let from_variable = env::var_os(SCOPE_VARIABLE).filter(|file| !file.is_empty()).map(PathBuf::from);
    let named = order.scope_file.clone().or(from_variable).map(|file| order.call.cwd.join(file));
    let file = named.clone().unwrap_or_else(|| repo.worktree.join(SCOPE_FILE));
    let read = if file.starts_with(&repo.worktree) { Document::read_untrusted } else { Document::read };
    match read(&file)? {
        Some(document) => {
            Ok(Some(with_context(dirs, &repo.worktree, RUN, |context| Scope::parse(&document, context))?))
        }
        None if named.is_some() => {
            bail!("{}: there is no such scope manifest; create it, or name another", file.display())
        }
        None => Ok(None),
    }
}
