//! Lines that run unasked because they plainly only read.
//!
//! The hook is shown the line alone, while the model also picks the shell and the folder. Those are judged at the exec.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use agent_shim_fs::git::git_dir_at;
use agent_shim_policy::Command;
use agent_shim_sys::sync::locked;

use super::Watch;
use super::caller::Caller;
use super::commands::Commands;
use crate::logins::outside::AgentWritable;
use crate::plan::Plan;

pub const MISPLACED: &str = "a line that only reads runs unasked, so it needs an installed shell and cannot start in a \
                             bare repository; leave out `shell` and `workdir`, and use `cd`";
const SHELLS: [&str; 4] = ["bash", "dash", "sh", "zsh"];
const MAX_LINES: usize = 100_000;

static APPROVED: Mutex<BTreeSet<[u8; 32]>> = Mutex::new(BTreeSet::new());

/// Whether the line may run unasked. Only the second wall tells the agent's own exec from a command's.
pub fn approve(plan: &Plan, line: &str) -> bool {
    let mut approved = locked(&APPROVED);
    let may = plan.needs.asks_before_reading && plan.second_wall.is_some() && approved.len() < MAX_LINES;
    approved.extend(may.then(|| digest(line)));
    may
}

/// Whether the agent starts such a line where it could run more than it says. `paths` are those of the program.
pub fn is_misplaced(
    watch: &Watch,
    commands: &Commands,
    caller: &Caller,
    command: &Command,
    paths: &[PathBuf],
) -> bool {
    let plan = &watch.launch.plan;
    let is_approved = plan.needs.asks_before_reading
        && command.args.last().is_some_and(|line| locked(&APPROVED).contains(&digest(line)))
        && caller.is_agents_starter()
        && commands.is_models(caller);
    let is_shell = |program: &PathBuf| {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        let unversioned = name.trim_end_matches(|it: char| !it.is_alphabetic());
        SHELLS.contains(&unversioned) && AgentWritable::of([plan]).is_beyond(program)
    };
    let is_plain = |cwd: PathBuf| !is_in_foreign_repository(plan, &cwd);
    is_approved
        && !(paths.first().is_some_and(is_shell)
            && caller.absolute(libc::AT_FDCWD, Path::new("")).is_ok_and(is_plain))
}

/// A bare one can be among a project's files, unlike a `.git`, and git obeys its config.
fn is_in_foreign_repository(plan: &Plan, cwd: &Path) -> bool {
    let searched = cwd.ancestors().take_while(|dir| !dir.join(".git").exists());
    let mut found = searched.filter_map(git_dir_at);
    found.any(|dir| !dir.iter().any(|name| name == ".git") && plan.repo.common_dir != Some(dir))
}

fn digest(line: &str) -> [u8; 32] {
    blake3::hash(line.as_bytes()).into()
}
