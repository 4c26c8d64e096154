//! An agent that needs no code but a plugin, which hands its tool calls to the gate.

mod cli;

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use agent_shim_fs::paths::normalize;
use agent_shim_fs::settings::{self, entries, items, read_own, strings};
use anyhow::{Context, Result};
use cli::Cli;
use serde_json::{Value, json};

use crate::adapter::{
    Action, Adapter, Call, HookQuery, Invocation, McpServer, Needs, Purpose, Request, SessionInfo, Start,
    make_dirs,
};
use crate::endpoint::endpoint;
use crate::hook::ToolCall;
use crate::real;
use crate::table::{Loading, Table, Tool};

pub struct Generic {
    name: &'static str,
    plugin: &'static str,
}

pub const OPENCODE: Generic = Generic { name: "opencode", plugin: include_str!("../../plugins/opencode.js") };
pub const PI: Generic = Generic { name: "pi", plugin: include_str!("../../plugins/pi.js") };

impl Generic {
    fn table(&self) -> &'static Table {
        self.profile().generic.as_ref().expect("its profile has that table")
    }

    /// The operator's own, not a project's.
    fn configs(&self, invocation: &Invocation) -> Vec<Value> {
        let files = self.profile().paths(&self.profile().configs, invocation.anchors());
        files.iter().map(|file| read_own(file)).chain(self.inline_config().ok()).collect()
    }

    fn inline_config(&self) -> Result<Value> {
        let Loading::ConfigVariable(name) = &self.table().plugin else { return Ok(json!({})) };
        let Some(text) = env::var_os(name).filter(|text| !text.is_empty()) else { return Ok(json!({})) };
        let config = settings::parse("inline.jsonc".as_ref(), text.as_encoded_bytes());
        config
            .filter(Value::is_object)
            .with_context(|| format!("{name} is no JSON object; mend it or unset it"))
    }
}

/// Every string in `value`, with the key that it stands under.
fn texts<'v>(key: &'v str, value: &'v Value) -> Vec<(&'v str, &'v str)> {
    let inner = entries(value).map(|(key, value)| (&**key, value)).chain(items(value).map(|it| (key, it)));
    inner.flat_map(|(key, value)| texts(key, value)).chain(value.as_str().map(|text| (key, text))).collect()
}

impl Adapter for Generic {
    fn name(&self) -> &'static str {
        self.name
    }

    fn request(&self, call: &Call) -> Result<Request> {
        Cli::read(call, self.table()).request(self.name)
    }

    fn needs(&self, invocation: &Invocation) -> Result<Needs> {
        let (profile, table, anchors) = (self.profile(), self.table(), invocation.anchors());
        let mut needs = Needs::of(profile, invocation, Default::default());
        let mut configs = self.configs(invocation);
        if table.command_mark.is_some() {
            configs.extend(profile.paths(&profile.logins, anchors).iter().map(|file| read_own(file)));
        }
        for (key, text) in configs.iter().flat_map(|config| texts("", config)) {
            needs.endpoints.extend(key.eq_ignore_ascii_case("baseurl").then(|| endpoint(text)).flatten());
            let command = table.command_mark.as_ref().and_then(|mark| text.strip_prefix(mark));
            needs.own_commands.extend(command.map(str::to_owned));
        }
        needs.own_cache = table.own_cache.as_ref().map(|name| profile.state_dir(anchors.home).join(name));
        if invocation.request.purpose == Purpose::Upkeep {
            let (cli, Invocation { dirs, repo, .. }) = (Cli::read(invocation.call, table), invocation);
            if cli.has_any(&table.updates) {
                needs.writable.extend(real::npm_dirs(&invocation.program_of(self).unwrap_or_default(), dirs));
                needs
                    .writable
                    .extend(profile.paths(&table.update_dirs, anchors).into_iter().filter(|it| it.exists()));
            } else if cli.has_any(&table.project_upkeep) && !dirs.bin.starts_with(&repo.worktree) {
                needs.writable.push(repo.worktree.clone());
            }
        }
        Ok(needs)
    }

    fn prepare(&self, invocation: &Invocation) -> Result<()> {
        let (profile, anchors) = (self.profile(), invocation.anchors());
        let for_commands = profile.paths(&profile.second_wall.writable, anchors);
        make_dirs(&[profile.state_dirs(anchors.home), for_commands].concat())
    }

    fn plugin(&self, gate: &str, briefing: &str) -> String {
        let session = json!({"gate": shlex::split(gate), "briefing": briefing});
        // One file, since opencode takes each export for a plugin and each agent has its own `SESSION`.
        let shared = include_str!("../../plugins/gate.js").replace("\nexport ", "\n");
        let (_import, own) = self.plugin.split_once('\n').unwrap_or_default();
        format!("const SESSION = {session};\n{shared}{own}")
    }

    fn start(&self, invocation: &Invocation, session: &SessionInfo) -> Result<Start> {
        let (table, mut args) = (self.table(), invocation.call.args.clone());
        let mut environment: Vec<(OsString, _)> = Vec::new();
        if invocation.request.purpose != Purpose::Work {
            return Ok(Start { args, environment });
        }
        environment.extend(table.variables.iter().map(|(name, value)| (name.into(), Some(value.into()))));
        match &table.plugin {
            Loading::Flag(_) if Cli::read(invocation.call, table).has_subcommand() => {}
            Loading::Flag(flag) => args = [vec![flag.into(), session.plugin.clone().into()], args].concat(),
            Loading::ConfigVariable(name) => {
                let mut config = self.inline_config()?;
                let ours = Value::from(format!("file://{}", session.plugin.display()));
                config["plugin"] = items(&config["plugin"]).cloned().chain([ours]).collect();
                environment.push((name.into(), Some(config.to_string().into())));
            }
        }
        Ok(Start { args, environment })
    }

    fn actions(&self, hook_input: &Value) -> Result<Vec<Action>> {
        let call = ToolCall::read(hook_input)?;
        let actions = match self.table().tools.get(call.tool) {
            Some(Tool::Shell(field)) => {
                let cwd: PathBuf = if call.has("workdir") { call.path("workdir")? } else { call.cwd.into() };
                vec![Action::Shell { line: call.text(field)?.to_owned(), cwd }]
            }
            Some(Tool::Search(field)) if !call.has(field) => Vec::new(),
            Some(Tool::Read(field) | Tool::Search(field)) => vec![Action::Read(call.path(field)?)],
            Some(Tool::Write(field)) => vec![Action::Write(call.path(field)?)],
            Some(Tool::Patch(field)) => call.patched(call.text(field)?),
            None => Vec::new(),
        };
        // Node drops `link/..` as text, where the kernel would follow the link.
        let as_text = |action: &Action| match action {
            Action::Read(path) if normalize(path) != *path => Some(Action::Read(normalize(path))),
            Action::Write(path) if normalize(path) != *path => Some(Action::Write(normalize(path))),
            _ => None,
        };
        Ok(actions.into_iter().flat_map(|action| as_text(&action).into_iter().chain([action])).collect())
    }

    fn mcp_servers(&self, invocation: &Invocation) -> Vec<McpServer> {
        let of = |(name, entry): (&String, &Value)| {
            let mut server = McpServer::new(name, entry, std::iter::empty());
            // One list may hold the program and its arguments.
            let mut words = strings(&entry["command"]).map(str::to_owned);
            if let Some(program) = words.next() {
                (server.command, server.args) = (Some(program), words.collect());
            }
            server
        };
        let configs = self.configs(invocation);
        configs.iter().flat_map(|config| entries(&config[&self.table().servers])).map(of).collect()
    }

    fn hook_query(&self) -> HookQuery {
        let args = self.table().doctor.iter().map(String::as_str).collect::<Vec<_>>().leak();
        HookQuery { args, input: "", lists_gate: |reply| reply["gate"].as_bool() }
    }
}
