//! Files that the operator's hooks seem to write, and that a session may not.
//!
//! A hook runs inside the walls. Its text tells at launch what it would otherwise find out by failing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use agent_shim_fs::files::read_untrusted;
use agent_shim_fs::links::real;
use agent_shim_fs::paths::typed;
use agent_shim_policy::Grant;

use super::Plan;

const MAX_SCRIPT_BYTES: u64 = 256 << 10;
const WRITERS: [&str; 3] = ["mkdir", "tee", "touch"];

impl Plan {
    /// A line for each.
    pub fn hook_notices(&self) -> Vec<String> {
        let (home, mut notices) = (&self.dirs.home, BTreeSet::new());
        for command in self.needs.own_commands.iter().filter(|_| !self.is_upkeep()) {
            let scripts = words(command).into_iter().filter_map(|word| {
                let script = real(&full_path(&word, home)?);
                String::from_utf8(read_untrusted(&script, MAX_SCRIPT_BYTES)?)
                    .ok()
                    .filter(|_| !self.is_in_project(&script))
            });
            for path in scripts.chain([command.clone()]).flat_map(|text| written(&text, home)) {
                let (path, judge) = (real(&path), &self.judge);
                if judge.granted.covers(&path) || judge.private.covers(&path) || path.starts_with("/dev") {
                    continue;
                }
                notices.insert(self.hook_notice(command, &path, "seems to write where a session may not"));
            }
        }
        notices.into_iter().collect()
    }

    /// Says `what` of a hook, and names the grant that lets it write `path`.
    pub fn hook_notice(&self, command: &str, path: &Path, what: &str) -> String {
        let is_narrow = |dir: &&Path| !path.is_dir() && !self.dirs.home.starts_with(dir);
        let dir = path.parent().filter(is_narrow).unwrap_or(path);
        let create = if dir.exists() { String::new() } else { format!("create {} and ", dir.display()) };
        // Its arguments may hold a token.
        let hook = command.split_whitespace().find(|word| !word.contains('=')).unwrap_or_default();
        format!("your hook `{hook}` {what}; {create}run `{}`", Grant::Write { path: dir.into() }.command())
    }
}

/// The words of a line in any language, with `>` as one of them and Python's joins made one path.
fn words(line: &str) -> Vec<String> {
    let line = line
        .replace(['"', '\'', '{', '}'], "")
        .replace("Path.home()", "~")
        .replace(" / ", "/")
        .replace('>', " > ");
    let words = line.split(|it: char| it.is_whitespace() || "=;|&(),`".contains(it));
    words.filter(|word| !word.is_empty()).map(Into::into).collect()
}

fn full_path(word: &str, home: &Path) -> Option<PathBuf> {
    Some(typed(word.replacen("$HOME", "~", 1), Path::new(""), home)).filter(|path| path.is_absolute())
}

/// The full paths that a script redirects to, makes, or calls a log.
fn written(script: &str, home: &Path) -> Vec<PathBuf> {
    let says_log = |word: &String| {
        let word = word.to_lowercase();
        word.split(|it: char| !it.is_alphabetic())
            .any(|part| matches!(part, "log" | "logs" | "logfile" | "jsonl"))
    };
    let mut paths = Vec::new();
    for words in script.lines().filter(|line| !line.trim_start().starts_with('#')).map(words) {
        for (at, word) in words.iter().enumerate() {
            let before = words[..at].iter().rfind(|word| !word.starts_with('-'));
            let is_target = before.is_some_and(|it| it == ">" || WRITERS.contains(&&**it));
            let is_log = (says_log(word) || before.is_some_and(says_log)) && word.contains('/');
            let is_script = |path: &PathBuf| !is_target && agent_shim_fs::files::is_program(path);
            paths.extend(full_path(word, home).filter(|path| (is_target || is_log) && !is_script(path)));
        }
    }
    paths.retain(|path| path.components().count() > 2);
    paths
}
