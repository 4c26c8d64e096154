//! The commands that an agent's settings tell it to run, and the scripts in its state folder that they name.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use agent_shim_fs::paths::normalize;
use agent_shim_fs::settings::{entries, items, strings};
use serde_json::Value;

/// The keys, in either agent's settings, that hold a command line or part of one.
const COMMAND_KEYS: &[&str] = &[
    "apiKeyHelper",
    "args",
    "awsAuthRefresh",
    "awsCredentialExport",
    "command",
    "gcpAuthRefresh",
    "headersHelper",
    "notify",
    "otelHeadersHelper",
];
const EXTENSIONS: &[&str] =
    &["bash", "cjs", "fish", "js", "lua", "mjs", "php", "pl", "py", "rb", "sh", "ts", "zsh"];

/// The command lines in `settings`, but for those of MCP servers.
pub fn command_lines(settings: &Value) -> Vec<String> {
    let quoted = |words: Vec<&str>| shlex::try_join(words).ok();
    let in_entry = |(key, value): (&String, &Value)| match (key.as_str(), value.as_str()) {
        ("mcp_servers" | "mcpServers" | "env" | "args", _) => Vec::new(),
        ("notify", None) => Vec::from_iter(quoted(strings(value).collect())),
        ("command", Some(program)) if settings["args"].is_array() => {
            Vec::from_iter(quoted([program].into_iter().chain(strings(&settings["args"])).collect()))
        }
        (key, Some(line)) if COMMAND_KEYS.contains(&key) => vec![line.to_owned()],
        _ => command_lines(value),
    };
    entries(settings).flat_map(in_entry).chain(items(settings).flat_map(command_lines)).collect()
}

pub fn guard_hooks<'a>(layers: impl Iterator<Item = &'a Value>) -> Vec<String> {
    layers.flat_map(|settings| command_lines(&settings["hooks"]["PreToolUse"])).collect()
}

/// The scripts beneath `dir` that `settings` name. `variable` is the one that can stand for the folder.
pub fn named_in(settings: &[&Value], dir: &Path, variable: &str, home: &Path) -> Vec<PathBuf> {
    let mut lines = Vec::new();
    settings.iter().for_each(|settings| collect_commands(settings, false, &mut lines));
    let mut spellings = vec![format!("{}/", dir.display()), format!("${variable}/")];
    if let Ok(rest) = dir.strip_prefix(home) {
        spellings.extend(["~", "$HOME"].map(|home| format!("{home}/{}/", rest.display())));
    }
    let mut scripts = Vec::new();
    for line in lines.iter().map(|line| line.replace(['"', '\'', '{', '}', '\\'], "")) {
        for (at, spelling) in spellings.iter().flat_map(|spelling| line.match_indices(spelling)) {
            if !line[..at].trim_end().ends_with('>') {
                scripts.extend(script_at(&line[at + spelling.len()..], dir));
            }
        }
    }
    scripts.sort();
    scripts.dedup();
    scripts
}

fn collect_commands<'a>(value: &'a Value, is_command: bool, lines: &mut Vec<&'a str>) {
    match value {
        Value::String(line) if is_command => lines.push(line),
        Value::Array(items) => items.iter().for_each(|item| collect_commands(item, is_command, lines)),
        Value::Object(table) => {
            table
                .iter()
                .for_each(|(key, value)| collect_commands(value, COMMAND_KEYS.contains(&&**key), lines));
        }
        _ => {}
    }
}

/// The script whose path, relative to `dir`, begins `text`. Logs and other data that a hook
/// writes there must stay writable.
fn script_at(text: &str, dir: &Path) -> Option<PathBuf> {
    const MAX_SPACES_IN_A_NAME: usize = 4;
    let text = text.split([';', '|', '&', '<', '>', '(', ')', '`', '\n']).next()?;
    let ends = text.match_indices([' ', '\t']).map(|(end, _)| end).chain([text.len()]);
    let paths: Vec<_> =
        ends.take(MAX_SPACES_IN_A_NAME + 1).map(|end| normalize(dir.join(&text[..end]))).collect();
    let path = paths.iter().find(|path| path.exists()).unwrap_or(&paths[0]);
    let is_script = match (path.extension(), path.metadata()) {
        (Some(extension), _) if EXTENSIONS.iter().any(|known| extension == *known) => true,
        (extension, Ok(found)) => {
            found.is_file() && (extension.is_none() || found.permissions().mode() & 0o111 != 0)
        }
        (_, Err(_)) => false,
    };
    (is_script && path.starts_with(dir)).then(|| path.clone())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn command_lines_are_verbatim_and_leave_out_servers() {
        let settings = json!({
            "apiKeyHelper": "pass  show 'key'",
            "hooks": {"Stop": [{"hooks": [{"command": "say", "args": ["all done"]}]}]},
            "mcp_servers": {"near": {"command": "server"}},
            "notify": ["node", "notify.js"],
        });
        assert_eq!(command_lines(&settings), ["pass  show 'key'", "say 'all done'", "node notify.js"]);
    }

    #[test]
    fn scripts_are_found_however_they_are_spelt_and_data_is_left_alone() {
        let home = tempfile::tempdir().unwrap();
        let dir = home.path().join(".claude");
        std::fs::create_dir(&dir).unwrap();
        for name in ["plain", "two words.sh", "log", "history.jsonl"] {
            std::fs::write(dir.join(name), "").unwrap();
        }
        let settings = json!({
            "statusLine": {"command": "bash -c '\"${HOME}\"/.claude/missing.py; sh $DIR/plain' >> ~/.claude/log"},
            "apiKeyHelper": "\"$HOME/.claude/two words.sh\" ~/.claude/history.jsonl ~/.claude/../outside.sh",
            "notify": ["node", dir.join("notify.js")],
            "permissions": {"allow": ["Read(~/.claude/rule.sh)"]},
        });
        let expected = ["missing.py", "notify.js", "plain", "two words.sh"].map(|name| dir.join(name));
        assert_eq!(named_in(&[&settings], &dir, "DIR", home.path()), expected);
    }
}
