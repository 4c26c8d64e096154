//! What became of git's state during one session.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use agent_shim_fs::git::config;
use agent_shim_fs::{disk, files};
use anyhow::{Context, Result};
use gix::ObjectId;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::keeper::{Keeper, State};
use super::listing::Listings;
use super::moves::{Move, Owner, Part, Proof, moves, net};
use super::owner::{Evidence, attribute, of_new_worktrees};
use super::scan::Care;
use super::view::{MAIN, View, split_area};
use crate::findings::{Ends, GitSummary, RefMove};
use crate::format::{Stored, Tag, Writer};
use crate::node::Hash;
use crate::store::{Area, Store};

const TAG: Tag = b"agent-shim git record 1\n";

/// The session's own repository. Its paths are empty if there is none.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Own {
    pub worktree: Vec<u8>,
    pub common_dir: Vec<u8>,
    pub git_dir: Vec<u8>,
    /// The one that was checked out at launch.
    pub branch: Vec<u8>,
    /// As they were at launch.
    pub object_dirs: Vec<Vec<u8>>,
}

impl Own {
    pub fn area(&self) -> &[u8] {
        disk::beneath(&self.common_dir, &self.git_dir).unwrap_or(MAIN)
    }

    /// The session's own area in a git folder, if it has one there.
    pub(super) fn area_in(&self, folder: &[u8]) -> Option<&[u8]> {
        match disk::beneath(&self.common_dir, folder) {
            Some(b"") => Some(self.area()),
            Some(rest) => (split_area(rest).0 == self.area()).then_some(MAIN),
            None => Some(MAIN),
        }
    }

    pub(super) fn object_dirs_of(&self, folder: &[u8]) -> Vec<Vec<u8>> {
        if folder == self.common_dir { self.object_dirs.clone() } else { vec![disk::join(folder, "objects")] }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct GitRecord {
    session: String,
    pub own: Own,
    pub max_size: u64,
    pub(super) first: State,
    pub(super) last: State,
    /// Oldest first.
    pub moves: Vec<Move>,
    /// What `undo --violations` takes back, as the last sweep found it.
    pub repairs: Vec<Move>,
    pub(super) started: Timestamp,
    pub(super) ended: Option<Timestamp>,
}

impl GitRecord {
    /// Captures the session's own git folder and the `nested` ones, and saves the record.
    pub fn begin(
        store: &mut Store,
        session: &str,
        own: Own,
        nested: Vec<Vec<u8>>,
        max_size: u64,
    ) -> Result<(Self, Keeper)> {
        let folders = [own.common_dir.clone()].into_iter().filter(|dir| !dir.is_empty()).chain(nested);
        let (started, mut keeper) = (Timestamp::now(), Keeper::open(store, folders, max_size));
        let first = keeper.capture(store, Care::Refs)?;
        keeper.save(store);
        let (session, last) = (session.to_owned(), first.clone());
        let record = Self {
            session,
            own,
            max_size,
            first,
            last,
            moves: Vec::new(),
            repairs: Vec::new(),
            started,
            ended: None,
        };
        record.save(store)?;
        Ok((record, keeper))
    }

    /// The keeper that made the first capture, if no later one has found anything else. Otherwise a new one.
    pub fn resume(&self, first: Option<Keeper>, store: &Store) -> Keeper {
        let is_current = |keeper: &Keeper| keeper.state() == self.last;
        first.filter(is_current).map_or_else(|| self.keeper(store), Keeper::resumed)
    }

    pub fn follows(&self, folder: &[u8]) -> bool {
        self.first.folders.iter().any(|(path, _)| path == folder)
    }

    /// Takes in another git folder as if it had been as it is since the launch, and saves the record.
    pub fn adopt(&mut self, store: &mut Store, keeper: &mut Keeper, folder: &[u8]) -> Result<()> {
        keeper.add(folder);
        let root = keeper.capture(store, Care::Quick)?.root(folder);
        [&mut self.first, &mut self.last]
            .into_iter()
            .for_each(|state| state.folders.push((folder.into(), root)));
        Ok(self.save(store)?)
    }

    /// One for the same folders, in a process that does not have the first.
    pub fn keeper(&self, store: &Store) -> Keeper {
        Keeper::open(store, self.first.folders.iter().map(|(path, _)| path.clone()), self.max_size)
    }

    /// Captures the state again, and adds the moves since the last time. Returns whether anything changed.
    pub fn advance(
        &mut self,
        store: &mut Store,
        keeper: &mut Keeper,
        care: Care,
        evidence: Evidence,
    ) -> Result<bool> {
        let now = keeper.capture(store, care)?;
        if now == self.last {
            return Ok(false);
        }
        let evidence = Evidence { was_idle: evidence.was_idle && !now.is_late, ..evidence };
        let found = moves(store, &self.last, &now)
            .and_then(|mut found| attribute(store, self, evidence, &mut found).map(|()| found));
        self.moves.extend(found.context("cannot read git's state")?);
        self.last = now;
        for place in of_new_worktrees(store, self, evidence).context("cannot read git's state")? {
            self.moves[place].owner = Owner::Other;
        }
        Ok(true)
    }

    /// The last [`Self::advance`]. It saves the record and the keeper.
    pub fn finish(&mut self, store: &mut Store, keeper: &mut Keeper, evidence: Evidence) -> Result<()> {
        self.advance(store, keeper, Care::Files, evidence)?;
        self.ended = Some(Timestamp::now());
        keeper.save(store);
        Ok(self.save(store)?)
    }

    /// Whether a branch has moved, and nothing shows who moved it.
    pub fn has_unexplained_move(&self) -> bool {
        self.moves
            .iter()
            .any(|it| it.owner == Owner::Session && it.proof == Proof::Lacking && !it.is_remote())
    }

    /// What the session's git commands could have changed.
    pub(super) fn named(&self, store: &Store) -> Vec<u8> {
        std::fs::read(store.path(Area::GitNames, &self.session)).unwrap_or_default()
    }

    /// The addresses of `origin` and of the branch's own remote, as they were at launch.
    pub fn upstream_urls(&self, store: &Store) -> io::Result<Vec<Vec<u8>>> {
        let launch = View::new(&Listings::new(store), self.first.root(&self.own.common_dir))?;
        let settings = launch.config.as_ref().map(config::entries).unwrap_or_default();
        let value = |key: String| settings.iter().find(|it| it.0 == key).map(|it| it.1.clone());
        let branch = launch.head(self.own.area())?.0.to_string();
        let own = value(format!("branch.{}.remote", branch.trim_start_matches("refs/heads/")));
        let remotes = own.filter(|name| name != "origin").into_iter().chain(["origin".into()]);
        Ok(remotes.filter_map(|name| Some(value(format!("remote.{name}.url"))?.into())).collect())
    }

    /// The commits that those remotes said they have.
    pub(super) fn confirmed(&self, store: &Store) -> Vec<ObjectId> {
        let answers =
            std::fs::read_to_string(store.path(Area::GitRemotes, &self.session)).unwrap_or_default();
        answers.lines().filter_map(|line| line.split('\t').next()?.parse().ok()).collect()
    }

    pub fn save_with(&self, store: &Store, repairs: Vec<Move>) -> io::Result<()> {
        let is_same = repairs.is_empty() && self.repairs.is_empty();
        if is_same { Ok(()) } else { Self { repairs, ..self.clone() }.save(store) }
    }

    pub fn summary(&self, store: &Store) -> io::Result<GitSummary> {
        let (listings, own) = (Listings::new(store), &self.own);
        let head = |state: &State| {
            let (_, id) = View::new(&listings, state.root(&own.common_dir))?.head(own.area())?;
            io::Result::Ok(id.map(|id| id.to_string()))
        };
        let (before, after) = (head(&self.first)?, head(&self.last)?);
        let head = (!own.common_dir.is_empty()).then_some(Ends { before, after });
        Ok(GitSummary { head, refs: self.refs_among(&self.moves) })
    }

    pub fn refs_among(&self, moves: &[Move]) -> Vec<RefMove> {
        let refs = net(moves.iter().filter(|it| it.folder == self.own.common_dir).cloned()).into_iter();
        let refs = refs.filter_map(|it| {
            let name = match &it.part {
                Part::Setting(key) => format!("config:{key}"),
                _ => it.ref_name(self.own.area())?.to_string(),
            };
            let foreign = it.owner != Owner::Session || it.proof == Proof::Contrary;
            Some(RefMove { name, before: it.before, after: it.after, foreign })
        });
        refs.collect()
    }

    /// Whether the session has had this branch checked out, in a worktree that git no longer knows.
    pub(super) fn has_left(&self, branch: &[u8]) -> bool {
        self.ended.is_some() && self.own.branch == branch && !disk::as_path(&self.own.git_dir).exists()
    }

    /// Whether this session brought the same part to the same place.
    pub(super) fn owns_up_to(&self, other: &Move) -> bool {
        let is_same =
            |it: &&Move| (&it.folder, &it.area, &it.part) == (&other.folder, &other.area, &other.part);
        let is_ours = |it: &Move| it.is_own_work && it.after == other.after;
        self.moves.iter().filter(is_same).any(is_ours)
    }

    /// The sessions in other worktrees of the same repository that have not ended, or did after this one began.
    pub(super) fn peers(&self, store: &Store) -> Vec<Self> {
        let all =
            files::entries(&Area::GitRecords.path(&store.state)).filter_map(|it| Self::read(&it.path()).ok());
        let is_peer = |other: &Self| {
            other.own.common_dir == self.own.common_dir
                && other.own.git_dir != self.own.git_dir
                && other.ended.is_none_or(|ended| ended > self.started)
        };
        all.filter(is_peer).collect()
    }

    pub fn save(&self, store: &Store) -> io::Result<()> {
        let path = store.path(Area::GitRecords, &self.session);
        store.replace(&path, |file| Writer::begin(file, TAG)?.append(self, &mut Vec::new()))
    }

    /// `None` for a session that had no repository, or that an earlier version ran.
    pub fn load(store: &Store, session: &str) -> Result<Option<Self>> {
        let path = store.path(Area::GitRecords, session);
        let record = path.exists().then(|| Self::read(&path)).transpose();
        record.with_context(|| format!("cannot read {}", path.display()))
    }

    fn read(path: &Path) -> Result<Self> {
        Stored::open(&[TAG], path)?.first()
    }

    /// Adds the contents that pruning must spare for a session, with their sizes.
    pub fn add_needs(store: &Store, session: &str, needs: &mut HashMap<Hash, u64>) -> Result<()> {
        let Some(record) = Self::load(store, session)? else { return Ok(()) };
        if store.path(Area::Snapshots, session).exists() {
            [&record.first, &record.last].iter().try_for_each(|state| state.add_needs(store, needs))?;
        }
        Ok(Move::add_needs(&[record.moves, record.repairs].concat(), store, needs)?)
    }
}
