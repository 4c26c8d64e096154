//! Finding the agents' programs that are installed, whether or not they have ever run.

use std::fs;
use std::path::{Path, PathBuf};

use agent_shim_policy::MachinePolicy;
use uzers::os::unix::UserExt;

use super::agents::Agent;
use super::resolver::resolve;
use super::start::path;
use crate::process::Process;

const SYSTEM: [&str; 2] = ["/usr/local/bin", "/usr/bin"];
/// Where the native installers keep each version.
const IN_HOME: [&str; 2] = [".local/share/claude/versions", ".codex/packages"];
const MAX_FOLDERS: usize = 64;
const MAX_ENTRIES: usize = 2000;

/// Those of the system and of its policy, and those in the home and on the PATH of a process. Each with its agent and its user.
pub fn programs(process: Process, uid: u32) -> Vec<(&'static Agent, PathBuf, Option<u32>)> {
    let environment = process.read("environ").unwrap_or_default();
    let variable =
        |name: &[u8]| environment.split(|byte| *byte == 0).find_map(|it| it.strip_prefix(name)).map(path);
    let account = uzers::get_user_by_uid(uid).map(|user| user.home_dir().to_owned());
    let homes: Vec<_> = account.into_iter().chain(variable(b"HOME=").map(Path::to_owned)).collect();
    let on_path = variable(b"PATH=").into_iter().flat_map(std::env::split_paths);
    let own = homes.iter().map(|home| home.join(".local/bin")).chain(on_path).take(MAX_FOLDERS);
    let system = SYSTEM.map(|dir| (PathBuf::from(dir), None));

    let native = homes.iter().flat_map(|home| IN_HOME.map(|dir| resolve(&home.join(dir), uid)));
    let mut places: Vec<_> = native.flatten().map(|dir| (dir, Some(uid))).collect();
    for (dir, user) in system.into_iter().chain(own.map(|dir| (dir, Some(uid)))) {
        let names = Agent::all().flat_map(|agent| [agent.name.clone(), format!("{}-real", agent.name)]);
        let files = names.map(|name| dir.join(name)).filter(|file| file.is_absolute() && file.exists());
        places.extend(files.filter_map(|file| Some((package_of(resolve(&file, user.unwrap_or(0))?), user))));
    }
    let named = MachinePolicy::read().ok().flatten().into_iter().flat_map(|policy| policy.programs);
    places.extend(named.filter_map(|file| Some((package_of(resolve(&file, 0)?), None))));
    places.sort();
    places.dedup();
    let named = |(place, user)| {
        files_in(place).into_iter().filter_map(move |file| Some((Agent::at(&file)?, file, user)))
    };
    places.into_iter().flat_map(named).collect()
}

/// npm links a script, and keeps the native program in a package beside it.
fn package_of(file: PathBuf) -> PathBuf {
    let is_top = |dir: &&Path| dir.parent().is_some_and(|above| above.ends_with("node_modules"));
    file.ancestors().find(is_top).map_or_else(|| file.clone(), Path::to_owned)
}

/// A file, or what lies in a folder, the shallowest first.
fn files_in(place: PathBuf) -> Vec<PathBuf> {
    let (mut found, mut next) = (vec![place], 0);
    while let Some(dir) = found.get(next) {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        let real = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
        found.extend(real.map(|entry| entry.path()).take(MAX_ENTRIES - found.len()).collect::<Vec<_>>());
        next += 1;
    }
    found
}
