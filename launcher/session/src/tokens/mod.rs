//! A session's tokens. The watcher fetches them after the fork, and sends the inside only placeholders.

mod fetch;
pub mod trust;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{env, fs};

use agent_shim_net::tokens::{Token, Tokens};
use anyhow::Result;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use serde::{Deserialize, Serialize};

use crate::logins::gh;
use crate::logins::registries::Delivery;
use crate::plan::Plan;
use crate::secrets::StandIns;
use crate::session_dir::SessionDir;

/// What the inside needs in order to use the tokens. It holds no secret.
#[derive(Default, Serialize, Deserialize)]
pub struct Placeholders {
    pub variables: BTreeMap<String, String>,
    pub git_settings: Vec<(String, String)>,
    /// Files that mix a login with settings, as the session is to see them.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
}

/// `notices` gets a line for each token that cannot be had. The session starts without it.
pub fn prepare(
    plan: &'static Plan,
    dir: &SessionDir,
    notices: &mut Vec<String>,
    send: impl FnOnce(Placeholders),
) -> Result<Option<(Tokens, &'static trust::Roots)>> {
    // Or a crash would write the values to a core file.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let (all, deliveries): (Vec<_>, Vec<_>) = fetch::all(plan, notices)?.into_iter().unzip();
    if all.is_empty() {
        send(Placeholders::default());
        return Ok(None);
    }
    // The inside waits for these, and needs the authority only at its very end.
    send(deliver(plan, dir, &all, deliveries)?);
    let roots: &trust::Roots = Box::leak(trust::Roots::find(plan).into());
    let tokens = Tokens::new(all, Box::new(|| roots.for_servers()))?;
    roots.write(tokens.authority(), &dir.open_copies(plan))?;
    Ok(Some((tokens, roots)))
}

fn deliver(
    plan: &Plan,
    dir: &SessionDir,
    tokens: &[Token],
    deliveries: Vec<Delivery>,
) -> Result<Placeholders> {
    let (stand_ins, mut placeholders) = (StandIns(tokens), Placeholders::default());
    placeholders.files = plan.files_with_placeholders(stand_ins);
    for (name, value) in env::vars_os() {
        let Some((name, value)) = name.to_str().zip(value.to_str()) else { continue };
        let shown = stand_ins.in_variable(value, plan.removes(name, value.as_ref()));
        let shown = shown.filter(|_| !plan.policy.keeps_variable(name));
        placeholders.variables.extend(shown.map(|shown| (name.into(), shown)));
    }
    let mut netrc = String::new();
    for (token, delivery) in tokens.iter().zip(deliveries) {
        match delivery {
            Delivery::InPlace => {}
            Delivery::Variable { name, scheme } => {
                placeholders.variables.insert(name, scheme + &token.placeholder);
            }
            Delivery::Netrc { machine, user } => {
                netrc += &format!("machine {machine} login {user} password {}\n", token.placeholder);
            }
        }
    }
    let mut name_copy = |variable: &str, name: &str| {
        placeholders.variables.insert(variable.into(), dir.copies().join(name).to_string_lossy().into());
        dir.open_copies(plan).join(name)
    };
    if !netrc.is_empty() && plan.judge.hidden.covers(&plan.dirs.home.join(".netrc")) {
        fs::write(name_copy("NETRC", "netrc"), netrc)?;
    }
    if gh::needs_own_config(plan, tokens) {
        gh::write_config(&plan.dirs, tokens, &name_copy("GH_CONFIG_DIR", "gh"))?;
    }
    placeholders.git_settings = git_settings(tokens);
    Ok(placeholders)
}

/// Git gets a credential helper that answers with the placeholder.
fn git_settings(tokens: &[Token]) -> Vec<(String, String)> {
    let (mut settings, mut cases) = (Vec::new(), String::new());
    for token in tokens.iter().filter(|it| it.credential.login().is_none_or(|(tool, _)| tool == "gh")) {
        for host in &token.credential.hosts {
            let (text, scheme) = (host.to_string(), if host.is_plain { "http" } else { "https" });
            let usual = text.trim_end_matches(if host.is_plain { ":80" } else { ":443" });
            let any_port = if host.port.is_none() { format!("|'host={text}:'*") } else { String::new() };
            cases += &format!("'host={usual}'{any_port}) password={};; ", token.placeholder);
            // The operator's own helpers cannot reach their stores, and would say so.
            settings.push((format!("credential.{scheme}://{text}.helper"), String::new()));
        }
    }
    let helper = format!(
        "!f() {{ user=x-access-token password=; while read -r line; do case $line in \
         username=?*) user=${{line#*=}};; {cases}esac; done; \
         [ $1 != get ] || [ -z \"$password\" ] || printf 'username=%s\\npassword=%s\\n' \"$user\" $password; }}; f"
    );
    settings.extend((!cases.is_empty()).then(|| ("credential.helper".into(), helper)));
    settings
}
