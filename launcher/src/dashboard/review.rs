//! A session's steps and changes, a page at a time. A diff is made only for the files that are asked for.

use std::os::unix::fs::MetadataExt;

use agent_shim_fs::dirs::Dirs;
use agent_shim_session::{live, stored};
use agent_shim_sweep::record::Item;
use agent_shim_sweep::repository::GitRecord;
use agent_shim_sweep::steps::{Selection, Timeline};
use agent_shim_sweep::store::Area;
use agent_shim_sweep::undo::{Changes, PatchUse};
use agent_shim_sweep::{Depth, shown};
use agent_shim_trail::{self as trail, Session};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Answer, Failure, Paging, Params, Shared, find};
use crate::steps::{Step, Steps};

const NAMED_CHANGES: usize = 3;
/// The contents that one page of files may read to count their lines. The rest are counted when opened.
const COUNTED_BYTES: u64 = 32 << 20;
const MAX_LINE: usize = 4000;

#[derive(Deserialize)]
pub struct Part {
    step: Option<u32>,
    /// Text in the path, or for a step also in its command.
    #[serde(default)]
    q: String,
    /// A file's `id` in a list of changes. Two names that are not UTF-8 can have the same `path`.
    file: Option<String>,
    path: Option<String>,
    /// Has a running session's watcher look at the worktree first.
    #[serde(default)]
    look: bool,
}

fn has(dirs: &Dirs, area: Area, session: &Session) -> bool {
    area.path(&dirs.state).join(&session.id).exists()
}

/// It changes whenever the steps or the changes do.
pub fn version(dirs: &Dirs, session: &Session) -> String {
    let of = |area: Area| area.path(&dirs.state).join(&session.id).metadata().ok();
    let files = [Area::Steps, Area::Records, Area::GitRecords].map(of);
    files.iter().flatten().map(|it| format!("{}.{}.{} ", it.len(), it.mtime(), it.mtime_nsec())).collect()
}

/// Why the store has nothing to show.
fn absence(session: &Session) -> &'static str {
    match (session.state, session.verdict) {
        (trail::State::Active, _) => "Nothing is on record yet.",
        (_, None) => "It has not been swept yet. The next launch does that.",
        (_, Some(trail::Verdict::Incomplete)) => "The record was never completed, or it has been pruned.",
        _ => "The record has been pruned, so the changes can no longer be shown or undone.",
    }
}

/// `None` if the store has nothing.
fn open(dirs: &Dirs, session: &Session, step: Option<u32>) -> Answer<Option<Changes>> {
    let is_swept = session.state != trail::State::Active && has(dirs, Area::Records, session);
    let changes = match step {
        None if is_swept => stored::changes(dirs, &session.id),
        _ if !has(dirs, Area::Steps, session) => return Ok(None),
        _ => stored::steps(dirs, &session.id, step.map_or(Selection::All, Selection::Step)),
    };
    changes.map(Some).map_err(Failure::not_found)
}

fn contains(text: &str, lowercase: &str) -> bool {
    lowercase.is_empty() || text.to_lowercase().contains(lowercase)
}

pub async fn steps(
    State(it): Shared,
    Path(name): Path<String>,
    Params(part): Params<Part>,
    Params(paging): Params<Paging>,
) -> Answer {
    it.answer(move |it, trail| {
        let (session, state, words) = (find(trail, &name)?, &it.dirs.state, part.q.to_lowercase());
        if part.look && session.state == trail::State::Active {
            // The steps so far are worth showing even if the watcher cannot look.
            let _ = live::look(state, session.id.parse()?, false);
        }
        if !has(&it.dirs, Area::Steps, &session) {
            let is_old = has(&it.dirs, Area::Records, &session);
            let absent = if is_old { "No steps were recorded for this session." } else { absence(&session) };
            return Ok(json!({"total": 0, "steps": [], "absent": absent}));
        }
        let timeline = Timeline::of(state, &session.id)?;
        let steps = Steps::of(&timeline, state, &session.id)?;
        let is_meant = |step: &Step| {
            contains(step.command, &words) || step.changes.iter().any(|it| contains(&it.path, &words))
        };
        let brief = |mut step: Step| {
            let (count, broken) = (step.changes.len(), step.changes.iter().filter(|it| it.violation).count());
            step.changes.sort_by_key(|it| !it.violation);
            step.changes.truncate(NAMED_CHANGES);
            let mut step = json!(step);
            (step["change_count"], step["violations"]) = (count.into(), broken.into());
            step
        };
        let page: Value = paging.of(steps.iter().rev().filter(is_meant))?.map(brief).collect();
        Ok(json!({"total": timeline.calls.len(), "early": steps.changes(0).len(), "steps": page}))
    })
    .await
}

fn id_of(item: &Item) -> String {
    blake3::hash(&item.path).to_hex()[..32].into()
}

pub async fn changes(
    State(it): Shared,
    Path(name): Path<String>,
    Params(part): Params<Part>,
    Params(paging): Params<Paging>,
) -> Answer {
    it.answer(move |it, trail| {
        let (session, words) = (find(trail, &name)?, part.q.to_lowercase());
        let Some(changes) = open(&it.dirs, &session, part.step)? else {
            return Ok(json!({"total": 0, "files": [], "refs": [], "notes": [], "absent": absence(&session)}));
        };
        let record = &changes.record;
        let path_of = |path: &[u8]| shown(&record.worktree, path).to_string_lossy().into_owned();
        let mut items: Vec<_> = record.items.iter().filter(|item| item.is_listed()).collect();
        items.sort_by_key(|item| !item.violation);
        let mut room = COUNTED_BYTES;
        let file = |item: &&Item| {
            let mut file = json!({
                "id": id_of(item), "path": path_of(&item.path), "kind": item.kind, "violation": item.violation,
                "version": item.after.as_ref().map(|node| node.meta.changed.to_string()),
            });
            let size = item.before.iter().chain(&item.after).map(|node| node.meta.size).fold(0, u64::saturating_add);
            if let Some(left) = room.checked_sub(size) {
                let patch = changes.patch_of(item, PatchUse::Reading);
                (file["added"], file["removed"]) = (patch.added.into(), patch.removed.into());
                (file["binary"], room) = (patch.is_binary.into(), left);
            }
            file
        };
        let meant = items.iter().filter(|item| words.is_empty() || contains(&path_of(&item.path), &words));
        let files: Value = paging.of(meant)?.map(file).collect();

        let git = GitRecord::load(&changes.store, &session.id)?.filter(|_| part.step.is_none());
        let refs = git.map(|git| git.refs_among(&git.moves)).unwrap_or_default();
        let mut notes: Vec<_> = record.incomplete.iter().map(|why| format!("Not recorded: {why}.")).collect();
        if record.depth == Depth::Governing && !has(&it.dirs, Area::Steps, &session) {
            notes.push("Only protected and secret paths were recorded.".into());
        }
        if record.swept_late.is_some() {
            notes.push("It was swept later, so changes made in between count as its own.".into());
        }
        let others = record.besides.operators.len();
        Ok(json!({"total": items.len(), "files": files, "refs": refs, "others": others, "notes": notes}))
    })
    .await
}

/// The lines of one file's diff.
pub async fn patch(
    State(it): Shared,
    Path(name): Path<String>,
    Params(part): Params<Part>,
    Params(paging): Params<Paging>,
) -> Answer {
    it.answer(move |it, trail| {
        let session = find(trail, &name)?;
        let only = |remark: &str| Ok(json!({"total": 0, "lines": [], "remark": remark}));
        let Some(changes) = open(&it.dirs, &session, part.step)? else { return only(absence(&session)) };
        let item = match (&part.file, &part.path) {
            (Some(id), _) => changes.record.items.iter().find(|item| id_of(item) == *id),
            (_, Some(path)) => changes.item_at(path.as_ref()),
            _ => return Err(Failure::new(StatusCode::BAD_REQUEST, "name the `file` or its `path`")),
        };
        let Some(item) = item else { return only("No lasting change to it is on record.") };
        let patch = changes.patch_of(item, PatchUse::Reading);
        let text = String::from_utf8_lossy(&patch.text);
        let total = body(&text).count();
        let lines: Value = paging.of(body(&text))?.map(shortened).collect();
        let remark = match (patch.is_binary, &*patch.remark) {
            (true, _) => "A binary file, so its content is not shown.".into(),
            (_, "") if total == 0 => "It has no lines.".into(),
            (_, "") => String::new(),
            (_, remark) => format!("{}{remark}", item.kind),
        };
        Ok(json!({"total": total, "lines": lines, "added": patch.added, "removed": patch.removed, "remark": remark}))
    })
    .await
}

/// The hunks, and a change of mode, without the lines that name the file.
fn body(patch: &str) -> impl Iterator<Item = &str> {
    let mut is_in_hunk = false;
    patch.lines().map(|line| line.strip_prefix("#   ").unwrap_or(line)).filter(move |line| {
        is_in_hunk = line.starts_with("@@") || is_in_hunk && line.starts_with([' ', '+', '-', '\\']);
        is_in_hunk
            || ["old mode", "new mode", "new file mode 100755", "new file mode 12"]
                .iter()
                .any(|it| line.starts_with(it))
    })
}

fn shortened(line: &str) -> String {
    match line.split_at(line.floor_char_boundary(MAX_LINE)) {
        (all, "") => all.into(),
        (start, rest) => format!("{start}… and {} more bytes", rest.len()),
    }
}
