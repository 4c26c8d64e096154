//! The second wall: what the agent's own process keeps from the commands that it starts.

use std::path::{Path, PathBuf};

use agent_shim_agents::{Agent, Purpose};
use agent_shim_fs::links::{in_real_dir, real};
use agent_shim_fs::paths::lies_in;
use agent_shim_policy::{Exemption, Guard, PathPattern, Upkeep};

use super::Plan;
use crate::secrets::{self, stand_in};

/// In the state folder: where seals show the session's own copy of the agent's settings.
pub const COPIES: &str = "agent-shim";

/// Paths are absolute and free of links.
#[derive(Debug, Clone)]
pub struct SecondWall {
    pub agent: Agent,
    /// Commands can read most of it, and write only `writable`.
    pub state: PathBuf,
    /// Its further folders, to which the same applies.
    pub more_state: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub logins: Vec<PathBuf>,
    pub maintained: Vec<PathBuf>,
    /// Variables that commands do not get.
    pub withheld: Vec<String>,
}

impl SecondWall {
    pub fn state_dirs(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.state].into_iter().chain(&self.more_state)
    }
}

impl Plan {
    /// Call it once the grants are known.
    pub(super) fn plan_second_wall(&mut self) {
        let Some(agent) =
            self.options.agent.filter(|it| it.is_known() && self.request.purpose == Purpose::Work)
        else {
            return;
        };
        let (name, state) = (agent.name(), real(&agent.profile().state_dir(&self.dirs.home)));
        // Landlock cannot take a folder out of one in which files may be made.
        let around = if state == self.repo.worktree { Some(&*state) } else { state.parent() };
        let around = around.and_then(|dir| self.judge.granted.at(dir));
        let why_not = match around {
            // The operator chose this, and an agent that a command starts needs the login.
            _ if self.policy.may_start.deciding(|it| it == name).is_some() => return,
            _ if !self.kernel.can_stop_execs => "another sandbox keeps the watcher from them".to_owned(),
            Some(grant) => format!("{} lies in what they may write ({grant})", state.display()),
            None => return self.lay_out_second_wall(agent, state),
        };
        self.notices
            .push(format!("{name}'s commands can read its login and change its state, since {why_not}"));
    }

    fn lay_out_second_wall(&mut self, agent: Agent, state: PathBuf) {
        let (profile, invocation) = (agent.profile(), self.invocation());
        let (table, anchors) = (&profile.second_wall, invocation.anchors());
        let paths = |entries| profile.paths(entries, anchors).into_iter();
        let logins: Vec<_> = paths(&profile.logins).map(|path| real(&path)).collect();
        // One that links elsewhere could be written from there, and stays guarded.
        let maintained: Vec<_> = paths(&table.maintained)
            .map(|path| in_real_dir(&path))
            .filter(|path| path.starts_with(&state) && !path.is_symlink())
            .collect();
        let mut more_state: Vec<_> =
            profile.state_dirs(anchors.home).iter().skip(1).map(|it| real(it)).collect();
        more_state.retain(|dir| !dir.parent().is_some_and(|above| self.judge.granted.covers(above)));
        more_state.retain(|dir| *dir != self.repo.worktree);
        let is_inside =
            |path: &&Path| more_state.iter().chain([&state]).any(|dir| path.starts_with(dir) && path != dir);
        let granted = self.judge.granted.starts().filter(is_inside);
        let writable = paths(&table.writable)
            .map(|path| in_real_dir(&path))
            .chain(granted.map(Path::to_owned))
            .chain(self.granted_instructions().iter().map(|path| real(path)))
            .collect();

        let whole = |path: &PathBuf| PathPattern::at(path, None);
        let memory = ["**/environ", "**/mem"].map(|glob| PathPattern::at(Path::new("/proc"), Some(glob)));
        let secret = logins.iter().map(whole).chain(memory).map(|pattern| (pattern, Guard::Secret));
        let copies = state.join(COPIES);
        let kept = profile.records(anchors).into_iter().chain(maintained.iter().chain([&copies]).map(whole));
        let reserved = secret.chain(kept.map(|pattern| (pattern, Guard::Protected))).collect();
        let withheld = self.withheld_variables(&table.withheld, &logins);
        self.judge.reserved = reserved;
        self.judge
            .exemptions
            .extend(maintained.iter().map(|path| Exemption { path: whole(path), upkeep: Upkeep::Anything }));
        self.second_wall =
            Some(SecondWall { agent, state, more_state, writable, logins, maintained, withheld });
    }

    /// A variable stays if an agent that commands may start needs it, or if the operator lifted it by name.
    fn withheld_variables(&self, more: &[String], logins: &[PathBuf]) -> Vec<String> {
        let is_lifted = |name: &String| self.policy.kept_variables.contains(name);
        let is_needed =
            |name: &String| self.children.iter().any(|child| child.needs.credential_variables.contains(name));
        // Codex loads these by itself.
        let loaded =
            logins.iter().filter(|path| path.ends_with(".env")).flat_map(|path| stand_in::keys_in(path));
        let loaded = loaded.filter(|name| self.policy.removed_variable(name).is_some());
        let names = self.needs.credential_variables.iter().chain(more).cloned().chain(loaded);
        names.filter(|name| !is_lifted(name) && !is_needed(name)).collect()
    }

    /// Whether the second wall keeps commands from reading, or from writing, a path in the state folder.
    pub fn is_closed_to_commands(&self, path: &Path, to_write: bool) -> bool {
        let Some(wall) = self.second_wall.as_ref().filter(|wall| !lies_in(path, &wall.writable)) else {
            return false;
        };
        let inside = |dir| Some((dir, path.strip_prefix(dir).ok()?.iter().next()?));
        let Some((dir, name)): Option<(&PathBuf, _)> = wall.state_dirs().find_map(inside) else {
            return false;
        };
        let (profile, entry, name) = (wall.agent.profile(), dir.join(name), name.to_string_lossy());
        let is_hidden =
            profile.logins.iter().chain(&profile.second_wall.hidden).any(|start| name.starts_with(start));
        // A temporary file may be renamed to a login, and its rule would go with it.
        let is_temporary = (name.starts_with('.') || name.contains(".tmp")) && !entry.is_dir();
        let is_like = |file: &String| file.rsplit('/').next().is_some_and(|file| name.contains(file));
        to_write
            || is_hidden
            || is_temporary
            || wall.logins.iter().any(|login| login.starts_with(&entry))
            || profile.settings_files().any(is_like) && secrets::is_in_file(&entry)
            || name == COPIES
                && !profile.settings.is_empty()
                && self.is_closed_to_commands(&wall.state.join(&profile.settings), false)
            || self.policy.hides_from_commands(&entry, entry.is_dir())
    }

    /// Whether only the agent's own process can change this path, which then needs no seal and no sweep.
    pub fn is_maintained(&self, path: &Path) -> bool {
        self.second_wall.iter().flat_map(|wall| &wall.maintained).any(|own| path.starts_with(own))
    }
}
