//! The session's `core.excludesFile` starts with the operator's list, and follows their changes to that.

use std::path::PathBuf;

use agent_shim_fs::disk;
use agent_shim_fs::git::Settings;
use agent_shim_fs::links::real;
use agent_shim_fs::meta::Meta;

use crate::logins::outside::AgentWritable;
use crate::secrets::{self, excludes};
use crate::shared::Launch;

pub struct Excludes {
    launch: &'static Launch,
    /// The files that decide the list, as they were last seen. `None` before the first git.
    sources: Option<Vec<(PathBuf, Option<Meta>)>>,
}

impl Excludes {
    pub fn new(launch: &'static Launch) -> Self {
        Self { launch, sources: None }
    }

    pub fn before_git(&mut self) {
        let Launch { plan, dir, .. } = self.launch;
        let look = |path: &PathBuf| disk::stat_target(path).ok();
        if self.sources.as_ref().is_some_and(|all| all.iter().all(|(path, seen)| look(path) == *seen)) {
            return;
        }
        if !excludes::exists(&dir.tmp()) {
            return self.sources = Some(Vec::new());
        }
        let settings = Settings::read(disk::bytes(&plan.repo.worktree), plan.repo.git_dirs());
        // The session may have written the repository's config, and named a file that it cannot read.
        let file = real(&settings.excludes_file);
        if file.starts_with(&plan.dirs.home)
            && !plan.judge.hidden.covers(&file)
            && AgentWritable::of([plan]).is_beyond(&file)
        {
            let _ = excludes::renew(&dir.tmp(), &secrets::read(&file).unwrap_or_default());
        }
        let sources = settings.files.into_iter().chain([settings.excludes_file]);
        self.sources = Some(sources.map(|path| (path.clone(), look(&path))).collect());
    }
}
