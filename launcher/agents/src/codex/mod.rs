//! Codex.

mod cli;
mod clients;
mod cloud;
mod config;
mod conflicts;
mod hooks;
mod instructions;
mod overrides;
mod prefix_rules;
mod sandbox;
mod variables;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use agent_shim_fs::dirs::{Dirs, search_path};
use agent_shim_fs::settings::{entries, items, read_own, strings};
use agent_shim_policy::{AgentRule, Origin};
use anyhow::Result;
use cli::Cli;
use config::Config;
use sandbox::Sandboxes;
use serde_json::{Value, json};

use crate::adapter::{
    Action, Adapter, Call, HookQuery, InputFilter, Invocation, McpServer, Needs, Purpose, Request,
    SessionInfo, Start, is_gate,
};
use crate::hook::ToolCall;
use crate::{desktop, output, real, scripts};

/// A profile that restricts nothing, so that Codex starts no sandbox. Unlike under `danger-full-access`,
/// it still asks the operator when the model wants out.
const OPEN_PROFILE: &str = "agent-shim";

pub struct Codex;

fn home(dirs: &Dirs) -> PathBuf {
    Codex.profile().state_dir(&dirs.home)
}

impl Adapter for Codex {
    fn name(&self) -> &'static str {
        "codex"
    }

    fn request(&self, call: &Call) -> Result<Request> {
        Cli::read(call).request()
    }

    fn needs(&self, invocation: &Invocation) -> Result<Needs> {
        let (cli, home) = (Cli::read(invocation.call), home(invocation.dirs));
        let config = Config::read(&cli, invocation);
        let mut needs = Needs::of(self.profile(), invocation, Default::default());
        needs.writable.extend(config.moved_state(invocation.dirs));
        needs.credential_variables.extend(config.credential_variables());
        needs.endpoints.extend(config.endpoints(&cli));
        if invocation.request.purpose == Purpose::Upkeep {
            if cli.subcommand() == "update" {
                needs.writable.extend(real::npm_dirs(&invocation.program_of(self)?, invocation.dirs));
            }
            return Ok(needs);
        }
        needs.network_sandboxed = true;
        needs.stand_ins = &[("bwrap", conflicts::BWRAP)];
        needs.asks_before_reading = config.asks_before_all(&cli);
        let sandboxes = Sandboxes::of(&config, &cli, invocation);
        (needs.read_only, needs.closes_tmp) = (sandboxes.read_only(), sandboxes.close_tmp());

        needs.protected.extend(profiles_and_skills(&home));
        let hooks = read_own(&home.join("hooks.json"));
        let own = config.layers.iter().filter(|layer| layer.is_own).map(|layer| &layer.value);
        let commands: Vec<_> = own.chain([&hooks]).collect();
        needs.own_commands = commands.iter().copied().flat_map(scripts::command_lines).collect();
        needs.guard_hooks =
            scripts::guard_hooks(config.layers.iter().map(|layer| &layer.value).chain([&hooks]));
        needs.protected.extend(scripts::named_in(
            &commands,
            &home,
            &self.profile().state_variable,
            &invocation.dirs.home,
        ));
        let output = cli.output().map(|file| output::grant("-o", &file, invocation)).transpose()?;
        needs.outputs.extend(output.flatten().map(|file| ("-o".into(), file)));
        Ok(needs)
    }

    fn rules(&self, invocation: &Invocation) -> Result<Vec<AgentRule>> {
        let cli = Cli::read(invocation.call);
        let config = Config::read(&cli, invocation);
        conflicts::refuse_at_launch(&config)?;
        self.check_fetched(invocation.dirs)?;
        Sandboxes::of(&config, &cli, invocation).rules()
    }

    fn real_program(&self, _call: &Call, dirs: &Dirs, configured: Option<&Path>) -> Result<PathBuf> {
        // The native installer's link goes through `current`, and so follows updates by itself.
        real::find(self.name(), dirs, configured, || None)
    }

    fn prepare(&self, invocation: &Invocation) -> Result<()> {
        crate::adapter::make_dirs(&[home(invocation.dirs).join("rules")])?;
        Cli::read(invocation.call).output().map_or(Ok(()), |file| output::create("-o", &file, invocation))
    }

    fn start(&self, invocation: &Invocation, session: &SessionInfo) -> Result<Start> {
        let cli = Cli::read(invocation.call);
        if invocation.request.purpose != Purpose::Work {
            // The installer links its new version into this folder, and edits a profile unless it is on PATH.
            let links = session.tmp.join("bin");
            let path = env::join_paths(search_path().into_iter().chain([links.clone()]))?;
            let environment =
                vec![("CODEX_INSTALL_DIR".into(), Some(links.into())), ("PATH".into(), Some(path))];
            return Ok(Start { args: invocation.call.args.clone(), environment });
        }
        let config = Config::read(&cli, invocation);
        let asks = Sandboxes::of(&config, &cli, invocation).is_on() && !cli.line.has(cli::BYPASS);
        let off = if asks {
            &format!("--config=default_permissions={OPEN_PROFILE}")
        } else {
            "--sandbox=danger-full-access"
        };
        let mut args = cli.unsandboxed(off);
        for text in overrides::for_session(&config, &cli, invocation, session, asks)? {
            args.extend([OsString::from("-c"), text.into()]);
        }
        args.extend_from_slice(cli.line.rest());
        let told = hooks::told(&config, invocation, session);
        let mut environment = vec![(hooks::TOLD.into(), Some(told.into()))];
        if cli.may_paste() && !desktop::is_set(desktop::WSL_VARIABLE) {
            environment.push((desktop::WSL_VARIABLE.into(), Some(OsString::new())));
        }
        Ok(Start { args, environment })
    }

    fn input_filter(&self, call: &Call) -> Option<InputFilter> {
        matches!(Cli::read(call).subcommand(), "app-server" | "mcp-server").then_some(clients::keep_gate)
    }

    fn check_fetched(&self, dirs: &Dirs) -> Result<()> {
        conflicts::refuse_from_cloud(&home(dirs))
    }

    fn actions(&self, hook_input: &Value) -> Result<Vec<Action>> {
        let call = ToolCall::read(hook_input)?;
        let state = self.profile().state_dir(&env::home_dir().unwrap_or_default());
        if hook_input["hook_event_name"] == "PermissionRequest" {
            let line = call.text("command").ok().filter(|_| call.tool == "Bash");
            let line = line.filter(|line| !prefix_rules::may_ask_about(&state, line));
            return Ok(vec![line.map_or(Action::Escalation, |line| Action::Question(line.into()))]);
        }
        conflicts::refuse_from_cloud(&state)?;
        conflicts::refuse_own_sandbox(hook_input)?;
        Ok(match call.tool {
            "apply_patch" => call.patched(call.text("command")?),
            "Bash" => {
                // Codex applies `apply_patch <<EOF` itself, with no shell and no exec.
                let line = call.text("command")?;
                let is_patch =
                    ["apply_patch", "applypatch"].iter().any(|name| line.trim_start().starts_with(name));
                let mut actions = if is_patch { call.patched(line) } else { Vec::new() };
                actions.push(call.shell()?);
                if line.contains("git") {
                    let rules = state.join("rules");
                    actions.extend(
                        prefix_rules::allow_git(&prefix_rules::in_dir(&rules), line)
                            .then_some(Action::Escalation),
                    );
                }
                actions
            }
            "view_image" => vec![Action::Read(call.path("path")?)],
            _ => Vec::new(),
        })
    }

    fn approval(&self, hook_input: &Value) -> Option<Value> {
        let event = &hook_input["hook_event_name"];
        (event == "PermissionRequest").then(
            || json!({"hookSpecificOutput": {"hookEventName": event, "decision": {"behavior": "allow"}}}),
        )
    }

    fn withholds(&self, invocation: &Invocation, name: &str) -> Option<Origin> {
        variables::withholding(&Config::read(&Cli::read(invocation.call), invocation), name)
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

    fn mcp_servers(&self, invocation: &Invocation) -> Vec<McpServer> {
        servers(&Config::read(&Cli::read(invocation.call), invocation).own)
    }
}

/// Codex rewrites `skills/.system` after each update, so only its neighbours can be sealed.
fn profiles_and_skills(home: &Path) -> Vec<PathBuf> {
    let list = |dir: &Path| agent_shim_fs::files::entries(dir).map(|entry| entry.path());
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
