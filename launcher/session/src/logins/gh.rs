//! The GitHub CLI's logins.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use agent_shim_fs::dirs::{Dirs, from_variable};
use agent_shim_fs::links::real;
use agent_shim_net::tokens::Token;
use agent_shim_policy::GITHUB;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::outside::{AgentWritable, secret_from};
use super::registries::Delivery;
use crate::plan::Plan;
use crate::secrets;

/// The names that gh reads a token from, in its order.
const TOKENS: [&str; 2] = ["GH_TOKEN", "GITHUB_TOKEN"];
const ENTERPRISE_TOKENS: [&str; 2] = ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"];

#[derive(Default, Serialize, Deserialize)]
pub struct Login {
    /// Absent if the desktop's keyring holds it.
    oauth_token: Option<String>,
    #[serde(default)]
    user: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    git_protocol: Option<String>,
}

fn config_dir(dirs: &Dirs) -> PathBuf {
    let usual = || agent_shim_fs::dirs::Xdg::Config.dir(&dirs.home).join("gh");
    from_variable("GH_CONFIG_DIR").unwrap_or_else(usual)
}

pub fn logins(dirs: &Dirs) -> BTreeMap<String, Login> {
    let text = fs::read(config_dir(dirs).join("hosts.yml")).unwrap_or_default();
    serde_yaml::from_slice(&text).unwrap_or_default()
}

fn variables(host: &str) -> [&'static str; 2] {
    if host == GITHUB || host.ends_with(".ghe.com") { TOKENS } else { ENTERPRISE_TOKENS }
}

/// The one that gh would use, or `None` if the operator is not logged in there.
pub(crate) fn token(plan: &Plan, host: &str) -> Result<Option<String>> {
    let exported = variables(host).into_iter().flat_map(env::var).find(|value| !value.is_empty());
    match logins(&plan.dirs).remove(host) {
        Some(login) if exported.is_none() => {
            let from_keyring = || {
                secret_from(AgentWritable::of([plan]).command("gh")?.args([
                    "auth",
                    "token",
                    "--hostname",
                    host,
                ]))
                .context("gh gave none; run `gh auth login`")
            };
            login.oauth_token.map_or_else(from_keyring, Ok).map(Some)
        }
        _ => Ok(exported),
    }
}

/// Other programs look for GitHub's token in the variable too.
pub(crate) fn delivery(plan: &Plan, host: &str, value: String) -> (String, Delivery) {
    match host == GITHUB && !TOKENS.iter().any(|name| plan.policy.keeps_variable(name)) {
        true => Delivery::by_variable(TOKENS[0], &value),
        false => (value, Delivery::InPlace),
    }
}

/// gh does not start if it cannot read its folder.
pub(crate) fn needs_own_config(plan: &Plan, tokens: &[Token]) -> bool {
    let is_ghs =
        |name: &str| name.starts_with("gh:") || TOKENS.iter().chain(&ENTERPRISE_TOKENS).any(|it| *it == name);
    tokens.iter().any(|token| is_ghs(&token.credential.name))
        && plan.judge.hidden.covers(&real(&config_dir(&plan.dirs)))
}

pub(crate) fn write_config(dirs: &Dirs, tokens: &[Token], copy: &Path) -> Result<()> {
    let (mut own, mut hosts) = (logins(dirs), BTreeMap::new());
    for token in tokens {
        let Some(("gh", host)) = token.credential.login() else { continue };
        let oauth_token = Some(token.placeholder.clone());
        hosts.insert(host, Login { oauth_token, ..own.remove(host).unwrap_or_default() });
    }
    let settings = secrets::read(&real(&config_dir(dirs).join("config.yml"))).unwrap_or_default();
    let mut settings: serde_yaml::Mapping =
        serde_yaml::from_slice(&secrets::without_logins(&settings).unwrap_or(settings)).unwrap_or_default();
    // Or gh would first ask the server whose each token is, and then the keyring.
    settings.insert("version".into(), "1".into());
    fs::create_dir(copy)?;
    fs::write(copy.join("config.yml"), serde_yaml::to_string(&settings)?)?;
    Ok(fs::write(copy.join("hosts.yml"), serde_yaml::to_string(&hosts)?)?)
}
