//! The command `agent-shim`.

mod ack;
mod alerts;
mod changes;
mod check;
mod control;
mod describe;
mod diff;
mod explain;
mod listings;
mod overview;
mod status;
mod steps;
mod tunnel;
mod undo;
mod undo_git;
mod verify;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use agent_shim_agents::{Agent, Call};
use agent_shim_session::plan::Options;
use agent_shim_session::session_dir::SessionDir;
use agent_shim_session::{gate, launch};
use agent_shim_sys::terminal;
use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::{allow, install};

/// Runs coding agents inside kernel walls, on record.
#[derive(Parser)]
#[command(name = "agent-shim", version)]
struct Cli {
    #[command(subcommand)]
    task: Task,
}

#[derive(Subcommand)]
enum Task {
    /// Put the shims in ~/.local/bin, and write a starter policy if there is none
    Install {
        /// Agents to shim besides those that are found: opencode, pi, or one that the policy describes
        names: Vec<String>,
        /// Put them on every user's PATH instead (as root)
        #[arg(long)]
        system: bool,
    },
    /// Put back what `install` replaced
    Uninstall {
        /// Undo `install --system` instead (as root)
        #[arg(long)]
        system: bool,
    },
    /// Try the walls, and check the shims and the agents' hooks (exit 1 on a problem)
    Doctor {
        #[arg(long, hide = true)]
        attempt: Option<usize>,
    },
    /// Run any command inside the walls, and sweep after it
    Run {
        /// Use this file in place of the operator's policy
        #[arg(long, value_name = "FILE")]
        policy: Option<PathBuf>,
        /// Use this scope manifest
        #[arg(long, value_name = "FILE")]
        scope: Option<PathBuf>,
        #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Validate a policy or a scope manifest; without FILE, all that apply here
    Check { file: Option<PathBuf> },
    /// Show the plan for this folder, or one decision and its rule (exit 0 allowed, 2 denied)
    Explain(explain::Args),
    /// Show what runs here, what the last session did, what waits for `ack`, and the agents' own rules
    Status,
    /// List the active sessions
    Sessions {
        /// List ended ones too
        #[arg(long)]
        all: bool,
        /// List what the probe has on record instead: for operators, every user's
        #[arg(long)]
        probe: bool,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Show the events of one session, or of all
    Log {
        /// An id, a unique prefix or `last`
        session: Option<String>,
        /// Keep printing new events
        #[arg(long, short)]
        follow: bool,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Check the trail against its hash chain, the probe and the exports (exit 2 if it was edited)
    Verify(verify::Args),
    /// List the agents that started outside a shim, as the probe saw them
    Alerts {
        /// Keep printing new alerts
        #[arg(long, short)]
        follow: bool,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Show what waits here, and accept or drop it
    Ack(ack::Args),
    /// Grant something to this project, or list or revoke its grants
    Allow(allow::Args),
    #[command(hide = true)]
    Tunnel(tunnel::Args),
    /// End a session and all its processes
    Stop {
        /// An id, a unique prefix or `last`
        session: String,
    },
    /// List a session's tool calls, each with what it changed
    Steps(steps::Args),
    /// Show what a session or one of its steps changed, as a patch
    Diff(diff::Args),
    /// Take back a session, one of its steps, or all from a step on
    Undo(undo::Args),
    /// Serve the operator's page on loopback, and print a link to it
    Dashboard(crate::dashboard::Args),
    /// Send events to an OpenTelemetry collector, and violations and alerts to a webhook
    Export(crate::export::Args),
    /// Print the JSON Schema of a policy or of a scope manifest
    Schema { format: describe::Format },
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    Man { dir: PathBuf },
    /// The hook that the shims give the agents: a tool call on stdin, exit 2 to refuse it
    Gate {
        /// The agent whose format the call has
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
        /// The session's folder, if not the one in AGENT_SHIM_SESSION
        #[arg(long, value_name = "DIR")]
        session: Option<PathBuf>,
    },
}

pub fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        let _ = error.print();
        // Exit 2 is the sweep's.
        std::process::exit(error.use_stderr().into())
    });
    match cli.task.run() {
        Ok(code) => code,
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            terminal::say(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

impl Task {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Install { names, system: true } => install::system::install(&names)?,
            Self::Install { names, .. } => install::install(&names)?,
            Self::Uninstall { system: true } => install::system::uninstall()?,
            Self::Uninstall { .. } => install::uninstall()?,
            Self::Doctor { attempt: Some(trial) } => install::trials::attempt(trial)?,
            Self::Doctor { attempt: None } => return install::doctor::doctor(),
            Self::Run { policy, scope, mut command } => {
                let call = Call { argv0: command.remove(0), args: command, cwd: PathBuf::new() };
                launch::start(Options { call, policy_file: policy, scope_file: scope, ..Options::default() })
            }
            Self::Check { file } => check::run(file)?,
            Self::Explain(args) => return explain::run(args),
            Self::Status => status::run()?,
            Self::Sessions { probe: true, json, .. } => listings::probes_sessions(json)?,
            Self::Sessions { all, json, .. } => listings::sessions(all, json)?,
            Self::Log { session, follow, json } => listings::log(session.as_deref(), follow, json)?,
            Self::Verify(args) => return verify::run(&args),
            Self::Alerts { follow, json } => alerts::run(follow, json)?,
            Self::Allow(args) => allow::run(args)?,
            Self::Tunnel(args) => tunnel::run(args)?,
            Self::Ack(args) => ack::run(args)?,
            Self::Stop { session } => control::stop(&session)?,
            Self::Steps(args) => steps::run(&args)?,
            Self::Diff(args) => diff::run(&args)?,
            Self::Undo(args) => return undo::run(&args),
            Self::Dashboard(args) => crate::dashboard::run(&args)?,
            Self::Export(args) => crate::export::run(&args)?,
            Self::Schema { format } => describe::schema(format)?,
            Self::Completions { shell } => describe::completions(shell)?,
            Self::Man { dir } => describe::man_pages(&dir)?,
            Self::Gate { agent, session } => {
                gate::hook::run(agent.as_deref().and_then(Agent::named), session.map(SessionDir))
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
