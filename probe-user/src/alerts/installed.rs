//! Finding the agents' programs that are installed, whether or not they have ever run.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use agent_shim_policy::MachinePolicy;

use super::agents::Agent;
use super::resolver::resolve;
use super::start::path;
use crate::process::Process;

const SYSTEM: [&str; 2] = ["/usr/local/bin", "/usr/bin"];
/// Where the native installers keep each version.
const IN_HOME: [&str; 2] = [".local/share/claude/versions", ".codex/packages"];
const MAX_FOLDERS: usize = 64;
const MAX_ENTRIES: usize = 2000;
const MAX_AGE: Duration = Duration::from_secs(1);

/// The agents that only the machine's policy describes. Every exec asks, so the answer is kept a while.
#[derive(Default)]
pub struct MachineAgents {
    read: Option<Instant>,
    programs: Vec<(String, PathBuf)>,
}

impl MachineAgents {
    /// The name of the one whose program is at `path`.
    pub fn at(&mut self, path: &Path) -> Option<String> {
        if self.read.is_none_or(|time| time.elapsed() > MAX_AGE) {
            self.read = Some(Instant::now());
            if let Ok(policy) = MachinePolicy::read() {
                self.programs = policy.into_iter().flat_map(|it| it.programs).filter_map(described).collect();
            }
        }
        self.programs.iter().find(|(_, program)| program == path).map(|(name, _)| name.clone())
    }
}

fn described((name, file): (String, PathBuf)) -> Option<(String, PathBuf)> {
    let kept = file.with_file_name(format!("{name}-real"));
    let real = [file, kept].iter().filter_map(|it| resolve(it, 0)).find(|it| !it.ends_with("agent-shim"))?;
    // A link to a version manager or an interpreter stands for many programs.
    let is_its_own = real.to_string_lossy().contains(&name) && Agent::all().all(|agent| agent.name != name);
    is_its_own.then_some((name, real))
}

/// Those of the system and of its policy, and those in the home and on the PATH of a process. Each with its agent and its user.
pub fn programs(process: Process, uid: u32) -> Vec<(&'static Agent, PathBuf, Option<u32>)> {
    let environment = process.read("environ").unwrap_or_default();
    let variable =
        |name: &[u8]| environment.split(|byte| *byte == 0).find_map(|it| it.strip_prefix(name)).map(path);
    let account = agent_shim_sys::accounts::user(uid).map(|user| user.home);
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
    let named =
        MachinePolicy::read().ok().flatten().into_iter().flat_map(|policy| policy.programs.into_values());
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
