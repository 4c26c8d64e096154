//! What Codex's own sandbox would have enforced.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use agent_shim_fs::links::real;
use agent_shim_fs::paths::lies_in;
use agent_shim_policy::{AgentRule, Effect, Origin, PathPattern};
use anyhow::{Result, bail};

use super::cli::{AUTO_REVIEW, BYPASS, Cli, SANDBOX};
use super::config::Config;
use crate::adapter::Invocation;
use crate::source::{COMMAND_LINE, Setting, Source, highest, pattern};

/// Codex keeps these read-only in each folder that it may write.
const READ_ONLY_NAMES: [&str; 3] = [".agents", ".aws", ".codex"];
const ESCALATE: &str = "Ask for approval: run it again with `sandbox_permissions: \"require_escalated\"`. If nobody \
                        can be asked, the operator can pass `--sandbox danger-full-access`, which keeps the policy's \
                        walls but drops the rules of a permission profile.";
/// It ends a cycle.
const MAX_PARENTS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    ReadOnly,
    Workspace,
    FullAccess,
    /// A profile that extends none of those.
    Bare,
}

/// The sandbox that some layers of config ask for.
struct Sandbox<'a> {
    mode: Mode,
    /// What chose it.
    origin: Origin,
    is_own: bool,
    layers: Vec<&'a Source>,
    /// The tables of the chosen profile, the one that wins last. `None` if a mode was chosen.
    profile: Option<Vec<Setting<'a>>>,
    dir: &'a Path,
    invocation: &'a Invocation<'a>,
}

/// A path, and the setting that says `read`, `write` or `deny` for it.
type Entry<'a> = (PathPattern, Setting<'a>);

/// What the operator's own layers ask for, and then what a project's make of it. Both hold.
pub struct Sandboxes<'a>(Vec<Sandbox<'a>>);

impl<'a> Sandboxes<'a> {
    pub fn of(config: &'a Config, cli: &Cli, invocation: &'a Invocation) -> Self {
        let own = config.layers.iter().filter(|layer| layer.is_own).collect();
        let all = config.layers.iter().any(|layer| !layer.is_own).then(|| config.layers.iter().collect());
        let both = [own].into_iter().chain(all);
        Self(both.map(|layers| Sandbox::choose(layers, config, cli, invocation)).collect())
    }

    fn active(&self) -> impl Iterator<Item = &Sandbox<'a>> {
        self.0.iter().filter(|sandbox| sandbox.mode != Mode::FullAccess)
    }

    pub fn is_on(&self) -> bool {
        self.active().next().is_some()
    }

    pub fn close_tmp(&self) -> bool {
        self.active().any(|sandbox| {
            match sandbox.table(|profile| profile.get("filesystem")).get(":slash_tmp") {
                Some(access) => access.value != "write",
                None => {
                    sandbox.mode != Mode::Workspace
                        || sandbox.of_mode("exclude_slash_tmp").is_some_and(|it| *it.value == true)
                }
            }
        })
    }

    /// Why no part of the worktree would have been writable.
    pub fn read_only(&self) -> Option<String> {
        let origin = &self.active().find(|sandbox| sandbox.writable_in_worktree().is_empty())?.origin;
        let remedy = "pass `--sandbox workspace-write` to let it edit";
        Some(match &*origin.file {
            AgentRule::DEFAULT => format!("Codex has no trust entry for this folder; {remedy}"),
            COMMAND_LINE if origin.key == "--sandbox" => {
                "Codex was started with `--sandbox read-only`".into()
            }
            _ => format!("Codex's config says so, with {origin}; {remedy}"),
        })
    }

    pub fn rules(&self) -> Result<Vec<AgentRule>> {
        let mut rules: Vec<AgentRule> = Vec::new();
        for (index, sandbox) in self.0.iter().enumerate().filter(|(_, it)| it.mode != Mode::FullAccess) {
            let mut more = [sandbox.file_rules()?, sandbox.host_rules()].concat();
            if index > 0 {
                // A grant stands only if the project's config keeps it.
                rules.retain(|rule| !rule.is_grant() || more.iter().any(|it| it.origin == rule.origin));
                let is_known = |rule: &AgentRule| rules.iter().any(|it| it.to_string() == rule.to_string());
                more.retain(|rule| matches!(rule.effect, Effect::Confine(_)) || !is_known(rule));
                more.iter_mut().for_each(|rule| rule.is_own = false);
            }
            rules.extend(more);
        }
        Ok(rules)
    }
}

impl<'a> Sandbox<'a> {
    fn choose(layers: Vec<&'a Source>, config: &'a Config, cli: &Cli, invocation: &'a Invocation) -> Self {
        let unlocated = |key: &str, text: &str, file: &str| Origin {
            key: key.into(),
            text: text.into(),
            file: file.into(),
            line: None,
        };
        let flag = cli
            .line
            .flags
            .iter()
            .rfind(|flag| [SANDBOX, BYPASS, AUTO_REVIEW].concat().contains(&&*flag.name));
        let by_flag = flag.map(|flag| match flag.values.first() {
            Some(mode) => mode.to_str().unwrap_or_default(),
            None if BYPASS.contains(&&*flag.name) => "danger-full-access",
            None => "workspace-write",
        });
        let mut keys =
            layers.iter().flat_map(|layer| [layer.at("sandbox_mode"), layer.at("default_permissions")]);
        let setting = keys.rfind(|setting| setting.value.is_string()).filter(|_| by_flag.is_none());
        let origin = match (by_flag, &setting) {
            (Some(mode), _) => unlocated("--sandbox", mode, COMMAND_LINE),
            (None, Some(setting)) => setting.origin(),
            (None, None) if config.trust().is_none() => {
                unlocated("sandbox_mode", "read-only", AgentRule::DEFAULT)
            }
            (None, None) => unlocated("sandbox_mode", "workspace-write", AgentRule::DEFAULT),
        };
        let tables =
            |name: &str| layers.iter().map(|layer| layer.at("permissions").get(name)).collect::<Vec<_>>();
        let parent =
            |name: &&str| tables(name).iter().rev().find_map(|table| table.value["extends"].as_str());
        let lineage: Vec<_> =
            std::iter::successors(Some(&*origin.text), |name| parent(name)).take(MAX_PARENTS).collect();
        let mode = match lineage[lineage.len() - 1] {
            "read-only" | ":read-only" => Mode::ReadOnly,
            "danger-full-access" | ":danger-full-access" => Mode::FullAccess,
            ":workspace" => Mode::Workspace,
            _ if origin.key == "default_permissions" => Mode::Bare,
            _ => Mode::Workspace,
        };
        let profile = (origin.key == "default_permissions")
            .then(|| lineage.iter().rev().flat_map(|name| tables(name)).collect());
        let is_own = setting.is_none_or(|setting| setting.source.is_own);
        Self { mode, origin, is_own, layers, profile, dir: &config.dir, invocation }
    }

    /// One table of the profile, merged.
    fn table(&self, at: impl Fn(&Setting<'a>) -> Setting<'a>) -> BTreeMap<&'a str, Setting<'a>> {
        self.profile.iter().flatten().flat_map(|profile| at(profile).entries()).collect()
    }

    fn of_mode(&self, key: &str) -> Option<Setting<'a>> {
        let applies = self.profile.is_none() && self.mode == Mode::Workspace;
        highest(self.layers.iter().copied(), &format!("sandbox_workspace_write.{key}")).filter(|_| applies)
    }

    fn path(&self, text: &str, base: &Path) -> PathPattern {
        pattern(text, base, &self.invocation.dirs.home)
    }

    /// The workspace's folders, each with its setting if it has one.
    fn roots(&self) -> Vec<(PathBuf, Option<Setting<'a>>)> {
        let added = self.invocation.request.writes.iter().map(|(_, dir)| real(dir));
        let mut roots: Vec<_> =
            [self.dir.to_owned()].into_iter().chain(added).map(|dir| (dir, None)).collect();
        let of_profile = self.table(|profile| profile.get("workspace_roots"));
        for (text, root) in of_profile.into_iter().filter(|(_, root)| *root.value == true) {
            roots.push((self.path(text, self.dir).base().into(), Some(root)));
        }
        for (text, root) in self.of_mode("writable_roots").iter().flat_map(Setting::texts) {
            roots.push((self.path(text, &root.source.base).base().into(), Some(root)));
        }
        roots
    }

    /// The profile's entries. Those for the temporary folders are left out.
    fn entries(&self) -> Vec<Entry<'a>> {
        let mut merged = BTreeMap::new();
        for (key, entry) in self.profile.iter().flatten().flat_map(|it| it.get("filesystem").entries()) {
            let key = if key == ":project_roots" { ":workspace_roots" } else { key };
            let beneath = if entry.value.is_string() { vec![(".", entry)] } else { entry.entries() };
            merged.extend(beneath.into_iter().map(|(rest, access)| ((key, rest), access)));
        }
        let (roots, mut entries) = (self.roots(), Vec::new());
        for ((key, rest), access) in merged {
            let paths = match (key, rest) {
                (":workspace_roots", _) => roots.iter().map(|(root, _)| self.path(rest, root)).collect(),
                (":root", _) => vec![self.path(rest, Path::new("/"))],
                _ if key.starts_with(':') => Vec::new(),
                (_, ".") => vec![self.path(key, self.dir)],
                _ => vec![self.path(&format!("{key}/{rest}"), self.dir)],
            };
            entries.extend(paths.into_iter().map(|path| (path, access.clone())));
        }
        entries
    }

    fn writable(&self) -> Vec<(PathBuf, Option<Setting<'a>>)> {
        let entries = self.entries();
        let is_open =
            |root: &Path| !entries.iter().any(|(path, _)| path.depth() == Some(0) && path.base() == root);
        let roots =
            self.roots().into_iter().filter(|(root, _)| self.mode == Mode::Workspace && is_open(root));
        let written = entries.iter().filter(|(_, access)| access.value == "write");
        roots.chain(written.map(|(path, access)| (path.base().into(), Some(access.clone())))).collect()
    }

    fn writable_in_worktree(&self) -> Vec<PathBuf> {
        let worktree = &self.invocation.repo.worktree;
        let part = |(dir, _): (PathBuf, _)| match worktree.starts_with(&dir) {
            true => Some(worktree.clone()),
            false => dir.starts_with(worktree).then_some(dir),
        };
        self.writable().into_iter().filter_map(part).collect()
    }

    fn file_rules(&self) -> Result<Vec<AgentRule>> {
        let (entries, writable, repo) = (self.entries(), self.writable(), self.invocation.repo);
        let is_root = |path: &PathPattern| path.depth() == Some(0) && path.base() == Path::new("/");
        let root = entries.iter().find(|(path, _)| is_root(path)).map(|(_, access)| access.value);
        if root.map_or(self.mode == Mode::Bare, |access| access != "read" && access != "write") {
            bail!(
                "{} lets commands read only what it lists, which the walls cannot do; add `\":root\" = \"read\"` \
                 to its `filesystem`, and `deny` what is private",
                self.origin
            );
        }
        let dirs: Vec<_> = writable.iter().map(|(dir, _)| dir.clone()).collect();
        let mut rules = Vec::new();
        for (path, access) in entries.iter().filter(|(path, _)| !is_root(path)) {
            // All that is not granted is read-only anyway, and the policy may grant a folder in HOME.
            let matters = || !self.dir.starts_with(path.base()) || lies_in(path.base(), &dirs);
            match access.value.as_str() {
                Some("write") => {}
                Some("read") => rules.extend(matters().then(|| access.rule(Effect::Protect(path.clone())))),
                _ => rules.push(access.rule(Effect::Hide(path.clone()))),
            }
        }
        let chosen = |effect| AgentRule { effect, origin: self.origin.clone(), is_own: self.is_own };
        for (dir, setting) in writable.iter().filter(|(dir, _)| dir.parent().is_some()) {
            let path = PathPattern::at(dir, None);
            let rule = |effect| {
                setting.as_ref().map_or_else(|| chosen(Effect::clone(&effect)), |it| it.rule(effect.clone()))
            };
            if rules.iter().any(|it| matches!(&it.effect, Effect::Protect(above) if above.covers(dir, true)))
            {
                rules.push(rule(Effect::Unprotect(path.clone())));
            }
            if setting.is_some() && !dir.starts_with(&repo.worktree) {
                rules.push(rule(Effect::Write(path)));
            }
            for name in READ_ONLY_NAMES
                .iter()
                .filter(|name| !dirs.contains(&dir.join(name)) && dir.join(name).exists())
            {
                let (key, text, file) =
                    ("Codex's sandbox".into(), name.to_string(), AgentRule::DEFAULT.into());
                let effect = Effect::Protect(PathPattern::at(&dir.join(name), None));
                rules.push(AgentRule {
                    effect,
                    origin: Origin { key, text, file, line: None },
                    is_own: true,
                });
            }
        }
        let parts = self.writable_in_worktree();
        if !parts.is_empty() && !parts.contains(&repo.worktree) {
            rules.push(chosen(Effect::Confine(parts)));
        }
        let is_opened = |git: &PathBuf| dirs.contains(git) || dirs.iter().any(|dir| dir.parent().is_none());
        rules.extend(
            repo.common_dir
                .iter()
                .filter(|git| !is_opened(git))
                .map(|_| chosen(Effect::AskForGit { remedy: ESCALATE.into() })),
        );
        Ok(rules)
    }

    fn host_rules(&self) -> Vec<AgentRule> {
        let enabled =
            self.table(|profile| profile.get("network")).remove("enabled").or(self.of_mode("network_access"));
        let Some(enabled) = enabled.filter(|it| *it.value == true) else { return Vec::new() };
        let domains = self.table(|profile| profile.get("network").get("domains"));
        let mut rules = Vec::new();
        // Without its proxy Codex ignores the list. Whoever wrote one meant it.
        if !domains.values().any(|access| access.value == "allow") {
            let proxy = highest(self.layers.iter().copied(), "features.network_proxy");
            let has_proxy = proxy.is_some_and(|it| *it.value == true || it.value["enabled"] == true);
            rules.extend((!has_proxy).then(|| enabled.rule(Effect::AllowHost("*".into()))));
        }
        for (domain, access) in domains {
            let effect = if access.value == "allow" { Effect::AllowHost } else { Effect::DenyHost };
            let hosts = domain
                .strip_prefix("**.")
                .map_or(vec![domain.into()], |it| vec![it.into(), format!("*.{it}")]);
            rules.extend(hosts.into_iter().map(|host| access.rule(effect(host))));
        }
        rules
    }
}
