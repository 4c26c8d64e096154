//! Trees and file systems of unusual shape.

use agent_shim_tests::{Host, Machine, Run};

use super::{claim, fingerprint, on_terminal, shim, sweep};

#[test]
fn a_tree_large_enough_for_threads_is_swept_and_undone() {
    let machine = Machine::new();
    machine.sh("for n in $(seq 20); do mkdir $n; (cd $n; seq $n 170 | split -l1 -a3); done").succeeds();
    let before = fingerprint(&machine);
    let swept = sweep(&machine, "rm -r 1; mv 2 two; echo x | tee 20/* > /dev/null");
    assert_eq!(swept.is_clean().changes().len(), 170 + 2 * 169 + 151);
    shim(&machine, "undo last").succeeds();
    assert_eq!(fingerprint(&machine), before);
}

/// A script that goes `levels` folders down, making them as it goes, and then runs a line of Python.
fn deep_down(levels: usize, python: &str) -> String {
    let descend = "[(os.makedirs('level', exist_ok=True), os.chdir('level')) for _ in range(LEVELS)]";
    format!("python3 -c \"import os; {}; {python}\"", descend.replace("LEVELS", &levels.to_string()))
}

#[test]
fn paths_longer_than_the_kernel_takes_are_swept_and_undone_with_few_descriptors() {
    let machine = Machine::new();
    machine.sh(&deep_down(1500, "open('a', 'w').write('one')")).succeeds();
    machine.write("~/edit", deep_down(1500, "open('a', 'w').write('two'); open('.envrc', 'w')"));
    machine.sh("ulimit -n 128; agent-shim run -- sh ~/edit").exits(2).says("level/.envrc");
    machine.sh("ulimit -n 128; agent-shim undo last").succeeds();
    machine.sh(&deep_down(1500, "print(os.listdir(), open('a').read())")).prints("['a'] one\n");
    machine.sh("rm -rf level").succeeds();
}

#[test]
fn nesting_past_the_limit_is_no_pass() {
    let machine = Machine::new();
    let swept = sweep(&machine, &deep_down(2800, "open('.envrc', 'w')"));
    assert_eq!(swept.report["verdict"], "incomplete");
    swept.outcome.exits(2).says("longer than 16384 bytes");
    machine.sh("rm -rf level").succeeds();
}

#[test]
fn an_enormous_sparse_file_does_not_hold_the_sweep() {
    let machine = Machine::new();
    claim(&machine, "src/");
    sweep(&machine, "truncate -s 40G README.md; truncate -s 1T new").violates("scope", &["README.md", "new"]);
}

#[test]
fn long_work_shows_progress_on_a_terminal_only() {
    let machine = Machine::new();
    machine.policy("undo: {max_size: 0}");
    machine.sh("truncate -s 300M large").succeeds();
    let output = on_terminal(&machine, &mut machine.walled("true"));
    assert!(output.contains("reading the worktree"), "{output}");
    machine.sh("touch large").succeeds();
    machine.run("true").succeeds().never_shows("reading");
}

#[test]
fn edits_within_one_second_are_found_where_times_have_whole_seconds() {
    let Some(machine) = Machine::on(Host::ROOT) else { return };
    // An ext4 with 128-byte inodes has no room for nanoseconds.
    let script = "set -e; mkfs.ext4 -q -I 128 ~/image 8M > /dev/null 2>&1; mkdir ~/coarse; mount -o loop ~/image ~/coarse
                  cd ~/coarse; mkdir work; cd work; echo 0 > file; stat -c %z file | grep -q '\\.000000000'
                  echo 'write: []' > AGENT_SCOPE.yaml
                  for n in 1 2 3 4 5 6; do agent-shim run -- sh -c \"echo $n > file\" 2> /dev/null || echo $?; done";
    let mut command = machine.command("unshare");
    command
        .args(["--mount", "sh", "-c", script])
        .env("PATH", format!("{}/bin:/usr/bin:/usr/sbin:/bin:/sbin", machine.root.display()));
    command.finish().succeeds().prints("2\n2\n2\n2\n2\n2\n");
}
