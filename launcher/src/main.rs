//! The shims `claude` and `codex`, and the command `agent-shim`.
#![allow(dead_code)]

mod agents;
mod dirs;
mod git;
mod terminal;

fn main() {}
