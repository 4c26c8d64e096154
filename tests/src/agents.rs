//! The real Claude Code and Codex, installed behind their shims on a [`Machine`] and driven by a
//! scripted model. Use these inside [`crate::offline`].

use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::model::{Model, Step};
use crate::{Host, Machine, Run, Terminal, cannot_run, downloads, offline};

const KEY: &str = "dummy-key-for-the-scripted-model";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agent {
    Claude,
    Codex,
}

impl Agent {
    pub const BOTH: [Self; 2] = [Self::Claude, Self::Codex];

    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
        }
    }

    /// The program as npm installed it.
    pub fn real_program(self) -> PathBuf {
        let pins = include_str!("../agents.txt").lines();
        let versions: Vec<_> = pins.filter_map(|package| package.rsplit('@').next()).collect();
        downloads().join(format!("agents-{}/node_modules/.bin", versions.join("-"))).join(self.name())
    }

    /// The arguments for one task with no questions asked.
    pub fn unattended(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &["-p", "go", "--dangerously-skip-permissions"],
            Self::Codex => &["exec", "-s", "danger-full-access", "go"],
        }
    }

    pub fn shell(self, line: &str) -> Step {
        match self {
            Self::Claude => Step::call("Bash", json!({"command": line})),
            Self::Codex => Step::call("exec_command", json!({"cmd": line, "yield_time_ms": 30000})),
        }
    }

    /// Creates a file with the agent's editing tool. The file's one line is `written`.
    pub fn create(self, path: impl Into<PathBuf>) -> Step {
        let path = path.into();
        match self {
            Self::Claude => Step::call("Write", json!({"file_path": path, "content": "written\n"})),
            Self::Codex => {
                let patch =
                    format!("*** Begin Patch\n*** Add File: {}\n+written\n*** End Patch\n", path.display());
                Step::call("apply_patch", patch.into())
            }
        }
    }
}

/// A machine on which `agent-shim install` has put shims in front of both agents.
pub struct Desk {
    machine: Machine,
    pub model: Model,
}

/// Runs `test` offline, on a new desk for each of `hosts`. Make this call the test's whole body.
#[track_caller]
pub fn at_desks(hosts: impl IntoIterator<Item = Host>, test: impl Fn(&Desk)) {
    if !Agent::BOTH.iter().all(|agent| agent.real_program().exists()) {
        return cannot_run("the real agents are not installed; run `cargo xtask test`");
    }
    offline(|| hosts.into_iter().filter_map(Machine::on).for_each(|machine| test(&Desk::on(machine))));
}

/// [`at_desks`], for an ordinary user on this kernel as it is.
#[track_caller]
pub fn at_desk(test: impl Fn(&Desk)) {
    at_desks([Host::USER], test);
}

/// The best host that this kernel gives, and the worst that is supported.
pub const BEST_AND_WORST: [Host; 2] = [Host::USER, Host::USER.without_namespaces().with_abi(2)];

impl Desk {
    pub const CODEX_CONFIG: &str = "~/.codex/config.toml";

    pub fn on(machine: Machine) -> Self {
        let desk = Self { machine, model: Model::start() };
        for agent in Agent::BOTH {
            desk.symlink(agent.real_program(), format!("~/.local/bin/{}", agent.name()));
        }
        // npm's launcher for Codex needs node, wherever the developer keeps it.
        let path = std::env::var_os("PATH").unwrap_or_default();
        let node = std::env::split_paths(&path).map(|folder| folder.join("node")).find(|node| node.exists());
        desk.symlink(node.expect("node is not on PATH"), desk.root.join("bin/node"));
        desk.codex_config("");
        let onboarded = json!({
            "hasCompletedOnboarding": true,
            "customApiKeyResponses": {"approved": [&KEY[KEY.len() - 20..]]},
            "projects": {desk.worktree.to_str().unwrap(): {"hasTrustDialogAccepted": true}},
        });
        desk.write("~/.claude.json", onboarded.to_string());
        desk.shim(["install"]).finish().succeeds();
        desk
    }

    /// Replaces Codex's config with the scripted model's and `more`.
    pub fn codex_config(&self, more: &str) {
        let provider = format!(
            r#"{{name = "scripted", base_url = "{}/v1", env_key = "SCRIPTED_API_KEY", wire_api = "responses"}}"#,
            self.model.url()
        );
        let model = format!(
            "model = \"gpt-5.5\"\nmodel_provider = \"scripted\"\nmodel_providers.scripted = {provider}"
        );
        let upgrade_seen = r#"notice.model_migrations."gpt-5.5" = "gpt-6-sol""#;
        self.write(Self::CODEX_CONFIG, format!("{model}\n{upgrade_seen}\n{more}\n"));
    }

    /// `program` with the variables that point both agents at the scripted model.
    pub fn with_model(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.command(program);
        command
            .env("ANTHROPIC_BASE_URL", self.model.url())
            .env("ANTHROPIC_API_KEY", KEY)
            .env("SCRIPTED_API_KEY", KEY);
        command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").env("SHELL", "/bin/bash");
        command
    }

    /// The agent's shim with `args`.
    pub fn agent(&self, agent: Agent, args: &[&str]) -> Command {
        let mut command = self.with_model(self.path("~/.local/bin").join(agent.name()));
        command.args(args);
        command
    }

    /// An unattended run through the shim, in which the model takes `steps`.
    pub fn task(&self, agent: Agent, steps: impl IntoIterator<Item = Step>) -> Command {
        self.model.script(steps);
        self.agent(agent, agent.unattended())
    }

    /// The real program with no shim. Its calls home end at the model, instead of waiting for DNS.
    pub fn unshimmed(&self, agent: Agent) -> Command {
        let mut command = self.with_model(agent.real_program());
        command.env("HTTPS_PROXY", self.model.url()).env("NO_PROXY", "127.0.0.1");
        command
    }

    /// As [`Desk::task`] with no shim, as the control of a test.
    pub fn unshimmed_task(&self, agent: Agent, steps: impl IntoIterator<Item = Step>) -> Command {
        self.model.script(steps);
        let mut command = self.unshimmed(agent);
        command.args(agent.unattended());
        command
    }

    /// The agent's TUI, started on a prompt to which the model answers with `steps`.
    pub fn tui(&self, agent: Agent, args: &[&str], steps: impl IntoIterator<Item = Step>) -> Terminal {
        self.model.script(steps);
        self.terminal(self.agent(agent, args).arg("go"))
    }

    /// Waits until every session has been swept, and returns the newest.
    #[track_caller]
    pub fn last_session(&self) -> serde_json::Value {
        crate::wait_for("every session to end", || {
            let sessions = self.sessions();
            let ended = sessions.iter().all(|session| session["state"] == "ended");
            sessions.into_iter().max_by_key(|session| session["started"].to_string()).filter(|_| ended)
        })
    }
}

impl Deref for Desk {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}
