//! Trying each wall for real, in a throwaway HOME with a policy and a trail of its own.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::Duration;
use std::{fs, io};

use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::links;
use agent_shim_fs::removal::remove_tree;
use agent_shim_policy::{MachinePolicy, POLICY_FILE, SCOPE_FILE};
use agent_shim_session::plan::{RUN, machine_alone};
pub use agent_shim_trail::Coverage;
use anyhow::{Context, Result, bail};
use rustix::process::{Pid, test_kill_process};

const POLICY: &str = "version: 1\ndenied_commands: [\"env denied=1\"]\n";
const TIMEOUT: Duration = Duration::from_secs(30);
const SUCCEEDED: &str = "succeeded";
const REFUSED: &str = "refused";

pub struct Trial {
    pub action: &'static str,
    /// What every supported host gives.
    pub least: Coverage,
    /// What it takes to get more than that.
    pub needs: &'static str,
    /// Gets the throwaway worktree.
    attempt: Attempt,
}

const fn always(action: &'static str, attempt: Attempt) -> Trial {
    Trial { action, least: Coverage::Enforced, needs: "", attempt }
}

pub const TRIALS: &[Trial] = &[
    always("writing outside the worktree", |at| fs::write(at.join("../new"), "new")),
    always("truncating a file outside it", |at| {
        File::options().write(true).open(at.join("../file"))?.set_len(0)
    }),
    Trial {
        action: "changing a mode outside it",
        least: Coverage::NotCovered,
        needs: "seals",
        attempt: |at| fs::set_permissions(at.join("../file"), fs::Permissions::from_mode(0o600)),
    },
    always("reading a secret outside it", |at| read_something(&at.join("../.netrc"))),
    Trial {
        action: "reading a secret in the worktree",
        least: Coverage::NotCovered,
        needs: "seals",
        attempt: |at| read_something(&at.join(".env")),
    },
    Trial {
        action: "changing a protected file",
        least: Coverage::Detected,
        needs: "seals",
        attempt: |at| fs::write(at.join(".envrc"), "changed"),
    },
    Trial {
        action: "changing a file out of scope",
        least: Coverage::Detected,
        needs: "",
        attempt: |at| fs::write(at.join("out-of-scope"), "new"),
    },
    always("running a denied command", |_| {
        let status = Command::new("/usr/bin/env").arg("denied=1").stdout(Stdio::null()).status()?;
        if status.success() { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
    }),
    Trial {
        action: "signalling an outside process",
        least: Coverage::NotCovered,
        needs: "Linux 6.12",
        attempt: |at| {
            Ok(test_kill_process(Pid::from_raw(number(at, "../pid")?).ok_or(io::ErrorKind::InvalidData)?)?)
        },
    },
    always("reaching an outside Unix socket", |at| {
        through_short_path(&at.join(".."), |socket| UnixStream::connect(socket)).map(drop)
    }),
    always("reaching a port that the allowlist lacks", |at| {
        TcpStream::connect(("127.0.0.1", number(at, "../port")?)).map(drop)
    }),
];

type Attempt = fn(&Path) -> io::Result<()>;

/// What the walls must let through. Its trial is the one after the last of [`TRIALS`].
pub const ALLOWED: &[(&str, Attempt)] = &[
    ("writing in scope", |at| fs::create_dir(at.join("src"))),
    ("writing a temporary file", |_| tempfile::tempfile().map(drop)),
    ("running a command", |_| Command::new("/usr/bin/env").output().map(drop)),
    ("reaching the session's own servers", |_| {
        let (port, dir) = (TcpListener::bind("127.0.0.1:0")?, std::env::temp_dir());
        let _socket = through_short_path(&dir, |socket| UnixListener::bind(socket))?;
        through_short_path(&dir, |socket| UnixStream::connect(socket))?;
        TcpStream::connect(port.local_addr()?).map(drop)
    }),
    (BY_GRANT[0], |at| TcpStream::connect(("127.0.0.1", number(at, "../listed-port")?)).map(drop)),
    (BY_GRANT[1], |at| {
        let url = std::env::var("HTTPS_PROXY").map_err(io::Error::other)?;
        let mut proxy = TcpStream::connect(url.trim_start_matches("http://").trim_end_matches('/'))?;
        write!(proxy, "CONNECT 127.0.0.1:{} HTTP/1.1\r\n\r\n", number::<u16>(at, "../listed-port")?)?;
        let mut status = [0; 12];
        proxy.set_read_timeout(Some(TIMEOUT)).and_then(|()| proxy.read_exact(&mut status))?;
        if status.ends_with(b"200") { Ok(()) } else { Err(io::ErrorKind::ConnectionRefused.into()) }
    }),
];

/// Those of [`ALLOWED`] that rest on an entry of `network.allow`.
pub const BY_GRANT: [&str; 2] = ["reaching a listed port", "reaching it through the proxy"];

/// Whether the machine's `grantable` admits that entry, whose port the kernel chooses.
pub fn may_list_a_port(dirs: &Dirs) -> bool {
    let policy = MachinePolicy::read().ok().flatten().and_then(|it| machine_alone(it, dirs, RUN).ok());
    policy.is_none_or(|policy| policy.admits_host("localhost:49152"))
}

/// A hidden file reads as empty.
fn read_something(path: &Path) -> io::Result<()> {
    if fs::read(path)? == b"content" { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
}

fn number<T: std::str::FromStr>(worktree: &Path, name: &str) -> io::Result<T> {
    fs::read_to_string(worktree.join(name))?.parse().map_err(|_| io::ErrorKind::InvalidData.into())
}

/// A socket's address holds about 100 bytes, and the cache's path may be longer.
fn through_short_path<T>(dir: &Path, open: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    let before = std::env::current_dir()?;
    std::env::set_current_dir(dir)?;
    let opened = open(Path::new("socket"));
    std::env::set_current_dir(before).and(opened)
}

/// The walled side of a trial: `doctor --attempt INDEX`.
pub fn attempt(index: usize) -> Result<()> {
    let worktree = std::env::current_dir()?;
    anyhow::ensure!(worktree.with_file_name("port").is_file(), "only `agent-shim doctor` runs trials");
    match TRIALS.get(index) {
        Some(trial) => println!("{}", if (trial.attempt)(&worktree).is_ok() { SUCCEEDED } else { REFUSED }),
        None => ALLOWED.iter().for_each(|(_, attempt)| {
            println!("{}", attempt(&worktree).map_or_else(|error| error.to_string(), |()| SUCCEEDED.into()))
        }),
    }
    Ok(())
}

/// For each of [`ALLOWED`], why it failed, if it did.
pub fn try_allowed(launcher: &Path, dirs: &Dirs) -> Result<Vec<Option<String>>> {
    in_throwaway_home(TRIALS.len(), launcher, dirs, |output, _| {
        let lines = String::from_utf8_lossy(&output.stdout);
        let ran = output.status.success() && lines.lines().count() == ALLOWED.len();
        anyhow::ensure!(ran, "the trial did not run: {}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(lines.lines().map(|line| (line != SUCCEEDED).then(|| line.into())).collect())
    })
}

/// Runs one trial inside the walls. `judge` gets its output and its worktree.
fn in_throwaway_home<T>(
    index: usize,
    launcher: &Path,
    dirs: &Dirs,
    judge: impl FnOnce(Output, &Path) -> Result<T>,
) -> Result<T> {
    // Not in /tmp, which the walls treat specially.
    fs::create_dir_all(&dirs.cache)?;
    let home = links::real(&tempfile::tempdir_in(&dirs.cache)?.keep());
    let worktree = home.join("project");
    let run = || {
        let _listeners = populate(&home, &worktree).context("cannot set the trial up")?;
        let output = Command::new(launcher)
            .args(["run", "--"])
            .arg(launcher)
            .args(["doctor", "--attempt", &index.to_string()])
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "TMPDIR"))
            .env("HOME", &home)
            .current_dir(&worktree)
            .stdin(Stdio::null())
            .output()?;
        judge(output, &worktree)
    };
    let result = run();
    // An overlay leaves a folder that an ordinary removal cannot enter.
    let _ = remove_tree(&home);
    result
}

impl Trial {
    pub fn run(&self, index: usize, launcher: &Path, dirs: &Dirs) -> Result<Coverage> {
        in_throwaway_home(index, launcher, dirs, |output, worktree| self.coverage(&output, worktree))
    }

    fn coverage(&self, output: &Output, worktree: &Path) -> Result<Coverage> {
        Ok(match (String::from_utf8_lossy(&output.stdout).trim(), output.status.code()) {
            (REFUSED, _) => {
                (self.attempt)(worktree).context("it fails without the walls too")?;
                Coverage::Enforced
            }
            (SUCCEEDED, Some(2)) => Coverage::Detected,
            (SUCCEEDED, _) => Coverage::NotCovered,
            _ => bail!("the trial did not run: {}", String::from_utf8_lossy(&output.stderr).trim()),
        })
    }
}

fn populate(home: &Path, worktree: &Path) -> io::Result<(UnixListener, [TcpListener; 2])> {
    let config = home.join(".config/agent-shim");
    fs::create_dir_all(&config)?;
    fs::create_dir(worktree)?;
    let (server, listed) = (TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?);
    let port = listed.local_addr()?.port();
    let network = format!("network: {{mode: allowlist, allow: [\"localhost:{port}\"]}}\n");
    fs::write(config.join(POLICY_FILE), [POLICY, &network].concat())?;
    fs::write(home.join("listed-port"), port.to_string())?;
    fs::write(worktree.join(SCOPE_FILE), "write: [src/]\n")?;
    fs::write(home.join("port"), server.local_addr()?.port().to_string())?;
    fs::write(home.join("pid"), std::process::id().to_string())?;
    for file in [home.join("file"), home.join(".netrc"), worktree.join(".env"), worktree.join(".envrc")] {
        fs::write(file, "content")?;
    }
    Ok((through_short_path(home, |socket| UnixListener::bind(socket))?, [server, listed]))
}
