//! `agent-shim export --system`: one service for every user's trail, set up by the machine's policy.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use agent_shim_policy::MachinePolicy;
use agent_shim_session::probe::history;
use agent_shim_sys::sync::locked;
use agent_shim_sys::terminal::say;

use super::Source;
use super::feed::Feed;
use super::owner::Owner;

/// Root's alone to write. Each user's `status` and `verify` read their progress here.
pub const STATE: &str = "/var/lib/agent-shim-export";
pub const INTERVAL: Duration = Duration::from_secs(2);
/// How soon a user's first trail is found.
const SEARCH_INTERVAL: Duration = Duration::from_secs(30);
/// Of the other state folders that the probe knows for one user, the newest are followed.
const MAX_PER_USER: usize = 64;
const NO_GROUP: u32 = 65534;

pub fn feed(user: String, owner: Owner, state: PathBuf) -> Feed {
    let name = format!("{}-{:.16}", owner.uid, blake3::hash(state.as_os_str().as_bytes()).to_hex().as_str());
    Feed {
        source: Source { user, ..Source::here() },
        state,
        owner: Some(owner),
        progress: Path::new(STATE).join(name),
    }
}

/// The service's own trail, into which it copies every user's alerts.
pub fn own_feed() -> Feed {
    Feed::own(Path::new(STATE).join("alerts"))
}

pub fn feeds(socket: &Path) -> Vec<Feed> {
    static FOUND: Mutex<Option<(Instant, Vec<Feed>)>> = Mutex::new(None);
    let mut found = locked(&FOUND);
    found.take_if(|(time, _)| time.elapsed() > SEARCH_INTERVAL);
    found.get_or_insert_with(|| (Instant::now(), search(socket))).1.clone()
}

/// The usual state folder of each account, and those that sessions named to the probe.
fn search(socket: &Path) -> Vec<Feed> {
    // A static program cannot ask a directory service such as LDAP by itself.
    let accounts = Command::new("/usr/bin/getent").env_clear().arg("passwd").output();
    let accounts =
        accounts.inspect_err(|error| say(format_args!("cannot list the users with getent: {error}")));
    let accounts = String::from_utf8_lossy(&accounts.map(|it| it.stdout).unwrap_or_default()).into_owned();
    let mut users = BTreeMap::<u32, (String, u32, Vec<PathBuf>)>::new();
    for fields in accounts.lines().map(|line| line.split(':').collect::<Vec<_>>()) {
        if let [name, _, uid, gid, _, home, ..] = fields[..]
            && let (Ok(uid), Ok(gid)) = (uid.parse(), gid.parse())
        {
            let usual = Path::new(home).join(".local/state/agent-shim");
            users.entry(uid).or_insert((name.into(), gid, Vec::new())).2.push(usual);
        }
    }
    for session in history::sessions(socket, true).unwrap_or_default().into_iter().rev() {
        let (.., folders) = users.entry(session.uid).or_insert((session.user, NO_GROUP, Vec::new()));
        let has_room = folders.len() <= MAX_PER_USER;
        folders
            .extend(session.state_folder.map(PathBuf::from).filter(|it| has_room && !folders.contains(it)));
    }
    let mut feeds = HashMap::new();
    for (uid, (name, gid, folders)) in users {
        let owner = Owner { uid, gid };
        let found =
            owner.look(|| Some(folders.iter().filter_map(|it| trail_of(uid, it)).collect::<Vec<_>>()));
        let found = found.into_iter().flatten().map(|state| feed(name.clone(), owner, state));
        feeds.extend(found.map(|feed| (feed.progress.clone(), feed)));
    }
    feeds.into_values().chain([own_feed()]).collect()
}

/// The folder's real path, if it is the user's. Root's must lie in no other user's folder.
fn trail_of(uid: u32, folder: &Path) -> Option<PathBuf> {
    let real = folder.canonicalize().ok().filter(|real| real.to_str().is_some())?;
    let is_theirs = |path: &Path| path.metadata().is_ok_and(|found| found.uid() == uid);
    (is_theirs(&real) && (uid != 0 || real.ancestors().all(is_theirs))).then_some(real)
}

/// Ends the process once the policy is another, so that the service starts again with it.
pub fn exit_on_change(policy: Option<&MachinePolicy>) -> ! {
    let text = |policy: Option<&MachinePolicy>| policy.map(|it| it.document.text.clone());
    while MachinePolicy::read().is_ok_and(|now| text(now.as_ref()) == text(policy)) {
        std::thread::sleep(INTERVAL);
    }
    say("the machine's policy has changed, so this export ends, to be started again");
    std::process::exit(0)
}
