//! Nothing in a repository tells a fetched commit from one that the session made. The remote does.

use std::collections::BTreeSet;
use std::io::Read;
use std::process::Stdio;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use agent_shim_fs::disk;
use agent_shim_fs::git::config::local_remotes;
use agent_shim_fs::links::real;
use agent_shim_fs::meta::SECOND;
use agent_shim_sys::ready::is_ready;
use agent_shim_sys::sync::locked;
use rustix::event::PollFlags;

use super::Watch;
use super::calls::Reply;
use crate::logins::outside::AgentWritable;

const TIMEOUT: Duration = Duration::from_secs(15);
/// The agent waits meanwhile, and the sweep can ask again.
const TIMEOUT_OF_STEP: Duration = Duration::from_secs(3);
const MAX_ANSWER: u64 = 16 << 20;

/// Without a scope no push is refused. Once one may have sent a violation, it proves nothing that the remote has a commit.
static CAN_VOUCH: AtomicBool = AtomicBool::new(true);

fn can_vouch() -> bool {
    CAN_VOUCH.load(Ordering::SeqCst)
}

/// Call it before a push with no scope. What it would send may be harmless because it was fetched.
pub fn before_pushing(watch: &Watch, is_harmless: impl Fn() -> bool) {
    if can_vouch() && !is_harmless() && !(confirm_fetches(watch) && is_harmless()) {
        CAN_VOUCH.store(false, Ordering::SeqCst);
    }
}

/// After a fetch that may matter, asks the remotes of the launch where their branches stand, and puts that on record.
/// Returns whether it did.
pub fn confirm_fetches(watch: &Watch) -> bool {
    confirm_within(watch, TIMEOUT)
}

fn confirm_within(watch: &Watch, timeout: Duration) -> bool {
    can_vouch()
        && ask(watch, timeout, || match watch.launch.plan.scope() {
            Some(_) => watch.snapshot.needs_remotes(),
            None => watch.snapshot.has_fetched_a_guarded_file(),
        })
}

/// The operator may have pulled while a command was alive, and the watcher sees none of their programs start.
pub fn before_a_cut(watch: &Watch) {
    static SEEN: Mutex<Option<i64>> = Mutex::new(None);
    let fetched = last_fetch(watch);
    if fetched != std::mem::replace(&mut *locked(&SEEN), fetched) {
        confirm_within(watch, TIMEOUT_OF_STEP);
    }
}

/// When `git fetch` last ran in this worktree or the main one, if that was since the launch. Some file systems keep only
/// whole seconds.
fn last_fetch(Watch { launch, .. }: &Watch) -> Option<i64> {
    let (own, common) = launch.plan.repo.git_dirs()?;
    let changed = |dir| disk::open(&disk::join(dir, "FETCH_HEAD")).ok().map(|(_, meta)| meta.changed);
    let started = (jiff::Timestamp::try_from(launch.places.since).ok()?.as_second() - 1) * SECOND;
    [own, common].into_iter().filter_map(changed).max().filter(|time| *time >= started)
}

/// Asks before a merge or a rebase goes ahead, since a remote that has moved on no longer tells what it had.
pub fn before_joining(watch: &'static Watch, allowed: Reply) -> Reply {
    if !can_vouch() {
        return allowed;
    }
    Reply::Itself(Box::new(move |caller| {
        ask(watch, TIMEOUT, || {
            watch.launch.plan.scope().is_some() || watch.snapshot.has_fetched_a_guarded_file()
        });
        allowed.give(caller)
    }))
}

/// Once for each fetch.
fn ask(watch: &Watch, timeout: Duration, is_needed: impl FnOnce() -> bool) -> bool {
    static ANSWERED: Mutex<i64> = Mutex::new(0);
    let (snapshot, mut answered) = (&watch.snapshot, locked(&ANSWERED));
    let fetch = last_fetch(watch).filter(|time| *time != *answered && is_needed());
    let Some(time) = fetch else { return false };
    let answers = branches(watch, timeout);
    let is_answered = !answers.is_empty() && can_vouch() && snapshot.confirm_fetched(&answers).is_ok();
    if is_answered {
        *answered = time;
    }
    is_answered
}

/// Whether a remote had this branch before the session first pushed to it. One that was never fetched looks new.
pub fn had_branch(watch: &Watch, name: &str) -> bool {
    static FREE: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let (mut free, end) = (locked(&FREE), format!("\trefs/heads/{name}"));
    let is_listed = |line: &[u8]| line.ends_with(end.as_bytes());
    let is_taken =
        !free.contains(name) && branches(watch, TIMEOUT).split(|byte| *byte == b'\n').any(is_listed);
    free.extend((!is_taken).then(|| name.to_owned()));
    is_taken
}

/// As `git ls-remote` lists them, for each remote of the launch that answers.
fn branches(watch: &Watch, timeout: Duration) -> Vec<u8> {
    let urls = watch.snapshot.upstream_urls().unwrap_or_default();
    urls.iter().filter_map(|url| branches_at(watch, url, timeout)).flatten().collect()
}

/// Git runs outside any repository, so it reads no setting that a session can write.
fn branches_at(watch: &Watch, url: &[u8], timeout: Duration) -> Option<Vec<u8>> {
    let plan = &watch.launch.plan;
    let top = plan.repo.main_worktree().unwrap_or(&plan.repo.worktree);
    let paths: Vec<_> = local_remotes(url, top, &plan.dirs.home).iter().map(|path| real(path)).collect();
    if paths.iter().any(|path| plan.judge.rule_outside(path).grant.is_ok()) {
        return None;
    }
    let mut git = AgentWritable::of([plan]).command("git").ok()?;
    git.args(["ls-remote", "--heads", "--"]).arg(paths.first().map_or(disk::as_path(url), |it| it));
    for name in ["GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE"] {
        git.env_remove(name);
    }
    git.envs([("GIT_TERMINAL_PROMPT", "0"), ("SSH_ASKPASS", "false"), ("SSH_ASKPASS_REQUIRE", "force")]);
    let mut child = git.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let (output, mut answer) = (child.stdout.take()?, Vec::new());
    // Git prints nothing until it has the whole list.
    if is_ready(&output, PollFlags::IN, Some(timeout)) {
        let _ = output.take(MAX_ANSWER).read_to_end(&mut answer);
    }
    let _ = child.kill().and_then(|()| child.wait());
    Some(answer)
}
