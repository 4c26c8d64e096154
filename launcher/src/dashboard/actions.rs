//! What the page can do. Each action runs the very command that it shows, in a process of its own.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use agent_shim_policy::{Grant, quoted};
use agent_shim_sys::members::SessionId;
use agent_shim_trail::{Session, Trail};
use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Dashboard;
use super::api::{Answer, Failure, MAX_ITEMS, Params, Shared, find};
use crate::allow::{Remedy, remedy_for};
use crate::output::{OUTDATED, digest};

/// The arguments of one `agent-shim` command. None depends on the current folder.
pub struct Action(Vec<String>);

impl Action {
    fn of<const N: usize>(words: [&str; N]) -> Self {
        Self(words.map(Into::into).into())
    }

    fn with(mut self, flag: &str, is_set: bool) -> Self {
        self.0.extend(is_set.then(|| flag.into()));
        self
    }

    pub fn ack(id: &str, drops: bool) -> Self {
        Self::of(["ack", "--only", id]).with("--drop", drops)
    }

    fn allow(session: &Session, grant: &Grant, once: bool) -> Self {
        let mut action = Self::of(["allow", "--session", &session.id]).with("--once", once);
        let mut words = shlex::split(&grant.to_string()).unwrap_or_default();
        // The agent chose the subject, which must not pass for a flag.
        if words.get(1).is_some_and(|subject| subject.starts_with('-')) {
            words.insert(1, "--".into());
        }
        action.0.extend(words);
        action
    }

    /// Safe to paste into a shell.
    pub fn line(&self) -> String {
        self.0.iter().fold("agent-shim".into(), |line, word| format!("{line} {}", quoted(word)))
    }

    fn run(&self, dashboard: &Dashboard, more: &[&str]) -> Answer<Value> {
        // In a group of its own, so that Ctrl-C at the dashboard leaves no undo half done.
        let output = Command::new("/proc/self/exe")
            .arg0("agent-shim")
            .args(&self.0)
            .args(more)
            .current_dir(&dashboard.dirs.home)
            .stdin(Stdio::null())
            .process_group(0)
            .output()?;
        let [printed, said] = [&output.stdout, &output.stderr].map(|bytes| {
            let text = String::from_utf8_lossy(bytes);
            let lines = text.lines().map(|line| line.strip_prefix("agent-shim: ").unwrap_or(line));
            json!({"total": lines.clone().count(), "lines": Vec::from_iter(lines.take(MAX_ITEMS as usize))})
        });
        let (exit, digest) = (output.status.code(), digest(&output.stdout));
        Ok(json!({"command": self.line(), "exit": exit, "printed": printed, "said": said, "digest": digest}))
    }
}

#[derive(Deserialize)]
pub struct Undo {
    step: Option<u32>,
    from: Option<u32>,
    #[serde(default)]
    violations: bool,
    #[serde(default)]
    redo: bool,
    /// The `digest` of the dry run that the operator saw.
    plan: Option<String>,
}

/// Only a POST changes anything.
pub async fn undo(
    State(it): Shared,
    method: Method,
    Path(name): Path<String>,
    Params(undo): Params<Undo>,
) -> Answer {
    it.answer(move |it, trail| {
        let mut action = Action::of(["undo", &find(trail, &name)?.id]);
        for (flag, step) in [("--step", undo.step), ("--from", undo.from)] {
            action.0.extend(step.into_iter().flat_map(|step| [flag.into(), step.to_string()]));
        }
        let action = action.with("--violations", undo.violations).with("--redo", undo.redo);
        let preview = || action.run(it, &["--dry-run"]);
        let mut result = match (method, &undo.plan) {
            (Method::POST, None) => action.run(it, &[])?,
            // A redo touches only what its undos did, so nothing can join it after this look.
            (Method::POST, Some(plan)) if undo.redo && preview()?["digest"] != **plan => {
                return Ok(json!({"outdated": true}));
            }
            (Method::POST, Some(_)) if undo.redo => action.run(it, &[])?,
            (Method::POST, Some(plan)) => action.run(it, &[&format!("--plan={plan}")])?,
            _ => preview()?,
        };
        result["outdated"] = (result["exit"] == OUTDATED).into();
        Ok(result)
    })
    .await
}

pub async fn stop(State(it): Shared, Path(name): Path<String>) -> Answer {
    it.answer(move |it, trail| {
        let id = find(trail, &name)?.id;
        if id.parse::<SessionId>()?.living_members()?.is_empty() {
            return Err(Failure::new(StatusCode::CONFLICT, format!("session {id} has no process left")));
        }
        let mut result = Action::of(["stop", &id]).run(it, &[])?;
        if result["exit"] != 0 {
            return Err(anyhow::anyhow!("{}", result["said"]["lines"][0].as_str().unwrap_or_default()).into());
        }
        result["stopped"] = id.into();
        Ok(result)
    })
    .await
}

#[derive(Deserialize)]
pub struct Ack {
    #[serde(default)]
    drop: bool,
}

pub async fn ack(State(it): Shared, Path(id): Path<String>, Params(ack): Params<Ack>) -> Answer {
    if !id.bytes().all(|it| it.is_ascii_hexdigit()) {
        return Err(Failure::bad_request("that is no id of something that waits; `attention` lists those"));
    }
    it.answer(move |it, _| Action::ack(&id, ack.drop).run(it, &[])).await
}

/// The grant that would lift one refusal, with the reason to think twice. Otherwise why there is none.
type Offer = Result<(Grant, Option<String>), String>;

fn offer(trail: &Trail, name: &str, seq: i64) -> Answer<(Session, Offer)> {
    let session = find(trail, name)?;
    let event = trail.event(seq)?.filter(|event| event.session.as_ref() == Some(&session.id));
    let event = event.filter(|event| event.event.ends_with("-denied")).ok_or_else(|| {
        Failure::new(StatusCode::NOT_FOUND, format!("event {seq} is no refusal of session {}", session.id))
    })?;
    let offer = match remedy_for(&session, &event) {
        Ok(Remedy::Offer(grant)) => Ok((grant, None)),
        Ok(Remedy::Folder(grant)) => Ok((grant, Some("this grants a whole folder".into()))),
        Ok(Remedy::ByName(grant, why)) => Ok((grant, Some(why.into()))),
        Ok(Remedy::None(why)) => Err(why),
        Err(error) => Err(format!("{error:#}")),
    };
    Ok((session, offer))
}

pub async fn remedy(State(it): Shared, Path((name, seq)): Path<(String, i64)>) -> Answer {
    it.answer(move |_, trail| {
        Ok(match offer(trail, &name, seq)? {
            (session, Ok((grant, caution))) => {
                let [once, project] = [true, false].map(|once| Action::allow(&session, &grant, once).line());
                json!({"grant": grant.to_string(), "caution": caution, "once": once, "project": project})
            }
            (_, Err(why)) => json!({"obstacle": why}),
        })
    })
    .await
}

#[derive(Deserialize)]
pub struct Allow {
    /// As [`remedy`] gave it, so that nothing is granted that the operator has not seen.
    grant: String,
    #[serde(default)]
    once: bool,
    #[serde(default)]
    confirmed: bool,
}

pub async fn allow(
    State(it): Shared,
    Path((name, seq)): Path<(String, i64)>,
    Params(asked): Params<Allow>,
) -> Answer {
    it.answer(move |it, trail| {
        let conflict = |why: String| Failure::new(StatusCode::CONFLICT, why);
        let (session, offer) = offer(trail, &name, seq)?;
        match offer.map_err(conflict)? {
            (grant, _) if grant.to_string() != asked.grant => {
                Err(conflict(format!("the grant for this refusal is `{grant}`; look at it again")))
            }
            (_, Some(caution)) if !asked.confirmed => {
                Err(conflict(format!("{caution}, so it needs `confirmed=true`")))
            }
            (grant, _) => Action::allow(&session, &grant, asked.once).run(it, &[]),
        }
    })
    .await
}
