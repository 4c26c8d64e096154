//! The first part of a snapshot as version 1 stored it. Its tree is stored as today's is.

use std::path::PathBuf;

use agent_shim_fs::disk;
use agent_shim_fs::git::history::History;
use agent_shim_fs::git::index::Tracked;
use agent_shim_policy::{
    CommandPattern, Exemption, HostPattern, Judge, NetworkMode, Origin, PathPattern, Policy, Rules, RunMode,
    Scope, Trust,
};
use serde::Deserialize;

use crate::format::Tag;
use crate::rules::{self, Depth, Root};
use crate::tree::Tree;

pub const TAG: Tag = b"agent-shim snapshot 1\n";

/// postcard stores no names and no nesting, so only the order of the fields matters.
#[derive(Deserialize)]
pub struct Saved {
    /// `writable`, `secret`, `protected`, `scratch` and `sockets`.
    paths: [Rules<PathPattern>; 5],
    _commands: (Rules<CommandPattern>, Rules<String>),
    _network_and_probe: (Option<NetworkMode>, Rules<HostPattern>, Option<PathBuf>),
    probe_required: bool,
    undo_max_size: Option<u64>,
    _agent: (Option<RunMode>, Option<PathBuf>, Option<Trust>, Rules<String>),
    _notes: (Vec<String>, Vec<(Origin, String)>),
    scope: Option<Scope>,
    depth: Depth,
    worktree: Vec<u8>,
    excludes: (Vec<u8>, Option<Vec<u8>>),
    roots: Vec<Root>,
    global: Vec<Vec<u8>>,
    absent: Tracked,
    history: Option<History>,
}

impl Saved {
    pub fn migrate(self, exemptions: Vec<Exemption>) -> super::Saved {
        let Self { probe_required, undo_max_size, depth, worktree, roots, global, absent, history, .. } =
            self;
        let ([_, secret, protected, scratch, _], (operator_excludes, excludes)) = (self.paths, self.excludes);
        let policy = Policy { secret, protected, scratch, undo_max_size, ..Policy::default() };
        let mut judge = Judge::new(&policy, disk::as_path(&worktree), None);
        (judge.scopes, judge.exemptions) = (self.scope.into_iter().collect(), exemptions);
        let undo_max_size = policy.undo_max_size();
        let rules = rules::SessionRules {
            judge,
            depth,
            worktree,
            operator_excludes,
            excludes,
            undo_max_size,
            probe_required,
        };
        super::Saved {
            tree: Tree::default(),
            rules,
            roots,
            global,
            absent,
            history,
            moment: Default::default(),
        }
    }
}
