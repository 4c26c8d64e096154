//! `agent-shim-probe`: the privileged service that tells sessions who wrote what, and raises an alert for
//! an agent that starts outside one.

mod alerts;
mod canary;
mod cgroup;
mod clients;
mod history;
mod install;
mod kernel;
mod process;
mod serve;
mod sessions;
mod shared;
mod sys;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Run the probe in the foreground, as root
    Serve(serve::Args),
    /// Install the probe as a systemd service and start it
    Install(install::Args),
    /// Stop the service and remove what `install` added
    Uninstall(install::Args),
    /// Write the man pages into a folder
    #[command(hide = true)]
    Man { folder: PathBuf },
    /// What the probe runs at its start to prove that events arrive
    #[command(hide = true)]
    Canary { stage: canary::Stage, file: PathBuf },
}

fn main() -> ExitCode {
    if cfg!(all(target_env = "gnu", target_feature = "crt-static")) {
        agent_shim_sys::runtime::keep_name_lookups_built_in();
    }
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    // The journal adds times of its own.
    if std::io::stderr().is_terminal() {
        log.init()
    } else {
        log.without_time().init()
    }
    let outcome = match Command::parse() {
        Command::Serve(args) => serve::run(args),
        Command::Install(args) => install::install(&args),
        Command::Uninstall(args) => install::uninstall(&args),
        Command::Man { folder } => clap_mangen::generate_to(Command::command(), folder).map_err(Into::into),
        Command::Canary { stage, file } => canary::perform(stage, &file),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("agent-shim-probe: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Milliseconds since 1970.
fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}

fn user_name(uid: u32) -> String {
    agent_shim_sys::accounts::user(uid).map_or_else(|| uid.to_string(), |user| user.name)
}
