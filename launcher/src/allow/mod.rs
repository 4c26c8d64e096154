//! `agent-shim allow`: grants to one project, made from outside the wall.

mod danger;
mod entries;
mod gh;
mod git_ssh;
mod gpg;
mod ledger;
mod project;
mod reach;
mod refused;
pub mod ssh;
pub mod tunnel;

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;

use crate::launch::Launch;
use crate::output::{self, print};
use crate::{dirs, sys, terminal};
pub use entries::pattern_of;
use ledger::Ledger;
use project::Project;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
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

#[derive(Debug, Clone, PartialEq, Eq, Hash, Subcommand)]
pub enum Grant {
    /// Reading a secret file or folder
    Read { path: PathBuf },
    /// Writing a file or folder
    Write { path: PathBuf },
    /// Connecting to a Unix socket outside the session
    Socket { path: PathBuf },
    /// Reaching a host in allowlist mode: NAME, NAME:PORT or "*.NAME"
    Host { name: String },
    /// Keeping an environment variable
    Env { name: String },
    /// Fetching and pushing over ssh, and signing commits, with private keys unreadable
    GitSsh,
    /// The GitHub CLI, with your login
    Gh,
}

impl Grant {
    fn words(&self) -> (&'static str, Option<String>) {
        let text = |path: &Path| Some(path.to_string_lossy().into_owned());
        match self {
            Self::Read { path } => ("read", text(path)),
            Self::Write { path } => ("write", text(path)),
            Self::Socket { path } => ("socket", text(path)),
            Self::Host { name } => ("host", Some(name.clone())),
            Self::Env { name } => ("env", Some(name.clone())),
            Self::GitSsh => ("git-ssh", None),
            Self::Gh => ("gh", None),
        }
    }

    /// The command that makes it, safe to paste into a shell.
    pub fn command(&self) -> String {
        format!("agent-shim allow {self}")
    }
}

/// Its name in the grants file, which is also what follows `allow` or `allow revoke` in a shell.
impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.words() {
            (kind, Some(subject)) => write!(f, "{kind} {}", quoted(&subject)),
            (kind, None) => f.write_str(kind),
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    ensure!(
        !sys::seccomp::is_walled(),
        "a session cannot change its own grants; ask the operator to run this command in another terminal"
    );
    if let Some(session) = &args.from {
        return refused::review(session, &args.pick, args.json);
    }
    let project = Project::at(dirs::current()?)?;
    match args.task.unwrap_or(Task::List { all: false, json: args.json }) {
        Task::Grant(grant) => project.grant(grant),
        Task::List { all, json } => list(&project, all, json),
        Task::Revoke { grant, .. } => project.revoke(grant),
    }
}

fn list(project: &Project, all: bool, json: bool) -> Result<()> {
    let ledger = Ledger::read(&project.dirs)?;
    let listed = ledger.list((!all).then_some(&project.worktree));
    if json {
        return output::list(&listed, true, |_| String::new());
    }
    if listed.is_empty() {
        terminal::say("nothing is granted here; `agent-shim allow --help` lists what can be");
    }
    for same in listed.chunk_by(|one, other| one.project == other.project) {
        print(format_args!("{}:", same[0].project))?;
        same.iter().try_for_each(|it| print(format_args!("  {}", it.grant)))?;
    }
    Ok(())
}

/// Readies ssh, gpg and gh for a session that was granted them, before its wall rises.
/// Returns the variables that they need.
pub fn equip(launch: &Launch) -> Result<Vec<(&'static str, OsString)>> {
    if launch.plan.is_upkeep() {
        return Ok(Vec::new());
    }
    let mut variables = gh::tokens_from_keyring(&launch.plan);
    variables.extend(ssh::path(&launch.plan, &launch.folder));
    variables.extend(gpg::make_home(launch).context("cannot set up gpg for the session")?);
    Ok(variables)
}

fn with_port(host: &str, port: impl fmt::Display) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| format!("{word:?}"), Into::into)
}

/// The stdout of a program that is installed and succeeds.
fn answer_of(command: &mut Command) -> Option<String> {
    let output = command.stdin(Stdio::null()).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
}
