//! The `prefix_rule` calls in Codex's rule files, as far as their text tells.

use std::path::Path;

use agent_shim_fs::files::entries;
use agent_shim_fs::links::real;
use agent_shim_fs::settings::{content_of, strings};
use serde_json::Value;

pub struct PrefixRule {
    /// Each is a word or a list of alternatives. Empty if the pattern is computed.
    pattern: Vec<Value>,
    pub allows: bool,
}

pub fn in_dir(dir: &Path) -> Vec<PrefixRule> {
    let files = entries(dir)
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|it| it == "rules"));
    files
        .filter_map(|path| content_of(&real(&path)))
        .flat_map(|it| parse(&String::from_utf8_lossy(&it)))
        .collect()
}

fn parse(text: &str) -> Vec<PrefixRule> {
    let code: String = text.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
    let rule = |call: &str| {
        let list = call.split_once("pattern").and_then(|(_, rest)| rest.trim_start().strip_prefix('='));
        let pattern = list.and_then(|list| serde_json::Deserializer::from_str(list).into_iter().next()?.ok());
        let restricts = ["\"prompt\"", "\"forbidden\""].iter().any(|decision| call.contains(decision));
        PrefixRule { pattern: pattern.unwrap_or_default(), allows: !restricts }
    };
    code.replace('\'', "\"").split("prefix_rule(").skip(1).map(rule).collect()
}

/// Whether a rule lets a git command of this line out of the sandbox with no question.
pub fn allow_git(rules: &[PrefixRule], line: &str) -> bool {
    let commands = line.split([';', '&', '|', '\n']).map(|it| it.split_whitespace().collect::<Vec<_>>());
    commands.filter(|words| words.first() == Some(&"git")).any(|words| {
        rules.iter().filter(|rule| rule.allows && (1..=words.len()).contains(&rule.pattern.len())).any(
            |rule| {
                rule.pattern
                    .iter()
                    .zip(&words)
                    .all(|(wanted, word)| wanted == word || strings(wanted).any(|it| it == *word))
            },
        )
    })
}

/// Whether a rule of the operator's or their organisation's could be why Codex asks about this line.
pub fn may_ask_about(state: &Path, line: &str) -> bool {
    let line = line.replace(['"', '\'', '\\'], "");
    let is_named = |first: &Value| {
        first
            .as_str()
            .into_iter()
            .chain(strings(first))
            .any(|name| line.contains(name.rsplit('/').next().unwrap_or(name)))
    };
    let mut own = [&state.join("rules"), Path::new("/etc/codex/rules")]
        .into_iter()
        .flat_map(in_dir)
        .collect::<Vec<_>>();
    own.retain(|rule| !rule.allows);
    let mut managed = super::cloud::requirements(state).into_iter().chain([super::conflicts::requirements()]);
    own.iter().any(|rule| rule.pattern.first().is_none_or(is_named))
        || managed.any(|it| !it.value["rules"].is_null())
}
