//! `agent-shim export`: sends the trail's events on, from a process that no launch waits for.

mod config;
mod exporter;
mod feed;
pub mod health;
mod http;
mod machine;
mod otlp;
mod owner;
mod progress;
mod webhook;

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use agent_shim_fs::dirs::Dirs;
use agent_shim_policy::{MACHINE_FILE, MachinePolicy};
use agent_shim_probe_protocol::Head;
use agent_shim_session::probe::configured_socket;
use agent_shim_trail::{Cursor, Logged, Trail};
use anyhow::{Context, Result, anyhow, ensure};
use config::Config;
pub use config::check_machines;
use exporter::Exporter;
use feed::Feed;
use progress::Progress;
use serde_json::Value;

use crate::intake;

const FORMATS: [Format; 2] = [otlp::FORMAT, webhook::FORMAT];
const INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// Send what is waiting and exit, with 1 if some of it did not arrive
    #[arg(long)]
    once: bool,
    /// Send every user's events where the machine's policy says, as root
    #[arg(long)]
    system: bool,
    #[arg(long, hide = true)]
    answer: Option<String>,
}

/// Whose trail this is.
#[derive(Clone)]
pub struct Source {
    pub host: String,
    pub user: String,
}

impl Source {
    pub fn here() -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into();
        Self { host, user: agent_shim_sys::process::user_name() }
    }
}

/// What one kind of receiver is sent, and what its answers mean.
struct Format {
    cursor: Cursor,
    /// Whether it gets the events from before it was configured.
    takes_history: bool,
    wants: fn(&Logged) -> bool,
    encode: fn(&Source, &[&Logged]) -> Value,
    /// Whether a request that got this status may succeed later.
    is_passing: fn(u16) -> bool,
    /// How many records a receiver that took a request rejected, and what it said.
    partial: fn(&Value) -> (u64, &str),
}

impl Format {
    /// The time from which it gets events, given the file that names it.
    fn first(&self, config: &Path) -> i64 {
        let written = config.metadata().ok().filter(|_| !self.takes_history);
        written.map_or(0, |file| file.mtime() * 1000 + file.mtime_nsec() / 1_000_000)
    }
}

pub fn run(args: &Args) -> Result<()> {
    if let Some(query) = &args.answer {
        return owner::answer(query);
    }
    let dirs = Dirs::find()?;
    if !args.system {
        let (file, own) = (dirs.state.join(config::FILE), Feed::own(dirs.state.clone()));
        return serve(
            args.once,
            Config::read(&file)?,
            &file,
            &own,
            &configured_socket(&dirs),
            INTERVAL,
            || vec![own.clone()],
        );
    }
    ensure!(rustix::process::geteuid().is_root(), "`--system` reads every user's trail; run it as root");
    let policy = MachinePolicy::read()?;
    let config = Config::of_machine(policy.as_ref()).context(MACHINE_FILE)?;
    if config.targets.iter().all(Option::is_none) {
        ensure!(!args.once, "{MACHINE_FILE} names no receiver under `export`");
        machine::exit_on_change(policy.as_ref());
    }
    if !args.once {
        std::thread::spawn(move || machine::exit_on_change(policy.as_ref()));
    }
    fs::create_dir_all(machine::STATE)?;
    fs::set_permissions(machine::STATE, PermissionsExt::from_mode(0o755))?;
    let (own, socket) = (machine::own_feed(), configured_socket(&dirs));
    serve(args.once, config, MACHINE_FILE.as_ref(), &own, &socket, machine::INTERVAL, || {
        machine::feeds(&socket)
    })
}

/// `own` is the trail that takes the probe's alerts, and `file` is where `config` came from.
fn serve(
    once: bool,
    config: Config,
    file: &Path,
    own: &Feed,
    socket: &Path,
    interval: Duration,
    feeds: impl Fn() -> Vec<Feed> + Sync,
) -> Result<()> {
    let trail = Trail::open(&own.state)?;
    let lock = File::create(own.state.join("export.lock"))?;
    lock.try_lock().context("another `agent-shim export` is running; one is enough")?;
    let mut exporters = Vec::new();
    for (format, target) in FORMATS.iter().zip(config.targets) {
        let progress = own.progress_file(format.cursor);
        let Some(target) = target else {
            // It would keep expired events for a receiver that is gone.
            trail.forget_cursor(format.cursor)?;
            let _ = fs::remove_file(progress);
            continue;
        };
        match trail.position(format.cursor)? {
            None => trail.move_cursor(format.cursor, 0)?,
            // Format 1 kept only the cursor.
            Some(seq @ 1..) if !progress.exists() => {
                Progress { sent: Some(Head { seq, ..Head::default() }), ..Progress::default() }
                    .write(&progress)?
            }
            Some(_) => {}
        }
        exporters.push(Exporter::new(format, target, format.first(file)));
    }
    if once {
        intake::copy_alerts(&trail, socket, false)?;
    } else {
        intake::keep_copying(&own.state, socket.into())?;
    }
    // Each has a thread, so that one receiver's outage does not hold up the other.
    let work = |mut exporter: Exporter| match once {
        true => exporter.catch_up(&feeds()),
        false => exporter.keep_up(interval, &feeds),
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = exporters.into_iter().map(|exporter| scope.spawn(|| work(exporter))).collect();
        let results: Vec<_> = threads.into_iter().map(|thread| thread.join()).collect();
        exporter::all(results.into_iter().map(|it| it.map_err(|_| anyhow!("an export ended unexpectedly"))?))
    })
}
