//! One changed path as a patch for `git apply`. What git cannot carry becomes lines that begin with `#`.

use std::io;

use agent_shim_fs::disk;
use agent_shim_policy::Control;
use gix::bstr::ByteSlice;
use gix::objs::Kind;

use super::hunks;
use super::hunks::Hunks;
use crate::fingerprint;
use crate::node::{ChangeKind, Content, Node};
use crate::record::{Item, Record};
use crate::store::Store;

/// Both sides of a patch are held in memory.
const MAX_SHOWN: u64 = 128 << 20;
const CONTEXT: u32 = 3;
const LINK: u32 = 0o120000;

#[derive(Clone, Copy, PartialEq)]
pub enum PatchUse {
    Applying,
    /// Binary files are only named.
    Reading,
}

/// One side of a change, as git sees it.
struct Blob {
    mode: u32,
    content: Vec<u8>,
}

use agent_shim_policy::Exemption;

use crate::findings::shown;
use crate::upkeep;

pub fn of(store: &Store, record: &Record, item: &Item, exemptions: &[Exemption], purpose: PatchUse) -> Hunks {
    let path = disk::bytes(shown(&record.worktree, &item.path));
    let note = |remark: &str| format!("# {}: {}{remark}\n", item.kind, quoted("", path)).into_bytes();
    let only_note = |remark: &str| Hunks { text: note(remark), remark: remark.into(), ..Hunks::default() };
    if item.secret {
        return only_note(" (secret, so not shown)");
    }
    if item.place.is_scratch() && !item.violation {
        return only_note(" (ignored by git, so not shown)");
    }
    let modes = item.before.as_ref().zip(item.after.as_ref()).map(|(old, new)| (old.meta, new.meta));
    let portable = !item.place.outside
        && !path.starts_with(b"/")
        && !path.split_str("/").any(|name| name.eq_ignore_ascii_case(b".git"));
    if let Some((old, new)) = modes.filter(|_| item.kind == ChangeKind::Mode) {
        return match (git_mode(old.mode), git_mode(new.mode)) {
            (old_mode, new_mode) if portable && old.is_file() && old_mode != new_mode => Hunks {
                text: (title(path) + &mode_lines(old_mode, new_mode)).into_bytes(),
                ..Hunks::default()
            },
            _ => only_note(&format!(" ({:o} to {:o})", old.permissions(), new.permissions())),
        };
    }
    let sides =
        blob(store, item.before.as_ref()).and_then(|old| Ok((old, blob(store, item.after.as_ref())?)));
    let body = sides.and_then(|(old, new)| match (&old, &new) {
        (None, None) => Ok(only_note(" (an empty folder or a special file)")),
        _ if !portable => Ok(commented(note(""), item, exemptions, old, new)),
        (Some(was), Some(is)) if (was.mode == LINK) != (is.mode == LINK) => {
            let mut both = git_patch(record, path, (old.as_ref(), None), purpose)?;
            let second = git_patch(record, path, (None, new.as_ref()), purpose)?;
            both.text.extend(second.text);
            Ok(Hunks { added: second.added, ..both })
        }
        _ => git_patch(record, path, (old.as_ref(), new.as_ref()), purpose),
    });
    body.unwrap_or_else(|error| only_note(&format!(" (not shown: {error})")))
}

fn git_mode(mode: u32) -> u32 {
    if mode & 0o100 == 0 { 0o100644 } else { 0o100755 }
}

fn blob(store: &Store, node: Option<&Node>) -> io::Result<Option<Blob>> {
    let Some(node) = node else { return Ok(None) };
    let (mode, content) = match (&node.content, node.kept()) {
        (Content::Link(target), _) => (LINK, target.to_bytes().to_vec()),
        _ if !node.meta.is_file() => return Ok(None),
        _ if node.meta.size > MAX_SHOWN => return Err(io::Error::other("it is too large")),
        (_, Some(hash)) => (git_mode(node.meta.mode), store.read(hash)?),
        (_, None) => return Err(io::Error::other("its content was not kept")),
    };
    Ok(Some(Blob { mode, content }))
}

/// A change in a git folder or outside the worktree. Such files hold tokens, so only what governs is shown.
fn commented(
    mut text: Vec<u8>,
    item: &Item,
    exemptions: &[Exemption],
    old: Option<Blob>,
    new: Option<Blob>,
) -> Hunks {
    let upkeep = upkeep::of(exemptions, disk::as_path(&item.path));
    let [old, new] = [old, new].map(|blob| blob.map(|blob| blob.content));
    let is_git_config = item.place.control == Some(Control::Config);
    let part = |side: &Option<Vec<u8>>| match side {
        Some(content) => fingerprint::governing_part(&upkeep, &item.path, content, is_git_config),
        None => Some(Vec::new()),
    };
    let parts = part(&old).zip(part(&new)).filter(|(old, new)| old != new);
    let (old, new) = parts.unwrap_or((old.unwrap_or_default(), new.unwrap_or_default()));
    if hunks::is_binary(&old) || hunks::is_binary(&new) {
        return Hunks { text, is_binary: true, ..Hunks::default() };
    }
    let body = hunks::unified(&old, &new, 0);
    for line in body.text.lines_with_terminator() {
        text.extend_from_slice(b"#   ");
        text.extend_from_slice(line);
    }
    Hunks { text, ..body }
}

fn title(path: &[u8]) -> String {
    format!("diff --git {} {}\n", quoted("a/", path), quoted("b/", path))
}

fn mode_lines(old: u32, new: u32) -> String {
    if old == new { String::new() } else { format!("old mode {old:o}\nnew mode {new:o}\n") }
}

fn git_patch(
    record: &Record,
    path: &[u8],
    sides: (Option<&Blob>, Option<&Blob>),
    purpose: PatchUse,
) -> io::Result<Hunks> {
    let mut head = title(path);
    head += &match sides {
        (Some(old), Some(new)) => mode_lines(old.mode, new.mode),
        (Some(old), None) => format!("deleted file mode {:o}\n", old.mode),
        (None, new) => format!("new file mode {:o}\n", new.map_or(0, |new| new.mode)),
    };
    let [old, new] = [sides.0, sides.1].map(|blob| blob.map_or(&[][..], |blob| &blob.content));
    let name = |prefix, side: Option<&Blob>| side.map_or("/dev/null".into(), |_| quoted(prefix, path));
    let (old_name, new_name) = (name("a/", sides.0), name("b/", sides.1));

    let mut body = Hunks { is_binary: hunks::is_binary(old) || hunks::is_binary(new), ..Hunks::default() };
    if !body.is_binary {
        body = hunks::unified(old, new, CONTEXT);
        if !body.text.is_empty() {
            head += &format!("--- {old_name}\n+++ {new_name}\n");
        }
    } else if purpose == PatchUse::Reading {
        head += &format!("Binary files {old_name} and {new_name} differ\n");
    } else {
        let hash = record.history.as_ref().map_or(gix::hash::Kind::Sha1, |history| history.hash());
        let id = |side: Option<&Blob>| {
            let id =
                side.map_or(Ok(hash.null()), |blob| gix::objs::compute_hash(hash, Kind::Blob, &blob.content));
            id.map_err(|error| io::Error::other(error.to_string()))
        };
        head += &format!("index {}..{}\nGIT binary patch\n", id(sides.0)?, id(sides.1)?);
        body.text = [hunks::literal(new)?, hunks::literal(old)?].concat();
    }
    body.text.splice(..0, head.into_bytes());
    Ok(body)
}

/// A path as git writes it: in C's quotes if it holds anything but plain ASCII.
fn quoted(prefix: &str, path: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\".contains(byte);
    let spell = |byte: &u8| {
        if is_plain(byte) || *byte == b' ' { char::from(*byte).into() } else { format!("\\{byte:03o}") }
    };
    let spelt: String = path.iter().map(spell).collect();
    if path.iter().all(is_plain) { format!("{prefix}{spelt}") } else { format!("\"{prefix}{spelt}\"") }
}
