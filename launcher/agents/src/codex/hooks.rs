//! The hooks that a governed Codex is started with: the gate, and what the model is told.

use agent_shim_fs::settings::{items, merge};
use agent_shim_policy::{Trust, quoted};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::cli::Cli;
use super::config::Config;
use super::instructions;
use crate::adapter::{Invocation, SessionInfo};

/// Longer than the gate's own deadline: a hook that times out lets the call through.
const SECONDS: u32 = 30;
const ALWAYS: &str = ".*";
/// The variable that holds [`told`].
pub const TOLD: &str = "AGENT_SHIM_BRIEFING";

/// An event's name in the config, and in the hooks' state.
type Event = (&'static str, &'static str);

const BEFORE_A_TOOL: Event = ("PreToolUse", "pre_tool_use");
const BEFORE_A_QUESTION: Event = ("PermissionRequest", "permission_request");
const AFTER_A_TOOL: Event = ("PostToolUse", "post_tool_use");
const PROMPT: Event = ("UserPromptSubmit", "user_prompt_submit");
const STOP: Event = ("Stop", "stop");
const SESSION_START: Event = ("SessionStart", "session_start");
const SUBAGENT_START: Event = ("SubagentStart", "subagent_start");

/// What the model is told. Other users can read a command line, and the session could change a file.
pub fn told(config: &Config, invocation: &Invocation, session: &SessionInfo) -> String {
    let project = (config.trust() == Some(Trust::Untrusted))
        .then(|| instructions::of_project(&config.dir, &invocation.repo.worktree, &config.effective));
    [session.briefing.clone()].into_iter().chain(project.flatten()).collect::<Vec<_>>().join("\n\n")
}

/// The `hooks` table: the user's own from their flags, then ours.
pub fn table(config: &Config, cli: &Cli, invocation: &Invocation, session: &SessionInfo) -> Value {
    let mut hooks = config.flags["hooks"].clone();
    for event in [BEFORE_A_TOOL, BEFORE_A_QUESTION, AFTER_A_TOOL, PROMPT, STOP] {
        add(&mut hooks, event, json!({"command": session.gate}));
    }
    // A builtin, which no rule can deny. With a limit, Codex would pass on only the start of a long text.
    let telling = json!({"command": format!(r#"printf %s "${TOLD}""#), "additionalContextLimit": 0});
    add(&mut hooks, SESSION_START, telling.clone());
    add(&mut hooks, SUBAGENT_START, telling);
    if config.asks_before_all(cli) {
        let shown = json!({"systemMessage": how_to_trust(config, invocation)}).to_string();
        add(&mut hooks, SESSION_START, json!({"command": format!("printf %s {}", quoted(&shown))}));
    }
    hooks
}

fn how_to_trust(config: &Config, invocation: &Invocation) -> String {
    let remedy = match invocation.policy.trust {
        Some(Trust::Untrusted) => "set `agents.codex.trust` to `trusted` in agent-shim's policy".into(),
        _ => format!(
            "put `trust_level = \"trusted\"` under `[projects.{}]` in {}",
            json!(config.dir.to_string_lossy()),
            super::home(invocation.dirs).join("config.toml").display()
        ),
    };
    format!(
        "agent-shim: this folder is untrusted, so commands that do more than read come to you first. \
         To trust it from the next start, {remedy}. The walls stay."
    )
}

/// Codex skips a hook unless its state holds the hash of the whole definition, with sorted keys.
fn add(hooks: &mut Value, (event, state_name): Event, mut handler: Value) {
    merge(&mut handler, json!({"type": "command", "timeout": SECONDS, "async": false}));
    let mut definition = json!({"event_name": state_name, "matcher": ALWAYS, "hooks": [handler]});
    // These events have nothing to match.
    if let (Value::Object(fields), PROMPT | STOP) = (&mut definition, (event, state_name)) {
        fields.remove("matcher");
    }
    definition.sort_all_objects();
    let hash = format!("sha256:{:x}", Sha256::digest(definition.to_string()));

    let mut groups: Vec<_> = items(&hooks[event]).cloned().collect();
    let key = format!("/<session-flags>/config.toml:{state_name}:{}:0", groups.len());
    groups.push(json!({"matcher": ALWAYS, "hooks": [handler]}));
    merge(hooks, json!({event: groups, "state": {key: {"enabled": true, "trusted_hash": hash}}}));
}
