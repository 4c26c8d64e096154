//! Codex.

mod cli;
mod config;
mod hooks;
mod instructions;
mod overrides;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use agent_shim_policy::RunMode;
use anyhow::Result;
use serde_json::Value;

use super::config::{entries, items, parse, read_own, strings, without};
use super::hook::ToolCall;
use super::{
    Action, Agent, Call, HookQuery, McpServer, Needs, Purpose, Request, Session, Setting, Start, is_gate,
    output, real, scripts,
};
use crate::dirs::{Dirs, search_path};
use cli::Cli;
use config::Config;

const PROTECTED: &[&str] = &[
    ".env",
    "AGENTS.md",
    "AGENTS.override.md",
    "agents",
    "config.toml",
    "environments.toml",
    "hooks",
    "hooks.json",
    "packages",
    "plugins/cache",
    "prompts",
];
/// The daemon's sockets, and programs and scripts that other live sessions run.
const THROWAWAY: &[&str] = &["app-server-control", "app-server-daemon", "shell_snapshots", "tmp"];
/// Settings that Codex saves by itself and that run nothing.
const PREFERENCES: &[&str] = &[
    "/model",
    "/model_reasoning_effort",
    "/notice",
    "/personality",
    "/plan_mode_reasoning_effort",
    "/service_tier",
    "/tui/model_availability_nux",
    "/tui/screen_reader_detection_done",
    "/tui/theme",
];
const PLUGIN_CATALOGUE: &[&str] = &["github.com:443", "api.github.com:443"];
const PATCH_HEADERS: &[&str] = &["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];

pub struct Codex;

fn home(dirs: &Dirs) -> PathBuf {
    super::folder_in("CODEX_HOME").unwrap_or(dirs.home.join(".codex"))
}

impl Agent for Codex {
    fn name(&self) -> &'static str {
        "codex"
    }

    fn default_run(&self) -> RunMode {
        RunMode::Supervise
    }

    fn request(&self, call: &Call) -> Result<Request> {
        Cli::read(call).request()
    }

    fn needs(&self, setting: &Setting) -> Result<Needs> {
        let (cli, home) = (Cli::read(setting.call), home(setting.dirs));
        let config = Config::read(&cli, setting);
        let mut needs = Needs {
            writable: config.state_folders(setting.dirs),
            credential_variables: config.credential_variables(),
            hosts: config::HOSTS.iter().map(ToString::to_string).collect(),
            optional_hosts: PLUGIN_CATALOGUE,
            endpoints: config.endpoints(&cli),
            ..Needs::default()
        };
        if setting.request.purpose == Purpose::Upkeep {
            if cli.subcommand() == "update" {
                needs.writable.extend(real::npm_folders(&setting.program_of(self)?, setting.dirs));
            }
            return Ok(needs);
        }
        needs.network_sandboxed = true;
        // The TUI fetches its announcements there, and no setting stops it.
        needs.idle_hosts = &["raw.githubusercontent.com:443"];

        needs.read_only = config.read_only(&cli);
        needs.protected = PROTECTED.iter().map(|name| home.join(name)).collect();
        needs.protected.extend(profiles_and_skills(&home));
        let commands = [&config.own, &read_own(&home.join("hooks.json"))];
        needs.protected.extend(scripts::named_in(&commands, &home, "CODEX_HOME", &setting.dirs.home));
        needs.throwaway = THROWAWAY.iter().map(|name| home.join(name)).collect();
        // "Don't ask again" holds only if Codex can save it.
        needs.copied = vec![home.join("rules")];
        needs.watched = vec![home.join("rules"), home.join("skills")];
        needs
            .writable
            .extend(cli.output().map(|file| output::grant("-o", &file, setting)).transpose()?.flatten());
        Ok(needs)
    }

    fn credential_files(&self, dirs: &Dirs) -> Vec<PathBuf> {
        let files = ["auth.json", ".credentials.json", ".env"].map(|name| home(dirs).join(name));
        files.into_iter().chain(super::unless_linked(home(dirs).join("config.toml"))).collect()
    }

    fn real_program(&self, _call: &Call, dirs: &Dirs, configured: Option<&Path>) -> Result<PathBuf> {
        // The native installer's link goes through `current`, and so follows updates by itself.
        real::find(self.name(), dirs, configured, || None)
    }

    fn prepare(&self, setting: &Setting) -> Result<()> {
        super::make_folders(&[home(setting.dirs).join("rules")])?;
        Cli::read(setting.call).output().map_or(Ok(()), |file| output::create("-o", &file, setting))
    }

    fn start(&self, setting: &Setting, session: &Session) -> Result<Start> {
        let cli = Cli::read(setting.call);
        if setting.request.purpose != Purpose::Work {
            // The installer links its new version into this folder, and edits a profile unless it is on PATH.
            let links = session.tmp.join("bin");
            let path = env::join_paths(search_path().into_iter().chain([links.clone()]))?;
            let environment =
                vec![("CODEX_INSTALL_DIR".into(), Some(links.into())), ("PATH".into(), Some(path))];
            return Ok(Start { args: setting.call.args.clone(), environment });
        }
        let (mut args, config) = (cli.unsandboxed(), Config::read(&cli, setting));
        for text in overrides::for_session(&config, &cli, setting, session)? {
            args.extend([OsString::from("-c"), text.into()]);
        }
        args.extend_from_slice(cli.line.rest());
        let told = hooks::told(&config, setting, session);
        Ok(Start { args, environment: vec![(hooks::TOLD.into(), Some(told.into()))] })
    }

    fn actions(&self, hook_input: &Value) -> Result<Vec<Action>> {
        let call = ToolCall::read(hook_input)?;
        let patched = |patch: &str| -> Vec<Action> {
            let path = |line: &str| {
                PATCH_HEADERS.iter().find_map(|header| Some(call.cwd.join(line.trim().strip_prefix(header)?)))
            };
            patch.lines().filter_map(path).map(Action::Write).collect()
        };
        Ok(match call.tool {
            "apply_patch" => patched(call.text("command")?),
            "Bash" => {
                // Codex applies `apply_patch <<EOF` itself, with no shell and no exec.
                let line = call.text("command")?;
                let is_patch =
                    ["apply_patch", "applypatch"].iter().any(|name| line.trim_start().starts_with(name));
                [if is_patch { patched(line) } else { Vec::new() }, vec![call.shell()?]].concat()
            }
            "view_image" => vec![Action::Read(call.path("path")?)],
            _ => Vec::new(),
        })
    }

    fn governing_part(&self, path: &Path, content: &[u8]) -> Option<Value> {
        let bundled = path.ancestors().find(|folder| folder.ends_with("skills/.system"));
        if bundled.and_then(|folder| folder.ancestors().nth(2)).is_some_and(is_home) {
            return Some(Value::Null);
        }
        let is_config = path.to_str()?.ends_with("config.toml") && is_home(path.parent()?);
        is_config.then(|| Some(without(parse(path, content)?, PREFERENCES))).flatten()
    }

    fn only_grants_permissions(&self, path: &Path, before: &[u8], after: &[u8]) -> bool {
        let is_answer = |line: &str| {
            let pattern = line
                .strip_prefix("prefix_rule(pattern=")
                .and_then(|rest| rest.strip_suffix(r#", decision="allow")"#));
            line.is_empty()
                || pattern.is_some_and(|pattern| serde_json::from_str::<Vec<String>>(pattern).is_ok())
        };
        let added = after.strip_prefix(before).and_then(|added| str::from_utf8(added).ok());
        path.ends_with("rules/default.rules")
            && path.ancestors().nth(2).is_some_and(is_home)
            && added.is_some_and(|added| added.lines().all(is_answer))
    }

    fn hook_query(&self) -> HookQuery {
        HookQuery {
            args: &["app-server"],
            input: r#"{"id":1,"method":"initialize","params":{"clientInfo":{"name":"agent-shim","version":"1"}}}
                {"method":"initialized"}
                {"id":2,"method":"hooks/list","params":{}}
"#,
            lists_gate: |reply| {
                let is_active = |hook: &Value| hook["enabled"] == true && hook["trustStatus"] == "trusted";
                let mut hooks = items(&reply["result"]["data"][0]["hooks"]);
                (reply["id"] == 2).then(|| hooks.any(|hook| is_gate(&hook["command"]) && is_active(hook)))
            },
        }
    }

    fn mcp_servers(&self, setting: &Setting) -> Vec<McpServer> {
        servers(&Config::read(&Cli::read(setting.call), setting).own)
    }
}

fn is_home(folder: &Path) -> bool {
    Dirs::find().is_ok_and(|dirs| crate::paths::real(&home(&dirs)) == folder)
}

/// Codex rewrites `skills/.system` after each update, so only its neighbours can be sealed.
fn profiles_and_skills(home: &Path) -> Vec<PathBuf> {
    let list = |folder: &Path| crate::files::entries(folder).map(|entry| entry.path());
    let profiles = list(home).filter(|path| path.to_string_lossy().ends_with(".config.toml"));
    profiles.chain(list(&home.join("skills")).filter(|path| !path.ends_with(".system"))).collect()
}

fn servers(config: &Value) -> Vec<McpServer> {
    let server = |(name, server): (&String, &Value)| {
        let in_headers = entries(&server["env_http_headers"]).filter_map(|(_, name)| name.as_str());
        let variables = strings(&server["env_vars"]).chain(server["bearer_token_env_var"].as_str());
        McpServer::new(name, server, variables.chain(in_headers))
    };
    entries(&config["mcp_servers"]).filter(|(_, server)| server["enabled"] != false).map(server).collect()
}
