//! Tests of what the programs do not show: the cache, the paths to seal and the judgement of one write.

mod cache;
mod places;
mod repository;

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::Command;

use agent_shim_fs::git::Repo;
use agent_shim_policy::{AgentKeys, Context, Document, Judge, Layers, Scope};
use tempfile::TempDir;

use crate::rules::Depth;
use crate::snapshot::Extent;
use crate::{Guarded, Snapshot};

/// A HOME with an empty repository at `~/project`.
struct Home {
    path: PathBuf,
    worktree: PathBuf,
    sessions: Cell<u32>,
    _root: TempDir,
}

impl Home {
    fn beneath(dir: &str) -> Self {
        let root = tempfile::tempdir_in(dir).unwrap();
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
        let protected = [".mcp.json", "**/.claude/settings*.json", "**/.claude/hooks", "**/.claude/skills"]
            .map(String::from);
        let context = Context {
            home: &self.path,
            worktree,
            agent: "run",
            agents: &[AgentKeys { protected: &protected, ..AgentKeys::default() }],
            variable: &|_| None,
            resolve: &|_| None,
        };
        let document = |text| Document { name: "test".into(), text };
        let layers = Layers {
            machine: None,
            operator: document(format!("version: 1\n{keys}")),
            grants: None,
            worktree: None,
        };
        let scope = write.map(|write| Scope::parse(&document(format!("write: {write}")), &context).unwrap());
        let (policy, repo) = (layers.merge(&context).unwrap(), Repo::discover(worktree, &self.path));
        let mut judge = Judge::new(&policy, worktree, repo.common_dir.as_deref());
        judge.scopes.extend(scope);
        let extent = Extent {
            policy: &policy,
            judge: &judge,
            repo: &repo,
            has_seals: true,
            depth,
            outside: &[],
            global: &[],
            info_exclude: None,
            state: &self.path.join("state"),
            session: &format!("{:012x}", self.sessions.replace(self.sessions.get() + 1)),
        };
        let mut guarded = None;
        let snapshot = Snapshot::take(&extent, |found| guarded = Some(found)).unwrap();
        (snapshot, guarded.unwrap())
    }
}

/// Waits until what was just written is old enough for the cache to vouch for it.
fn let_times_settle() {
    std::thread::sleep(std::time::Duration::from_millis(25));
}
