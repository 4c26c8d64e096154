//! "Don't ask again", where the agent saves it in the real file. It holds until the session ends.

use std::path::PathBuf;

use agent_shim_fs::merge::Change;
use agent_shim_fs::settings::items;
use agent_shim_policy::Upkeep;

use crate::own_copy::Place;
use crate::proposals::{State, accepted};
use crate::watcher::Watch;

/// Takes the new answers out of the file. Returns it as it is then, and with them.
pub(super) fn take_out(watch: &Watch, place: &Place) -> Option<(PathBuf, State, State)> {
    let (plan, path, format) = (&watch.launch.plan, &place.real, place.format());
    let (base, now) = (place.files.get(path)?, State::read(path));
    let mut added: Vec<_> =
        format.changes(base.text()?, now.text()?)?.into_iter().filter_map(additions).collect();
    let upkeep = plan.judge.rule_outside(path).upkeep;
    added.retain(|change| upkeep.iter().any(|kind| is_answer(kind, change)));
    if added.is_empty() || accepted::is_accepted(&plan.dirs, path, &now, watch.launch.places.since) {
        return None;
    }
    // They may be another session's, or part of its snapshot. The sweep then asks for the yes.
    let (id, agent) = (watch.launch.id.to_string(), plan.options.agent_name());
    let open = watch.recorder.trail().open_sessions().ok()?;
    let shares = |worktree: &str| path.starts_with(worktree) || !path.starts_with(&plan.repo.worktree);
    if open.iter().any(|other| other.id != id && other.agent == agent && shares(&other.worktree)) {
        return None;
    }
    let text = format.apply(now.text()?, &added.iter().map(Change::reversed).collect::<Vec<_>>())?;
    let rest =
        if format.changes(base.text()?, &text)?.is_empty() { base.clone() } else { now.with_text(text) };
    rest.write(path).ok().map(|()| (path.clone(), rest, now))
}

fn additions(mut change: Change) -> Option<Change> {
    if change.before.is_array() {
        change.before = items(&change.after)
            .filter(|item| items(&change.before).any(|old| old == *item))
            .cloned()
            .collect();
    }
    (!change.after.is_null() && change.before != change.after).then_some(change)
}

fn is_answer(upkeep: &Upkeep, change: &Change) -> bool {
    match upkeep {
        Upkeep::Answers(pointers) => change.is_among(pointers),
        Upkeep::AnswerLines(start, end) => change.key[0].starts_with(start) && change.key[0].ends_with(end),
        _ => false,
    }
}
