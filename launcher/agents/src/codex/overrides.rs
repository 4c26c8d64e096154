//! The `-c` flags that a governed Codex is started with.

use agent_shim_fs::settings::{entries, is_empty, items, merge, read_own, strings};
use agent_shim_policy::Trust;
use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::cli::Cli;
use super::config::{Config, DirTrust};
use super::{OPEN_PROFILE, hooks};
use crate::adapter::{Invocation, SessionInfo};

/// Each is `KEY=VALUE`, and they belong after the user's own. `asks` chooses the open profile.
pub fn for_session(
    config: &Config,
    cli: &Cli,
    invocation: &Invocation,
    session: &SessionInfo,
    asks: bool,
) -> Result<Vec<String>> {
    let mut overrides = vec![
        ("features.hooks", json!(true)),
        ("features.daemon_auto_start", json!(false)),
        ("check_for_update_on_startup", json!(false)),
        // A login shell resets PATH, which drops the wrappers and the shims.
        ("allow_login_shell", json!(false)),
        // Only a login shell uses one, and it would put every variable in a file.
        ("features.shell_snapshot", json!(false)),
    ];
    // Their keys can hold dots, which a dotted flag cannot express. So each replaces a whole table
    // of the flags' layer, and has to repeat what the user's flags put there.
    for (key, ours) in [
        ("hooks", hooks::table(config, cli, invocation, session)),
        ("projects", projects(config)),
        ("shell_environment_policy", for_commands(config, cli, session)),
        ("mcp_servers", servers(config, session)),
    ] {
        let mut table = config.flags[key].clone();
        if !is_empty(&ours) {
            merge(&mut table, ours);
            overrides.push((key, table));
        }
    }
    if entries(&config.effective["plugins"]).next().is_none() && !has_chatgpt_login(invocation) {
        // It would fetch a catalogue from GitHub at each start, for plugins that a session cannot install.
        overrides.push(("features.plugins", json!(false)));
    }
    if config.trust() == Some(Trust::Untrusted) && config.effective["developer_instructions"].is_null() {
        // Codex's reviewer runs no hook at its start.
        let pointer = "If the project has an AGENTS.md and you were not shown it, read it first.";
        overrides.push(("developer_instructions", json!(pointer)));
    }
    let profile = format!("permissions.{OPEN_PROFILE}");
    if asks {
        overrides.extend([
            ("default_permissions", json!(OPEN_PROFILE)),
            (&profile, json!({"filesystem": {":root": "write"}, "network": {"enabled": true}})),
        ]);
    } else if cli.subcommand() == "app-server" {
        overrides.push(("default_permissions", json!(":danger-full-access")));
    }
    if !config.effective["features"]["network_proxy"].is_null() {
        // It needs Codex's own sandbox. The network wall has its domains.
        overrides.push(("features.network_proxy", json!(false)));
    }
    let is_our_distrust =
        config.trusts.last().is_some_and(|it| it.shimmed == Some(Trust::Untrusted) && it.alone != it.shimmed);
    if is_our_distrust && cli.is_unattended() && config.effective["approval_policy"].is_null() {
        // Untrusted, Codex would ask about every command, and with nobody there reject them all.
        overrides.push(("approval_policy", json!("on-request")));
    }
    let spell = |(key, value)| Ok(format!("{key}={}", toml::Value::try_from(value)?));
    overrides.into_iter().map(spell).collect::<Result<_>>().context("cannot write Codex's flags")
}

/// Such an account can have plugins that no file names.
fn has_chatgpt_login(invocation: &Invocation) -> bool {
    read_own(&super::home(invocation.dirs).join("auth.json"))["tokens"].is_object()
}

fn projects(config: &Config) -> Value {
    let entry = |DirTrust { dir, shimmed, .. }: &DirTrust| {
        Some((dir.to_string_lossy().into_owned(), json!({"trust_level": (*shimmed)?})))
    };
    config.trusts.iter().filter_map(entry).collect()
}

/// The operator's config may keep inherited variables from commands. The briefing is of no use to those.
fn for_commands(config: &Config, cli: &Cli, session: &SessionInfo) -> Value {
    let set: Value = session.proxy_variables.iter().cloned().chain([(hooks::TOLD, String::new())]).collect();
    let (mut ours, theirs) = (json!({"set": set}), &config.effective["shell_environment_policy"]);
    let withheld: Vec<_> = session
        .withheld
        .iter()
        .map(String::as_str)
        .chain(cli.may_paste().then_some(crate::desktop::WSL_VARIABLE))
        .collect();
    if withheld.is_empty() {
        return ours;
    }
    // Codex takes either form but not both, and a list replaces that of a lower layer.
    if theirs["filters"].is_object() {
        ours["filters"] = withheld.iter().map(|name| (*name, "exclude")).collect();
    } else {
        ours["exclude"] = strings(&theirs["exclude"]).chain(withheld).collect();
    }
    ours
}

fn servers(config: &Config, session: &SessionInfo) -> Value {
    let mut servers = Value::Null;
    for (name, server) in
        entries(&config.effective["mcp_servers"]).filter(|(_, server)| server["command"].is_string())
    {
        let proxy = session.proxy_variables.iter().map(|(name, _)| name);
        // Codex keeps from its MCP servers all that it is not told to pass on, and skips unset ones.
        let ours = session.variable_names.iter().chain(proxy).map(|name| json!(name));
        // The command is repeated because a server without one is an error, should its file not load.
        let variables: Vec<_> = items(&server["env_vars"]).cloned().chain(ours).collect();
        servers[name] = json!({"command": server["command"], "env_vars": variables});
    }
    servers
}
