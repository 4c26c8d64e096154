//! Files that git ignores come back too, unless a tool can make them again.

use agent_shim_tests::Machine;

use super::{fingerprint, shim, undo};

fn furnish(machine: &Machine) {
    machine.write(".gitignore", "*.sqlite\nnotes/\nnode_modules/\nout/\nenv/\n");
    machine.write("dev.sqlite", "rows\n");
    machine.write("notes/idea.md", "An idea.\n");
    machine.sh("git commit -qam Ignore").succeeds();
}

#[test]
fn what_a_tool_can_make_again_is_not_kept_and_is_named() {
    let machine = Machine::new();
    furnish(&machine);
    let first = fingerprint(&machine);
    for path in ["node_modules/left/pad.js", "out/CACHEDIR.TAG", "out/deep/lib", "env/pyvenv.cfg"] {
        machine.write(path, "remakeable");
    }
    machine.run("git clean -fdxq").succeeds();
    shim(&machine, "diff last").prints("# deleted: dev.sqlite (ignored by git").never_shows("rows");
    undo(&machine, "")
        .succeeds()
        .says("node_modules was deleted")
        .says("out was deleted")
        .says("env was deleted");
    assert_eq!(fingerprint(&machine), first);
    machine.sh("grep -r remakeable ~/.local/state/agent-shim/store/contents").exits(1);
}

#[test]
fn a_file_that_a_program_is_writing_is_left_until_that_has_stopped() {
    let machine = Machine::new();
    furnish(&machine);
    machine.run("echo more >> dev.sqlite; rm -r notes").succeeds().says("1 deleted");
    shim(&machine, "status").prints("2 paths on record");
    let server = std::fs::File::options().append(true).open(machine.path("dev.sqlite")).unwrap();
    undo(&machine, "--yes").exits(2).says("left dev.sqlite: a program has it open");
    assert_eq!(machine.read("dev.sqlite"), "rows\nmore\n");
    drop(server);
    // Another test's child may hold the descriptor until its exec.
    agent_shim_tests::wait_until("the undo", || undo(&machine, "").status.success());
    assert_eq!(machine.read("dev.sqlite"), "rows\n");
}

#[test]
fn a_large_database_that_the_operator_has_changed_comes_back() {
    let machine = Machine::new();
    furnish(&machine);
    machine.sh("truncate -s 17M dev.sqlite").succeeds();
    let mut session = super::Session::start(&machine);
    session.meanwhile("echo mine >> dev.sqlite");
    let first = fingerprint(&machine);
    session.step("git clean -fdxq; truncate -s 17M new.sqlite");
    undo(&machine, "").succeeds();
    assert_eq!(fingerprint(&machine), first);
}

#[test]
fn a_repository_in_an_ignored_folder_comes_back_with_its_commits() {
    let machine = Machine::new();
    furnish(&machine);
    machine.sh("cd notes; git init -q; git add .; git commit -qm Idea").succeeds();
    machine.run("git clean -ffdxq").succeeds();
    undo(&machine, "").succeeds();
    machine.sh("cd notes; git fsck && git diff --quiet HEAD && git log").succeeds().prints("Idea");
}

#[test]
fn ignored_files_take_only_the_room_that_is_left_and_a_loss_is_named() {
    let machine = Machine::new();
    furnish(&machine);
    machine.policy("undo: {max_size: 1MB}");
    machine.write("work.bin", vec![1; 700_000]);
    machine.write("big.sqlite", vec![2; 400_000]);
    machine
        .run("rm *.sqlite work.bin")
        .succeeds()
        .says("no copy of what the session changed or deleted in big.sqlite");
    undo(&machine, "").exits(2).says("left big.sqlite: its content was not kept");
    assert!(machine.exists("work.bin") && machine.exists("dev.sqlite"));
}
