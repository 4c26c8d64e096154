//! Seals that went during a session. The kernel drops one when its file is replaced from outside,
//! as many editors do.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use agent_shim_sweep::Guarded;
use agent_shim_sweep::steps::Seal;

use crate::plan::Plan;
use crate::shared::Launch;

/// An inode's number is soon used again, so its time of birth counts too.
type Identity = (u64, Option<SystemTime>);

#[derive(Default)]
pub struct SealedFiles(Vec<(PathBuf, Identity, &'static str)>);

impl SealedFiles {
    pub fn at_launch(Launch { plan, places, .. }: &Launch, guarded: &Guarded) -> Self {
        if !plan.kernel.has_seals() {
            return Self::default();
        }
        let read_only = read_only(plan, guarded).map(|path| (path, "only the gate and the sweep guarded it"));
        // With the second wall, each is sealed again before the next command.
        let hidden = guarded
            .hidden
            .iter()
            .filter(|_| plan.second_wall.is_none())
            .map(|path| (&**path, "a program that was running could read it"));
        let sealed = read_only.chain(hidden).filter(|(path, _)| !places.has_copy_of(path));
        Self(sealed.filter_map(|(path, loss)| Some((path.to_owned(), identity(path)?, loss))).collect())
    }

    /// What the session cannot change, so that a change there is the operator's.
    pub fn for_steps(plan: &Plan, guarded: &Guarded) -> Vec<Seal> {
        if !plan.kernel.has_seals() {
            return Vec::new();
        }
        let granted = &plan.judge.granted;
        let is_shut =
            |path: &&PathBuf| !granted.covers(path) && !granted.starts().any(|it| it.starts_with(path));
        let shut = plan.files.watched.iter().chain([&plan.repo.worktree]).filter(is_shut);
        // Without steps, nothing would see that a secret was gone for a while.
        let seal = if plan.options.has_hook() { Seal::on_secret } else { Seal::on };
        let secrets = guarded.hidden.iter().filter_map(|path| seal(path));
        read_only(plan, guarded)
            .filter_map(Seal::on)
            .chain(secrets)
            .chain(shut.map(|path| Seal::above(path)))
            .collect()
    }

    /// A notice for each seal that has gone since the last call.
    pub fn dropped(&mut self, plan: &Plan) -> Vec<String> {
        // A file that is merely missing may have moved with its folder, and then its seal has too.
        let gone = self.0.extract_if(.., |(path, was, _)| identity(path).is_some_and(|now| now != *was));
        gone.map(|(path, _, loss)| {
            let path = plan.shown(&path).display();
            format!(
                "{path} was replaced from outside the session, which dropped its seal; from then on {loss}"
            )
        })
        .collect()
    }
}

fn read_only<'p>(plan: &'p Plan, guarded: &'p Guarded) -> impl Iterator<Item = &'p Path> {
    let outside = plan.judge.frozen.starts().filter(|path| plan.judge.granted.covers(path));
    let all = guarded.read_only.iter().map(PathBuf::as_path).chain(outside);
    all.filter(|path| !plan.agent_rewrites(path) && !plan.is_maintained(path))
}

fn identity(path: &Path) -> Option<Identity> {
    path.symlink_metadata().ok().map(|found| (found.ino(), found.created().ok()))
}
