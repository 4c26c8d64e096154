//! Path patterns: gitignore's rules, anchored to absolute paths.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_glob::wildmatch::Mode;
use serde::{Deserialize, Serialize};

use crate::Context;

pub(crate) const WILDCARDS: [char; 4] = ['*', '?', '[', '\\'];
/// The variables that have a default in HOME.
pub(crate) const USUAL_FOLDERS: [(&str, &str); 5] = [
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
    ("CARGO_HOME", ".cargo"),
];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PathPattern {
    /// The absolute part before the first wildcard.
    base: OsString,
    rest: Rest,
    dirs_only: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Rest {
    Nothing,
    /// A path beneath the base.
    Anchored(String),
    /// The last components of a path at any depth beneath the base.
    Floating {
        glob: String,
        components: usize,
        literal: bool,
    },
}

/// What a leading `/` means.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Root {
    FileSystem,
    Worktree,
}

pub(crate) enum BadPattern {
    Unset(String),
    Invalid(&'static str),
}

impl PathPattern {
    pub(crate) fn parse(text: &str, root: Root, context: &Context) -> Result<Self, BadPattern> {
        if text.contains(['\0', '\n']) {
            return Err(BadPattern::Invalid("holds a line break or a NUL; write one path an entry"));
        }
        let (first, after) = text.split_once('/').unwrap_or((text, ""));
        let (start, relative) = if first == "~" {
            (context.home.to_owned(), after)
        } else if first.starts_with('~') && !after.is_empty() {
            return Err(BadPattern::Invalid("names another user's home; write its full path"));
        } else if let Some(name) = first.strip_prefix('$') {
            (variable(name.trim_start_matches('{').trim_end_matches('}'), context)?, after)
        } else if first.is_empty() && root == Root::FileSystem {
            (PathBuf::from("/"), after)
        } else {
            (context.worktree.to_owned(), text.trim_start_matches('/'))
        };
        if holds_variable(relative) {
            return Err(BadPattern::Invalid(
                "has a variable past its start; write that part out, or `\\$` for the sign itself",
            ));
        }
        refuse_choices(relative)?;
        let dirs_only = text.ends_with('/');
        let bare = text.trim_end_matches('/');
        let floating = match bare.strip_prefix("**/") {
            Some(tail) => Some(tail).filter(|tail| !tail.contains("**")),
            None => {
                Some(bare).filter(|_| relative == text && !bare.contains('/') && !matches!(bare, "." | ".."))
            }
        };
        if let Some(glob) = floating {
            let (components, literal) = (glob.split('/').count(), !glob.contains(WILDCARDS));
            let rest = Rest::Floating { glob: checked(glob)?, components, literal };
            return Ok(Self { base: start.into(), rest, dirs_only });
        }
        let literal_end = match relative.find(WILDCARDS) {
            Some(wildcard) => relative[..wildcard].rfind('/').map_or(0, |slash| slash + 1),
            None => relative.len(),
        };
        let (literal, glob) = relative.split_at(literal_end);
        let rest = match glob.trim_end_matches('/') {
            "" => Rest::Nothing,
            glob => Rest::Anchored(checked(glob)?),
        };
        Ok(Self {
            base: path_clean::clean(start.join(literal.trim_start_matches('/'))).into(),
            rest,
            dirs_only,
        })
    }

    /// Just `base`, whatever its name holds, or what `glob` matches beneath it.
    pub fn at(base: &Path, glob: Option<&str>) -> Self {
        let rest = glob.map_or(Rest::Nothing, |glob| Rest::Anchored(glob.into()));
        Self { base: base.into(), rest, dirs_only: false }
    }

    /// The same pattern beneath another name for its base.
    pub(crate) fn rebased(&self, base: PathBuf) -> Self {
        Self { base: base.into(), ..self.clone() }
    }

    /// The same pattern for a file too.
    pub(crate) fn of_any_kind(self) -> Self {
        Self { dirs_only: false, ..self }
    }

    /// Whether `"!self"` takes `other` back. A trailing slash makes no difference.
    pub(crate) fn names(&self, other: &Self) -> bool {
        self.base == other.base && self.rest == other.rest
    }

    /// The folder beneath which every match lies, or the path itself if there is no wildcard.
    pub fn base(&self) -> &Path {
        Path::new(&self.base)
    }

    /// How many levels beneath [`Self::base`] a match can lie; `None` for any number.
    pub fn depth(&self) -> Option<usize> {
        match &self.rest {
            Rest::Nothing => Some(0),
            Rest::Anchored(glob) if !glob.contains("**") => Some(glob.split('/').count()),
            _ => None,
        }
    }

    /// Whether it matches at any depth of the worktree.
    pub fn floats(&self) -> bool {
        self.floating_glob().is_some()
    }

    pub(crate) fn floating_glob(&self) -> Option<&str> {
        if let Rest::Floating { glob, .. } = &self.rest { Some(glob) } else { None }
    }

    /// Whether this absolute path itself matches.
    pub fn matches(&self, path: &Path, is_dir: bool) -> bool {
        let path = path.as_os_str().as_bytes();
        let wild = |glob: &str, text: &[u8]| {
            // The first byte rules out most names, and this runs for every file of a tree.
            (glob.as_bytes().first() == text.first() || glob.starts_with(WILDCARDS))
                && gix_glob::wildmatch(glob.into(), text.into(), Mode::NO_MATCH_SLASH_LITERAL)
        };
        (is_dir || !self.dirs_only)
            && match &self.rest {
                Rest::Nothing => path == self.base.as_bytes(),
                Rest::Anchored(glob) => self.beneath(path).is_some_and(|rest| wild(glob, rest)),
                Rest::Floating { glob, literal: true, .. } => {
                    // The last byte rules out most paths, and this runs for every file of a tree.
                    path.last() == glob.as_bytes().last()
                        && path.strip_suffix(glob.as_bytes()).is_some_and(|head| head.ends_with(b"/"))
                        && self.beneath(path).is_some_and(|rest| rest.len() >= glob.len())
                }
                Rest::Floating { glob, components, .. } => self.beneath(path).is_some_and(|rest| {
                    let tail: usize =
                        rest.rsplit(|&b| b == b'/').take(*components).map(|part| part.len() + 1).sum();
                    wild(glob, &rest[rest.len() + 1 - tail..])
                }),
            }
    }

    /// Whether the pattern spells out this absolute path as a folder on the way to what it matches.
    pub(crate) fn leads_through(&self, path: &Path) -> bool {
        let shortened = |glob: &str, rest: &dyn Fn(&str) -> Rest| {
            let mut directories = glob.match_indices('/').map(|(slash, _)| &glob[..slash]);
            directories.any(|dir| {
                !dir.ends_with("**") && Self { rest: rest(dir), ..self.clone() }.matches(path, true)
            })
        };
        self.base().starts_with(path)
            || self.matches(path, true)
            || match &self.rest {
                Rest::Nothing => false,
                Rest::Anchored(glob) => shortened(glob, &|dir| Rest::Anchored(dir.to_owned())),
                Rest::Floating { glob, literal, .. } => shortened(glob, &|dir| Rest::Floating {
                    glob: dir.to_owned(),
                    components: dir.split('/').count(),
                    literal: *literal,
                }),
            }
    }

    /// Whether this absolute path or a folder above it matches.
    pub fn covers(&self, path: &Path, is_dir: bool) -> bool {
        self.matches(path, is_dir) || path.ancestors().skip(1).any(|dir| self.matches(dir, true))
    }

    /// A path that stands for its matches: the pattern itself, read as a name.
    pub(crate) fn sample(&self) -> PathBuf {
        match &self.rest {
            Rest::Nothing => self.base().into(),
            Rest::Anchored(glob) | Rest::Floating { glob, .. } => self.base().join(glob),
        }
    }

    /// Whether both may cover one path. Two names that match at any depth are taken not to lie in each other.
    pub fn may_meet(&self, other: &Self) -> bool {
        let reaches = |one: &Self, other: &Self| {
            let is_within_reach = |rest: &Path| one.depth().is_none_or(|depth| rest.iter().count() < depth);
            one.covers(&other.sample(), true)
                || other.base().strip_prefix(one.base()).is_ok_and(is_within_reach)
                    && !(one.floats() && other.floats())
        };
        reaches(self, other) || reaches(other, self)
    }

    fn beneath<'p>(&self, path: &'p [u8]) -> Option<&'p [u8]> {
        let base = self.base.as_bytes();
        path.strip_prefix(base.strip_suffix(b"/").unwrap_or(base))?.strip_prefix(b"/")
    }
}

/// `$USER` and `${user}` are variables. `$id.tsx` and `Outer$Inner` are names of files.
fn holds_variable(text: &str) -> bool {
    let is_name =
        |rest: &str| rest.bytes().take_while(|byte| byte.is_ascii_uppercase() || *byte == b'_').count() > 1;
    text.match_indices('$').any(|(at, _)| {
        !text[..at].ends_with('\\') && (text[at + 1..].starts_with('{') || is_name(&text[at + 1..]))
    })
}

/// A glob that could never match would drop its rule in silence.
pub(crate) fn checked(glob: &str) -> Result<String, BadPattern> {
    let mut rest = glob;
    while let Some(at) = rest.find(['\\', '[']) {
        let mut after = rest[at + 1..].chars();
        match (rest.as_bytes()[at], after.next()) {
            (b'\\', Some(next)) if !next.is_alphanumeric() => {}
            (b'\\', _) => {
                return Err(BadPattern::Invalid(
                    "has a `\\` that escapes nothing; separate folders with `/`",
                ));
            }
            _ if after.as_str().contains(']') => {}
            _ => return Err(BadPattern::Invalid("has a `[` with no `]`; close it, or write `\\[`")),
        }
        rest = after.as_str();
    }
    Ok(glob.to_owned())
}

fn refuse_choices(glob: &str) -> Result<(), BadPattern> {
    let lists_choices = |inner: &str| inner.split_once('}').is_some_and(|(choices, _)| choices.contains(','));
    if glob.match_indices('{').any(|(at, _)| !glob[..at].ends_with('\\') && lists_choices(&glob[at..])) {
        return Err(BadPattern::Invalid(
            "has `{a,b}`, which is not expanded; write one entry for each, or `\\{`",
        ));
    }
    Ok(())
}

fn variable(name: &str, context: &Context) -> Result<PathBuf, BadPattern> {
    if name == "HOME" {
        return Ok(context.home.to_owned());
    }
    let usual = USUAL_FOLDERS.iter().find(|(known, _)| *known == name).map(|(_, usual)| usual);
    let set = (context.variable)(OsStr::new(name)).map(PathBuf::from).filter(|path| path.is_absolute());
    set.or(usual.map(|usual| context.home.join(usual))).ok_or_else(|| BadPattern::Unset(name.to_owned()))
}
