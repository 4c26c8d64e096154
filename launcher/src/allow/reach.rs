//! What a project's agents can write, and running programs outside the wall without any of it.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::agents::real::is_program;
use crate::dirs::search_path;
use crate::paths::{lies_in, real};
use crate::plan::Plan;

pub struct Reach(pub Vec<PathBuf>);

impl Reach {
    pub fn of<'a>(plans: impl IntoIterator<Item = &'a Plan>) -> Self {
        let written = |plan: &Plan| plan.files.granted().into_iter().chain([plan.repo.worktree.clone()]);
        Self(plans.into_iter().flat_map(written).collect())
    }

    /// An active `.venv` or direnv puts the worktree on PATH, for the program and for those that it starts.
    pub fn command(&self, name: &str) -> Result<Command> {
        let is_beyond = |path: &PathBuf| !lies_in(path, &self.0) && !lies_in(&real(path), &self.0);
        let folders: Vec<_> = search_path().into_iter().filter(is_beyond).collect();
        let program =
            folders.iter().map(|folder| folder.join(name)).find(|path| is_program(path) && is_beyond(path));
        let mut command = Command::new(
            program.with_context(|| format!("PATH has no `{name}` that agents cannot change; install it"))?,
        );
        // Not in the worktree, where a version manager's shim would read the agent's files.
        command.env("PATH", env::join_paths(folders)?).current_dir("/");
        Ok(command)
    }
}
