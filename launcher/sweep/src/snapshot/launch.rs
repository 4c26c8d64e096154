//! The pass before the agent starts.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::{fs, io, thread};

use agent_shim_fs::git::Repo;
use agent_shim_fs::git::Settings;
use agent_shim_fs::git::history::History;
use agent_shim_fs::git::index::Tracked;
use agent_shim_fs::{disk, links};
use agent_shim_policy::{Guard, Judge, Place, Policy, Reason};
use anyhow::{Context, Result};

use super::Snapshot;
use crate::need::Allowance;
use crate::node::Content;
use crate::rules::{Depth, Root, SessionRules};
use crate::saved::Saved;
use crate::store::{Area, Store};
use crate::tree::Tree;
use crate::walk::{Frame, Pass, Walk};
use crate::{Guarded, contents, format, guarded, saved, store};

/// Links to links are followed this far.
const MAX_ROUNDS: usize = 8;
const LARGE_CACHE: u64 = 256 << 10;
/// In a tree of up to this many paths, each launch makes sure that the store has what the cache says it has.
const ALWAYS_CHECKED: usize = 2000;

/// What a snapshot is taken of.
pub struct Extent<'a> {
    pub policy: &'a Policy,
    pub judge: &'a Judge,
    /// Its paths hold no links.
    pub repo: &'a Repo,
    pub depth: Depth,
    pub has_seals: bool,
    /// Governing files and folders outside the worktree, whether or not they exist.
    /// A link is recorded as a link, so name its target too if that matters.
    pub outside: &'a [PathBuf],
    /// The agents' own settings, which a link can put inside a worktree.
    pub global: &'a [PathBuf],
    /// Stands in for the repository's `info/exclude`.
    pub info_exclude: Option<&'a [u8]>,
    pub state: &'a Path,
    pub session: &'a str,
}

impl Extent<'_> {
    /// The git folder and the common one, if a repository is to be recorded.
    fn git_dirs(&self) -> Option<(&[u8], &[u8])> {
        self.repo.git_dirs().filter(|_| self.depth != Depth::Outside)
    }
}

impl Snapshot {
    /// Records the state at launch and saves it. `on_guarded` is called as soon as the paths to seal are known.
    pub fn take(extent: &Extent, on_guarded: impl FnOnce(Guarded)) -> Result<Self> {
        let mut store = Store::open(extent.state).context("cannot open the store of snapshots")?;
        survey(extent, Some(&store), on_guarded)?.keep(&mut store)
    }

    /// Puts the contents in the store, and then the snapshot.
    pub(super) fn keep(mut self, store: &mut Store) -> Result<Self> {
        let SessionRules { worktree, depth, .. } = &self.saved.rules;
        let latest = store.path(Area::Latest, &cache_name(worktree, *depth));
        let unsafe_since = store::unsafe_since(&latest);
        if *depth == Depth::Whole {
            self.keep_git(store)?;
        }
        let saved = &mut self.saved;
        let is_small = saved.tree.listings.iter().map(|it| it.entries.len()).sum::<usize>() <= ALWAYS_CHECKED;
        if is_small || unsafe_since.is_some() || saved.tree.store != store.fingerprint() {
            contents::forget_the_lost(&mut saved.tree, store, unsafe_since);
        }
        let (max_size, all) = (saved.rules.undo_max_size, saved.tree.numbers());
        let allowance = Allowance::new(max_size, contents::keepable(&saved.tree, &all));
        let failure = contents::fill(&mut saved.tree, &all, store, |entry| allowance.need(entry)).failure;
        saved.tree.store = store.fingerprint();
        self.notices.extend(not_kept(&saved.tree, max_size, failure));
        let path = store.path(Area::Snapshots, &self.session);
        let file = save(saved, store, &path)
            .with_context(|| format!("cannot save the snapshot {}", path.display()))?;
        // The cache is this same file. If it cannot be replaced, that costs only time.
        let _ = fs::remove_file(&latest);
        let _ = store::with_dirs(&latest, || fs::hard_link(&path, &latest));
        Ok(Snapshot { _in_use: Some(file), ..self })
    }

    /// The walk alone, which is enough to judge paths. It reads no contents and saves nothing.
    pub fn unsaved(extent: &Extent) -> Result<Self> {
        let is_enough = extent.depth == Depth::Whole && extent.judge.scopes.is_empty();
        survey(
            &Extent { depth: if is_enough { Depth::Governing } else { extent.depth }, ..*extent },
            None,
            drop,
        )
    }
}

pub(super) fn survey(
    extent: &Extent,
    store: Option<&Store>,
    on_guarded: impl FnOnce(Guarded),
) -> Result<Snapshot> {
    let mut notices = Vec::new();
    let worktree = disk::bytes(&extent.repo.worktree);
    let git = extent.git_dirs();
    let mut settings = Settings::read(worktree, git);
    if let Some(lines) = extent.info_exclude {
        settings.excludes = [&settings.operator_excludes[..], lines].join(&b'\n');
    }
    let latest = store.map(|store| store.path(Area::Latest, &cache_name(worktree, extent.depth)));
    let (known, index) = load_cache_during(latest.as_deref(), || {
        git.map(|(git_dir, _)| Tracked::read(git_dir, settings.object_hash))
    });
    let unread =
        |error| notices.push(format!("cannot read git's index ({error}), so nothing counts as ignored"));
    let tracked = index.transpose().map_err(unread).ok().flatten();
    let mut rules = SessionRules {
        judge: extent.judge.clone(),
        undo_max_size: extent.policy.undo_max_size(),
        probe_required: extent.policy.probe_required,
        depth: extent.depth,
        worktree: worktree.to_vec(),
        operator_excludes: settings.operator_excludes,
        excludes: tracked.is_some().then_some(settings.excludes),
    };
    let tracked = tracked.unwrap_or_default();

    let hashes_only = store.is_some() && rules.undo_max_size == 0;
    let pass = Pass::Launch { digest: digest(&rules, &tracked)?, hashes_only };
    // Git reads and runs these, so they are guarded wherever the session can write, in the worktree or not.
    let is_in_reach = |path: &Vec<u8>| extent.judge.rule_outside(disk::as_path(path)).grant.is_ok();
    settings.referenced.retain(|path| disk::beneath(worktree, path).is_some() || is_in_reach(path));
    let walk = Walk::new(&rules, &tracked, &known, pass);
    let (moment, (mut tree, roots)) = (walk.moment, record(&walk, first_roots(extent), settings.referenced));
    tree.store = known.store;
    drop(known);
    let unlistable = guarded::unlistable(&tree, extent.has_seals)?;
    on_guarded(guarded::find(&tree, &rules, &unlistable));
    for dir in unlistable {
        notices.push(format!("{} is hidden, since it cannot be listed and may hold secrets", dir.display()));
        rules.judge.hidden.add(dir, Some(Reason::Unlistable));
    }
    let saved = Saved {
        absent: absent(&tracked, &tree, &rules),
        history: git.map(|(git_dir, common_dir)| History::read(git_dir, common_dir, settings.object_hash)),
        moment,
        tree,
        rules,
        roots,
        global: extent.global.iter().map(|path| disk::bytes(path).to_vec()).collect(),
    };
    Ok(Snapshot {
        saved,
        state: extent.state.to_owned(),
        session: extent.session.to_owned(),
        notices,
        is_late: false,
        keeper: Default::default(),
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
    format!("{:016x}", format::digest(depth as u64, &[worktree]))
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
fn digest(rules: &SessionRules, tracked: &Tracked) -> Result<u64> {
    let lists = (rules.judge.placing_rules(), &rules.operator_excludes, &rules.excludes);
    Ok(format::digest(
        0,
        &[env!("CARGO_PKG_VERSION").as_bytes(), &postcard::to_stdvec(&lists)?, tracked.text()],
    ))
}

fn first_roots(extent: &Extent) -> Vec<Root> {
    let mut roots = Vec::new();
    if extent.depth != Depth::Outside {
        roots.push(Root { path: disk::bytes(&extent.repo.worktree).to_vec(), place: Place::default() });
    }
    if let Some((git_dir, common_dir)) = extent.git_dirs() {
        let dot_git = disk::join(&roots[0].path, ".git");
        let apart = |path: &[u8], from: &[u8]| disk::beneath(from, path).is_none();
        let directories = [Some(common_dir), Some(git_dir).filter(|git_dir| apart(git_dir, common_dir))];
        let directories = directories.into_iter().flatten().filter(|path| apart(path, &dot_git));
        let guard = |path| extent.judge.git_guard(disk::as_path(path), true).map(|(guard, _)| guard);
        let place = |path| Place { in_git: true, guard: guard(path), ..Place::default() };
        roots.extend(directories.map(|path| Root { path: path.to_vec(), place: place(path) }));
    }
    let mut seen: HashSet<_> = roots.iter().map(|root| root.path.clone()).collect();
    let place = Place { guard: Some(Guard::Protected), forced: true, outside: true, ..Place::default() };
    // The links above each are resolved once and for all: later, a link there is a change.
    for path in extent.outside.iter().map(|path| disk::bytes(&links::in_real_dir(path)).to_vec()) {
        if seen.insert(path.clone()) {
            roots.push(Root { path, place });
        }
    }
    roots
}

/// Walks the roots, then whatever is as potent as a governing file because one leads to it.
fn record(walk: &Walk, mut roots: Vec<Root>, mut referenced: Vec<Vec<u8>>) -> (Tree, Vec<Root>) {
    let mut tree = Tree::default();
    walk.record(&roots, &mut tree);
    for _ in 0..MAX_ROUNDS {
        let is_within = |path: &Vec<u8>| disk::beneath(&walk.rules.worktree, path).is_some();
        referenced.extend(link_targets(&tree).into_iter().filter(is_within));
        referenced.sort();
        referenced.dedup();
        let is_new = |path: &Vec<u8>| {
            walk.rules.depth != Depth::Outside
                && !tree.find(path).is_some_and(|entry| entry.place.governs())
                && roots.iter().all(|root| root.path != *path)
        };
        let more: Vec<_> = referenced.drain(..).filter(is_new).map(|path| forced(walk, path)).collect();
        if more.is_empty() {
            break;
        }
        walk.record(&more, &mut tree);
        roots.extend(more);
    }
    (tree, roots)
}

fn forced(walk: &Walk, path: Vec<u8>) -> Root {
    let tracked =
        Frame::above(walk.rules, &path, walk.tracked, 0).tracks(&path, rustix::fs::FileType::Directory);
    Root { path, place: Place { guard: Some(Guard::Protected), forced: true, tracked, ..Place::default() } }
}

fn link_targets(tree: &Tree) -> Vec<Vec<u8>> {
    let links = tree.select(|entry| entry.place.governs() && matches!(entry.node.content, Content::Link(_)));
    let target = |(path, entry, _): (Vec<u8>, &crate::tree::Entry, _)| match &entry.node.content {
        Content::Link(target) => disk::resolve(disk::split(&path).0, target.to_bytes()),
        _ => None,
    };
    links.filter_map(target).collect()
}

/// The tracked paths that are not on disk. They are no scratch either, should they come back.
fn absent(tracked: &Tracked, tree: &Tree, rules: &SessionRules) -> Tracked {
    let present = tree.entries().filter(|entry| entry.place.tracked && !entry.node.meta.is_dir()).count();
    let nested = tree.listings.iter().any(|listing| listing.setting.nested.is_some());
    if rules.depth != Depth::Whole || !nested && present == tracked.paths().len() {
        return Tracked::default();
    }
    Tracked::from_sorted(
        tracked.paths().filter(|path| tree.find(&disk::join(&rules.worktree, path)).is_none()),
    )
}

fn not_kept(tree: &Tree, max_size: u64, failure: Option<io::Error>) -> Option<String> {
    let all = tree.numbers();
    let left = contents::keepable(tree, &all).filter(|entry| match entry.node.content {
        Content::Unread => entry.place.is_scratch() && entry.node.meta.is_file(),
        ref content => matches!(content, Content::Hashed { kept: false, .. }),
    });
    let sizes = left.filter(|entry| !entry.place.outside).map(|entry| entry.node.meta.size);
    let (count, bytes) = sizes.fold((0, 0), |(count, bytes), size| (count + 1, bytes + size));
    let files =
        format!("{} ({})", agent_shim_sys::terminal::counted(count, "file"), indicatif::DecimalBytes(bytes));
    match failure {
        Some(error) => Some(format!("undo cannot restore {files}: the store cannot take them: {error}")),
        None if count == 0 || max_size == 0 => None,
        None => {
            Some(format!("undo cannot restore the largest {files}; raise undo.max_size to keep everything"))
        }
    }
}
