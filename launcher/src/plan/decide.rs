//! The decision on one path, for the hook and for `explain`.

use std::path::Path;

use agent_shim_policy::{Guard, PathFacts};

use super::Plan;
use crate::allow::Grant;
use crate::paths::lies_in;
use crate::sweep::Snapshot;

/// The reason, whether the answer is yes or no. `path` is absolute and free of links.
pub type Decision = Result<String, String>;

/// How the reason begins for a write that nothing forbids and nothing allows.
pub const UNGRANTED: &str = "no rule grants it";

impl Plan {
    pub fn may_read(&self, path: &Path, snapshot: &Snapshot) -> Decision {
        if self.is_in_project(path) {
            return snapshot.judge_read(path).map_or_else(|| Ok("no rule hides it".into()), Err);
        }
        if !self.files.is_hidden(path) {
            return Ok("no rule hides it".into());
        }
        Err(match self.policy.guard(path, PathFacts::FOLDER) {
            Some(Guard::Secret(origin)) => origin.to_string(),
            _ if path.starts_with(&self.dirs.state) => "it is the shim's own state".into(),
            _ => "it is another agent's credential, or a link to it is secret".into(),
        })
    }

    /// Whether an entry of the policy guards a path, which `agent-shim allow write` can lift.
    pub fn policy_guards(&self, path: &Path) -> bool {
        self.policy.guard(path, PathFacts { is_dir: path.is_dir(), ..PathFacts::default() }).is_some()
    }

    /// The rule that forbids a write even where something grants it.
    pub fn guard_against_write(&self, path: &Path, snapshot: &Snapshot) -> Option<String> {
        let is_guarded = self.files.is_protected(path);
        let guard = self.policy.guard(path, PathFacts::FOLDER);
        let rule = || guard.map_or("it governs the agents".into(), |guard| guard.origin().to_string());
        self.may_read(path, snapshot)
            .err()
            .or_else(|| snapshot.judge_write(path))
            .or_else(|| is_guarded.then(rule))
    }

    pub fn may_write(&self, path: &Path, snapshot: &Snapshot) -> Decision {
        let files = &self.files;
        self.guard_against_write(path, snapshot).map_or(Ok(()), Err)?;
        if let Some(grant) = files.grant_of(path) {
            return Ok(grant.why.clone());
        }
        if let Some(why) = self.read_only.as_ref().filter(|_| self.is_in_project(path)) {
            return Err(format!("the worktree is read-only: {why}"));
        }
        let mut private = ["/tmp", "/dev/shm"]
            .map(Path::new)
            .into_iter()
            .chain(files.caches.each.iter().map(|cache| &*cache.operators));
        let holds_home =
            |folder: &Path| self.dirs.home.starts_with(folder) && path.starts_with(&self.dirs.home);
        if self.host.has_seals() && private.any(|folder| path.starts_with(folder) && !holds_home(folder)) {
            return Ok("the session writes to a copy of its own".into());
        }
        if path.starts_with(files.caches.own()) || lies_in(path, &crate::wall::devices()) {
            return Ok("the baseline grants it".into());
        }
        Err(format!(
            "{UNGRANTED}; `{}` would, as `filesystem.writable`",
            Grant::Write { path: path.into() }.command()
        ))
    }
}
