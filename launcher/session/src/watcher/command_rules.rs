//! The Landlock rules of the second wall. They take away, and leave the rest to the first.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use agent_shim_fs::cover::around;
use agent_shim_fs::files::entries;
use agent_shim_wall::Ruleset;
use anyhow::Result;

use crate::plan::{Plan, SecondWall};

pub struct CommandRules {
    plan: &'static Plan,
    wall: &'static SecondWall,
    /// The session's root folder. Its mounts differ from the watcher's.
    root: OwnedFd,
    ruleset: Ruleset,
    /// The entries of the state folder that have been looked at.
    known: HashSet<(PathBuf, u64)>,
}

impl CommandRules {
    pub fn new(plan: &'static Plan, wall: &'static SecondWall, root: OwnedFd) -> Result<Self> {
        let mut ruleset = Ruleset::for_files(plan.kernel.landlock_abi)?;
        let outside = wall.logins.iter().filter(|login| !plan.judge.granted.covers(login) && login.exists());
        let closed = outside.chain(wall.state_dirs()).map(PathBuf::as_path);
        for path in around(Path::new("/"), closed) {
            ruleset.allow_within(root.as_fd(), &path, true)?;
        }
        // Links on the way may keep `around` from them.
        for path in
            plan.judge.granted.starts().filter(|path| !wall.state_dirs().any(|dir| dir.starts_with(path)))
        {
            ruleset.allow_within(root.as_fd(), path, true)?;
        }
        Ok(Self { plan, wall, root, ruleset, known: HashSet::new() })
    }

    /// Takes in what the agent has added to its state folder. Rules bind to files, so a login that is
    /// replaced stays hidden.
    pub fn current(&mut self) -> Result<OwnedFd> {
        let (wall, root) = (self.wall, self.root.as_fd());
        let all = wall.state_dirs().flat_map(|dir| entries(dir));
        let now: HashSet<_> = all.map(|entry| (entry.path(), entry.ino())).collect();
        for (path, _) in now.difference(&self.known) {
            if !self.plan.is_closed_to_commands(path, false) {
                self.ruleset.allow_within(root, path, false)?;
            }
        }
        self.known = now;
        wall.writable.iter().try_for_each(|path| self.ruleset.allow_within(root, path, true))?;
        self.ruleset.descriptor()
    }
}
