//! PATH wrappers for the programs that the rules name. They are what remains where no listener can be had.

use std::collections::{BTreeSet, HashSet};
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process;

use agent_shim_policy::{Command, Policy};
use anyhow::{Context, Result, anyhow};

use super::{Door, Intent, Question, ask};
use crate::agents::real::is_program;
use crate::folder::Folder;
use crate::launch::{exec, variable};
use crate::plan::Plan;
use crate::{dirs, terminal};

/// Starts the one argument of a wrapper's `#!` line.
pub const FLAG: &str = "--wrapper=";
/// `PID:NAME:COUNT`. A version manager may hand a command back to PATH, and so to the wrapper.
const VISITS: &str = "AGENT_SHIM_WRAPPED";
/// Past this many names, listing the folders on PATH is quicker than asking for each name.
const MOST_LOOKUPS: usize = 64;

/// Every file on PATH that a rule names. A wrapper for a missing program would make it seem installed.
pub fn named_programs(policy: &Policy) -> Vec<PathBuf> {
    let denying = policy.denied_commands.iter().filter(|rule| !rule.exception);
    let names: HashSet<_> = denying.filter_map(|rule| rule.pattern.program()).map(OsStr::new).collect();
    let in_folder = |folder: PathBuf| -> Vec<PathBuf> {
        if names.len() <= MOST_LOOKUPS {
            return names.iter().map(|name| folder.join(name)).collect();
        }
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter(|entry| names.contains(&*entry.file_name())).map(|entry| entry.path()).collect()
    };
    dirs::search_path().into_iter().flat_map(in_folder).filter(|path| is_program(path)).collect()
}

pub fn install(plan: &Plan, folder: &Folder) -> Result<()> {
    let write = || {
        let (bin, launcher) = (folder.bin(), folder.launcher());
        symlink(env::current_exe()?, &launcher)?;
        fs::create_dir(&bin)?;
        crate::allow::ssh::write_wrapper(plan, folder)?;
        let programs = named_programs(&plan.policy);
        for name in programs.iter().filter_map(|path| path.file_name()).collect::<BTreeSet<_>>() {
            let script = format!("#!{} {FLAG}{}\n", launcher.display(), name.display());
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o700)
                .open(bin.join(name))?
                .write_all(script.as_bytes())?;
        }
        // Bash reads this after the profile, which may have reset PATH.
        let restore = format!(
            "case \":$PATH:\" in *:{bin}:*) ;; *) PATH={bin}:$PATH ;; esac\n\
             [ -z \"${{AGENT_SHIM_BASH_ENV-}}\" ] || . \"$AGENT_SHIM_BASH_ENV\"\n",
            bin = bin.display()
        );
        fs::write(folder.0.join("profile"), restore)
    };
    write().with_context(|| format!("cannot write the wrappers in {}; free some space", folder.0.display()))
}

pub fn put_on_path(folder: &Folder, command: &mut process::Command) {
    let mut path = folder.bin().into_os_string();
    path.push(":");
    path.push(variable(command, "PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into()));
    command.envs(variable(command, "BASH_ENV").map(|own| ("AGENT_SHIM_BASH_ENV", own)));
    command.env("PATH", path).env("BASH_ENV", folder.0.join("profile"));
}

/// The kernel ran `LAUNCHER --wrapper=NAME SCRIPT ARGS…`.
pub fn run(launcher: &Path, name: &str, args: &[OsString]) -> ! {
    let folder = Folder(launcher.parent().unwrap_or(launcher).to_owned());
    match next(&folder, name, args) {
        Ok(command) => exec(command),
        Err(error) => {
            terminal::say(format_args!("{error:#}"));
            process::exit(126)
        }
    }
}

fn next(folder: &Folder, name: &str, args: &[OsString]) -> Result<process::Command> {
    let asked = Command {
        names: vec![name.into()],
        args: args.iter().map(|arg| arg.to_string_lossy().into()).collect(),
    };
    let answer: Result<(), String> =
        ask(folder, &Question::MayDo(Door::Wrapper, vec![Intent::Run(vec![asked])]))?;
    answer.map_err(|reason| anyhow!(reason))?;

    let visitor = format!("{}:{name}:", process::id());
    let visits = env::var(VISITS)
        .ok()
        .and_then(|visits| visits.strip_prefix(&visitor)?.parse().ok())
        .unwrap_or(0usize);
    let elsewhere = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .filter(|dir| *dir != folder.bin())
        .collect::<Vec<_>>();
    let mut programs = elsewhere.iter().map(|dir| dir.join(name)).filter(|path| is_program(path));
    let mut command =
        process::Command::new(programs.nth(visits).with_context(|| format!("{name} is not on PATH"))?);
    command.args(args).env(VISITS, format!("{visitor}{}", visits + 1));
    Ok(command)
}
