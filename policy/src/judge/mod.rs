//! The one judge of paths. The walls, the hook, `explain`, the sweep and the probe's events all ask it.
//!
//! A path in the worktree is first given a [`Place`], from its folder's and from the [`Facts`] that a walk
//! finds. Elsewhere the policy has been laid out as [`Regions`]. [`Judge::rule`] makes a [`Ruling`] of both.

mod exemption;
mod lifts;
mod place;
mod regions;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use exemption::{Exemption, Upkeep};
pub use lifts::{Lift, Lifts};
pub use place::{Facts, Guard, Kind, Parent, Place};
pub use regions::Regions;
use serde::{Deserialize, Serialize};

use crate::pattern::PathPattern;
use crate::policy::Policy;
use crate::reason::{Control, Reason};
use crate::rule::Rules;
use crate::scope::Scope;

/// All that decides what a path is, for one session. Paths are absolute and free of links.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Judge {
    /// Not a `PathBuf`, which serde refuses unless it is UTF-8.
    worktree: OsString,
    /// In a linked worktree, the main one's `.git`, which entries on ours cover too.
    common_dir: Option<OsString>,
    secret: Rules<PathPattern>,
    protected: Rules<PathPattern>,
    scratch: Rules<PathPattern>,
    /// Whether some entry spells out `.git`. No other reaches into one, or `*.lock` would stop git.
    guards_git: bool,
    /// A change must lie within each.
    pub scopes: Vec<Scope>,
    pub exemptions: Vec<Exemption>,
    /// Neither read nor written.
    pub hidden: Regions<Reason>,
    /// Not written, although they may lie in a grant.
    pub frozen: Regions<Reason>,
    /// What the agent's own process may use, while its commands and tools meet this guard.
    pub reserved: Vec<(PathPattern, Guard)>,
    /// Each with what grants it.
    pub granted: Regions<String>,
    /// Where a write succeeds with no grant: the session's own copies, and scratch space. Each with why.
    pub private: Regions<String>,
    /// Why the worktree is read-only, if it is.
    pub read_only: Option<String>,
    /// The steps record them.
    #[serde(skip)]
    pub lifts: Lifts,
}

/// What a path is.
#[derive(Debug)]
pub struct Ruling<'j> {
    pub guard: Option<(Guard, Reason)>,
    /// What holds for commands and tools alone. No change there is a violation for that.
    pub reserved: Option<Guard>,
    pub control: Option<Control>,
    /// The scope that it lies outside of.
    pub scope: Option<Reason>,
    /// What the session's own agent may save there in spite of a guard. It lifts nothing else.
    pub upkeep: Vec<&'j Upkeep>,
    /// What makes it writable, guards aside, or why nothing does.
    pub grant: Result<&'j str, Reason>,
}

impl<'j> Ruling<'j> {
    pub fn read(&self) -> Result<(), Reason> {
        match &self.guard {
            Some((Guard::Secret, reason)) => Err(reason.clone()),
            _ if self.reserved == Some(Guard::Secret) => Err(Reason::Reserved),
            _ => Ok(()),
        }
    }

    /// The rule that a change breaks even where something grants it.
    pub fn forbidden(&self) -> Option<Reason> {
        let guard = self.guard.as_ref().map(|(_, reason)| reason.clone());
        let guard = guard.or(self.reserved.map(|_| Reason::Reserved));
        guard.or(self.control.map(Reason::Git)).or_else(|| self.scope.clone())
    }

    pub fn write(&self) -> Result<&'j str, Reason> {
        self.forbidden().map_or_else(|| self.grant.clone(), Err)
    }

    /// The guard, if it comes from an entry, which `agent-shim allow` can lift.
    pub fn listed_guard(&self) -> Option<Guard> {
        self.guard.as_ref().filter(|(_, reason)| matches!(reason, Reason::Entry(_))).map(|(guard, _)| *guard)
    }
}

impl Judge {
    pub fn new(policy: &Policy, worktree: &Path, common_dir: Option<&Path>) -> Self {
        let Policy { secret, protected, scratch, .. } = policy;
        Self {
            worktree: worktree.into(),
            common_dir: common_dir.filter(|dir| !dir.starts_with(worktree)).map(Into::into),
            guards_git: secret.iter().chain(protected.iter()).any(place::spells_git),
            secret: secret.clone(),
            protected: protected.clone(),
            scratch: scratch.clone(),
            ..Self::default()
        }
    }

    pub fn worktree(&self) -> &Path {
        Path::new(&self.worktree)
    }

    /// All that bears on a [`Place`], so that one is cached only under the same rules.
    pub fn placing_rules(&self) -> impl Serialize {
        (
            &self.secret,
            &self.protected,
            &self.scratch,
            self.frozen.holes().map(Path::as_os_str).collect::<Vec<_>>(),
        )
    }

    /// Whether a walk must look into git's objects and refs too.
    pub fn guards_git(&self) -> bool {
        self.guards_git
    }

    pub fn rule(&self, path: &Path, place: Place, is_dir: bool) -> Ruling<'_> {
        let main_path = self.main_path(path, place);
        let forms = || [path].into_iter().chain(main_path.as_deref());
        let named = || forms().find_map(|path| self.entry_for(path, place, is_dir));
        let placed = place.guard.map(|guard| (guard, named().map_or(Reason::Governing, Reason::from)));
        let placed = placed.and_then(|guard| self.lifts.apply(path, guard));
        let laid_out = [(Guard::Protected, &self.frozen), (Guard::Secret, &self.hidden)]
            .map(|(guard, regions)| regions.at(path).map(|reason| (guard, reason.clone())));
        let is_exempt = |exemption: &&Exemption| forms().any(|path| exemption.path.covers(path, is_dir));
        Ruling {
            guard: placed.into_iter().chain(laid_out.into_iter().flatten()).max_by_key(|(guard, _)| *guard),
            reserved: self
                .reserved
                .iter()
                .filter(|(it, _)| it.covers(path, is_dir))
                .map(|(_, guard)| *guard)
                .max(),
            control: place.control.filter(|_| !place.is_sample(path)),
            scope: self.breached_scope(path, place, is_dir).map(Scope::breach),
            upkeep: self.exemptions.iter().filter(is_exempt).map(|exemption| &exemption.upkeep).collect(),
            grant: self.grant(path),
        }
    }

    /// Whether the operator has let sessions read this file whole, with any login in it.
    pub fn is_revealed(&self, path: &Path) -> bool {
        // The exceptions in an agent's own settings stand before the baseline, and lift nothing of it.
        let own = self.secret.iter().skip_while(|rule| !rule.origin.is_baseline());
        own.filter(|rule| rule.pattern.covers(path, false)).last().is_some_and(|rule| rule.exception)
    }

    /// The entry that makes a path in the worktree secret, or would in another checkout of its repository.
    pub fn secret_by_name(&self, path: &Path, is_dir: bool) -> Option<Reason> {
        let in_worktree = self.secret.iter().filter(|rule| rule.pattern.base().starts_with(self.worktree()));
        let last = in_worktree.rev().find(|rule| rule.pattern.matches(path, is_dir));
        last.filter(|rule| !rule.exception).map(|rule| Reason::from(&rule.origin))
    }

    /// For a path that no walk of the worktree reaches.
    pub fn rule_outside(&self, path: &Path) -> Ruling<'_> {
        self.rule(path, Place { outside: true, ..Place::default() }, false)
    }

    fn grant(&self, path: &Path) -> Result<&str, Reason> {
        let read_only = self.read_only.as_ref().filter(|_| path.starts_with(self.worktree()));
        match (self.granted.at(path), read_only) {
            (Some(why), _) => Ok(why),
            (None, Some(why)) => Err(Reason::ReadOnly(why.clone())),
            (None, None) => {
                let ungranted = || Reason::Ungranted(path.to_string_lossy().into());
                self.private.at(path).map(String::as_str).ok_or_else(ungranted)
            }
        }
    }

    /// What git ignores is in no commit. Nor is what a `.git` holds, but its presence decides what is.
    pub(super) fn breached_scope(&self, path: &Path, place: Place, is_dir: bool) -> Option<&Scope> {
        let is_held = !place.outside && !place.is_ignored() && (!place.in_git || path.ends_with(".git"));
        let main_path = self.main_path(path, place);
        let contains = |scope: &Scope| {
            [path].into_iter().chain(main_path.as_deref()).any(|it| scope.contains(it, is_dir))
        };
        self.scopes.iter().find(|scope| is_held && path.starts_with(self.worktree()) && !contains(scope))
    }

    /// For a path in a linked worktree within ours, the same path in ours.
    pub fn main_path(&self, path: &Path, place: Place) -> Option<PathBuf> {
        Some(self.worktree().join(path.strip_prefix(place.linked_worktree(path)?).ok()?))
    }
}
