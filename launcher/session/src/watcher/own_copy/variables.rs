//! Variables that a command puts into the project's settings, which Claude takes up while it runs.
//!
//! With one such as `LD_PRELOAD`, the session's code would run in the operator's hooks, outside the second wall, and
//! in the agent's looks, whose time counts as idle. Putting the file back takes nothing back from the agent.

use std::collections::BTreeSet;
use std::path::Path;

use agent_shim_fs::links::real;
use agent_shim_fs::meta::Meta;
use agent_shim_fs::{disk, files, settings};

use super::is_fresh;
use crate::plan::Plan;

const MAX_BYTES: u64 = 1 << 20;
const MAX_NAMES: usize = 10_000;

#[derive(Default, Clone)]
pub struct Planted {
    pub names: BTreeSet<String>,
    /// There may be more, in a file that could not be read.
    pub has_gap: bool,
}

impl Planted {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && !self.has_gap
    }
}

pub(super) struct Variables {
    /// Each as it was last seen, if a change would show.
    files: Vec<(&'static Path, Option<Meta>)>,
    /// Names and values from the launch, and those that came while no command was alive.
    operators: BTreeSet<(String, String)>,
    pub planted: Planted,
}

impl Variables {
    pub fn new(plan: &'static Plan) -> Self {
        let files = plan.needs.reloaded.iter().map(|path| (&**path, None)).collect();
        let mut variables = Self { files, operators: BTreeSet::new(), planted: Planted::default() };
        variables.sync(false);
        variables
    }

    pub fn sync(&mut self, is_busy: bool) {
        for (path, seen) in &mut self.files {
            let Ok(now) = disk::stat_target(path) else { continue };
            if Some(now) == std::mem::replace(seen, Some(now).filter(|now| !is_fresh(Some(*now)))) {
                continue;
            }
            let content = files::read_untrusted(&real(path), MAX_BYTES);
            self.planted.has_gap |= is_busy && content.is_none() && path.exists();
            let all = content
                .and_then(|content| settings::parse_json::<serde_json::Value>(&content).ok())
                .unwrap_or_default();
            for pair in settings::entries(&all["env"]).map(|(name, value)| (name.clone(), value.to_string()))
            {
                match is_busy {
                    false => _ = self.operators.insert(pair),
                    true if self.operators.contains(&pair) => {}
                    true if self.planted.names.len() < MAX_NAMES => _ = self.planted.names.insert(pair.0),
                    true => self.planted.has_gap = true,
                }
            }
        }
    }
}
