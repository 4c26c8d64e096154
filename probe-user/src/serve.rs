//! `agent-shim-probe serve`

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use agent_shim_probe_protocol::DEFAULT_SOCKET;
use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use crate::alerts::{Lookout, Spool};
use crate::cgroup::Hierarchy;
use crate::kernel::Kernel;
use crate::sessions::Sessions;
use crate::shared::Probe;
use crate::{canary, clients};

/// How soon the cgroup goes of a session whose processes outlast its watcher.
const TIDY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Where shims reach the probe
    #[arg(long, value_name = "PATH", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    /// See only this cgroup and those beneath it
    #[arg(long, value_name = "DIR")]
    watch_cgroup: Option<PathBuf>,
    /// Where alerts and live sessions are kept [default: the socket's path, with `.state` added]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// The group whose members see every user's alerts and sessions
    #[arg(long, value_name = "GROUP", default_value = "agent-shim")]
    operators: String,
}

pub fn run(args: Args) -> Result<()> {
    // With one thread dead the others would go on serving, and nobody would learn of the gap.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("{panic}");
        std::process::abort()
    }));
    ensure!(geteuid().is_root(), "the probe runs as root; set it up with `sudo agent-shim-probe install`");
    let limit = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit })?;
    let hierarchy = Hierarchy::find(args.watch_cgroup.as_deref())?;
    clear_socket(&args.socket)?;
    let (state, _lock) =
        claim_state(&args.state.unwrap_or_else(|| args.socket.with_added_extension("state")))?;

    let kernel = Arc::new(Kernel::attach(&hierarchy.watched)?);
    crate::sys::return_freed_memory();
    let landlock = canary::listen(&kernel, &hierarchy, &state)?;
    let sessions = Arc::new(Sessions::restore(Arc::clone(&kernel), &state)?);
    let spool = Arc::new(Spool::open(&state)?);
    let mut lookout = Lookout::new(Arc::clone(&spool), Arc::clone(&sessions), landlock, &state);
    lookout.check_running(&hierarchy)?;

    let (operators, session_left, started) = (args.operators, Notify::new(), crate::now());
    let probe = Arc::new(Probe { hierarchy, sessions, spool, operators, session_left, kernel, started });
    let (writes, execs) = (Arc::clone(&probe), Arc::clone(&probe.kernel));
    std::thread::spawn(move || writes.kernel.writes.watch(|| writes.sessions.deliver()));
    std::thread::spawn(move || execs.execs.watch(|| execs.execs.catch_up(|record| lookout.check(record))));

    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(64).build()?;
    runtime.block_on(listen(&args.socket, probe))
}

async fn listen(socket: &Path, probe: Arc<Probe>) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listener =
        UnixListener::bind(socket).with_context(|| format!("cannot listen on {}", socket.display()))?;
    fs::set_permissions(socket, Permissions::from_mode(0o666))?;
    tracing::info!(socket = %socket.display(), watching = %probe.hierarchy.watched.display(), "ready");
    if let Some(systemd) = std::env::var_os("NOTIFY_SOCKET") {
        UnixDatagram::unbound()?
            .send_to(b"READY=1", systemd)
            .context("cannot tell systemd that the probe is ready")?;
    }
    tokio::select! {
        never = clients::accept(listener, Arc::clone(&probe)) => never,
        failure = tidy(&probe) => failure?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    probe.sessions.remove_ended();
    Ok(fs::remove_file(socket)?)
}

async fn tidy(probe: &Probe) -> Result<()> {
    loop {
        let _ = tokio::time::timeout(TIDY_INTERVAL, probe.session_left.notified()).await;
        let sessions = Arc::clone(&probe.sessions);
        tokio::task::spawn_blocking(move || sessions.remove_ended()).await?;
    }
}

/// Makes room for the socket, where a probe that was killed left its own.
fn clear_socket(socket: &Path) -> Result<()> {
    ensure!(UnixStream::connect(socket).is_err(), "a probe is listening on {} already", socket.display());
    if socket.symlink_metadata().is_ok_and(|found| found.file_type().is_socket()) {
        fs::remove_file(socket)?;
    }
    let folder = socket.with_file_name("");
    DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(&folder)
        .with_context(|| format!("cannot make {}", folder.display()))
}

/// The state folder's real path, and the lock that keeps a second probe out of it.
fn claim_state(folder: &Path) -> Result<(PathBuf, File)> {
    let shown = folder.display();
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .with_context(|| format!("cannot make {shown}"))?;
    let lock = File::open(folder)?;
    let about = lock.metadata()?;
    ensure!(about.uid() == 0 && about.mode() & 0o077 == 0, "{shown} must belong to root and have mode 0700");
    lock.try_lock().with_context(|| format!("another probe is using {shown}"))?;
    Ok((folder.canonicalize()?, lock))
}
