//! Covering a folder but for some holes. Landlock can only allow, so keeping one folder out means granting its siblings.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use crate::paths::is_within;

/// The fewest paths that cover `root` without the holes that lie in it.
pub fn around<'h>(root: &Path, holes: impl IntoIterator<Item = &'h Path>) -> Vec<PathBuf> {
    let mut holes: Vec<_> = holes.into_iter().filter(|hole| is_within(hole, root)).collect();
    holes.sort_unstable();
    let mut covering = Vec::new();
    cover(root, &holes, &mut covering);
    covering
}

/// `holes` are sorted, and all lie in `path`.
fn cover(path: &Path, holes: &[&Path], covering: &mut Vec<PathBuf>) {
    match holes.first() {
        None => return covering.push(path.to_owned()),
        Some(hole) if hole.as_os_str() == path.as_os_str() => return,
        Some(_) => {}
    }
    let mut names = Vec::<std::ffi::OsString>::new();
    match fs::read_dir(path) {
        Ok(entries) => {
            let real =
                entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
            names.extend(real.map(|entry| entry.file_name()));
        }
        // A folder that may be entered but not listed, as /home often is.
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            names.extend(
                holes.iter().filter_map(|hole| hole.strip_prefix(path).ok()?.iter().next().map(Into::into)),
            );
        }
        Err(_) => {}
    }
    names.sort_unstable();
    names.dedup();
    let step = |hole: &Path| hole.strip_prefix(path).ok()?.iter().next().map(OsStr::to_owned);
    let (steps, mut at): (Vec<_>, _) = (holes.iter().map(|hole| step(hole).unwrap_or_default()).collect(), 0);
    for name in names {
        at += steps[at..].iter().take_while(|step| **step < name).count();
        match steps[at..].iter().take_while(|step| **step == name).count() {
            0 => covering.push(path.join(name)),
            count => cover(&path.join(name), &holes[at..at + count], covering),
        }
    }
}
