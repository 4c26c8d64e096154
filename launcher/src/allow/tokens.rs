//! What `allow token`, `allow gh` and `allow registry` consist of.

use std::collections::BTreeSet;

use agent_shim_policy::{CredentialHost, GITHUB, Permissions, gh_hosts, quoted};
use agent_shim_session::logins::{gh, registries};
use agent_shim_session::plan::Plan;
use agent_shim_sys::terminal::say;
use anyhow::{Context, Result, ensure};

use super::entries::GrantEntries;

/// Where releases, archives and the logs of runs are fetched from. They get no token.
const GITHUB_HOSTS: [&str; 2] = ["*.github.com:443", "*.githubusercontent.com:443"];

/// Shorter values turn up in names and commands by chance.
const MIN_SECRET_LENGTH: usize = 8;

/// The variables whose values could be secrets.
fn long_variables() -> impl Iterator<Item = (String, String)> {
    let all =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    all.filter(|(_, value)| value.len() >= MIN_SECRET_LENGTH)
}

/// Whether `$NAME` was typed for `NAME`.
pub fn is_a_value(name: &str) -> bool {
    std::env::var_os(name).is_none() && long_variables().any(|(_, value)| value == name)
}

/// Only its grant may have kept a variable from sessions.
pub fn warn_if_readable(name: &str, plan: &Plan) {
    let has_placeholder = plan.policy.credentials.iter().any(|it| it.name == name);
    if !name.contains(':') && !has_placeholder && plan.policy.removed_variable(name).is_none() {
        say(format_args!(
            "new sessions can read ${name} where it is set; unset it, or add it to `environment.remove` in your policy"
        ));
    }
}

/// The words of `--from`, which are saved where sessions read them.
fn command_words(line: &str, token: &str, plan: &Plan) -> Result<Vec<String>> {
    let words = shlex::split(line).filter(|words| !words.is_empty());
    let words = words.context("`--from` takes a command, with its quotes closed")?;
    let holds_secret = long_variables().any(|(name, value)| {
        let is_secret = name == token || plan.policy.removed_variable(&name).is_some();
        is_secret && !value.starts_with('/') && line.contains(&value)
    });
    ensure!(
        !holds_secret && !matches!(words[0].rsplit('/').next(), Some("echo" | "printf")),
        "sessions can read the command of `--from`, so it must not hold the value; \
         export the variable, or name a command that looks the value up"
    );
    ensure!(
        !words.iter().any(|word| ["|", "||", "&&", ";"].contains(&word.as_str())),
        "`--from` runs no shell; write it as \"sh -c '...'\""
    );
    Ok(words)
}

pub fn add_token(
    plan: &Plan,
    name: &str,
    hosts: &[String],
    from: Option<&str>,
    permissions: &Permissions,
    entries: &mut GrantEntries,
) -> Result<()> {
    ensure!(!is_a_value(name), "that is a variable's value; write its name, with no `$` and no value");
    ensure!(!hosts.is_empty(), "say where the token may go, with `--host NAME`");
    entries.add_credential(name, hosts, permissions);
    if let Some(line) = from {
        entries.credential(name).insert("from".into(), command_words(line, name, plan)?);
    } else if name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
        && std::env::var_os(name).is_none()
    {
        say("that variable is not set here; export it where you start the agent, or use `--from`");
    }
    Ok(())
}

pub fn add_gh(plan: &Plan, permissions: &Permissions, entries: &mut GrantEntries) {
    GITHUB_HOSTS.into_iter().for_each(|host| entries.allow_host(host));
    let hosts = gh::logins(&plan.dirs).into_keys().chain(std::env::var("GH_HOST")).chain([GITHUB.into()]);
    for host in hosts.filter(|host| !host.is_empty()) {
        entries.add_credential(&format!("gh:{host}"), &gh_hosts(&host), permissions);
    }
}

pub fn add_registries(plan: &Plan, permissions: &Permissions, entries: &mut GrantEntries) -> Result<()> {
    let mut permissions = permissions.clone();
    if permissions.methods.is_empty() {
        permissions.methods = vec!["GET".into(), "HEAD".into()];
    }
    let (mut granted, mut unplaced) = (BTreeSet::new(), BTreeSet::new());
    for login in registries::logins(plan) {
        match login.host.filter(|host| CredentialHost::parse(host).is_ok()) {
            Some(host) => {
                entries.add_credential(&login.name, &[host], &permissions);
                granted.insert(login.name)
            }
            None => unplaced.insert(login.name),
        };
    }
    for name in unplaced.difference(&granted) {
        say(format_args!(
            "your own settings name no host for {name}; to use it, run \
             `agent-shim allow token {} --methods GET,HEAD --host HOST`",
            quoted(name)
        ));
    }
    ensure!(
        !granted.is_empty(),
        "npm, pip, uv, cargo and Maven have no login with a host in your settings; log in first, \
         or run `agent-shim allow token NAME --host HOST`"
    );
    Ok(())
}
