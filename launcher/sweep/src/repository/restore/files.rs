//! Putting back files of a git folder as they were: objects, the index, and all of one that was deleted.

use std::collections::BTreeMap;
use std::io;
use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use agent_shim_fs::disk;
use agent_shim_fs::git::objects::Objects;
use agent_shim_fs::git::refs::parse_id;
use gix::bstr::ByteSlice;
use rustix::fs::Mode;

use super::Site;
use super::lock::{Lock, make_dir, remove_empty_dirs};
use crate::repository::listing::{Content, Entry};
use crate::repository::view::{MAIN, View, split_area};
use crate::store;

const NOT_KEPT: &str = "it was not kept; raise undo.max_size to keep all of git's history";

impl Site<'_> {
    /// Makes the file at `path` in the git folder what `wanted` is.
    pub fn put(&self, path: &[u8], wanted: Option<&Entry>) -> io::Result<()> {
        self.put_with(path, wanted, |_| Ok(()))
    }

    fn put_with(
        &self,
        path: &[u8],
        wanted: Option<&Entry>,
        prepare: impl FnOnce(&Lock) -> io::Result<()>,
    ) -> io::Result<()> {
        let is_lost = |entry: &Entry| matches!(entry.content, Content::Unkept { .. } | Content::Unread);
        if wanted.is_some_and(is_lost) {
            return Err(io::Error::other(NOT_KEPT));
        }
        if self.is_dry {
            return Ok(());
        }
        let full = disk::join(self.folder, path);
        let mut lock = Lock::take(&full)?;
        let Some(wanted) = wanted else {
            lock.remove()?;
            remove_empty_dirs(&full, self.folder);
            return Ok(());
        };
        match &wanted.content {
            Content::Inline(content) => lock.file.write_all(content)?,
            Content::Kept { hash, .. } => {
                let kept = self.now.listings.store.checked(hash)?;
                store::copy(kept.get_ref(), kept.limit(), &lock.file)?;
            }
            Content::Link(target) => {
                lock.remove()?;
                let (dir, name) = disk::parent_of(&full)?;
                return Ok(rustix::fs::symlinkat(&target[..], dir, name)?);
            }
            _ => return Err(io::Error::other(NOT_KEPT)),
        }
        rustix::fs::fchmod(&lock.file, Mode::from_raw_mode(wanted.permissions & 0o777))?;
        prepare(&lock)?;
        lock.commit()
    }

    /// Brings back the files of `to` that hold an object which the repository has no longer. Returns if any did.
    pub fn put_objects(&self, to: &View) -> io::Result<bool> {
        let dirs = [disk::join(self.folder, "objects")];
        let objects = Objects::new(&dirs, to.hash);
        let gone = to.listings.differences([to.root, self.now.root], b"objects")?;
        let (mut packs, mut is_any, mut failure) = (BTreeMap::new(), false, None);
        // An index is put back after its pack, since git looks for packs by their indexes.
        for (path, [wanted, found]) in gone.iter().rev().filter(|(_, [wanted, _])| wanted.is_some()) {
            let is_held = match path.strip_prefix(b"objects/pack/").and_then(|name| name.rsplit_once_str("."))
            {
                Some((stem, _)) => *packs.entry(stem).or_insert_with(|| {
                    let index = to.read(b"objects/pack", [stem, b".idx"].concat());
                    index.is_ok_and(|index| index.is_none_or(|index| objects.holds_all(&index)))
                }),
                None => parse_id(&path["objects/".len()..].replace("/", ""), to.hash)
                    .is_none_or(|id| objects.holds(id)),
            };
            // Git would trip over a damaged file even if it has the objects elsewhere.
            let is_kept =
                |end: &Option<Entry>| matches!(end, Some(Entry { content: Content::Kept { .. }, .. }));
            let content = |end: &Option<Entry>| end.as_ref().map(|entry| entry.content.clone());
            let is_damaged = is_kept(wanted) && is_kept(found) && content(wanted) != content(found);
            if !is_held || is_damaged && !path.starts_with(b"objects/info/") {
                is_any = true;
                failure = self.put(path, wanted.as_ref()).err().or(failure);
            }
        }
        failure.map_or(Ok(is_any), Err)
    }

    pub fn put_index(&self, area: &[u8], to: &View) -> io::Result<()> {
        for entry in to.listings.get(to.listings.dir(to.root, area)?)?.iter() {
            if entry.name.starts_with(b"sharedindex.")
                && self.now.find(area, &entry.name)?.as_ref() != Some(entry)
            {
                self.put(&disk::join(area, &entry.name), Some(entry))?;
            }
        }
        // Git believes an entry's size and time only if the index is newer, and that must stay as it was.
        let newest = to.staged(area)?.iter().flatten().map(|entry| entry.modified()).max().unwrap_or(0);
        let expected = self.now.read(area, "index")?;
        self.put_with(&disk::join(area, "index"), to.find(area, "index")?.as_ref(), |lock| {
            if lock.read() != expected {
                return Err(io::Error::other(super::CHANGED_MEANWHILE));
            }
            lock.file.set_modified(UNIX_EPOCH + Duration::from_secs(newest.max(1).into()))
        })
    }

    /// Makes an area what it is in `to`, as far as nobody has changed it since `from`.
    pub fn put_folder(&self, area: &[u8], [to, from]: [&View; 2]) -> io::Result<()> {
        let (listings, is_removal) = (&to.listings, !to.is_sound(area)?);
        let mut files: Vec<_> = listings.differences([to.root, from.root], area)?.into_iter().collect();
        files.retain(|(path, [wanted, _])| {
            split_area(path).0 == area && (is_removal || wanted.is_some() || path == "packed-refs")
        });
        if is_removal
            && files.iter().flat_map(|(_, [_, it])| it).any(|it| matches!(it.content, Content::Unkept { .. }))
        {
            return Err(io::Error::other(NOT_KEPT));
        }
        // Git finds the folder by its HEAD, and an undo that was killed is taken up again by that too.
        files.sort_by_key(|(path, _)| (split_area(path).1 == b"HEAD") != is_removal);
        let mut failure = None;
        if !is_removal && !self.is_dry {
            self.make_dirs(to, area)?;
        }
        for (path, [wanted, expected]) in files {
            let found = self.now.find(MAIN, &path)?;
            let put = match split_area(&path).1 {
                _ if found == wanted || !is_removal && found.is_some() && found != expected => continue,
                b"index" if wanted.is_some() => self.put_index(area, to),
                _ => self.put(&path, wanted.as_ref()),
            };
            failure = put.err().or(failure);
        }
        failure.map_or(Ok(()), Err)
    }

    /// Git needs some that are empty.
    fn make_dirs(&self, to: &View, path: &[u8]) -> io::Result<()> {
        let full = disk::join(self.folder, path);
        make_dir(full.strip_suffix(b"/").unwrap_or(&full))?;
        let hash = to.listings.dir(to.root, path)?;
        let is_linked = |entry: &Entry| path == MAIN && entry.name == b"worktrees";
        for entry in to.listings.get(hash)?.iter().filter(|it| it.dir().is_some() && !is_linked(it)) {
            self.make_dirs(to, &disk::join(path, &entry.name))?;
        }
        Ok(())
    }
}
