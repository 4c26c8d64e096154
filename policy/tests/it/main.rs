//! The formats and the decisions, through the crate's public interface.

mod commands;
mod files;
mod layers;
mod paths;
mod schemas;

use std::path::Path;

use agent_shim_policy::{Context, Document, Error, Layers, Policy, Scope};

const WORKTREE: &str = "/home/op/work/api";

fn context(agent: &str) -> Context<'_> {
    Context {
        home: Path::new("/home/op"),
        worktree: Path::new(WORKTREE),
        agent,
        agents: &["claude", "codex", "run"],
        variable: &|name| (name == "DATA").then(|| "/srv/data".into()),
        resolve: &|_| None,
    }
}

fn document(name: &str, text: &str) -> Document {
    Document { name: name.into(), text: text.into() }
}

fn merge(operator: &str, worktree: Option<&str>, agent: &str) -> Result<Policy, Error> {
    let worktree = worktree.map(|text| document("worktree.yaml", text));
    Layers { operator: document("operator.yaml", operator), grants: None, worktree }.merge(&context(agent))
}

/// The operator's policy with these keys.
fn policy(keys: &str) -> Policy {
    merge(&format!("version: 1\n{keys}\n"), None, "run").unwrap()
}

fn scope(text: &str) -> Result<Scope, Error> {
    Scope::parse(&document("scope.yaml", text), &context("run"))
}
