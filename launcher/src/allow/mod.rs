//! `agent-shim allow`: grants to one project, made from outside the wall.

mod danger;
mod entries;
mod git_ssh;

mod grants_file;
mod project;

mod refused;
mod running;
mod tokens;

use std::fmt;

use agent_shim_fs::dirs;
use agent_shim_fs::git::Repo;
use agent_shim_policy::Grant;
use agent_shim_sys as sys;
use agent_shim_sys::terminal;
use agent_shim_trail::Trail;
use anyhow::{Result, ensure};
use clap::Subcommand;
use grants_file::GrantsFile;
use project::Project;
pub use refused::{Remedy, remedy_for, respelt, wanted_by};
pub use running::granted_once;

use crate::output::print;
use crate::{output, sessions};

#[derive(clap::Args)]
pub struct Args {
    /// List what this session was refused, and grant what you pick (an id, a unique prefix or `last`)
    #[arg(long, value_name = "SESSION")]
    from: Option<String>,
    /// Grant these numbers of that list without asking
    #[arg(long, value_name = "N,N", value_delimiter = ',', requires = "from", conflicts_with = "json")]
    pick: Vec<usize>,
    /// Only list, one JSON object a line
    #[arg(long)]
    json: bool,
    /// Grant to the sessions that run in this worktree now, and save nothing
    #[arg(long, global = true)]
    once: bool,
    /// Act in this session's project, and with `--once` grant to that session alone
    #[arg(long, value_name = "SESSION", conflicts_with = "from")]
    session: Option<String>,
    #[command(subcommand)]
    task: Option<Task>,
}

#[derive(Subcommand)]
enum Task {
    #[command(flatten)]
    Grant(Grant),
    /// List the grants that apply here
    List {
        /// List those of every project
        #[arg(long)]
        all: bool,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Take a grant back
    #[command(args_conflicts_with_subcommands = true, arg_required_else_help = true)]
    Revoke {
        /// Take back all of this project's
        #[arg(long)]
        all: bool,
        #[command(subcommand)]
        grant: Option<Grant>,
    },
}

pub fn run(args: Args) -> Result<()> {
    ensure!(
        !sys::seccomp::is_walled(),
        "a session cannot change its own grants; ask the operator to run this command in another terminal"
    );
    ensure!(
        args.task.is_none() || args.from.is_none(),
        "`--from` lists what to grant; use it alone, or with `--pick`"
    );
    ensure!(
        !args.once || matches!(args.task, Some(Task::Grant(_))),
        "`--once` goes with a grant, as in `allow host NAME --once`"
    );
    if let Some(session) = &args.from {
        return refused::review(session, &args.pick, args.json);
    }
    let project = match &args.session {
        Some(name) => {
            let dirs = dirs::Dirs::find()?;
            Project::of(&sessions::of_this_worktree(&Trail::open(&dirs.state)?, &dirs, name)?)?
        }
        None => Project::at(dirs::current()?)?,
    };
    match args.task.unwrap_or(Task::List { all: false, json: args.json }) {
        Task::Grant(grant) if args.once => project.grant_once(grant),
        Task::Grant(grant) => project.grant(grant),
        Task::List { all, json } => list(&project, all, json || args.json),
        Task::Revoke { grant, .. } => project.revoke(grant),
    }
}

fn list(project: &Project, all: bool, json: bool) -> Result<()> {
    let grants_file = GrantsFile::read(&project.dirs)?;
    let repo = Repo::discover(&project.worktree, &project.dirs.home);
    let worktrees: Vec<_> = repo.main_worktree().into_iter().chain([&*repo.worktree]).collect();
    let listed = grants_file.list((!all).then_some(&worktrees));
    if json {
        return output::list(&listed, true, |_| String::new());
    }
    let once = running::granted_once(&project.dirs, &project.worktree)?;
    if listed.is_empty() && once.is_empty() {
        terminal::say("nothing is granted here; `agent-shim allow --help` lists what can be");
    }
    for same in listed.chunk_by(|one, other| one.project == other.project) {
        print(format_args!("{}:", same[0].project))?;
        for it in same {
            print(format_args!("  {}", it.grant))?;
            it.entries.token_summary().iter().try_for_each(|line| print(format_args!("    {line}")))?;
        }
    }
    Ok(once.iter().try_for_each(|name| print(format_args!("until its session ends: {name}")))?)
}

pub fn with_port(host: &str, port: impl fmt::Display) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
