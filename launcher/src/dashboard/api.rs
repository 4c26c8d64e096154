//! The JSON API.

use std::sync::Arc;

use agent_shim_session::stored;
use agent_shim_sweep::steps::Selection;
use agent_shim_sweep::store::Store;
use agent_shim_sweep::undo::rewinds;
use agent_shim_sys::members::SessionId;
use agent_shim_trail::{Filter, Marks, Session, Trail, Unusable};
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Dashboard, actions, attention, overview, review, stream};
use crate::sessions;

pub const MAX_ITEMS: u32 = 1000;
const MAX_SEARCH_BYTES: usize = 200;
const MAX_PATCH_BYTES: usize = 1 << 20;

pub type Answer<T = Json<Value>> = Result<T, Failure>;
pub type Shared = State<Arc<Dashboard>>;

pub fn routes() -> Router<Arc<Dashboard>> {
    Router::new()
        .route("/overview", get(overview::answer))
        .route("/sessions", get(search))
        .route("/sessions/{session}", get(session))
        .route("/sessions/{session}/diff", get(diff))
        .route("/sessions/{session}/steps", get(review::steps))
        .route("/sessions/{session}/changes", get(review::changes))
        .route("/sessions/{session}/patch", get(review::patch))
        .route("/sessions/{session}/refusals", get(refusals))
        .route("/sessions/{session}/refusals/{seq}", get(actions::remedy).post(actions::allow))
        .route("/sessions/{session}/undo", get(actions::undo).post(actions::undo))
        .route("/sessions/{session}/stop", post(actions::stop))
        .route("/attention", get(attention::answer))
        .route("/attention/dismiss", post(attention::dismiss))
        .route("/waiting/{id}", get(attention::waiting).post(actions::ack))
        .route("/filters", get(filters))
        .route("/activity", get(activity))
        .route("/events", get(events))
        .route("/events/outside", get(events_outside))
        .route("/alerts/acknowledge", post(acknowledge))
        .route("/stream", get(stream::answer))
}

pub struct Failure(StatusCode, String);

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self(status, message.into())
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// A lookup fails because there is no such thing, unless the trail itself is at fault.
    pub fn not_found(error: anyhow::Error) -> Self {
        if error.is::<Unusable>() {
            error.into()
        } else {
            Self::new(StatusCode::NOT_FOUND, format!("{error:#}"))
        }
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{:#}", error.into()))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}

/// A query string, refused in JSON like any other bad request.
pub struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        let query =
            Query::try_from_uri(&parts.uri).map_err(|error| Failure::bad_request(error.body_text()))?;
        Ok(Self(query.0))
    }
}

impl Dashboard {
    /// Does `work` off the server's thread, on a connection of its own, so that no request waits for another.
    pub async fn with_trail<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &Trail) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        let dashboard = Arc::clone(self);
        tokio::task::spawn_blocking(move || work(&dashboard, &Trail::open(&dashboard.dirs.state)?)).await?
    }

    pub async fn answer(
        self: Arc<Self>,
        work: impl FnOnce(&Self, &Trail) -> Answer<Value> + Send + 'static,
    ) -> Answer {
        self.with_trail(work).await.map(Json)
    }
}

#[derive(Deserialize)]
pub struct Paging {
    limit: Option<u32>,
    #[serde(default)]
    offset: usize,
    /// For sessions, and events outside them: the id or `seq` of the last one seen.
    before: Option<String>,
    /// For events: the `seq` of the last one seen.
    after: Option<i64>,
    session: Option<String>,
    /// For events: the kinds that are wanted, with commas between.
    kinds: Option<String>,
}

impl Paging {
    fn limit(&self) -> Answer<u32> {
        match self.limit.unwrap_or(100) {
            limit @ 1..=MAX_ITEMS => Ok(limit),
            _ => Err(Failure::bad_request(format!("`limit` must be from 1 to {MAX_ITEMS}"))),
        }
    }

    pub fn of<T>(&self, all: impl Iterator<Item = T>) -> Answer<impl Iterator<Item = T>> {
        Ok(all.skip(self.offset).take(self.limit()? as usize))
    }
}

/// A session, with what its events say of it.
#[derive(Serialize)]
pub struct Marked {
    #[serde(flatten)]
    pub session: Session,
    #[serde(flatten)]
    pub marks: Marks,
}

impl Marked {
    fn of(trail: &Trail, session: Session) -> anyhow::Result<Self> {
        Ok(Self { marks: trail.marks(&session.id)?, session })
    }
}

pub fn find(trail: &Trail, name: &str) -> Answer<Session> {
    // The dashboard stands in no worktree.
    let newest = if name == sessions::LAST { trail.last_session(None)? } else { None };
    newest.map_or_else(|| trail.find_session(name), Ok).map_err(Failure::not_found)
}

fn bounded(filter: Filter) -> Answer<Filter> {
    if filter.q.as_ref().is_some_and(|words| words.len() > MAX_SEARCH_BYTES) {
        return Err(Failure::bad_request(format!("a search has at most {MAX_SEARCH_BYTES} bytes")));
    }
    Ok(filter)
}

async fn search(State(it): Shared, Params(filter): Params<Filter>, Params(paging): Params<Paging>) -> Answer {
    let (filter, limit) = (bounded(filter)?, paging.limit()?);
    it.answer(move |_, trail| {
        let found = trail.search(&filter, paging.before, limit)?.into_iter().map(|it| Marked::of(trail, it));
        Ok(json!({"sessions": found.collect::<Result<Vec<_>, _>>()?}))
    })
    .await
}

async fn filters(State(it): Shared) -> Answer {
    it.answer(|_, trail| {
        Ok(json!({"agents": trail.all_values("agent")?, "worktrees": trail.all_values("worktree")?}))
    })
    .await
}

#[derive(Deserialize)]
struct Periods {
    /// Times with commas between. The browser knows where its days begin.
    edges: String,
}

async fn activity(
    State(it): Shared,
    Params(filter): Params<Filter>,
    Params(periods): Params<Periods>,
) -> Answer {
    let filter = bounded(filter)?;
    let edges: Option<Vec<i64>> = periods.edges.split(',').map(|edge| edge.parse().ok()).collect();
    let edges =
        edges.filter(|edges| edges.is_sorted() && edges.len() <= MAX_ITEMS as usize).ok_or_else(|| {
            Failure::bad_request(format!(
                "`edges` takes up to {MAX_ITEMS} rising times, in milliseconds since 1970"
            ))
        })?;
    it.answer(move |_, trail| Ok(json!({"periods": trail.tally(&filter, &edges)?}))).await
}

async fn session(State(it): Shared, Path(name): Path<String>) -> Answer {
    it.answer(move |it, trail| {
        let session = find(trail, &name)?;
        let (id, mut answer) = (&session.id, json!(Marked::of(trail, session.clone())?));
        // An exec'd agent's processes can outlive it, and a lost session's their watcher.
        answer["has_processes"] = (!id.parse::<SessionId>()?.living_members()?.is_empty()).into();
        answer["seq"] = trail.newest_event_of(id)?.into();
        answer["version"] = review::version(&it.dirs, &session).into();
        let undos = rewinds::to_redo(&Store::open(&it.dirs.state)?, id, Selection::All)?;
        answer["undos"] = undos.iter().filter_map(|name| name.rsplit(rewinds::SEPARATOR).next()).collect();
        Ok(answer)
    })
    .await
}

async fn refusals(State(it): Shared, Path(name): Path<String>, Params(paging): Params<Paging>) -> Answer {
    it.answer(move |_, trail| {
        let session = find(trail, &name)?;
        let (total, refusals) = trail.refusals(&session.id, 0, paging.offset, paging.limit()? as usize)?;
        let granted = attention::granted(trail, &session, &refusals)?;
        Ok(json!({"total": total, "refusals": refusals, "granted": granted}))
    })
    .await
}

async fn events(State(it): Shared, Params(paging): Params<Paging>) -> Answer {
    it.answer(move |_, trail| {
        let session = paging.session.as_ref().map(|name| find(trail, name)).transpose()?;
        let (after, limit) = (paging.after.unwrap_or(0), paging.limit()?);
        let events = match (session.as_ref().map(|session| &*session.id), &paging.kinds) {
            (Some(id), Some(kinds)) => trail.events_of_kinds(id, kinds, after, limit)?,
            (None, Some(_)) => return Err(Failure::bad_request("`kinds` needs a `session`")),
            (id, None) => trail.events_after(after, id, limit)?,
        };
        Ok(json!({"events": events}))
    })
    .await
}

async fn events_outside(State(it): Shared, Params(paging): Params<Paging>) -> Answer {
    let before = paging.before.as_ref().map_or(Ok(i64::MAX), |seq| seq.parse());
    let before = before.map_err(|_| Failure::bad_request("`before` must be the `seq` of an event"))?;
    it.answer(move |_, trail| {
        Ok(json!({"events": trail.events_outside_sessions(paging.kinds.as_deref(), before, paging.limit()?)?}))
    })
    .await
}

#[derive(Deserialize)]
struct DiffQuery {
    #[serde(default)]
    violations: bool,
    /// Only the beginning of the change to this path.
    path: Option<String>,
}

async fn diff(State(it): Shared, Path(name): Path<String>, Params(extent): Params<DiffQuery>) -> Answer {
    it.answer(move |it, trail| {
        let changes = stored::changes(&it.dirs, &find(trail, &name)?.id).map_err(Failure::not_found)?;
        let mut patch = match extent.path {
            Some(path) => changes.lines_for(path.as_ref()).join("\n"),
            None => changes.text(extent.violations, MAX_PATCH_BYTES),
        };
        let is_cut = patch.len() > MAX_PATCH_BYTES;
        patch.truncate(patch.floor_char_boundary(MAX_PATCH_BYTES));
        Ok(json!({"patch": patch, "cut": is_cut}))
    })
    .await
}

#[derive(Deserialize)]
struct Alerts {
    /// The `seq` of one alert, or of the newest that was seen.
    alert: i64,
    #[serde(default)]
    and_earlier: bool,
}

async fn acknowledge(State(it): Shared, Params(Alerts { alert, and_earlier }): Params<Alerts>) -> Answer {
    let first = if and_earlier { 0 } else { alert };
    it.answer(move |_, trail| Ok(json!({"acknowledged": trail.acknowledge_alerts(first, alert)?}))).await
}
