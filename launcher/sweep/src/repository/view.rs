//! A captured git folder, read as git would read it.
//!
//! An *area* is where one worktree has its HEAD and its index: the git folder itself, whose path here is empty, or
//! `worktrees/NAME` in it.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::rc::Rc;

use agent_shim_fs::disk;
use agent_shim_fs::git::index::Staged;
use agent_shim_fs::git::refs::{LogEntry, Refs, Target};
use agent_shim_fs::git::reftable::Stack;
use agent_shim_fs::git::{config, refs, reftable};
use gix::ObjectId;
use gix::bstr::BString;

use super::listing::{Content, EMPTY, Entry, Listings};
use crate::node::Hash;

pub const MAIN: &[u8] = b"";
pub const STASH: &[u8] = b"refs/stash";

pub struct View<'l> {
    pub listings: Listings<'l>,
    pub root: Hash,
    pub hash: gix::hash::Kind,
    pub uses_reftable: bool,
    pub config: Option<gix::config::File>,
    /// By area, and `None` if damaged. In the `files` backend they hold no logs.
    stacks: RefCell<HashMap<Vec<u8>, Option<Rc<Stack>>>>,
    packed: OnceCell<Vec<u8>>,
}

impl<'l> View<'l> {
    pub fn new(listings: &Listings<'l>, root: Hash) -> io::Result<Self> {
        let text = listings.find(root, b"config")?.map(|entry| listings.content(&entry)).transpose()?;
        let config = text.flatten().and_then(|text| config::parse(&text));
        let uses_reftable = match &config {
            Some(config) => config::uses_reftable(Some(config)),
            None => listings.dir(root, b"reftable")? != EMPTY,
        };
        let hash = config::object_hash(config.as_ref());
        let (stacks, packed) = Default::default();
        Ok(Self { listings: listings.clone(), root, hash, uses_reftable, config, stacks, packed })
    }

    /// Another capture, read in the same formats.
    pub fn with_root(&self, root: Hash) -> Self {
        let (config, stacks, packed) = Default::default();
        Self { listings: self.listings.clone(), root, config, stacks, packed, ..*self }
    }

    pub fn find(&self, area: &[u8], path: impl AsRef<[u8]>) -> io::Result<Option<Entry>> {
        self.listings.find(self.root, &disk::join(area, path))
    }

    pub fn read(&self, area: &[u8], path: impl AsRef<[u8]>) -> io::Result<Option<Vec<u8>>> {
        self.find(area, path)?.map_or(Ok(None), |entry| self.listings.content(&entry))
    }

    /// Whether git would find a worktree's state there.
    pub fn has(&self, area: &[u8]) -> io::Result<bool> {
        let is_dir = |name| Ok::<_, io::Error>(self.find(area, name)?.is_some_and(|it| it.dir().is_some()));
        let has_tables =
            !self.uses_reftable || self.find(area, disk::join(b"reftable", reftable::LIST))?.is_some();
        let has_rest = match area {
            MAIN => is_dir("refs")? && is_dir("objects")?,
            // `git worktree add` begins with a HEAD that leads nowhere.
            _ => self.target(area, b"HEAD")?.is_some_and(|head| head != Target::Id(self.hash.null())),
        };
        Ok(self.find(area, "HEAD")?.is_some() && has_tables && has_rest)
    }

    pub fn areas(&self) -> io::Result<BTreeSet<Vec<u8>>> {
        let linked = self.listings.get(self.listings.dir(self.root, b"worktrees")?)?;
        Ok(linked.iter().map(|entry| disk::join(b"worktrees", &entry.name)).chain([MAIN.to_vec()]).collect())
    }

    /// The refs that are stored in an area. Those that all worktrees share are in the main one.
    pub fn stack(&self, area: &[u8]) -> io::Result<Rc<Stack>> {
        Ok(self.stack_if_sound(area)?.unwrap_or_default())
    }

    /// Whether git would find the area, and could read its refs.
    pub fn is_sound(&self, area: &[u8]) -> io::Result<bool> {
        Ok(self.has(area)? && self.stack_if_sound(area)?.is_some())
    }

    fn stack_if_sound(&self, area: &[u8]) -> io::Result<Option<Rc<Stack>>> {
        if let Some(known) = self.stacks.borrow().get(area) {
            return Ok(known.clone());
        }
        let mut stack = match self.uses_reftable {
            true => Stack::read(self.hash, |name| self.read(area, disk::join(b"reftable", name)).ok()?),
            false => self.refs_in_files(area)?.map(Stack::from),
        };
        let counts = |name: &BString| {
            name != "ORIG_HEAD" && name != "AUTO_MERGE" && (area == MAIN || refs::is_per_worktree(name))
        };
        stack.iter_mut().for_each(|stack| stack.refs.retain(|name, _| counts(name)));
        Ok(self.stacks.borrow_mut().entry(area.to_vec()).or_insert(stack.map(Rc::new)).clone())
    }

    fn refs_in_files(&self, area: &[u8]) -> io::Result<Option<Refs>> {
        let packed = match self.find(area, "packed-refs")?.filter(|_| area == MAIN) {
            Some(entry) => {
                self.listings.content(&entry)?.and_then(|text| refs::parse_packed(&text, self.hash))
            }
            None => Some(Refs::new()),
        };
        let Some(mut all) = packed else { return Ok(None) };
        let loose = self.listings.differences([self.root, EMPTY], &disk::join(area, "refs"))?;
        let head = (disk::join(area, "HEAD").into(), [self.find(area, "HEAD")?, None]);
        for (path, [entry, _]) in loose.into_iter().chain([head]) {
            let name = if area == MAIN { path } else { path[area.len() + 1..].into() };
            let Some(entry) = entry.filter(|_| refs::is_valid_name(&name)) else { continue };
            all.insert(name, self.loose(&entry)?);
        }
        Ok(Some(all))
    }

    fn loose(&self, entry: &Entry) -> io::Result<Target> {
        Ok(self.listings.content(entry)?.map_or(Target::Damaged, |text| Target::parse(&text, self.hash)))
    }

    /// The ref of this name as the worktree of `area` sees it.
    pub fn target(&self, area: &[u8], name: &[u8]) -> io::Result<Option<Target>> {
        let area = if refs::is_per_worktree(name) { area } else { MAIN };
        if self.uses_reftable || self.stacks.borrow().contains_key(area) {
            return Ok(self.stack(area)?.refs.get(name).cloned());
        }
        // One ref is found without reading all of them, which can be very many.
        if name != b"HEAD" && !(name.starts_with(b"refs/") && refs::is_valid_name(name)) {
            return Ok(None);
        }
        if let Some(entry) = self.find(area, name)?.filter(|entry| entry.dir().is_none()) {
            return self.loose(&entry).map(Some);
        }
        if self.packed.get().is_none() {
            let _ = self.packed.set(self.read(MAIN, "packed-refs")?.unwrap_or_default());
        }
        Ok(self
            .packed
            .get()
            .filter(|_| area == MAIN)
            .and_then(|text| refs::find_packed(text, name, self.hash)))
    }

    /// The ref that a name leads to, and that one's id.
    pub fn follow(&self, area: &[u8], name: &[u8]) -> io::Result<(BString, Option<ObjectId>)> {
        let mut failure = None;
        let found =
            refs::follow(name, |name| self.target(area, name).map_err(|it| failure = Some(it)).ok()?);
        failure.map_or(Ok(found), Err)
    }

    /// The branch that is checked out, or `HEAD`, and its commit.
    pub fn head(&self, area: &[u8]) -> io::Result<(BString, Option<ObjectId>)> {
        self.follow(area, b"HEAD")
    }

    pub fn log(&self, area: &[u8], name: &[u8]) -> io::Result<Vec<LogEntry>> {
        if self.uses_reftable {
            return Ok(self.stack(area)?.log(name));
        }
        Ok(LogEntry::parse_all(&self.read(area, disk::join(b"logs", name))?.unwrap_or_default(), self.hash))
    }

    /// Oldest first. `git stash list` shows the log, and nothing if the ref is gone.
    pub fn stashes(&self) -> io::Result<Vec<LogEntry>> {
        self.target(MAIN, STASH)?.map_or(Ok(Vec::new()), |_| self.log(MAIN, STASH))
    }

    /// `None` if the index is damaged.
    pub fn staged(&self, area: &[u8]) -> io::Result<Option<Vec<Staged>>> {
        let Some(entry) = self.find(area, "index")? else { return Ok(Some(Vec::new())) };
        let beside = |name: &[u8]| self.read(area, name).ok()?;
        Ok(self.listings.content(&entry)?.and_then(|data| Staged::parse_all(&data, self.hash, beside)))
    }

    /// The values of each key that names no program.
    pub fn harmless_settings(&self) -> BTreeMap<String, Vec<BString>> {
        let Some(file) = &self.config else { return BTreeMap::new() };
        let mut all = BTreeMap::<_, Vec<_>>::new();
        config::entries(file).into_iter().for_each(|(key, value)| all.entry(key).or_default().push(value));
        all.retain(|key, values| values.iter().all(|value| config::is_harmless(key, value)));
        // These say how the other files are to be read, so they cannot go back alone.
        all.retain(|key, _| !key.starts_with("extensions.") && key != "core.repositoryformatversion");
        all
    }

    /// Sums up what is staged. `git status` rewrites the index without changing that.
    pub fn index_digest(&self, area: &[u8]) -> io::Result<Option<String>> {
        Ok(self.staged(area)?.map(|staged| {
            let mut all = Vec::new();
            for Staged { path, stage, mode, id, flags, .. } in &staged {
                all.extend(
                    [path, &[0, *stage][..], &mode.to_le_bytes(), id.as_slice(), flags].into_iter().flatten(),
                );
            }
            blake3::hash(&all).to_string()
        }))
    }
}

/// Tells one content of a file from another.
pub fn file_digest(entry: &Entry) -> String {
    match &entry.content {
        Content::Inline(content) | Content::Link(content) => blake3::hash(content).to_string(),
        Content::Kept { hash, .. } => blake3::Hash::from_bytes(*hash).to_string(),
        other => format!("{other:?}"),
    }
}

/// An address can hold a password, so a move does not.
pub fn values_digest(values: &[BString]) -> String {
    blake3::hash(&gix::bstr::join("\0", values)).to_string()
}

/// The area that a path in a git folder belongs to, and the rest of the path.
pub fn split_area(path: &[u8]) -> (&[u8], &[u8]) {
    let name = path.strip_prefix(b"worktrees/").and_then(|rest| rest.iter().position(|byte| *byte == b'/'));
    name.map(|length| path.split_at("worktrees/".len() + length))
        .map_or((MAIN, path), |it| (it.0, &it.1[1..]))
}
