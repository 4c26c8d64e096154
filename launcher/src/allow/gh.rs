//! What `allow gh` consists of.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;

use super::entries::{Entries, pattern_of};
use super::reach::Reach;
use super::{Grant, answer_of};
use crate::dirs::{Dirs, from_variable};
use crate::plan::Plan;

const GITHUB: &str = "github.com";
/// The API, and where releases, archives and the logs of runs are fetched from.
const HOSTS: [&str; 3] = ["github.com:443", "*.github.com:443", "*.githubusercontent.com:443"];
/// The names that gh reads a token from, in its order.
const TOKENS: [&str; 2] = ["GH_TOKEN", "GITHUB_TOKEN"];
const ENTERPRISE_TOKENS: [&str; 2] = ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"];

#[derive(Deserialize)]
struct Login {
    /// Absent if the desktop's keyring holds it.
    oauth_token: Option<String>,
}

fn config_folder(dirs: &Dirs) -> PathBuf {
    let usual = || crate::dirs::Xdg::Config.folder(&dirs.home).join("gh");
    from_variable("GH_CONFIG_DIR").unwrap_or_else(usual)
}

fn logins(dirs: &Dirs) -> BTreeMap<String, Login> {
    let text = std::fs::read(config_folder(dirs).join("hosts.yml")).unwrap_or_default();
    serde_yaml::from_slice(&text).unwrap_or_default()
}

pub fn add(dirs: &Dirs, entries: &mut Entries) -> Result<()> {
    entries.reveal(&pattern_of(&config_folder(dirs))?);
    TOKENS.iter().chain(&ENTERPRISE_TOKENS).for_each(|name| entries.keep_variable(name));
    HOSTS.into_iter().for_each(|host| entries.allow_host(host));
    let others = logins(dirs).into_keys().chain(env::var("GH_HOST"));
    others.filter(|host| host != GITHUB && !host.is_empty()).for_each(|host| entries.allow_host(host));
    Ok(())
}

/// The keyring is behind D-Bus, which would let a session start programs outside. So gh is asked before the launch.
pub fn tokens_from_keyring(plan: &Plan) -> Vec<(&'static str, OsString)> {
    if !plan.policy.grants.contains(&Grant::Gh.to_string()) {
        return Vec::new();
    }
    let reach = Reach::of([plan]);
    let mut tokens = BTreeMap::new();
    for (host, login) in logins(&plan.dirs) {
        let names = if host == GITHUB { TOKENS } else { ENTERPRISE_TOKENS };
        if login.oauth_token.is_none()
            && names.iter().all(|name| env::var_os(name).is_none())
            && !plan.removes(names[0], OsStr::new(""))
            && let Ok(mut gh) = reach.command("gh")
        {
            gh.args(["auth", "token", "--hostname", &host]);
            tokens.extend(answer_of(&mut gh).map(|token| (names[0], token.into())));
        }
    }
    tokens.into_iter().collect()
}
