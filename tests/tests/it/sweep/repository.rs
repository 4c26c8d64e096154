//! Git's own state comes back: refs, stashes, the index, logs and objects.

use agent_shim_tests::{Machine, with_each_git};

use super::{fingerprint, hold, shim, sweep, unsealed};

/// Unmerged work of each kind, which only git's own state holds.
const WORK: &str = "git switch -qc side; echo side > side.txt; git add .; git commit -qm Side; git switch -q main
    git remote add origin ../nowhere; git update-ref refs/remotes/origin/side side; git branch -qu origin/side side
    git tag -am Tag v1 side; for n in 1 2 3; do echo $n >> README.md; git stash -q; done
    echo staged > src/main.txt; git add src; echo unstaged >> src/main.txt";

/// The ways in which a repository can store the same things, as the options of `git init` and what follows the work.
const LAYOUTS: [(&str, &str); 5] = [
    ("", "true"),
    ("", "git gc -q; git update-index --split-index --index-version 4"),
    ("--object-format=sha256", "git pack-refs --all"),
    ("--ref-format=reftable", "true"),
    ("--ref-format=reftable --object-format=sha256", "git gc -q"),
];

fn with_work(machine: Machine, (init, then): (&str, &str)) -> Machine {
    let script =
        format!("set -e; rm -rf .git; git init -q {init}; git add .; git commit -qm Start; {WORK}; {then}");
    machine.sh(&script).succeeds();
    machine
}

/// The versions of git take turns, so that each meets loose refs and reftable.
fn in_each(layouts: &[(&str, &str)], make: fn() -> Machine, test: impl Fn(Machine)) {
    for (number, layout) in layouts.iter().enumerate() {
        eprintln!("{layout:?}");
        let turn = std::cell::Cell::new(number);
        with_each_git(make, |machine| {
            if turn.replace(turn.get() + 1).is_multiple_of(2) {
                test(with_work(machine, *layout));
            }
        });
    }
}

/// All that git shows of a repository, which must be sound.
#[track_caller]
fn state(machine: &Machine, dir: &str) -> String {
    let script = format!(
        "set -e; cd {dir}; git fsck --no-dangling >&2; git for-each-ref refs/heads refs/remotes refs/tags
        git rev-parse HEAD --symbolic-full-name HEAD
        git stash list --format='%H %gs'; git ls-files --stage; git status --short; git config --local --list | sort"
    );
    machine.sh(&script).succeeds().stdout
}

#[track_caller]
fn comes_back(machine: &Machine, script: &str) {
    let both = || (state(machine, "."), fingerprint(machine));
    let before = both();
    sweep(machine, script);
    let after = both();
    assert_ne!(before, after, "{script}");
    shim(machine, "undo last --dry-run").succeeds();
    assert_eq!(both(), after, "{script}");
    shim(machine, "undo last").succeeds();
    assert_eq!(both(), before, "{script}");
    shim(machine, "undo last").succeeds().says("nothing to undo");
    shim(machine, "undo last --redo").succeeds();
    assert_eq!(both(), after, "{script}");
    shim(machine, "undo last").succeeds();
    assert_eq!(both(), before, "{script}");
}

#[test]
fn refs_stashes_and_the_index_come_back_with_their_objects() {
    in_each(&LAYOUTS, unsealed, |machine| {
        let prune = "git reflog expire --expire=now --all; git gc -q --prune=now";
        let log =
            || machine.sh("git reflog side; git reflog HEAD | tail -3 | cut -d: -f2-").succeeds().stdout;
        let logged = log();
        let destroy = "git stash clear; git branch -qD side; git tag -d v1; git remote remove origin";
        comes_back(&machine, &format!("{destroy}; git reset -q --hard; {prune}"));
        assert_eq!(log(), logged);
        comes_back(&machine, "git stash drop -q 'stash@{1}'; git stash -q; git switch -qc a/b; git tag new");
        comes_back(&machine, &format!("git commit -qam Next; git branch -m side side/x; {prune}"));
    });
}

#[test]
fn an_unfinished_merge_is_taken_back_and_an_aborted_one_comes_back() {
    let machine = with_work(Machine::new(), LAYOUTS[0]);
    machine.sh("git commit -qam Main; echo other > side.txt; git add .; git commit -qm Other").succeeds();
    comes_back(&machine, "! git merge -q side");
    assert!(!machine.exists(".git/MERGE_HEAD"));
    machine.sh("git merge -q side").exits(1);
    comes_back(&machine, "git merge --abort");
    assert!(machine.exists(".git/MERGE_HEAD"));
}

#[test]
fn a_deleted_git_folder_comes_back_whole() {
    let test = |machine: Machine| {
        machine.script(".git/hooks/pre-commit", "#!/bin/sh\n");
        machine
            .sh("git worktree add -q ../linked side; echo x > ../linked/x; git -C ../linked add x")
            .succeeds();
        let all = || {
            let rest =
                machine.sh("git reflog --all; git worktree list; ls -l .git/hooks | cut -c1-10").succeeds();
            (state(&machine, "."), state(&machine, "../linked"), rest.stdout)
        };
        let before = all();
        sweep(&machine, "rm -rf .git || true");
        machine.sh("git log").exits(128);
        shim(&machine, "undo last").succeeds().prints("restore .git");
        assert_eq!(all(), before);
        shim(&machine, "undo last --redo").succeeds();
        machine.sh("git log").exits(128);
        shim(&machine, "undo last").succeeds();
        assert_eq!(all(), before,);
    };
    in_each(&LAYOUTS, unsealed, test);
    in_each(&[LAYOUTS[1], LAYOUTS[3]], Machine::new, test);
}

#[test]
fn a_repository_that_was_started_afresh_or_damaged_in_place_comes_back() {
    let machine = with_work(unsealed(), LAYOUTS[1]);
    let before = state(&machine, ".");
    for script in [
        "rm -rf .git; git init -q; git add .; git commit -qm Afresh",
        "for f in .git/objects/pack/*.pack; do chmod u+w $f; echo damage | dd of=$f bs=1 seek=40 conv=notrunc; done",
        "echo damage >> .git/packed-refs; echo damage > .git/index",
    ] {
        sweep(&machine, script);
        shim(&machine, "undo last").succeeds();
        assert_eq!(state(&machine, "."), before, "{script}");
    }
}

#[test]
fn nested_repositories_and_submodules_come_back() {
    let machine = unsealed();
    let script = "set -e; git init -q inner; cd inner; touch a; git add a; git commit -qm A; cd ..
        git clone -q inner ../library; git -c protocol.file.allow=always submodule add -q ~/library module
        git commit -qm Module
        cd module; git switch -qc work; git commit -q --allow-empty -m Work";
    machine.sh(script).succeeds();
    let all = || [".", "inner", "module"].map(|dir| state(&machine, dir));
    let before = all();
    for script in ["rm -rf inner module .git", "cd module; git switch -q main; git branch -qD work"] {
        sweep(&machine, script);
        shim(&machine, "undo last").succeeds();
        assert_eq!(all(), before, "{script}");
    }
}

#[test]
fn undo_leaves_a_ref_that_moved_again_or_is_locked() {
    let machine = with_work(Machine::new(), LAYOUTS[0]);
    let swept = sweep(&machine, "git commit -qam Agent; git tag -d v1; git stash clear");
    let head = machine.sh("git rev-parse HEAD~ HEAD").succeeds().stdout;
    let [before, after] = [0, 1].map(|line| head.lines().nth(line).unwrap());
    assert_eq!(swept.report["head"], serde_json::json!({"before": before, "after": after}));
    let names = swept.list("refs", |it| it["name"].as_str().unwrap().into());
    assert_eq!(names, ["refs/heads/main", "refs/tags/v1", "refs/stash", "refs/stash", "refs/stash"]);

    machine.sh("git commit -q --allow-empty -m Mine; touch .git/refs/tags/v1.lock").succeeds();
    machine.sh("echo mine >> README.md; git stash push -qm mine README.md").succeeds();
    shim(&machine, "undo last")
        .exits(2)
        .says("left refs/heads/main: it changed again")
        .says("v1.lock exists");
    machine
        .sh("git log -1 --format=%s; git stash list")
        .prints("Mine\nstash@{0}: On main: mine")
        .prints("stash@{3}");
    machine.sh("rm .git/refs/tags/v1.lock").succeeds();
    shim(&machine, "undo last").exits(2).prints("restore refs/tags/v1");
}

#[test]
fn undo_leaves_what_others_did_meanwhile() {
    in_each(&[LAYOUTS[0], LAYOUTS[3]], Machine::new, |machine| {
        machine.sh("git worktree add -q ../operator side; git worktree add -q ../done").succeeds();
        let (mut running, id) = hold(&machine, "git commit -qam Agent");
        let others = "set -e; git worktree remove ../done; git branch -qD done; git worktree add -q ../new side~ -b new
            cd ../operator; echo more >> side.txt; git commit -qam More; echo x > x; git add x; git gc -q";
        machine.sh(others).succeeds();
        running.send("\n");
        running.finish().succeeds();
        let theirs = machine.sh("git rev-parse side new").succeeds().stdout;
        shim(&machine, &format!("undo {id}")).succeeds();
        assert_eq!(machine.sh("git rev-parse side new").succeeds().stdout, theirs);
        machine.sh("git log -1 --format=%s; git -C ../operator status --short").prints("Start\nA  x");
        machine.sh("git rev-parse done").exits(128);
    });
}

#[test]
fn the_history_is_kept_once_and_outlasts_pruning() {
    let machine = with_work(Machine::new(), LAYOUTS[0]);
    let script = "head -c 3000000 /dev/urandom > big; git add big; git commit -qm Big; git rm -q big; git commit -qm Gone";
    machine.sh(&format!("{script}; git gc -q")).succeeds();
    let size = || -> u64 {
        machine
            .sh(&format!("du -sk {}/store | cut -f1", Machine::STATE))
            .succeeds()
            .stdout
            .trim()
            .parse()
            .unwrap()
    };
    let before = state(&machine, ".");
    sweep(&machine, "true");
    let first = size();
    // A file left in `partial` makes the next session's end prune the store.
    machine.write(format!("{}/store/partial/left", Machine::STATE), "");
    sweep(&machine, "touch .git/objects/pack/*; git status");
    assert!(first > 3000 && size() < first + 300, "{first} then {}", size());
    machine.write(format!("{}/store/partial/left", Machine::STATE), "");
    sweep(&machine, "rm -rf .git/objects/*");
    assert!(!machine.exists(format!("{}/store/partial/left", Machine::STATE)));
    shim(&machine, "undo last").succeeds();
    assert_eq!(state(&machine, "."), before);

    machine.policy("undo: {max_size: 1MB}");
    machine.sh(&format!("rm -r {}/store", Machine::STATE)).succeeds();
    sweep(&machine, "rm -rf .git/objects/*").outcome.says("undo cannot restore 3.00 MB of git's history");
    shim(&machine, "undo last").exits(2).says("not kept");
}
