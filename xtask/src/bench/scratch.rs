//! A throwaway HOME with a policy and a repository, so that a benchmark touches nothing real.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Result;
use tempfile::TempDir;

use super::Bench;
use crate::workspace;

pub struct Scratch {
    pub home: PathBuf,
    /// `~/project`, an empty git repository at first.
    pub worktree: PathBuf,
    /// `~/.local/bin`, which holds a copy of `agent-shim`.
    pub bin: PathBuf,
    _root: TempDir,
}

impl Scratch {
    pub fn new(bench: &Bench) -> Result<Self> {
        // Not /tmp, which seals treat specially.
        let root = tempfile::Builder::new().prefix("shim-bench-").tempdir_in("/var/tmp")?;
        let home = root.path().join("home");
        let scratch =
            Self { worktree: home.join("project"), bin: home.join(".local/bin"), home, _root: root };
        for folder in [&scratch.worktree, &scratch.bin, &scratch.home.join(".config/agent-shim")] {
            fs::create_dir_all(folder)?;
        }
        fs::copy(bench.programs.join("agent-shim"), scratch.bin.join("agent-shim"))?;
        fs::write(scratch.home.join(".gitconfig"), "[user]\nname = Bench\nemail = bench@example.com\n")?;
        scratch.policy("")?;
        scratch.sh("git init -q -b main")?;
        Ok(scratch)
    }

    /// Replaces the operator's policy with `version: 1` and then `keys`.
    pub fn policy(&self, keys: &str) -> Result<()> {
        Ok(fs::write(
            self.home.join(".config/agent-shim/AGENT_POLICY.yaml"),
            format!("version: 1\n{keys}\n"),
        )?)
    }

    /// Commits `count` files of `size` bytes, twenty to a folder.
    pub fn commit_files(&self, count: usize, size: usize) -> Result<()> {
        for number in 0..count {
            let folder = self.worktree.join(format!("src/{}", number / 20));
            fs::create_dir_all(&folder)?;
            let content: Vec<u8> = format!("line of file {number}\n").bytes().cycle().take(size).collect();
            fs::write(folder.join(format!("{number}.txt")), content)?;
        }
        self.sh("git add . && git -c gc.auto=0 commit -qm Files")
    }

    /// `program` in the worktree, with only HOME and PATH set and no stdin or stdout.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", &self.home)
            .env("PATH", format!("{}:/usr/bin:/bin", self.bin.display()))
            .current_dir(&self.worktree)
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        command
    }

    /// `agent-shim ARGS`.
    pub fn shim(&self, args: &[&str]) -> Command {
        let mut command = self.command(self.bin.join("agent-shim"));
        command.args(args);
        command
    }

    /// `PEER ARGS`, if the peer is on the caller's PATH.
    pub fn peer(&self, peer: &str, args: &[&str]) -> Option<Command> {
        let mut command = self.command(workspace::find_on_path(peer)?);
        command.args(args);
        Some(command)
    }

    /// Returns once no detached watcher is at work.
    pub fn wait_for_sweeps(&self) -> Result<()> {
        self.sh(r#"while agent-shim sessions --json | grep -q '"state":"active"'; do sleep 0.05; done"#)
    }

    pub fn sh(&self, script: &str) -> Result<()> {
        workspace::run(self.command("sh").args(["-c", script]))
    }
}
