//! What needs an operator, for a webhook: the events themselves, and a `text` for chat services.

use agent_shim_sys::terminal::plain;
use agent_shim_trail::{Cursor, Logged};
use serde_json::{Value, json};

use super::{Format, Source};

const MAX_LINES: usize = 10;
const MAX_CHARACTERS: usize = 300;

pub const FORMAT: Format = Format {
    cursor: Cursor::Webhook,
    takes_history: false,
    wants: |event| headline(event).is_some(),
    encode,
    is_passing: |status| status == 429 || status >= 500,
    partial: |_| (0, ""),
};

fn encode(source: &Source, events: &[&Logged]) -> Value {
    let lines: Vec<_> = events.iter().filter_map(|event| headline(event)).collect();
    let mut text = vec![format!("agent-shim of {} on {}:", source.user, source.host)];
    text.extend(lines.iter().take(MAX_LINES).map(|line| as_code(line)));
    text.extend((lines.len() > MAX_LINES).then(|| format!("and {} more", lines.len() - MAX_LINES)));
    json!({"text": text.join("\n"), "host": source.host, "user": source.user, "events": events})
}

/// `None` for an event that is not worth a call.
fn headline(event: &Logged) -> Option<String> {
    let (session, text) = (event.session.as_deref().unwrap_or_default(), |field| event.text(field));
    match event.event.as_str() {
        "violation" => Some(format!("violation in session {session}: {}: {}", text("path"), text("rule"))),
        "sweep-incomplete" => Some(format!("incomplete sweep of session {session}: {}", text("reason"))),
        "shim-init-failed" => Some(format!("{} did not start: {}", text("agent"), text("reason"))),
        "session-lost" => {
            Some(format!("the shim of session {session} was killed; verdict: {}", text("verdict")))
        }
        "trail-edited" => Some(format!("the trail was edited: {}", text("text"))),
        "limit-reached" => Some(format!("limit in session {session}: {}", text("text"))),
        "unshimmed-agent" => {
            let is_stopped = event.detail.get("stopped").is_some_and(|it| it == true);
            let fate = if is_stopped { ", and was stopped" } else { "" };
            Some(format!("{} ran unshimmed as {} in {}{fate}", text("agent"), text("user"), text("folder")))
        }
        _ => None,
    }
}

/// A file's name must not become a mention or a link in a chat.
fn as_code(line: &str) -> String {
    let line: String = plain(line).chars().take(MAX_CHARACTERS).collect();
    format!("`{}`", line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('`', "'"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alert_says_that_it_was_stopped_only_if_it_was_and_version_1_does_not_tell() {
        let mut alert = json!({
            "seq": 1, "time": "2027-01-02T05:26:09Z", "event": "unshimmed-agent", "agent": "codex", "user": "dev", "folder": "/w",
        });
        let said = |alert: &Value| headline(&serde_json::from_value(alert.clone()).unwrap()).unwrap();
        assert_eq!(said(&alert), "codex ran unshimmed as dev in /w");
        alert["stopped"] = false.into();
        assert_eq!(said(&alert), "codex ran unshimmed as dev in /w");
        alert["stopped"] = true.into();
        assert_eq!(said(&alert), "codex ran unshimmed as dev in /w, and was stopped");
    }
}
