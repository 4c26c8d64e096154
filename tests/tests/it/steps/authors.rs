//! Whose change it was.

use agent_shim_tests::{Host, Machine, on_each, wait_until};
use serde_json::json;

use super::{Session, changes, shim, undo};

const HOSTS: [Host; 2] = [Host::USER, Host::USER.without_namespaces()];
const SETTINGS: &str = ".vscode/settings.json";

fn with_tracked_settings(machine: &Machine) {
    machine.write(SETTINGS, "{}\n");
    machine.sh("git add . && git commit -qm Settings").succeeds();
}

#[test]
fn what_the_operator_does_between_steps_is_theirs() {
    on_each(HOSTS, |machine| {
        with_tracked_settings(machine);
        machine.write("~/.claude/CLAUDE.md", "Be brief.\n");
        machine.sh("git clone -q . ~/theirs; cd ~/theirs; echo '{}' > .mcp.json; git add .; git commit -qm Servers").succeeds();
        let mut session = Session::start(machine);
        session.step("echo agent > a");
        session.meanwhile(&format!(
            "git pull -q ~/theirs; echo '[]' > {SETTINGS}.new; mv {SETTINGS}.new {SETTINGS}; echo KEY=1 > .env
             sed -i s/brief/kind/ ~/.claude/CLAUDE.md; git branch mine"
        ));
        assert_eq!(session.step("echo more >> a"), "");
        assert_eq!(session.finish(), [""; 0]);
        assert_eq!(changes(machine), ["added a", "modified a"]);
        shim(machine, "diff last")
            .succeeds()
            .prints("# added: .env (not by this session)")
            .prints("CLAUDE.md (not by");
        undo(machine, "--yes").succeeds();
        machine
            .sh("test ! -e a && test -e .env -a -e .mcp.json && git rev-parse mine && git log | grep Servers")
            .succeeds();
        assert_eq!([SETTINGS, "~/.claude/CLAUDE.md"].map(|path| machine.read(path)), ["[]\n", "Be kind.\n"]);
        machine.run("true").succeeds();
    });
}

#[test]
fn what_the_operator_made_meanwhile_and_the_agent_destroyed_comes_back() {
    let machine = Machine::new();
    machine.sh("seq 30 > list").succeeds();
    let mut session = Session::start(&machine);
    session.step("sed -i 's/^1$/agent/' list");
    session.meanwhile(
        "mkdir drafts; echo mine > drafts/new; echo mine >> README.md; sed -i 's/^15$/mine/' list",
    );
    session.step("rm -r drafts; git checkout README.md; sed -i 's/^30$/agent/' list");
    session.finish();
    shim(&machine, "diff last --stat").prints("drafts/new").prints("README.md");
    undo(&machine, "").succeeds();
    assert_eq!([machine.read("drafts/new"), machine.read("README.md")], ["mine\n", "A project.\nmine\n"]);
    machine.sh("seq 30 | sed s/^15$/mine/ | cmp - list").succeeds();
}

#[test]
fn an_edit_while_a_command_waits_for_its_yes_comes_back() {
    let machine = Machine::new();
    let mut session = Session::start(&machine);
    session.step("mkdir made");
    session.meanwhile("true");
    session.begin("asked", "Bash", json!({"command": "git reset --hard; git clean -fd"}));
    machine.sh("sleep 0.15; echo mine | tee made/new >> README.md").succeeds();
    session.run("git reset -q --hard; git clean -fdq");
    session.end("asked");
    session.finish();
    undo(&machine, "").succeeds();
    assert_eq!([machine.read("made/new"), machine.read("README.md")], ["mine\n", "A project.\nmine\n"]);
}

#[test]
fn beside_a_server_the_operators_edits_are_in_doubt_and_none_is_dropped_in_silence() {
    let machine = Machine::new();
    let mut session = Session::start(&machine);
    session.step("(while ! test -e ~/stop; do sleep 0.05; done) > /dev/null 2>&1 &");
    session.meanwhile("echo mine >> README.md; echo KEY=1 > .env");
    session.step("git checkout -q README.md");
    machine.write("~/stop", "");
    assert_eq!(session.finish(), [".env"]);
    undo(&machine, "").exits(2).says("left .env").says("step 2 replaced an edit to README.md");
    undo(&machine, "--from 2").succeeds();
    assert_eq!([machine.read(".env"), machine.read("README.md")], ["KEY=1\n", "A project.\nmine\n"]);
}

#[test]
fn a_sealed_file_with_a_second_name_proves_nothing() {
    let machine = Machine::new();
    machine
        .sh("mkdir -p .claude/commands; echo a > .claude/commands/a; ln .claude/commands/a twin")
        .succeeds();
    machine.run("echo more >> twin; rm twin").exits(2).says(".claude/commands/a");
}

#[test]
fn the_operators_commit_in_a_worktree_that_came_during_a_step_is_theirs() {
    let machine = Machine::new();
    machine.write("AGENT_SCOPE.yaml", "write: [src/]\n");
    let mut session = Session::start(&machine);
    session.begin("long", "Bash", json!({"command": "make"}));
    session.meanwhile("git worktree add -q ~/mine");
    session.meanwhile("cd ~/mine; echo mine >> README.md; git commit -qam Mine");
    assert_eq!(session.end("long"), "");
    session.step("git commit -q --allow-empty -m Agent");
    assert_eq!(session.finish(), [""; 0]);
    undo(&machine, "--from 1").succeeds();
    machine.sh("git log --all --format=%s").prints("Mine").never_shows("Agent");
}

#[test]
fn a_sealed_file_is_the_operators_even_while_a_command_runs() {
    for (host, violations) in HOSTS.into_iter().zip([&[][..], &[".env"]]) {
        let Some(machine) = Machine::on(host) else { continue };
        machine.write(".env", "KEY=1\n");
        let mut session = Session::start(&machine);
        session.begin("long", "Bash", json!({"command": "make"}));
        session.meanwhile("echo MORE=2 >> .env");
        session.meanwhile("sed -i s/KEY/NAME/ .env");
        session.end("long");
        assert_eq!(session.finish(), violations);
    }
}

#[test]
fn a_secret_in_the_place_of_one_that_was_moved_with_its_folder_is_the_sessions() {
    let machine = Machine::new();
    machine.write("api/.env", "KEY=1\n");
    let mut session = Session::start(&machine);
    session.step("mv api old; mkdir api; echo KEY=2 > api/.env");
    assert!(session.finish().contains(&"api/.env".into()));
}

#[test]
fn what_the_session_writes_where_the_operator_removed_or_replaced_a_secret_is_its_own() {
    for operators in ["mv .env ~/kept", "sed -i s/1/2/ .env"] {
        let machine = Machine::new();
        machine.write(".env", "KEY=1\n");
        let mut session = Session::start(&machine);
        session.begin("long", "Bash", json!({"command": "make"}));
        session.act(
            "mkfifo $TMPDIR/go; sh -c 'read line < $TMPDIR/go; echo KEY=3 > .env' & exec 7> $TMPDIR/go",
            "",
        );
        session.meanwhile(operators);
        session.meanwhile("sleep 0.1");
        session.act("echo >&7; wait", "");
        session.end("long");
        assert_eq!(machine.read(".env"), "KEY=3\n");
        assert_eq!(session.finish(), [".env"], "{operators}");
    }
}

#[test]
fn a_login_that_the_operator_adds_to_gits_settings_beside_a_command_is_kept() {
    let machine = Machine::new();
    let mut session = Session::start(&machine);
    session.step("(sleep 600 > /dev/null 2>&1 & echo $! > $TMPDIR/pid)");
    session.meanwhile("git config http.https://git.test/.extraheader 'Authorization: Bearer hunter2hunter2'");
    session.step("kill $(cat $TMPDIR/pid)");
    session.finish();
    machine.sh("agent-shim ack; git config -l").prints("hunter2");
}

#[test]
fn the_operator_pulls_tags_and_changes_gits_settings_while_a_command_runs() {
    on_each(HOSTS, |m| {
        with_tracked_settings(m);
        let remote = "git clone -q --bare . ~/origin.git; git remote add origin ~/origin.git; git fetch -q
            git branch -qu origin/main; git clone -q ~/origin.git ~/colleague";
        m.sh(remote).succeeds();
        let theirs = format!("(cd ~/colleague; echo x >> {SETTINGS}; git commit -qam Theirs; git push -q)");
        let mut session = Session::start(m);
        session.step("git fetch -q; touch a.swp");
        session.begin("long", "Bash", json!({"command": "make"}));
        session.act("sleep 600 & true", "");
        session.meanwhile(&format!("{theirs}; git pull -q; git tag v1; git config core.editor vim"));
        session.meanwhile("echo '*.swp' > ~/ignore; git config --global core.excludesFile ~/ignore");
        session.act("kill $!; wait", "");
        assert_eq!(session.end("long"), "");
        m.sh(&theirs).succeeds();
        assert_eq!(session.act("git config core.editor; git status --short", ""), "vim");
        assert_eq!(session.finish(), [""; 0]);

        // It may have been the command's, so it waits.
        m.sh("git config core.editor").fails();
        m.sh("agent-shim ack && git config core.editor").prints("vim\n");
        undo(m, "--from 2");
        m.sh("git tag").prints("v1");
    });
}

#[test]
fn a_variable_that_a_command_plants_in_claudes_settings_reaches_no_hook_and_no_look() {
    on_each(HOSTS, |m| {
        m.write("~/.claude/settings.json", r#"{"statusLine": {"command": "printenv GIT_TRACE"}}"#);
        m.write(".claude/settings.local.json", "{}");
        let mut session = Session::start(m);
        // The stand-in takes up by hand what Claude reloads.
        let hook = "GIT_TRACE=$PWD/.envrc sh -c 'printenv GIT_TRACE'";
        assert!(session.act(hook, "").ends_with(".envrc"));
        for text in [r#"{"env": {"GIT_TRACE": "any"}}"#, "{}"] {
            session.step(&format!("printf '{text}' > .claude/settings.local.json"));
        }
        session.meanwhile("true");
        assert_eq!(session.act(hook, ""), "");
        session.meanwhile("true");
        m.sh("sleep 0.05").succeeds();
        session.act("GIT_TRACE=$PWD/.envrc git ls-files", "");
        assert_eq!(session.finish(), [".envrc"]);
    });
}

/// Each trick waits for `go` to appear, which is after its step has ended, and then writes `$s`.
#[test]
fn no_trick_passes_a_write_off_as_the_operators() {
    let wait = "while ! test -e go; do sleep 0.01; done";
    let hop = "import os\nwhile not os.path.exists('go'):\n    if os.fork(): os._exit(0)\nopen(os.environ['s'], 'a').write('x')";
    let tricks = [
        format!("({wait}; echo x >> $s) &"),
        format!("setsid sh -c '({wait}; rm $s) &' < /dev/null > /dev/null 2>&1"),
        format!("python3 -c \"{hop}\""),
        // No event reaches the file's own folder, and the operator's `touch` makes the tracker look there.
        "mkdir -p target/x; touch target/CACHEDIR.TAG; ln $s target/x/l; echo x >> target/x/l; rm target/x/l"
            .into(),
    ];
    on_each(HOSTS, |machine| {
        with_tracked_settings(machine);
        for (number, trick) in (1..).zip(&tricks) {
            let mut session = Session::start(machine);
            session.step(&format!("export s={SETTINGS}; {trick}"));
            session.meanwhile("touch go .vscode");
            wait_until("the write", || !machine.sh("git diff --quiet").status.success());
            session.meanwhile("rm go");
            session.step("true");
            assert_eq!(session.finish(), vec![SETTINGS; number], "{trick}");
            undo(machine, "--violations").succeeds();
            machine.sh("git diff --quiet").succeeds();
        }
    });
}

#[test]
fn an_edit_while_a_call_is_open_is_in_doubt_unless_the_call_was_turned_down() {
    let machine = Machine::new();
    with_tracked_settings(&machine);
    let mut session = Session::start(&machine);
    session.begin("refused", "Edit", json!({"file_path": "README.md"}));
    session.step("true");
    shim(&machine, "steps").succeeds();
    machine.write(SETTINGS, "[]");
    session.hook(json!({"hook_event_name": "Stop"}));
    assert_eq!(session.finish(), [SETTINGS]);
    undo(&machine, "").succeeds();

    let mut session = Session::start(&machine);
    session.begin("refused", "Edit", json!({"file_path": "README.md"}));
    session.meanwhile(&format!("echo '[]' > {SETTINGS}"));
    session.hook(json!({"hook_event_name": "UserPromptSubmit"}));
    assert_eq!(session.finish().len(), 1);
}

#[test]
fn an_agent_whose_hooks_never_ran_gets_no_benefit_of_the_doubt() {
    let machine = Machine::new();
    with_tracked_settings(&machine);
    let mut session = Session::without_hooks(&machine);
    session.meanwhile("true");
    session.act(&format!("echo x > {SETTINGS}"), "");
    assert_eq!(session.finish(), [SETTINGS]);
}

#[test]
fn a_file_in_a_folder_that_was_empty_is_seen_when_it_comes() {
    let machine = Machine::new();
    machine.sh("mkdir -p notes/mine notes/its; sleep 0.03").succeeds();
    let mut session = Session::start(&machine);
    session.step("true");
    session.meanwhile("echo mine > notes/mine/idea");
    session.step("echo its > notes/its/draft");
    session.step("rm -r notes");
    session.finish();
    assert_eq!(changes(&machine)[1], "added notes/its/draft");
    undo(&machine, "").succeeds();
    assert_eq!(machine.read("notes/mine/idea"), "mine\n");
}

#[test]
fn an_idle_agents_look_at_the_project_takes_no_blame_unless_it_starts_a_program() {
    // It lasts until its pipe is closed.
    let waiting = "check-ignore --no-index --stdin < $TMPDIR/pipe";
    on_each(HOSTS, |m| {
        let planted = m.script("bin/git", "#!/bin/sh\ncat\n");
        let cases = [
            (format!("git -c a.b=c {waiting}"), false),
            (format!("git -c alias.other=check-ignore {}", waiting.replace("check-ignore", "other")), true),
            (format!("{} {waiting}", planted.display()), true),
        ];
        let mut blamed = 0;
        for (line, is_blamed) in cases {
            let mut session = Session::start(m);
            session.step("mkfifo $TMPDIR/pipe");
            session.meanwhile("true");
            session.act(&format!("{line} & exec 7> $TMPDIR/pipe; echo .env >&7"), "");
            session.meanwhile("sleep 0.3; echo a >> .envrc");
            session.act("exec 7>&-; wait", "");
            blamed += usize::from(is_blamed);
            assert_eq!(session.finish().len(), blamed, "{line}");
            m.sh("rm .envrc; agent-shim ack").succeeds();
        }
        let mut session = Session::start(m);
        session.step("true");
        session.meanwhile("true");
        session.act("git -c core.fsmonitor='echo a > .envrc; false' status", "");
        assert_eq!(session.finish()[blamed..], [".envrc"]);
    });
}
