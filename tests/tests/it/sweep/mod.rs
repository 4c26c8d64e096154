//! The sweep, and the `diff` and `undo` that build on it.

mod agreement;
mod bounds;
mod changes;
mod commits;
mod diff;
mod git;
mod git_config;
mod growth;
mod judge;
pub mod random;
mod repository;
mod routine;
mod shapes;
mod store;
mod undo;

use std::process::{Command, Stdio};

use agent_shim_tests::{Host, Machine, Outcome, Run, Running};
use serde_json::Value;

/// A machine without seals, where a protected path can be changed and only the sweep stands guard.
fn unsealed() -> Machine {
    Machine::on(Host::USER.without_namespaces()).unwrap()
}

fn claim(machine: &Machine, write: &str) {
    machine.write("AGENT_SCOPE.yaml", format!("write: [{write}]\n"));
}

/// A supervised run of a script that has to succeed.
struct Swept {
    outcome: Outcome,
    report: Value,
}

#[track_caller]
fn sweep(machine: &Machine, script: &str) -> Swept {
    swept_by(machine, &mut machine.walled(&format!("set -e; {script}")))
}

/// The same with a script that stands in for Claude, and so has its exemptions. It replaces the policy.
#[track_caller]
fn sweep_claude(machine: &Machine, script: &str) -> Swept {
    machine.policy("agents: {claude: {run: supervise}}");
    swept_by(machine, &mut machine.launch(agent_shim_tests::Mode::Exec, &format!("set -e; {script}")))
}

#[track_caller]
fn swept_by(machine: &Machine, command: &mut Command) -> Swept {
    let (outcome, report) = machine.report(command);
    assert_eq!(report["agent_exit"], 0, "{outcome}");
    Swept { outcome, report }
}

impl Swept {
    fn id(&self) -> &str {
        self.report["session"].as_str().unwrap()
    }

    fn list(&self, name: &str, line: impl Fn(&Value) -> String) -> Vec<String> {
        self.report[name].as_array().unwrap().iter().map(line).collect()
    }

    /// Each as `kind path`.
    fn changes(&self) -> Vec<String> {
        self.list("changes", |change| {
            format!("{} {}", change["kind"].as_str().unwrap(), change["path"].as_str().unwrap())
        })
    }

    #[track_caller]
    fn is_clean(&self) -> &Self {
        assert!(self.report["verdict"] == "clean" && self.outcome.status.success(), "{}", self.outcome);
        self
    }

    /// Exactly these paths broke a rule, and each rule has this text in it.
    #[track_caller]
    fn violates(&self, rule: &str, paths: &[&str]) -> &Self {
        let field = |name: &'static str| {
            self.list("violations", |violation| violation[name].as_str().unwrap().into())
        };
        assert_eq!(field("path"), paths, "{}", self.outcome);
        assert!(field("rule").iter().all(|found| found.contains(rule)), "{}", self.outcome);
        assert_eq!((self.outcome.status.code(), &self.report["verdict"]), (Some(2), &"violations".into()));
        self
    }
}

/// Starts a session that runs `script`, and then lives until it is sent a line.
fn hold(machine: &Machine, script: &str) -> (Running, String) {
    let running = machine.walled(&format!("{script}; echo ready; read line")).stdin(Stdio::piped()).start();
    running.expect("ready");
    (running, machine.wait_for_session("active")["id"].as_str().unwrap().to_owned())
}

/// All that `command` shows on a terminal.
fn on_terminal(machine: &Machine, command: &mut Command) -> String {
    let mut terminal = machine.terminal(command.env("TERM", "xterm"));
    terminal.wait();
    terminal.output()
}

#[track_caller]
pub fn shim(machine: &Machine, line: &str) -> Outcome {
    machine.shim(line.split(' ')).finish()
}

/// Runs `script` in a session, and checks that undo gives the first tree back.
#[track_caller]
fn is_undone_whole(machine: &Machine, script: &str) {
    let before = fingerprint(machine);
    sweep(machine, script);
    shim(machine, "undo last").succeeds();
    assert_eq!(fingerprint(machine), before);
}

/// Every path outside `.git`, with its type, mode, link target and content.
pub fn fingerprint(machine: &Machine) -> String {
    let all = "find . -path ./.git -prune -o";
    let script = format!(
        "{all} -printf '%p %y %m %l\\n' | sort; {all} -type f -print0 | sort -z | xargs -0 sha256sum"
    );
    machine.sh(&script).succeeds().stdout
}
