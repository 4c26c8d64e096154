//! Where secrets are, and what a session sees in their place.

pub mod excludes;
pub mod includes;
mod placeholders;
pub mod places;
pub mod stand_in;

use std::path::{Component, Path, PathBuf};

use agent_shim_fs::disk;
use agent_shim_fs::git::index::Tracked;
use agent_shim_fs::git::{Repo, config};
use agent_shim_policy::redact::{Syntax, redact, redact_but};
pub use placeholders::StandIns;

/// What a hidden value reads as. It needs no quoting in a shell, a URL or a settings file.
pub const PLACEHOLDER: &str = "hidden-by-agent-shim";
/// No settings file is larger.
const MAX_BYTES: u64 = 1 << 20;

/// The watcher reads no more than this of an index, which the agent may have written.
const MAX_INDEX_BYTES: u64 = 32 << 20;

/// A regular file that is reached through no link.
pub fn read(path: &Path) -> Option<Vec<u8>> {
    disk::read(disk::bytes(path), MAX_BYTES).ok()
}

/// Whether the index of its repository holds it now.
pub fn is_tracked(path: &Path, home: &Path) -> bool {
    index_above(path, home).is_some_and(|(tracked, name)| tracked.all().contains(disk::bytes(name)))
}

/// What that index holds beneath a folder.
pub fn tracked_in(dir: &Path, home: &Path) -> Vec<PathBuf> {
    let Some((tracked, name)) = dir.is_dir().then(|| index_above(dir, home)).flatten() else {
        return Vec::new();
    };
    let beneath =
        tracked.paths().filter_map(|path| disk::beneath(disk::bytes(name), path)).map(disk::as_path);
    // An agent may have written the index.
    let is_plain = |path: &&Path| path.components().all(|part| matches!(part, Component::Normal(_)));
    beneath.filter(is_plain).filter(|path| path.file_name().is_some()).map(Into::into).collect()
}

/// With the name that the path has there.
fn index_above<'p>(path: &'p Path, home: &Path) -> Option<(Tracked, &'p Path)> {
    let repo = Repo::discover(path.parent().unwrap_or(path), home);
    let hash =
        config::object_hash(repo.common_dir.as_ref().and_then(|dir| config::read(disk::bytes(dir))).as_ref());
    let tracked = Tracked::read_at_most(disk::bytes(repo.git_dir.as_ref()?), hash, MAX_INDEX_BYTES).ok()?;
    Some((tracked, path.strip_prefix(&repo.worktree).ok()?))
}

pub fn without_logins(text: &[u8]) -> Option<Vec<u8>> {
    with_placeholders(text, StandIns::default())
}

/// Settings without their logins, but for those that have a placeholder.
pub fn with_placeholders(text: &[u8], stand_ins: StandIns) -> Option<Vec<u8>> {
    redact_but(text, Syntax::Settings, "", |_| None, |secret| stand_ins.for_secret(secret))
}

/// A variable's value that holds a secret, such as a URL with a password, without that part.
pub fn masked(value: &[u8], stand_ins: StandIns) -> Option<Vec<u8>> {
    let is_secret = |name: &str| name.eq_ignore_ascii_case("password").then_some(true);
    redact_but(value, Syntax::Value, PLACEHOLDER, is_secret, |secret| stand_ins.for_secret(secret))
}

/// The lines of the form `KEY = VALUE`.
pub fn settings(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = text
        .lines()
        .filter(|line| !line.trim_start().starts_with(['#', ';']))
        .flat_map(|it| it.split_once('='));
    pairs.map(|(key, value)| (key.trim(), value.trim().trim_matches(['"', '\''])))
}

pub fn is_in_file(path: &Path) -> bool {
    read(path).is_some_and(|text| without_logins(&text).is_some())
}

/// Arguments as the trail, the collector and the model get them.
pub fn shown_words<'w>(words: impl Iterator<Item = &'w str>) -> Vec<String> {
    let line = words.collect::<Vec<_>>().join("\0");
    let clean = redact(line.as_bytes(), Syntax::Arguments, "[redacted]", |_| None);
    String::from_utf8_lossy(clean.as_deref().unwrap_or(line.as_bytes())).split('\0').map(Into::into).collect()
}
