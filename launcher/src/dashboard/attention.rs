//! What needs the operator: sessions that were refused something or went wrong, and changes that wait for `ack`.

use agent_shim_policy::Grant;
use agent_shim_session::live::GrantChange;
use agent_shim_session::{blocks, proposals, stored};
use agent_shim_sys::members::SessionId;
use agent_shim_trail::{self as trail, Event, Marks, Refusal, Session, Trail};
use anyhow::Result;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::actions::Action;
use super::api::{Answer, Failure, Marked, Params, Shared, find};
use crate::allow::{respelt, wanted_by};

const MAX_SESSIONS: usize = 50;
const MAX_REFUSALS: usize = 100;
const SHOWN_REFUSALS: usize = 3;

#[derive(Serialize)]
struct Concern {
    session: Marked,
    /// Whether it has violations, has a gap in its sweep, or was lost.
    unsettled: bool,
    /// How many of its processes outlived the agent or the watcher.
    leftovers: usize,
    /// How many different things it was refused that have not been granted or dismissed, if it runs.
    refused: usize,
    /// The newest of them.
    refusals: Vec<Refusal>,
}

/// Those that run come first, since an agent may be waiting.
fn concerns(trail: &Trail) -> Result<Vec<Concern>> {
    let (unfinished, mut concerns) = (trail.unfinished()?, Vec::new());
    for session in trail.unclean_sessions()? {
        let (id, marks): (SessionId, _) = (session.id.parse()?, trail.marks(&session.id)?);
        let is_active = session.state == trail::State::Active;
        let may_have_leftovers = !is_active && unfinished.iter().any(|it| it.id == id);
        let leftovers = if may_have_leftovers { id.living_members()?.len() } else { 0 };
        let (refused, refusals) = if is_active && marks.refusals > 0 {
            open_refusals(trail, &session, &marks)?
        } else {
            (0, Vec::new())
        };
        let unsettled = marks.is_unsettled(&session);
        if unsettled || leftovers + refused > 0 {
            concerns.push(Concern {
                session: Marked { session, marks },
                unsettled,
                leftovers,
                refused,
                refusals,
            });
        }
    }
    concerns.sort_by_key(|it| it.refused == 0);
    Ok(concerns)
}

fn open_refusals(trail: &Trail, session: &Session, marks: &Marks) -> Result<(usize, Vec<Refusal>)> {
    let (total, mut refusals) = trail.refusals(&session.id, marks.dismissed, 0, MAX_REFUSALS)?;
    let granted = granted(trail, session, &refusals)?;
    refusals.retain(|it| !granted.contains(&it.event.seq));
    refusals.truncate(SHOWN_REFUSALS);
    Ok((total - granted.len(), refusals))
}

/// The `seq` of those refusals whose grant has reached the session since, by whichever way it was made.
pub fn granted(trail: &Trail, session: &Session, refusals: &[Refusal]) -> Result<Vec<i64>> {
    let Some(oldest) = refusals.last() else { return Ok(Vec::new()) };
    let notices = trail.events_of_kinds(&session.id, "notice", oldest.event.seq, u32::MAX)?;
    let is_granted = |Refusal { event, .. }: &&Refusal| {
        let stands = |grant: &Grant| {
            let [granted, revoked] = [false, true].map(|is_revoked| {
                let text = GrantChange { grant: grant.clone(), is_revoked, once: None }.to_string();
                notices.iter().rfind(|it| it.text("text") == text).map_or(0, |it| it.seq)
            });
            granted > event.seq.max(revoked)
        };
        wanted_by(event, session.worktree.as_ref())
            .is_some_and(|grant| stands(&grant) || respelt(&grant).as_ref().is_some_and(stands))
    };
    Ok(refusals.iter().filter(is_granted).map(|it| it.event.seq).collect())
}

pub async fn answer(State(it): Shared) -> Answer {
    it.answer(|it, trail| {
        // Read first, so that a dismissal covers nothing that this answer lacks.
        let seq = trail.newest_event()?;
        let mut sessions = concerns(trail)?;
        let session_count = sessions.len();
        sessions.truncate(MAX_SESSIONS);
        let entry = |kind, id: String, path: &std::path::Path, session: &str, what: String| {
            let worktree = trail.find_session(session).ok().map(|it| it.worktree);
            let [accept, drop] = [false, true].map(|drops| Action::ack(&id, drops).line());
            json!({
                "kind": kind, "id": id, "path": path.to_string_lossy(), "session": session, "worktree": worktree,
                "what": what, "accept": accept, "drop": drop,
            })
        };
        let blocked = blocks::all(trail, &it.dirs)?.into_iter();
        let blocked = blocked.map(|it| entry("block", blocks::id(&it), &it.path, &it.session, it.rule));
        let proposed = proposals::all(&it.dirs).into_iter();
        let proposed = proposed.map(|it| entry("proposal", it.id(), &it.path, &it.session, it.summary()));
        let waiting: Value = blocked.chain(proposed).collect();
        Ok(json!({"seq": seq, "sessions": sessions, "session_count": session_count, "waiting": waiting}))
    })
    .await
}

pub async fn waiting(State(it): Shared, Path(id): Path<String>) -> Answer {
    it.answer(move |it, trail| {
        if let Some(block) = blocks::all(trail, &it.dirs)?.iter().find(|block| blocks::id(block) == id) {
            let changes = stored::changes(&it.dirs, &block.session);
            return Ok(json!({"changed_again": changes.is_ok_and(|it| it.has_changed_again(&block.path))}));
        }
        let found = proposals::all(&it.dirs).into_iter().find(|proposal| proposal.id() == id);
        let found = found
            .ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, "it was accepted, dropped or replaced"))?;
        Ok(json!({"lines": found.lines(), "global": found.is_global}))
    })
    .await
}

#[derive(Deserialize)]
pub struct Dismissal {
    /// Without one, all that need the operator.
    session: Option<String>,
    /// The `seq` of the answer that the operator saw.
    through: i64,
}

pub async fn dismiss(State(it): Shared, Params(Dismissal { session, through }): Params<Dismissal>) -> Answer {
    it.answer(move |_, trail| {
        let sessions = match session {
            Some(name) => vec![find(trail, &name)?],
            None => concerns(trail)?.into_iter().map(|it| it.session.session).collect(),
        };
        let through = through.min(trail.newest_event()?);
        trail.write(|| {
            sessions.iter().try_for_each(|it| {
                trail.log(
                    Some(it.id.parse()?),
                    &Event::Dismissed { through, lost: it.state == trail::State::Lost },
                )
            })
        })?;
        Ok(json!({"dismissed": sessions.len()}))
    })
    .await
}
