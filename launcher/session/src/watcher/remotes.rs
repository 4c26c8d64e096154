//! Nothing in a repository tells a fetched commit from one that the session made. The remote does.

use std::io::Read;
use std::process::Stdio;
use std::time::Duration;

use agent_shim_fs::git::config::local_remotes;
use agent_shim_fs::links::real;
use agent_shim_sys::ready::is_ready;
use rustix::event::PollFlags;

use super::Watch;
use crate::logins::outside::AgentWritable;

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ANSWER: u64 = 16 << 20;

/// With a scope, and after a fetch, asks the remotes of the launch where their branches stand, and puts that on
/// record. Returns whether it did.
pub fn confirm_fetches(watch: &Watch) -> bool {
    if watch.launch.plan.scope().is_none() {
        return false;
    }
    let snapshot = &watch.snapshot;
    let urls = snapshot.remotes_to_ask().unwrap_or_default();
    let answers: Vec<_> = urls.iter().filter_map(|url| branches_at(watch, url)).collect();
    !answers.is_empty() && snapshot.confirm_fetched(&answers.concat()).is_ok()
}

/// Git runs outside any repository, so it reads no setting that a session can write.
fn branches_at(watch: &Watch, url: &[u8]) -> Option<Vec<u8>> {
    let plan = &watch.launch.plan;
    let top = plan.repo.main_worktree().unwrap_or(&plan.repo.worktree);
    let paths: Vec<_> = local_remotes(url, top, &plan.dirs.home).iter().map(|path| real(path)).collect();
    if paths.iter().any(|path| plan.judge.rule_outside(path).grant.is_ok()) {
        return None;
    }
    let mut git = AgentWritable::of([plan]).command("git").ok()?;
    git.args(["ls-remote", "--heads", "--"])
        .arg(paths.first().map_or(agent_shim_fs::disk::as_path(url), |it| it));
    for name in ["GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE"] {
        git.env_remove(name);
    }
    git.envs([("GIT_TERMINAL_PROMPT", "0"), ("SSH_ASKPASS", "false"), ("SSH_ASKPASS_REQUIRE", "force")]);
    let mut child = git.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let (output, mut answer) = (child.stdout.take()?, Vec::new());
    // Git prints nothing until it has the whole list.
    if is_ready(&output, PollFlags::IN, Some(TIMEOUT)) {
        let _ = output.take(MAX_ANSWER).read_to_end(&mut answer);
    }
    let _ = child.kill().and_then(|()| child.wait());
    Some(answer)
}
