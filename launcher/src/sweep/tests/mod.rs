//! Tests of what the programs do not show: the cache, the paths to seal and the judgement of one write.

mod cache;
mod places;

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::Command;

use agent_shim_policy::{Context, Document, Layers, Scope};
use tempfile::TempDir;

use super::{Depth, Ground, Guarded, Snapshot};
use crate::git::Repo;

/// A HOME with an empty repository at `~/project`.
struct Home {
    path: PathBuf,
    worktree: PathBuf,
    sessions: Cell<u32>,
    _root: TempDir,
}

impl Home {
    fn beneath(folder: &str) -> Self {
        let root = tempfile::tempdir_in(folder).unwrap();
        let path = root.path().canonicalize().unwrap();
        let home = Self { worktree: path.join("project"), path, sessions: Cell::new(0), _root: root };
        std::fs::create_dir(&home.worktree).unwrap();
        home.sh("git config --global user.name T; git config --global user.email t@example.com; git init -qb main");
        home
    }

    fn sh(&self, script: &str) {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).env_clear().env("HOME", &self.path).env("PATH", "/usr/bin:/bin");
        let output = command.current_dir(&self.worktree).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    fn launch(&self, depth: Depth) -> (Snapshot, Guarded) {
        self.launch_in(&self.worktree, depth, "", None)
    }

    fn launch_in(
        &self,
        worktree: &Path,
        depth: Depth,
        keys: &str,
        write: Option<&str>,
    ) -> (Snapshot, Guarded) {
        let context = Context {
            home: &self.path,
            worktree,
            agent: "run",
            agents: &[],
            variable: &|_| None,
            resolve: &|_| None,
        };
        let document = |text| Document { name: "test".into(), text };
        let layers =
            Layers { operator: document(format!("version: 1\n{keys}")), grants: None, worktree: None };
        let scope = write.map(|write| Scope::parse(&document(format!("write: {write}")), &context).unwrap());
        let ground = Ground {
            policy: &layers.merge(&context).unwrap(),
            scope: scope.as_ref(),
            repo: &Repo::discover(worktree, &self.path),
            depth,
            outside: &[],
            global: &[],
            state: &self.path.join("state"),
            session: &format!("{:012x}", self.sessions.replace(self.sessions.get() + 1)),
        };
        let mut guarded = None;
        let snapshot = super::before(&ground, |found| guarded = Some(found)).unwrap();
        (snapshot, guarded.unwrap())
    }
}

/// Waits until what was just written is old enough for the cache to vouch for it.
fn let_times_settle() {
    std::thread::sleep(std::time::Duration::from_millis(25));
}
