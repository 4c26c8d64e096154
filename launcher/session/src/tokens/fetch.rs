//! Getting the real values, outside the wall.

use std::cell::LazyCell;
use std::env;
use std::path::Path;

use agent_shim_fs::links::real;
use agent_shim_fs::paths::lies_in;
use agent_shim_net::tokens::Token;
use agent_shim_policy::Credential;
use anyhow::{Context, Result, bail, ensure};

use crate::logins::gh;
use crate::logins::outside::{AgentWritable, secret_from};
use crate::logins::registries::{self, Delivery, Login};
use crate::plan::Plan;

pub fn all(plan: &'static Plan, notices: &mut Vec<String>) -> Result<Vec<(Token, Delivery)>> {
    let (logins, mut tokens) = (LazyCell::new(|| registries::logins(plan)), Vec::<(Token, Delivery)>::new());
    for credential in plan.policy.placeholders() {
        let mut lacks = |why| notices.push(format!("the session has no token {}: {why}", credential.name));
        let found = values(plan, credential, || &logins).map_err(|error| lacks(format!("{error:#}")));
        for (value, delivery) in found.unwrap_or_default() {
            let Some(mut token) = Token::new(credential, value)? else {
                lacks("its value is empty, or more than one line".into());
                continue;
            };
            // A file that holds the value does not say which of the two is meant.
            if let Some((same, _)) = tokens.iter().find(|(earlier, _)| earlier.value == token.value) {
                token.placeholder.clone_from(&same.placeholder);
            }
            tokens.push((token, delivery));
        }
    }
    Ok(tokens)
}

fn values<'l>(
    plan: &Plan,
    credential: &Credential,
    logins: impl FnOnce() -> &'l Vec<Login>,
) -> Result<Vec<(String, Delivery)>> {
    let name = &credential.name;
    let printed =
        credential.from.split_first().map(|(program, args)| run(plan, program, args)).transpose()?;
    Ok(match credential.login() {
        None => {
            let value = printed.or_else(|| env::var(name).ok());
            vec![Delivery::by_variable(
                name,
                &value.with_context(|| format!("${name} is not set; export it"))?,
            )]
        }
        Some(("gh", host)) => {
            let value = printed.map_or_else(|| gh::token(plan, host), |value| Ok(Some(value)))?;
            Vec::from_iter(value.map(|value| gh::delivery(plan, host, value)))
        }
        Some((tool, _)) => {
            let named = logins().iter().filter(|login| login.name == *name);
            let value =
                |login: &Login| (printed.clone().unwrap_or(login.value.clone()), login.delivery.clone());
            let found: Vec<_> = named.map(value).collect();
            ensure!(!found.is_empty(), "{tool}'s settings no longer hold that login; log in again");
            found
        }
    })
}

fn run(plan: &Plan, program: &str, args: &[String]) -> Result<String> {
    let reach = AgentWritable::of([plan]);
    let is_agents = |word: &&String| word.starts_with('/') && lies_in(&real(Path::new(word)), &reach.0);
    // `cat` runs nothing, and its file is hidden.
    if let Some(path) = args.iter().find(is_agents).filter(|_| program != "cat") {
        bail!("its command names {path}, which agents can change; move that out of their reach");
    }
    secret_from(reach.command(program)?.args(args)).with_context(|| format!("`{program}` gave none"))
}
