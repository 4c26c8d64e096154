//! Notes what the session's git commands could change, which tells its moves from other people's.

use std::collections::BTreeSet;
use std::sync::Mutex;

use agent_shim_sys::sync::locked;

use super::Watch;
use super::calls::Reply;
use crate::gate::git_names::GitNames;

const MAX_NOTED: usize = 10_000;
const MAX_LENGTH: usize = 1024;

/// Call it before `allowed` is given.
pub fn note(watch: &'static Watch, git: GitNames, allowed: Reply) -> Reply {
    static NOTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let (mut noted, mut lines) = (locked(&NOTED), String::new());
    for name in git.names.into_iter().filter(|name| name.len() <= MAX_LENGTH) {
        let line = if noted.len() < MAX_NOTED { name + "\n" } else { "*\n".into() };
        if noted.insert(line.clone()) {
            lines += &line;
        }
    }
    if !lines.is_empty() {
        // Without the note, undo asks for `--yes`.
        let _ = watch.snapshot.note_git_names(&lines);
    }
    if git.joins { super::remotes::before_joining(watch, allowed) } else { allowed }
}
