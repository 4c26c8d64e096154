//! Claude's settings: what the user's say, and the ones that a session is started with.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use agent_shim_fs::paths::normalize;
use agent_shim_fs::settings::merge;
use agent_shim_fs::{files, links, settings as config};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::cli::Cli;
use super::state;
use crate::adapter::{Invocation, SessionInfo};
use crate::source::{COMMAND_LINE, Setting, Source, highest};

/// Set in the environment and again in `--settings`, since a project's `env` outranks the former.
pub const PINNED: &[(&str, &str)] = &[
    ("CLAUDE_CODE_SIMPLE", "0"),
    ("CLAUDE_CODE_SAFE_MODE", "0"),
    ("CLAUDE_CODE_DISABLE_AGENT_VIEW", "1"),
    ("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", "1"),
    ("DISABLE_AUTOUPDATER", "1"),
];

const MANAGED_DIR: &str = "/etc/claude-code";

pub struct Settings {
    /// Those that exist, lowest first.
    pub layers: Vec<Source>,
    first_managed: usize,
}

impl Settings {
    pub fn read(cli: &Cli, invocation: &Invocation) -> Result<Self> {
        let (state, cwd, repo) = (state::dir(invocation.dirs), &*invocation.call.cwd, invocation.repo);
        let mut files = [vec![("user", state.join("settings.json"))], of_project(invocation)].concat();
        if let Some(chosen) = cli.line.last(&["--setting-sources"]).map(OsStr::to_string_lossy) {
            files.retain(|(name, _)| chosen.split(',').any(|it| it.trim() == *name));
        }
        let read = |(name, path): &(&str, PathBuf)| match *name {
            "user" => Source::read(path, &state, true),
            _ => Source::read(path, cwd, false),
        };
        let mut layers: Vec<_> = files.iter().map(read).filter(|layer| !layer.text.is_empty()).collect();
        if let Some(given) = given(cli)? {
            ensure!(
                !layers.iter().any(|layer| turns_hooks_off(&layer.value)),
                "a settings file turns hooks off, and one mistake in `--settings` would let it drop the gate; \
                 remove `disableAllHooks`, CLAUDE_CODE_SIMPLE and CLAUDE_CODE_SAFE_MODE from your and the project's settings"
            );
            let is_in_worktree =
                |file: PathBuf| links::both_forms(&file).iter().any(|it| it.starts_with(&repo.worktree));
            layers.push(Source { is_own: !file_of(cli).is_some_and(is_in_worktree), ..given.clone() });
        }
        let first_managed = layers.len();
        layers.extend(managed(cli, &state).filter(|layer| !layer.text.is_empty()));
        Ok(Self { layers, first_managed })
    }

    pub fn managed(&self) -> &[Source] {
        &self.layers[self.first_managed..]
    }

    pub fn own(&self) -> impl Iterator<Item = &Value> {
        self.layers.iter().filter(|layer| layer.is_own).map(|layer| &layer.value)
    }

    /// The setting that turns Claude's own sandbox on. A project cannot turn it off.
    pub fn sandbox(&self) -> Option<Setting<'_>> {
        const KEY: &str = "sandbox.enabled";
        let own = highest(self.layers.iter().filter(|layer| layer.is_own), KEY);
        let others = self.layers.iter().filter(|layer| !layer.is_own).map(|layer| layer.at(KEY));
        own.into_iter().chain(others).find(|setting| *setting.value == true)
    }

    pub fn variables(&self) -> BTreeMap<String, String> {
        let set = self.own().flat_map(|settings| config::entries(&settings["env"]));
        set.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.into()))).collect()
    }
}

/// Each with its name in `--setting-sources`, lowest first.
pub fn of_project(Invocation { call, repo, .. }: &Invocation) -> Vec<(&'static str, PathBuf)> {
    let mut files = vec![
        ("project", call.cwd.join(".claude/settings.json")),
        ("local", repo.main_worktree().unwrap_or(&repo.worktree).join(".claude/settings.local.json")),
        ("local", call.cwd.join(".claude/settings.local.json")),
    ];
    files.dedup();
    files
}

/// Claude keeps what a server manages in a file that it writes itself, so that can only tighten.
fn managed(cli: &Cli, state: &Path) -> impl Iterator<Item = Source> {
    let (dir, cwd) = (Path::new(MANAGED_DIR), &cli.call.cwd);
    let mut parts: Vec<_> =
        files::entries(&dir.join("managed-settings.d")).map(|entry| entry.path()).collect();
    parts.retain(|path| {
        path.file_name()
            .map(OsStr::to_string_lossy)
            .is_some_and(|it| it.ends_with(".json") && !it.starts_with('.'))
    });
    parts.sort();
    let on_disk = [dir.join("managed-settings.json")]
        .into_iter()
        .chain(parts)
        .map(|path| Source::read(&path, cwd, true));
    let by_flag = cli.line.last(&["--managed-settings"]);
    let by_flag = by_flag.map(|json| Source::of(COMMAND_LINE.as_ref(), json.as_encoded_bytes(), cwd, false));
    by_flag.into_iter().chain(on_disk).chain([Source::read(&state.join("remote-settings.json"), cwd, false)])
}

fn turns_hooks_off(settings: &Value) -> bool {
    let is_set = |name: &&str| !settings["env"][name].is_null();
    settings["disableAllHooks"] == true || ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"].iter().any(is_set)
}

fn file_of(cli: &Cli) -> Option<PathBuf> {
    let value = cli.line.last(&["--settings"])?;
    (!value.to_string_lossy().trim_start().starts_with('{')).then(|| cli.call.cwd.join(value))
}

/// The user's own `--settings`.
fn given(cli: &Cli) -> Result<Option<&'static Source>> {
    /// A pipe, as from `<(...)`, can be read only once.
    static GIVEN: OnceLock<Source> = OnceLock::new();
    let Some(value) = cli.line.last(&["--settings"]) else { return Ok(None) };
    if let Some(known) = GIVEN.get() {
        return Ok(Some(known));
    }
    let source = match file_of(cli) {
        Some(file) => {
            let text =
                fs::read(&file).with_context(|| format!("cannot read `--settings {}`", file.display()))?;
            Source::of(&file, &text, file.parent().unwrap_or(&file), true)
        }
        None => Source::of(COMMAND_LINE.as_ref(), value.as_encoded_bytes(), &cli.call.cwd, true),
    };
    ensure!(source.value.is_object(), "`--settings` does not hold a JSON object; correct it or leave it out");
    Ok(Some(GIVEN.get_or_init(|| source)))
}

/// The settings for a file in another folder. `Read(/x)` and `Edit(/x)` start where their file lies.
fn moved(source: &Source) -> Value {
    let mut settings = source.value.clone();
    let lists = settings.get_mut("permissions").and_then(Value::as_object_mut).into_iter().flatten();
    for rule in lists.filter_map(|(_, list)| list.as_array_mut()).flatten() {
        if let Some((tool @ ("Read" | "Edit"), rest)) = rule.as_str().and_then(|rule| rule.split_once("(/"))
            && !rest.starts_with('/')
        {
            *rule = format!("{tool}(/{}/{rest}", normalize(&source.base).display()).into();
        }
    }
    settings
}

/// The flags that install the gate and turn Claude's own sandbox off, keeping the user's `--settings`.
pub fn governed(cli: &Cli, session: &SessionInfo) -> Result<Vec<(&'static str, OsString)>> {
    let proxy = session.proxy_variables.iter().map(|(name, value)| (*name, value.as_str()));
    let pinned: Value = PINNED.iter().copied().chain(proxy).collect();
    let mut ours = json!({"disableAllHooks": false, "sandbox": {"enabled": false}, "env": pinned});
    // With `args` no shell is involved, so CLAUDE_CODE_SHELL_PREFIX cannot stand in for the gate.
    let words = shlex::split(&session.gate).context("the gate's command line is malformed")?;
    let gate = |more: Value| {
        let mut hook = json!({"type": "command", "command": words[0], "args": words[1..]});
        merge(&mut hook, more);
        json!([{"matcher": "*", "hooks": [hook]}])
    };
    let plain = gate(json!({}));
    let hooks = json!({"hooks": {
        "PreToolUse": gate(json!({"onFailure": "block"})),
        "SessionStart": gate(json!({"async": true})),
        "PostToolUse": plain, "PostToolUseFailure": plain, "UserPromptSubmit": plain, "Stop": plain,
    }});
    let Some(mut theirs) = given(cli)?.map(moved) else {
        merge(&mut ours, hooks);
        return Ok(vec![("--settings", ours.to_string().into())]);
    };

    // One invalid value makes Claude drop all of `--settings`, so here the gate goes in a plugin.
    // The settings go in a file: they may hold keys, and other users can read a command line.
    merge(&mut theirs, ours);
    let (plugin, file) = (session.tmp.join("agent-shim"), session.tmp.join("agent-shim/given-settings.json"));
    fs::create_dir_all(plugin.join("hooks"))
        .and_then(|()| fs::write(plugin.join("hooks/hooks.json"), hooks.to_string()))
        .and_then(|()| fs::write(&file, theirs.to_string()))
        .with_context(|| format!("cannot write the session's settings in {}", plugin.display()))?;
    Ok(vec![("--settings", file.into()), ("--plugin-dir", plugin.into())])
}
