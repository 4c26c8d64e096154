//! The pass before the agent starts.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::thread;

use anyhow::{Context, Result};

use super::frame::{self, Frame};
use super::git::config::Settings;
use super::git::history::History;
use super::git::index::Tracked;
use super::need::Allowance;
use super::node::Content;
use super::place::{Guard, Place};
use super::rules::{Root, Rules};
use super::saved::{self, Saved};
use super::snapshot::Snapshot;
use super::store::{self, Shelf, Store};
use super::tree::{ROOTS, Tree};
use super::walk::{Pass, Walk};
use super::{Depth, Ground, Guarded, contents, disk, guarded};
use crate::paths;

/// Links to links are followed this far.
const MOST_ROUNDS: usize = 8;
const LARGE_CACHE: u64 = 256 << 10;

/// Records the state at launch and saves it. `on_guarded` is called as soon as the paths to seal are known.
pub fn before(ground: &Ground, on_guarded: impl FnOnce(Guarded)) -> Result<Snapshot> {
    let mut store = Store::open(ground.state).context("cannot open the store of snapshots")?;
    let mut snapshot = survey(ground, Some(&store), on_guarded)?;
    let saved = &mut snapshot.saved;
    if saved.tree.store != store.fingerprint() {
        contents::forget_the_lost(&mut saved.tree, &store);
    }
    let max_size = saved.rules.policy.undo_max_size();
    let allowance = Allowance::new(max_size, saved.tree.entries());
    let failure = contents::fill(&mut saved.tree, &mut store, |entry| allowance.need(entry));
    saved.tree.store = store.fingerprint();
    snapshot.notices.extend(not_kept(&saved.tree, max_size, failure));
    let path = store.path(Shelf::Snapshots, ground.session);
    let file =
        save(saved, &store, &path).with_context(|| format!("cannot save the snapshot {}", path.display()))?;
    // The cache is this same file. If it cannot be replaced, that costs only time.
    let latest = store.path(Shelf::Latest, &cache_name(&saved.rules.worktree, ground.depth));
    let _ = fs::remove_file(&latest);
    let _ = store::with_folders(&latest, || fs::hard_link(&path, &latest));
    Ok(Snapshot { _in_use: Some(file), ..snapshot })
}

impl Snapshot {
    /// The walk alone, which is enough to judge paths. It reads no contents and saves nothing.
    pub fn unsaved(ground: &Ground) -> Result<Self> {
        survey(ground, None, drop)
    }
}

fn survey(ground: &Ground, store: Option<&Store>, on_guarded: impl FnOnce(Guarded)) -> Result<Snapshot> {
    let mut notices = Vec::new();
    let worktree = disk::bytes(&ground.repo.worktree);
    let git = ground.git_dirs();
    let settings = Settings::read(worktree, git.map(|(_, common_dir)| common_dir));
    let latest = store.map(|store| store.path(Shelf::Latest, &cache_name(worktree, ground.depth)));
    let (known, index) = load_cache_during(latest.as_deref(), || {
        git.map(|(git_dir, _)| Tracked::read(git_dir, settings.object_hash))
    });
    let unread =
        |error| notices.push(format!("cannot read git's index ({error}), so nothing counts as ignored"));
    let tracked = index.transpose().map_err(unread).ok().flatten();
    let rules = Rules {
        policy: ground.policy.clone(),
        scope: ground.scope.cloned(),
        depth: ground.depth,
        worktree: worktree.to_vec(),
        operator_excludes: settings.operator_excludes,
        excludes: tracked.is_some().then_some(settings.excludes),
    };
    let tracked = tracked.unwrap_or_default();

    let hashes_only = store.is_some() && rules.policy.undo_max_size() == 0;
    let pass = Pass::Launch { digest: digest(&rules, &tracked)?, hashes_only };
    let (mut tree, roots) =
        record(&Walk::new(&rules, &tracked, &known, pass), first_roots(ground), settings.potent);
    tree.store = known.store;
    drop(known);
    on_guarded(guarded::find(&tree, &rules));
    let saved = Saved {
        absent: absent(&tracked, &tree, &rules),
        history: git.map(|(git_dir, common_dir)| History::read(git_dir, common_dir, settings.object_hash)),
        tree,
        rules,
        roots,
        global: ground.global.iter().map(|path| disk::bytes(path).to_vec()).collect(),
    };
    Ok(Snapshot {
        saved,
        state: ground.state.to_owned(),
        session: ground.session.to_owned(),
        notices,
        is_late: false,
        is_unrecorded: AtomicBool::new(false),
        _in_use: None,
    })
}

/// Returns the file, locked against pruning.
fn save(saved: &Saved, store: &Store, path: &Path) -> io::Result<File> {
    store.replace(path, |file| {
        file.lock_shared()?;
        saved.write(file)?;
        file.try_clone()
    })
}

fn cache_name(worktree: &[u8], depth: Depth) -> String {
    format!("{:016x}", frame::digest(depth as u64, &[worktree]))
}

/// Loads the cache, on a thread if it is large, while `work` is done. A bad one is an empty one.
fn load_cache_during<T>(path: Option<&Path>, work: impl FnOnce() -> T) -> (Tree, T) {
    let load = || path.and_then(|path| saved::load_tree(path).ok()).unwrap_or_default();
    let is_large =
        path.and_then(|path| fs::metadata(path).ok()).is_some_and(|found| found.len() > LARGE_CACHE);
    thread::scope(|scope| {
        let loading = is_large.then(|| thread::Builder::new().spawn_scoped(scope, load).ok()).flatten();
        let done = work();
        (loading.map_or_else(load, |loading| loading.join().unwrap_or_default()), done)
    })
}

/// Sums up all that decides a place.
fn digest(rules: &Rules, tracked: &Tracked) -> Result<u64> {
    let policy = &rules.policy;
    let lists =
        (&policy.secret, &policy.protected, &policy.scratch, &rules.operator_excludes, &rules.excludes);
    Ok(frame::digest(
        0,
        &[env!("CARGO_PKG_VERSION").as_bytes(), &postcard::to_stdvec(&lists)?, tracked.text()],
    ))
}

fn first_roots(ground: &Ground) -> Vec<Root> {
    let mut roots = Vec::new();
    if ground.depth != Depth::Outside {
        roots.push(Root { path: disk::bytes(&ground.repo.worktree).to_vec(), place: Place::default() });
    }
    if let Some((git_dir, common_dir)) = ground.git_dirs() {
        let dot_git = disk::join(&roots[0].path, ".git");
        let apart = |path: &[u8], from: &[u8]| disk::beneath(from, path).is_none();
        let folders = [Some(common_dir), Some(git_dir).filter(|git_dir| apart(git_dir, common_dir))];
        let folders = folders.into_iter().flatten().filter(|path| apart(path, &dot_git));
        roots.extend(
            folders
                .map(|path| Root { path: path.to_vec(), place: Place { in_git: true, ..Place::default() } }),
        );
    }
    let place = Place { guard: Some(Guard::Protected), imposed: true, outside: true, ..Place::default() };
    // The links above each are resolved once and for all: later, a link there is a change.
    for path in ground.outside.iter().map(|path| disk::bytes(&paths::in_real_folder(path)).to_vec()) {
        if roots.iter().all(|root| root.path != path) {
            roots.push(Root { path, place });
        }
    }
    roots
}

/// Walks the roots, then whatever in the worktree is as potent as a governing file because one leads to it.
fn record(walk: &Walk, mut roots: Vec<Root>, mut potent: Vec<Vec<u8>>) -> (Tree, Vec<Root>) {
    let mut tree = Tree::default();
    walk.record(&roots, &mut tree);
    for _ in 0..MOST_ROUNDS {
        potent.extend(link_targets(&tree));
        potent.sort();
        potent.dedup();
        let is_new = |path: &Vec<u8>| {
            walk.rules.depth != Depth::Outside
                && disk::beneath(&walk.rules.worktree, path).is_some()
                && !tree.find(path).is_some_and(|entry| entry.place.governs())
                && roots.iter().all(|root| root.path != *path)
        };
        let more: Vec<_> = potent.drain(..).filter(is_new).map(|path| imposed(walk, path)).collect();
        if more.is_empty() {
            break;
        }
        walk.record(&more, &mut tree);
        roots.extend(more);
    }
    (tree, roots)
}

fn imposed(walk: &Walk, path: Vec<u8>) -> Root {
    let tracked =
        Frame::above(walk.rules, &path, walk.tracked, 0).tracks(&path, rustix::fs::FileType::Directory);
    Root { path, place: Place { guard: Some(Guard::Protected), imposed: true, tracked, ..Place::default() } }
}

fn link_targets(tree: &Tree) -> Vec<Vec<u8>> {
    let mut targets = Vec::new();
    for (number, listing) in (0..).zip(&tree.listings) {
        for entry in listing.entries.iter().filter(|entry| entry.place.governs()) {
            if let Content::Link(target) = &entry.node.content {
                let folder = if number == ROOTS {
                    disk::split(entry.name.to_bytes()).0.to_vec()
                } else {
                    tree.path(number)
                };
                targets.extend(disk::resolve(&folder, target.to_bytes()));
            }
        }
    }
    targets
}

/// The tracked paths that are not on disk. They are no scratch either, should they come back.
fn absent(tracked: &Tracked, tree: &Tree, rules: &Rules) -> Tracked {
    let present = tree.entries().filter(|entry| entry.place.tracked && !entry.node.meta.is_folder()).count();
    let nested = tree.listings.iter().any(|listing| listing.setting.nested.is_some());
    if rules.depth != Depth::Whole || !nested && present == tracked.paths().len() {
        return Tracked::default();
    }
    Tracked::from_sorted(
        tracked.paths().filter(|path| tree.find(&disk::join(&rules.worktree, path)).is_none()),
    )
}

fn not_kept(tree: &Tree, max_size: u64, failure: Option<io::Error>) -> Option<String> {
    let left =
        tree.entries().filter(|entry| matches!(entry.node.content, Content::Hashed { kept: false, .. }));
    let sizes = left.filter(|entry| !entry.place.outside).map(|entry| entry.node.meta.size);
    let (count, bytes) = sizes.fold((0, 0), |(count, bytes), size| (count + 1, bytes + size));
    let files = format!("{} ({})", crate::terminal::counted(count, "file"), indicatif::DecimalBytes(bytes));
    match failure {
        Some(error) => Some(format!("undo cannot restore {files}: the store cannot take them: {error}")),
        None if count == 0 || max_size == 0 => None,
        None => {
            Some(format!("undo cannot restore the largest {files}; raise undo.max_size to keep everything"))
        }
    }
}
