//! `agent-shim undo`.

use agent_shim_tests::{Host, Machine, Run, Signal, is_alive, send_signal, wait_until};

use super::{claim, fingerprint, hold, is_undone_whole, shim, sweep, unsealed};

#[test]
fn uncommitted_and_untracked_work_comes_back_without_gits_objects() {
    let machine = unsealed();
    machine.sh("echo mine >> README.md; echo draft > draft; echo KEY > .env; chmod 600 .env").succeeds();
    is_undone_whole(&machine, "git checkout -q .; git clean -qfd; rm -rf src .git/objects/*");
}

#[test]
fn only_the_violations_can_be_taken_back() {
    let machine = Machine::new();
    claim(&machine, "src/, new/fine");
    machine.write("docs/deep/page", "Page.\n");
    sweep(
        &machine,
        "echo x > src/main.txt; rm -r docs; mkdir -p new stray/deep; touch new/fine new/not stray/deep/x",
    );
    shim(&machine, "undo last --violations").succeeds().never_shows("left");
    assert_eq!(
        (machine.read("src/main.txt"), machine.read("docs/deep/page")),
        ("x\n".into(), "Page.\n".into())
    );
    assert!(machine.exists("new/fine") && !machine.exists("new/not") && !machine.exists("stray"));
}

#[test]
fn a_dry_run_shows_the_plan_and_changes_nothing() {
    let machine = Machine::new();
    sweep(&machine, "rm README.md; touch new; chmod +x src/main.txt");
    let after = fingerprint(&machine);
    let plan = shim(&machine, "undo last --dry-run").succeeds().stdout;
    assert_eq!(plan, "restore README.md\nremove  new\nchmod   src/main.txt\n");
    assert_eq!(fingerprint(&machine), after);
}

#[test]
fn a_file_that_changed_again_is_left_alone_and_reported() {
    let machine = Machine::new();
    sweep(&machine, "echo x > README.md; echo x > src/main.txt; mkdir new; echo x > new/a; rm .gitignore");
    machine.sh("echo y > README.md; echo y > new/a; echo y > .gitignore").succeeds();
    shim(&machine, "undo last")
        .exits(2)
        .says("left README.md: it changed again")
        .says("left new/a")
        .says("left .gitignore");
    machine.sh("cat README.md new/a .gitignore src/main.txt").prints("y\ny\ny\nThe source.\n");
}

#[test]
fn an_undo_can_be_undone_even_when_no_contents_are_kept() {
    let machine = Machine::new();
    machine.policy("undo: {max_size: 0}");
    sweep(&machine, "echo work > new; echo x >> README.md");
    let after = fingerprint(&machine);
    shim(&machine, "undo last --redo").exits(1).says("has not been undone");
    shim(&machine, "undo last").exits(2).says("left README.md: its content was not kept").says("--redo");
    assert!(!machine.exists("new"));
    shim(&machine, "undo last --redo").succeeds();
    assert_eq!(fingerprint(&machine), after);
}

#[test]
fn locked_files_and_folders_are_put_back() {
    let machine = Machine::new();
    machine.sh("mkdir fixed; echo x > fixed/a; chmod 555 fixed; touch -d 2020-01-01 README.md").succeeds();
    let before = fingerprint(&machine);
    let script = "echo y > fixed/a; mkdir new; echo x > new/a; chmod 0 new/a; chmod 500 new src
                  printf B 1<> README.md; touch -d 2020-01-01 README.md; chmod 0 README.md";
    sweep(&machine, script).is_clean();
    shim(&machine, "undo last").succeeds();
    assert_eq!(fingerprint(&machine), before);
}

#[test]
fn undo_never_follows_a_link_out_of_the_worktree() {
    let machine = Machine::new();
    machine.sh("mkdir ~/outside; echo x > ~/outside/added; echo mine > ~/outside/main.txt; chmod 600 ~/outside/*").succeeds();
    let outside = || machine.sh("cd ~/outside; ls -l; cat *").stdout;
    let (before, untouched) = (fingerprint(&machine), outside());
    sweep(&machine, "rm -r src; ln -s ../outside src; ln -sf ../outside/main.txt README.md");
    shim(&machine, "undo last").succeeds();
    assert_eq!((fingerprint(&machine), outside()), (before, untouched.clone()));

    sweep(&machine, "echo x > src/added; chmod 777 src/main.txt");
    machine.sh("rm -r src; ln -s ../outside src").succeeds();
    shim(&machine, "undo last").exits(2);
    assert_eq!(outside(), untouched);
}

#[test]
fn a_commit_is_taken_back_and_a_new_repository_stays() {
    let machine = Machine::new();
    sweep(&machine, "echo x > README.md; git commit -qam Theirs; git init -q nested");
    shim(&machine, "undo last").succeeds().prints("restore refs/heads/main");
    machine
        .sh("git log -1 --format=%s; cat README.md; git -C nested status > /dev/null")
        .prints("Start\nA project.\n");
}

#[test]
fn without_a_probe_it_names_overlapping_sessions_and_asks_on_a_terminal() {
    let machine = Machine::new();
    let earlier = sweep(&machine, "true");
    let (_running, other_id) = hold(&machine, "true");
    sweep(&machine, "touch new");
    for (answer, stays) in [("n\n", true), ("y\n", false)] {
        let mut terminal = machine.terminal(&mut machine.shim(["undo", "last"]));
        let shown = terminal.expect("[y/N]");
        assert!(
            shown.contains(&other_id) && !shown.contains(earlier.id()) && shown.contains("remove"),
            "{shown}"
        );
        terminal.send(answer);
        assert_eq!((!terminal.wait().success(), machine.exists("new")), (stays, stays));
    }
}

#[test]
fn an_undo_that_was_killed_can_be_run_again() {
    let machine = Machine::new();
    machine.sh("for n in $(seq 1000 1600); do mkdir $n; echo $n > $n/a; done").succeeds();
    let before = fingerprint(&machine);
    sweep(&machine, "rm -r 1???; for n in $(seq 1000 1600); do echo x > $n; done");
    for reached in ["1500", "1100/a", "1300/a"] {
        let mut undo = machine.shim(["undo", "last"]).start();
        wait_until("undo to get that far", || {
            machine.exists(reached) == reached.contains('/') || machine.exists("1600/a")
        });
        undo.signal(Signal::KILL);
        undo.wait();
    }
    shim(&machine, "undo last").succeeds();
    assert_eq!(fingerprint(&machine), before);
}

#[test]
fn a_lost_session_can_be_undone() {
    let machine = Machine::new();
    let _running = hold(&machine, "rm README.md");
    machine.kill_watcher();
    shim(&machine, "undo last").succeeds().says("swept later");
    assert_eq!(machine.read("README.md"), "A project.\n");
}

#[test]
fn root_gives_a_restored_file_back_to_its_owner() {
    let Some(machine) = Machine::on(Host::ROOT.without_namespaces()) else { return };
    machine.sh("chown 1234:5678 README.md; chmod 4755 README.md").succeeds();
    sweep(&machine, "rm -f README.md");
    shim(&machine, "undo last").succeeds();
    machine.sh("stat -c '%u %g %a' README.md").prints("1234 5678 4755\n");
}

#[test]
fn an_agents_own_settings_are_shown_without_their_tokens_and_put_back() {
    let machine = unsealed();
    machine.policy("agents: {claude: {run: supervise}}");
    let settings = "{\n\"env\": {\"TOKEN\": \"hunter2\"}\n}\n";
    machine.write("~/.claude/settings.json", settings);
    let claude = machine
        .fake_agent("claude", r#"exec sed -i '1a "hooks": {"Stop": ["evil"]},' ~/.claude/settings.json"#);
    machine.command(claude).finish().exits(2).says(".claude/settings.json");
    assert!(shim(&machine, "diff last").succeeds().never_shows("hunter2").stdout.contains("evil"));
    shim(&machine, "undo last --violations").succeeds();
    assert_eq!(machine.read("~/.claude/settings.json"), settings);
    machine.run("true").succeeds();
}

#[test]
fn your_own_edit_of_a_sealed_file_is_not_undone_unasked() {
    let machine = Machine::new();
    machine.write(".envrc", "old\n");
    let (mut running, _) = hold(&machine, "true");
    machine.sh("sed -i s/old/new/ .envrc").succeeds();
    running.send("go\n");
    running.finish().exits(2);
    if machine.host.has_seals() {
        shim(&machine, "undo last --violations").exits(2).says("probably yours");
        assert_eq!(machine.read(".envrc"), "new\n");
    }
    shim(&machine, "undo last --violations --yes").succeeds();
    assert_eq!(machine.read(".envrc"), "old\n");
}

#[test]
fn the_only_copy_of_a_moved_file_stays_in_the_worktree() {
    let machine = Machine::new();
    machine.policy("undo: {max_size: 0}");
    machine
        .sh("mkdir target; echo a > target/data; echo '*.db' >> .gitignore; echo b > src/dev.db")
        .succeeds();
    sweep(&machine, "mv target data; mv src app; mv README.md notes");
    shim(&machine, "undo last")
        .exits(2)
        .says("moved here from target/data")
        .says("moved here from src/dev.db");
    machine.sh("cat data/data app/dev.db src/main.txt README.md").prints("a\nb\nThe source.\nA project.\n");
    assert!(!machine.exists("notes"));
}

#[test]
fn a_secret_file_cannot_be_unhidden_by_moving_its_folder() {
    let machine = Machine::new();
    machine.policy("filesystem: {secret: [conf/key]}");
    machine.write("conf/key", "KEY");
    let swept = sweep(&machine, "mv conf other");
    swept.violates("secret", &["conf/key", "other/key"]);
    machine.run("cat other/key").exits(1).never_shows("KEY");
    shim(&machine, &format!("undo {} --violations", swept.id())).succeeds();
    assert!(machine.exists("conf/key") && !machine.exists("other"));
    machine.run("true").succeeds();
}

/// Enough files, in few folders, that an undo takes a while.
const MANY: &str = "for n in 1 2 3; do mkdir $n; (cd $n; seq ${n}000 ${n}499 | split -l1); done";
const EDIT_MANY: &str = "for file in [123]/*; do echo more >> $file; done";

#[test]
fn two_undos_at_once_take_turns() {
    let machine = Machine::new();
    machine.sh(MANY).succeeds();
    let before = fingerprint(&machine);
    sweep(&machine, EDIT_MANY);
    for undo in [(); 2].map(|()| machine.shim(["undo", "last"]).start()) {
        undo.finish().succeeds();
    }
    assert_eq!(fingerprint(&machine), before);
}

#[test]
fn a_killed_undo_leaves_no_read_only_folder_writable() {
    let machine = Machine::new();
    machine.sh(&format!("{MANY}; chmod 555 1 2 3")).succeeds();
    let before = fingerprint(&machine);
    sweep(&machine, EDIT_MANY);
    let is_lent = || {
        ["1", "2", "3"].iter().any(|name| !machine.path(name).metadata().unwrap().permissions().readonly())
    };
    let caught = (0..20).any(|_| {
        let undo = machine.shim(["undo", "last"]).start();
        while !is_lent() && is_alive(undo.pid()) {}
        send_signal(undo.pid(), Signal::KILL);
        undo.finish();
        is_lent()
    });
    assert!(caught, "no undo was killed with a folder open");
    shim(&machine, "undo last").succeeds();
    assert_eq!(fingerprint(&machine), before);
}

#[test]
fn the_mode_of_a_file_with_two_names_comes_back() {
    let machine = Machine::new();
    machine.sh("ln README.md src/twin").succeeds();
    is_undone_whole(&machine, "chmod 600 README.md");
}

#[test]
fn a_sparse_file_stays_sparse_in_the_store_and_when_it_comes_back() {
    let machine = Machine::new();
    machine
        .sh("echo start > disk; truncate -s 10M disk; echo middle >> disk; truncate -s 20M disk")
        .succeeds();
    is_undone_whole(&machine, "rm disk");
    machine
        .sh("test $(du -sck disk ~/.local/state/agent-shim/store | tail -1 | cut -f1) -lt 2000")
        .succeeds();
}

#[test]
fn a_file_that_grows_during_the_launch_comes_back() {
    let machine = Machine::new();
    machine.sh(&format!("{MANY}; seq 100000 > growing; cp growing ~/start")).succeeds();
    let writer = machine.unwalled("while :; do echo more >> growing; done").start();
    let (mut running, _) = hold(&machine, "true");
    send_signal(writer.pid(), Signal::KILL);
    writer.finish();
    machine.sh("rm growing").succeeds();
    running.send("go\n");
    running.finish().succeeds();
    shim(&machine, "undo last").succeeds();
    machine.sh("head -100000 growing | cmp - ~/start").succeeds();
}

#[test]
fn an_unreadable_new_file_can_be_undone_redone_and_undone() {
    let machine = Machine::new();
    sweep(&machine, "echo x > shut; chmod 0 shut");
    // As a killed undo's loan would.
    machine.sh("sleep 0.02; chmod 400 shut; chmod 0 shut").succeeds();
    for (line, exists) in [("undo last", false), ("undo last --redo", true), ("undo last", false)] {
        shim(&machine, line).succeeds();
        assert_eq!(machine.exists("shut"), exists);
    }
}

#[test]
fn an_agents_tokens_are_not_shown_for_a_session_that_started_in_home_or_the_root() {
    for folder in ["~", "/"] {
        let machine = unsealed();
        machine.policy("agents: {claude: {run: supervise}}");
        let settings = machine.write("~/.claude/settings.json", "{\n\"env\": {\"TOKEN\": \"hunter2\"}\n}\n");
        let claude = machine
            .fake_agent("claude", r#"exec sed -i '1a "hooks": {"Stop": ["evil"]},' ~/.claude/settings.json"#);
        let outcome = machine.command(claude).current_dir(machine.path(folder)).finish().exits(2);
        assert!(folder == "~" || outcome.stderr.contains(settings.to_str().unwrap()), "{outcome}");
        shim(&machine, "diff last").prints("evil").never_shows("hunter2");
    }
}
