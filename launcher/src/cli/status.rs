//! `agent-shim status`.

use std::collections::BTreeMap;

use agent_shim_agents::Agent;
use agent_shim_fs::dirs::{self, Dirs};
use agent_shim_fs::git::Repo;
use agent_shim_session::plan::{Options, Plan};
use agent_shim_session::{blocks, lost, proposals, stored};
use agent_shim_sys::kernel::Kernel;
use agent_shim_sys::terminal::counted;
use agent_shim_trail::{Session, State, Trail};
use anyhow::Result;

use super::listings::{local, section, short_section};
use crate::output::print;

const MAX_LINES: usize = 4;
const MAX_EVENTS: u32 = 20_000;

pub fn run() -> Result<()> {
    let (dirs, cwd, kernel) = (Dirs::find()?, dirs::current()?, Kernel::detect()?);
    let (trail, worktree) = (Trail::open(&dirs.state)?, Repo::discover(&cwd, &dirs.home).worktree);
    lost::catch_up(&trail, &dirs, &worktree)?;
    print(format_args!("worktree: {}", worktree.display()))?;
    let part = |title: &str, lines: Vec<String>, all: &str| match lines.is_empty() {
        true => Ok(print(format_args!("{title}: none"))?),
        false => short_section(title, lines, MAX_LINES, all),
    };

    let is_running = |it: &&Session| it.state == State::Active && it.worktree == worktree.to_string_lossy();
    part("running", trail.open_sessions()?.iter().filter(is_running).map(headline).collect(), "sessions")?;
    section("granted until the session ends", crate::allow::granted_once(&dirs, &worktree)?)?;
    let last = trail.last_session(Some(&worktree))?;
    part(
        "last session",
        last.map(|it| outcome(&it, &trail, &dirs)).transpose()?.unwrap_or_default(),
        "log last",
    )?;
    let blocks = blocks::standing(&trail, &dirs, &worktree)?;
    let waiting =
        blocks.iter().map(|it| format!("{}: {} (session {})", it.path.display(), it.rule, it.session));
    let proposals = proposals::waiting(&dirs, &Repo::discover(&cwd, &dirs.home));
    let proposed = proposals
        .iter()
        .map(|it| format!("{}: proposed, {} (session {})", it.path.display(), it.summary(), it.session));
    // In full, since `ack` accepts them all.
    match blocks.is_empty() && proposals.is_empty() {
        true => print("waiting for `agent-shim ack`: none")?,
        false => section("waiting for `agent-shim ack`", waiting.chain(proposed))?,
    }
    section("exports", crate::export::health::of_exports(&trail, &dirs).into_iter().map(|it| it.text))?;
    for agent in Agent::shimmed(&dirs).into_iter().filter(|it| it.is_known() && !it.profile().has_plugin()) {
        let lines = match Plan::make(Options::at(cwd.clone(), Some(agent)), dirs.clone(), kernel) {
            Ok(plan) => {
                let read_only = plan.needs.read_only.iter().map(|why| format!("read-only: {why}"));
                read_only.chain(plan.own_rules()).chain(plan.hook_notices()).collect()
            }
            Err(error) => vec![format!("it would not start: {error:#}")],
        };
        part(
            &format!("rules taken over from {}", agent.name()),
            lines,
            &format!("explain --agent {}", agent.name()),
        )?;
    }
    Ok(())
}

fn headline(session: &Session) -> String {
    format!("{} {}, pid {}, started {}", session.id, session.agent, session.pid, local(session.started))
}

fn outcome(session: &Session, trail: &Trail, dirs: &Dirs) -> Result<Vec<String>> {
    let state: &str = session.verdict.map_or(session.state.into(), Into::into);
    let exit = session.exit.map(|exit| format!(", exit {exit}")).unwrap_or_default();
    let mut lines = vec![format!("{}: {state}{exit}", headline(session))];
    if let Ok(changes) = stored::changes(dirs, &session.id) {
        let count = changes.record.items.iter().filter(|item| item.is_listed()).count();
        lines.push(format!("{} on record as changed; see `agent-shim diff last`", counted(count, "path")));
    }
    let mut counts = BTreeMap::new();
    for logged in trail.events_after(0, Some(&session.id), MAX_EVENTS)? {
        if matches!(&*logged.event, "violation" | "limit-reached") || logged.event.ends_with("-denied") {
            *counts.entry(logged.event).or_insert(0) += 1;
        }
    }
    let counts: Vec<_> = counts.iter().map(|(event, count)| format!("{count} {event}")).collect();
    lines.extend((!counts.is_empty()).then(|| format!("{}; see `agent-shim log last`", counts.join(", "))));
    Ok(lines)
}
