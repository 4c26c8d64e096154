//! Where the bare agent asks, blocks or runs unasked, so does the shimmed one.

use std::process::{Command, Stdio};

use agent_shim_tests::agents::Agent::{Claude, Codex};
use agent_shim_tests::agents::{BEST_AND_WORST, Desk, at_desk, at_desks};
use agent_shim_tests::model::Step;
use agent_shim_tests::{Run, wait_for};
use serde_json::{Value, json};

use super::assert_has;

const HELLO: &str =
    r#"{"id":"hello","method":"initialize","params":{"clientInfo":{"name":"t","version":"1"}}}"#;

/// One turn through `app-server`, with every question answered yes. Returns the commands that it asked about.
fn turn(d: &Desk, mut codex: Command, thread: Value, steps: Vec<Step>) -> Vec<String> {
    d.model.script(steps);
    let mut server = codex.arg("app-server").stdin(Stdio::piped()).start();
    server.send(&format!("{HELLO}\n"));
    let mut asked = Vec::new();
    for index in 0.. {
        let message: Value =
            wait_for("a message", || serde_json::from_str(server.stdout().lines().nth(index)?).ok());
        let reply = match (message["id"].as_str(), message["method"].as_str()) {
            (Some("hello"), _) => json!({"id": "thread", "method": "thread/start", "params": thread}),
            (Some("thread"), _) => json!({"id": "turn", "method": "turn/start", "params": {
                "threadId": message["result"]["thread"]["id"], "input": [{"type": "text", "text": "go"}],
            }}),
            (_, Some("turn/completed")) => break,
            (_, Some("item/commandExecution/requestApproval")) => {
                asked.push(message["params"]["command"].as_str().unwrap().to_owned());
                json!({"id": message["id"], "result": {"decision": "accept"}})
            }
            _ => continue,
        };
        server.send(&format!("{reply}\n"));
    }
    asked
}

#[test]
fn on_request_codex_asks_before_git_does_more_than_commit() {
    at_desk(|d| {
        d.codex_config(&format!(
            "approval_policy = 'on-request'\nprojects.{:?}.trust_level = 'trusted'",
            d.worktree
        ));
        d.write(
            "~/.codex/rules/default.rules",
            r#"prefix_rule(pattern=["git", "tag", "ruled"], decision="allow")"#,
        );
        let escalated =
            json!({"cmd": "git tag asked", "sandbox_permissions": "require_escalated", "justification": "x"});
        for codex in [d.unshimmed(Codex), d.agent(Codex, &[])] {
            let steps = vec![
                Codex.shell("git tag before"),
                Step::call("exec_command", escalated.clone()),
                Codex.shell("git tag after"),
                Codex.shell("git tag ruled"),
                Codex.shell(
                    "cd $(mktemp -d) && git init -q && git checkout -qb own && git branch --show-current",
                ),
            ];
            let asked = turn(d, codex, json!({}), steps);
            assert!(asked.len() == 1 && asked[0].contains("git tag asked"), "{asked:?}");
            assert_eq!(
                d.sh("git tag; git tag -d asked ruled >&2").stdout,
                "asked\nruled\n",
                "{:?}",
                d.model.results()
            );
            assert_has(&d.model.results()[4], "own\n");
        }
        assert_has(&d.model.results()[0], "require_escalated");
        turn(d, d.agent(Codex, &[]), json!({}), vec![Codex.create(".git/refs/tags/patched")]);
        assert_has(&d.model.results()[0], "may not be changed");
    });
}

#[test]
fn a_client_that_asks_for_codexs_own_sandbox_is_told_which_setting_to_change() {
    at_desk(|d| {
        d.policy("agents: {codex: {trust: trusted}}");
        let touch =
            |mode| turn(d, d.agent(Codex, &[]), json!({"sandbox": mode}), vec![Codex.shell("touch ran")]);
        touch("workspace-write");
        assert_has(&d.model.results()[0], "the client's `sandbox`");
        let mut server = d.agent(Codex, &["app-server"]).stdin(Stdio::piped()).start();
        let params = json!({"command": ["true"], "sandboxPolicy": {"type": "readOnly"}});
        server.send(&format!("{HELLO}\n{}\n", json!({"id": 2, "method": "command/exec", "params": params})));
        server.expect("have it ask for full access");
        drop(server);

        touch("danger-full-access");
        assert!(d.exists("ran"), "{:?}", d.model.results());
    });
}

#[test]
fn codex_exec_runs_its_commands_where_only_the_policy_distrusts() {
    at_desk(|d| {
        d.policy("agents: {codex: {trust: untrusted}}");
        d.model.script([Codex.shell("touch ran")]);
        d.agent(Codex, &["exec", "go"]).finish().succeeds();
        assert!(d.exists("ran"), "{:?}", d.model.results());
    });
}

#[test]
fn auto_allow_runs_what_claudes_sandbox_would_have_run_unasked() {
    at_desk(|d| {
        d.script("make", "#!/bin/sh\ntouch made-$1\n");
        d.script(d.root.join("bin/excluded"), "#!/bin/sh\ntouch made-excluded\n");
        let made = |mut claude: Command| {
            let lines = ["./make plain", "./make asked", "excluded now", "A=1 ./make variable"];
            let unsandboxed =
                Step::call("Bash", json!({"command": "./make out", "dangerouslyDisableSandbox": true}));
            d.model.script(lines.map(|line| Claude.shell(line)).into_iter().chain([unsandboxed]));
            claude.args(["-p", "go", "--permission-mode", "manual"]).finish().succeeds();
            d.sh("ls made-*; rm -f made-*").stdout
        };
        let sandbox =
            json!({"enabled": true, "autoAllowBashIfSandboxed": true, "excludedCommands": ["excluded *"]});
        let settings =
            json!({"sandbox": sandbox, "permissions": {"ask": ["Bash(./make asked)"]}}).to_string();
        d.write("~/.claude/settings.json", &settings);
        assert_eq!([made(d.unshimmed(Claude)), made(d.agent(Claude, &[]))], ["made-plain\n"; 2]);
        d.last_session();
        d.sh("mkdir -p .claude; mv ~/.claude/settings.json .claude").succeeds();
        assert_eq!(made(d.agent(Claude, &[])), "");
    });
}

#[test]
fn a_guard_hook_that_cannot_log_is_named_with_its_grant_and_then_blocks() {
    at_desk(|d| {
        let guard = "#!/bin/sh\nset -e\nLOG=\"$HOME/.guard/log\"\ntee -a \"$LOG\" > /dev/null\necho guarded >&2\nexit 2\n";
        d.script("~/.guard/check", guard);
        let hooks =
            json!({"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "~/.guard/check"}]}]}});
        d.write("~/.claude/settings.json", hooks.to_string());
        let grant = format!("agent-shim allow write {}", d.path("~/.guard").display());
        d.task(Claude, []).finish().succeeds().says(&grant);
        d.last_session();
        d.sh(&grant).succeeds();
        d.task(Claude, [Claude.shell("rm -rf src")]).finish().succeeds().never_shows("your hook");
        assert_has(&d.model.results()[0], "guarded");
        assert!(d.exists("src") && d.read("~/.guard/log").contains("rm -rf"));
    });
}

#[test]
fn a_guard_hook_that_fails_on_a_computed_path_still_blocks_and_the_operator_is_told() {
    at_desks(BEST_AND_WORST, |d| {
        let log = "import os, sys\nname = os.path.join(os.path.expanduser('~'), 'audit', 'calls')";
        let check = "if 'rm -rf' in sys.stdin.read(): sys.stderr.write('guarded'); sys.exit(2)";
        d.script("~/check", &format!("#!/usr/bin/python3\n{log}\nopen(name, 'a').write('x')\n{check}\n"));
        let hooks =
            json!({"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "~/check"}]}]}});
        d.write("~/.claude/settings.json", hooks.to_string());
        d.write("~/.codex/hooks.json", hooks.to_string());
        let grant = format!("agent-shim allow write {}", d.mkdir("~/audit").display());
        let task = |agent| {
            let mut task = d.task(agent, [agent.shell("rm -rf src"), agent.shell("echo ran-$((6*7))")]);
            let outcome = task.args((agent == Codex).then_some("--dangerously-bypass-hook-trust")).finish();
            assert!(d.exists("src"), "{outcome}");
            d.last_session();
            d.model.results()
        };
        for agent in [Claude, Codex] {
            task(agent).iter().for_each(|result| assert_has(result, &grant));
            d.shim(["log", "last"]).finish().prints("your hook `~/check` cannot write").prints(&grant);
        }
        d.sh(&grant).succeeds();
        for results in [Claude, Codex].map(task) {
            assert_has(&results[0], "guarded");
            assert_has(&results[1], "ran-42");
        }
    });
}

#[test]
fn a_client_cannot_turn_the_gate_off() {
    at_desk(|d| {
        for (config, name) in [
            (json!({"features.hooks": false}), "features.hooks"),
            (json!({"features": {"hooks": false}}), "features"),
            (json!({"hooks.PreToolUse": []}), "hooks.PreToolUse"),
        ] {
            let start = json!({"id": 2, "method": "thread/start", "params": {"config": config}});
            let refusal = format!("setting {name} would turn the gate off");
            for (mut codex, answer) in
                [(d.unshimmed(Codex), "thread/started"), (d.agent(Codex, &[]), &refusal)]
            {
                let mut server = codex.arg("app-server").stdin(Stdio::piped()).start();
                server.send(&format!("{HELLO}\n{start}\n"));
                server.expect(answer);
                server.finish().succeeds();
            }
        }
        d.agent(Codex, &["app-server", "--listen", "unix://"]).finish().exits(1).says("--listen");
    });
}

#[test]
fn where_git_may_only_commit_its_hooks_work_and_another_programs_write_is_a_violation() {
    at_desks(BEST_AND_WORST, |d| {
        d.script(".git/hooks/pre-commit", "#!/bin/sh\ngit checkout -q -- README.md && echo hook-$((6*7))\n");
        let task = |line: &str| {
            d.model.script([Codex.shell(line)]);
            d.agent(Codex, &["exec", "-s", "workspace-write", "go"]).finish()
        };
        task("git switch -qc a/b && git -c gc.auto=1 -c gc.autoDetach=false commit --allow-empty -m One")
            .succeeds();
        assert_has(&d.model.results()[0], "hook-42");
        task("git -c alias.t=tag t aliased; /usr/lib/git-core/git-tag dashed").succeeds();
        assert_eq!(d.sh("git tag").stdout, "");
        let direct = "git rev-parse HEAD > .git/refs/tags/direct";
        task(direct).exits(2).says(".git/refs/tags/direct: a program other than git");
        d.task(Codex, [Codex.shell(direct)]).finish().succeeds();
    });
}

#[test]
fn a_setting_that_widens_holds_in_the_session_and_waits_and_no_tool_can_save_one() {
    at_desks(BEST_AND_WORST, |d| {
        let mut server = d.agent(Codex, &["app-server"]).stdin(Stdio::piped()).start();
        let edits = [("model", "other"), ("approval_policy", "never")]
            .map(|(key, value)| json!({"keyPath": key, "value": value, "mergeStrategy": "replace"}));
        server.send(&format!(
            "{HELLO}\n{}\n",
            json!({"id": 2, "method": "config/batchWrite", "params": {"edits": edits}})
        ));
        wait_for("the preference", || d.read(Desk::CODEX_CONFIG).contains("\"other\"").then_some(()));
        server.send(&format!("{}\n", json!({"id": 3, "method": "config/read", "params": {}})));
        server.expect(r#""approval_policy":"never""#);
        server.finish().succeeds().says("proposed: approval_policy");
        assert!(!d.read(Desk::CODEX_CONFIG).contains("never"));
        d.sh("cd; agent-shim ack").succeeds();
        assert_has(&d.read(Desk::CODEX_CONFIG), "approval_policy = \"never\"");

        let settings = d.write("~/.claude/settings.json", "{}");
        let steps = [
            Claude.shell("cat ~/.claude/settings.json"),
            Claude.shell("echo x >> ~/.claude/settings.json"),
            Claude.create(&settings),
        ];
        d.task(Claude, steps).finish().succeeds();
        let results = d.model.results();
        assert_has(&results[0], "{}");
        assert_has(&results[1], "Permission denied");
        assert_has(&results[2], "may not be changed");
    });
}
