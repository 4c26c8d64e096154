//! Refs and their logs, and the text that git's `files` backend keeps them in.

use std::collections::BTreeMap;
use std::fmt;

use gix::ObjectId;
use gix::bstr::{BString, ByteSlice};
use gix::hash::Kind;

const MAX_SYMBOLIC_REFS: usize = 5;

pub type Refs = BTreeMap<BString, Target>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Id(ObjectId),
    Symbolic(BString),
    /// Something that git would not have written, and may read in a way of its own.
    Damaged,
}

impl Target {
    /// The content of a loose ref.
    pub fn parse(text: &[u8], hash: Kind) -> Self {
        match text.trim_ascii_end().strip_prefix(b"ref:").map(<[u8]>::trim_ascii) {
            Some(name) if is_valid_name(name) => Self::Symbolic(name.into()),
            Some(_) => Self::Damaged,
            None => parse_id(text.trim_ascii_end(), hash).map_or(Self::Damaged, Self::Id),
        }
    }

    pub fn id(&self) -> Option<ObjectId> {
        if let Self::Id(id) = self { Some(*id) } else { None }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Symbolic(name) => write!(f, "ref: {name}"),
            Self::Damaged => f.write_str("damaged"),
        }
    }
}

pub fn parse_id(hex: &[u8], hash: Kind) -> Option<ObjectId> {
    ObjectId::from_hex(hex).ok().filter(|id| id.kind() == hash)
}

pub fn is_valid_name(name: &[u8]) -> bool {
    gix::validate::reference::name(name.as_bstr()).is_ok()
}

/// Whether each worktree has a ref of this name for itself.
pub fn is_per_worktree(name: &[u8]) -> bool {
    let is_in = |dir: &&str| name.starts_with(dir.as_bytes());
    !name.starts_with(b"refs/") || ["refs/bisect/", "refs/rewritten/", "refs/worktree/"].iter().any(is_in)
}

/// The last ref that `name` leads to, and its id if it has one.
pub fn follow(name: &[u8], mut find: impl FnMut(&[u8]) -> Option<Target>) -> (BString, Option<ObjectId>) {
    let mut name = BString::from(name);
    for _ in 0..MAX_SYMBOLIC_REFS {
        match find(&name) {
            Some(Target::Symbolic(next)) => name = next,
            target => return (name, target.and_then(|target| target.id())),
        }
    }
    (name, None)
}

/// The refs in `packed-refs`. `None` if git's binary search could find something else in it.
pub fn parse_packed(text: &[u8], hash: Kind) -> Option<Refs> {
    let mut lines = text.split_inclusive(|byte| *byte == b'\n').peekable();
    let is_sorted = lines.next_if(|line| line.starts_with(b"#")).is_some_and(|it| it.contains_str(" sorted"));
    let mut refs = Vec::new();
    for line in lines.filter(|line| !line.starts_with(b"^")) {
        let (hex, name) = line.strip_suffix(b"\n")?.split_once_str(" ")?;
        refs.push((BString::from(name), Target::Id(parse_id(hex, hash)?)));
    }
    if !is_sorted {
        refs.sort_by(|one, other| one.0.cmp(&other.0));
    }
    refs.is_sorted_by(|one, other| one.0 < other.0).then(|| refs.into_iter().collect())
}

pub fn find_packed(text: &[u8], name: &[u8], hash: Kind) -> Option<Target> {
    let end = text.find([b" ", name, b"\n"].concat())?;
    parse_id(&text[end.checked_sub(hash.len_in_hex())?..end], hash).map(Target::Id)
}

/// `packed-refs` less some refs, and the lines that say what those peel to.
pub fn packed_without(text: &[u8], is_dropped: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    let mut is_kept = true;
    let kept = text.lines_with_terminator().filter(|line| {
        if !line.starts_with(b"^") {
            is_kept = !line.trim_ascii_end().split_once_str(" ").is_some_and(|(_, name)| is_dropped(name));
        }
        is_kept
    });
    kept.flatten().copied().collect()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogEntry {
    pub old: ObjectId,
    pub new: ObjectId,
    pub name: BString,
    pub email: BString,
    pub seconds: u64,
    /// As written: `-0130` is -130.
    pub zone: i16,
    pub message: BString,
}

impl LogEntry {
    /// A log, oldest first. Git too passes over the lines that it cannot read.
    pub fn parse_all(text: &[u8], hash: Kind) -> Vec<Self> {
        text.lines().filter_map(|line| Self::parse(line, hash)).collect()
    }

    fn parse(line: &[u8], hash: Kind) -> Option<Self> {
        let (line, message) = line.split_once_str("\t").unwrap_or((line, b""));
        let (old, rest) = line.split_once_str(" ")?;
        let (new, rest) = rest.split_once_str(" ")?;
        let (name, rest) = rest.split_once_str("<")?;
        let (email, time) = rest.split_once_str("> ")?;
        let (seconds, zone) = time.to_str().ok()?.split_once(' ')?;
        Some(Self {
            old: parse_id(old, hash)?,
            new: parse_id(new, hash)?,
            name: name.trim_ascii_end().into(),
            email: email.into(),
            seconds: seconds.parse().ok()?,
            zone: zone.parse().ok()?,
            message: message.into(),
        })
    }

    pub fn line(&self) -> Vec<u8> {
        let Self { old, new, name, email, seconds, zone, message } = self;
        let (ids, time) = (format!("{old} {new} "), format!("> {seconds} {zone:+05}\t"));
        [ids.as_bytes(), name, b" <", email, time.as_bytes(), message, b"\n"].concat()
    }

    /// What stays the same when git drops the entries round it.
    pub fn identity(&self) -> (ObjectId, u64, &[u8]) {
        (self.new, self.seconds, &self.message)
    }
}
