//! What a command's output says was refused. The kernel tells the watcher nothing, and the model only an errno.

use std::path::{Path, PathBuf};

use agent_shim_fs::{links, paths};
use serde::{Deserialize, Serialize};

const MAX_LINES: usize = 2000;
const MAX_FAILURES: usize = 50;
/// Rust's programs name the path, and the cause a few lines further down.
const LOOK_BACK: usize = 6;
const QUOTES: [char; 7] = ['\'', '"', '`', '‘', '’', '«', '»'];

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Failure {
    /// Only a write fails so.
    Write(PathBuf),
    /// A read or a write.
    Access(PathBuf),
    BrowserSandbox,
    GradleLock,
}

/// Links are resolved here, inside the wall.
pub fn in_output(output: &str, cwd: &Path, home: &Path) -> Vec<Failure> {
    let mut lines: Vec<_> = output.lines().rev().take(MAX_LINES).collect();
    lines.retain(|line| line.len() < 2 * libc::PATH_MAX as usize);
    let failure = |at: usize| {
        let line = lines[at].to_lowercase();
        let says = |texts: &[&str]| texts.iter().any(|text| line.contains(text));
        let kind = match () {
            _ if says(&["read-only file system", "device or resource busy"]) => Failure::Write,
            _ if says(&["permission denied"]) => Failure::Access,
            // A push to a folder, which git names on a line of its own.
            _ if says(&["unable to create temporary object directory"]) => {
                let folder = lines.iter().find_map(|line| line.strip_prefix("To "))?;
                let path = links::real(&paths::typed(folder.trim_start_matches("file://"), cwd, home));
                return (path.is_dir() && path.to_str().is_some()).then_some(Failure::Write(path));
            }
            _ if says(&["no usable sandbox", "failed to move to new namespace", "suid sandbox helper"]) => {
                return Some(Failure::BrowserSandbox);
            }
            _ => return says(&["timeout waiting to lock"]).then_some(Failure::GradleLock),
        };
        let around = lines[at..].iter().take(if says(&["(os error"]) { LOOK_BACK } else { 1 });
        let path = around.filter_map(|line| last_path(line, cwd, home)).next()?;
        Some(kind(links::real(&path)))
            .filter(|_| super::check_length(&path).is_ok() && path.to_str().is_some())
    };
    (0..lines.len()).filter_map(failure).take(MAX_FAILURES).collect()
}

/// The program's own name comes first, and what it tried last.
fn last_path(line: &str, cwd: &Path, home: &Path) -> Option<PathBuf> {
    let parts = line.split(": ").flat_map(|part| part.split(" (")).flat_map(|part| part.split(QUOTES));
    let path = |part: &str| {
        let start =
            if part.starts_with('/') { Some(0) } else { part.find(" /").or_else(|| part.find(" ~/")) };
        let word = start.map_or(part.rsplit(' ').next(), |at| Some(part[at..].trim()))?;
        let path = paths::typed(word, cwd, home);
        (start.is_some() || word.contains('/') || !word.is_empty() && path.exists()).then_some(path)
    };
    parts.filter_map(path).last()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_found_in_each_runtimes_wording() {
        for output in [
            "touch: cannot touch ‘/none/a b’: Read-only file system",
            "/bin/bash: line 1: /none/a b: Read-only file system",
            "sh: 1: cannot create ../a/../none/ab: Read-only file system",
            "OSError: [Errno 30] Read-only file system: '/none/a b'",
            "Error: EROFS: read-only file system, open '/none/a b'",
            "open /none/a b: read-only file system",
            "java.io.FileNotFoundException: /none/a b (Read-only file system)",
            "error: failed to create `/none/a b`\n\nCaused by:\n  Read-only file system (os error 30)\n",
        ] {
            let path = if output.starts_with("sh") { "/none/ab" } else { "/none/a b" };
            let found = in_output(output, "/work".as_ref(), "/home".as_ref());
            assert_eq!(found, [Failure::Write(path.into())], "{output}");
        }
        assert_eq!(
            in_output("git@host: Permission denied (publickey).", "/work".as_ref(), "/home".as_ref()),
            []
        );
    }
}
