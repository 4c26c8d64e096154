//! What a wrapper does when it is run: ask the watcher, then pass on to the next program on PATH.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, process};

use agent_shim_fs::files::is_program;
use agent_shim_policy::Command;
use agent_shim_sys::seccomp::is_walled;
use agent_shim_sys::terminal;
use anyhow::{Context, Result, anyhow};

use super::{DIR_PREFIX, USUAL_PATH};
use crate::exec::exec;
use crate::gate::{Door, Intent, Question, ask, git};
use crate::session_dir::SessionDir;

/// A version manager may hand a command back to PATH, and so to the wrapper.
const VISITS: &str = "AGENT_SHIM_WRAPPED";
const MAX_VISITS: usize = 32;

/// The kernel ran `LAUNCHER --wrapper=NAME SCRIPT ARGS…`.
pub fn run(name: &str, args: &[OsString]) -> ! {
    match next(name, args) {
        Ok(command) => exec(command),
        Err(error) => {
            terminal::say(format_args!("{error:#}"));
            process::exit(126)
        }
    }
}

fn next(name: &str, args: &[OsString]) -> Result<process::Command> {
    let mut passed = args.to_vec();
    if let Some(dir) = SessionDir::of_this_session().ok().filter(|_| is_walled()) {
        let asked = Command {
            names: vec![name.into()],
            args: args.iter().map(|arg| arg.to_string_lossy().into()).collect(),
        };
        if let Some((at, option)) =
            (name == "git").then(|| git::missing_option(&asked.args, has_global_lfs)).flatten()
        {
            passed.insert(at, option.into());
        }
        if let ("git", Ok(cwd), Some(home)) = (name, env::current_dir(), env::home_dir()) {
            let guarded = || ask(&dir, &Question::Guarded);
            let (at, options) = git::sparing_options(&asked.args, cwd, &home, guarded)?;
            passed.splice(at..at, options);
        }
        let change = changed_repository(&asked).map(|git| Intent::ChangeGit(asked.clone(), git));
        let intents = [Intent::Run(vec![asked])].into_iter().chain(change).collect();
        let answer: Result<bool, String> = ask(&dir, &Question::MayDo(Door::Wrapper, intents))?;
        answer.map_err(|reason| anyhow!(reason))?;
    }
    let (visits, note) = visits(name, args);
    let path = env::var_os("PATH").unwrap_or(USUAL_PATH.into());
    let is_ours = |dir: &Path| {
        dir.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(DIR_PREFIX.as_bytes()))
    };
    let programs = env::split_paths(&path)
        .filter(|dir| !is_ours(dir))
        .map(|dir| dir.join(name))
        .filter(|path| is_program(path));
    // A program may run itself again once. One that keeps coming back is handing the command on.
    let program = programs.take(visits / 2 + 1).last().filter(|_| visits < MAX_VISITS);
    let mut command = process::Command::new(program.with_context(|| format!("{name} is not on PATH"))?);
    command.args(passed).env(VISITS, note);
    Ok(command)
}

fn has_global_lfs() -> bool {
    let asked = process::Command::new("git")
        .args(["config", "--global", "--includes", "filter.lfs.process"])
        .output();
    asked.is_ok_and(|answer| answer.status.success())
}

fn changed_repository(command: &Command) -> Option<PathBuf> {
    let dir = git::changed_repository(command, &env::current_dir().ok()?, &env::home_dir()?);
    // A path that cannot be sent is no reason to refuse the command.
    dir.filter(|dir| dir.to_str().is_some())
}

/// How often this process has just come through with this very command, and the note for its next visit.
fn visits(name: &str, args: &[OsString]) -> (usize, String) {
    let visitor =
        format!("{}:{}:", process::id(), &blake3::hash(format!("{name}{args:?}").as_bytes()).to_hex()[..16]);
    let now = jiff::Timestamp::now().as_second();
    let earlier = env::var(VISITS).ok().and_then(|note| {
        let (time, count) = note.strip_prefix(&visitor)?.split_once(':')?;
        count.parse().ok().filter(|_| time.parse::<i64>().is_ok_and(|time| now - time <= 2))
    });
    let visits = earlier.unwrap_or(0);
    (visits, format!("{visitor}{now}:{}", visits + 1))
}
