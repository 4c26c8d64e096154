//! Changes that git made, from what was there before the launch.

use agent_shim_fs::disk;
use agent_shim_fs::git::history::Existing;
use agent_shim_policy::{POLICY_FILE, SCOPE_FILE};

use super::Review;
use crate::compare::Difference;
use crate::node;
use crate::node::ChangeKind;
use crate::tree::Tree;

impl Review<'_> {
    fn existing(&self) -> Option<&Existing<'_>> {
        let tips = || Some(self.additions()?.as_ref().ok()?.existing(self.has_scope()));
        let find = || Some(self.saved.history.as_ref()?.existing(tips().unwrap_or_default()));
        self.existing.get_or_init(find).as_ref()
    }

    /// Whether git brought the path to what a commit from before the launch holds.
    pub(super) fn is_checkout(&self, difference: &Difference) -> bool {
        let Difference { path, before, after, place, .. } = difference;
        let root = if place.linked_root == 0 {
            &self.saved.rules.worktree[..]
        } else {
            &path[..place.linked_root.into()]
        };
        let Some(relative) = disk::beneath(root, path) else { return false };
        let existing = || self.existing();
        if before.is_some_and(|before| !before.place.tracked || before.node.meta.is_dir()) {
            return false;
        }
        let Some(after) = after else {
            return place.linked_root == 0
                && existing().is_some_and(|existing| existing.moved_to_one_without(root, relative));
        };
        let content = self.content(path, after);
        // Git knows only the owner's run bit, so any other change of mode is not its doing.
        let by_hand = difference.kind == Some(ChangeKind::Mode)
            && before.is_some_and(|before| (before.node.meta.mode ^ after.node.meta.mode) & 0o100 == 0);
        !by_hand
            && content.is_some_and(|content| {
                existing().is_some_and(|found| {
                    found.holds(root, relative, after.node.meta, &content, place.linked_root != 0)
                })
            })
    }

    /// Why the operator should see a checkout before the next launch, if they should.
    pub(super) fn doubt_about_checkout(&self, difference: &Difference) -> Option<&'static str> {
        let name = disk::split(&difference.path).1;
        if [POLICY_FILE, SCOPE_FILE].iter().any(|file| file.as_bytes() == name) {
            return Some("a checkout changed the rules for later sessions");
        }
        let stayed = self.saved.history.as_ref().is_some_and(|history| !history.head_moved());
        // A submodule that was never checked out held no change of the operator's.
        let is_unfilled = |dir: &std::path::Path| {
            let has_git = |tree: &Tree| tree.find(disk::bytes(&dir.join(".git"))).is_some();
            has_git(self.now) && !has_git(&self.saved.tree)
        };
        let came_whole =
            difference.before.is_none() && disk::as_path(&difference.path).ancestors().any(is_unfilled);
        (stayed && difference.place.linked_root == 0 && !came_whole)
            .then_some("your uncommitted change to it was discarded")
    }

    /// Whether the path came with a guest worktree, as a copy of ours or of a commit, or went with one.
    pub(super) fn is_linked_checkout(&self, difference: &Difference) -> bool {
        let Difference { path, before, after, place, .. } = difference;
        let Some(main_path) = self.saved.rules.judge.main_path(disk::as_path(path), *place) else {
            return false;
        };
        match (before, after) {
            (None, Some(after)) => {
                let copied = self.saved.tree.find(disk::bytes(&main_path)).is_some_and(|ours| {
                    let change = node::change(Some(&ours.node), Some(&after.node));
                    ours.place.guard == place.guard && matches!(change, None | Some(ChangeKind::Mode))
                });
                copied || after.node.meta.is_dir() || self.is_checkout(difference)
            }
            (_, None) => self.now.find(&path[..place.linked_root.into()]).is_none(),
            _ => false,
        }
    }
}
