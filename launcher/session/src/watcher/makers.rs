//! Which new secret files the agent's own commands made. Hiding those from it would protect nothing.
//!
//! The kernel does not say who wrote a file. So it counts as a command's if it was made while that one ran,
//! and the command, or a script of the project's that it names, spells out the file's name.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use agent_shim_fs::paths::normalize;

use crate::plan::Plan;
use crate::secrets;

const MAX_RUNS: usize = 32;
/// A server may name the file too, and runs while the operator works.
const MAX_DURATION: Duration = Duration::from_secs(30);
/// Files get their times from a coarser clock.
const TICK: Duration = Duration::from_millis(10);

/// A command that the agent started.
pub struct Run {
    line: String,
    cwd: PathBuf,
    started: SystemTime,
    pub ended: OnceLock<SystemTime>,
}

#[derive(Default)]
pub struct Makers {
    runs: VecDeque<Arc<Run>>,
    /// Each with when a command last wrote it.
    made: HashMap<PathBuf, SystemTime>,
}

impl Makers {
    pub fn begin(&mut self, args: &[String], cwd: PathBuf) -> Arc<Run> {
        let run =
            Run { line: args.join(" "), cwd, started: SystemTime::now() - TICK, ended: OnceLock::new() };
        self.runs.truncate(MAX_RUNS);
        self.runs.push_front(run.into());
        Arc::clone(&self.runs[0])
    }

    /// It stops being true once the operator fills the file in.
    pub fn made(&mut self, path: &Path, plan: &Plan) -> bool {
        let Ok(found) = path.symlink_metadata() else { return false };
        let Ok(written) = found.modified() else { return false };
        let is_by_run = |time| self.runs.iter().any(|run| run.spans(time) && run.names(path, plan));
        let is_made = match self.made.get(path) {
            Some(known) => *known == written || is_by_run(written),
            None => is_by_run(written) && found.created().map_or(true, is_by_run),
        };
        self.made.extend(is_made.then(|| (path.to_owned(), written)));
        is_made
    }
}

impl Run {
    fn spans(&self, time: SystemTime) -> bool {
        let latest = self.started + MAX_DURATION;
        (self.started..=self.ended.get().map_or(latest, |ended| latest.min(*ended))).contains(&time)
    }

    fn names(&self, file: &Path, plan: &Plan) -> bool {
        let has_name = |text: &str| words(text).any(|word| word.file_name() == file.file_name());
        let named = words(&self.line).map(|word| normalize(self.cwd.join(word)));
        let mut scripts =
            named.filter(|path| path.starts_with(&plan.repo.worktree)).filter_map(|it| secrets::read(&it));
        has_name(&self.line) || scripts.any(|script| has_name(&String::from_utf8_lossy(&script)))
    }
}

fn words(text: &str) -> impl Iterator<Item = &Path> {
    text.split(|it: char| !it.is_alphanumeric() && !"/._-".contains(it)).map(Path::new)
}
