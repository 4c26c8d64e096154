//! Where git may only commit: refs, HEAD and the index that something else writes.
//!
//! Git and its libraries hold `NAME.lock` while they change `NAME`, whoever runs them. A change without it is
//! no work of theirs.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Mutex, OnceLock};

use agent_shim_fs::files::entries;
use agent_shim_fs::git::Repo;
use agent_shim_policy::Reason;
use agent_shim_sweep::Violation;
use agent_shim_sys::ready::is_ready;
use agent_shim_sys::sync::locked;
use rustix::event::PollFlags;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::Watch;
use super::answers::IS_ESCALATED;

const AT_THE_TOP: [&str; 3] = ["HEAD", "index", "packed-refs"];
const MAX_FOUND: usize = 100;

/// A process has one watcher.
static STATE: OnceLock<(OwnedFd, Mutex<Writes>)> = OnceLock::new();

#[derive(Default)]
struct Writes {
    dirs: HashMap<i32, PathBuf>,
    /// The files whose lock is held.
    locked: HashSet<PathBuf>,
    found: BTreeSet<PathBuf>,
}

/// Call it before the first command.
pub fn start(watch: &'static Watch) {
    let plan = &watch.launch.plan;
    let Some(common) = plan.repo.common_dir.as_ref().filter(|dir| plan.git_rule(dir).is_some()) else {
        return;
    };
    let Ok(events) = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK) else { return };
    let (events, writes) = STATE.get_or_init(|| (events, Mutex::default()));
    plan.repo.git_dir.iter().chain([common]).for_each(|dir| locked(writes).follow(events, dir, false));
    locked(writes).follow(events, &common.join("refs"), true);
    let _ = std::thread::Builder::new().spawn(move || {
        while is_ready(events, PollFlags::IN, None) {
            locked(writes).catch_up(events, watch);
        }
    });
}

/// Those since the last call.
pub fn violations(watch: &Watch) -> Vec<Violation> {
    let Some((events, writes)) = STATE.get() else { return Vec::new() };
    let (mut writes, plan) = (locked(writes), &watch.launch.plan);
    writes.catch_up(events, watch);
    let violation = |path: PathBuf| {
        let what = "a program other than git wrote it, where only commits are allowed".into();
        let rule = Reason::After(what, Reason::from(plan.git_rule(&path)?.0).into());
        Some(Violation::new(plan.shown(&path), rule, None))
    };
    std::mem::take(&mut writes.found).into_iter().filter_map(violation).collect()
}

impl Writes {
    fn follow(&mut self, events: &OwnedFd, dir: &Path, is_deep: bool) {
        let changes = WatchFlags::CREATE | WatchFlags::MODIFY | WatchFlags::MOVE | WatchFlags::DELETE;
        let number = inotify::add_watch(events, dir, changes | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW);
        let Ok(number) = number else { return };
        self.dirs.insert(number, dir.to_owned());
        for entry in entries(dir) {
            self.locked.extend(locked_by(&entry.path()));
            if is_deep && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.follow(events, &entry.path(), true);
            }
        }
    }

    fn catch_up(&mut self, events: &OwnedFd, watch: &Watch) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(events, &mut buffer);
        let refs = watch.launch.plan.repo.common_dir.clone().unwrap_or_default().join("refs");
        while let Ok(event) = reader.next() {
            let (Some(dir), Some(name)) = (self.dirs.get(&event.wd()), event.file_name()) else { continue };
            let (path, kind) = (dir.join(OsStr::from_bytes(name.to_bytes())), event.events());
            let is_ref = path.starts_with(&refs);
            if kind.contains(ReadFlags::ISDIR) {
                if is_ref && kind.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
                    self.follow(events, &path, true);
                }
            } else if let Some(file) = locked_by(&path) {
                // A lock that is renamed is held until the file has arrived.
                _ = if kind.contains(ReadFlags::DELETE) {
                    self.locked.remove(&file)
                } else {
                    self.locked.insert(file)
                };
            } else if self.locked.contains(&path) {
                if kind.contains(ReadFlags::MOVED_TO) {
                    self.locked.remove(&path);
                }
            // `git worktree remove` takes no locks.
            } else if (is_ref
                || AT_THE_TOP.iter().any(|it| path.ends_with(it)) && !kind.contains(ReadFlags::DELETE))
                && self.found.len() < MAX_FOUND
                && !self.found.contains(&path)
                && is_sessions(watch, &path)
            {
                self.found.insert(path);
            }
        }
    }
}

fn locked_by(lock: &Path) -> Option<PathBuf> {
    (lock.extension()? == "lock").then(|| lock.with_extension(""))
}

/// One session must not fail for what another in the same repository did.
fn is_sessions(watch: &Watch, path: &Path) -> bool {
    let (plan, id) = (&watch.launch.plan, watch.launch.id.to_string());
    let shares = |worktree: &str| {
        let other = Repo::discover(worktree.as_ref(), &plan.dirs.home);
        let is_private = plan.repo.git_dir != other.git_dir && path.parent() == plan.repo.git_dir.as_deref();
        other.common_dir == plan.repo.common_dir && !is_private
    };
    let open = watch.recorder.trail().open_sessions().unwrap_or_default();
    !IS_ESCALATED.load(Ordering::Relaxed)
        && !open.iter().any(|other| other.id != id && shares(&other.worktree))
}
