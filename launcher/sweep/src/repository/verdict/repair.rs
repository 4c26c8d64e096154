//! The same commits and the same index, less the changes that broke a rule.
//!
//! They are laid into the store as one more state of the git folder, so that undo can go there as to any other.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::io::Write;

use agent_shim_fs::disk;
use agent_shim_fs::git::index::Staged;
use agent_shim_fs::git::objects::Leaf;
use gix::ObjectId;
use gix::bstr::{BStr, BString, ByteSlice};
use gix::objs::tree::{Entry, EntryKind};
use gix::objs::{CommitRef, Tree, WriteTo};
use gix::zlib::Compression;
use gix::zlib::stream::deflate;

use super::{Additions, Offence};
use crate::repository::moves::{Move, Owner, Part, Proof};
use crate::repository::view::{MAIN, View};

const MAX_DEPTH: usize = 256;

/// What some paths are to hold instead.
type Edits = BTreeMap<BString, Option<Leaf>>;

struct Rewrite<'r> {
    additions: &'r Additions<'r>,
    /// By their paths in the git folder.
    files: BTreeMap<Vec<u8>, Vec<u8>>,
    /// For each commit that has changed, the one that takes its place, and how that differs.
    replaced: HashMap<ObjectId, (ObjectId, Edits)>,
}

impl Additions<'_> {
    /// `staged` are the paths that break a rule in the index.
    pub(super) fn repairs(
        &self,
        tips: &BTreeMap<BString, ObjectId>,
        offences: &[Offence],
        staged: &[&BStr],
    ) -> io::Result<Vec<Move>> {
        let ([launch, now], area) = (&self.views, self.area());
        let mut rewrite = Rewrite { additions: self, files: BTreeMap::new(), replaced: HashMap::new() };
        let (mut refs, (branch, mut head)) = (Vec::new(), now.head(area)?);
        let mut paths: BTreeSet<BString> = staged.iter().copied().map(Into::into).collect();
        let mut edits = Edits::new();
        for (name, tip) in tips {
            // A branch that cannot be written anew goes back to where it began.
            let start = launch.follow(area, name)?.1.and_then(|id| self.before_rejected(id));
            let repaired = rewrite.branch(*tip, offences).or(start);
            if *name == branch {
                match rewrite.replaced.get(tip) {
                    Some((_, changed)) => edits = changed.clone(),
                    None => {
                        paths.extend(self.between(repaired, head).unwrap_or_default().into_keys());
                        head = repaired;
                    }
                }
            }
            let found = now.target(area, name)?.map(|target| target.to_string());
            refs.extend((repaired != Some(*tip)).then(|| (name, [repaired.map(|id| id.to_string()), found])));
        }
        for path in paths {
            let committed = self.leaf(head, &path).flatten();
            edits.entry(path).or_insert(committed);
        }
        if let Some(index) = self.index_with(&edits)? {
            rewrite.files.insert(disk::join(area, "index"), index);
        }
        let root = now.listings.with_files(now.root, rewrite.files)?;
        let repair = |area: &[u8], part, [before, after]: [Option<String>; 2]| Move {
            folder: self.record.own.common_dir.clone(),
            area: area.to_vec(),
            part,
            before,
            after,
            owner: Owner::Session,
            violation: true,
            is_own_work: true,
            proof: Proof::Shown,
            roots: [root, now.root],
        };
        let digests = [View::new(&now.listings, root)?.index_digest(area)?, now.index_digest(area)?];
        let refs = refs.into_iter().map(|(name, ends)| {
            repair(if name == "HEAD" { area } else { MAIN }, Part::Ref(name.to_vec()), ends)
        });
        Ok(refs.chain([repair(area, Part::Index, digests)]).filter(|it| it.before != it.after).collect())
    }

    /// What was staged at launch at those paths is staged again, and what a sparse checkout left out stays out.
    fn index_with(&self, edits: &Edits) -> io::Result<Option<Vec<u8>>> {
        let Some(mut entries) = self.entries(&self.views[1])?.filter(|_| !edits.is_empty()) else {
            return Ok(None);
        };
        let (first, head) =
            (self.entries(&self.views[0])?.unwrap_or_default(), self.views[0].head(self.area())?.1);
        let first: HashMap<_, _> = first.iter().map(|entry| (&entry.path, entry)).collect();
        entries.retain(|entry| !edits.contains_key(&entry.path));
        for (path, leaf) in edits {
            let (was, flags) = first.get(path).map_or((None, [0; 2]), |entry| (entry.leaf(), entry.flags));
            let leaf = if self.leaf(head, path) == Some(was) { *leaf } else { was };
            entries.extend(leaf.map(|leaf| Staged { flags, ..Staged::of(path.clone(), leaf) }));
        }
        entries.sort_unstable();
        Ok(Staged::write_all(&entries, self.views[1].hash))
    }
}

impl Rewrite<'_> {
    /// `None` if a merge broke a rule, or someone else has built on a commit that did.
    fn branch(&mut self, tip: ObjectId, offences: &[Offence]) -> Option<ObjectId> {
        let mut by_commit = HashMap::<_, BTreeSet<_>>::new();
        offences.iter().for_each(|it| _ = by_commit.entry(it.commit).or_default().insert(&it.path));
        for (id, is_own) in self.additions.gained(&[tip]) {
            let parents = self.additions.graph.commit(id)?.parents.clone();
            let broken = by_commit.remove(&id).unwrap_or_default();
            let inherited = parents.iter().filter_map(|parent| self.replaced.get(parent));
            let paths: BTreeSet<_> =
                inherited.flat_map(|(_, edits)| edits.keys()).chain(broken.clone()).collect();
            if self.replaced.contains_key(&id)
                || paths.is_empty() && parents.iter().all(|it| self.new_id(*it) == *it)
            {
                continue;
            }
            (is_own && (parents.len() < 2 || broken.is_empty()) && !broken.contains(&BString::from(".")))
                .then_some(())?;
            let mut edits = Edits::new();
            for path in paths {
                let found = self.additions.leaf(Some(id), path)?;
                let has_it = |parent: &&ObjectId| self.additions.leaf(Some(**parent), path) == Some(found);
                let wanted = match parents.iter().find(has_it) {
                    _ if broken.contains(path) => self.leaf(parents.first().copied(), path)?,
                    Some(source) => self.leaf(Some(*source), path)?,
                    None => found,
                };
                edits.extend((wanted != found).then(|| (path.clone(), wanted)));
            }
            let new = self.commit(id, &parents, &edits, &broken)?;
            self.replaced.insert(id, (new, edits));
        }
        Some(self.new_id(tip))
    }

    fn new_id(&self, id: ObjectId) -> ObjectId {
        self.replaced.get(&id).map_or(id, |(new, _)| *new)
    }

    /// What the commit that takes the place of `id` has at `path`.
    fn leaf(&self, id: Option<ObjectId>, path: &[u8]) -> Option<Option<Leaf>> {
        let edit = id.and_then(|id| self.replaced.get(&id)?.1.get(path));
        edit.copied().or_else(|| self.additions.leaf(id, path))
    }

    fn commit(
        &mut self,
        id: ObjectId,
        parents: &[ObjectId],
        edits: &Edits,
        broken: &BTreeSet<&BString>,
    ) -> Option<ObjectId> {
        let additions = self.additions;
        if let [parent] = parents
            && !broken.is_empty()
            && additions.between(Some(*parent), Some(id))?.keys().all(|path| broken.contains(path))
        {
            return Some(self.new_id(*parent));
        }
        let (_, data) = additions.objects().find(id)?;
        let mut commit = CommitRef::from_bytes(&data, id.kind()).ok()?.into_owned().ok()?;
        let edits: Vec<_> = edits.iter().map(|(path, leaf)| (&path[..], *leaf)).collect();
        commit.tree = self.tree(commit.tree, &edits, MAX_DEPTH)?;
        commit.parents = parents.iter().map(|parent| self.new_id(*parent)).collect();
        commit.extra_headers.retain(|(name, _)| !name.starts_with(b"gpgsig"));
        self.write(&commit)
    }

    fn tree(&mut self, id: ObjectId, edits: &[(&[u8], Option<Leaf>)], depth: usize) -> Option<ObjectId> {
        let objects = self.additions.objects();
        let (mut entries, mut deeper) = (objects.tree(id)?, BTreeMap::<_, Vec<_>>::new());
        for (path, leaf) in edits {
            match (path.split_once_str("/"), leaf) {
                (Some((dir, rest)), _) => deeper.entry(dir).or_default().push((rest, *leaf)),
                (None, Some(leaf)) => _ = entries.insert((*path).into(), *leaf),
                (None, None) => entries.retain(|name, (mode, _)| name != path || mode.is_tree()),
            }
        }
        for (dir, edits) in deeper {
            let old = entries.get(dir).filter(|(mode, _)| mode.is_tree()).map(|(_, id)| *id);
            let new = self.tree(old.unwrap_or(objects.empty_tree()), &edits, depth.checked_sub(1)?)?;
            if !new.is_empty_tree() {
                entries.insert(dir.into(), (EntryKind::Tree.into(), new));
            } else if old.is_some() {
                entries.remove(dir);
            }
        }
        let mut entries: Vec<_> =
            entries.into_iter().map(|(filename, (mode, oid))| Entry { mode, filename, oid }).collect();
        entries.sort();
        self.write(&Tree { entries })
    }

    fn write(&mut self, object: &impl WriteTo) -> Option<ObjectId> {
        let (mut data, mut loose) = (Vec::new(), deflate::Write::new(Vec::new(), Compression::DEFAULT));
        object.write_to(&mut data).ok()?;
        let id = self.additions.objects().id_of(object.kind(), &data)?;
        if self.additions.objects().find(id).is_none() {
            loose
                .write_all(&[&object.loose_header()[..], &data].concat())
                .and_then(|()| loose.flush())
                .ok()?;
            let hex = id.to_string();
            self.files.insert(format!("objects/{}/{}", &hex[..2], &hex[2..]).into(), loose.into_inner());
        }
        Some(id)
    }
}
