//! A throwaway machine: a HOME, an operator policy, a git repository and the built launcher.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Host, Landlock, Outcome, Run, built, cannot_run, copies};

/// Methods that take a path read it as relative to the worktree, unless it is absolute or begins
/// with `~/`. What they create belongs to the machine's user.
pub struct Machine {
    pub host: Host,
    /// Holds `home/`, `bin/` (on PATH, with `agent-shim`) and `tmp/` (`TMPDIR`).
    pub root: PathBuf,
    pub home: PathBuf,
    /// `~/project`, where commands start. Its one commit, on `main`, has `README.md`,
    /// `src/main.txt` and a `.gitignore` that lists `target/`.
    pub worktree: PathBuf,
}

/// Runs `test` on a new machine for each of the hosts that differ in what they enforce.
pub fn on_every_host(test: impl Fn(&Machine)) {
    on_each(Host::variants(), test);
}

/// Runs `test` on a new machine for each of `hosts`.
pub fn on_each(hosts: impl IntoIterator<Item = Host>, test: impl Fn(&Machine)) {
    for machine in hosts.into_iter().filter_map(Machine::on) {
        test(&machine);
    }
}

impl Machine {
    pub const POLICY: &str = "~/.config/agent-shim/AGENT_POLICY.yaml";
    pub const STATE: &str = "~/.local/state/agent-shim";

    /// A machine with an ordinary user on this kernel as it is.
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        Self::on(Host::USER).unwrap()
    }

    /// A machine on `host`, or `None`, after saying why, if that host cannot be had here.
    pub fn on(host: Host) -> Option<Self> {
        // Not /tmp, which seals treat specially.
        Self::beneath("/var/tmp", host)
    }

    /// As [`Machine::on`], in a new folder beneath `parent`.
    pub fn beneath(parent: impl AsRef<Path>, host: Host) -> Option<Self> {
        if let Some(reason) = host.unavailable() {
            cannot_run(reason);
            return None;
        }
        let root = tempfile::Builder::new().prefix("shim-test-").tempdir_in(parent).unwrap().keep();
        let machine = Self { host, home: root.join("home"), worktree: root.join("home/project"), root };
        machine.furnish();
        Some(machine)
    }

    fn furnish(&self) {
        self.own(&self.root);
        self.chmod(&self.root, 0o755);
        self.mkdir(self.root.join("tmp"));
        self.add_launcher(self.root.join("bin/agent-shim"));
        self.policy("");
        self.write(
            "~/.gitconfig",
            "[user]\nname = Tester\nemail = tester@example.com\n[init]\ndefaultBranch = main\n",
        );
        self.write("README.md", "A project.\n");
        self.write("src/main.txt", "The source.\n");
        self.write(".gitignore", "target/\n");
        self.sh("git init -q && git add . && git commit -qm Start").succeeds();
    }

    pub fn uid(&self) -> u32 {
        self.host.ids().0
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        path.strip_prefix("~").map_or_else(|_| self.worktree.join(path), |rest| self.home.join(rest))
    }

    /// Gives `path`, made by the test process, to the machine's user.
    pub fn own(&self, path: impl AsRef<Path>) {
        let (uid, gid) = self.host.ids();
        lchown(self.path(path), Some(uid), Some(gid)).unwrap();
    }

    pub fn mkdir(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.path(path);
        if !path.is_dir() {
            self.mkdir(path.parent().unwrap());
            fs::create_dir(&path).unwrap();
            self.own(&path);
        }
        path
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        self.create(path, |path| fs::write(path, content).unwrap())
    }

    pub fn symlink(&self, target: impl AsRef<Path>, link: impl AsRef<Path>) -> PathBuf {
        self.create(link, |link| std::os::unix::fs::symlink(target, link).unwrap())
    }

    /// Writes an executable file; `text` includes the `#!` line.
    pub fn script(&self, path: impl AsRef<Path>, text: &str) -> PathBuf {
        let source = self.write(self.root.join("script-source"), text);
        self.copy_program(&source, path)
    }

    /// Copies a program into `bin/`, where the machine's user can reach it.
    pub fn add_program(&self, source: impl AsRef<Path>) -> PathBuf {
        let source = source.as_ref();
        self.copy_program(source, self.root.join("bin").join(source.file_name().unwrap()))
    }

    fn add_launcher(&self, path: impl AsRef<Path>) {
        self.create(path, |path| {
            if !copies::take(path) {
                self.copy_program(&built("agent-shim"), path);
            }
        });
    }

    /// Another process does the writing: a child that some other test forks meanwhile would inherit
    /// our descriptor, and running the file would fail with ETXTBSY.
    pub fn copy_program(&self, source: &Path, path: impl AsRef<Path>) -> PathBuf {
        self.create(path, |path| {
            Command::new("install").arg("-pm755").arg(source).arg(path).finish().succeeds();
        })
    }

    fn create(&self, path: impl AsRef<Path>, make: impl FnOnce(&Path)) -> PathBuf {
        let path = self.path(path);
        self.mkdir(path.parent().unwrap());
        make(&path);
        self.own(&path);
        path
    }

    pub fn chmod(&self, path: impl AsRef<Path>, mode: u32) {
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(mode)).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
    }

    /// True for a dangling link too.
    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    /// Replaces the operator's policy with `version: 1` and then `keys`.
    pub fn policy(&self, keys: &str) {
        self.write(Self::POLICY, format!("version: 1\n{keys}\n"));
    }

    /// Makes `~/.local/bin/NAME` a shim whose real program is a shell script with this `body`.
    pub fn fake_agent(&self, name: &str, body: &str) -> PathBuf {
        if !self.exists("~/.local/bin/agent-shim") {
            self.add_launcher("~/.local/bin/agent-shim");
        }
        self.script(format!("~/.local/bin/{name}-real"), &format!("#!/bin/sh\n{body}\n"));
        let shim = self.path(format!("~/.local/bin/{name}"));
        if self.exists(&shim) { shim } else { self.symlink("agent-shim", shim) }
    }

    /// `program` as the machine's user on its host: in the worktree, in a session of its own, with
    /// only HOME, PATH, TMPDIR and LANG set, no stdin and piped output.
    ///
    /// A lowered Landlock ABI is seen by this process and what it execs, not by its children.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.command_on(self.host, program)
    }

    fn command_on(&self, host: Host, program: impl AsRef<OsStr>) -> Command {
        let folders = [self.path("~/.local/bin"), self.root.join("bin"), "/usr/bin".into(), "/bin".into()];
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", &self.home)
            .env("PATH", std::env::join_paths(folders).unwrap())
            .env("TMPDIR", self.root.join("tmp"))
            .env("LANG", "C.UTF-8")
            .current_dir(&self.worktree)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        host.impose_on(&mut command);
        command
    }

    /// `agent-shim ARGS`.
    pub fn shim(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = self.command(self.root.join("bin/agent-shim"));
        command.args(args);
        command
    }

    /// `agent-shim run -- sh -c SCRIPT`.
    pub fn walled(&self, script: &str) -> Command {
        self.shim(["run", "--", "sh", "-c", script])
    }

    /// `sh -c SCRIPT` with no walls.
    pub fn unwalled(&self, script: &str) -> Command {
        let mut command = self.command_on(Host { landlock: Landlock::Native, ..self.host }, "/bin/sh");
        command.args(["-c", script]);
        command
    }

    /// Runs `script` to the end inside the walls.
    #[track_caller]
    pub fn run(&self, script: &str) -> Outcome {
        self.walled(script).finish()
    }

    /// Runs `script` to the end with no walls: to set something up, or as a wall test's control.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Outcome {
        self.unwalled(script).finish()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("on {:?}", self.host);
        }
        for dir in [self.root.join("bin"), self.path("~/.local/bin")] {
            copies::give_back(&dir.join("agent-shim"));
        }
        // A detached watcher may still be writing, and a test may have left a folder unreadable.
        for _ in 0..20 {
            if fs::remove_dir_all(&self.root).is_ok() {
                return;
            }
            let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(&self.root).output();
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }
}
