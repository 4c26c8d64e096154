//! What Codex's command line asks for.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use crate::adapter::{Call, Purpose, Request};
use crate::flags::{CommandLine, Grammar};

const GRAMMAR: Grammar = Grammar {
    one_value: &[
        "--add-dir",
        "--ask-for-approval",
        "-a",
        "--cd",
        "-C",
        "--color",
        "--config",
        "-c",
        "--disable",
        "--enable",
        "--listen",
        "--local-provider",
        "--model",
        "-m",
        "--output-last-message",
        "-o",
        "--output-schema",
        "--profile",
        "-p",
        "--remote",
        "--remote-auth-token-env",
        "--sandbox",
        "-s",
    ],
    many_values: &["--image", "-i"],
};

pub const SANDBOX: &[&str] = &["-s", "--sandbox"];
pub const BYPASS: &[&str] = &["--dangerously-bypass-approvals-and-sandbox", "--yolo"];
pub const AUTO_REVIEW: &[&str] = &["--approve-for-me", "--not-so-yolo"];
pub const CONFIG: &[&str] = &["-c", "--config"];
pub const PROFILE: &[&str] = &["-p", "--profile"];
const MODES: &[&str] = &["read-only", "workspace-write", "danger-full-access"];

/// None of these runs a model or starts an MCP server.
const UPKEEP: &[&str] = &[
    "archive",
    "completion",
    "delete",
    "features",
    "help",
    "login",
    "logout",
    "mcp",
    "migrate-nfs-db",
    "migrate-rollouts",
    "plugin",
    "unarchive",
    "update",
];
const DAEMON: &str = "works through a server outside the wall; run each session with `codex` or `codex exec`";
const REFUSED_FLAGS: &[(&str, &str)] = &[
    ("--remote", DAEMON),
    ("--worktree", "works in a folder that no sweep covers; use `git worktree add DIR` and `codex -C DIR`"),
    (
        "--trust",
        "changes Codex's config from inside a session; add `agents: {codex: {trust: trusted}}` to your policy",
    ),
];

pub struct Cli<'a> {
    call: &'a Call,
    pub line: CommandLine<'a>,
}

impl<'a> Cli<'a> {
    pub fn read(call: &'a Call) -> Self {
        Self { call, line: CommandLine::read(&call.args, &GRAMMAR) }
    }

    pub fn request(&self) -> Result<Request> {
        if self.is_upkeep() {
            return Ok(Request { purpose: Purpose::Upkeep, ..Request::default() });
        }
        self.refuse_escapes()?;
        let dir = self.line.last(&["-C", "--cd"]).map(|dir| self.call.cwd.join(dir));
        let writes = self.line.paths(&["--add-dir"], dir.as_ref().unwrap_or(&self.call.cwd));
        Ok(Request { purpose: Purpose::Work, dir, writes })
    }

    fn refuse_escapes(&self) -> Result<()> {
        match (self.subcommand(), self.line.word(1)) {
            (name @ ("agents" | "exec-server" | "queue" | "remote-control"), _) => {
                bail!("`codex {name}` {DAEMON}")
            }
            ("app-server", name @ ("daemon" | "proxy")) => bail!("`codex app-server {name}` {DAEMON}"),
            ("sandbox", _) => {
                bail!("`codex sandbox` cannot start inside the wall; use `agent-shim run -- COMMAND`")
            }
            _ => {}
        }
        if let Some((flag, reason)) = REFUSED_FLAGS.iter().find(|(flag, _)| self.line.has(&[flag])) {
            bail!("`codex {flag}` {reason}");
        }
        ensure!(
            self.line.values(&["--disable"]).all(|feature| feature != "hooks"),
            "`codex --disable hooks` would turn the gate off; leave it out"
        );
        ensure!(
            self.line.values(&["--listen"]).all(|url| url == "stdio://"),
            "`codex app-server --listen` takes clients that could turn the gate off unseen; leave it out, and use stdio"
        );
        ensure!(
            env::var_os("CODEX_EXEC_SERVER_URL").is_none_or(|url| url.is_empty() || url == "none"),
            "CODEX_EXEC_SERVER_URL would run commands outside the wall; unset it"
        );
        Ok(())
    }

    /// The first word, which for the TUI may be a prompt.
    pub fn subcommand(&self) -> &'a str {
        self.line.word(0)
    }

    /// After a flag that we do not know, the first word could be that flag's value.
    fn is_upkeep(&self) -> bool {
        let first_word = self.line.words.first().copied().unwrap_or_default();
        let mut before = self.line.flags.iter().filter(|flag| flag.span.start < first_word);
        self.line.has(&["-h", "--help", "-V", "--version"])
            || UPKEEP.contains(&self.subcommand()) && before.all(|flag| !flag.values.is_empty())
    }

    /// Whether a model works with nobody to answer the question of trust.
    pub fn is_unattended(&self) -> bool {
        matches!(self.subcommand(), "exec" | "e" | "review")
    }

    /// Whether the operator may paste an image, which Codex has to ask the watcher for.
    pub fn may_paste(&self) -> bool {
        !self.is_unattended() && !self.subcommand().ends_with("-server") && crate::desktop::has_display()
    }

    /// The file of `exec -o`.
    pub fn output(&self) -> Option<PathBuf> {
        self.line.last(&["-o", "--output-last-message"]).map(|file| self.call.cwd.join(file))
    }

    /// The arguments before `--`, with Codex's own sandbox and its daemon turned off.
    /// `off` is the flag that does the former.
    pub fn unsandboxed(&self, off: &str) -> Vec<OsString> {
        let first_word = self.line.words.first().copied().unwrap_or(usize::MAX);
        let has_subcommand = self.is_unattended() || matches!(self.subcommand(), "resume" | "fork");
        // A flag repeated on one level is a usage error.
        let at_root =
            |names| self.line.named(names).any(|flag| !has_subcommand || flag.span.start < first_word);
        let mut args = Vec::new();
        if !at_root(&["--no-daemon"]) {
            args.push("--no-daemon".into());
        }
        if !at_root(SANDBOX) {
            args.push(off.into());
        }
        args.extend(self.line.replacing(|flag| {
            // A misspelt mode stays, for Codex to refuse.
            if SANDBOX.contains(&&*flag.name)
                && flag.values.iter().any(|value| MODES.iter().any(|mode| value == mode))
            {
                Some(vec![off.into()])
            } else {
                AUTO_REVIEW
                    .contains(&&*flag.name)
                    .then(|| vec!["--config=approvals_reviewer=auto_review".into()])
            }
        }));
        args
    }
}
