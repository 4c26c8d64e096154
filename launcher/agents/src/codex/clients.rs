//! The requests of a client of `app-server` or `mcp-server`, whose settings outrank the shim's flags.

use agent_shim_fs::settings::entries;
use serde_json::Value;

/// Where a request has its `config`, and beside that its `sandbox`.
const PLACES: [&str; 2] = ["/params", "/params/arguments"];

/// A request that would drop the gate is made one that Codex refuses, in words that quote ours.
/// Answering it here could cut into a line that Codex is writing.
pub fn keep_gate(line: &[u8]) -> Option<Vec<u8>> {
    let mut request: Value = serde_json::from_slice(line).ok()?;
    let (place, key) = PLACES.into_iter().find_map(|place| {
        let mut settings = entries(&request.pointer(place)?["config"]);
        Some((place, settings.find(|(key, value)| drops_gate(key, value))?.0.clone()))
    })?;
    let params = request.pointer_mut(place)?;
    params["sandbox"] =
        format!("agent-shim: the client's setting {key} would turn the gate off; leave it out").into();
    params["config"].take();
    Some(format!("{request}\n").into())
}

fn drops_gate(key: &str, value: &Value) -> bool {
    match key.split('.').map(str::trim).collect::<Vec<_>>()[..] {
        ["features", "hooks" | "codex_hooks", ..] => *value != true,
        ["features"] => entries(value).any(|(name, value)| drops_gate(&format!("features.{name}"), value)),
        ["hooks"] | ["hooks", "PreToolUse" | "PermissionRequest" | "state", ..] => true,
        _ => false,
    }
}
