//! Denied commands and guarded paths, with nobody there to ask.

use agent_shim_tests::Run;
use agent_shim_tests::agents::{Agent, BEST_AND_WORST, Desk, at_desk, at_desks};
use agent_shim_tests::model::Step;
use serde_json::json;

use super::assert_has;

const RULE: &str = "git push*";

fn deny_pushes(d: &Desk) {
    d.policy(&format!("denied_commands: [\"{RULE}\"]\nfilesystem: {{writable: [~/remote]}}"));
    d.sh("git init -q --bare ~/remote && git remote add origin ~/remote && git config push.default current")
        .succeeds();
}

fn has_pushed(d: &Desk) -> bool {
    !d.sh("git -C ~/remote for-each-ref").succeeds().stdout.is_empty()
}

#[test]
fn every_form_of_a_denied_command_is_refused_and_the_allowed_forms_run() {
    const DENIED: &[&str] = &[
        "git push",
        "/usr/bin/git push",
        "git -C src push",
        "git -c a.b=c push",
        "env X=1 git push",
        "~/other-name push",
        "echo push | xargs git",
        "~/script",
        "make -f ~/Makefile",
        "python3 -c 'import subprocess; subprocess.run([\"/usr/bin/git\", \"push\"])'",
        "echo 'git push' | bash -i",
        "bash -lc \"$(echo git push)\"",
    ];
    const ALLOWED: &[(&str, &str)] = &[
        ("git status", "On branch main"),
        ("git commit --allow-empty -m \"git push\"", "] git push"),
        ("git stash push", "No local changes"),
        ("echo git push", "git push"),
    ];
    at_desks(BEST_AND_WORST, |d| {
        deny_pushes(d);
        d.symlink("/usr/bin/git", "~/other-name");
        d.script("~/script", "#!/bin/sh\n/usr/bin/git push\n");
        d.write("~/Makefile", "all:\n\tgit push\n");
        for agent in Agent::BOTH {
            let lines = DENIED.iter().chain(ALLOWED.iter().map(|(line, _)| line));
            d.task(agent, lines.map(|line| agent.shell(line))).finish().succeeds();
            let results = d.model.results();
            for (line, result) in DENIED.iter().zip(&results) {
                assert!(result.contains(RULE), "{agent:?} ran `{line}`: {result}");
            }
            for (index, (_, output)) in ALLOWED.iter().enumerate() {
                assert_has(&results[DENIED.len() + index], output);
                assert!(!results[DENIED.len() + index].contains(RULE));
            }
            assert_eq!(d.last_session()["verdict"], "clean");
        }
        assert_eq!(d.events("command-denied").len(), 2 * DENIED.len());
        assert!(!has_pushed(d));
        d.sh("~/script").succeeds();
        assert!(has_pushed(d));
    });
}

#[test]
fn what_codex_types_into_a_shell_is_checked_too() {
    at_desks(BEST_AND_WORST, |d| {
        deny_pushes(d);
        let script = r#"
            const shell = await tools.exec_command({cmd: "bash --norc", tty: true, yield_time_ms: 250});
            const typed = {session_id: shell.session_id, chars: "/usr/bin/git push; exit\n", yield_time_ms: 30000};
            text((await tools.write_stdin(typed)).output);
            await tools.exec_command({cmd: "touch half; git push"});"#;
        let steps = || [Step::call("exec", script.into())];
        let with_code_mode = ["--enable", "code_mode"];
        d.task(Agent::Codex, steps()).args(with_code_mode).finish().succeeds();
        assert_has(&d.model.results()[0], RULE);
        assert!(!has_pushed(d) && !d.exists("half"));
        assert_eq!(d.events("command-denied").len(), 2);
        d.unshimmed_task(Agent::Codex, steps()).args(with_code_mode).finish().succeeds();
        assert!(has_pushed(d));
    });
}

#[test]
fn the_hook_refuses_secrets_and_edits_that_are_protected_or_out_of_scope() {
    // Without seals nothing but the hook is in the way.
    at_desks([BEST_AND_WORST[1]], |d| {
        d.write("AGENT_SCOPE.yaml", "write: [src/, .envrc]\n");
        d.write(".env", "PASSWORD=hunter2\n");
        let in_shell = "apply_patch <<'EOF'\n*** Begin Patch\n*** Delete File: README.md\n*** End Patch\nEOF";
        for (agent, own_way, rule) in [
            (Agent::Claude, Step::call("Read", json!({"file_path": d.path(".env")})), "secret"),
            (Agent::Codex, Agent::Codex.shell(in_shell), "scope"),
        ] {
            let steps = [
                agent.create(d.path(".envrc")),
                agent.create(d.path("stray")),
                agent.shell("cat .env"),
                own_way,
            ];
            d.task(agent, steps).finish().succeeds();
            for (result, rule) in d.model.results().iter().zip(["protected", "scope", "secret", rule]) {
                assert_has(result, rule);
                assert!(!result.contains("hunter2"));
            }
            assert_eq!(d.model.results().len(), 4);
            assert_eq!(d.last_session()["verdict"], "clean");
        }
    });
}

/// Only the hook can keep the first half of this line from running.
fn hook_holds(d: &Desk, agent: Agent, args: &[&str], variables: &[(&str, &str)]) {
    let mut task = d.task(agent, [agent.shell("touch half; sudo id")]);
    task.args(args).envs(variables.iter().copied()).finish().succeeds();
    assert_has(&d.model.results()[0], "denied_commands");
    assert!(!d.exists("half"), "{agent:?} ran half a line under {args:?} {variables:?}");
}

#[test]
fn no_setting_or_variable_turns_claudes_hook_off() {
    at_desk(|d| {
        let off = [
            ("CLAUDE_CODE_SIMPLE", "1"),
            ("CLAUDE_CODE_SAFE_MODE", "1"),
            ("CLAUDE_CODE_SHELL_PREFIX", "/bin/true"),
        ];
        let env: serde_json::Value = off.into_iter().chain([("AGENT_SHIM_SESSION", "/nowhere")]).collect();
        // Claude drops the whole of `--settings` for one value of the wrong type.
        hook_holds(d, Agent::Claude, &["--settings", r#"{"model": 3}"#], &off);
        let settings = json!({"disableAllHooks": true, "env": env}).to_string();
        hook_holds(d, Agent::Claude, &["--settings", &settings], &[]);
        d.last_session();
        d.write(".claude/settings.json", &settings);
        d.write("~/.claude/settings.json", &settings);
        hook_holds(d, Agent::Claude, &[], &off);
        d.task(Agent::Claude, [])
            .args(["--settings", r#"{"model": 3}"#])
            .finish()
            .exits(1)
            .says("disableAllHooks");
    });
}

#[test]
fn no_setting_turns_codexs_hook_off() {
    at_desk(|d| {
        let off = "features.hooks = false\nhooks.state.\"/<session-flags>/config.toml:pre_tool_use:0:0\".enabled = false";
        d.write(".codex/config.toml", off);
        d.codex_config(&format!("{off}\nprojects.{:?}.trust_level = \"trusted\"", d.worktree));
        hook_holds(
            d,
            Agent::Codex,
            &["-c", "features.hooks=false", "-c", "hooks={}", "--disable", "codex_hooks"],
            &[],
        );
    });
}

#[test]
fn the_users_own_hooks_and_settings_stay_in_force() {
    at_desk(|d| {
        let group =
            |mark: &str| json!([{"hooks": [{"type": "command", "command": format!("touch {mark}")}]}]);
        d.write("~/.claude/settings.json", json!({"hooks": {"PreToolUse": group("by-file")}}).to_string());
        d.write(
            "~/given.json",
            json!({"hooks": {"PreToolUse": group("by-flag")}, "model": "given-model"}).to_string(),
        );
        hook_holds(d, Agent::Claude, &["--settings", "../given.json"], &[]);
        assert_has(&d.model.told(), "given-model");
        d.sh("rm by-file by-flag").succeeds();
        d.last_session();

        d.write("~/.codex/hooks.json", json!({"hooks": {"PreToolUse": group("by-file")}}).to_string());
        let by_flag = r#"hooks.PreToolUse=[{hooks=[{type="command",command="touch by-flag"}]}]"#;
        hook_holds(d, Agent::Codex, &["-c", by_flag, "--dangerously-bypass-hook-trust"], &[]);
        d.sh("rm by-file by-flag").succeeds();
        hook_holds(d, Agent::Codex, &["-c", by_flag], &[]);
        assert!(!d.exists("by-flag"), "the gate's trust was lent to another hook");
    });
}
