//! PATH wrappers for the programs that the rules name. They are what remains where no listener can be had.

mod program;

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs, process};

use agent_shim_fs::dirs;
use agent_shim_fs::files::is_program;
use agent_shim_policy::{Effect, Policy};
use anyhow::{Context, Result};
pub use program::run;

use crate::exec::variable;
use crate::plan::Plan;

/// Starts the one argument of a wrapper's `#!` line.
pub const FLAG: &str = "--wrapper=";
const DIR_PREFIX: &str = "agent-shim-wrappers-";
const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Bash reads it after a login shell's own profile, which may have reset PATH.
const PROFILE: &str = ".profile";
const RESTORE_PATH: &str = r#"case ":$PATH:" in *":${AGENT_SHIM_WRAPPERS-}:"*) ;; *) PATH=${AGENT_SHIM_WRAPPERS:+$AGENT_SHIM_WRAPPERS:}$PATH ;; esac
[ -z "${AGENT_SHIM_BASH_ENV-}" ] || . "$AGENT_SHIM_BASH_ENV"
"#;
/// Past this many names, listing the folders on PATH is quicker than asking for each name.
const MAX_LOOKUPS: usize = 64;

/// Every file on PATH that a rule names. A wrapper for a missing program would make it seem installed.
pub fn named_programs(policy: &Policy) -> Vec<PathBuf> {
    let denying = policy.denied_commands.iter().filter(|rule| !rule.exception);
    let git =
        policy.adopted.iter().find(|rule| matches!(rule.effect, Effect::AskForGit { .. })).map(|_| "git");
    let names: HashSet<_> =
        denying.filter_map(|rule| rule.pattern.program()).chain(git).map(OsStr::new).collect();
    let in_dir = |dir: PathBuf| -> Vec<PathBuf> {
        if names.len() <= MAX_LOOKUPS {
            return names.iter().map(|name| dir.join(name)).collect();
        }
        let entries = agent_shim_fs::files::entries(&dir);
        entries.filter(|entry| names.contains(&*entry.file_name())).map(|entry| entry.path()).collect()
    };
    dirs::search_path().into_iter().flat_map(in_dir).filter(|path| is_program(path)).collect()
}

/// Returns the folder of wrappers. Its path outlasts the session, since builds remember where they found a
/// program, and outside a session a wrapper just passes on.
pub fn install(plan: &Plan) -> Result<PathBuf> {
    let (launcher, programs) = (env::current_exe()?, named_programs(&plan.policy));
    let names: BTreeSet<_> = programs.iter().filter_map(|path| path.file_name()).collect();
    let stand_ins: Vec<_> = plan.all_needs().flat_map(|needs| needs.stand_ins).collect();
    let key = blake3::hash(format!("{launcher:?}{names:?}{stand_ins:?}").as_bytes()).to_hex();
    let bin = crate::plan::caches::wrappers_dir(&plan.dirs).join(format!("{DIR_PREFIX}{}", &key[..16]));
    if !bin.is_dir() {
        let draft = bin.with_extension(process::id().to_string());
        let written = write(&draft, &launcher, &names, &stand_ins).and_then(|()| fs::rename(&draft, &bin));
        let _ = fs::remove_dir_all(&draft);
        // Another launch may have been first.
        if !bin.is_dir() {
            written.with_context(|| {
                format!("cannot write the wrappers in {}; free some space", bin.display())
            })?;
        }
    }
    Ok(bin)
}

fn write(
    bin: &Path,
    launcher: &Path,
    names: &BTreeSet<&OsStr>,
    stand_ins: &[&(&str, &str)],
) -> std::io::Result<()> {
    fs::create_dir_all(bin)?;
    let mut interpreter = launcher.display().to_string();
    // A `#!` line cannot quote.
    if interpreter.contains(char::is_whitespace) {
        interpreter = format!("/usr/bin/env -S '{interpreter}'");
    }
    let script = |name: &OsStr, text: &str| {
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o700).open(bin.join(name))?;
        file.write_all(text.as_bytes())
    };
    names.iter().try_for_each(|name| script(name, &format!("#!{interpreter} {FLAG}{}\n", name.display())))?;
    stand_ins.iter().try_for_each(|(name, text)| script(name.as_ref(), text))?;
    fs::write(bin.join(PROFILE), RESTORE_PATH)
}

/// Whether a file in a folder of wrappers is one, and no agent's stand-in.
pub fn asks_for_itself(file: &Path) -> bool {
    let text = agent_shim_fs::files::read_untrusted(file, libc::PATH_MAX as u64).unwrap_or_default();
    String::from_utf8_lossy(&text).lines().next().is_some_and(|line| line.contains(FLAG))
}

pub fn put_on_path(bin: &Path, command: &mut process::Command) {
    let mut path = bin.as_os_str().to_owned();
    path.push(":");
    path.push(variable(command, "PATH").unwrap_or(USUAL_PATH.into()));
    command.envs(variable(command, "BASH_ENV").map(|own| ("AGENT_SHIM_BASH_ENV", own)));
    command.env("PATH", path).env("AGENT_SHIM_WRAPPERS", bin).env("BASH_ENV", bin.join(PROFILE));
}
