//! Paths that the session cannot change for as long as their seal is in place.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use agent_shim_fs::disk;
use agent_shim_policy::Lift;
use serde::{Deserialize, Serialize};

/// How long an editor takes from making a small file to its last write.
const SAVING: Duration = Duration::from_millis(50);

/// An inode's number is soon used again, so its time of birth counts too.
type Identity = (u64, SystemTime);

#[derive(Clone, Serialize, Deserialize)]
pub struct Seal {
    path: Vec<u8>,
    /// The kernel drops a seal when its file is replaced from outside. `None` if the seal is on a folder above.
    on: Option<Identity>,
    /// Set for a secret, to that of its folder.
    within: Option<Identity>,
}

impl Seal {
    /// A mount on this very path. A file with another name can be written by that one.
    pub fn on(path: &Path) -> Option<Self> {
        let found = path.symlink_metadata().ok().filter(|found| !has_other_names(found))?;
        Some(Self { path: disk::bytes(path).to_vec(), on: Some(identity(&found)?), within: None })
    }

    /// Only someone outside can put another file in a seal's place, as editors do. The session could replace that in
    /// turn until it is sealed, but a secret is never merged, so a mere chance is no reason for an alarm.
    pub fn on_secret(path: &Path) -> Option<Self> {
        Some(Self { within: identity_of_folder(path), ..Self::on(path)? })
    }

    pub fn path(&self) -> &Path {
        disk::as_path(&self.path)
    }

    pub fn is_own_mount(&self) -> bool {
        self.on.is_some()
    }

    /// A path in the part of the file system that is read-only throughout.
    pub fn above(path: &Path) -> Self {
        Self { path: disk::bytes(path).to_vec(), on: None, within: None }
    }
}

fn identity(found: &Metadata) -> Option<Identity> {
    Some((found.ino(), found.created().ok()?))
}

/// That of the folder which holds this regular file.
fn identity_of_folder(file: &Path) -> Option<Identity> {
    file.symlink_metadata().ok().filter(Metadata::is_file)?;
    identity(&file.parent()?.symlink_metadata().ok()?)
}

/// Nothing has been written to it since it was made.
fn is_as_saved(file: &Metadata) -> bool {
    let times = file.created().ok().zip(file.modified().ok());
    times.is_some_and(|(made, written)| (made..made + SAVING).contains(&written))
}

fn has_other_names(found: &Metadata) -> bool {
    found.is_file() && found.nlink() > 1
}

pub struct Seals {
    by_path: HashMap<Vec<u8>, Seal>,
    /// The length of the longest path, which bounds the work for a deep one.
    longest: usize,
}

impl Seals {
    pub fn new(seals: Vec<Seal>) -> Self {
        let longest = seals.iter().map(|seal| seal.path.len()).max().unwrap_or(0);
        Self { longest, by_path: seals.into_iter().map(|seal| (seal.path.clone(), seal)).collect() }
    }

    /// A grant took these away.
    pub fn forget(&mut self, lifts: &[Lift]) {
        self.by_path.retain(|path, _| {
            !lifts.iter().any(|lift| lift.guard.is_none() && disk::as_path(path).starts_with(&lift.path))
        });
    }

    /// Once a secret has gone, the session can make one in its place.
    pub fn note_deletion(&mut self, path: &[u8]) {
        self.by_path.get_mut(path).into_iter().for_each(|seal| seal.within = None);
    }

    /// Whether a seal has covered the path since the launch.
    pub fn cover(&self, path: &[u8]) -> bool {
        let holds = |sealed: &Path| match self.by_path.get(disk::bytes(sealed)) {
            Some(Seal { on: Some(was), within, .. }) => sealed.symlink_metadata().is_ok_and(|now| {
                identity(&now) == Some(*was)
                    || within.is_some() && is_as_saved(&now) && identity_of_folder(sealed) == *within
            }),
            other => other.is_some(),
        };
        let start = disk::as_path(&path[..path.len().min(self.longest + 2)]);
        start.ancestors().any(holds)
            && !disk::as_path(path).symlink_metadata().is_ok_and(|now| has_other_names(&now))
    }
}
