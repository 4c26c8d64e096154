//! Why a place that an agent chose must not be offered for writing.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use agent_shim_policy::{POLICY_FILE, PathFacts};

use crate::dirs::search_path;
use crate::files::entries;
use crate::git::{Repo, git_dir_at};
use crate::paths::{lies_in, real};
use crate::plan::Plan;

const SYSTEM: [&str; 10] =
    ["/boot", "/dev", "/etc", "/nix", "/opt", "/proc", "/run", "/sys", "/usr", "/var/spool"];
const MOST_ENTRIES: usize = 100_000;
const STICKY: u32 = 0o1000;
const HOLDS_GUARDED: &str = "it holds secret or governing files";

pub fn of_writing(place: &Path, plan: &Plan) -> Option<&'static str> {
    let (files, home) = (&plan.files, &plan.dirs.home);
    let is_setting = |part: Component| {
        let name = part.as_os_str();
        name.as_encoded_bytes().starts_with(b".") || name == POLICY_FILE || name == "bin"
    };
    let mut guarded =
        files.hidden.iter().chain(&files.protected).chain(&files.ours).chain([&plan.repo.worktree]);
    let caches = files.caches.each.iter().map(|cache| cache.operators.clone());
    let mut run_from = search_path().into_iter().chain(caches).chain(linked_settings(home));
    if real(place) != place {
        Some("it goes through a link")
    } else if guarded.any(|path| path.starts_with(place)) {
        Some(HOLDS_GUARDED)
    } else if place.metadata().is_ok_and(|found| found.mode() & STICKY != 0) {
        Some("other programs keep their temporary files there")
    } else if Repo::discover(place, home).worktree.join(".git").exists()
        || place
            .ancestors()
            .take_while(|folder| !home.starts_with(folder))
            .any(|folder| git_dir_at(folder).is_some())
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
    let top = plan.policy.guarding(&plan.repo.worktree, PathFacts::default());
    let (mut pending, mut seen) = (vec![(place.to_owned(), plan.repo.worktree.clone(), top)], 0);
    while let Some((folder, as_if, above)) = pending.pop() {
        for entry in entries(&folder) {
            let (as_if, is_dir) =
                (as_if.join(entry.file_name()), entry.file_type().is_ok_and(|kind| kind.is_dir()));
            let facts = PathFacts { is_dir, ..PathFacts::default() };
            let guarding = above.enter(&plan.policy, &as_if, facts);
            let is_bare = || entry.file_name() == "HEAD" && git_dir_at(&folder).is_some();
            if entry.file_name() == ".git" || is_bare() || guarding.guard(&plan.policy).is_some() {
                return Some(HOLDS_GUARDED);
            }
            seen += 1;
            if seen > MOST_ENTRIES {
                return Some("it holds too many files to check");
            }
            pending.extend(is_dir.then(|| (entry.path(), as_if, guarding)));
        }
    }
    None
}
