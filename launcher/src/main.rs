//! The shims `claude` and `codex`, and the command `agent-shim`.
#![allow(dead_code, unused_imports)]

mod agents;
mod dirs;
mod git;
mod host;
mod members;
mod sys;
mod terminal;
mod trail;

fn main() {}
