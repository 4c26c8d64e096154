//! Finding an agent and its interpreter from a short PATH, such as cron's, by the PATH that `install` had.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::{env, fs, io};

use agent_shim_agents::Agent;
use agent_shim_agents::real::{SYSTEM_DIRS, is_real, kept_program};
use agent_shim_fs::dirs::{Dirs, programs_named};
use agent_shim_fs::files;

/// The agents that npm installs start with `#!/usr/bin/env node`.
const INTERPRETER: &str = "node";

fn file(dirs: &Dirs) -> PathBuf {
    dirs.state.join("search-path")
}

pub fn save(dirs: &Dirs) -> io::Result<()> {
    files::make_private(&dirs.state)?;
    files::replace(&file(dirs), env::var_os("PATH").unwrap_or_default().as_encoded_bytes(), 0o600)
}

/// Adds the folders of what this PATH lacks, at its end. Call it before any thread starts.
pub fn complete(agent: Agent, dirs: &Dirs) {
    let is_kept = is_real(&kept_program(agent.name(), dirs));
    for name in [agent.name()].into_iter().filter(|_| !is_kept).chain([INTERPRETER]) {
        if programs_named(name).any(|path| is_real(&path)) {
            continue;
        }
        let saved = OsString::from_vec(fs::read(file(dirs)).unwrap_or_default());
        let usual = [dirs.bin.clone(), SYSTEM_DIRS[0].into()];
        let mut known = env::split_paths(&saved).filter(|dir| dir.is_absolute()).chain(usual);
        if let Some(dir) = known.find(|dir| is_real(&dir.join(name))) {
            // An empty entry would stand for the current folder.
            let mut path = env::var_os("PATH").filter(|it| !it.is_empty()).unwrap_or("/usr/bin:/bin".into());
            path.extend([":".as_ref(), dir.as_os_str()]);
            agent_shim_sys::process::set_variable("PATH", &path);
        }
    }
}
