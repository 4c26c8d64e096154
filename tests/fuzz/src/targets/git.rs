//! A real repository, with one file replaced or one object added.

use std::fs;
use std::path::{Path, PathBuf};

use agent_shim_fs::git::config::risky_settings;
use agent_shim_fs::git::history::History;
use agent_shim_fs::git::index::{Staged, Tracked};
use agent_shim_fs::git::refs::{self, LogEntry, Target as Ref};
use agent_shim_fs::git::reftable::{Addition, LIST, Stack};
use agent_shim_fs::git::{Repo, Settings, is_linked_worktree, nested};
use agent_shim_fs::meta::Meta;
use agent_shim_fs::{disk, files};
use gix::hash::Kind::Sha1;
use gix::objs::{Kind, Write};

use crate::Target;
use crate::scratch::{sh, with_file};

const REPOSITORY: &str = r#"
    git init -q --template= -b main repo; cd repo; mkdir src .git/seeds
    for name in a b c d e f g h; do echo text > src/$name; done
    git add .; git commit -qm one; git tag -am tag tag
    echo text > src/new; git add .; git commit -qm two
    git gc -q; (cd .git/objects/pack; mv *.idx p.idx; mv *.pack p.pack)
    git commit -qm three --allow-empty
    git cat-file commit HEAD > .git/seeds/commit; git cat-file tree HEAD: > .git/seeds/tree
    git cat-file tag tag > .git/seeds/tag
    git worktree add -q --detach ../linked; echo 'gitdir: ../repo/.git/worktrees/linked' > ../linked/.git
    echo ../../../../linked/.git > .git/worktrees/linked/gitdir
    printf '[core]\nhooksPath = "h\\\n" ; x\nexcludesFile = ~/i\n[includeIf "a"]\npath = ../b\n' >> .git/config
    printf '[remote "o"]\nurl = ssh://[::1]/a\n' >> .git/config
    touch added other; git add -N added; cp .git/index .git/seeds/index-3
    git update-index --index-version 4 --untracked-cache; git status; cp .git/index .git/seeds/index-4
    git update-index --split-index; git rm -q --cached src/b
    echo ../other > .git/objects/info/alternates
"#;
const OBJECTS: [Kind; 3] = [Kind::Commit, Kind::Tree, Kind::Tag];

struct Repository {
    git_dir: PathBuf,
    linked: PathBuf,
    launch: History,
}

type Check = fn(&Repository) -> Option<()>;

pub fn prepare(home: &Path) -> Target {
    sh(home, REPOSITORY);
    let git_dir = home.join("repo/.git");
    let launch = History::read(disk::bytes(&git_dir), disk::bytes(&git_dir), Sha1);
    // Only a HEAD that has moved makes the history worth searching.
    sh(
        home,
        "cd repo/.git; echo 'ref: refs/heads/next' > HEAD; git rev-parse main~ > refs/heads/next
        mv logs/HEAD log; rm -r logs",
    );
    let head = launch.head.clone().unwrap();
    let entries = LogEntry::parse_all(&fs::read(git_dir.join("log")).unwrap(), Sha1);
    let empty = Stack::default();
    let mut addition = Addition::new(&empty, Sha1);
    addition.set_ref(b"HEAD", Some(&Ref::Symbolic("refs/heads/main".into())));
    addition.set_ref(b"refs/heads/main", Some(&Ref::Id(entries[0].new)));
    addition.set_log(b"HEAD", &entries);
    fs::write(git_dir.join("table"), addition.finish().unwrap().1).unwrap();
    let loose = format!("objects/{}/{}", &head[..2], &head[2..]);
    let files: [(&str, Check); 15] = [
        ("index", index),
        ("config", config),
        ("../../linked/.git", pointers),
        ("worktrees/linked/gitdir", pointers),
        ("worktrees/linked/commondir", pointers),
        ("HEAD", history),
        ("refs/heads/next", history),
        ("packed-refs", history),
        ("objects/info/alternates", history),
        ("objects/pack/p.idx", history),
        ("objects/pack/p.pack", history),
        (&loose, history),
        ("packed-refs", packed),
        ("log", log),
        ("table", table),
    ];
    let files = files.map(|(name, check)| (git_dir.join(name), check));
    let objects = OBJECTS.map(|kind| git_dir.join(format!("seeds/{kind}")));
    let indexes = files::entries(&git_dir.join("seeds")).map(|entry| entry.path());
    let seeds = (0..).zip(files.iter().map(|(path, _)| path.clone()).chain(objects.clone()));
    let seeds = seeds.chain(indexes.filter(|path| !objects.contains(path)).map(|path| (0, path)));
    let mut seeds: Vec<_> = seeds.map(|(kind, path)| (kind, fs::read(path).unwrap())).collect();
    seeds.sort();
    let repository = Repository { git_dir, linked: home.join("linked"), launch };
    Target::new(seeds, move |kind, input| match files.get(usize::from(kind)) {
        Some((path, check)) => with_file(path, input, || check(&repository)),
        None => object(&repository, OBJECTS[usize::from(kind) % OBJECTS.len()], input),
    })
}

fn index(repository: &Repository) -> Option<()> {
    let beside = |name: &[u8]| fs::read(repository.git_dir.join(disk::as_path(name))).ok();
    Staged::parse_all(&beside(b"index")?, Sha1, beside).map(|staged| Staged::write_all(&staged, Sha1));
    let tracked = Tracked::read(disk::bytes(&repository.git_dir), Sha1).ok()?;
    tracked.paths().for_each(|path| _ = tracked.all().beneath(disk::split(path).0).contains(b"a"));
    tracked.all().beneath(b"src").contains(b"a").then_some(())
}

fn packed(Repository { git_dir, .. }: &Repository) -> Option<()> {
    let text = fs::read(git_dir.join("packed-refs")).unwrap();
    refs::packed_without(&text, |name| name.len() % 2 == 0);
    refs::parse_packed(&text, Sha1).map(drop)
}

fn log(Repository { git_dir, .. }: &Repository) -> Option<()> {
    LogEntry::parse_all(&fs::read(git_dir.join("log")).unwrap(), Sha1).first().map(|entry| _ = entry.line())
}

fn table(Repository { git_dir, .. }: &Repository) -> Option<()> {
    let file = |name: &[u8]| match name == LIST.as_bytes() {
        true => Some(b"table".to_vec()),
        false => fs::read(git_dir.join("table")).ok(),
    };
    Stack::read(Sha1, file)?.log(b"HEAD").first().map(drop)
}

fn config(Repository { git_dir, .. }: &Repository) -> Option<()> {
    Settings::read(disk::split(disk::bytes(git_dir)).0, Some((disk::bytes(git_dir), disk::bytes(git_dir))));
    risky_settings(&fs::read(git_dir.join("config")).unwrap()).map(drop)
}

fn pointers(Repository { linked, .. }: &Repository) -> Option<()> {
    let found = (Repo::discover(linked, linked.parent()?).git_dir, nested(disk::bytes(linked), true));
    (is_linked_worktree(disk::bytes(linked)) && found.0.is_some() && found.1.is_some()).then_some(())
}

fn history(Repository { launch, .. }: &Repository) -> Option<()> {
    (!launch.lost_head() & holds(launch) & holds(&History::read(&launch.git_dir, &launch.git_dir, Sha1)))
        .then_some(())
}

fn holds(history: &History) -> bool {
    let (existing, meta) = (history.existing(Vec::new()), Meta { mode: 0o100644, ..Meta::default() });
    existing.moved_to_one_without(b"/nowhere", b"src/gone");
    [true, false].map(|in_linked| existing.holds(b"/nowhere", b"src/a", meta, b"text\n", in_linked))
        == [true; 2]
}

/// An object is parsed only if it matches its id, so this gives it the right one and points HEAD at it.
fn object(repository: &Repository, kind: Kind, data: &[u8]) -> Option<()> {
    let dir = repository.git_dir.join("other");
    fs::create_dir(&dir).unwrap();
    let store = gix::odb::loose::Store::at(&dir, Sha1);
    let mut id = store.write_buf(kind, data).unwrap();
    if kind == Kind::Tree {
        id = store.write_buf(Kind::Commit, format!("tree {id}\n").as_bytes()).unwrap();
    }
    let parsed = with_file(&repository.git_dir.join("HEAD"), id.to_string().as_bytes(), || {
        let launch = &repository.launch;
        launch.lost_head();
        let now = History::read(&launch.git_dir, &launch.common_dir, Sha1);
        holds(&now) || kind == Kind::Tag && now.head.is_some()
    });
    fs::remove_dir_all(dir).unwrap();
    parsed.then_some(())
}
