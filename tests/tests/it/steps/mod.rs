//! Steps: what each tool call changed, taking it back, and whose a change was.

mod agents;
mod authors;
mod faults;
mod ignored;
mod rewind;

use agent_shim_tests::{Machine, Mode, Outcome, Run, Running};
use serde_json::{Value, json};

use crate::sweep::{fingerprint, shim};

/// A shell in Claude's place, which calls the hook as Claude does and runs each command in a shell of its own.
pub struct Session<'m> {
    machine: &'m Machine,
    agent: Running,
    lines: usize,
}

impl<'m> Session<'m> {
    pub fn start(machine: &'m Machine) -> Self {
        let mut session = Self::without_hooks(machine);
        session.hook(json!({"hook_event_name": "SessionStart"}));
        session
    }

    fn without_hooks(machine: &'m Machine) -> Self {
        machine.mkdir(machine.root.join("lines"));
        Self { machine, agent: machine.start_waiting_agent(Mode::Exec).0, lines: 0 }
    }

    /// Has the agent itself run `line` with `$f` for a file that holds `text`, and returns what that printed.
    #[track_caller]
    fn act(&mut self, line: &str, text: &str) -> String {
        self.lines += 1;
        let (file, seen) = (
            self.machine.write(self.machine.root.join(format!("lines/{}", self.lines)), text),
            self.agent.stdout().len(),
        );
        let end = format!("<{}>", self.lines);
        self.agent.send(&format!("f={}; {line}; echo '{end}'\n", file.display()));
        self.agent.expect(&end);
        self.agent.stdout()[seen..].replace(&end, "").trim().to_owned()
    }

    fn hook(&mut self, mut input: Value) -> String {
        input["cwd"] = json!(self.machine.worktree);
        self.act(
            "$AGENT_SHIM_SESSION/agent-shim gate --agent claude --session $AGENT_SHIM_SESSION < $f",
            &input.to_string(),
        )
    }

    pub fn begin(&mut self, id: &str, tool: &str, input: Value) {
        self.hook(json!({"hook_event_name": "PreToolUse", "tool_use_id": id, "tool_name": tool, "tool_input": input}));
    }

    /// Returns what the model is told.
    fn end(&mut self, id: &str) -> String {
        self.hook(json!({"hook_event_name": "PostToolUse", "tool_use_id": id}))
    }

    fn run(&mut self, command: &str) {
        self.act("sh $f", command);
    }

    /// One whole call of the shell tool. Returns what the model is told.
    pub fn step(&mut self, command: &str) -> String {
        self.begin("call", "Bash", json!({"command": command}));
        self.run(command);
        self.end("call")
    }

    /// The operator runs `script`, once the watcher has seen how things stand.
    #[track_caller]
    fn meanwhile(&self, script: &str) {
        shim(self.machine, "steps").succeeds();
        self.machine.sh(&format!("sleep 0.02; {script}")).succeeds();
    }

    /// Returns the paths that broke a rule.
    #[track_caller]
    pub fn finish(self) -> Vec<String> {
        self.agent.finish().succeeds();
        shim(self.machine, "steps").succeeds();
        let violations = self.machine.events("violation").into_iter();
        violations.map(|event| event["path"].as_str().unwrap().to_owned()).collect()
    }
}

/// For each step of the last session, its changes as `kind path`.
#[track_caller]
fn changes(machine: &Machine) -> Vec<String> {
    let change = |it: &Value| format!("{} {}", it["kind"].as_str().unwrap(), it["path"].as_str().unwrap());
    let steps = steps(machine).into_iter();
    steps
        .map(|step| step["changes"].as_array().unwrap().iter().map(change).collect::<Vec<_>>().join(", "))
        .collect()
}

#[track_caller]
fn steps(machine: &Machine) -> Vec<Value> {
    shim(machine, "steps --json").succeeds().json_lines()
}

#[track_caller]
fn undo(machine: &Machine, flags: &str) -> Outcome {
    machine.shim(["undo", "last"].into_iter().chain(flags.split_whitespace())).finish()
}

/// The files, and git's refs, stashes and index.
fn everything(machine: &Machine) -> String {
    let git = "git symbolic-ref -q HEAD; git for-each-ref && git stash list --format='%H %gs' && git ls-files -s && git fsck --no-dangling";
    fingerprint(machine) + &machine.sh(git).succeeds().stdout
}
