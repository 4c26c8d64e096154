//! Which of a session's changes may reach the real file with no question.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use agent_shim_fs::git::config;
use agent_shim_fs::merge::{Change, Format};
use agent_shim_fs::paths::normalize;
use agent_shim_fs::settings::strings;
use agent_shim_fs::{disk, links};
use agent_shim_policy::{Facts, Upkeep};

use crate::own_copy::{Kind, Place};
use crate::plan::Plan;
use crate::proposals::State;
use crate::shared::Launch;
use crate::watcher::answers::IS_ESCALATED;

/// The harmless changes, and the others.
pub fn split(launch: &Launch, place: &Place, changes: Vec<Change>) -> (Vec<Change>, Vec<Change>) {
    changes.into_iter().partition(|it| is_harmless(&launch.plan, place, it) && is_in_scope(launch, place, it))
}

/// Every worktree goes by the shared config, so a scope leaves the session only its own branch's part.
fn is_in_scope(Launch { plan, places, .. }: &Launch, place: &Place, change: &Change) -> bool {
    let is_shared = plan.repo.common_dir.as_ref().is_some_and(|dir| place.real == dir.join("config"));
    let Some([own, main]) = places.branches.as_ref().filter(|_| is_shared) else { return true };
    let [section, name, _] = &change.key[..] else { return false };
    let branch = format!("refs/heads/{name}");
    // Without a copy, the upstream that a queue or another ticket sets looks like the session's doing.
    section == "branch" && (branch == *own || place.copy.is_none() && branch != *main)
}

/// These run nothing, but the one stops git in the main checkout and the other has a push delete branches.
pub fn is_ruinous(change: &Change) -> bool {
    let key = Vec::from_iter(change.key.iter().map(String::as_str));
    matches!(key[..], ["core", "bare"] | ["remote", _, "mirror"])
}

/// For a session with no scope.
pub fn is_harmless(plan: &Plan, place: &Place, change: &Change) -> bool {
    let is_preference =
        |upkeep: &&Upkeep| matches!(upkeep, Upkeep::Preferences(pointers) if change.is_among(pointers));
    match place.kind {
        Kind::GitConfig
            if place.copy.is_some()
                && plan.git_rule(&place.real).is_some()
                // A push, which that rule allows, sets its branch's upstream.
                && change.key.first().is_none_or(|section| section != "branch")
                && !IS_ESCALATED.load(Ordering::Relaxed) =>
        {
            false
        }
        Kind::GitConfig => {
            let runs_nothing =
                |change: Change| Format::Git.apply(b"", &[change]).is_some_and(|it| runs_the_same(b"", &it));
            !is_ruinous(change)
                && runs_nothing(change.clone())
                && runs_nothing(change.reversed())
                && !pushes_within_reach(plan, change)
                || places_submodule(plan, place, change)
        }
        Kind::Settings => plan.judge.rule_outside(&place.real).upkeep.iter().any(is_preference),
        _ => false,
    }
}

/// Whether two configs name the same programs, in the same order.
pub fn runs_the_same(one: &[u8], other: &[u8]) -> bool {
    config::risky_settings(one).is_some_and(|risky| Some(risky) == config::risky_settings(other))
}

/// A push to a folder runs the hooks there.
fn pushes_within_reach(plan: &Plan, change: &Change) -> bool {
    let key = change.key.join(".");
    let is_in_reach = |path: &PathBuf| plan.judge.rule_outside(path).grant.is_ok();
    let leads_there = |address: &str| {
        let tops = [&*plan.repo.worktree].into_iter().chain(plan.repo.main_worktree());
        let mut dirs = tops.flat_map(|top| config::local_remotes(address.as_bytes(), top, &plan.dirs.home));
        dirs.any(|dir| {
            let (real, links) = links::with_links(&dir).unwrap_or_else(|| (normalize(&dir), Vec::new()));
            // Other keys usually name a remote.
            let is_path = config::is_remote_url(&key) || address.contains('/') || !links.is_empty();
            is_path && links.iter().chain([&real]).any(is_in_reach)
        })
    };
    config::is_push_address(&key) && strings(&change.after).any(leads_there)
}

/// Every submodule says where in the worktree its files are.
fn places_submodule(plan: &Plan, place: &Place, change: &Change) -> bool {
    let (Some(dir), worktree) = (place.real.parent(), &plan.repo.worktree) else { return false };
    let is_plain = |path: &Path| {
        let facts = Facts { kind: agent_shim_policy::Kind::Dir, ..Facts::default() };
        path.parent().is_some_and(|above| above.starts_with(worktree))
            && !path.iter().any(|name| name == ".git")
            && State::read(path) == State::Dir
            && !plan.judge.place_alone(path, facts).governs()
    };
    let leads_in = |to| {
        disk::resolve(disk::bytes(dir), str::as_bytes(to)).is_some_and(|path| is_plain(disk::as_path(&path)))
    };
    change.key == ["core", "worktree"]
        && plan.repo.git_dir.as_ref().is_some_and(|own| dir.starts_with(own.join("modules")))
        && strings(&change.after).all(leads_in)
}
