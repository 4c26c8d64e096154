//! The agents that users' policies describe. Each counts only for the user who named it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use agent_shim_probe_protocol::Described;
use anyhow::{Result, ensure};

/// Past this, a user's oldest is forgotten.
const MAX_PER_USER: usize = 64;

pub struct DescribedAgents {
    path: PathBuf,
    by_user: Mutex<BTreeMap<u32, Vec<Described>>>,
}

impl DescribedAgents {
    /// Each launch names its agent again, so a damaged file is an empty one.
    pub fn open(state: &Path) -> Self {
        let path = state.join("agents.json");
        let kept = fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok());
        Self { path, by_user: Mutex::new(kept.unwrap_or_default()) }
    }

    pub fn set(&self, uid: u32, agent: Described) -> Result<()> {
        ensure!(
            agent.name.len() <= 64 && agent.shim.len().max(agent.program.len()) < 4096,
            "too long a name"
        );
        let mut by_user = self.by_user.lock().unwrap();
        let own = by_user.entry(uid).or_default();
        if own.contains(&agent) {
            return Ok(());
        }
        own.retain(|it| it.shim != agent.shim);
        own.extend(Some(agent).filter(|it| !it.program.is_empty()));
        own.drain(..own.len().saturating_sub(MAX_PER_USER));
        let fresh = self.path.with_extension("new");
        fs::write(&fresh, serde_json::to_vec(&*by_user)?)?;
        Ok(fs::rename(fresh, &self.path)?)
    }

    /// The name of the user's agent whose program is at `path`.
    pub fn at(&self, uid: u32, path: &Path) -> Option<String> {
        let by_user = self.by_user.lock().unwrap();
        by_user.get(&uid)?.iter().find(|it| Path::new(&it.program) == path).map(|it| it.name.clone())
    }
}
