//! The agents that can have shims.

use std::ops::Deref;
use std::path::Path;

use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::files::entries;
use agent_shim_policy::Exemption;

use crate::adapter::Adapter;
use crate::described::Described;
use crate::profile::{Anchors, Profile};
use crate::real::{SYSTEM_DIRS, is_shim_link};
use crate::{claude, codex, generic};

const ADAPTERS: [&dyn Adapter; 4] = [&claude::Claude, &codex::Codex, &generic::OPENCODE, &generic::PI];

#[derive(Clone, Copy)]
pub struct Agent(&'static dyn Adapter);

impl Agent {
    /// Those that have a profile.
    pub fn all() -> impl Iterator<Item = Self> {
        ADAPTERS.into_iter().map(Self)
    }

    /// Those of them that this user has. The others cost a launch nothing.
    pub fn in_use(dirs: &Dirs) -> impl Iterator<Item = Self> {
        Self::all().filter(|agent| {
            !agent.profile().is_optional
                || dirs.bin.join(agent.name()).is_symlink()
                || agent.profile().state_dir(&dirs.home).exists()
        })
    }

    /// Those that always get a shim, and all others that have one, with a profile or without.
    pub fn shimmed(dirs: &Dirs) -> Vec<Self> {
        let links = entries(&dirs.bin)
            .chain(entries(SYSTEM_DIRS[0].as_ref()))
            .filter(|entry| is_shim_link(&entry.path()));
        let mut more: Vec<_> = links.flat_map(|entry| entry.file_name().into_string()).collect();
        more.retain(|name| Self::named(name).is_none_or(|agent| agent.profile().is_optional));
        more.sort();
        more.dedup();
        let usual = Self::all().filter(|agent| !agent.profile().is_optional);
        usual.chain(more.iter().map(|name| Self::any(name))).collect()
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|agent| agent.name() == name)
    }

    /// Without a profile of that name, one that the policy has to describe.
    pub fn any(name: &str) -> Self {
        let described = || Described(Box::leak(Box::new(Profile::described(name))));
        Self::named(name).unwrap_or_else(|| Self(Box::leak(Box::new(described()))))
    }

    /// The agent whose shim this program was started as, if any.
    pub fn of_shim(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str().filter(|name| *name != crate::real::LAUNCHER)?;
        let is_shim = || is_shim_link(path) || Dirs::find().is_ok_and(|it| is_shim_link(&it.bin.join(name)));
        Self::named(name).or_else(|| is_shim().then(|| Self::any(name)))
    }

    /// Whether it has a profile, and so a hook and a second wall.
    pub fn is_known(self) -> bool {
        Self::named(self.name()).is_some()
    }
}

impl PartialEq for Agent {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl std::fmt::Debug for Agent {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl Deref for Agent {
    type Target = dyn Adapter;

    fn deref(&self) -> &Self::Target {
        self.0
    }
}

/// For reading what a session stored, when its agent is not known. It must excuse no new change.
pub fn every_exemption(anchors: Anchors) -> Vec<Exemption> {
    Agent::all().flat_map(|agent| agent.profile().exemptions(anchors)).collect()
}
