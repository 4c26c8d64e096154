//! What a session may write, and which sockets it may reach.

use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use agent_shim_policy::{PathPattern, Rules};
use anyhow::Result;

use super::files::Grant;
use super::places::{around, expand, resolve_grant};
use super::{Files, Plan};
use crate::paths::real;

impl Plan {
    pub(super) fn judge_worktree(&mut self, files: &Files) {
        let worktree = &self.repo.worktree;
        let why = if !self.has_project() {
            "is or holds your home folder"
        } else if files.is_hidden(worktree) || files.is_protected(worktree) {
            "is secret or protected"
        } else {
            return;
        };
        self.read_only = Some(format!("it {why}"));
        if !self.is_upkeep() {
            let worktree = worktree.display();
            self.notices.push(format!(
                "no writable worktree, since {worktree} {why}; start in a project's folder to edit"
            ));
        }
    }

    pub(super) fn grant(&mut self, files: &mut Files) -> Result<()> {
        let mut wanted = Vec::new();
        if self.read_only.is_none() && !self.is_upkeep() {
            wanted.push((self.repo.worktree.clone(), "the worktree".to_owned()));
            wanted.extend(
                self.repo
                    .common_dir
                    .iter()
                    .map(|path| (path.clone(), "the worktree's git folder".to_owned())),
            );
        }
        let state = self.all_needs().flat_map(|needs| &needs.writable);
        wanted.extend(state.map(|path| (path.clone(), "the agent's own state".to_owned())));
        // An agent that would have been read-only gets none of the operator's grants either.
        if self.needs.read_only.is_none() {
            let (present, absent): (Vec<_>, Vec<_>) =
                granted(&self.policy.writable).into_iter().partition(|(path, _)| path.exists());
            wanted.extend(present);
            let absent = absent
                .iter()
                .filter(|(path, _)| !wanted.iter().any(|(granted, _)| path.starts_with(granted)));
            self.notices.extend(
                absent.map(|(path, why)| {
                    format!("{why} grants nothing, since {} does not exist", path.display())
                }),
            );
        }
        let mut agents_write: Vec<_> = wanted.iter().map(|(path, _)| real(path)).collect();
        agents_write.extend(self.has_project().then(|| self.repo.worktree.clone()));
        for (path, why) in wanted {
            let path = resolve_grant(&path, &agents_write)?;
            let guarded = files.is_hidden(&path) || files.is_protected(&path);
            if !guarded && files.grant_of(&path).is_none() {
                files.writable.push(Grant { path, why });
            }
        }
        for (path, _) in granted(&self.policy.sockets) {
            files.sockets.push(resolve_grant(&path, &agents_write)?);
        }
        // ssh and gpg keep their agents' sockets among their keys.
        let is_socket = |path: &&PathBuf| path.metadata().is_ok_and(|found| found.file_type().is_socket());
        files.revealed.extend(files.sockets.iter().filter(is_socket).cloned());
        Ok(())
    }
}

/// The paths that a list grants, less its exceptions, each with its rule.
fn granted(rules: &Rules<PathPattern>) -> Vec<(PathBuf, String)> {
    let mut granted: Vec<(PathBuf, String)> = Vec::new();
    for rule in rules.iter() {
        let paths = expand(&rule.pattern);
        if rule.exception {
            let parts = |(path, why): (PathBuf, String)| {
                around(&path, &paths).into_iter().map(move |part| (part, why.clone()))
            };
            granted = granted.into_iter().flat_map(parts).collect();
        } else {
            granted.extend(paths.into_iter().map(|path| (path, rule.origin.to_string())));
        }
    }
    granted
}
