//! Snapshots of both versions, records and pack indexes, then a ruling, a sweep and a diff from what loaded.

use std::fs;
use std::path::{Component, Path, PathBuf};

use agent_shim_fs::disk;
use agent_shim_fs::git::Repo;
use agent_shim_sweep::undo::{Changes, PatchUse};
use agent_shim_sweep::{Depth, Extent, Snapshot};
use gix::bstr::ByteSlice;

use crate::Target;
use crate::scratch::{sh, with_file};

const SNAPSHOT: u8 = 0;
const RECORD: u8 = 1;
const INDEX: u8 = 2;
/// As it is on disk, lengths and checksums included.
const RAW_RECORD: u8 = 3;
/// The fixtures' home. It stands for the real one in an input, and is as long, since lengths are stored.
const HOME: &[u8] = b"/mnt/home";
/// Stands for the length and the checksum before each part, which no mutation would get right.
const PART: &[u8] = b"<part>";

pub fn prepare(home: &Path) -> Target {
    assert_eq!(disk::bytes(home).len(), HOME.len());
    sh(home, r#"cp -r "$FIXTURES/home-1/state" .; cp -r "$FIXTURES"/store-1/* state/store"#);
    sh(
        home,
        r#". "$FIXTURES/home-1/before.sh"; cd ~/lost; git commit -qm one; ln -s src link; rm README.md"#,
    );
    let (state, worktree) = (home.join("state"), home.join("lost"));
    let (policy, judge) = super::policy::read(u8::MAX, "write: [src/, '*.md']", &worktree).unwrap();
    let extent = Extent {
        policy: &policy,
        judge: &judge,
        repo: &Repo::discover(&worktree, home),
        depth: Depth::Whole,
        has_seals: true,
        outside: &[home.join(".claude")],
        global: &[],
        info_exclude: None,
        state: &state,
        session: "new",
    };
    let snapshot = Snapshot::take(&extent, drop).unwrap();
    sh(
        home,
        r#". "$FIXTURES/home-1/lost.sh"; mkdir a; mv .env a; rm link; chmod +x *.yaml; echo >> .git/config"#,
    );
    assert!(snapshot.sweep().is_recorded);

    let index = state.join("store/packs/8b8b25952ed09b66.index");
    let stored = |name| fs::read(state.join(name)).unwrap();
    let opened = |name| without_heads(&stored(name)).replace(disk::bytes(home), HOME);
    let seeds = [
        (SNAPSHOT, opened("snapshots/132456e32576")),
        (SNAPSHOT, opened("snapshots/new")),
        (RECORD, opened("store/records/7f1bf601804e")),
        (RECORD, opened("store/records/0123456789ab")),
        (RECORD, opened("store/records/new")),
        (INDEX, fs::read(&index).unwrap()),
        (RAW_RECORD, stored("store/records/0123456789ab")),
    ];
    let home = home.to_owned();
    Target::new(seeds, move |kind, input| {
        let file = || with_heads(&input.replace(HOME, disk::bytes(&home)));
        let record = |content| with_file(&state.join("store/records/new"), content, || diff(&state, "new"));
        match kind {
            SNAPSHOT => with_file(&state.join("snapshots/new"), &file(), || sweep(&home, &state)),
            RECORD => record(&file()),
            INDEX => with_file(&index, input, || diff(&state, "0123456789ab")),
            _ => record(input),
        }
    })
}

fn without_heads(file: &[u8]) -> Vec<u8> {
    let (tag, mut rest) = file.split_at(file.find_byte(b'\n').unwrap() + 1);
    let mut parts = vec![tag];
    while let Some((length, after)) = rest.split_first_chunk() {
        let (part, next) = after[blake3::OUT_LEN..].split_at(usize::from_le_bytes(*length));
        parts.push(part);
        rest = next;
    }
    parts.join(PART)
}

fn with_heads(input: &[u8]) -> Vec<u8> {
    let mut parts = input.split_str(PART);
    let tag = parts.next().unwrap_or_default().to_vec();
    parts.fold(tag, |file, part| {
        [&file, &part.len().to_le_bytes()[..], blake3::hash(part).as_bytes(), part].concat()
    })
}

fn sweep(home: &Path, state: &Path) -> Option<()> {
    let snapshot = Snapshot::load(state, "new", Vec::new).ok()?;
    // A mutated root could lead anywhere, and a sweep copies what it finds.
    let is_ours = |path: &PathBuf| {
        path.starts_with(home)
            && !state.starts_with(path)
            && !path.starts_with(state)
            && path.components().all(|part| part != Component::ParentDir)
    };
    snapshot.reach().0.iter().all(is_ours).then_some(())?;
    for path in ["lost/src/main.txt", "lost/.git/config", "lost/a/.env", ".claude/.claude.json"] {
        _ = snapshot.rule(&home.join(path)).write();
    }
    snapshot.sweep();
    diff(state, "new")
}

fn diff(state: &Path, session: &str) -> Option<()> {
    let changes = Changes::open(state, session, Vec::new()).ok()?;
    changes.text(false, 1000);
    changes.patches(false, PatchUse::Applying).last().map(drop)
}
