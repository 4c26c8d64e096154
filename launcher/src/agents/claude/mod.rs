//! Claude Code.

mod cli;
mod settings;
mod state;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use agent_shim_policy::RunMode;
use anyhow::Result;
use serde_json::Value;

use super::config::{endpoint, items};
use super::hook::ToolCall;
use super::{
    Action, Agent, Call, HookQuery, McpServer, Needs, Purpose, Request, Session, Setting, Start, is_gate,
    real,
};
use crate::dirs::{Dirs, Xdg};
use cli::Cli;
use settings::Settings;

const HOSTS: &[&str] =
    &["api.anthropic.com:443", "claude.ai:443", "platform.claude.com:443", "mcp-proxy.anthropic.com:443"];
const BASE_URLS: &[&str] = &[
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_AWS_BASE_URL",
    "ANTHROPIC_BEDROCK_BASE_URL",
    "ANTHROPIC_FOUNDRY_BASE_URL",
    "ANTHROPIC_VERTEX_BASE_URL",
];
const CREDENTIALS: &[&str] = &[
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_AWS_API_KEY",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "ANTHROPIC_FOUNDRY_AUTH_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
];

pub struct Claude;

impl Agent for Claude {
    fn name(&self) -> &'static str {
        "claude"
    }

    fn default_run(&self) -> RunMode {
        RunMode::Exec
    }

    fn request(&self, call: &Call) -> Result<Request> {
        Cli::read(call).request()
    }

    fn needs(&self, setting: &Setting) -> Result<Needs> {
        let (cli, folder) = (Cli::read(setting.call), state::folder(setting.dirs));
        let settings = Settings::read(&cli, setting)?;
        let mut needs = Needs {
            writable: vec![folder.clone()],
            credential_variables: CREDENTIALS.iter().map(ToString::to_string).collect(),
            network_sandboxed: settings.had_sandbox(),
            hosts: HOSTS.iter().map(ToString::to_string).collect(),
            variables: settings.variables(),
            ..Needs::default()
        };
        needs.endpoints.extend(BASE_URLS.iter().filter_map(|name| endpoint(&settings.variable(name)?)));
        needs.hosts.extend(settings.sandbox_hosts());
        if setting.request.purpose == Purpose::Upkeep {
            needs.hosts.push("downloads.claude.ai:443".into());
            needs.writable.extend(self.changed_by_upkeep(&cli, setting));
        } else {
            state::guard(&folder, setting, &settings.own, &mut needs);
        }
        Ok(needs)
    }

    fn credential_files(&self, dirs: &Dirs) -> Vec<PathBuf> {
        state::credential_files(dirs)
    }

    fn real_program(&self, call: &Call, dirs: &Dirs, configured: Option<&Path>) -> Result<PathBuf> {
        match Cli::read(call).editors_program.filter(|program| real::is_real(program)) {
            Some(program) => Ok(program.to_owned()),
            None => real::find(self.name(), dirs, configured, || self.successor(dirs)),
        }
    }

    /// The native installer adds versions, but leaves alone a `~/.local/bin/claude` that is not its own.
    fn successor(&self, dirs: &Dirs) -> Option<PathBuf> {
        let linked = fs::read_link(real::kept_program(self.name(), dirs)).map(|target| dirs.bin.join(target));
        match linked
            .as_deref()
            .ok()
            .and_then(Path::parent)
            .filter(|folder| folder.ends_with("claude/versions"))
        {
            Some(versions) => highest_version(versions),
            None => highest_version(&native_folders(dirs)[0].join("versions"))
                .filter(|_| real::find(self.name(), dirs, None, || None).is_err()),
        }
    }

    fn prepare(&self, setting: &Setting) -> Result<()> {
        state::carry_over(setting.dirs)?;
        if Cli::read(setting.call).is_update() {
            super::make_folders(&native_folders(setting.dirs))?;
        }
        Ok(())
    }

    fn restore(&self, dirs: &Dirs) -> Result<()> {
        state::carry_back(dirs)
    }

    fn start(&self, setting: &Setting, session: &Session) -> Result<Start> {
        let cli = Cli::read(setting.call);
        let mut environment = vec![
            ("CLAUDE_CONFIG_DIR".into(), Some(state::folder(setting.dirs).into())),
            ("CLAUDE_CODE_TMPDIR".into(), None),
        ];
        if setting.request.purpose != Purpose::Work {
            return Ok(Start { args: cli.args.to_vec(), environment });
        }
        environment.extend(settings::PINNED.iter().map(|(name, value)| (name.into(), Some(value.into()))));
        let own = cli.line.last(&["--append-system-prompt"]).unwrap_or_default().to_string_lossy();
        let prompt = format!("{own}\n\n{}", session.briefing);
        let mut ours = settings::governed(&cli, session)?;
        ours.push(("--append-system-prompt", prompt.trim_start().into()));

        // The last of a repeated flag wins, so the user's own are replaced where they stand.
        let spelt = |(name, value): &(&str, OsString)| vec![OsString::from(name), value.clone()];
        let mut args: Vec<_> = ours.iter().flat_map(spelt).collect();
        args.extend(cli.line.replacing(|flag| {
            ours.iter().find(|(name, _)| *name == flag.name && *name != "--plugin-dir").map(spelt)
        }));
        args.extend_from_slice(cli.line.rest());
        Ok(Start { args, environment })
    }

    fn actions(&self, hook_input: &Value) -> Result<Vec<Action>> {
        let call = ToolCall::read(hook_input)?;
        Ok(match call.tool {
            "Bash" => vec![call.shell()?],
            "Monitor" if call.has("command") => vec![call.shell()?],
            "Read" => vec![Action::Read(call.path("file_path")?)],
            "Grep" | "Glob" if call.has("path") => vec![Action::Read(call.path("path")?)],
            "Write" | "Edit" | "MultiEdit" => vec![Action::Write(call.path("file_path")?)],
            "NotebookEdit" => vec![Action::Write(call.path("notebook_path")?)],
            _ => Vec::new(),
        })
    }

    fn governing_part(&self, path: &Path, content: &[u8]) -> Option<Value> {
        state::governing_part(path, content)
    }

    fn only_grants_permissions(&self, path: &Path, before: &[u8], after: &[u8]) -> bool {
        state::only_grants_permissions(path, before, after)
    }

    fn excludes_own_state(&self, line: &[u8]) -> bool {
        line.starts_with(b"**/.claude/")
    }

    fn hook_query(&self) -> HookQuery {
        HookQuery {
            args: &[
                "-p",
                "--verbose",
                "--input-format=stream-json",
                "--output-format=stream-json",
                "--strict-mcp-config",
                "--no-session-persistence",
            ],
            input: concat!(
                r#"{"type":"control_request","request_id":"1","request":{"subtype":"get_hooks_listing"}}"#,
                "\n"
            ),
            lists_gate: |reply| {
                let listing = reply.get("response")?.get("response")?;
                let is_off = ["disabledByPolicy", "managedOnly", "pluginOnly", "allDisabled"]
                    .iter()
                    .any(|reason| listing["policy"][reason] == true);
                Some(!is_off && items(&listing["hooks"]).any(|hook| is_gate(&hook["commandText"])))
            },
        }
    }

    fn mcp_servers(&self, setting: &Setting) -> Vec<McpServer> {
        state::mcp_servers(setting.dirs, &setting.repo.worktree)
    }
}

impl Claude {
    fn changed_by_upkeep(&self, cli: &Cli, setting: &Setting) -> Vec<PathBuf> {
        let Setting { dirs, repo, .. } = setting;
        if cli.is_update() {
            let program = setting.program_of(self).unwrap_or_default();
            [native_folders(dirs), real::npm_folders(&program, dirs)].concat()
        } else if cli.changes_project() && !dirs.bin.starts_with(&repo.worktree) {
            vec![repo.worktree.clone()]
        } else {
            Vec::new()
        }
    }
}

/// Where the native installer keeps its versions, downloads and locks.
fn native_folders(dirs: &Dirs) -> Vec<PathBuf> {
    [Xdg::Data, Xdg::Cache, Xdg::State].map(|base| base.folder(&dirs.home).join("claude")).into()
}

fn highest_version(versions: &Path) -> Option<PathBuf> {
    let numbered = fs::read_dir(versions).ok()?.flatten().filter_map(|entry| {
        let number: Result<Vec<u64>, _> = entry.file_name().to_str()?.split('.').map(str::parse).collect();
        Some((number.ok()?, entry.path()))
    });
    numbered.filter(|(_, path)| real::is_program(path)).max().map(|(_, path)| path)
}
