//! Steps lose nothing when calls overlap, events go missing or the tracker dies.

use agent_shim_tests::{Machine, Mode, Run, Signal, send_signal, wait_until};
use serde_json::json;

use super::{Session, changes, everything, shim, undo};

#[test]
fn parallel_calls_background_jobs_and_a_missing_end_lose_nothing() {
    let machine = Machine::new();
    let first = everything(&machine);
    let mut session = Session::start(&machine);
    session.begin("edit", "Write", json!({"file_path": "docs/edited"}));
    session.begin("shell", "Bash", json!({"command": "make"}));
    session.run("mkdir docs; touch docs/edited made");
    session.end("shell");
    session.end("edit");
    session.step("(while ! test -e $HOME/go; do sleep 0.01; done; rm README.md) &");
    machine.write("~/go", "");
    wait_until("the job", || !machine.exists("README.md"));
    session.begin("endless", "Bash", json!({"command": "rm -r src"}));
    session.run("rm -r src");
    session.finish();
    assert_eq!(
        changes(&machine),
        ["added docs/edited", "added made", "deleted README.md", "deleted src/main.txt"]
    );
    undo(&machine, "--from 1").succeeds();
    assert_eq!(everything(&machine), first);
}

#[test]
fn a_full_queue_of_events_loses_nothing() {
    let machine = Machine::new();
    let limit: usize = machine.read("/proc/sys/fs/inotify/max_queued_events").trim().parse().unwrap();
    let mut session = Session::start(&machine);
    session.step("touch a b");
    let flood = format!("python3 -c \"import os\nfor _ in range({limit}): os.utime('a'); os.utime('b')\"");
    session.step(&format!("{flood}; echo late >> src/main.txt"));
    assert_eq!(changes(&machine)[1], "modified src/main.txt");
}

#[test]
fn folders_that_get_no_watch_are_looked_at_all_the_same() {
    // The limit is that of a user namespace of the test's own.
    for limit in ["max_inotify_watches", "max_inotify_instances"] {
        let machine = Machine::new();
        let script = r#"hook() { echo "{\"hook_event_name\":\"$1\",\"cwd\":\"$PWD\",\"tool_name\":\"Task\"}" |
                $AGENT_SHIM_SESSION/agent-shim gate --agent claude --session $AGENT_SHIM_SESSION; }
            for file in src/main.txt README.md; do hook PreToolUse; rm $file; hook PostToolUse; done"#;
        machine.launch(Mode::Exec, "");
        let limited = format!("unshare -r sh -c 'echo 0 > /proc/sys/user/{limit} && claude'");
        machine.unwalled(&limited).env("SCRIPT_OF_TEST", script).finish().succeeds();
        assert_eq!(changes(&machine), ["deleted src/main.txt", "deleted README.md"]);
    }
}

#[test]
fn a_dead_tracker_or_watcher_costs_only_the_boundaries_between_steps() {
    for kills_watcher in [false, true] {
        let machine = Machine::new();
        let first = everything(&machine);
        let mut session = Session::start(&machine);
        session.step("echo one > a");
        session.begin("last", "Bash", json!({"command": "make"}));
        match kills_watcher {
            true => machine.kill_watcher(),
            false => send_signal(machine.trackers()[0], Signal::KILL),
        }
        session.act("echo two >> a; : > README.md", "");
        session.agent.finish();
        assert_eq!(changes(&machine), ["added a", "modified README.md, modified a"]);
        undo(&machine, "--step 2").succeeds();
        assert_eq!(machine.read("a"), "one\n");
        undo(&machine, "").succeeds();
        assert_eq!(everything(&machine), first);
    }
}

#[test]
fn a_secret_made_after_the_tracker_died_is_the_sessions_where_the_operator_had_removed_one() {
    let machine = Machine::new();
    machine.write(".env", "KEY=1\n");
    let mut session = Session::start(&machine);
    session.meanwhile("mv .env ~/kept");
    session.begin("last", "Bash", json!({"command": "make"}));
    send_signal(machine.trackers()[0], Signal::KILL);
    session.act("echo KEY=2 > .env", "");
    assert_eq!(session.finish(), [".env"]);
}

#[test]
fn undo_exits_2_while_anything_is_not_back() {
    for (script, remark) in
        [("rm README.md; git init -q README.md", "left README.md"), ("rm src/*; chmod 0 src", "src")]
    {
        let machine = Machine::new();
        let mut session = Session::start(&machine);
        session.step(script);
        undo(&machine, "").exits(2).says(remark);
    }
}

#[test]
fn a_repository_that_came_during_the_session_is_kept_too() {
    let machine = Machine::new();
    let make = |name: &str| format!("git init -q {name}; git -C {name} commit -q --allow-empty -m {name}");
    let mut session = Session::start(&machine);
    session.step(&make("agents"));
    session.meanwhile(&make("operators"));
    session.step("rm -rf agents operators");
    session.finish();
    undo(&machine, "--step 2").succeeds();
    machine.sh("git -C agents log").prints("agents");
    undo(&machine, "--redo").succeeds();
    undo(&machine, "").succeeds();
    machine.sh("test ! -e agents && git -C operators log").prints("operators");
}

#[test]
fn undo_leaves_the_mode_of_a_file_that_was_linked_in() {
    let machine = Machine::new();
    machine.sh("echo same | tee a > b; chmod 600 a; chmod 755 b").succeeds();
    let first = everything(&machine);
    machine.run("ln -f a b").succeeds();
    undo(&machine, "").succeeds();
    assert_eq!(everything(&machine), first);
}

#[test]
fn a_kept_copy_that_a_power_cut_emptied_is_kept_again() {
    let empty = "find ~/.local/state/agent-shim/store/contents -type f -exec truncate -s 0 {} +";
    let zeros = r#"cd ~/.local/state/agent-shim/store; touch -d '20 years ago' latest/*
        for f in contents/*/*; do size=$(stat -c %s $f); truncate -s 0 $f; truncate -s $size $f; done"#;
    for damage in [empty, zeros] {
        let machine = Machine::new();
        machine.sh("sleep 0.03; agent-shim run true").succeeds();
        machine.sh(damage).succeeds();
        machine.run("rm -r src").succeeds();
        shim(&machine, "undo last").succeeds();
        assert_eq!(machine.read("src/main.txt"), "The source.\n");
    }
}

#[test]
fn a_worktree_that_is_renamed_mid_session_is_followed() {
    let machine = Machine::new();
    let mut session = Session::start(&machine);
    session.step("echo one > a");
    session.meanwhile("mv ~/project ~/renamed");
    session.run("echo two > b");
    session.agent.finish().succeeds();
    let there =
        |line: &str| machine.unwalled(line).current_dir(machine.path("~/renamed")).finish().succeeds();
    there("agent-shim diff last --stat").prints("2 paths changed");
    there("agent-shim sessions --all --json").prints(r#""verdict":"clean""#);
    there("agent-shim undo last; test ! -e a -a ! -e b -a -e README.md");
}
