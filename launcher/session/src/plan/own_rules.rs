//! Taking over the rules of the agents' own sandboxes, and refusing where the walls cannot hold them.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use agent_shim_agents::{Agent, Invocation, Needs, Purpose};
use agent_shim_fs::files::entries;
use agent_shim_fs::links::{real, through_links};
use agent_shim_fs::paths::lies_in;
use agent_shim_policy::{AgentRule, Effect, Facts, Guard, Kind, Origin, PathPattern, Surroundings};
use anyhow::{Result, anyhow, bail};

use super::places::expand;
use super::{ChildAgent, Plan};

/// The agent's rules, and the restrictions of those that it may start, since they share its walls.
pub(super) fn read(
    agent: Option<Agent>,
    children: &[ChildAgent],
    invocation: Invocation,
) -> Result<Vec<AgentRule>> {
    if invocation.request.purpose != Purpose::Work {
        return Ok(Vec::new());
    }
    let mut rules = agent.map(|agent| agent.rules(&invocation)).transpose()?.unwrap_or_default();
    for child in children {
        let theirs = invocation.for_other(&child.policy, |own| child.agent.rules(own))?;
        rules.extend(theirs.into_iter().filter(binds_guests).map(|rule| AgentRule { is_own: false, ..rule }));
    }
    Ok(rules)
}

/// Whether a guest's rule has to be part of the whole session's.
pub fn binds_guests(rule: &AgentRule) -> bool {
    !rule.is_grant()
        && !rule.is_default()
        && !matches!(rule.effect, Effect::Confine(_) | Effect::AskForGit { .. })
}

/// The agent's own process needs such a variable, and the rule was for its commands.
pub fn removes_login(rule: &AgentRule, needs: &Needs) -> bool {
    matches!(&rule.effect, Effect::RemoveVariable(name) if needs.credential_variables.contains(name))
}

/// The only folders of the worktree that may be written, if the rules name any, and a rule that says so.
pub fn confinement(rules: &[AgentRule]) -> Option<(Vec<PathBuf>, &Origin)> {
    let lists = rules.iter().filter_map(|rule| match &rule.effect {
        Effect::Confine(dirs) => Some((dirs.iter().map(|dir| real(dir)).collect::<Vec<_>>(), &rule.origin)),
        _ => None,
    });
    lists.reduce(|(one, _), (other, origin)| {
        let in_both = one.iter().chain(&other).filter(|dir| lies_in(dir, &one) && lies_in(dir, &other));
        (in_both.cloned().collect(), origin)
    })
}

/// All beneath `root` but git's own files, each with whether it is a folder.
fn walk(root: &Path) -> Vec<(PathBuf, bool)> {
    let (mut found, mut pending) = (Vec::new(), vec![root.to_owned()]);
    while let Some(dir) = pending.pop() {
        for entry in entries(&dir).filter(|entry| entry.file_name() != ".git") {
            let is_dir = entry.file_type().is_ok_and(|kind| kind.is_dir());
            pending.extend(is_dir.then(|| entry.path()));
            found.push((entry.path(), is_dir));
        }
    }
    found
}

impl Plan {
    pub(super) fn adopt(&mut self, mut rules: Vec<AgentRule>) -> Result<()> {
        if rules.is_empty() {
            return Ok(());
        }
        let needs: Vec<&Needs> = self.all_needs().collect();
        let mut state: Vec<_> = needs.iter().flat_map(|needs| needs.writable.clone()).collect();
        // A hidden link hides its target too, and `~/.claude.json` leads into the state.
        let agents = self.options.agent.into_iter().chain(self.children.iter().map(|child| child.agent));
        let logins = agents.flat_map(|agent| agent.profile().credential_files(self.invocation().anchors()));
        state.extend(logins.filter(|path| path.is_symlink()));
        let home = &self.dirs.home;
        let mut notices = Vec::new();
        let is_kept = |rule: &AgentRule| match &rule.effect {
            Effect::RemoveVariable(_) => !needs.iter().any(|needs| removes_login(rule, needs)),
            Effect::Write(path) if rule.is_own && home.starts_with(real(path.base())) => {
                notices.push(format!("{} grants nothing, since it holds your home folder", rule.origin));
                false
            }
            // The sandbox's promise was a command with no network.
            Effect::ApproveCommands { .. } => self.has_network_wall(),
            _ => true,
        };
        rules.retain(is_kept);
        self.notices.extend(notices);
        let dir = real(self.request.dir.as_ref().unwrap_or(&self.options.call.cwd));
        self.policy.adopt(rules, &Surroundings { state: &state, dir: &dir, resolve: &through_links }).map_err(|origin| {
            anyhow!("{origin} is no host that the network wall can deny; write it like example.com or *.example.com")
        })
    }

    /// Finds what the agents' rules and the machine's full paths guard, and the walk of the worktree would leave
    /// unsealed because git tracks it.
    pub(super) fn seal_tracked(&mut self) -> Result<()> {
        let (mut sealed, mut write_denied) = (Vec::new(), Vec::new());
        // One walk serves all the globs that match at any depth.
        let listing =
            LazyCell::new(|| if self.has_project() { walk(&self.repo.worktree) } else { Vec::new() });
        let existing = |pattern: &PathPattern| {
            let matches = match pattern.depth() {
                Some(_) => expand(pattern, false),
                None => listing
                    .iter()
                    .filter(|(path, is_dir)| pattern.matches(path, *is_dir))
                    .map(|(path, _)| path.clone())
                    .collect(),
            };
            matches.into_iter().map(|path| real(&path)).filter(|path| path.exists())
        };
        let needs_seals = |origin: &Origin| {
            anyhow!(
                "{origin} needs seals, and this host denies namespaces; `agent-shim doctor` has the remedy"
            )
        };
        for rule in &self.policy.adopted {
            let (guard, pattern) = match &rule.effect {
                Effect::Hide(pattern) => (Guard::Secret, pattern),
                Effect::Protect(pattern) => (Guard::Protected, pattern),
                Effect::DenyHost(_) if !self.has_network_wall() => bail!(
                    "{} denies a host, but this session's network is open; set `network: {{mode: allowlist, \
                     allow: [\"*\"]}}` in {}",
                    rule.origin,
                    self.policy_file.display()
                ),
                _ => continue,
            };
            let (before, mut is_exposed) = (sealed.len(), false);
            for path in existing(pattern) {
                if guard == Guard::Secret || self.judge.granted.covers(&path) {
                    is_exposed |= guard == Guard::Protected && self.judge.frozen.covers(&path);
                    self.find_guarded(&path, guard, &mut sealed);
                }
            }
            if guard == Guard::Protected && pattern.depth() == Some(0) && !rule.is_default() {
                let path = real(pattern.base());
                let guard =
                    self.judge.rule(&path, self.judge.place_alone(&path, Facts::default()), false).guard;
                if guard.is_some() && self.judge.granted.covers(&path) {
                    is_exposed |= !path.exists();
                    write_denied.push(path);
                }
            }
            if !self.kernel.has_seals() && !rule.is_default() && (is_exposed || sealed.len() > before) {
                return Err(needs_seals(&rule.origin));
            }
        }
        // A user chooses where to start, and what git tracks there.
        let Self { policy, judge, repo, .. } = &*self;
        for (guard, rules, laid_out) in [
            (Guard::Secret, &policy.secret, &judge.hidden),
            (Guard::Protected, &policy.protected, &judge.frozen),
        ] {
            for rule in rules.iter().filter(|rule| rule.origin.is_machine() && rule.origin.is_full_path()) {
                let (before, base) = (sealed.len(), rule.pattern.base());
                if base.starts_with(&repo.worktree) || repo.worktree.starts_with(base) {
                    let left = existing(&rule.pattern).filter(|path| !laid_out.covers(path));
                    left.for_each(|path| self.find_guarded(&path, guard, &mut sealed));
                }
                if !self.kernel.has_seals() && sealed.len() > before {
                    return Err(needs_seals(&rule.origin));
                }
            }
        }
        (self.sealed, self.files.write_denied) = (sealed, write_denied);
        Ok(())
    }

    fn find_guarded(&self, path: &Path, guard: Guard, found: &mut Vec<(Guard, PathBuf)>) {
        if !self.is_in_project(path) || path.is_symlink() {
            return;
        }
        let kind = if path.is_dir() { Kind::Dir } else { Kind::File };
        let place = self.judge.place_alone(path, Facts { kind, tracked: true, ..Facts::default() });
        if kind == Kind::Dir && self.judge.has_exception_beneath(path, guard) {
            entries(path).for_each(|entry| self.find_guarded(&entry.path(), guard, found));
        } else if place.guard >= Some(guard) {
            found.push((guard, path.to_owned()));
        }
    }

    /// A line for each rule that was taken over.
    pub fn own_rules(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.policy.adopted.iter().map(ToString::to_string).collect();
        lines.dedup();
        lines
    }

    /// The rule by which this path, in the repository's git folder, changes only by a commit; and the remedy.
    pub fn git_rule(&self, path: &Path) -> Option<(&Origin, &str)> {
        self.repo.common_dir.as_ref().filter(|dir| path.starts_with(dir))?;
        self.policy.adopted.iter().find_map(|rule| match &rule.effect {
            Effect::AskForGit { remedy } => Some((&rule.origin, remedy.as_str())),
            _ => None,
        })
    }

    /// Why a path in the worktree is read-only, if that is because of where the agent starts.
    pub fn outside_workspace(&self, path: &Path) -> Option<String> {
        let (_, origin) = confinement(&self.policy.adopted)?;
        (self.is_in_project(path) && !self.judge.granted.covers(path)).then(|| {
            format!(
                "it is outside the workspace of {origin}; start at the worktree's root, or pass `--add-dir`"
            )
        })
    }
}
