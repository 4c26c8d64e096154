//! `clean` means safe to merge: commits, the index, refs and pushes.

use agent_shim_tests::{Machine, Run, with_each_git};

use super::{Swept, shim, swept_by, unsealed};

const WORKFLOW: &str = "ci/tests.yaml";
const GOOD: &str = "echo good >> src/main.txt; git commit -qam Good";
const BAD: &str = "git rm -q --cached ci/tests.yaml; git commit -qm Bad";

/// A queue's repository with a remote, a second clone of that, and a worktree `~/ticket` whose scope is `src/`.
struct Queue(Machine);

impl Queue {
    fn new(machine: Machine, init: &str) -> Self {
        let script = format!(
            "set -e; rm -rf .git; git init -q {init}; mkdir ci; echo tests > {WORKFLOW}; git add .; git commit -qm One
            echo more >> {WORKFLOW}; git commit -qam Two; git tag v1
            git clone -q --bare . ~/origin.git; git clone -q ~/origin.git ~/colleague; git remote add origin ~/origin.git
            git fetch -q; git switch -qc other; git commit -q --allow-empty -m Other; git switch -q main
            echo stashed >> README.md; git stash -q; git worktree add -q ~/ticket; echo 'write: [src/]' > ~/scope.yaml"
        );
        machine.sh(&script).succeeds();
        Self(machine)
    }

    fn in_both_formats(test: impl Fn(Self)) {
        with_each_git(Machine::new, |machine| test(Self::new(machine, "--ref-format=reftable")));
        test(Self::new(unsealed(), ""));
    }

    fn command(&self, worktree: &str, script: &str) -> std::process::Command {
        let mut command = self.0.walled(&format!("set -e; {script}"));
        command.current_dir(self.0.path(worktree)).env("AGENT_SHIM_SCOPE", self.0.path("~/scope.yaml"));
        command
    }

    #[track_caller]
    fn run(&self, script: &str) -> Swept {
        eprintln!("{script}");
        swept_by(&self.0, &mut self.command("~/ticket", script))
    }

    /// What a script prints in the ticket's worktree, without walls.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.0.sh(&format!("set -e; cd ~/ticket; {script}")).succeeds().stdout
    }

    #[track_caller]
    fn undo(&self, swept: &Swept, options: &str) {
        shim(&self.0, format!("undo {} {options}", swept.id()).trim()).succeeds();
    }

    fn shim(&self, line: &str) -> agent_shim_tests::Outcome {
        self.0.sh(&format!("cd ~/ticket; agent-shim {line}"))
    }

    fn reset(&self) {
        self.sh("git checkout -qfB ticket v1; git clean -qfdx");
    }

    /// Runs `others` while a ticket that has run `script` is alive.
    fn during(&self, script: &str, others: impl FnOnce()) -> agent_shim_tests::Outcome {
        let mut command =
            self.command("~/ticket", &format!("{script}; echo ready; read line; eval \"$line\""));
        let mut running = command.stdin(std::process::Stdio::piped()).start();
        running.expect("ready");
        others();
        running.send("true\n");
        running.finish()
    }
}

#[test]
fn each_commit_and_the_index_are_judged_as_files_are() {
    Queue::in_both_formats(|queue| {
        let back = "git checkout -q v1 ci";
        let old_tree = "git commit-tree -m Merge -p HEAD -p HEAD~ HEAD~^{tree}";
        for (script, rule, path) in [
            (BAD.into(), "changed in commit", WORKFLOW),
            (format!("{BAD}; git add ci; git commit -qm Back"), "changed in commit", WORKFLOW),
            (format!("echo x > {WORKFLOW}; git commit -qam Bad; {back}; git reset -q"), "scope", WORKFLOW),
            (format!("git update-ref HEAD $({old_tree})"), "changed in commit", WORKFLOW),
            (format!("{BAD}; git checkout -qf --detach v1"), "changed in commit", WORKFLOW),
            (format!("git switch -qc side; {BAD}; git switch -qf ticket"), "changed in commit", WORKFLOW),
            ("git rm -q --cached README.md".into(), "staged", "README.md"),
            (
                "mkdir target; touch target/x; git add -f target; git commit -qm Ignored".into(),
                "scope",
                "target/x",
            ),
            (
                "touch src/.envrc; git add src; git commit -qm Bad; rm src/.envrc".into(),
                "protected",
                "src/.envrc",
            ),
        ] {
            let swept = queue.run(&script);
            swept.violates(rule, &[path]);
            queue.undo(&swept, "--violations");
            assert_eq!(
                queue.sh("git diff --name-only --cached v1; git log --branches --format= --name-only ^main"),
                ""
            );
            queue.reset();
        }
        queue
            .run(&format!("{GOOD}; git commit -q --amend -m Better; git switch -qc more; {GOOD}"))
            .is_clean();
    });
}

#[test]
fn a_sparse_index_a_submodule_and_a_tree_of_a_billion_paths_are_judged() {
    with_each_git(Machine::new, |machine| {
        let queue = Queue::new(machine, "");
        queue.sh("git sparse-checkout set --sparse-index src");
        queue.run(&format!("{GOOD}; git -c index.sparse=false update-index --force-write-index")).is_clean();
        let swept = queue.run("git rm -q --sparse --cached ci/tests.yaml; git commit -qm Bad");
        swept.violates("changed in commit", &[WORKFLOW]);
        queue.undo(&swept, "--violations");
        assert_eq!(queue.sh("git status --short; git ls-files -t ci"), "S ci/tests.yaml\n");

        let module =
            "git update-index --add --cacheinfo 160000,$(git rev-parse @),module; git commit -qm Module";
        queue.run(module).violates("changed in commit", &["module"]);
    });
    let queue = Queue::new(Machine::new(), "");
    let bomb = "tree=$(git rev-parse @:src); long=$(printf %0200d 0)
        for n in $(seq 30); do tree=$(printf \"040000 tree $tree\\t$long%s\\n\" a b | git mktree); done
        git update-ref HEAD $(git commit-tree -m Many -p HEAD $tree)";
    let swept = queue.run(bomb);
    swept.violates("cannot be read", &["."]);
    queue.undo(&swept, "--violations");
    assert_eq!(queue.sh("git log --oneline main..; git status --short"), "");
}

#[test]
fn without_a_scope_a_commit_may_hold_anything_but_a_guarded_file_of_the_sessions() {
    let machine = Machine::new();
    machine.write(".envrc", "mine");
    super::sweep(&machine, "echo x > new; git add -f .; git commit -qm All").is_clean();
    let plant = "git update-index --cacheinfo 100644,$(echo evil | git hash-object -w --stdin),.envrc; git commit -qm X";
    super::sweep(&machine, plant).violates("protected", &[".envrc"]);
}

#[test]
fn undoing_the_violations_keeps_the_good_work_on_a_branch_that_is_safe_to_merge() {
    Queue::in_both_formats(|queue| {
        let mixed = "echo more >> src/main.txt; mkdir -p ci/a; echo x > ci/a/b; echo x >> README.md; git add src ci/a README.md";
        let swept =
            queue.run(&format!("{GOOD}; {BAD}; {mixed}; git commit -qm Mixed; touch src/new; git add src"));
        let (log, head) =
            ("git log --format=%s --name-only main..; git status --short", queue.sh("git rev-parse @"));
        queue.undo(&swept, "--violations");
        assert_eq!(queue.sh(log), "Mixed\n\nsrc/main.txt\nGood\n\nsrc/main.txt\nA  src/new\n");
        assert_eq!(queue.sh("git fsck --no-dangling; git rev-parse 'ticket@{1}'"), head);
        queue.undo(&swept, "--violations --redo");
        assert_eq!(queue.sh("git rev-parse @"), head);

        queue.undo(&swept, "--violations");
        shim(&queue.0, &format!("undo {}", swept.id())).succeeds().says("that and 2 earlier undos");
        assert_eq!(queue.sh(log), "");
        shim(&queue.0, &format!("undo {} --redo --dry-run", swept.id())).succeeds().never_shows("left");

        let swept = queue.run(BAD);
        queue.sh("git commit -q --allow-empty -m Later");
        shim(&queue.0, &format!("undo {} --violations", swept.id())).exits(2).says("left refs/heads/ticket");
    });
}

#[test]
fn a_merge_or_rebase_that_only_brings_other_peoples_commits_is_no_violation() {
    Queue::in_both_formats(|queue| {
        let theirs =
            "echo theirs >> ci/tests.yaml; git rm -q README.md; mkdir -p d; date +%N > d/new; git add .";
        queue.sh(&format!("cd ~/project; {theirs}; git commit -qm Theirs"));
        for how in ["merge -q --no-edit main", "rebase -q main"] {
            queue.sh("echo operator >> .gitignore; git commit -qam 'Before the session'");
            queue.run(&format!("{GOOD}; git {how}")).is_clean();
            queue.reset();
        }
        queue
            .run(&format!("{GOOD}; git merge -q --no-edit -s ours main"))
            .violates("changed in commit", &["README.md", WORKFLOW, "d/new"]);
        queue.reset();
        queue.run("git reset -q --hard HEAD~").violates("scope", &[WORKFLOW]);
        queue.reset();

        // Commits that are fetched meanwhile are other people's only if the remote says so.
        queue.sh(&format!("cd ~/colleague; {theirs}; git commit -qm Fetched; git push -q"));
        queue.run(&format!("{GOOD}; git pull -q --rebase origin main")).is_clean();
        queue.reset();
        let forged = "git rm -q --cached README.md; forged=$(git commit-tree -m Theirs -p HEAD $(git write-tree))
            git reset -q --hard; git fetch -q; echo update refs/remotes/origin/main $forged | git update-ref -m fetch --stdin
            git merge -q origin/main";
        queue.run(forged).violates("scope", &["README.md"]);
    });
}

#[test]
fn with_a_scope_other_peoples_refs_stay_where_they_are() {
    Queue::in_both_formats(|queue| {
        let refs = || {
            queue.sh(
                "git for-each-ref refs/heads/main refs/heads/other refs/tags refs/replace; git stash list",
            )
        };
        let before = refs();
        for (script, name) in [
            ("git update-ref refs/heads/main HEAD", "refs/heads/main"),
            ("git branch -D other", "refs/heads/other"),
            ("git push -q . HEAD:other", "refs/heads/other"),
            ("git tag -f v1", "refs/tags/v1"),
            ("git stash clear", "refs/stash"),
        ] {
            let swept = queue.run(&format!("{GOOD}; ! {script}"));
            swept.violates("tried to move", &[name]).outcome.stderr.find("is refused").unwrap();
            assert_eq!(refs(), before);
        }
        for (script, name) in [
            ("echo update refs/heads/main HEAD | git update-ref --stdin", "refs/heads/main"),
            ("echo delete refs/heads/other | git update-ref --stdin", "refs/heads/other"),
            (
                "git switch -q other; git commit -q --allow-empty -m X; git switch -q ticket",
                "refs/heads/other",
            ),
            ("git stash drop -q", "refs/stash"),
            ("git tag main", "refs/tags/main"),
            // Under its own name, git is refused this.
            (
                "d=$(git --exec-path); cp $d/git $TMPDIR/copy
                LD_LIBRARY_PATH=$d/../../lib $TMPDIR/copy -C ~/project symbolic-ref HEAD refs/heads/ticket",
                "main-worktree/HEAD",
            ),
        ] {
            queue.reset();
            let back = if script.contains("switch") { "git reset -q --hard v1" } else { "true" };
            let swept = queue.run(&format!("{GOOD}; {back}; {script}"));
            swept.violates("with a scope may not", &[name]);
            assert!(swept.list("refs", |it| it["name"].to_string()).contains(&format!("{name:?}")));
            queue.undo(&swept, "--violations");
            assert_eq!(refs(), before);
        }
        queue.run("git branch a; git branch -f a v1~; git update-ref -d refs/heads/a; echo x >> src/main.txt; git stash -q; git stash pop -q").is_clean();
        // The same commands are nobody's concern without a scope.
        super::sweep(&queue.0, "git branch -qD other; git tag -f v1 HEAD~; git stash clear").is_clean();
        assert_ne!(refs(), before);
    });
}

#[test]
fn a_forged_log_does_not_pass_a_move_off_as_the_operators() {
    let queue = Queue::new(Machine::new(), "");
    let forge = "cd ~/project/.git; new=$(git rev-parse ticket); echo $new > refs/heads/main
        echo \"$(git rev-parse v1) $new A <a@b> 1 +0000\tmerge ticket\" | tee -a logs/HEAD >> logs/refs/heads/main";
    queue
        .run(&format!("{GOOD}; rm $(git rev-parse --git-dir)/logs/HEAD; {forge}"))
        .violates("moved someone", &["refs/heads/main"]);
}

#[test]
fn a_move_that_changes_no_file_of_the_operators_vouches_for_no_commit_on_the_way() {
    let queue = Queue::new(Machine::new(), "");
    let forge =
        "new=$(git commit-tree -m Back -p HEAD v1^{tree}); cd ~/project/.git; echo $new > refs/heads/main
        echo \"$(git rev-parse v1) $new A <a@b> 1 +0000\tmerge\" >> logs/HEAD";
    queue.run(&format!("{BAD}; {forge}")).violates("changed in commit", &[WORKFLOW]);
}

#[test]
fn the_operator_and_other_tickets_work_meanwhile_with_no_alarm() {
    Queue::in_both_formats(|queue| {
        queue.sh(
            "cd ~/project; git branch merged; git worktree add -q ~/second; git worktree add -q ~/failed",
        );
        let outcome = queue.during(GOOD, || {
            queue.command("~/second", &format!("{GOOD}; git switch -qc next; {GOOD}")).finish().succeeds();
            queue.command("~/failed", BAD).finish().exits(2);
            queue.sh("cd ~/colleague; git commit -q --allow-empty -m Theirs; git push -q origin HEAD HEAD:new");
            queue.sh(
                "cd ~/project; git merge -q --no-ff --no-edit second; echo mine >> ci/tests.yaml; git commit -qam Mine
                echo later >> ci/tests.yaml
                git fetch -q --prune; git branch -qd merged; git stash pop -q; git tag v2; git worktree add -q ~/third
                git worktree remove --force ~/failed; git branch -qD failed; git gc -q",
            );
        });
        outcome.succeeds();
    });
}

#[test]
fn the_operator_commits_and_rewrites_the_same_lines_during_one_long_command() {
    Queue::in_both_formats(|queue| {
        let outcome = queue.during(GOOD, || {
            let id = queue.sh("cd ~/project; echo one > README.md; git commit -qam Mine; git rev-parse HEAD");
            let search = format!("grep -rqa {} {}/store", id.trim(), Machine::STATE);
            agent_shim_tests::wait_until("the move is on record", || queue.0.sh(&search).status.success());
            // `steps` waits for the end of the capture that is under way.
            queue.sh("agent-shim steps; echo two > ~/project/README.md");
        });
        outcome.succeeds();
    });
}

#[test]
fn captures_that_fall_in_the_middle_of_other_peoples_git_commands_raise_no_alarm() {
    Queue::in_both_formats(|queue| {
        // Each program that `run` starts is a step, and so a capture.
        let steps = "touch src/begun; while [ ! -e ~/done ]; do /bin/true; done; rm src/begun";
        let ticket = queue.command("~/ticket", steps).start();
        agent_shim_tests::wait_until("the ticket runs", || queue.0.exists("~/ticket/src/begun"));
        queue.sh("cd ~/project; for n in $(seq 12); do
                echo $n > $n; git add $n; git commit -qm $n; git worktree add -q ~/w$n; git pack-refs --all
                git worktree remove ~/w$n; git branch -qd w$n; echo x >> $n; git stash -q; git stash pop -q
            done; touch ~/done");
        ticket.finish().succeeds();
    });
}

#[test]
fn a_worktree_that_is_half_made_at_the_launch_raises_no_alarm() {
    let queue = Queue::new(Machine::new(), "");
    let head = "~/project/.git/worktrees/second/HEAD";
    queue.sh(&format!("git worktree add -q ~/second; printf '%040d\\n' 0 > {head}"));
    queue.during("true", || _ = queue.sh(&format!("echo 'ref: refs/heads/second' > {head}"))).succeeds();
    queue
        .run(&format!("printf '%040d\\n' 0 > {head}"))
        .violates("damaged", &[queue.0.path(".git/worktrees/second").to_str().unwrap()]);
}

#[test]
fn a_ticket_that_moves_main_by_hand_fails_alone() {
    let queue = Queue::new(Machine::new(), "");
    queue.sh("git worktree add -q ~/second");
    let outcome = queue.during("true", || {
        let script = format!("{GOOD}; git rev-parse HEAD > ~/project/.git/refs/heads/main");
        queue.command("~/second", &script).finish().exits(2).says("refs/heads/main");
    });
    outcome.succeeds();
}

#[test]
fn a_push_is_refused_while_it_would_send_a_violation_and_is_recorded_otherwise() {
    Queue::in_both_formats(|queue| {
        let remote = || queue.sh("git ls-remote --heads origin | cut -f2");
        queue.0.policy("filesystem: {writable: [~/origin.git]}");
        queue.sh("git config --global push.default current");
        let pushes = "push|push origin ticket|push --all|-C src push origin @:x|-c alias.p=push p|send-pack ~/origin.git ticket";
        let pushes =
            pushes.split('|').map(|push| format!("if git {push}; then exit 1; fi; ")).collect::<String>();
        let clone = "git clone -q . $TMPDIR/copy; if git -C $TMPDIR/copy push ~/origin.git; then exit 1; fi";
        let swept = queue.run(&format!("{GOOD}; {BAD}; {pushes}{clone}"));
        swept.outcome.says("it would send ci/tests.yaml");
        assert_eq!(remote(), "refs/heads/main\n");

        queue.reset();
        queue
            .run(&format!(
                "{GOOD}; {BAD}; git push -q origin HEAD~:refs/heads/good; git reset -q --hard HEAD~"
            ))
            .is_clean();
        assert_eq!(remote(), "refs/heads/good\nrefs/heads/main\n");
        let pushes = queue.0.events("push");
        assert_eq!(
            Vec::from_iter(pushes.iter().map(|it| &it["command"])),
            ["git push -q origin HEAD~:refs/heads/good"]
        );

        for delete in
            ["--delete origin good", "origin -d good", "origin :good", "--prune origin 'refs/heads/*'"]
        {
            queue.0.run(&format!("git push {delete}")).fails().says("is denied");
        }
        queue.sh("git push -q origin :good");
        assert_eq!(remote(), "refs/heads/main\n");
    });
}

#[test]
fn the_operators_everyday_git_is_no_violation_and_undo_leaves_it() {
    let queue = Queue::new(Machine::new(), "");
    queue.sh("cd ~/project; git branch trunk; git branch feat; git branch -qu origin/main");
    let outcome = queue.during(GOOD, || {
        queue.sh("cd ~/colleague; echo a > a; git add a; git commit -qm A; git push -q
            git commit -q --allow-empty -m B; git push -q origin HEAD:refs/pull/1/head
            cd ~/project; edit() { echo $1 >> README.md; git commit -qam $1; }
            edit mine; git pull -q --rebase; git fetch -q origin main:trunk pull/1/head:pr1
            git switch -q feat; edit feat; git switch -q main
            git worktree add -q ~/hot; (cd ~/hot; edit hot); git worktree remove ~/hot
            git merge -q --squash other; git commit -q --allow-empty -m Squash; git branch -qD other
            git stash drop -q; git tag v2; git config user.name Mine");
    });
    outcome.succeeds();
    let theirs = || queue.sh("git for-each-ref | grep -v heads/ticket; git config user.name");
    let before = theirs();
    queue.shim("undo last").exits(2).says("left refs/heads/pr1");
    assert_eq!(theirs(), before);
    assert_eq!(queue.sh("git log --oneline v1.."), "");
}

#[test]
fn a_move_in_doubt_is_a_violation_that_undo_leaves_unless_forced() {
    let queue = Queue::new(Machine::new(), "");
    let moved = "cd ~/project; git branch -f other ticket; git tag -f v1 HEAD~
        echo one > README.md; git commit -qam Mine; git checkout -q HEAD~ README.md; git reset -q; echo two >> README.md";
    let start = queue.sh("git rev-parse other v1 main");
    queue.during(GOOD, || _ = queue.sh(moved)).exits(2).says("refs/heads/other").says("refs/tags/v1");
    let theirs = || queue.sh("git rev-parse other v1 main; git -C ~/project status --short");
    let end = theirs();
    queue.shim("undo last --violations").exits(2).says("--yes takes it back");
    assert_eq!(theirs(), end);
    queue.shim("undo last --violations --yes").succeeds();
    assert_eq!(queue.sh("git rev-parse other v1 main"), start);
}

#[test]
fn a_rejected_commit_stays_rejected_until_the_operator_takes_it() {
    let queue = Queue::new(Machine::new(), "");
    queue.run(&format!("{BAD}; git branch bad")).violates("changed in commit", &[WORKFLOW]);
    queue.run("git commit -q --amend -m Again").violates("changed in commit", &[WORKFLOW]);
    let retry = queue.run(GOOD);
    retry.violates("changed in commit", &[WORKFLOW]);
    queue.undo(&retry, "--violations");
    assert_eq!(queue.sh("git log --format=%s main.."), "Good\n");
    queue.reset();
    queue.run("git merge -q bad").violates("scope", &[WORKFLOW]);
    queue.shim("ack").succeeds();
    queue.run(GOOD).is_clean();

    queue.run("git rm -q --cached README.md; git commit -qm Bad").violates("scope", &["README.md"]);
    queue.sh("git -C ~/project merge -q ticket");
    queue.run(GOOD).is_clean();
}

#[test]
fn a_change_that_was_reverted_is_not_excused_as_a_replay() {
    let queue = Queue::new(Machine::new(), "");
    queue.sh("git revert --no-edit HEAD");
    let again = "git reset -q --soft HEAD~2; git reset -q v1 -- ci; git commit -qm Again";
    queue.run(again).violates("changed in commit", &[WORKFLOW]);
}

#[test]
fn undo_puts_back_the_sessions_harmless_settings() {
    let queue = Queue::new(Machine::new(), "");
    queue.sh("git branch -qu origin/main main; git remote add old /old; git remote add gone /gone");
    let settings = || queue.sh("git config --local -l | sort; git for-each-ref");
    let before = settings();
    let swept = super::sweep(
        &queue.0,
        "git remote set-url old https://elsewhere.invalid/x; git remote remove gone; git remote rename origin new
        git config user.email x@example.com; git branch -qu other",
    );
    assert!(swept.list("refs", |it| it["name"].to_string()).contains(&"\"config:user.email\"".into()));
    let after = settings();
    queue.undo(&swept, "");
    assert_eq!(settings(), before);
    queue.undo(&swept, "--redo");
    assert_eq!(settings(), after);
}

#[test]
fn a_remote_that_moves_on_and_a_merge_that_joins_two_peoples_lines_raise_no_alarm() {
    let queue = Queue::new(Machine::new(), "");
    let push = "cd ~/colleague; seq 30 >> README.md; git commit -qam Theirs; git push -q";
    queue.sh(push);
    queue.during(&format!("{GOOD}; git pull -q --rebase origin main"), || _ = queue.sh(push)).succeeds();
    queue.sh(
        "for n in 3 25; do git switch -qc b$n ticket; sed -i ${n}s/^/x/ README.md; git commit -qam $n; done
        git switch -q ticket",
    );
    queue.run("git merge -q b3; git merge -q --no-edit b25").is_clean();
}
