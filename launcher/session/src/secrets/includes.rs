//! The files that a settings file or a start-up file pulls in by a path that it spells out.

use std::path::{Path, PathBuf};

use agent_shim_fs::links::real;
use agent_shim_fs::paths::typed;

/// Tools such as nvm source large scripts, which source more.
const MAX_FILES: usize = 24;

/// Adds what `files` name, and what those name in turn.
pub fn follow(files: &mut Vec<PathBuf>, named_in: impl Fn(&str, &Path) -> Vec<PathBuf>) {
    let mut next = 0;
    while let Some(file) = files.get(next).filter(|_| next < MAX_FILES).cloned() {
        let text = super::read(&real(&file)).unwrap_or_default();
        for named in String::from_utf8_lossy(&text).lines().flat_map(|line| named_in(line.trim(), &file)) {
            if !files.contains(&named) && named.is_file() {
                files.push(named);
            }
        }
        next += 1;
    }
}

/// `path = …`, under any condition.
pub fn in_git_config(line: &str, config: &Path, home: &Path) -> Option<PathBuf> {
    let path = line.strip_prefix("path")?.trim_start().strip_prefix('=')?.trim().trim_matches('"');
    Some(typed(path, config.parent()?, home))
}

/// The text of a git config, for a file in another folder.
pub fn from_anywhere(text: &[u8], config: &Path, home: &Path) -> Vec<u8> {
    let (mut moved, mut is_include) = (Vec::new(), false);
    for line in text.split(|byte| *byte == b'\n') {
        let words = String::from_utf8_lossy(line.trim_ascii());
        if words.starts_with('[') {
            is_include = words.to_lowercase().starts_with("[include");
        }
        match in_git_config(&words, config, home).filter(|_| is_include) {
            Some(path) => moved.extend(format!("path = {path:?}").bytes()),
            None => moved.extend(line),
        }
        moved.push(b'\n');
    }
    moved
}

/// The files in the home folder that follow one of these commands on a line of shell.
pub fn after_command(commands: &[&str], line: &str, home: &Path) -> Vec<PathBuf> {
    if line.starts_with('#') || !line.contains('~') && !line.contains("HOME") {
        return Vec::new();
    }
    let line = line.replace(['"', '\'', '{', '}'], "").replace("$HOME/", "~/");
    let words: Vec<_> = line.split([' ', '\t', ';', '(', ')', '`']).filter(|word| !word.is_empty()).collect();
    let named = words.windows(2).filter(|pair| commands.contains(&pair[0]));
    named.filter_map(|pair| Some(home.join(pair[1].strip_prefix("~/")?))).collect()
}
