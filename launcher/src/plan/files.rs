//! Which paths a session may write, and which it may not read.

use std::env;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use agent_shim_policy::{PathFacts, PathPattern, Rules};
use anyhow::Result;

use super::Plan;
use super::caches::Caches;
use super::paths::{around, expand, lies_in, resolve_grant};
use crate::agents::{self, real as programs};
use crate::dirs::real;

const GIT_CONTROLS: [&str; 4] = ["hooks", "config", "config.worktree", "commondir"];

/// Paths are absolute and free of links. Those in the worktree that depend on what git tracks
/// come later, from the snapshot.
#[derive(Default)]
pub struct Files {
    pub writable: Vec<Grant>,
    /// Neither read nor written.
    pub hidden: Vec<PathBuf>,
    /// Readable although they lie in something hidden.
    pub revealed: Vec<PathBuf>,
    /// Not written although they may lie in something writable.
    pub protected: Vec<PathBuf>,
    /// The shim's own files. Without seals Landlock keeps them out of every grant.
    pub ours: Vec<PathBuf>,
    /// Seen empty, and written to no effect.
    pub throwaway: Vec<PathBuf>,
    /// Writable folders that seals keep from being renamed, since a sealed folder lies in them.
    pub pinned: Vec<PathBuf>,
    pub sockets: Vec<PathBuf>,
    /// Governing paths that the wall does not put wholly out of reach, and so the sweep compares.
    pub watched: Vec<PathBuf>,
    /// The agents' own settings, which a link can put inside a worktree.
    pub global: Vec<PathBuf>,
    pub caches: Caches,
}

pub struct Grant {
    pub path: PathBuf,
    /// The rule or the reason behind it.
    pub why: String,
}

/// The files of the agents that this session does not run.
#[derive(Default)]
pub(super) struct Strangers {
    pub credentials: Vec<PathBuf>,
    pub governing: Vec<PathBuf>,
}

impl Files {
    pub fn grant_of(&self, path: &Path) -> Option<&Grant> {
        self.writable.iter().find(|grant| path.starts_with(&grant.path))
    }

    pub fn is_hidden(&self, path: &Path) -> bool {
        lies_in(path, &self.hidden) && !lies_in(path, &self.revealed)
    }

    pub fn granted(&self) -> Vec<PathBuf> {
        self.writable.iter().map(|grant| grant.path.clone()).collect()
    }
}

impl Plan {
    pub(super) fn lay_out_files(&mut self, strangers: Strangers) -> Result<()> {
        let mut files = Files::default();
        self.hide(&mut files, strangers.credentials);
        self.protect(&mut files, strangers.governing);
        self.judge_worktree(&files);
        self.grant(&mut files)?;
        // The walk of the worktree does not see a second repository that the operator granted.
        let others = files
            .granted()
            .into_iter()
            .filter(|path| !self.is_in_project(path))
            .map(|path| path.join(".git"));
        let controls =
            others.filter(|git| git.is_dir()).flat_map(|git| GIT_CONTROLS.map(|name| git.join(name)));
        files.protected.extend(controls);
        files.throwaway =
            self.all_needs().flat_map(|needs| &needs.throwaway).map(|path| in_real_folder(path)).collect();
        files.caches = Caches::plan(&self.dirs, &self.repo, self.is_upkeep(), &files);
        files.watched = self.watched(&files);
        if self.host.has_seals() {
            self.spare_sealed_folders(&mut files);
        }
        self.files = files;
        Ok(())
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

    /// False in HOME and above it.
    pub fn has_project(&self) -> bool {
        !self.dirs.home.starts_with(&self.repo.worktree)
    }

    fn hide(&self, files: &mut Files, strangers: Vec<PathBuf>) {
        let secret = &self.policy.secret;
        let is_secret =
            |path: &Path| self.policy.is_secret(path, PathFacts { is_dir: true, ..PathFacts::default() });
        files.revealed = self.listed(secret, true);
        files.revealed.retain(|path| !is_secret(path) && !path.starts_with(&self.dirs.state));
        files.hidden = self.listed(secret, false);
        files.hidden.extend(strangers.iter().map(|path| real(path)));
        // Dotfile managers link such files one by one.
        let entries =
            files.hidden.iter().flat_map(|folder| std::fs::read_dir(folder).into_iter().flatten().flatten());
        let links = entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
            .map(|entry| entry.path());
        let targets = links.filter(|link| link.is_file()).map(|link| real(&link));
        let targets: Vec<_> =
            targets.filter(|path| !self.may_be_tracked(path) && !lies_in(path, &files.revealed)).collect();
        files.hidden.extend(targets);
        files.hidden.push(self.dirs.state.clone());
    }

    fn protect(&self, files: &mut Files, of_strangers: Vec<PathBuf>) {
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
        let both_forms = |path: PathBuf| [in_real_folder(&path), real(&path)];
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

    fn is_in_project(&self, path: &Path) -> bool {
        self.has_project() && path.starts_with(&self.repo.worktree)
    }

    /// Such a file must never be sealed or hidden: git would take what it sees for a change.
    pub fn may_be_tracked(&self, path: &Path) -> bool {
        self.repo.git_dir.is_some() && self.is_in_project(path)
    }

    /// Whether the walk of the worktree finds the path by the policy's own patterns.
    fn is_left_to_patterns(&self, path: &Path) -> bool {
        self.is_in_project(path) && self.policy.guard(path, PathFacts::default()).is_some()
    }

    /// An update must be able to replace them.
    fn real_programs(&self) -> impl Iterator<Item = PathBuf> {
        let own = self.order.agent.map(|agent| (agent, &self.policy));
        let all = own.into_iter().chain(self.guests.iter().map(|guest| (guest.agent, &guest.policy)));
        all.filter(|_| !self.is_upkeep()).filter_map(|(agent, policy)| {
            agent.real_program(&self.order.call, &self.dirs, policy.real.as_deref()).ok()
        })
    }

    fn judge_worktree(&mut self, files: &Files) {
        let worktree = &self.repo.worktree;
        let why = if !self.has_project() {
            "is or holds your home folder"
        } else if files.is_hidden(worktree)
            || lies_in(worktree, &files.protected)
            || lies_in(worktree, &files.ours)
        {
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

    fn grant(&self, files: &mut Files) -> Result<()> {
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
            wanted.extend(granted(&self.policy.writable));
        }
        let mut agents_write: Vec<_> = wanted.iter().map(|(path, _)| real(path)).collect();
        agents_write.extend(self.has_project().then(|| self.repo.worktree.clone()));
        for (path, why) in wanted {
            let path = resolve_grant(&path, &agents_write)?;
            let guarded =
                files.is_hidden(&path) || lies_in(&path, &files.protected) || lies_in(&path, &files.ours);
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

    fn watched(&self, files: &Files) -> Vec<PathBuf> {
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

    /// An agent's plugins can be thousands of files, too many to walk at each launch. A sealed folder needs
    /// no sweep. A sealed file does, since an editor outside drops its seal by replacing it.
    fn spare_sealed_folders(&self, files: &mut Files) {
        let governing = self.all_needs().flat_map(|needs| &needs.protected);
        for folder in governing.filter(|path| path.symlink_metadata().is_ok_and(|found| found.is_dir())) {
            let folder = real(folder);
            let Some(grant) = files.grant_of(&folder).map(|grant| grant.path.clone()) else { continue };
            let between =
                folder.ancestors().skip(1).take_while(|above| *above != grant && above.starts_with(&grant));
            files.pinned.extend(between.map(Path::to_owned));
            files.watched.retain(|path| *path != folder);
        }
        files.pinned.sort();
        files.pinned.dedup();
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

/// Resolves the links above a path, and leaves the path itself as it is.
fn in_real_folder(path: &Path) -> PathBuf {
    path.parent()
        .zip(path.file_name())
        .map_or_else(|| path.to_owned(), |(folder, name)| real(folder).join(name))
}
