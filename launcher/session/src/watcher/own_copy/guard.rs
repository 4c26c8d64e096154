//! What stands in place of a hook that a session without seals wrote: a script that runs the new hook in that
//! session, and the old one everywhere else.
//!
//! Installers read their hook back and hooks look at their own name, so a shell script keeps its text and gains a line.

use std::path::Path;

use agent_shim_fs::disk;
use agent_shim_policy::quoted;

use crate::proposals::State;
use crate::session_dir::{SessionDir, VARIABLE};
use crate::shared::Launch;

const SHELLS: [&str; 6] =
    ["/bin/sh", "/bin/bash", "/usr/bin/sh", "/usr/bin/bash", "/usr/bin/env sh", "/usr/bin/env bash"];
const RUN_BITS: u32 = 0o111;

/// `None` if the old hook has to be put back instead.
pub fn of(path: &Path, planted: &State, base: &State, Launch { plan, dir, .. }: &Launch) -> Option<State> {
    // None of these runs, and a writer has often just begun.
    if planted.text().is_some_and(<[u8]>::is_empty) || path.ends_with("_/.gitignore") {
        return Some(planted.clone());
    }
    let name = &blake3::hash(disk::bytes(path)).to_hex()[..16];
    let runs = |state: &State| state.mode().is_none_or(|mode| mode & RUN_BITS != 0);
    // One that cannot run may be sourced by another.
    let old = match base {
        State::Absent => "exit 0".into(),
        _ if !runs(base) && runs(planted) => "exit 0".into(),
        _ => call(path, base, &dir.0.join(name))?,
    };
    let line = format!("{} {old}\n", start_of_line(dir));
    let content = match shell_of(planted) {
        Some((_, first_line)) => {
            let (first, rest) = planted.text()?.split_at(first_line);
            [first, line.as_bytes(), rest].concat()
        }
        None => {
            format!("#!/bin/sh\n{line}{}\n", call(path, planted, &dir.open_copies(plan).join(name))?).into()
        }
    };
    Some(State::File { content, mode: planted.mode().unwrap_or(0o755) | base.mode().unwrap_or(0) & RUN_BITS })
}

/// A hook without the line that [`of`] added.
pub fn without(state: State, dir: &SessionDir) -> State {
    let State::File { content, mode } = state else { return state };
    let start = start_of_line(dir);
    let lines =
        content.split_inclusive(|byte| *byte == b'\n').filter(|line| !line.starts_with(start.as_bytes()));
    State::File { content: lines.flatten().copied().collect(), mode }
}

fn start_of_line(dir: &SessionDir) -> String {
    format!("[ \"${{{VARIABLE}-}}\" = {} ] ||", dir.0.display())
}

/// The command that runs a hook in place of this script. A file is kept at `kept` for that.
fn call(path: &Path, hook: &State, kept: &Path) -> Option<String> {
    let word = |path: &Path| path.to_str().filter(|text| !text.contains('\n')).map(quoted);
    if let State::Link(target) = hook {
        return Some(format!("exec {} \"$@\"", word(&path.with_file_name(disk::as_path(target)))?));
    }
    let program = State::File { content: hook.text()?.to_vec(), mode: 0o700 };
    (State::read(kept) == program || program.write(kept).is_ok()).then_some(())?;
    Some(match shell_of(hook) {
        Some((shell, _)) => {
            format!("exec {shell} -c {} \"$0\" \"$@\"", quoted(&format!(". {}", word(kept)?)))
        }
        None => format!("exec {} \"$@\"", word(kept)?),
    })
}

/// The shell that runs it, and the length of the line that says so.
fn shell_of(hook: &State) -> Option<(&'static str, usize)> {
    let text = hook.text().filter(|text| !text.contains(&0))?;
    let Some(rest) = text.strip_prefix(b"#!") else { return Some((SHELLS[0], 0)) };
    let end = rest.iter().position(|byte| *byte == b'\n')?;
    Some((SHELLS.into_iter().find(|shell| shell.as_bytes() == rest[..end].trim_ascii())?, end + 3))
}
