//! From patterns to the places that they name on this disk.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use agent_shim_fs::links::{real, with_links};
use agent_shim_fs::paths::is_within;
use agent_shim_policy::{PathPattern, Policy, Rule};
use anyhow::{Result, bail};
use rustix::fs::{Access, access};

/// What a pattern matches now. One without a wildcard names its path, whether or not that exists.
///
/// `with_unlistable` adds each folder that hides its names but that a session could still get into.
pub fn expand(pattern: &PathPattern, with_unlistable: bool) -> Vec<PathBuf> {
    if pattern.depth() == Some(0) {
        return vec![pattern.base().to_owned()];
    }
    let mut found = Vec::new();
    let mut pending = vec![(pattern.base().to_owned(), 1)];
    while let Some((dir, level)) = pending.pop() {
        let listing = fs::read_dir(&dir);
        if with_unlistable && listing.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        {
            let is_own = dir.metadata().is_ok_and(|it| it.uid() == rustix::process::geteuid().as_raw());
            found.extend((is_own || access(&dir, Access::EXEC_OK).is_ok()).then_some(dir));
        }
        for entry in listing.into_iter().flatten().flatten() {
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

/// Whether a widening entry's wildcard has matched a link to a place that the machine's policy keeps it from.
pub fn leads_beyond(policy: &Policy, rule: &Rule<PathPattern>, path: &Path) -> bool {
    rule.pattern.depth() != Some(0) && path.is_symlink() && !policy.admits_target(&rule.origin, &real(path))
}

/// Where a grant leads. A link that an agent could have made must not lead out of what it may write.
pub fn resolve_grant(grant: &Path, agents_write: &[PathBuf]) -> Result<PathBuf> {
    let Some((real, links)) = with_links(grant) else { return Ok(grant.to_owned()) };
    let leads_out = |link: &&PathBuf| {
        agents_write
            .iter()
            .any(|area| is_within(link.parent().unwrap_or(link), area) && !is_within(&real, area))
    };
    if let Some(link) = links.iter().find(leads_out) {
        bail!(
            "the grant {} goes through the link {}, which an agent can change; grant {} itself if you mean it",
            grant.display(),
            link.display(),
            real.display()
        );
    }
    Ok(real)
}
