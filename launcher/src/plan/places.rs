//! From patterns to the places that they name on this disk.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use agent_shim_policy::{PathPattern, normalize};
use anyhow::{Result, bail};

use crate::paths::{MOST_LINKS, is_within, lies_in, through_links};

/// What a pattern matches now. One without a wildcard names its path, whether or not that exists.
pub fn expand(pattern: &PathPattern) -> Vec<PathBuf> {
    if pattern.depth() == Some(0) {
        return vec![pattern.base().to_owned()];
    }
    let mut found = Vec::new();
    let mut pending = vec![(pattern.base().to_owned(), 1)];
    while let Some((folder, level)) = pending.pop() {
        for entry in crate::files::entries(&folder) {
            let (path, is_dir) = (entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir()));
            if pattern.matches(&path, is_dir) {
                found.push(path);
            } else if is_dir && pattern.depth().is_none_or(|depth| level < depth) {
                pending.push((path, level + 1));
            }
        }
    }
    found
}

/// The fewest paths that cover `root` without any of the holes. Landlock can only allow, so
/// keeping one folder out means granting its siblings.
pub fn around(root: &Path, holes: &[PathBuf]) -> Vec<PathBuf> {
    let mut covering = Vec::new();
    if !lies_in(root, holes) {
        cover(root, &holes.iter().map(PathBuf::as_path).collect::<Vec<_>>(), &mut covering);
    }
    covering
}

fn cover(path: &Path, holes: &[&Path], covering: &mut Vec<PathBuf>) {
    let holes: Vec<_> = holes.iter().copied().filter(|hole| is_within(hole, path)).collect();
    if holes.is_empty() {
        return covering.push(path.to_owned());
    }
    if holes.iter().any(|hole| hole.as_os_str() == path.as_os_str()) {
        return;
    }
    let mut children = BTreeSet::new();
    match fs::read_dir(path) {
        Ok(entries) => {
            let real =
                entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
            children.extend(real.map(|entry| entry.file_name()));
        }
        // A folder that may be entered but not listed, as /home often is.
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            children.extend(
                holes.iter().filter_map(|hole| hole.strip_prefix(path).ok()?.iter().next().map(Into::into)),
            );
        }
        Err(_) => {}
    }
    children.into_iter().for_each(|name| cover(&path.join(name), &holes, covering));
}

/// Where a grant leads. A link that an agent could have made must not lead out of what it may write.
pub fn resolve_grant(grant: &Path, agents_write: &[PathBuf]) -> Result<PathBuf> {
    let Some(real) = through_links(grant) else { return Ok(grant.to_owned()) };
    let mut path = grant.to_owned();
    for _ in 0..MOST_LINKS {
        let Some(link) = path.ancestors().filter(|part| part.is_symlink()).last() else { break };
        let folder = link.parent().unwrap_or(link);
        if agents_write.iter().any(|area| is_within(folder, area) && !is_within(&real, area)) {
            bail!(
                "the grant {} goes through the link {}, which an agent can change; grant {} itself if you mean it",
                grant.display(),
                link.display(),
                real.display()
            );
        }
        path = normalize(&folder.join(fs::read_link(link)?).join(path.strip_prefix(link)?));
    }
    Ok(real)
}
