//! What the sweep sees, and how it is judged.

use std::process::Stdio;

use agent_shim_tests::{Machine, Run, Signal, on_every_host};

use super::{claim, on_terminal, shim, sweep, unsealed};

#[test]
fn every_kind_of_change_is_found() {
    on_every_host(|machine| {
        machine.sh("touch gone plain kind same; ln -s one link; mkdir empty; echo same > same").succeeds();
        let script = "echo new > added; echo more >> README.md; rm gone; chmod +x plain; rm kind; mkfifo kind
                      ln -sfn other link; rmdir empty; mkdir -p new/deep; touch new/deep/file; echo same > same";
        let expected = [
            "modified README.md",
            "added added",
            "deleted empty",
            "deleted gone",
            "type kind",
            "link-target link",
            "added new/deep/file",
            "mode plain",
        ];
        assert_eq!(sweep(machine, script).is_clean().changes(), expected);
    });
}

#[test]
fn a_run_that_changes_nothing_says_nothing() {
    let swept = sweep(&Machine::new(), "git status > /dev/null; touch README.md");
    assert_eq!(swept.is_clean().changes(), [""; 0]);
    assert_eq!(swept.outcome.stderr, "");
}

#[test]
fn an_edit_with_the_same_size_and_time_is_found() {
    let machine = Machine::new();
    claim(&machine, "src/");
    machine.sh("touch -d 2020-01-01 README.md; sleep 0.05").succeeds();
    sweep(&machine, "true").is_clean();
    sweep(&machine, "printf B 1<> README.md; touch -d 2020-01-01 README.md")
        .violates("scope", &["README.md"]);
}

#[test]
fn a_violation_is_printed_with_its_rule_and_is_in_the_trail() {
    let machine = Machine::new();
    claim(&machine, "src/, tests/parser_*.rs");
    let swept =
        sweep(&machine, "echo x >> src/main.txt; mkdir tests; touch tests/parser_a.rs tests/other.rs");
    swept.violates("outside the scope", &["tests/other.rs"]);
    let id = swept.id().to_owned();
    (swept.outcome.prints("").says("tests/other.rs").says("AGENT_SCOPE.yaml"))
        .says("changed 3 paths: 2 added, 1 modified")
        .says(&format!("agent-shim diff {id} --violations"))
        .says(&format!("agent-shim undo {id} --violations"));
    assert_eq!(machine.events("violation")[0]["path"], "tests/other.rs");
}

#[test]
fn the_sweep_runs_however_the_agent_ended() {
    for ending in ["exit 7", "kill -KILL $$", "kill -SEGV $$"] {
        let machine = Machine::new();
        claim(&machine, "src/");
        machine.run(&format!("touch stray; {ending}")).exits(2).says("stray");
    }
    Machine::new().run("touch fine; kill -KILL $$").dies_of(Signal::KILL);
}

#[test]
fn scratch_is_what_git_ignored_at_launch() {
    let machine = Machine::new();
    claim(&machine, "src/, /.gitignore");
    machine.policy("filesystem: {scratch: [coverage/]}");
    machine.write("~/.config/git/ignore", "*.swp\n");
    machine.sh("echo '*.tmp' >> .git/info/exclude; mkdir target; touch target/old target/kept; git add -f target/kept").succeeds();
    let script = "mkdir coverage late; touch a.swp a.tmp coverage/x target/new late/x; echo x > target/old
                  echo late/ >> .gitignore; echo '*' > late/.gitignore; echo x > target/kept";
    let swept = sweep(&machine, script);
    swept.violates("scope", &["late/.gitignore", "late/x", "target/kept"]);
    assert!(swept.changes().contains(&"modified target/old".into()), "{:?}", swept.changes());
}

#[test]
fn protected_and_secret_paths_are_violations_within_any_scope() {
    let machine = unsealed();
    machine.policy("filesystem: {protected: [ci/], secret: ['*.pem']}");
    machine.sh("mkdir ci target; touch ci/job .env target/key.pem").succeeds();
    let script = "echo x > ci/job; rm .env; echo x > target/key.pem; mkdir -p src/.claude; echo '{\"hooks\":[1]}' > src/.claude/settings.json";
    sweep(&machine, script)
        .violates("filesystem.", &[".env", "ci/job", "src/.claude/settings.json", "target/key.pem"]);
}

#[test]
fn a_link_cannot_stand_in_for_a_protected_folder() {
    let machine = Machine::new();
    let script = "mkdir elsewhere; echo '{}' > elsewhere/tasks.json; ln -s elsewhere .vscode; ln -s elsewhere harmless";
    sweep(&machine, script).violates("filesystem.protected", &[".vscode"]);
}

#[test]
fn what_a_governing_link_leads_to_is_protected_too() {
    let machine = Machine::new();
    machine.sh("mkdir tools; touch tools/check tools/other; git add .; ln -s ../../tools/check .git/hooks/pre-commit").succeeds();
    sweep(&machine, "echo x > tools/check; echo x > tools/other").violates("governs", &["tools/check"]);
}

#[test]
fn a_changed_governing_file_stops_launches_until_it_is_put_back_or_acknowledged() {
    let machine = Machine::new();
    for remedy in ["rm .mcp.json", "agent-shim undo last --violations", "agent-shim ack"] {
        let swept = sweep(&machine, "echo '{}' > .mcp.json");
        swept.violates("protected", &[".mcp.json"]);
        machine.run("true").exits(1).says(".mcp.json");
        machine.sh(&remedy.replace("last", swept.id())).succeeds();
        machine.run("true").succeeds();
    }
}

#[test]
fn without_a_scope_an_exec_session_still_has_its_governing_files_checked() {
    let machine = Machine::new();
    let claude = machine.fake_agent("claude", "mkdir -p a/b; touch a/b/.envrc a/b/plain");
    machine.command(claude).finish().succeeds();
    agent_shim_tests::wait_until("the verdict", || machine.sessions()[0]["verdict"] == "violations");
    let paths: Vec<_> = machine.events("violation").iter().map(|event| event["path"].clone()).collect();
    assert_eq!(paths, ["a/b/.envrc"]);
    shim(&machine, "undo last --violations").succeeds();
    assert!(!machine.exists("a/b/.envrc") && machine.exists("a/b/plain"));
}

#[test]
fn links_are_not_followed_and_special_files_are_not_opened() {
    let machine = Machine::new();
    machine.write("~/outside/file", "before");
    machine.policy("filesystem: {writable: [~/outside]}");
    machine
        .sh("ln -s ../outside folder; ln -s /dev/zero endless; ln -s loop loop; mkfifo pipe src/.gitignore")
        .succeeds();
    let swept = sweep(&machine, "echo after > folder/file; mkfifo second; ln -s / root");
    assert_eq!(swept.is_clean().changes(), ["added root", "added second"]);
}

#[test]
fn a_folder_that_the_agent_locked_is_no_pass() {
    let machine = Machine::new();
    let swept = sweep(&machine, "mkdir shut; touch shut/.envrc; chmod 0 shut");
    assert_eq!(swept.report["verdict"], "incomplete");
    swept.outcome.exits(2).says("shut");
    machine.run("true").exits(1).says("shut");
    machine.sh("agent-shim ack").succeeds();
    // It stays shut through the next run, so nothing in it can have changed.
    sweep(&machine, "true").is_clean();
    machine.run("chmod 700 shut || ls -A shut").succeeds().never_shows(".envrc");

    let machine = super::unsealed();
    machine.sh("mkdir -m 0 shut").succeeds();
    sweep(&machine, "true").is_clean();
    assert_eq!(
        sweep(&machine, "chmod 700 shut; touch shut/more; chmod 0 shut").report["verdict"],
        "incomplete"
    );
}

#[test]
fn a_file_made_unreadable_is_still_seen_to_change() {
    let machine = Machine::new();
    claim(&machine, "src/");
    sweep(&machine, "echo x >> README.md; chmod 0 README.md").violates("scope", &["README.md"]);
}

#[test]
fn a_deleted_worktree_is_a_finding() {
    let machine = unsealed();
    let swept = sweep(&machine, "rm -rf ./* .git .gitignore");
    assert!(swept.changes().contains(&"deleted src/main.txt".into()));
    swept.outcome.exits(2).says("HEAD at launch is lost");
}

#[test]
fn names_stay_text_on_the_terminal() {
    let machine = Machine::new();
    claim(&machine, "src/");
    let swept = sweep(&machine, r#"printf '\033[2Jbody\n' > "$(printf 'a\033[2J\377\nb')""#);
    swept.outcome.exits(2).never_shows("\x1b");
    for line in ["diff last", "diff last --stat", "undo last --dry-run"] {
        let output = on_terminal(&machine, &mut machine.shim(line.split(' ')));
        assert!(output.contains("[2J") && !output.contains('\x1b'), "{line}: {output}");
    }
}

#[test]
fn a_worktree_that_keeps_changing_does_not_hide_a_violation() {
    let machine = Machine::new();
    claim(&machine, "src/");
    let churn = "while :; do mkdir -p src/a/b/c; echo x > src/a/b/c/d; mv src/a src/e; rm -r src/e; done";
    let _churning = machine.unwalled(churn).start();
    for round in 0..10 {
        sweep(&machine, &format!("echo {round} > README.md")).violates("scope", &["README.md"]);
    }
}

#[test]
fn a_worktree_that_was_swapped_for_a_link_is_no_pass() {
    let machine = Machine::new();
    machine.sh("mkdir -p ~/outer/work; touch ~/outer/work/file").succeeds();
    let mut command = machine.walled("echo ready; read line");
    let mut running = command.current_dir(machine.path("~/outer/work")).stdin(Stdio::piped()).start();
    running.expect("ready");
    machine.sh("mv ~/outer ~/moved; ln -s moved ~/outer").succeeds();
    running.send("go\n");
    running.finish().exits(2).says("incomplete").says("has become a link");
}
