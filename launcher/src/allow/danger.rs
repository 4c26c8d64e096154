//! Why a place that an agent chose must not be offered for writing.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use agent_shim_fs::dirs::search_path;
use agent_shim_fs::files::entries;
use agent_shim_fs::git::{Repo, git_dir_at};
use agent_shim_fs::links::real;
use agent_shim_fs::paths::lies_in;
use agent_shim_policy::{Facts, Kind, POLICY_FILE};
use agent_shim_session::plan::Plan;

const SYSTEM: [&str; 10] =
    ["/boot", "/dev", "/etc", "/nix", "/opt", "/proc", "/run", "/sys", "/usr", "/var/spool"];
const MAX_ENTRIES: usize = 100_000;
const STICKY: u32 = 0o1000;
const HOLDS_GUARDED: &str = "it holds secret or governing files";

pub fn of_writing(place: &Path, plan: &Plan) -> Option<&'static str> {
    let Plan { files, judge, dirs: agent_shim_fs::dirs::Dirs { home, .. }, .. } = plan;
    let is_setting = |part: Component| {
        let name = part.as_os_str();
        name.as_encoded_bytes().starts_with(b".") || name == POLICY_FILE || name == "bin"
    };
    let mut guarded = judge.hidden.starts().chain(judge.frozen.starts()).chain([&*plan.repo.worktree]);
    let caches = files.caches.each.iter().map(|cache| cache.operators.clone());
    let mut run_from = search_path().into_iter().chain(caches).chain(linked_settings(home));
    if guarded.any(|path| path.starts_with(place)) {
        Some(HOLDS_GUARDED)
    } else if place.metadata().is_ok_and(|found| found.mode() & STICKY != 0) {
        Some("other programs keep their temporary files there")
    } else if Repo::discover(place, home).is_found()
        || place.ancestors().take_while(|dir| !home.starts_with(dir)).any(|dir| git_dir_at(dir).is_some())
    {
        Some("it is part of a repository")
    } else if place.strip_prefix(home).unwrap_or(place).components().any(is_setting)
        || lies_in(place, &SYSTEM.map(PathBuf::from)) && !place.starts_with(home)
        || run_from.any(|path| real(&path).starts_with(place) || place.starts_with(real(&path)))
    {
        Some("programs outside the wall may run what is there")
    } else {
        of_contents(place, plan)
    }
}

/// Dotfile managers keep settings under plain names, and link to them.
fn linked_settings(home: &Path) -> impl Iterator<Item = PathBuf> {
    let dotted = entries(home).filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"."));
    dotted.chain(entries(&home.join(".config"))).map(|entry| entry.path()).filter(|path| path.is_symlink())
}

/// The policy's patterns stop at the worktree, so each entry is judged as if it lay in there.
fn of_contents(place: &Path, plan: &Plan) -> Option<&'static str> {
    let judge = &plan.judge;
    let mut pending =
        vec![(place.to_owned(), plan.repo.worktree.clone(), judge.above(&plan.repo.worktree.join("any")))];
    let mut seen = 0;
    while let Some((dir, as_if, parent)) = pending.pop() {
        let Ok(listing) = std::fs::read_dir(&dir) else {
            return dir.is_dir().then_some("it holds a folder that cannot be listed");
        };
        for entry in listing.flatten() {
            let (as_if, is_dir) =
                (as_if.join(entry.file_name()), entry.file_type().is_ok_and(|kind| kind.is_dir()));
            let facts = Facts { kind: if is_dir { Kind::Dir } else { Kind::File }, ..Facts::default() };
            let found = judge.place(&parent, &as_if, facts);
            let is_bare = || entry.file_name() == "HEAD" && git_dir_at(&dir).is_some();
            if entry.file_name() == ".git" || is_bare() || found.guard.is_some() {
                return Some(HOLDS_GUARDED);
            }
            seen += 1;
            if seen > MAX_ENTRIES {
                return Some("it holds too many files to check");
            }
            if is_dir {
                let within = judge.enter(&parent, &as_if, found, facts, false);
                pending.push((entry.path(), as_if, within));
            }
        }
    }
    None
}
