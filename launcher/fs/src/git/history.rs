//! The commits that existed at launch, and what became of them.

use std::cell::OnceCell;
use std::collections::{HashSet, VecDeque};
use std::os::fd::AsFd;

use gix::ObjectId;
use gix::bstr::{BString, ByteSlice};
use gix::objs::Kind;
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::objects::{Commit, Leaf, Objects};
use super::refs::Target;
use super::reftable::Stack;
use super::{config, pointers, refs};
use crate::disk;
use crate::disk::Cursor;
use crate::meta::Meta;

const FILE_LIMIT: u64 = 256 << 20;
const REF_LIMIT: u64 = 8192;
/// How many commits one search of the history reads.
const MAX_COMMITS: usize = 20_000;

/// A repository as it stood at launch.
#[derive(Clone, Serialize, Deserialize)]
pub struct History {
    pub git_dir: Vec<u8>,
    pub common_dir: Vec<u8>,
    /// In hex.
    pub head: Option<String>,
    sha256: bool,
    /// Its own objects and its alternates. One that is added later holds nothing safely.
    pub object_dirs: Vec<Vec<u8>>,
    /// In the snapshots of earlier versions, the raw ids of all refs, one after another.
    #[serde(with = "serde_bytes")]
    tips: Vec<u8>,
}

impl History {
    pub fn read(git_dir: &[u8], common_dir: &[u8], hash: gix::hash::Kind) -> Self {
        let own = disk::join(common_dir, "objects");
        let alternates = disk::read(&disk::join(&own, "info/alternates"), REF_LIMIT).unwrap_or_default();
        let alternates = alternates.lines().filter_map(|line| disk::resolve(&own, line));
        let mut history = Self {
            git_dir: git_dir.to_vec(),
            common_dir: common_dir.to_vec(),
            head: None,
            sha256: hash == gix::hash::Kind::Sha256,
            object_dirs: [own.clone()].into_iter().chain(alternates).collect(),
            tips: Vec::new(),
        };
        let head = history.head_now().filter(|head| history.objects().commit(*head).is_some());
        history.head = head.map(|head| head.to_string());
        history
    }

    /// Enough to tell later whether HEAD has moved.
    pub fn head_only(&self) -> Self {
        Self { tips: Vec::new(), ..self.clone() }
    }

    pub fn hash(&self) -> gix::hash::Kind {
        if self.sha256 { gix::hash::Kind::Sha256 } else { gix::hash::Kind::Sha1 }
    }

    pub fn objects(&self) -> Objects<'_> {
        Objects::new(&self.object_dirs, self.hash())
    }

    fn id(&self, text: &[u8]) -> Option<ObjectId> {
        ObjectId::from_hex(text.get(..self.hash().len_in_hex())?).ok()
    }

    fn packed_refs(&self) -> Vec<u8> {
        disk::read(&disk::join(&self.common_dir, "packed-refs"), FILE_LIMIT).unwrap_or_default()
    }

    /// The worktree's own stack and the common one, if the repository keeps its refs so.
    fn stacks(&self) -> Option<[Stack; 2]> {
        let read = |dir: &Vec<u8>| {
            let file =
                |name: &[u8]| disk::read(&disk::join(&disk::join(dir, "reftable"), name), FILE_LIMIT).ok();
            Stack::read(self.hash(), file).unwrap_or_default()
        };
        config::uses_reftable(config::read(&self.common_dir).as_ref())
            .then(|| [&self.git_dir, &self.common_dir].map(read))
    }

    pub fn head_now(&self) -> Option<ObjectId> {
        self.follow_head().1
    }

    /// The branch that is checked out, and its commit.
    pub fn follow_head(&self) -> (BString, Option<ObjectId>) {
        let stacks = self.stacks();
        let find = |name: &[u8]| {
            let is_own = refs::is_per_worktree(name);
            if let Some(stacks) = &stacks {
                return stacks[usize::from(!is_own)].refs.get(name).cloned();
            }
            let path = disk::join(if is_own { &self.git_dir } else { &self.common_dir }, name);
            match disk::present(disk::read(&path, REF_LIMIT)).ok()? {
                Some(loose) => Some(Target::parse(&loose, self.hash())),
                None => refs::find_packed(&self.packed_refs(), name, self.hash()),
            }
        };
        refs::follow(b"HEAD", find)
    }

    pub fn head_moved(&self) -> bool {
        self.head_now().map(|head| head.to_string()) != self.head
    }

    fn tips_now(&self) -> Vec<ObjectId> {
        let (mut tips, mut loose) = (Vec::from_iter(self.head_now()), HashSet::new());
        if let Some([_, common]) = self.stacks() {
            let shared = common.refs.iter().filter(|(name, _)| name.starts_with(b"refs/"));
            return shared.filter_map(|(_, target)| target.id()).chain(tips).collect();
        }
        self.each_file_in("refs", REF_LIMIT, |path, text| {
            loose.extend(disk::beneath(&self.common_dir, path).map(<[u8]>::to_vec));
            tips.extend(self.id(text));
        });
        // A loose ref overrides its packed line, which stays behind.
        let packed = self.packed_refs();
        let current = packed
            .lines()
            .filter_map(|line| line.split_once_str(" "))
            .filter(|(_, name)| !loose.contains(*name));
        tips.extend(current.filter_map(|(hex, _)| self.id(hex)));
        tips
    }

    fn each_file_in(&self, dir: &str, limit: u64, mut visit: impl FnMut(&[u8], &[u8])) {
        let mut cursor = Cursor::default();
        let mut directories = vec![disk::join(&self.common_dir, dir)];
        while let Some(dir) = directories.pop() {
            let Ok(fd) = cursor.list(&dir) else { continue };
            for (name, kind) in disk::names(fd.as_fd()).unwrap_or_default() {
                let path = disk::join(&dir, name.to_bytes());
                match kind {
                    FileType::Directory => directories.push(path),
                    FileType::RegularFile => {
                        let text =
                            disk::open_seen(&fd, &name).and_then(|opened| disk::read_opened(opened, limit));
                        visit(&path, &text.unwrap_or_default());
                    }
                    _ => visit(&path, b""),
                }
            }
        }
    }

    /// Whether the commit that was HEAD is gone, or is held by no ref and no reflog, so that git will drop it.
    pub fn lost_head(&self) -> bool {
        let Some(hex) = &self.head else { return false };
        let objects = self.objects();
        let Some((head, _)) = self.id(hex.as_bytes()).and_then(|head| objects.commit(head)) else {
            return true;
        };
        if self.head_now() == Some(head) {
            return false;
        }
        let own_log = disk::read(&disk::join(&self.git_dir, "logs/HEAD"), FILE_LIMIT).unwrap_or_default();
        let has_logged = |stack: &Stack| stack.log_entries().any(|(_, it)| it.old == head || it.new == head);
        let mut logged = own_log.contains_str(hex) || self.stacks().iter().flatten().any(has_logged);
        if !logged {
            self.each_file_in("logs", FILE_LIMIT, |_, log| logged |= log.contains_str(hex));
        }
        let starts = || self.tips_now().into_iter();
        !logged && !Ancestry::new(&objects, starts()).search(|_| true).any(|(id, _)| id == head)
    }

    /// `starts` are commits that count as existing, with their ancestors. The one that was HEAD does anyway.
    pub fn existing(&self, mut starts: Vec<ObjectId>) -> Existing<'_> {
        starts.extend(self.tips.chunks_exact(self.hash().len_in_bytes()).map(ObjectId::from_bytes_or_panic));
        starts.extend(self.head.as_ref().and_then(|head| self.id(head.as_bytes())));
        starts.reverse();
        Existing {
            history: self,
            starts,
            objects: self.objects(),
            bases: OnceCell::new(),
            tips: OnceCell::new(),
        }
    }
}

/// What `tree` has at `path`, also in the commit that it records for a submodule. Its ids vouch for what is read there.
fn leaf(objects: &Objects, tree: ObjectId, root: &[u8], path: &[u8]) -> Option<Leaf> {
    objects.entry(tree, path)?.or_else(|| {
        let on_the_way = path.find_iter("/").map_while(|at| Some((at, objects.entry(tree, &path[..at])??)));
        let (at, (_, commit)) = on_the_way.last().filter(|(_, (mode, _))| mode.is_commit())?;
        let root = disk::join(root, &path[..at]);
        let dot_git = disk::join(&root, ".git");
        let dirs = [disk::join(&pointers::pointer_target(&dot_git).unwrap_or(dot_git), "objects")];
        let objects = Objects::new(&dirs, commit.kind());
        leaf(&objects, objects.commit(commit)?.1.tree, &root, &path[at + 1..])
    })
}

/// Commits and their ancestors, nearest first.
struct Ancestry<'o> {
    objects: &'o Objects<'o>,
    queue: VecDeque<ObjectId>,
}

impl<'o> Ancestry<'o> {
    fn new(objects: &'o Objects<'o>, starts: impl Iterator<Item = ObjectId>) -> Self {
        Self { objects, queue: starts.collect() }
    }

    /// Goes on to the parents of the commits for which `past` is true.
    fn search(mut self, past: impl Fn(ObjectId) -> bool) -> impl Iterator<Item = (ObjectId, Commit)> {
        let mut seen = HashSet::new();
        std::iter::from_fn(move || {
            while seen.len() < MAX_COMMITS {
                let id = self.queue.pop_front()?;
                if let Some((id, commit)) = seen.insert(id).then(|| self.objects.commit(id)).flatten() {
                    self.queue.extend(commit.parents.iter().filter(|_| past(id)));
                    return Some((id, commit));
                }
            }
            None
        })
    }
}

/// Answers what the commits from before the launch hold. Ids cannot be forged, so neither can the answer.
pub struct Existing<'h> {
    history: &'h History,
    starts: Vec<ObjectId>,
    objects: Objects<'h>,
    bases: OnceCell<Vec<ObjectId>>,
    tips: OnceCell<Vec<ObjectId>>,
}

impl Existing<'_> {
    fn head_tree(&self) -> Option<ObjectId> {
        Some(self.objects.commit(self.history.head_now()?)?.1.tree)
    }

    /// The trees of the existing commits that HEAD now is, or is built on.
    fn bases(&self) -> &[ObjectId] {
        self.bases.get_or_init(|| {
            let head = self.history.head_now();
            let old: HashSet<_> = match head.filter(|head| self.starts.contains(head)) {
                Some(tip) => [tip].into(),
                None => Ancestry::new(&self.objects, self.starts.iter().copied())
                    .search(|_| true)
                    .map(|(id, _)| id)
                    .collect(),
            };
            let reached = Ancestry::new(&self.objects, head.into_iter()).search(|id| !old.contains(&id));
            reached.filter(|(id, _)| old.contains(id)).map(|(_, commit)| commit.tree).collect()
        })
    }

    fn tips(&self) -> &[ObjectId] {
        self.tips.get_or_init(|| {
            let tips = Ancestry::new(&self.objects, self.starts.iter().copied()).search(|_| false);
            tips.map(|(_, commit)| commit.tree).collect()
        })
    }

    /// Whether HEAD has this file at `path` in the checkout `root`, and took it from an existing commit.
    ///
    /// A guest worktree has a HEAD of its own, so for that any existing branch or tag will do.
    pub fn holds(&self, root: &[u8], path: &[u8], meta: Meta, content: &[u8], in_linked: bool) -> bool {
        let Some(blob) = self.objects.id_of(Kind::Blob, content) else { return false };
        let is_link = meta.kind() == FileType::Symlink;
        let executable = !is_link && meta.mode & 0o100 != 0;
        let held = |tree: &ObjectId| {
            let entry = leaf(&self.objects, *tree, root, path);
            entry.is_some_and(|(mode, id)| {
                (id, mode.is_link(), mode.is_executable()) == (blob, is_link, executable)
            })
        };
        if in_linked {
            return self.tips().iter().any(held);
        }
        self.head_tree().is_some_and(|tree| held(&tree)) && self.bases().iter().any(held)
    }

    /// Whether HEAD has moved onto an existing commit that has nothing at `path`.
    pub fn moved_to_one_without(&self, root: &[u8], path: &[u8]) -> bool {
        let lacks = |tree: ObjectId| {
            self.objects.entry(tree, path) == Some(None) && leaf(&self.objects, tree, root, path).is_none()
        };
        self.history.head_moved()
            && self.head_tree().is_some_and(lacks)
            && self.bases().iter().any(|tree| lacks(*tree))
    }
}
