//! The page's files, compiled in and served beneath a link's ticket.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde_json::json;

use super::Dashboard;
use super::access::HEADER_FILE;
use super::api::{Answer, Failure};
use super::peer::Peer;

macro_rules! files {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "theme.css",
    "parts.css",
    "views.css",
    "session.css",
    "dialog.css",
    "actions.js",
    "active.js",
    "api.js",
    "attention.js",
    "changes.js",
    "chart.js",
    "dialog.js",
    "dom.js",
    "events.js",
    "findings.js",
    "history.js",
    "list.js",
    "main.js",
    "parts.js",
    "session.js",
    "steps.js",
];

pub fn routes() -> Router<Arc<Dashboard>> {
    Router::new()
        .route("/{ticket}/", get(async || file("index.html")))
        .route("/{ticket}/token", post(exchange))
        .route("/{ticket}/{file}", get(async |Path((_, name)): Path<(String, String)>| file(&name)))
        .fallback(async || no_such_path())
}

fn no_such_path() -> Failure {
    Failure::new(StatusCode::NOT_FOUND, "the dashboard has no such path")
}

fn file(name: &str) -> Answer<impl IntoResponse + use<>> {
    let (_, text) = FILES.iter().find(|(known, _)| *known == name).ok_or_else(no_such_path)?;
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(([(header::CONTENT_TYPE, kind)], *text))
}

async fn exchange(
    State(dashboard): State<Arc<Dashboard>>,
    Extension(peer): Extension<Peer>,
    Path(ticket): Path<String>,
) -> Answer {
    if !tokio::task::spawn_blocking(move || peer.is_operators()).await?.unwrap_or(false) {
        let file = dashboard.dirs.state.join(HEADER_FILE);
        let remedy = format!("a session could be asking, so paste the line from {}", file.display());
        return Err(Failure::new(StatusCode::FORBIDDEN, remedy));
    }
    let used =
        || Failure::new(StatusCode::GONE, "this link has been used; `agent-shim dashboard` prints another");
    Ok(Json(json!({"token": dashboard.access.exchange(&ticket)?.ok_or_else(used)?})))
}
