//! What the watcher asks before it lets a git command run.

use std::io;

use agent_shim_fs::git::refs::{is_per_worktree, parse_id};
use agent_shim_policy::Reason;
use anyhow::{Context, Result};
use gix::ObjectId;
use gix::bstr::BString;

use super::refs::SEARCHED;
use super::{Additions, PathRules};
use crate::repository::owner::Evidence;
use crate::repository::record::GitRecord;
use crate::repository::scan::Care;
use crate::repository::view::{MAIN, STASH};
use crate::store::Store;

/// A session's record, brought up to this moment for one question and then dropped.
pub struct Present {
    store: Store,
    pub(crate) record: GitRecord,
}

impl Present {
    pub fn capture(mut store: Store, session: &str, evidence: Evidence) -> Result<Self> {
        let mut record =
            GitRecord::load(&store, session)?.context("git's state at launch is not on record")?;
        let mut keeper = record.keeper(&store);
        record.advance(&mut store, &mut keeper, Care::Refs, evidence)?;
        Ok(Self { store, record })
    }

    /// Whether the session itself could not have made what a fetch brought.
    pub fn has_fetched_a_breach(&self, rules: &PathRules) -> io::Result<bool> {
        let additions = Additions::find(&self.store, &self.record, false, &[])?;
        let head = additions.views[0].head(additions.area())?.1;
        let mut fetched = self.record.moves.iter().filter(|it| it.is_remote() && it.after.is_some());
        Ok(fetched.any(|it| {
            let changes = additions.between(additions.id(&it.before).or(head), additions.id(&it.after));
            let mut changes = changes.into_iter().flatten();
            changes.any(|(path, leaves)| rules.broken(&additions.graph.objects, &path, leaves).is_some())
        }))
    }

    /// The first of these full names that is someone else's ref.
    pub fn foreign_ref<'n>(&self, names: &'n [String]) -> io::Result<Option<&'n String>> {
        let additions = Additions::find(&self.store, &self.record, true, &[])?;
        let [launch, now] = &additions.views;
        let (own, made) = (additions.own_branches()?, additions.made());
        let (stashes, is_others) = (now.stashes()?, |entry| !additions.made_stash(entry).unwrap_or(false));
        for name in names {
            let number = name.strip_prefix("refs/stash@{").and_then(|it| it.strip_suffix('}')?.parse().ok());
            let entry = number.and_then(|number| stashes.iter().rev().nth(number));
            let is_foreign = match name.as_bytes() {
                STASH => stashes.iter().any(is_others),
                // One that was there at launch is left to the sweep, and undo has it.
                _ if number.is_some() => {
                    let kept = launch.stashes()?;
                    entry.is_some_and(|it| is_others(it) && kept.iter().all(|old| old.new != it.new))
                }
                name if is_per_worktree(name) => false,
                name => {
                    own.iter().all(|own| own != name)
                        && now.target(MAIN, name)?.is_some()
                        && !made.contains(name)
                }
            };
            if is_foreign {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// The first of a push's destinations that is someone else's branch, here or at a remote. `destinations` gets
    /// the local branches, and `at_remote` a name of which nothing here knows better.
    pub fn foreign_destination(
        &self,
        destinations: impl FnOnce(&[String]) -> Vec<String>,
        at_remote: impl Fn(&str) -> bool,
    ) -> io::Result<Option<String>> {
        let additions = Additions::find(&self.store, &self.record, true, &[])?;
        let ([launch, now], own) = (&additions.views, additions.own_branches()?);
        let (old, new, made) = (launch.stack(MAIN)?, now.stack(MAIN)?, additions.made());
        let names = || old.refs.keys().chain(new.refs.keys()).filter_map(|name| str::from_utf8(name).ok());
        let branches: Vec<_> =
            names().filter_map(|it| Some(it.strip_prefix("refs/heads/")?.to_owned())).collect();

        let began_with_push = |name: &[u8]| {
            now.log(MAIN, name)
                .is_ok_and(|log| log.first().is_some_and(|it| it.message.starts_with(b"update by push")))
        };
        let is_taken = |branch: &String| {
            let local = format!("refs/heads/{branch}");
            let is_tracking = |name: &str| {
                name.strip_prefix("refs/remotes/")
                    .and_then(|it| it.split_once('/'))
                    .is_some_and(|it| it.1 == branch)
            };
            let is_known = |name: &str| {
                let is_made = || made.contains(name.as_bytes());
                name == local && !is_made()
                    || is_tracking(name) && !(is_made() && began_with_push(name.as_bytes()))
            };
            own.iter().all(|own| *own != local) && (names().any(is_known) || at_remote(branch))
        };
        Ok(destinations(&branches).into_iter().find(is_taken))
    }

    /// Why `sources`, as the worktree with `git_dir` reads them, may not be pushed: a path or a name, and the rule.
    pub fn push_breach(
        &self,
        git_dir: &[u8],
        sources: &[String],
        rules: &PathRules,
    ) -> io::Result<Option<(BString, Reason)>> {
        let known = Additions::find(&self.store, &self.record, true, &[])?;
        let area = agent_shim_fs::disk::beneath(&self.record.own.common_dir, git_dir).unwrap_or(MAIN);
        let mut tips = Vec::new();
        for source in sources {
            let Some(found) = known.resolve(area, source)? else {
                let rule = Reason::other(
                    "it cannot be checked against the scope; name a branch or a full commit id",
                );
                return Ok(Some((source[..].into(), rule)));
            };
            tips.extend(found);
        }
        let offences = Additions::find(&self.store, &self.record, true, &tips)?.offences(&tips, rules)?;
        Ok(offences.first().map(|it| (it.path.clone(), it.reason())))
    }
}

impl Additions<'_> {
    /// All that a name, a pattern or an id could mean, with any `~N` or `^` after it.
    fn resolve(&self, area: &[u8], source: &str) -> io::Result<Option<Vec<ObjectId>>> {
        let now = &self.views[1];
        let (name, steps) = source.split_at(source.find(['~', '^']).unwrap_or(source.len()));
        let mut ids = Vec::from_iter(parse_id(name.as_bytes(), now.hash));
        for full in SEARCHED.map(|dir| format!("{dir}{}", if name == "@" { "HEAD" } else { name })) {
            ids.extend(now.follow(area, full.as_bytes())?.1);
            if let Some((start, end)) = full.split_once('*') {
                let stack = now.stack(MAIN)?;
                let matches =
                    |name: &BString| name.starts_with(start.as_bytes()) && name.ends_with(end.as_bytes());
                ids.extend(stack.refs.iter().filter(|(name, _)| matches(name)).filter_map(|(_, it)| it.id()));
            }
        }
        let ids: Option<Vec<_>> =
            ids.into_iter().map(|id| self.ancestor(self.graph.peel(id), steps)).collect();
        Ok(ids.filter(|ids| !ids.is_empty() || name.contains('*')))
    }

    fn ancestor(&self, mut id: ObjectId, mut steps: &str) -> Option<ObjectId> {
        while let Some((kind, rest)) = steps.split_at_checked(1) {
            let digits;
            (digits, steps) = rest.split_at(rest.find(['~', '^']).unwrap_or(rest.len()));
            let number: usize = if digits.is_empty() { 1 } else { digits.parse().ok()? };
            let (times, parent) =
                if kind == "~" { (number, 0) } else { (number.min(1), number.saturating_sub(1)) };
            id = (0..times).try_fold(id, |id, _| self.graph.parents(id).get(parent).copied())?;
        }
        Some(id)
    }
}
