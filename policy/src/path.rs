//! The decision on a path: secret, protected or neither.

use std::path::Path;

use crate::{Origin, PathPattern, Policy, Rule, Rules};

/// What the baseline's worktree patterns need to know of a path.
#[derive(Debug, Clone, Copy, Default)]
pub struct PathFacts<'a> {
    pub is_dir: bool,
    /// In git's index at launch.
    pub tracked: bool,
    /// The outermost folder above the path that git ignored at launch.
    pub ignored_folder: Option<&'a Path>,
}

impl PathFacts<'_> {
    pub const FOLDER: Self = Self { is_dir: true, tracked: false, ignored_folder: None };
}

#[derive(Debug, Clone, Copy)]
pub enum Guard<'a> {
    Secret(&'a Origin),
    Protected(&'a Origin),
}

impl<'a> Guard<'a> {
    pub fn origin(self) -> &'a Origin {
        let (Self::Secret(origin) | Self::Protected(origin)) = self;
        origin
    }
}

/// The last entry of each list that matched a path or a folder above it.
/// A walk hands it from folder to entry, so that each path is matched once.
#[derive(Debug, Clone, Copy, Default)]
pub struct Guarding {
    secret: Option<usize>,
    protected: Option<usize>,
    scratch: Option<usize>,
}

impl Guarding {
    /// The state of the absolute `path`, given that `self` is the state of its folder.
    pub fn enter(self, policy: &Policy, path: &Path, facts: PathFacts) -> Self {
        let last = |rules: &Rules<PathPattern>, known: Option<usize>, spared: bool| {
            let applies = |rule: &Rule<PathPattern>| {
                rule.pattern.matches(path, facts.is_dir) && !baseline_spares(rule, facts, spared)
            };
            let from = known.map_or(0, |index| index + 1);
            rules[from..].iter().rposition(applies).map(|index| from + index).or(known)
        };
        Self {
            // A tracked `.env` is no secret, and a folder of that name is a Python environment.
            secret: last(&policy.secret, self.secret, facts.tracked || facts.is_dir),
            protected: last(&policy.protected, self.protected, false),
            scratch: last(&policy.scratch, self.scratch, false),
        }
    }

    pub fn guard(self, policy: &Policy) -> Option<Guard<'_>> {
        let secret = decided(&policy.secret, self.secret).map(Guard::Secret);
        secret.or(decided(&policy.protected, self.protected).map(Guard::Protected))
    }

    /// Whether the `scratch` list covers the path.
    pub fn is_scratch(self, policy: &Policy) -> bool {
        decided(&policy.scratch, self.scratch).is_some()
    }
}

fn decided(rules: &Rules<PathPattern>, index: Option<usize>) -> Option<&Origin> {
    index.map(|index| &rules[index]).filter(|rule| !rule.exception).map(|rule| &rule.origin)
}

/// A package in `node_modules` may ship any name. An ignored `.claude` is still the project's own.
fn baseline_spares(rule: &Rule<PathPattern>, facts: PathFacts, spared: bool) -> bool {
    let Some(glob) = rule.pattern.floating_glob().filter(|_| rule.origin.is_baseline()) else { return false };
    let own_folder = glob.split_once('/').map(|(folder, _)| folder);
    spared || facts.ignored_folder.is_some_and(|folder| !own_folder.is_some_and(|own| folder.ends_with(own)))
}

impl Policy {
    /// The state of one absolute path, without a walk.
    pub fn guarding(&self, path: &Path, facts: PathFacts) -> Guarding {
        let mut steps: Vec<_> = path.ancestors().collect();
        steps.reverse();
        steps.into_iter().fold(Guarding::default(), |state, step| {
            let ignored_folder =
                facts.ignored_folder.filter(|folder| step.starts_with(folder) && step != *folder);
            let facts =
                if step == path { facts } else { PathFacts { is_dir: true, tracked: false, ignored_folder } };
            state.enter(self, step, facts)
        })
    }

    /// The entry for which a link at this absolute path could stand in, as `.claude` does for its settings.
    pub fn guard_behind(&self, path: &Path, facts: PathFacts) -> Option<&Origin> {
        let mut rules =
            self.protected.iter().filter(|rule| !rule.exception && !baseline_spares(rule, facts, false));
        rules.rfind(|rule| rule.pattern.leads_through(path)).map(|rule| &rule.origin)
    }

    pub fn is_secret(&self, path: &Path, facts: PathFacts) -> bool {
        matches!(self.guard(path, facts), Some(Guard::Secret(_)))
    }

    /// The entry that makes an absolute path secret or protected.
    pub fn guard(&self, path: &Path, facts: PathFacts) -> Option<Guard<'_>> {
        self.guarding(path, facts).guard(self)
    }
}
