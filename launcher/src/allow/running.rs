//! Taking a grant, or its revocation, to the project's running sessions.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use agent_shim_agents::Agent;
use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::git::Repo;
use agent_shim_policy::Grant;
use agent_shim_session::live::{self, GrantChange, GrantOutcome};
use agent_shim_trail::{Session, State, Trail};
use anyhow::Result;

use crate::output::print;

/// For a session whose snapshot is still being taken.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Prints what became of it in each. Returns whether it holds in any.
pub fn tell(dirs: &Dirs, project: &Path, only: Option<&str>, change: &GrantChange) -> Result<bool> {
    let (trail, mut holds) = (Trail::open(&dirs.state)?, false);
    let is_meant = |it: &&Session| it.state == State::Active && only.is_none_or(|id| it.id == id);
    for session in trail.open_sessions()?.iter().filter(is_meant) {
        let Some(change) = for_session(dirs, project, session, change) else { continue };
        let id = &session.id;
        match ask(dirs, &trail, session, &change)? {
            GrantOutcome::Holds => {
                holds = true;
                print(format_args!(
                    "  session {id} {} it now",
                    if change.is_revoked { "lacks" } else { "has" }
                ))?
            }
            GrantOutcome::Unchanged => {}
            GrantOutcome::NeedsRestart(why) => {
                let resume =
                    Agent::named(&session.agent).map(|agent| format!("run `{}`", agent.profile().resume));
                let remedy = resume.unwrap_or("start it again".into());
                print(format_args!("  session {id} is as it was, since {why}; end it and {remedy}"))?
            }
        }
    }
    Ok(holds)
}

/// The names of what the sessions in this worktree were granted `--once`.
pub fn granted_once(dirs: &Dirs, project: &Path) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for session in
        Trail::open(&dirs.state)?.open_sessions()?.iter().filter(|it| Path::new(&it.worktree) == project)
    {
        names.extend(live::granted_once(&dirs.state, session.id.parse()?)?);
    }
    Ok(names)
}

/// `None` if the project's grants are not the session's. In a linked worktree, a path means that worktree's own.
fn for_session(dirs: &Dirs, project: &Path, session: &Session, change: &GrantChange) -> Option<GrantChange> {
    let (worktree, mut change) = (Path::new(&session.worktree), change.clone());
    if worktree == project || change.once.is_some() {
        return (worktree == project).then_some(change);
    }
    let repo = Repo::discover(worktree, &dirs.home);
    let Some(main) = repo.main_worktree().filter(|main| main.starts_with(project)) else {
        return worktree.starts_with(project).then_some(change);
    };
    if let Grant::Read { path } | Grant::Write { path } = &mut change.grant
        && let Some(rest) = path.strip_prefix(main).ok().filter(|_| !path.starts_with(worktree))
    {
        *path = worktree.join(rest);
    }
    Some(change)
}

fn ask(dirs: &Dirs, trail: &Trail, session: &Session, change: &GrantChange) -> Result<GrantOutcome> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        match live::change_grant(&dirs.state, session.id.parse()?, change)? {
            Some(outcome) => return Ok(outcome),
            None if trail.find_session(&session.id)?.state != State::Active => {
                return Ok(GrantOutcome::Unchanged);
            }
            None if Instant::now() > deadline => {
                return Ok(GrantOutcome::NeedsRestart("its watcher does not answer".into()));
            }
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}
