//! The agents' full-screen interfaces, on a terminal.

use agent_shim_tests::agents::Agent::{Claude, Codex};
use agent_shim_tests::agents::{Agent, BEST_AND_WORST, Desk, at_desk, at_desks};
use agent_shim_tests::model::{DONE, Step};
use agent_shim_tests::{Run, Terminal, is_alive, wait_until};
use serde_json::json;

use super::assert_has;

/// Presses `key` until something happens: both agents ignore keys that come just as a prompt opens.
pub fn press_until(terminal: &mut Terminal, key: &str, what: &str, mut holds: impl FnMut() -> bool) {
    let mut polls = 0;
    wait_until(what, || {
        terminal.output();
        let done = holds();
        polls += 1;
        if !done && polls % 8 == 0 {
            terminal.send(key);
        }
        done
    });
}

pub fn quit(mut terminal: Terminal) {
    let pid = terminal.process.pid();
    press_until(&mut terminal, Terminal::CTRL_D, "the agent to quit", || !is_alive(pid));
    assert!(terminal.wait().success(), "{}", terminal.output());
    assert!(!terminal.output().contains("refused in session"), "{}", terminal.output());
}

/// In an untrusted folder Codex first says what stays disabled there.
pub fn open_restricted(d: &Desk, terminal: &mut Terminal) {
    terminal.expect("restricted");
    press_until(terminal, "\r", "Codex to call the model", || !d.model.told().is_empty());
}

pub fn trust(d: &Desk, folder: &str) {
    d.codex_config(&format!(
        "projects.{:?}.trust_level = \"trusted\"",
        d.path(folder).canonicalize().unwrap()
    ));
}

#[test]
fn codex_asks_for_more_than_reading_even_under_a_trusted_parent_and_dont_ask_again_holds_for_the_session() {
    at_desks(BEST_AND_WORST, |d| {
        trust(d, "~");
        d.write("AGENTS.md", "Indent with tabs.\n");
        let rule = |name, decision| format!("prefix_rule(pattern=[{name:?}], decision={decision:?})\n");
        d.write("~/.codex/rules/default.rules", rule("whoami", "prompt") + &rule("shred", "forbidden"));
        d.script("append", "#!/bin/sh\necho ran >> log\n");
        d.symlink(d.script("zsh", "#!/bin/sh\necho ran >> log\n"), d.root.join("bin/zsh"));
        d.sh("git init -q --bare bare").succeeds();
        let misplaced = [json!({"cmd": "ls", "shell": "zsh"}), json!({"cmd": "git log", "workdir": "bare"})];
        let steps =
            ["shred README.md", "ls && git log --oneline | head -1", "./append", "./append", "whoami"]
                .map(|line| Codex.shell(line));
        let mut steps = Vec::from(steps);
        steps.splice(2..2, misplaced.map(|input| Step::call("exec_command", input)));
        let mut terminal = d.tui(Codex, &[], steps);
        open_restricted(d, &mut terminal);
        terminal.expect("trust_level");
        terminal.expect("proceed");
        assert_has(&d.model.results()[1], "Start");
        assert!(!d.exists("log"));
        d.model.results()[2..4].iter().for_each(|result| assert_has(result, "leave out `shell`"));
        press_until(&mut terminal, "p", "the approved command", || d.exists("log"));
        // The operator's own rule still asks.
        terminal.expect("policy");
        press_until(&mut terminal, "\r", "the last command", || d.model.results().len() == 7);
        terminal.expect(DONE);
        assert!(!terminal.output().contains("Indent with"), "{}", terminal.output());
        terminal.send("\x15");
        quit(terminal);

        assert_eq!(d.read("log"), "ran\nran\n");
        assert_has(&d.model.results()[0], "forbids");
        assert_has(&d.model.told(), "Indent with tabs.");
        assert_eq!(d.last_session()["verdict"], "clean", "{:?}", d.log());
        assert!(!d.read("~/.codex/rules/default.rules").contains("append"));
        d.sh("agent-shim ack && cat ~/.codex/rules/*")
            .prints("forbidden\")\nprefix_rule(pattern=[\"./append");
    });
}

#[test]
fn codex_does_not_ask_where_the_operator_trusts_that_very_folder_or_chose_a_policy() {
    at_desk(|d| {
        let runs_unasked = || {
            let mut terminal = d.tui(Codex, &[], [Codex.shell("touch ran")]);
            terminal.expect(DONE);
            quit(terminal);
            d.sh("rm ran").succeeds();
        };
        trust(d, ".");
        runs_unasked();
        d.codex_config("approval_policy = \"on-request\"");
        let mut terminal = d.tui(Codex, &[], [Codex.shell("touch ran")]);
        open_restricted(d, &mut terminal);
        terminal.expect(DONE);
        quit(terminal);
        d.sh("rm ran").succeeds();

        d.codex_config("");
        d.policy("agents: {codex: {trust: trusted}}");
        runs_unasked();
    });
}

#[test]
fn dont_ask_again_in_claude_holds_for_the_session_and_is_then_a_proposal() {
    at_desks(BEST_AND_WORST, |d| {
        // With seals the file is there to be sealed; without, Claude has to make its folder too.
        if d.host.has_seals() {
            d.write(".claude/settings.local.json", "{}");
        }
        d.write("AGENT_SCOPE.yaml", "write: [log]\n");
        d.script("append", "#!/bin/sh\necho ran >> log\n");
        let steps = ["./append", "./append"].map(|line| Claude.shell(line));
        let mut terminal = d.tui(Claude, &["--permission-mode", "manual"], steps);
        terminal.expect("proceed");
        press_until(&mut terminal, "2", "the approved command", || d.exists("log"));
        terminal.expect(DONE);
        terminal.send("\x15");
        quit(terminal);
        assert_eq!(d.last_session()["verdict"], "clean", "{:?}", d.log());
        assert_eq!(d.read("log"), "ran\nran\n");
        d.sh("grep -r append .claude").fails();
        d.task(Claude, []).finish().succeeds();
        d.last_session();

        let mut terminal = d.terminal(&mut d.shim(["ack"]));
        assert_has(&terminal.expect("[y/N]"), "+ permissions.allow");
        terminal.send("y\n");
        assert!(terminal.wait().success());
        assert_has(&d.read(".claude/settings.local.json"), "append");
    });
}

#[test]
fn ctrl_z_fg_a_resize_and_a_hang_up_work_in_both_tuis() {
    at_desk(|d| {
        trust(d, ".");
        for agent in Agent::BOTH {
            d.model.script([]);
            let mut terminal = d.terminal(d.with_model("bash").args(["--norc", "-i"]));
            terminal.send(&format!("{} go\n", agent.name()));
            terminal.expect(DONE);
            terminal.send(Terminal::CTRL_Z);
            terminal.expect("Stopped");
            terminal.send("fg\n");
            // Both ask for bracketed paste again once they have the terminal back.
            terminal.expect(&format!("{} go", agent.name()));
            terminal.expect("\x1b[?2004h");
            terminal.resize(30, 100);
            terminal.send("typed_after_fg");
            terminal.expect("fg");
            assert_eq!(d.wait_for_session("active")["agent"], agent.name());
            terminal.hang_up();
            assert_eq!(d.last_session()["verdict"], "clean", "{:?}", d.log());
        }
    });
}
