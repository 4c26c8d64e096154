//! Codex's layers of configuration, and what it would have made of them without the shim.

use std::path::{Path, PathBuf};

use agent_shim_fs::dirs::{Dirs, from_variable};
use agent_shim_fs::links::real;
use agent_shim_fs::settings::{entries, merge};
use agent_shim_policy::Trust;
use serde_json::{Value, json};

use super::cli::{AUTO_REVIEW, BYPASS, CONFIG, Cli, PROFILE};
use crate::adapter::Invocation;
use crate::endpoint::endpoint;
use crate::source::{COMMAND_LINE, Source};

const LOCAL_PROVIDERS: &[(&str, &str)] = &[("ollama", "localhost:11434"), ("lmstudio", "localhost:1234")];

pub const MANAGED: &str = "/etc/codex/managed_config.toml";

pub struct Config {
    /// Those that exist, lowest first, with a project's where Codex would trust it with or without the shim.
    pub layers: Vec<Source>,
    /// The operator's own layers, merged: the system's, the user's, the profile and the flags.
    pub own: Value,
    /// The layer of the `-c` flags alone.
    pub flags: Value,
    /// All that Codex loads, a trusted project's files included.
    pub effective: Value,
    /// Where Codex works.
    pub dir: PathBuf,
    /// Each folder from the worktree down to there.
    pub trusts: Vec<DirTrust>,
}

/// `None` where nobody has decided.
pub struct DirTrust {
    pub dir: PathBuf,
    /// What Codex's own config says.
    pub alone: Option<Trust>,
    pub shimmed: Option<Trust>,
}

impl Config {
    pub fn read(cli: &Cli, invocation: &Invocation) -> Self {
        let (home, repo) = (super::home(invocation.dirs), invocation.repo);
        let dir = real(invocation.request.dir.as_ref().unwrap_or(&invocation.call.cwd));
        let read = |path: &Path, is_own| Source::read(path, path.parent().unwrap_or(path), is_own);
        let users = (!cli.line.has(&["--ignore-user-config"])).then(|| home.join("config.toml"));
        let profile = cli.line.last(PROFILE).map(|name| home.join(format!("{}.config.toml", name.display())));
        let files = ["/etc/codex/config.toml".into()].into_iter().chain(users).chain(profile);
        let mut layers: Vec<_> = files.map(|path: PathBuf| read(&path, true)).collect();
        let flags = flag_layer(cli);
        let by_flags = Source {
            name: COMMAND_LINE.into(),
            value: flags.clone(),
            is_own: true,
            base: dir.clone(),
            text: String::new(),
        };
        let highest = [by_flags, read(Path::new(MANAGED), true)];
        let own = merged(layers.iter().chain(&highest));

        let (mut effective, mut trusts) = (merged(&layers), Vec::new());
        for dir in down_to(&dir, &repo.worktree) {
            let alone =
                [dir, &repo.worktree].into_iter().chain(repo.main_worktree()).find_map(|it| entry(&own, it));
            let shimmed = trust(&own, dir, cli, invocation);
            if [alone, shimmed].contains(&Some(Trust::Trusted)) {
                let project = read(&dir.join(".codex/config.toml"), false);
                if shimmed == Some(Trust::Trusted) {
                    merge(&mut effective, project.value.clone());
                }
                layers.push(project);
            }
            trusts.push(DirTrust { dir: dir.to_owned(), alone, shimmed });
        }
        merge(&mut effective, merged(&highest));
        layers.extend(highest);
        layers.retain(|layer| !layer.value.is_null());
        Self { layers, own, flags, effective, dir, trusts }
    }

    /// The trust that Codex runs with.
    pub fn trust(&self) -> Option<Trust> {
        self.trusts.last()?.shimmed
    }

    /// Whether the TUI asks before every command, only because the folder is not trusted.
    pub fn asks_before_all(&self, cli: &Cli) -> bool {
        let flags = [&["-a", "--ask-for-approval"], BYPASS, AUTO_REVIEW].concat();
        self.trust() == Some(Trust::Untrusted)
            && self.effective["approval_policy"].is_null()
            && !cli.line.has(&flags)
            && !cli.is_unattended()
    }

    /// The folders to which the operator has moved Codex's databases and logs.
    pub fn moved_state(&self, dirs: &Dirs) -> Vec<PathBuf> {
        let configured =
            ["sqlite_home", "log_dir"].iter().filter_map(|key| self.own[key].as_str().map(Path::new));
        let moved = configured.map(|path| agent_shim_fs::paths::typed(path, Path::new(""), &dirs.home));
        let moved = moved.chain(from_variable("CODEX_SQLITE_HOME"));
        let is_narrow = |path: &PathBuf| path.is_absolute() && !dirs.home.starts_with(real(path));
        moved.filter(is_narrow).collect()
    }

    fn provider(&self) -> &Value {
        &self.own["model_providers"][self.own["model_provider"].as_str().unwrap_or("openai")]
    }

    pub fn credential_variables(&self) -> Vec<String> {
        let in_headers = entries(&self.provider()["env_http_headers"]).map(|(_, name)| name);
        let configured = in_headers.chain([&self.provider()["env_key"]]).filter_map(Value::as_str);
        configured.map(str::to_owned).collect()
    }

    /// The model endpoints that the operator has chosen.
    pub fn endpoints(&self, cli: &Cli) -> Vec<String> {
        let mut hosts = Vec::new();
        let configured =
            [&self.provider()["base_url"], &self.own["openai_base_url"], &self.own["chatgpt_base_url"]];
        hosts.extend(configured.iter().filter_map(|url| endpoint(url.as_str()?)));
        let local = LOCAL_PROVIDERS
            .iter()
            .filter(|(name, _)| cli.line.has(&["--oss"]) || self.own["model_provider"] == *name);
        hosts.extend(local.map(|(_, host)| host.to_string()));
        hosts
    }
}

/// The folders from the worktree down to `dir`.
pub fn down_to<'a>(dir: &'a Path, worktree: &Path) -> Vec<&'a Path> {
    let mut directories: Vec<_> = dir.ancestors().take_while(|dir| dir.starts_with(worktree)).collect();
    directories.reverse();
    directories
}

/// As Codex reads `-c`: a dotted key, and a TOML value or else plain text.
fn flag_layer(cli: &Cli) -> Value {
    let mut layer = json!({});
    for (key, text) in cli.line.values(CONFIG).filter_map(|text| text.to_str()?.split_once('=')) {
        let parsed = toml::from_str::<Value>(&format!("value = {text}"));
        let slot = key.trim().split('.').fold(&mut layer, |table, part| {
            if !table.is_object() {
                *table = json!({});
            }
            &mut table[part]
        });
        *slot = parsed
            .map_or_else(|_| text.trim().trim_matches(['"', '\'']).into(), |mut table| table["value"].take());
    }
    layer
}

/// The policy and the operator's entry for this very folder decide, the stricter if they differ.
/// Failing those the TUI is untrusted, and other runs are left to Codex's own rule.
fn trust(own: &Value, dir: &Path, cli: &Cli, invocation: &Invocation) -> Option<Trust> {
    let entry = |dir: &Path| entry(own, dir);
    match (invocation.policy.trust, entry(dir).or_else(|| entry(&invocation.repo.worktree))) {
        (None, None) if cli.is_unattended() => entry(invocation.repo.main_worktree()?),
        (None, None) | (_, Some(Trust::Untrusted)) => Some(Trust::Untrusted),
        (by_policy, by_entry) => by_policy.or(by_entry),
    }
}

fn entry(own: &Value, dir: &Path) -> Option<Trust> {
    match own["projects"][dir.to_str()?]["trust_level"].as_str()? {
        "trusted" => Some(Trust::Trusted),
        _ => Some(Trust::Untrusted),
    }
}

fn merged<'a>(layers: impl IntoIterator<Item = &'a Source>) -> Value {
    let mut merged = Value::Null;
    layers.into_iter().for_each(|layer| merge(&mut merged, layer.value.clone()));
    merged
}
