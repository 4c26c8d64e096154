//! After a session, in a process that nobody waits for: writing its layers to disk, and pruning all projects' caches.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::removal::remove_tree;
use agent_shim_fs::{disk, files};
use anyhow::{Context, Result};

use super::slot::{Slot, UNSYNCED, upper};
use crate::plan::Plan;
use crate::plan::caches::UPKEEP;

/// Followed by `caches.max_size` and the session's slot, if it had one.
pub const FLAG: &str = "--tend-caches";
/// Its time is that of the last pruning.
const STAMP: &str = "pruned";
const INTERVAL: Duration = Duration::from_secs(60 * 60);
const MAX_AGE: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// Past this many changes, flushing the whole file system is quicker.
const MAX_SINGLE_SYNCS: usize = 64;

/// Call it last. It starts nothing if there is nothing to do.
pub fn start(plan: &Plan, slot: Option<&Slot>) {
    let slot = slot.map(|slot| &slot.dir);
    let has_layer =
        slot.is_some_and(|slot| uppers(slot).any(|upper| files::entries(&upper).next().is_some()));
    if !has_layer {
        slot.into_iter().for_each(|slot| _ = fs::remove_file(slot.join(UNSYNCED)));
    }
    if has_layer || is_pruning_due(&plan.dirs) {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("agent-shim").args([FLAG, &plan.policy.caches_max_size().to_string()]).args(slot);
        command
            .process_group(0)
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // Its stdin ends with this process, as do the locks that it waits for.
        std::mem::forget(command.spawn());
    }
}

pub fn run(args: &[OsString]) -> ! {
    std::process::exit(tend(args).is_err().into())
}

fn tend(args: &[OsString]) -> Result<()> {
    let _ = (rustix::thread::set_name(c"agent-shim"), rustix::process::nice(19));
    let max_size = args.first().and_then(|size| size.to_str()).context("no size is named")?.parse()?;
    let dirs = Dirs::find()?;
    io::stdin().read_to_end(&mut Vec::new())?;
    std::thread::sleep(Duration::from_millis(20));
    let _ = args.get(1).map(|slot| sync(slot.as_ref()));
    if is_pruning_due(&dirs) {
        File::create(dirs.cache.join(STAMP))?.set_modified(SystemTime::now())?;
        prune(&dirs, max_size);
    }
    Ok(())
}

fn uppers(slot: &Path) -> impl Iterator<Item = PathBuf> {
    files::entries(slot).map(move |tool| upper(slot, tool.file_name()))
}

/// Calls `visit` for all beneath `root`. It only looks, so a link that is swapped in does no harm.
fn walk(root: PathBuf, mut visit: impl FnMut(&Path, &Metadata)) {
    let mut pending = vec![root];
    while let Some(dir) = pending.pop() {
        for entry in files::entries(&dir) {
            let (Ok(found), path) = (entry.metadata(), entry.path()) else { continue };
            visit(&path, &found);
            pending.extend(found.is_dir().then_some(path));
        }
    }
}

/// Removes the slot's mark once all that it stands for is on the disk.
fn sync(slot: &Path) -> Result<()> {
    let mark = slot.join(UNSYNCED);
    let (marked, mut changed) = (fs::metadata(&mark)?, Vec::new());
    let since = marked.created().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    let since = since.map_or(0, |time| time.as_secs() as i64);
    for upper in uppers(slot) {
        walk(upper, |path, found| {
            if found.is_file() && found.ctime() >= since && changed.len() <= MAX_SINGLE_SYNCS {
                changed.push(path.to_owned());
            }
        });
    }
    let sync_one =
        |path: &PathBuf| disk::open(disk::bytes(path)).and_then(|(file, _)| file.sync_all()).is_ok();
    if changed.len() > MAX_SINGLE_SYNCS || !changed.iter().all(sync_one) {
        rustix::fs::syncfs(File::open(slot)?)?;
    }
    let number = slot.file_name().and_then(|name| name.to_str()).context("it is no slot")?.parse()?;
    // A session that has taken the slot meanwhile made the mark longer, and tends it itself.
    if let Some(_held) = Slot::try_take(slot.parent().unwrap_or(slot), number)?
        && fs::metadata(&mark)?.len() == marked.len()
    {
        fs::remove_file(mark)?;
    }
    Ok(())
}

fn is_pruning_due(dirs: &Dirs) -> bool {
    let stamp = dirs.cache.join(STAMP);
    match fs::metadata(&stamp).and_then(|found| found.modified()) {
        Ok(time) => time.elapsed().map_or(true, |age| age > INTERVAL),
        Err(_) => {
            let _ = File::create(stamp);
            false
        }
    }
}

/// Removes the caches of whole projects that no session uses: the old ones, then the least recently used.
fn prune(dirs: &Dirs, max_size: u64) {
    let mut projects = Vec::new();
    for entry in files::entries(&dirs.cache) {
        let name = entry.file_name().to_string_lossy().into_owned();
        let used = entry.metadata().and_then(|found| found.modified()).unwrap_or(SystemTime::now());
        let age = used.elapsed().unwrap_or_default();
        if name == UPKEEP || name.len() == 16 && name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            projects.push((age, entry.path()));
        // What a `doctor` or a pruning left that was killed.
        } else if name.starts_with(".tmp") && age > INTERVAL {
            let _ = remove_tree(&entry.path());
        }
    }
    projects.sort();
    let mut total = 0;
    for (age, project) in projects {
        let mut size = 0;
        walk(project.clone(), |_, found| size += found.blocks() * 512);
        if (age <= MAX_AGE && total + size <= max_size) || remove_if_idle(&project).is_err() {
            total += size;
        }
    }
}

fn remove_if_idle(project: &Path) -> Result<()> {
    let (dir, aside) = (
        File::open(project)?,
        project.with_file_name(format!(".tmp{:x}", agent_shim_sys::random::number()?)),
    );
    dir.try_lock()?;
    fs::rename(project, &aside)?;
    drop(dir);
    Ok(remove_tree(&aside)?)
}
