//! `allow --from`: what a session was refused, and which of it may be offered.
//!
//! The agent chose what is on this list, so whatever would let it out of the wall is only named.

use std::collections::HashSet;
use std::path::Path;

use agent_shim_agents::Agent;
use agent_shim_fs::links;
use agent_shim_policy::{AddressKind, CommandPattern, Destination, Reason};
use agent_shim_session::plan::Plan;
use agent_shim_sweep::Snapshot;
use agent_shim_sys::terminal;
use agent_shim_trail::{Logged, Session, Trail};
use anyhow::{Context, Result};
use serde::Serialize;

use super::project::{Project, obstacle, survey, through_link};
use super::{Grant, danger};
use crate::{output, sessions};

#[derive(Serialize)]
struct Item {
    /// Set if it is offered. It stays the same as other items are granted.
    number: Option<usize>,
    refused: String,
    /// The grant on offer, or why there is none.
    remedy: String,
    #[serde(skip)]
    offer: Option<Grant>,
}

/// What would lift a refusal.
pub enum Remedy {
    Offer(Grant),
    /// On offer too, but for a whole folder, such as the one above a file that does not exist.
    Folder(Grant),
    /// Only for an operator who means it, with the reason.
    ByName(Grant, &'static str),
    /// With the reason.
    None(String),
}

pub fn remedy_for(session: &Session, refusal: &Logged) -> Result<Remedy> {
    let project = Project::of(session)?;
    let plan = project.plan(Agent::named(&session.agent), None).or_else(|_| project.plan(None, None))?;
    Ok(judge(refusal, &plan, &survey(&plan)?))
}

pub fn review(name: &str, picks: &[usize], json: bool) -> Result<()> {
    let dirs = agent_shim_fs::dirs::Dirs::find()?;
    let trail = Trail::open(&dirs.state)?;
    let session = sessions::or_newest(&trail, &dirs, name)?;
    let project = Project::of(&session)?;
    let items = items(&trail.events_after(0, Some(&session.id), u32::MAX)?, &project.plan(None, None)?)?;
    let offer = |number: &usize| {
        let item = items.iter().find(|item| item.number == Some(*number));
        item.and_then(|item| item.offer.clone()).with_context(|| {
            format!("{number} is not on offer; `agent-shim allow --from {name}` lists what is")
        })
    };
    if !picks.is_empty() {
        let grants: Vec<_> = picks.iter().map(offer).collect::<Result<_>>()?;
        return grants.into_iter().try_for_each(|grant| project.grant(grant));
    }
    output::list(&items, json, |item| {
        let number = item.number.map_or("-".into(), |number| number.to_string());
        format!("{number:>3}  {}: {}", item.refused, item.remedy)
    })?;
    let mut offers = items.iter().filter_map(|item| item.offer.clone()).peekable();
    match (items.is_empty(), offers.peek()) {
        _ if json => {}
        (true, _) => terminal::say(format_args!("session {} has no refusal on record", session.id)),
        (false, Some(_)) if !terminal::is_interactive() => {
            terminal::say(format_args!(
                "grant some with `agent-shim allow --from {} --pick N,N`",
                session.id
            ));
        }
        _ => offers
            .filter(|grant| terminal::confirm(format_args!("Grant {grant} to {}?", session.worktree)))
            .try_for_each(|grant| project.grant(grant))?,
    }
    Ok(())
}

fn items(events: &[Logged], plan: &Plan) -> Result<Vec<Item>> {
    let snapshot = survey(plan)?;
    let (mut seen, mut offered, mut items) = (HashSet::new(), HashSet::new(), Vec::new());
    for event in events {
        let Some(kind) = event.event.strip_suffix("-denied") else { continue };
        let Some(subject) = ["path", kind].into_iter().find_map(|key| event.detail.get(key)?.as_str()) else {
            continue;
        };
        let refused = format!("{kind} {subject}");
        if !seen.insert(refused.clone()) {
            continue;
        }
        let (remedy, offer) = match judge(event, plan, &snapshot) {
            Remedy::Offer(grant) | Remedy::Folder(grant) if !offered.insert(grant.clone()) => continue,
            Remedy::Offer(grant) | Remedy::Folder(grant) => (grant.command(), Some(grant)),
            Remedy::ByName(grant, why) => {
                (format!("not offered, since {why}; if you mean it, run `{}`", grant.command()), None)
            }
            Remedy::None(why) => (why, None),
        };
        items.push(Item { number: offer.is_some().then_some(seen.len()), refused, remedy, offer });
    }
    Ok(items)
}

/// The grant of just what an event says was refused.
pub fn wanted_by(event: &Logged, worktree: &Path) -> Option<Grant> {
    let (path, line) = (worktree.join(event.text("path")), event.text("command"));
    match event.event.strip_suffix("-denied")? {
        "read" => Some(Grant::Read { path }),
        "write" => Some(Grant::Write { path }),
        "socket" => Some(Grant::Socket { path }),
        "command" => (matches!(event.cause()?, Reason::Entry(_)) && CommandPattern::of_line(line).is_some())
            .then(|| Grant::Command { line: line.into() }),
        _ => event.detail.get("allow")?.as_str().map(|name| Grant::Host { name: name.into() }),
    }
}

/// The words of a whole entry would lift it for any arguments, unless they are spelt in another way.
pub fn respelt(grant: &Grant) -> Option<Grant> {
    let Grant::Command { line } = grant else { return None };
    let (program, rest) = line.split_at(line.find(' ').unwrap_or(line.len()));
    let start = program.strip_suffix(char::is_alphanumeric).filter(|_| program.is_ascii())?;
    Some(Grant::Command { line: format!("{start}[{}]{rest}", &program[start.len()..]) })
}

fn judge(event: &Logged, plan: &Plan, snapshot: &Snapshot) -> Remedy {
    let exact = |grant: Grant| match &grant {
        Grant::Command { line } if is_entry(line, event, plan) => respelt(&grant),
        _ => Some(grant),
    };
    // With control characters, the command that is shown would not be the one that is meant.
    let is_plain = |grant: &Grant| terminal::plain(grant) == grant.to_string();
    let Some(grant) = wanted_by(event, &plan.repo.worktree).and_then(exact).filter(is_plain) else {
        return Remedy::None(format!("no grant would lift just this: {}", event.text("rule")));
    };
    if let Grant::Read { path } | Grant::Write { path } | Grant::Socket { path } = &grant
        && let Some(real) = links::through_links(path).filter(|real| real != path)
    {
        return Remedy::None(through_link(&real));
    }
    let rule = match obstacle(&grant, plan, || Ok(snapshot)) {
        Ok(Some(rule)) => rule,
        Ok(None) => {
            // `plan` lacks that launch's agent, `--scope` and `--policy`.
            let then = match event.cause() {
                Some(Reason::Ungranted(_)) | None => "no rule granted it".into(),
                Some(rule) => rule.to_string(),
            };
            return Remedy::None(format!(
                "the project allows it now, though a launch's own scope, policy or agent may not; it was refused by: {then}"
            ));
        }
        Err(error) => return Remedy::None(error.to_string()),
    };
    let why = match &grant {
        Grant::Write { path } if snapshot.rule(path).listed_guard().is_some() => "it is secret or protected",
        Grant::Write { path } if snapshot.rule(path).forbidden().is_some() => {
            return Remedy::None(rule.to_string());
        }
        Grant::Write { path } => {
            // Landlock can grant only what exists.
            let place = path.ancestors().find(|place| place.exists()).unwrap_or(path);
            if plan.dirs.home.starts_with(place) {
                return Remedy::ByName(grant, "it does not exist and has to be created first");
            }
            let wider = Grant::Write { path: place.into() };
            return match danger::of_writing(place, plan) {
                Some(why) => Remedy::ByName(wider, why),
                None if !place.is_dir() && place == path => Remedy::Offer(wider),
                None => Remedy::Folder(wider),
            };
        }
        Grant::Host { name } if !is_link_local(name) => return Remedy::Offer(grant),
        Grant::Host { .. } => "a link-local address may hand out credentials",
        Grant::Read { .. } => "it is secret",
        Grant::Command { .. } => "a rule denies it by name",
        _ => "its server acts outside the wall",
    };
    Remedy::ByName(grant, why)
}

/// The rule that refused it counts too, since `plan` may lack it.
fn is_entry(line: &str, refusal: &Logged, plan: &Plan) -> bool {
    let cited = match refusal.cause() {
        Some(Reason::Entry(entry)) => CommandPattern::of_line(&entry.text),
        _ => None,
    };
    let listed = plan.policy.denied_commands.iter().filter(|it| !it.exception).map(|it| &it.pattern);
    CommandPattern::of_line(line).is_some_and(|pattern| listed.chain(&cited).any(|it| *it == pattern))
}

fn is_link_local(host: &str) -> bool {
    let has_one = |it: Destination| {
        it.fixed_addresses()
            .is_some_and(|all| all.iter().any(|&it| AddressKind::of(it) == AddressKind::LinkLocal))
    };
    Destination::parse(host, 443).is_some_and(has_one)
}
