//! The way forward that a model is given after a command has run into a wall.

use std::collections::BTreeSet;
use std::path::Path;

use agent_shim_fs::git::config::is_global as is_global_config;
use agent_shim_fs::paths::normalize;
use agent_shim_policy::{Grant, Reason};
use rustix::fs::{Access, access};

use super::Watch;
use crate::gate::check_length;
use crate::gate::failures::Failure;

const MAX_TOLD: usize = 5;
const BROWSER: &str = "Chromium's own sandbox cannot start inside the walls, which hold for it too. \
                       Start it with `--no-sandbox`; in Puppeteer or Playwright, put that in `args`.";
const GRADLE: &str = "Behind the network wall one Gradle process cannot ask another for a lock. \
                      Run `gradle --stop` and try again.";

impl Watch {
    /// The session wrote the output that these come from, so they are told and not recorded.
    pub(super) fn hints(&self, failures: &[Failure]) -> Vec<String> {
        // Or a hint would tell what exists in a hidden folder.
        let original = |path: &Path| {
            check_length(path).ok().map(|()| self.launch.places.original(&normalize(path)).to_path_buf())
        };
        let hint = |failure: &Failure| match failure {
            Failure::Write(path) => self.hint_for_write(&original(path)?),
            Failure::Access(path) => self.hint_for_access(&original(path)?),
            Failure::BrowserSandbox => Some(BROWSER.into()),
            Failure::GradleLock => self.launch.plan.has_network_wall().then(|| GRADLE.into()),
        };
        failures.iter().filter_map(hint).collect::<BTreeSet<_>>().into_iter().take(MAX_TOLD).collect()
    }

    fn hint_for_access(&self, path: &Path) -> Option<String> {
        let ruling = self.snapshot.rule(path);
        let Err(rule) = ruling.read() else {
            // Seals refuse a write with another error.
            return (!self.launch.plan.kernel.has_seals()).then(|| self.hint_for_write(path))?;
        };
        let remedy = ruling.listed_guard().map(|_| self.remedy(&rule, Grant::Read { path: path.into() }));
        Some(format!("{} is hidden from this session: {rule}.{}", path.display(), asking(remedy)))
    }

    fn hint_for_write(&self, path: &Path) -> Option<String> {
        let (plan, ruling) = (&self.launch.plan, self.snapshot.rule(path));
        let (place, rule, remedy) = match (ruling.write().err()?, ruling.listed_guard()) {
            // No wall enforces it.
            (Reason::Scope { .. }, _) => return None,
            (Reason::Ungranted(_), _) if is_global_config(path, &plan.dirs.home) => {
                let remedy = "set it outside the session; without `--global` it can be set here";
                (path, Reason::other("git obeys it everywhere"), Some(remedy.into()))
            }
            (Reason::Ungranted(_), _) => {
                // Landlock can grant only what exists, and no grant helps where the operator could not write.
                let nearest = path.ancestors().find(|place| place.exists())?;
                let is_special = ["/dev", "/proc", "/sys"].iter().any(|dir| path.starts_with(dir));
                access(nearest, Access::WRITE_OK).ok().filter(|()| !is_special)?;
                // Granting what holds this project would open all the others.
                let is_new = [&plan.dirs.home, &plan.repo.worktree].iter().any(|it| it.starts_with(nearest));
                let place = path
                    .ancestors()
                    .take_while(|it| *it != nearest)
                    .last()
                    .filter(|_| is_new)
                    .unwrap_or(nearest);
                let rule = Reason::other("no rule grants it");
                let remedy = self.remedy(&rule, Grant::Write { path: place.into() });
                (place, rule, Some(format!("{}{remedy}", if is_new { "create it and " } else { "" })))
            }
            (rule, listed) => {
                let remedy = listed.map(|_| self.remedy(&rule, Grant::Write { path: path.into() }));
                (path, rule, remedy)
            }
        };
        Some(format!("{} cannot be written in this session: {rule}.{}", place.display(), asking(remedy)))
    }
}

fn asking(remedy: Option<String>) -> String {
    remedy.map(|remedy| format!(" If the task needs that, ask the operator to {remedy}.")).unwrap_or_default()
}
