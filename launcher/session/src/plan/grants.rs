//! What a session may write, and which sockets it may reach.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use agent_shim_fs::cover::around;
use agent_shim_fs::links::real;
use agent_shim_fs::paths::lies_in;
use agent_shim_policy::{Document, Layers, Origin, PathPattern, Policy, Reason, Rule, Surroundings};
use anyhow::{Result, anyhow};

use super::own_rules::confinement;
use super::places::{expand, leads_beyond, resolve_grant};
use super::{Plan, merge};

impl Plan {
    pub(super) fn judge_worktree(&mut self) {
        let why = if !self.has_project() {
            "is or holds your home folder"
        } else if self.is_guarded(&self.repo.worktree) {
            "is secret or protected"
        } else {
            return;
        };
        self.judge.read_only = Some(format!("it {why}"));
        if !self.is_upkeep() {
            let worktree = self.repo.worktree.display();
            self.notices.push(format!(
                "no writable worktree, since {worktree} {why}; start in a project's folder to edit"
            ));
        }
    }

    pub(super) fn grant(&mut self) -> Result<()> {
        let wanted = self.wanted();
        let mut agents_write: Vec<_> = wanted.iter().map(|(path, _)| real(path)).collect();
        agents_write.extend(self.has_project().then(|| self.repo.worktree.clone()));
        let holes: Vec<_> =
            self.judge.hidden.holes().chain(self.judge.frozen.holes()).map(Path::to_owned).collect();
        for (path, why) in wanted {
            let path = resolve_grant(&path, &agents_write)?;
            let whole = Some(&path).filter(|path| !self.judge.granted.covers(path));
            // What an exception takes out of a guarded folder needs a mount and a rule of its own.
            for path in
                whole.into_iter().chain(holes.iter().filter(|hole| hole.starts_with(&path) && hole.exists()))
            {
                if !self.is_guarded(path) {
                    self.judge.granted.add(path, Some(why.clone()));
                }
            }
        }
        for (path, _) in granted(&self.policy.sockets.clone(), &mut self.policy) {
            let path = resolve_grant(&path, &agents_write)?;
            if self.machine_hides(&path) {
                continue;
            }
            // ssh and gpg keep their agents' sockets among their keys.
            if path.metadata().is_ok_and(|found| found.file_type().is_socket()) {
                self.judge.hidden.lift(&path);
            }
            self.files.sockets.push(path);
        }
        Ok(())
    }

    /// The same plan with the hosts, commands and sockets of other `grants`. Also returns their whole policy.
    /// Nothing that the session can write is read again.
    pub fn regranted(&self, grants: Option<Document>) -> Result<(Self, Policy)> {
        let layers = Layers { grants, ..self.layers.clone() };
        let mut policy = merge(&layers, &self.dirs, &self.repo, self.options.agent_name())?;
        let around = Surroundings { state: &[], dir: &self.repo.worktree, resolve: &|_| None };
        policy
            .adopt(self.policy.adopted.clone(), &around)
            .map_err(|origin| anyhow!("{origin} is no host"))?;
        let (mut plan, writable): (_, Vec<_>) =
            (self.clone(), self.judge.granted.starts().map(Path::to_owned).collect());
        let sockets = granted(&policy.sockets.clone(), &mut policy);
        let sockets = sockets.iter().map(|(path, _)| resolve_grant(path, &writable));
        plan.files.sockets = sockets.flatten().filter(|path| !self.machine_hides(path)).collect();
        plan.policy.allowed_hosts = policy.allowed_hosts.clone();
        plan.policy.denied_commands = policy.denied_commands.clone();
        Ok((plan, policy))
    }

    /// The agent's own instructions that the operator has taken out of `filesystem.protected` by name.
    pub(super) fn granted_instructions(&self) -> Vec<PathBuf> {
        let Some(profile) = self.options.agent.map(|agent| agent.profile()) else { return Vec::new() };
        let lifted =
            || self.policy.protected.iter().filter(|it| it.exception && !self.policy.is_adopted(&it.origin));
        let mut paths = profile.paths(&profile.instructions, self.invocation().anchors());
        paths.retain(|path| {
            lifted().any(|rule| rule.pattern.depth() == Some(0) && rule.pattern.base() == real(path))
        });
        paths
    }

    /// A script in one stays guarded if the agent's settings name it.
    pub(super) fn open_granted_instructions(&mut self) {
        for granted in self.granted_instructions() {
            let stays =
                |path: &PathBuf| *path != granted && !(path.parent() == Some(&granted) && path.is_dir());
            self.needs.protected.retain(stays);
            self.needs.watched.retain(stays);
        }
    }

    /// Each with what asks for it.
    fn wanted(&mut self) -> Vec<(PathBuf, String)> {
        let mut wanted = Vec::new();
        if self.judge.read_only.is_none() && !self.is_upkeep() {
            let worktree = &self.repo.worktree;
            match confinement(&self.policy.adopted).filter(|(dirs, _)| !lies_in(worktree, dirs)) {
                Some((dirs, origin)) => {
                    let parts = dirs.into_iter().filter(|dir| dir.starts_with(worktree));
                    wanted.extend(parts.map(|dir| (dir, format!("the workspace of {origin}"))));
                    // Beneath /tmp the rest would seem writable.
                    self.judge.private.add(worktree, None);
                }
                None => wanted.push((worktree.clone(), "the worktree".to_owned())),
            }
            let git = self.repo.common_dir.iter().filter(|path| self.judge.git_guard(path, true).is_none());
            wanted.extend(git.map(|path| (path.clone(), "the worktree's git folder".to_owned())));
        }
        let state = self.all_needs().flat_map(|needs| &needs.writable);
        wanted.extend(state.map(|path| (path.clone(), "the agent's own state".to_owned())));
        wanted.extend(
            self.needs.outputs.iter().map(|(flag, file)| (file.clone(), format!("the flag `{flag}`"))),
        );
        let (mut adopted, listed): (Vec<_>, Vec<_>) =
            self.policy.writable.iter().cloned().partition(|rule| self.policy.is_adopted(&rule.origin));
        adopted.extend(listed.iter().filter(|rule| rule.exception && rule.origin.is_machine()).cloned());
        wanted.extend(granted(&adopted, &mut self.policy).into_iter().filter(|(path, _)| path.exists()));
        // An agent that would have been read-only gets none of the policy's grants either.
        if self.needs.read_only.is_none() {
            let (present, absent): (Vec<_>, Vec<_>) =
                granted(&listed, &mut self.policy).into_iter().partition(|(path, _)| path.exists());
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
        wanted
    }

    pub(super) fn machine_hides(&self, path: &Path) -> bool {
        self.judge.hidden.at(path).is_some_and(Reason::is_machine)
    }

    fn is_guarded(&self, path: &Path) -> bool {
        self.judge.rule_outside(path).guard.is_some()
    }
}

/// The paths that a list grants, less its exceptions, each with its rule. Notes the entries that the machine overrules.
fn granted(rules: &[Rule<PathPattern>], policy: &mut Policy) -> Vec<(PathBuf, String)> {
    let (mut granted, mut overruled) = (Vec::<(PathBuf, &Origin)>::new(), Vec::new());
    for rule in rules {
        let paths = expand(&rule.pattern, rule.exception);
        if !rule.exception {
            for path in paths {
                match leads_beyond(policy, rule, &path) {
                    true => overruled.push(&rule.origin),
                    false => granted.push((path, &rule.origin)),
                }
            }
            continue;
        }
        // Either may go through links, as /var/run does. The grant keeps its own for `resolve_grant`.
        let excepted: Vec<_> = paths.iter().map(|path| real(path)).collect();
        for (path, origin) in std::mem::take(&mut granted) {
            let target = real(&path);
            if lies_in(&path, &paths) || lies_in(&target, &excepted) {
                overruled.extend(rule.origin.is_machine().then_some(origin));
                continue;
            }
            let holes: Vec<_> =
                excepted.iter().filter_map(|it| Some(path.join(it.strip_prefix(&target).ok()?))).collect();
            let parts = around(&path, holes.iter().chain(&paths).map(PathBuf::as_path));
            granted.extend(parts.into_iter().map(|part| (part, origin)));
        }
    }
    overruled.dedup();
    policy
        .overruled
        .extend(overruled.into_iter().filter(|it| !it.is_machine() && !it.is_baseline()).cloned());
    granted.into_iter().map(|(path, origin)| (path, origin.to_string())).collect()
}
