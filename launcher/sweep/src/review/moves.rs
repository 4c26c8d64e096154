//! Files that the run moved, where it matters what they were at launch.

use std::collections::{HashMap, HashSet};

use agent_shim_fs::disk;
use agent_shim_policy::Guard;

use super::Review;
use crate::compare::Difference;
use crate::tree::Entry;

/// What a rename leaves as it was. An inode number alone is soon used again.
type Identity = (u64, u64, u64, i64);

fn identity(entry: &Entry) -> Option<Identity> {
    let meta = entry.node.meta;
    meta.is_file().then_some((meta.device, meta.inode, meta.size, meta.modified))
}

/// The scratch and secret files that left their paths.
pub struct Departures<'d> {
    files: HashMap<Identity, &'d Difference<'d>>,
    /// Both paths of each secret that went with its folder, and is as it was and still secret.
    carried: HashSet<&'d [u8]>,
}

impl<'d> Departures<'d> {
    pub fn among(differences: &'d [Difference<'d>]) -> Self {
        let departed = differences.iter().filter_map(|difference| {
            let before = difference.before.filter(|before| is_only_copy(before) || is_secret(before))?;
            let gone = identity(before).filter(|was| difference.after.and_then(identity) != Some(*was))?;
            Some((gone, difference))
        });
        let mut departures = Self { files: departed.collect(), carried: HashSet::new() };
        for arrival in differences.iter().filter(|it| it.before.is_none()) {
            let Some(((source, was), now)) = departures.source_of(arrival).zip(arrival.after) else {
                continue;
            };
            let is_same = was.node.hash() == now.node.hash() && was.node.meta.mode == now.node.meta.mode;
            let is_vacated = identity(was).is_some_and(|it| departures.files[&it].after.is_none());
            let is_named_alike = disk::split(source).1 == disk::split(&arrival.path).1;
            if is_secret(was) && is_secret(now) && is_same && is_vacated && is_named_alike {
                departures.carried.extend([source, &arrival.path]);
            }
        }
        departures
    }

    pub fn carries_secret(&self, difference: &Difference) -> bool {
        self.carried.contains(&difference.path[..])
    }

    fn source_of(&self, difference: &Difference) -> Option<(&'d [u8], &'d Entry)> {
        let source = self.files.get(&identity(difference.after?)?)?;
        Some((&source.path, source.before?))
    }

    /// Whether a secret file now lies here, where no rule would hide it.
    pub fn exposes_secret(&self, difference: &Difference) -> bool {
        !difference.after.is_some_and(is_secret)
            && self.source_of(difference).is_some_and(|(_, entry)| is_secret(entry))
    }
}

fn is_only_copy(entry: &Entry) -> bool {
    entry.place.is_scratch() && entry.node.kept().is_none()
}

fn is_secret(entry: &Entry) -> bool {
    entry.place.guard == Some(Guard::Secret)
}

impl Review<'_> {
    /// Where the file lay at launch, if it was scratch that was not kept, and so this is its only copy.
    ///
    /// Builds move scratch about all the time, so a file that is still scratch counts only if it
    /// went with a folder that undo brings back.
    pub(super) fn scratch_origin(&self, departures: &Departures, difference: &Difference) -> Option<Vec<u8>> {
        let (source, _) = departures.source_of(difference).filter(|(_, entry)| is_only_copy(entry))?;
        let went_with_dir = || {
            let mut directories = disk::as_path(source).ancestors().skip(1).map(disk::bytes);
            let kept = |dir: &&[u8]| self.saved.tree.find(dir).is_some_and(|it| !it.place.is_scratch());
            directories.find(kept).is_some_and(|dir| self.now.find(dir).is_none())
        };
        (!difference.place.is_scratch() || went_with_dir()).then(|| source.to_vec())
    }

    /// Whether this is the git folder of a repository that is gone, with commits that undo cannot bring back.
    pub(super) fn is_lost_repository(&self, difference: &Difference) -> bool {
        let Difference { path, place, .. } = difference;
        path.ends_with(b"/.git")
            && !place.disposable
            && self.git_record().is_none()
            && self.saved.tree.is_git_dir(path)
            && !self.now.is_git_dir(path)
    }
}
