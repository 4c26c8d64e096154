//! A running probe that watches only a cgroup of its own.

#![allow(unsafe_code)]

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use crate::{Host, Machine, Run, Running, Signal, built, cannot_run, send_signal, wait_until};

/// Starts the probe for each line on stdin and prints its pid. When the tests end, however they end, so does
/// stdin: it then ends what is left in the cgroup and removes everything.
const KEEPER: &str = r#"
folder=$1 cgroup=$2; shift 2
while read -r _; do
    wait
    rm -f "$folder/probe.sock"
    "$@" >>"$folder/log" 2>&1 &
    echo $!
done
exec >/dev/null 2>&1
kill $(jobs -p)
echo 1 >"$cgroup/cgroup.kill"
wait
find "$cgroup" -depth -type d -delete
rm -r "$folder"
"#;

pub struct Probe {
    pub socket: PathBuf,
    /// The cgroup that it watches.
    pub cgroup: PathBuf,
    folder: PathBuf,
    keeper: std::process::Child,
    pid: Option<u32>,
}

impl Probe {
    /// The group whose members are operators. Debian has it as gid 37.
    pub const OPERATORS: (&str, u32) = ("operator", 37);

    /// The probe that tests share, since the kernel takes seconds to detach one.
    pub fn shared() -> Option<&'static Self> {
        static SHARED: OnceLock<Probe> = OnceLock::new();
        can_run().then(|| {
            SHARED.get_or_init(|| {
                let mut probe = Self::stopped().unwrap();
                probe.start();
                probe
            })
        })
    }

    /// A probe for one test, not yet started.
    pub fn stopped() -> Option<Self> {
        Self::stopped_from(&built("agent-shim-probe"))
    }

    pub fn stopped_from(program: &Path) -> Option<Self> {
        if !can_run() {
            return None;
        }
        let folder = tempfile::Builder::new().prefix("probe-test-").tempdir_in("/var/tmp").unwrap().keep();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        let (socket, cgroup) = (folder.join("probe.sock"), cgroup_root().join(folder.file_name().unwrap()));
        fs::create_dir(&cgroup).unwrap();
        let keeper = Command::new("bash")
            .args(["-c", KEEPER, "keeper"])
            .args([&folder, &cgroup, program])
            .args(["serve", "--operators", Self::OPERATORS.0, "--socket"])
            .args([&socket, Path::new("--watch-cgroup"), &cgroup])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Some(Self { socket, cgroup, folder, keeper, pid: None })
    }

    /// Starts the probe, once any earlier one has gone, and waits until it listens.
    pub fn start(&mut self) {
        self.keeper.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        let line = BufReader::new(self.keeper.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let pid = line.parse().unwrap();
        self.pid = Some(pid);
        wait_until("the probe to listen", || {
            assert!(crate::is_alive(pid), "the probe ended: {}", self.log());
            // It opens its socket to other users after binding it.
            self.socket.metadata().is_ok_and(|socket| socket.permissions().mode() & 0o002 != 0)
                && UnixStream::connect(&self.socket).is_ok()
        });
    }

    pub fn signal(&self, signal: Signal) {
        send_signal(self.pid.unwrap(), signal);
    }

    pub fn open_descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid.unwrap())).unwrap().count()
    }

    pub fn mappings(&self) -> String {
        fs::read_to_string(format!("/proc/{}/maps", self.pid.unwrap())).unwrap()
    }

    /// What would go to the journal.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.join("log")).unwrap_or_default()
    }

    /// A machine whose policy names this probe.
    pub fn machine(&self, host: Host) -> Option<Machine> {
        let machine = Machine::on(host)?;
        self.policy(&machine, false, "");
        Some(machine)
    }

    /// Replaces the machine's policy with one that names this probe, and then has `keys`.
    pub fn policy(&self, machine: &Machine, required: bool, keys: &str) {
        machine
            .policy(&format!("probe: {{socket: {}, required: {required}}}\n{keys}", self.socket.display()));
    }

    /// Makes `command` start where the probe can see it.
    pub fn watch(&self, command: Command) -> Command {
        in_cgroup(&self.cgroup, command)
    }

    /// Starts `command` where the probe can see it.
    pub fn start_watched(&self, command: Command) -> Running {
        self.watch(command).start()
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the probe's log:\n{}", self.log());
        }
        drop(self.keeper.stdin.take());
    }
}

fn can_run() -> bool {
    let is_root = rustix::process::getuid().is_root();
    if !is_root {
        cannot_run("the probe needs root");
    }
    is_root
}

/// Where cgroup2 is mounted.
pub fn cgroup_root() -> PathBuf {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    let line = mounts.lines().find(|line| line.contains(" cgroup2 ")).expect("cgroup2 is not mounted");
    line.split(' ').nth(1).unwrap().into()
}

/// Makes `command` start in `cgroup`.
pub fn in_cgroup(cgroup: &Path, mut command: Command) -> Command {
    // The kernel checks the rights of whoever opened the file, so this works after the change of user.
    let members = File::options().write(true).open(cgroup.join("cgroup.procs")).unwrap();
    // SAFETY: the closure makes one system call; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(move || Ok(rustix::io::write(&members, b"0").map(drop)?)) };
    command
}
