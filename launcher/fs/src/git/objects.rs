//! Commits and trees, read from an object store that the agent could write.
//!
//! gix's own store would open whatever it finds by path. Here each file is opened as a regular
//! file first, and each object is checked against its id.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;

use gix::ObjectId;
use gix::bstr::{BString, ByteSlice};
use gix::objs::tree::EntryMode;
use gix::objs::{CommitRefIter, Kind, TagRefIter, TreeRefIter};
use gix::odb::pack;
use gix::zlib::Inflate;

use crate::disk;
use crate::disk::Cursor;
use crate::meta::Meta;

/// Far beyond any real commit or tree.
const SIZE_LIMIT: usize = 64 << 20;
const MAX_NESTED_TAGS: usize = 8;
/// Trees can share subtrees, so a few objects could spell out any number of paths. These are for all comparisons.
const MAX_PATH_BYTES: usize = 256 << 20;
const MAX_COMPARED_NAMES: usize = 200_000_000;

/// A file, a link or a submodule in a tree.
pub type Leaf = (EntryMode, ObjectId);

pub struct Objects<'f> {
    directories: &'f [Vec<u8>],
    hash: gix::hash::Kind,
    packs: OnceCell<Vec<Pack>>,
    /// What is left of those two limits.
    room: [Cell<usize>; 2],
}

struct Pack {
    /// Without its extension.
    path: Vec<u8>,
    index: pack::index::File,
    data: OnceCell<Option<pack::data::File>>,
    is_intact: OnceCell<bool>,
}

pub struct Commit {
    pub tree: ObjectId,
    pub parents: Vec<ObjectId>,
    /// When it was committed, by its own account.
    pub seconds: i64,
}

impl<'f> Objects<'f> {
    pub fn new(directories: &'f [Vec<u8>], hash: gix::hash::Kind) -> Self {
        Self {
            directories,
            hash,
            packs: OnceCell::new(),
            room: [MAX_PATH_BYTES, MAX_COMPARED_NAMES].map(Cell::new),
        }
    }

    /// The commit that `id` is, or that it tags.
    pub fn commit(&self, mut id: ObjectId) -> Option<(ObjectId, Commit)> {
        for _ in 0..MAX_NESTED_TAGS {
            match self.find(id)? {
                (Kind::Tag, data) => id = TagRefIter::from_bytes(&data, self.hash).target_id().ok()?,
                (Kind::Commit, data) => {
                    let mut fields = CommitRefIter::from_bytes(&data, self.hash);
                    let seconds = fields.committer().map_or(0, |committer| committer.seconds());
                    let (tree, parents) = (fields.tree_id().ok()?, fields.parent_ids().collect());
                    return Some((id, Commit { tree, parents, seconds }));
                }
                _ => return None,
            }
        }
        None
    }

    /// What `tree` holds at `path`. The outer `None` says that an object could not be read.
    pub fn entry(&self, tree: ObjectId, path: &[u8]) -> Option<Option<(EntryMode, ObjectId)>> {
        let mut found = (EntryMode::from(gix::objs::tree::EntryKind::Tree), tree);
        for name in path.split_str("/") {
            if !found.0.is_tree() {
                return Some(None);
            }
            let (_, data) = self.find(found.1)?;
            let entries = TreeRefIter::from_bytes(&data, self.hash).entries().ok()?;
            let Some(entry) = entries.iter().find(|entry| entry.filename == name) else { return Some(None) };
            found = (entry.mode, entry.oid.to_owned());
        }
        Some(Some(found))
    }

    /// The entries of a tree. `None` if it cannot be read, or has a name that no checkout could have.
    pub fn tree(&self, id: ObjectId) -> Option<BTreeMap<BString, Leaf>> {
        if id.is_empty_tree() {
            return Some(BTreeMap::new());
        }
        let (_, data) = self.find(id).filter(|(kind, _)| *kind == Kind::Tree)?;
        let listed = TreeRefIter::from_bytes(&data, self.hash).entries().ok()?;
        let is_plain = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/');
        let plain = listed.iter().filter(|entry| is_plain(entry.filename));
        let entries: BTreeMap<_, _> =
            plain.map(|it| (it.filename.into(), (it.mode, it.oid.into()))).collect();
        (entries.len() == listed.len()).then_some(entries)
    }

    /// The paths at which two trees differ, with what each has there.
    pub fn changes(&self, trees: [ObjectId; 2]) -> Option<BTreeMap<BString, [Option<Leaf>; 2]>> {
        let (mut changes, mut pending) = (BTreeMap::new(), vec![(Vec::new(), trees)]);
        let take = |room: &Cell<usize>, amount| room.take().checked_sub(amount).map(|left| room.set(left));
        while let Some((dir, trees)) = pending.pop() {
            let (old, new) = (self.tree(trees[0])?, self.tree(trees[1])?);
            take(&self.room[1], old.len() + new.len())?;
            for name in old.keys().chain(new.keys().filter(|name| !old.contains_key(*name))) {
                let ends = [&old, &new].map(|tree| tree.get(name).copied());
                if ends[0] == ends[1] {
                    continue;
                }
                let path = disk::join(&dir, name);
                take(&self.room[0], path.len() + size_of_val(&ends))?;
                let subtree = |end: Option<Leaf>| end.filter(|(mode, _)| mode.is_tree()).map(|(_, id)| id);
                let subtrees = ends.map(|end| subtree(end).unwrap_or(self.empty_tree()));
                pending.extend((subtrees[0] != subtrees[1]).then(|| (path.clone(), subtrees)));
                let leaves = ends.map(|end| end.filter(|(mode, _)| !mode.is_tree()));
                changes.extend((leaves[0] != leaves[1]).then(|| (path.into(), leaves)));
            }
        }
        Some(changes)
    }

    pub fn empty_tree(&self) -> ObjectId {
        ObjectId::empty_tree(self.hash)
    }

    /// Whether a pack that is undamaged has the object, or a loose file does.
    pub fn holds(&self, id: ObjectId) -> bool {
        self.packs().iter().any(|pack| pack.index.lookup(id).is_some() && pack.is_intact(self.hash))
            || self.find(id).is_some()
    }

    /// Whether it holds all that a pack's index lists.
    pub fn holds_all(&self, index: &[u8]) -> bool {
        pack::index::File::from_data(index, Default::default(), self.hash)
            .is_ok_and(|index| (0..index.num_objects()).all(|at| self.holds(index.oid_at_index(at).into())))
    }

    /// Whether a file with this content is what git makes of a leaf, with either line ending or by way of LFS.
    pub fn is_checkout_of(&self, (mode, id): Leaf, meta: Meta, content: &[u8]) -> bool {
        let is_it = |content: &[u8]| self.id_of(Kind::Blob, content) == Some(id);
        let is_pointed_to = || {
            let mut hasher = gix::hash::hasher(gix::hash::Kind::Sha256);
            hasher.update(content);
            let line = hasher.try_finalize().map(|digest| format!("\noid sha256:{digest}\n"));
            let pointer = self.find(id).filter(|(_, blob)| blob.starts_with(b"version https://git-lfs"));
            pointer.zip(line.ok()).is_some_and(|((_, pointer), line)| pointer.contains_str(line))
        };
        (mode.is_link(), mode.is_executable()) == (!meta.is_file(), meta.is_file() && meta.mode & 0o100 != 0)
            && (is_it(content) || is_it(&content.replace("\r\n", "\n")) || is_pointed_to())
    }

    pub fn id_of(&self, kind: Kind, data: &[u8]) -> Option<ObjectId> {
        gix::objs::compute_hash(self.hash, kind, data).ok()
    }

    pub fn find(&self, id: ObjectId) -> Option<(Kind, Vec<u8>)> {
        let genuine = |(kind, data): &(Kind, Vec<u8>)| self.id_of(*kind, data) == Some(id);
        let loose = self.directories.iter().filter_map(|dir| loose(dir, id)).find(genuine);
        loose.or_else(|| self.packs().iter().filter_map(|pack| pack.find(id, self.hash)).find(genuine))
    }

    fn packs(&self) -> &[Pack] {
        self.packs
            .get_or_init(|| self.directories.iter().filter_map(|dir| self.packs_in(dir)).flatten().collect())
    }

    fn packs_in(&self, objects: &[u8]) -> Option<Vec<Pack>> {
        let dir = disk::join(objects, "pack");
        let names = disk::names(Cursor::default().list(&dir).ok()?.as_fd()).ok()?;
        let packs = names.iter().filter_map(|(name, _)| {
            let path = disk::join(&dir, name.to_bytes().strip_suffix(b".idx")?);
            let index = map(&path, ".idx", |opened| pack::index::File::at(opened, self.hash).ok())?;
            Some(Pack { path, index, data: OnceCell::new(), is_intact: OnceCell::new() })
        });
        Some(packs.collect())
    }
}

/// Lets gix map a file that was opened safely.
fn map<T>(stem: &[u8], extension: &str, map: impl FnOnce(String) -> Option<T>) -> Option<T> {
    let (file, _) = disk::open(&[stem, extension.as_bytes()].concat()).ok()?;
    map(agent_shim_sys::fd_path(&file))
}

fn loose(dir: &[u8], id: ObjectId) -> Option<(Kind, Vec<u8>)> {
    let hex = id.to_string();
    let packed =
        disk::read(&disk::join(dir, format!("{}/{}", &hex[..2], &hex[2..])), SIZE_LIMIT as u64).ok()?;
    let (mut inflate, mut head, mut data) = (Inflate::default(), [0; 64], Vec::new());
    let (_, consumed, written) = inflate.prefix(&packed, &mut head).ok()?;
    let (kind, size, header) = gix::objs::decode::loose_header(&head[..written]).ok()?;
    let size = usize::try_from(size).ok().filter(|size| (written - header..=SIZE_LIMIT).contains(size))?;
    inflate.rest(&packed[consumed..], &head[..written], header, &mut data, size).ok()?;
    Some((kind, data))
}

impl Pack {
    fn data(&self, hash: gix::hash::Kind) -> Option<&pack::data::File> {
        let open =
            |opened| Some(pack::data::File::at(opened, hash).ok()?.with_alloc_limit_bytes(Some(SIZE_LIMIT)));
        self.data.get_or_init(|| map(&self.path, ".pack", open)).as_ref()
    }

    fn is_intact(&self, hash: gix::hash::Kind) -> bool {
        *self.is_intact.get_or_init(|| {
            let (progress, never) = (&mut gix::progress::Discard, &AtomicBool::new(false));
            let checksum = self.data(hash).and_then(|data| data.verify_checksum(progress, never).ok());
            checksum == Some(self.index.pack_checksum())
                && self.index.verify_checksum(progress, never).is_ok()
        })
    }

    fn find(&self, id: ObjectId, hash: gix::hash::Kind) -> Option<(Kind, Vec<u8>)> {
        let (position, file) = (self.index.lookup(id)?, self.data(hash)?);
        let entry_at = |position| file.entry(self.index.pack_offset_at_index(position)).ok();
        // Deltas that name each other as their base would otherwise be followed for ever.
        let links = Cell::new(0..10_000);
        let base = |id: &gix::oid, _: &mut Vec<u8>| {
            let mut left = links.take();
            let entry = left.next().and(self.index.lookup(id)).and_then(entry_at);
            links.set(left);
            Ok(entry.map(pack::data::decode::entry::ResolvedBase::InPack))
        };
        let mut data = Vec::new();
        let entry = entry_at(position)?;
        let found =
            file.decode_entry(entry, &mut data, &mut Inflate::default(), &base, &mut pack::cache::Never);
        Some((found.ok()?.kind, data))
    }
}
