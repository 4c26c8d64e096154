//! Claude Code.

mod cli;
mod rules;
mod settings;
mod state;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use agent_shim_fs::dirs::{Dirs, Xdg};
use agent_shim_fs::settings::{items, read_own};
use agent_shim_policy::AgentRule;
use anyhow::Result;
use cli::Cli;
use serde_json::{Value, json};
use settings::Settings;

use crate::adapter::{
    Action, Adapter, Call, HookQuery, Invocation, McpServer, Needs, Purpose, Request, SessionInfo, Start,
    is_gate,
};
use crate::hook::ToolCall;
use crate::real;

pub struct Claude;

impl Adapter for Claude {
    fn name(&self) -> &'static str {
        "claude"
    }

    fn request(&self, call: &Call) -> Result<Request> {
        Cli::read(call).request()
    }

    fn needs(&self, invocation: &Invocation) -> Result<Needs> {
        let (cli, dir) = (Cli::read(invocation.call), state::dir(invocation.dirs));
        let settings = Settings::read(&cli, invocation)?;
        let mut needs = Needs::of(self.profile(), invocation, settings.variables());
        needs.network_sandboxed = settings.sandbox().is_some();
        needs.closes_tmp = needs.network_sandboxed;
        needs.own_commands = settings.own().flat_map(crate::scripts::command_lines).collect();
        needs.guard_hooks = crate::scripts::guard_hooks(settings.layers.iter().map(|layer| &layer.value));
        if invocation.request.purpose == Purpose::Upkeep {
            needs.writable.extend(self.changed_by_upkeep(&cli, invocation));
        } else {
            needs.reloaded = settings::of_project(invocation).into_iter().map(|(_, path)| path).collect();
            needs.editors = dir.join("ide").is_dir().then(|| editor_endpoints(&dir));
            let servers = state::server_entries(invocation.dirs, &invocation.repo.worktree);
            // Later launches run the scripts of a file that this one leaves out.
            let unread = cli.line.has(&["--setting-sources"]).then(|| read_own(&dir.join("settings.json")));
            let commands: Vec<_> = settings.own().chain(&servers).chain(&unread).collect();
            let variable = &self.profile().state_variable;
            needs.protected.extend(crate::scripts::named_in(
                &commands,
                &dir,
                variable,
                &invocation.dirs.home,
            ));
        }
        Ok(needs)
    }

    fn rules(&self, invocation: &Invocation) -> Result<Vec<AgentRule>> {
        rules::read(&Cli::read(invocation.call), invocation)
    }

    fn real_program(&self, call: &Call, dirs: &Dirs, configured: Option<&Path>) -> Result<PathBuf> {
        match Cli::read(call).editors_program.filter(|program| real::is_real(program)) {
            Some(program) => Ok(program.to_owned()),
            None => real::find(self.name(), dirs, configured, || self.successor(dirs)),
        }
    }

    /// The native installer adds versions, but leaves alone a `~/.local/bin/claude` that is not its own.
    fn successor(&self, dirs: &Dirs) -> Option<PathBuf> {
        // Under the system's shims, the installer's own link is still in its place.
        let link = fs::read_link(real::kept_program(self.name(), dirs));
        let linked =
            link.or_else(|_| fs::read_link(dirs.bin.join(self.name()))).map(|target| dirs.bin.join(target));
        match linked.as_deref().ok().and_then(Path::parent).filter(|dir| dir.ends_with("claude/versions")) {
            Some(versions) => highest_version(versions),
            None => highest_version(&native_dirs(dirs)[0].join("versions"))
                .filter(|_| real::find(self.name(), dirs, None, || None).is_err()),
        }
    }

    fn prepare(&self, invocation: &Invocation) -> Result<()> {
        state::carry_over(invocation.dirs)?;
        if Cli::read(invocation.call).is_update() {
            crate::adapter::make_dirs(&native_dirs(invocation.dirs))?;
        }
        Ok(())
    }

    fn restore(&self, dirs: &Dirs) -> Result<()> {
        state::carry_back(dirs)
    }

    fn start(&self, invocation: &Invocation, session: &SessionInfo) -> Result<Start> {
        let cli = Cli::read(invocation.call);
        let mut environment = vec![
            ((&self.profile().state_variable).into(), Some(state::dir(invocation.dirs).into())),
            ("CLAUDE_CODE_TMPDIR".into(), None),
        ];
        if invocation.request.purpose != Purpose::Work {
            return Ok(Start { args: cli.args.to_vec(), environment });
        }
        environment.extend(settings::PINNED.iter().map(|(name, value)| (name.into(), Some(value.into()))));
        // Claude lets root turn its questions off only in a sandbox, which this is.
        environment
            .extend(rustix::process::geteuid().is_root().then(|| ("IS_SANDBOX".into(), Some("1".into()))));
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

    /// Claude's own `deny` and `ask` rules outrank it.
    fn approval(&self, hook_input: &Value) -> Option<Value> {
        let (input, mode) = (&hook_input["tool_input"], hook_input["permission_mode"].as_str()?);
        let mut programs = input["command"]
            .as_str()?
            .split([';', '&', '|', '(', '\n'])
            .filter_map(|it| it.split_whitespace().next());
        let is_approved = hook_input["tool_name"] == "Bash"
            && !matches!(mode, "plan" | "auto")
            && input["dangerouslyDisableSandbox"] != true
            && !programs.any(|word| word.contains('='));
        is_approved.then(
            || json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}}),
        )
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

    fn mcp_servers(&self, invocation: &Invocation) -> Vec<McpServer> {
        state::mcp_servers(invocation.dirs, &invocation.repo.worktree)
    }
}

impl Claude {
    fn changed_by_upkeep(&self, cli: &Cli, invocation: &Invocation) -> Vec<PathBuf> {
        let Invocation { dirs, repo, .. } = invocation;
        if cli.is_update() {
            let program = invocation.program_of(self).unwrap_or_default();
            [native_dirs(dirs), real::npm_dirs(&program, dirs)].concat()
        } else if cli.changes_project() && !dirs.bin.starts_with(&repo.worktree) {
            vec![repo.worktree.clone()]
        } else {
            Vec::new()
        }
    }
}

/// Each open editor with Claude's extension listens on loopback, and leaves a lock file named after its port.
fn editor_endpoints(state: &Path) -> Vec<String> {
    let port = |lock: fs::DirEntry| lock.file_name().to_str()?.strip_suffix(".lock")?.parse::<u16>().ok();
    agent_shim_fs::files::entries(&state.join("ide"))
        .filter_map(port)
        .map(|port| format!("localhost:{port}"))
        .collect()
}

/// Where the native installer keeps its versions, downloads and locks.
fn native_dirs(dirs: &Dirs) -> Vec<PathBuf> {
    [Xdg::Data, Xdg::Cache, Xdg::State].map(|base| base.dir(&dirs.home).join("claude")).into()
}

fn highest_version(versions: &Path) -> Option<PathBuf> {
    let numbered = fs::read_dir(versions).ok()?.flatten().filter_map(|entry| {
        let number: Result<Vec<u64>, _> = entry.file_name().to_str()?.split('.').map(str::parse).collect();
        Some((number.ok()?, entry.path()))
    });
    numbered.filter(|(_, path)| agent_shim_fs::files::is_program(path)).max().map(|(_, path)| path)
}
