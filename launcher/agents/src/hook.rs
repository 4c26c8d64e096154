//! The input and output of hooks, which have the same frame in all agents.

use std::env;
use std::path::{Path, PathBuf};

use agent_shim_fs::paths;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::adapter::Action;

/// Why a hook is called, other than to ask about a tool call.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Moment {
    Start,
    /// The operator has sent a prompt in the conversation with this id.
    Prompt(String),
    /// The tool call with this id is over.
    After(String),
    /// The model has ended its turn.
    Stop,
}

impl Moment {
    pub fn of(hook_input: &Value) -> Option<Self> {
        Some(match hook_input["hook_event_name"].as_str()? {
            "SessionStart" => Self::Start,
            "UserPromptSubmit" => Self::Prompt(conversation(hook_input)),
            "PostToolUse" | "PostToolUseFailure" => Self::After(call_id(hook_input)),
            "Stop" => Self::Stop,
            _ => return None,
        })
    }

    /// Whether the hook's output reaches the model.
    pub fn has_a_say(&self) -> bool {
        matches!(self, Self::Prompt(_) | Self::After(_))
    }
}

/// The output by which the hook that got this input tells the model `text`.
pub fn telling(hook_input: &Value, text: &str) -> Value {
    json!({"hookSpecificOutput": {"hookEventName": hook_input["hook_event_name"], "additionalContext": text}})
}

/// What a shell call that has just ended printed, or why another call failed.
pub fn call_output(hook_input: &Value) -> String {
    let response = &hook_input["tool_response"];
    let is_shell = hook_input["tool_name"].as_str().is_some_and(|name| name.eq_ignore_ascii_case("bash"));
    let printed = [response, &response["stdout"], &response["stderr"]].into_iter().filter(|_| is_shell);
    printed.chain([&hook_input["error"]]).filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
}

/// A resumed conversation keeps it.
fn conversation(hook_input: &Value) -> String {
    hook_input["session_id"].as_str().unwrap_or_default().chars().take(200).collect()
}

fn call_id(hook_input: &Value) -> String {
    hook_input["tool_use_id"].as_str().unwrap_or_default().to_owned()
}

/// A tool call, for the record.
#[derive(Debug, Serialize, Deserialize)]
pub struct CallSummary {
    pub id: String,
    pub conversation: String,
    pub tool: String,
    /// Its command line, the files that it edits, or else its input.
    pub command: String,
}

impl CallSummary {
    /// `None` if the hook is asked again about a call that it has seen.
    pub fn of(hook_input: &Value, actions: &[Action]) -> Option<Self> {
        let cwd = hook_input["cwd"].as_str().unwrap_or_default();
        let subject = |action: &Action| match action {
            Action::Shell { line, .. } => Some(line.clone()),
            Action::Write(path) => Some(path.strip_prefix(cwd).unwrap_or(path).to_string_lossy().into()),
            _ => None,
        };
        let mut subjects: Vec<_> = actions.iter().filter_map(subject).collect();
        if matches!(actions.first(), Some(Action::Shell { .. })) {
            subjects.truncate(1);
        }
        let input = &hook_input["tool_input"];
        let alone = || input["path"].as_str().filter(|_| input["pattern"].is_null());
        let file = input["file_path"].as_str().or(input["filePath"].as_str()).or_else(alone);
        let rest = || file.map_or_else(|| input.to_string(), str::to_owned);
        (hook_input["hook_event_name"] != "PermissionRequest").then(|| Self {
            id: call_id(hook_input),
            conversation: conversation(hook_input),
            tool: hook_input["tool_name"].as_str().unwrap_or_default().to_owned(),
            command: if subjects.is_empty() { rest() } else { subjects.join(" ") },
        })
    }

    /// Whether an MCP server carries it out.
    pub fn is_for_a_server(&self) -> bool {
        self.tool.starts_with("mcp__")
    }
}

pub(crate) struct ToolCall<'a> {
    pub tool: &'a str,
    pub cwd: &'a Path,
    input: &'a Value,
}

impl<'a> ToolCall<'a> {
    pub fn read(hook_input: &'a Value) -> Result<Self> {
        let cwd = hook_input["cwd"].as_str().map(Path::new).filter(|cwd| cwd.is_absolute());
        Ok(Self {
            tool: hook_input["tool_name"].as_str().context("the hook's input names no tool")?,
            cwd: cwd.context("the hook's input has no full path in `cwd`")?,
            input: &hook_input["tool_input"],
        })
    }

    pub fn has(&self, field: &str) -> bool {
        self.input[field].is_string()
    }

    pub fn text(&self, field: &str) -> Result<&'a str> {
        self.input[field].as_str().with_context(|| format!("the call of {} has no `{field}`", self.tool))
    }

    pub fn shell(&self) -> Result<Action> {
        Ok(Action::Shell { line: self.text("command")?.to_owned(), cwd: self.cwd.to_owned() })
    }

    /// The files that a text for `apply_patch` changes.
    pub fn patched(&self, patch: &str) -> Vec<Action> {
        const HEADERS: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];
        let path = |line: &str| {
            HEADERS
                .iter()
                .find_map(|header| Some(self.cwd.join(line.trim().strip_prefix(header)?.trim_start())))
        };
        patch.lines().filter_map(path).map(Action::Write).collect()
    }

    pub fn path(&self, field: &str) -> Result<PathBuf> {
        Ok(paths::typed(self.text(field)?, self.cwd, &env::home_dir().unwrap_or_default()))
    }
}
