//! The commits that a sweep has rejected. Left alone, the next session would count them as other people's.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use agent_shim_fs::files;
use agent_shim_fs::git::graph::Graph;
use agent_shim_fs::git::history::History;
use gix::ObjectId;

use crate::store::{self, Area};

/// A folder with a file for each commit, which is empty unless a session put that commit on the main branch.
pub struct Rejected(PathBuf);

impl Rejected {
    pub fn of(state: &Path, common_dir: &[u8]) -> Self {
        Self(Area::GitRejected.path(state).join(blake3::hash(common_dir).to_hex().as_str()))
    }

    fn all(&self) -> impl Iterator<Item = (ObjectId, PathBuf)> {
        files::entries(&self.0).filter_map(|it| Some((it.file_name().to_str()?.parse().ok()?, it.path())))
    }

    /// Forgets those that the operator has taken into `main`, and returns the rest.
    pub(super) fn standing(&self, graph: &Graph, main: Option<ObjectId>) -> Vec<ObjectId> {
        let is_taken = |(id, path): &(ObjectId, PathBuf)| {
            path.metadata().is_ok_and(|it| it.len() == 0) && graph.is_within(*id, main.as_slice())
        };
        let (taken, rest): (Vec<_>, Vec<_>) =
            self.all().filter(|(id, _)| graph.commit(*id).is_some()).partition(is_taken);
        taken.iter().for_each(|(_, path)| _ = fs::remove_file(path));
        rest.into_iter().map(|(id, _)| id).collect()
    }

    pub(super) fn add(&self, id: ObjectId, is_on_main: bool) -> io::Result<()> {
        let mut file =
            store::create(&self.0.join(id.to_string()), fs::OpenOptions::new().create(true).append(true))?;
        file.write_all(if is_on_main { b"on main\n" } else { b"" })
    }

    /// Forgets those that a worktree's HEAD holds, and returns them.
    pub fn accept(state: &Path, history: &History) -> io::Result<Vec<ObjectId>> {
        let (graph, head) =
            (Graph::new(history.objects()), history.head.as_ref().and_then(|it| it.parse().ok()));
        let rejected = Self::of(state, &history.common_dir);
        let held = rejected.all().filter(|(id, _)| graph.is_within(*id, head.as_slice()));
        held.map(|(id, path)| fs::remove_file(path).map(|()| id)).collect()
    }
}
