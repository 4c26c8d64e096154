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

pub fn add_token(
    name: &str,
    hosts: &[String],
    from: Option<&str>,
    permissions: &Permissions,
    entries: &mut GrantEntries,
) -> Result<()> {
    ensure!(!hosts.is_empty(), "say where the token may go, with `--host NAME`");
    entries.add_credential(name, hosts, permissions);
    if let Some(line) = from {
        let words = shlex::split(line).filter(|words| !words.is_empty());
        let words = words.context("`--from` takes a command, with its quotes closed")?;
        entries.credential(name).insert("from".into(), words);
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
