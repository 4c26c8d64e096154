//! Guards that the operator has lifted while the session runs.

use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::Guard;
use crate::{Origin, Reason};

/// One entry of the policy no longer guards a path and what lies in it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lift {
    pub path: OsString,
    pub entry: Origin,
    /// What is left: a secret that may be read is still protected.
    pub guard: Option<Guard>,
    /// When it was revoked, in nanoseconds since 1970.
    pub until: Option<i64>,
}

/// Shared by the clones of a judge. It takes no lock, since forked children read and set it.
#[derive(Debug, Clone, Default)]
pub struct Lifts(Arc<Version>);

#[derive(Debug, Default)]
struct Version {
    lifts: Vec<Lift>,
    next: OnceLock<Box<Version>>,
}

impl Lifts {
    fn newest(&self) -> &Version {
        std::iter::successors(Some(&*self.0), |version| version.next.get().map(|next| &**next))
            .last()
            .unwrap_or(&self.0)
    }

    /// Replaces those in force. Only one thread may call it.
    pub fn set(&self, lifts: Vec<Lift>) {
        if self.newest().lifts != lifts {
            let _ = self.newest().next.set(Box::new(Version { lifts, next: OnceLock::new() }));
        }
    }

    pub fn cover(&self, path: &Path) -> bool {
        self.newest().lifts.iter().any(|lift| path.starts_with(&lift.path))
    }

    pub(super) fn apply(&self, path: &Path, (guard, reason): (Guard, Reason)) -> Option<(Guard, Reason)> {
        let applies = |lift: &&Lift| {
            matches!(&reason, Reason::Entry(entry) if *entry == lift.entry) && path.starts_with(&lift.path)
        };
        let left =
            self.newest().lifts.iter().filter(applies).map(|lift| lift.guard).fold(Some(guard), Option::min);
        left.map(|guard| (guard, reason))
    }
}
