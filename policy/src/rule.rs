//! One entry of a list, with where it came from, and a list of them across layers.

use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) const BASELINE: &str = "baseline";
/// How a full path starts.
pub(crate) const FULL: [char; 3] = ['/', '~', '$'];
/// The key of the entries that a credential brings with it.
pub(crate) const CREDENTIALS: &str = "credentials";

/// An entry as it was written, and where.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The list's key, such as `filesystem.secret`.
    pub key: String,
    pub text: String,
    pub file: String,
    pub line: Option<usize>,
}

impl Origin {
    /// For what is built in without a line in the baseline's file.
    pub fn built_in(key: &str, text: &str) -> Self {
        Self { key: key.into(), text: text.into(), file: BASELINE.into(), line: None }
    }

    pub fn is_baseline(&self) -> bool {
        self.file == BASELINE
    }

    /// Whether it guards or grants the same place in every worktree.
    pub fn is_full_path(&self) -> bool {
        self.text.starts_with(FULL)
    }

    /// The file, and the line if it is known.
    pub fn place(&self) -> String {
        self.line.map_or_else(|| self.file.clone(), |line| format!("{}:{line}", self.file))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: \"{}\" ({})", self.key, self.text, self.place())
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rule<P> {
    pub pattern: P,
    /// A `"!entry"` that names no earlier entry: it exempts what it matches from those before it.
    pub exception: bool,
    pub origin: Origin,
}

/// The entries of one list, in order. The last one that matches decides.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rules<P>(Vec<Rule<P>>);

impl<P> Default for Rules<P> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<P> std::ops::Deref for Rules<P> {
    type Target = [Rule<P>];

    fn deref(&self) -> &[Rule<P>] {
        &self.0
    }
}

impl<P> Rules<P> {
    /// The entry that covers something, unless a later exception takes it out.
    pub fn deciding(&self, matches: impl Fn(&P) -> bool) -> Option<&Rule<P>> {
        self.iter().rfind(|rule| matches(&rule.pattern)).filter(|rule| !rule.exception)
    }

    /// Each entry once, although one may stand for several rules.
    pub fn origins(&self) -> impl Iterator<Item = &Origin> {
        self.chunk_by(|one, other| one.origin == other.origin).map(|same| &same[0].origin)
    }

    /// Moves the entries for which `is_late` holds to the end, in their order.
    pub(crate) fn defer(&mut self, is_late: impl Fn(&Rule<P>) -> bool) {
        self.0.sort_by_cached_key(is_late);
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&Rule<P>) -> bool) {
        self.0.retain(keep);
    }

    pub(crate) fn surround(
        &mut self,
        before: impl IntoIterator<Item = Rule<P>>,
        after: impl IntoIterator<Item = Rule<P>>,
    ) {
        self.0.splice(..0, before);
        self.0.extend(after);
    }

    /// Adds an entry. An exception that `names` earlier entries removes those instead.
    pub(crate) fn add(&mut self, rule: Rule<P>, names: impl Fn(&P, &P) -> bool) {
        let before = self.0.len();
        if rule.exception {
            let is_named = |earlier: &Rule<P>| !earlier.exception && names(&rule.pattern, &earlier.pattern);
            let stays = |earlier: &Rule<P>| earlier.origin.is_machine() && !rule.origin.is_machine();
            self.0.retain(|earlier| !is_named(earlier) || stays(earlier));
            if self.iter().any(is_named) {
                return self.0.push(rule);
            }
        }
        if self.0.len() == before {
            self.0.push(rule);
        }
    }
}

/// The last entry that applies, unless it is an exception. No user's exception reaches the machine's entries.
pub(crate) fn restricting<P>(rules: &[Rule<P>], applies: impl Fn(&Rule<P>) -> bool) -> Option<&Rule<P>> {
    let last = rules.iter().rfind(|rule| applies(rule))?;
    let of_machine = || rules.iter().rfind(|rule| rule.origin.is_machine() && applies(rule));
    if last.exception { of_machine().filter(|rule| !rule.exception) } else { Some(last) }
}
