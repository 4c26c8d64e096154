//! The hooks that a governed Codex is started with: the gate, and what the model is told.

use std::fs;

use agent_shim_policy::Trust;
use anyhow::{Context, Result};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::config::Config;
use super::instructions;
use crate::agents::config::{items, merge};
use crate::agents::{Session, Setting};

/// Longer than the gate's own deadline: a hook that times out lets the call through.
const SECONDS: u32 = 30;
const ALWAYS: &str = ".*";
/// A resumed conversation still holds what it was told.
const WITH_A_NEW_CONTEXT: &str = "startup|clear|compact";

/// An event's name in the config, and in the hooks' state.
type Event = (&'static str, &'static str);

const BEFORE_A_TOOL: Event = ("PreToolUse", "pre_tool_use");
const SESSION_START: Event = ("SessionStart", "session_start");
const SUBAGENT_START: Event = ("SubagentStart", "subagent_start");

/// The `hooks` table: the user's own from their flags, then ours.
pub fn table(config: &Config, setting: &Setting, session: &Session) -> Result<Value> {
    let mut hooks = config.flags["hooks"].clone();
    add(&mut hooks, BEFORE_A_TOOL, ALWAYS, json!({"command": session.gate}));
    let project = (config.trust() == Some(Trust::Untrusted))
        .then(|| instructions::of_project(&config.folder, &setting.repo.worktree, &config.effective))
        .flatten();
    let texts =
        [("briefing", Some(&session.briefing), ALWAYS), ("project", project.as_ref(), WITH_A_NEW_CONTEXT)];
    for (name, text, occasion) in texts {
        let Some(text) = text else { continue };
        // In a file, since other users can read a command line. A nested Codex shares the folder.
        let file = session.tmp.join(format!("agent-shim-{name}-{}", std::process::id()));
        fs::write(&file, text).with_context(|| format!("cannot write {}", file.display()))?;
        // With a limit, Codex would give the model only the start of a long text.
        let telling = json!({"command": format!("cat {}", file.display()), "additionalContextLimit": 0});
        add(&mut hooks, SESSION_START, occasion, telling.clone());
        add(&mut hooks, SUBAGENT_START, ALWAYS, telling);
    }
    Ok(hooks)
}

/// Codex skips a hook unless its state holds the hash of the whole definition, with sorted keys.
fn add(hooks: &mut Value, (event, state_name): Event, matcher: &str, mut handler: Value) {
    merge(&mut handler, json!({"type": "command", "timeout": SECONDS, "async": false}));
    let mut definition = json!({"event_name": state_name, "matcher": matcher, "hooks": [handler]});
    definition.sort_all_objects();
    let hash = format!("sha256:{:x}", Sha256::digest(definition.to_string()));

    let mut groups: Vec<_> = items(&hooks[event]).cloned().collect();
    let key = format!("/<session-flags>/config.toml:{state_name}:{}:0", groups.len());
    groups.push(json!({"matcher": matcher, "hooks": [handler]}));
    merge(hooks, json!({event: groups, "state": {key: {"enabled": true, "trusted_hash": hash}}}));
}
