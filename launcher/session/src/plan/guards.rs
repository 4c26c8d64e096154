//! What a session may not read, and what it may not change.

use std::env;
use std::path::{Path, PathBuf};

use agent_shim_agents::{Agent, real as programs};
use agent_shim_fs::files::entries;
use agent_shim_fs::links::{both_forms, real};
use agent_shim_fs::paths::is_within;
use agent_shim_policy::{Facts, MACHINE_FILE, PathPattern, Reason, Regions, Rules};

use super::Plan;
use super::logins::{SettingsFile, Usual};
use super::places::{expand, leads_beyond};

impl Plan {
    pub(super) fn hide(&mut self, logins: Vec<PathBuf>) {
        let Usual { hidden: usual, mut mixed, mut readable, mut settings } = self.usual_secrets();
        let mut hidden = self.lay_out(&self.policy.secret, usual);
        // An entry of the policy's hides all of a file, and an exception none.
        mixed.retain(|file| matches!(hidden.at(&file.path), Some(Reason::Entry(it)) if it.line.is_none() && it.is_baseline()));
        readable.retain(|path| !hidden.covers(path) && !self.judge.is_revealed(path));
        (self.files.mixed, self.files.readable_logins) = (mixed, readable);
        logins.iter().for_each(|path| hidden.add(real(path), Some(Reason::Login)));
        // Dotfile managers link such files one by one.
        let mut targets = Vec::new();
        for (dir, reason) in hidden.iter() {
            let links = entries(dir).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
            let links = links.map(|entry| entry.path()).filter(|link| link.is_file() && hidden.covers(link));
            targets.extend(links.map(|link| (real(&link), reason.clone())));
        }
        targets.retain(|(path, _)| !self.may_be_tracked(path));
        targets.into_iter().for_each(|(path, reason)| hidden.add(path, Some(reason)));
        hidden.overwrite(&self.dirs.state, Some(Reason::ShimState));
        let has_own_rule = |path: &Path| match hidden.covers(path) {
            true => self.files.mixed.iter().any(|file| file.path == path),
            false => hidden.starts().any(|secret| is_within(secret, path.parent().unwrap_or(path))),
        };
        settings.retain(|file| has_own_rule(&file.path));
        let revealed = hidden.holes().filter(|path| path.is_file() && !self.is_in_project(path));
        settings.extend(revealed.map(SettingsFile::revealed));
        self.files.settings = settings;
        self.judge.hidden = hidden;
    }

    pub(super) fn protect(&mut self, of_others: Vec<PathBuf>) {
        let dirs = &self.dirs;
        let names =
            Agent::in_use(dirs).map(|it| it.name()).chain(self.policy.described.iter().map(|it| &**it));
        let shims = names.flat_map(|name| [dirs.bin.join(name), programs::kept_program(name, dirs)]);
        self.files.ours = shims.chain([dirs.bin.join(programs::LAUNCHER), dirs.config.clone()]).collect();

        let governing = self.all_needs().flat_map(|needs| &needs.protected).flat_map(|path| both_forms(path));
        let global = governing.chain(of_others.iter().map(|path| real(path)));
        self.files.global = global.filter(|path| !self.is_left_to_patterns(path)).collect();

        let programs = self.programs().into_iter().filter(|path| !self.is_in_project(&real(path)));
        let scope_files = self.judge.scopes.iter().map(|scope| PathBuf::from(&scope.file));
        let machine =
            self.machine_policy().map(|_| Path::new(MACHINE_FILE).with_file_name("").components().collect());
        let policies = machine.into_iter().chain([self.policy_file.clone()]);
        let own = programs.chain(scope_files).chain(policies).flat_map(|path| both_forms(&path));
        let own = own.filter(|path| !self.is_left_to_patterns(path)).chain(self.files.ours.iter().cloned());
        let mut frozen = self.lay_out(&self.policy.protected, Regions::default());
        // No exception reaches these.
        own.chain(self.files.global.iter().cloned())
            .for_each(|path| frozen.overwrite(&path, Some(Reason::Governing)));
        self.judge.frozen = frozen;
    }

    pub(super) fn watched(&self) -> Vec<PathBuf> {
        let within_reach = self.judge.frozen.starts().filter(|path| self.judge.granted.covers(path));
        let mut watched: Vec<_> =
            within_reach.filter(|path| !self.is_maintained(path)).map(Path::to_owned).collect();
        let rewritten = self.all_needs().flat_map(|needs| &needs.watched);
        watched.extend(rewritten.filter(|path| !self.is_left_to_patterns(path)).cloned());
        if !self.kernel.has_seals() {
            // Landlock does not stop a change of mode, and a shim without its run bit is passed over.
            watched.extend(self.files.ours.iter().filter(|path| **path != self.dirs.config).cloned());
            watched.extend(self.programs().iter().map(|path| real(path)));
        }
        watched
    }

    /// One list as regions, with `built_in` where its baseline starts. What it matches within the worktree is left to the walk, which knows what git tracks.
    fn lay_out(&self, rules: &Rules<PathPattern>, built_in: Regions<Reason>) -> Regions<Reason> {
        let (mut regions, mut built_in) = (Regions::default(), Some(built_in));
        for rule in rules.iter().filter(|rule| !rule.pattern.floats()) {
            for (path, reason) in
                built_in.take_if(|_| rule.origin.is_baseline()).iter().flat_map(Regions::iter)
            {
                if !regions.covers(path) {
                    regions.overwrite(path, Some(reason.clone()));
                }
            }
            let is_plain = rule.pattern.depth() == Some(0);
            // Starting in a folder must not take the machine's entry off it.
            let is_whole = rule.origin.is_machine() && rule.pattern.base() == self.repo.worktree;
            if self.is_in_project(rule.pattern.base()) && !(is_plain && (rule.exception || is_whole)) {
                continue;
            }
            // A folder that cannot be listed may hold matches, so an entry takes all of it and an exception none.
            for path in expand(&rule.pattern, !rule.exception) {
                if rule.exception && leads_beyond(&self.policy, rule, &path) {
                    continue;
                }
                // The policy holds a second form of a plain entry that goes through links.
                let path = if is_plain { path } else { real(&path) };
                if rule.exception || !path.parent().is_some_and(|above| self.is_in_project(above)) {
                    regions.overwrite(&path, (!rule.exception).then(|| Reason::from(&rule.origin)));
                }
            }
        }
        regions
    }

    /// Whether the walk of the worktree finds the path by the policy's own patterns.
    fn is_left_to_patterns(&self, path: &Path) -> bool {
        self.is_in_project(path) && self.judge.place_alone(path, Facts::default()).guard.is_some()
    }

    /// This one, and the agents' unless an update must be able to replace them.
    pub(super) fn programs(&self) -> Vec<PathBuf> {
        let own = self.program.iter().filter(|_| self.options.agent.is_some());
        // These are never hidden, and a user can name any file as a guest's program.
        let guests = self.children.iter().flat_map(|child| &child.program);
        let agents =
            own.chain(guests.filter(|path| !self.machine_hides(&real(path)))).filter(|_| !self.is_upkeep());
        env::current_exe().into_iter().chain(agents.cloned()).collect()
    }
}
