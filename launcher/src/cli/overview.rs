//! `agent-shim explain` with no agent and no question: what holds here for each agent, in a screenful.

use agent_shim_policy::Limit;
use agent_shim_session::plan::Plan;
use agent_shim_sys::terminal::counted;
use anyhow::Result;

use super::listings::short_section;
use crate::output::print;

const ALL: &str = "explain --agent NAME";
const MAX_NAMED: usize = 4;

pub fn show(plans: &[Plan]) -> Result<()> {
    let first = &plans[0];
    print(format_args!("worktree: {}", first.repo.worktree.display()))?;
    let seals = if first.kernel.has_seals() { "on" } else { "off" };
    print(format_args!("host: Landlock ABI {}, seals {seals}", first.kernel.landlock_abi))?;
    if let Some(scope) = first.scope() {
        print(format_args!("scope: {} ({})", scope.summary(MAX_NAMED), scope.file))?;
    }
    for plan in plans {
        let name = plan.options.agent_name();
        short_section(
            &format!("{name} ({})", plan.run.name()),
            summary(plan),
            4,
            &format!("explain --agent {name}"),
        )?;
    }
    short_section("your rules", once_each(plans.iter().flat_map(operators_rules)), 6, ALL)?;
    short_section("notices", once_each(plans.iter().flat_map(|plan| plan.notices.clone())), 2, ALL)?;
    Ok(print(format_args!("Built-in rules guard logins such as ~/.ssh, and more: `agent-shim {ALL}`"))?)
}

fn summary(plan: &Plan) -> Vec<String> {
    let home = &plan.dirs.home;
    let writable = plan.judge.granted.starts().map(|path| match path.strip_prefix(home) {
        Ok(rest) => format!("~/{}", rest.display()),
        Err(_) => path.display().to_string(),
    });
    let read_only = plan.judge.read_only.as_ref().map(|why| format!("; the worktree is read-only: {why}"));
    let hosts = plan.host_rules();
    let network = match plan.has_network_wall() {
        true => {
            format!("allowlist: {}", some_of(hosts.entries().iter().map(|rule| rule.origin.text.clone())))
        }
        false => "open".into(),
    };
    let limits: Vec<_> = Limit::ALL.iter().filter_map(|limit| plan.limits().describe(*limit)).collect();
    let own = plan.own_rules().len();
    [
        format!("writable: {}{}", some_of(writable), read_only.unwrap_or_default()),
        format!("network: {network}"),
    ]
    .into_iter()
    .chain((!limits.is_empty()).then(|| limits.join(", ")))
    .chain((own > 0).then(|| format!("{} taken over from its own sandbox", counted(own, "rule"))))
    .collect()
}

/// Those of the policies and the grants.
fn operators_rules(plan: &Plan) -> Vec<String> {
    let policy = &plan.policy;
    let paths = [&policy.writable, &policy.secret, &policy.protected, &policy.scratch, &policy.sockets];
    let others = policy.denied_commands.origins().chain(policy.removed_variables.origins());
    let all = paths
        .into_iter()
        .flat_map(|rules| rules.origins())
        .chain(others)
        .chain(policy.allowed_hosts.origins());
    all.filter(|origin| !origin.is_baseline() && !policy.is_adopted(origin))
        .map(ToString::to_string)
        .collect()
}

fn some_of(names: impl Iterator<Item = String>) -> String {
    let mut names = once_each(names);
    let more = names.split_off(names.len().min(MAX_NAMED)).len();
    names.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

fn once_each(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    lines.filter(|line| seen.insert(line.clone())).collect()
}
