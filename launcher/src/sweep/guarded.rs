//! The paths that a launch seals.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::place::{Control, Guard};
use super::rules::Rules;
use super::tree::{Entry, Listing, Tree};
use super::{disk, git};

/// Absolute paths that exist. None is a link, a tracked file or a folder that holds one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Raw", into = "Raw")]
pub struct Guarded {
    pub read_only: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    /// Git folders, to be bound onto themselves so that they cannot be renamed away. Outermost first.
    pub pinned: Vec<PathBuf>,
}

/// serde refuses a `PathBuf` that is not UTF-8.
type Raw = [Vec<OsString>; 3];

impl From<Raw> for Guarded {
    fn from(raw: Raw) -> Self {
        let [read_only, hidden, pinned] = raw.map(|paths| paths.into_iter().map(PathBuf::from).collect());
        Self { read_only, hidden, pinned }
    }
}

impl From<Guarded> for Raw {
    fn from(Guarded { read_only, hidden, pinned }: Guarded) -> Self {
        [read_only, hidden, pinned].map(|paths| paths.into_iter().map(OsString::from).collect())
    }
}

pub fn find(tree: &Tree, rules: &Rules) -> Guarded {
    let mut found = Guarded::default();
    for (number, listing) in (0..).zip(&tree.listings) {
        for entry in listing.entries.iter() {
            let place = entry.place;
            let is_git_dir = place.in_git && tree.inside(entry).is_some_and(|inside| inside.marks.git_dir);
            let list = match place.guard {
                _ if place.outside || place.tracked || entry.node.meta.kind() == FileType::Symlink => {
                    continue;
                }
                Some(Guard::Secret) => &mut found.hidden,
                _ if listing.place.is_read_only() => continue,
                _ if place.is_read_only() && !of_guest(tree, rules, number, listing, entry) => {
                    &mut found.read_only
                }
                _ if is_git_dir
                    && !place.is_removable()
                    && !of_guest(tree, rules, number, listing, entry) =>
                {
                    &mut found.pinned
                }
                _ => continue,
            };
            list.push(disk::as_path(&disk::join(&tree.path(number), entry.name.to_bytes())).to_owned());
        }
    }
    // Nothing can be mounted inside a hidden folder, which is empty.
    let hidden: HashSet<_> = found.hidden.iter().cloned().collect();
    for list in [&mut found.read_only, &mut found.hidden, &mut found.pinned] {
        list.retain(|path| !path.ancestors().skip(1).any(|folder| hidden.contains(folder)));
        list.sort();
        list.dedup();
    }
    found
}

/// Whether `entry` is, or lies in, the folder where git keeps the state of a guest worktree.
fn of_guest(tree: &Tree, rules: &Rules, number: u32, listing: &Listing, entry: &Entry) -> bool {
    let backlink =
        |listing: &Listing| listing.get(b"gitdir").is_some_and(|e| e.place.control == Some(Control::Pointer));
    let folder = match tree.inside(entry) {
        Some(inside) if backlink(inside) => disk::join(&tree.path(number), entry.name.to_bytes()),
        _ if backlink(listing) => tree.path(number),
        _ => return false,
    };
    let pointer = git::pointer_target(&disk::join(&folder, "gitdir"));
    pointer
        .is_some_and(|pointer| disk::beneath(&rules.worktree, &pointer).is_some_and(|rest| rest != b".git"))
}
