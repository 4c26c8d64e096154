//! The real Claude Code and Codex, started through their shims and driven by a scripted model.

mod asking;
mod claude;
mod codex;
mod described;
mod differential;
mod gate;
mod git;
mod own_rules;
mod plugins;
pub mod tui;
mod upkeep;
mod walls;

/// Checks that `text` has `part` in it.
#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is missing from:\n{text}");
}

/// An MCP server that offers nothing, and saves its environment in the file that `$1` names.
pub const MCP_SERVER: &str = r#"#!/bin/sh
env > "$1"
while read -r line; do
  id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"s","version":"1"}}';;
    *'"tools/list"'*) result='{"tools":[]}';;
    *) [ -z "$id" ] || echo '{"jsonrpc":"2.0","id":'$id',"error":{"code":-32601,"message":"no such method"}}'; continue;;
  esac
  [ -z "$id" ] || echo '{"jsonrpc":"2.0","id":'$id',"result":'"$result}"
done
"#;

/// Shell text that gives a test folders of its own for managed settings.
const OWN_ETC: &str = "layer=$(mktemp -d); chmod 755 $layer; mount -nt tmpfs none $layer; mkdir $layer/b $layer/b/claude-code $layer/b/codex
    mount -nt overlay none -o lowerdir=$layer/b:/etc /etc; umount -nl $layer; rmdir $layer
    mount -nt tmpfs none /etc/claude-code; mount -nt tmpfs none /etc/codex";
