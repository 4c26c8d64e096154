//! The formats and the decisions, through the crate's public interface.

mod commands;
mod files;
mod layers;
mod paths;

use std::path::Path;
use std::sync::LazyLock;

use agent_shim_policy::{AgentKeys, Context, Document, Error, Facts, Guard, Judge, Layers, Policy, Scope};

const WORKTREE: &str = "/home/op/work/api";

static KEYS: LazyLock<[String; 3]> = LazyLock::new(|| ["run", "real", "trust"].map(String::from));
static PROTECTED: LazyLock<[String; 1]> = LazyLock::new(|| ["**/.claude/settings.json".into()]);
static AGENTS: LazyLock<[AgentKeys; 3]> = LazyLock::new(|| {
    [
        AgentKeys { name: "claude", keys: &KEYS[..2], protected: &*PROTECTED, scratch: &[] },
        AgentKeys { name: "codex", keys: &*KEYS, ..AgentKeys::default() },
        AgentKeys { name: "run", ..AgentKeys::default() },
    ]
});

/// The guard on a path, which is absolute or lies in the worktree.
fn guard(policy: &Policy, path: &str, facts: Facts) -> Option<Guard> {
    let worktree = Path::new(WORKTREE);
    Judge::new(policy, worktree, None).place_alone(&worktree.join(path), facts).guard
}

fn context(agent: &str) -> Context<'_> {
    Context {
        home: Path::new("/home/op"),
        worktree: Path::new(WORKTREE),
        agent,
        agents: &*AGENTS,
        variable: &|name| (name == "DATA").then(|| "/srv/data".into()),
        resolve: &|_| None,
    }
}

fn document(name: &str, text: &str) -> Document {
    Document { name: name.into(), text: text.into() }
}

fn merge(operator: &str, worktree: Option<&str>, agent: &str) -> Result<Policy, Error> {
    let worktree = worktree.map(|text| document("worktree.yaml", text));
    Layers { machine: None, operator: document("operator.yaml", operator), grants: None, worktree }
        .merge(&context(agent))
}

/// The operator's policy with these keys.
fn policy(keys: &str) -> Policy {
    merge(&format!("version: 1\n{keys}\n"), None, "run").unwrap()
}

fn scope(text: &str) -> Result<Scope, Error> {
    Scope::parse(&document("scope.yaml", text), &context("run"))
}
