//! What a session may not read, and what it may not change.

use std::env;
use std::path::{Path, PathBuf};

use agent_shim_policy::{PathFacts, PathPattern, Rules, normalize};

use super::places::{around, expand};
use super::{Files, Plan};
use crate::agents::{self, real as programs};
use crate::paths::{in_real_folder, lies_in, real, through_links};

impl Plan {
    pub(super) fn hide(&self, files: &mut Files, strangers: Vec<PathBuf>) {
        let secret = &self.policy.secret;
        let is_secret = |path: &Path| self.policy.is_secret(path, PathFacts::FOLDER);
        files.revealed = self.listed(secret, true);
        files.revealed.retain(|path| !is_secret(path) && !path.starts_with(&self.dirs.state));
        files.hidden = self.listed(secret, false);
        files.hidden.extend(strangers.iter().map(|path| real(path)));
        // Dotfile managers link such files one by one.
        let entries = files.hidden.iter().flat_map(|folder| crate::files::entries(folder));
        let links = entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
            .map(|entry| entry.path());
        let targets = links.filter(|link| link.is_file()).map(|link| real(&link));
        let targets: Vec<_> =
            targets.filter(|path| !self.may_be_tracked(path) && !lies_in(path, &files.revealed)).collect();
        files.hidden.extend(targets);
        files.hidden.push(self.dirs.state.clone());
    }

    pub(super) fn protect(&self, files: &mut Files, of_strangers: Vec<PathBuf>) {
        let shims = agents::ALL.iter().flat_map(|agent| {
            [self.dirs.bin.join(agent.name()), programs::kept_program(agent.name(), &self.dirs)]
        });
        files.ours =
            shims.chain([self.dirs.bin.join(programs::LAUNCHER), self.dirs.config.clone()]).collect();
        files.protected = self.listed(&self.policy.protected, false);
        let excepted = self.listed(&self.policy.protected, true);
        files.protected = files.protected.iter().flat_map(|path| around(path, &excepted)).collect();
        let scope_file = self.scope.as_ref().map(|scope| PathBuf::from(&scope.file));
        let governing = self.all_needs().flat_map(|needs| needs.protected.iter().cloned());
        let programs = env::current_exe()
            .into_iter()
            .chain(self.real_programs())
            .filter(|path| !self.is_in_project(&real(path)));
        let both_forms = |path: PathBuf| match through_links(&path) {
            Some(target) => vec![in_real_folder(&path), target],
            None => vec![normalize(&path)],
        };
        files.global =
            governing.flat_map(both_forms).chain(of_strangers.iter().map(|path| real(path))).collect();
        files.global.retain(|path| !self.is_left_to_patterns(path));
        files.protected.extend(files.global.iter().cloned());
        files
            .protected
            .extend(programs.chain(scope_file).chain([self.policy_file.clone()]).flat_map(both_forms));
        files.protected.dedup();
        files.protected.retain(|path| !self.is_left_to_patterns(path));
    }

    pub(super) fn watched(&self, files: &Files) -> Vec<PathBuf> {
        let within_reach = |path: &&PathBuf| files.grant_of(path).is_some();
        let mut watched: Vec<_> =
            files.protected.iter().chain(&files.ours).filter(within_reach).cloned().collect();
        let rewritten = self.all_needs().flat_map(|needs| &needs.watched);
        watched.extend(rewritten.filter(|path| !self.is_left_to_patterns(path)).cloned());
        if !self.host.has_seals() {
            // Landlock does not stop a change of mode, and a shim without its run bit is passed over.
            watched.extend(files.ours.iter().filter(|path| **path != self.dirs.config).cloned());
            watched
                .extend(env::current_exe().into_iter().chain(self.real_programs()).map(|path| real(&path)));
        }
        watched
    }

    /// The paths of one list that do not depend on the worktree's contents, each with its links resolved.
    fn listed(&self, rules: &Rules<PathPattern>, exceptions: bool) -> Vec<PathBuf> {
        let rules = rules
            .iter()
            .filter(|rule| rule.exception == exceptions && !self.is_in_project(rule.pattern.base()));
        let rules = rules.filter(|rule| !rule.pattern.floats());
        rules
            .flat_map(|rule| match rule.pattern.depth() {
                // The policy holds a second form for these if they go through links.
                Some(0) => expand(&rule.pattern),
                _ => expand(&rule.pattern).iter().map(|path| real(path)).collect(),
            })
            .collect()
    }

    /// Whether the walk of the worktree finds the path by the policy's own patterns.
    fn is_left_to_patterns(&self, path: &Path) -> bool {
        self.is_in_project(path) && self.policy.guard(path, PathFacts::default()).is_some()
    }

    /// An update must be able to replace them.
    fn real_programs(&self) -> impl Iterator<Item = PathBuf> {
        let own = self.program.iter().filter(|_| self.order.agent.is_some());
        own.chain(self.guests.iter().flat_map(|guest| &guest.program)).filter(|_| !self.is_upkeep()).cloned()
    }
}
