//! The shims `claude` and `codex`, and the command `agent-shim`.
#![allow(dead_code, unused_imports)]

mod agents;
mod dirs;
mod git;
mod host;
mod members;
mod sweep;
mod sys;
mod terminal;
mod trail;
mod undo;

fn main() {}
