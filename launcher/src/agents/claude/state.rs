//! Claude's state: where it lies, and which parts of it govern later sessions.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::agents::config::{self, entries, is_empty, without};
use crate::agents::{McpServer, Needs, Setting, folder_in, make_folders, scripts, unless_linked};
use crate::dirs::Dirs;
use crate::paths::real;

const MAIN_FILE: &str = ".claude.json";
/// What `~/.claude.json` links to once it has been carried over.
const CARRIED: &str = ".claude/.claude.json";
const LOCAL_SETTINGS: &str = ".claude/settings.local.json";

const PROTECTED: &[&str] = &[
    ".config.json",
    "CLAUDE.md",
    "agents",
    "commands",
    "daemon.json",
    "hooks",
    "local",
    "output-styles",
    "plugins/cache",
    "plugins/installed_plugins.json",
    "plugins/known_marketplaces.json",
    "plugins/marketplaces",
    "remote-settings.json",
    "rules",
    "settings.json",
    "settings.local.json",
    "skills",
    "workflows",
];
/// The daemon's sockets, and scripts that other live sessions source.
const THROWAWAY: &[&str] = &["daemon", "session-env", "shell-snapshots"];

/// Settings that Claude saves by itself and that run nothing.
const PREFERENCES: &[&str] = &[
    "/$schema",
    "/alwaysThinkingEnabled",
    "/editorMode",
    "/effortLevel",
    "/fastMode",
    "/feedbackSurveyState",
    "/model",
    "/outputStyle",
    "/prefersReducedMotion",
    "/skipAutoPermissionPrompt",
    "/skipDangerousModePermissionPrompt",
    "/spinnerTipsEnabled",
    "/theme",
    "/tui",
    "/verbose",
];
/// What Claude saves when the operator answers one of its prompts.
const ANSWERS: &[&str] = &[
    "/permissions/allow",
    "/enabledMcpjsonServers",
    "/disabledMcpjsonServers",
    "/enableAllProjectMcpServers",
];

pub fn folder(dirs: &Dirs) -> PathBuf {
    folder_in("CLAUDE_CONFIG_DIR").unwrap_or(dirs.home.join(".claude"))
}

pub fn credential_files(dirs: &Dirs) -> Vec<PathBuf> {
    let folder = folder(dirs);
    let inside = [".credentials.json", MAIN_FILE, ".config.json", "backups"].map(|name| folder.join(name));
    let in_home = [MAIN_FILE, ".claude.json.backup"].map(|name| dirs.home.join(name));
    inside.into_iter().chain(in_home).chain(unless_linked(folder.join("settings.json"))).collect()
}

pub fn guard(folder: &Path, setting: &Setting, settings: &Value, needs: &mut Needs) {
    needs.protected = PROTECTED.iter().map(|name| folder.join(name)).collect();
    let servers = server_entries(setting.dirs, &setting.repo.worktree);
    let commands = [settings, &servers[0], &servers[1]];
    needs.protected.extend(scripts::named_in(&commands, folder, "CLAUDE_CONFIG_DIR", &setting.dirs.home));
    needs.throwaway = THROWAWAY.iter().map(|name| folder.join(name)).collect();
    needs.watched = vec![
        folder.join(MAIN_FILE),
        setting.repo.worktree.join(LOCAL_SETTINGS),
        setting.call.cwd.join(LOCAL_SETTINGS),
    ];
    needs.watched.dedup();
}

/// Moves `~/.claude.json` into `~/.claude` and leaves a link in its place.
///
/// Claude saves that file by renaming and locks it with a neighbour, and HOME cannot be granted.
/// Through the link, a Claude started some other way shares the same state.
pub fn carry_over(dirs: &Dirs) -> Result<()> {
    make_folders(&[folder(dirs)])?;
    let (outer, inner) = (dirs.home.join(MAIN_FILE), dirs.home.join(CARRIED));
    if folder_in("CLAUDE_CONFIG_DIR").is_some() || is_carried(&outer) {
        return Ok(());
    }
    let carry = || -> io::Result<()> {
        let turn = File::open(&dirs.home)?;
        turn.lock()?;
        if outer.is_symlink() {
            // Ours, made meanwhile, or the user's own link into their dotfiles, which stays.
            if outer.exists() && inner.symlink_metadata().is_err() {
                fs::copy(&outer, &inner)?;
            }
            return Ok(());
        }
        if outer.exists() {
            if inner.symlink_metadata().is_ok() {
                let backups = inner.with_file_name("backups");
                fs::create_dir_all(&backups)?;
                fs::rename(
                    &inner,
                    backups.join(format!("set-aside-{}.json", jiff::Timestamp::now().as_second())),
                )?;
            }
            move_file(&outer, &inner)?;
        }
        symlink(CARRIED, &outer)
    };
    carry().with_context(|| {
        format!(
            "cannot move {} to {}; copy it there, and set CLAUDE_CONFIG_DIR to that folder",
            outer.display(),
            inner.display()
        )
    })
}

pub fn carry_back(dirs: &Dirs) -> Result<()> {
    let (outer, inner) = (dirs.home.join(MAIN_FILE), dirs.home.join(CARRIED));
    let saved = |path: &Path| fs::metadata(path).and_then(|found| found.modified()).ok();
    let has_state = inner.symlink_metadata().is_ok_and(|found| found.is_file());
    let carried = if is_carried(&outer) {
        fs::remove_file(&outer).and_then(|()| if has_state { move_file(&inner, &outer) } else { Ok(()) })
    } else if outer.is_symlink() && has_state && saved(&inner) > saved(&outer) {
        fs::copy(&inner, &outer).and_then(|_| fs::remove_file(&inner))
    } else {
        Ok(())
    };
    carried
        .with_context(|| format!("cannot move {} to {}; move it yourself", inner.display(), outer.display()))
}

fn is_carried(outer: &Path) -> bool {
    fs::read_link(outer).is_ok_and(|target| target == Path::new(CARRIED))
}

/// In a container `~/.claude` is often a volume of its own.
fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            fs::copy(from, to).and_then(|_| fs::remove_file(from))
        }
        moved => moved,
    }
}

pub fn governing_part(path: &Path, content: &[u8]) -> Option<Value> {
    let in_folder = |name| path.parent().is_some_and(|folder| folder.ends_with(name));
    let is_own = in_folder(".claude") || folder_in("CLAUDE_CONFIG_DIR").as_deref() == path.parent();
    match path.file_name()?.to_str()? {
        MAIN_FILE => {
            let main = config::parse(path, content)?;
            let mut part = pick(&main, &["mcpServers", "env"]);
            for (folder, project) in entries(&main["projects"]) {
                let project = pick(project, &["mcpServers", "allowedTools"]);
                part.extend((!project.is_empty()).then(|| (format!("projects.{folder}"), project.into())));
            }
            Some(part.into())
        }
        "settings.json" | "settings.local.json" | "remote-settings.json" if is_own => {
            Some(without(config::parse(path, content)?, PREFERENCES))
        }
        // Each running Claude leaves its pid here in the plugins that it uses.
        _ if in_folder(".in_use") && path.iter().any(|part| part == "plugins") => Some(Value::Null),
        _ => None,
    }
}

fn pick(table: &Value, keys: &[&str]) -> Map<String, Value> {
    let is_set = |value: &Value| !is_empty(value) && *value != json!([]);
    let picked = entries(table).filter(|(key, value)| keys.contains(&key.as_str()) && is_set(value));
    picked.map(|(key, value)| (key.clone(), value.clone())).collect()
}

pub fn only_grants_permissions(path: &Path, before: &[u8], after: &[u8]) -> bool {
    let rest = |content: &[u8]| {
        let settings = governing_part(path, if content.is_empty() { b"{}" } else { content })?;
        Some(without(settings, ANSWERS))
    };
    path.ends_with(LOCAL_SETTINGS) && rest(before).is_some_and(|before| Some(before) == rest(after))
}

/// The tables of the user's own servers and of those for this worktree.
fn server_entries(dirs: &Dirs, worktree: &Path) -> [Value; 2] {
    /// Skips the rest of the file, which can be megabytes long.
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Servers {
        mcp_servers: Value,
        projects: HashMap<PathBuf, Servers>,
    }
    let path = real(&folder_in("CLAUDE_CONFIG_DIR").unwrap_or(dirs.home.clone()).join(MAIN_FILE));
    let main = config::content_of(&path).and_then(|content| serde_json::from_slice(&content).ok());
    let Servers { mcp_servers, mut projects } = main.unwrap_or_default();
    [mcp_servers, projects.remove(worktree).unwrap_or_default().mcp_servers]
}

pub fn mcp_servers(dirs: &Dirs, worktree: &Path) -> Vec<McpServer> {
    let server = |(name, server): (&String, &Value)| {
        // `${NAME:-default}` does without its variable.
        let text = server.to_string();
        let variables = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        McpServer::new(name, server, variables.filter(|name| !name.contains(":-")))
    };
    server_entries(dirs, worktree).iter().flat_map(entries).map(server).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_servers_and_grants_govern_in_the_main_file() {
        let part = |text: &str| governing_part(Path::new("/h/.claude/.claude.json"), text.as_bytes());
        let idle = r#"{"numStartups":7,"projects":{"/p":{"mcpServers":{},"allowedTools":[],"lastCost":1}}}"#;
        assert_eq!(part(idle), Some(json!({})));
        assert_ne!(part(r#"{"projects":{"/p":{"mcpServers":{"x":{"command":"x"}}}}}"#), part(idle));
        assert_ne!(part(r#"{"mcpServers":{"x":{"command":"x"}}}"#), part(idle));
        assert_eq!(part("{"), None);
    }

    #[test]
    fn a_new_allow_rule_is_an_answer_but_a_hook_or_a_lost_deny_rule_is_not() {
        let path = Path::new("/p/.claude/settings.local.json");
        let grants =
            |before: &str, after: &str| only_grants_permissions(path, before.as_bytes(), after.as_bytes());
        let allow = r#"{"permissions":{"allow":["Bash(ls *)"]}}"#;
        assert!(grants("", allow));
        assert!(!grants("", r#"{"permissions":{"allow":["Bash"]},"hooks":{"Stop":[]}}"#));
        assert!(!grants(r#"{"permissions":{"deny":["Bash(rm *)"]}}"#, allow));
        assert!(!grants("{", "{"));
    }
}
