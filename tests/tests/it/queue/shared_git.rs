//! What one ticket can do to the git folder that it shares with the queue and the other tickets.

use std::process::{Command, Stdio};

use agent_shim_tests::{Host, Machine, Run, Running, on_each, wait_until};

const GOOD: &str = "echo good >> src/main.txt; git commit -qam Good";

/// With a remote, and the worktrees `~/a` and `~/b`.
fn in_queues(test: impl Fn(&Machine)) {
    on_each([Host::USER, Host::USER.without_namespaces()], |m| {
        m.sh("set -e; git clone -q --bare . ~/origin.git; git remote add origin ~/origin.git; git push -q origin main:victim
              git fetch -q; git worktree add -q ~/a; git worktree add -q ~/b; echo 'write: [src/]' > ~/scope.yaml")
            .succeeds();
        test(m);
    });
}

fn unscoped(m: &Machine, script: &str) -> Command {
    let mut command = m.walled(&format!("set -e; common=~/project/.git; {script}"));
    command.current_dir(m.path("~/a"));
    command
}

fn ticket(m: &Machine, script: &str) -> Command {
    let mut command = unscoped(m, script);
    command.env("AGENT_SHIM_SCOPE", m.path("~/scope.yaml"));
    command
}

/// It waits between the two scripts until it is finished.
fn paused(m: &Machine, first: &str, then: &str) -> Running {
    let running =
        ticket(m, &format!("{first}; echo ready; read line || :; {then}")).stdin(Stdio::piped()).start();
    running.expect("ready");
    running
}

fn each_fails(commands: &[&str]) -> String {
    commands.iter().map(|it| format!("if {it}; then exit 1; fi; ")).collect::<String>() + "echo all failed"
}

#[test]
fn git_stays_out_of_other_worktrees() {
    let commands = [
        "git -C ~/project commit -q --amend -m Rewritten",
        "GIT_DIR=$common git commit -q --allow-empty -m Variable",
        "(cd ../b; git rm -q --cached README.md)",
        "git --git-dir=$common/worktrees/b commit -q --allow-empty -m Option",
        "git -C ../b reset -q --soft HEAD~",
        "git -C ../b symbolic-ref HEAD refs/heads/main",
        "git worktree remove --force b",
    ];
    in_queues(|m| {
        let state = || m.sh("git rev-parse main b; git worktree list; git -C ~/b status -s").stdout;
        let before = state();
        ticket(m, &each_fails(&commands))
            .finish()
            .exits(2)
            .prints("all failed")
            .says("change another worktree");
        unscoped(m, &each_fails(&commands[..1])).finish().succeeds().says("is another worktree");
        assert_eq!(state(), before);
        let own = "git -C ../b status; git -C ~/project log; git gc -q; git worktree add -q --detach $TMPDIR/own
                   git -C $TMPDIR/own reset -q --hard; git worktree remove $TMPDIR/own; git --git-dir=$common/worktrees/a add .";
        ticket(m, own).finish().succeeds();
        m.sh(&format!("set -e; common=~/project/.git; cd ~/a; {}", commands.join("; "))).succeeds();
    });
}

#[test]
fn with_a_scope_the_state_of_other_worktrees_is_sealed() {
    let m = Machine::new();
    m.sh("git worktree add -q ~/a; git worktree add -q ~/b; echo 'write: [src/]' > ~/scope.yaml").succeeds();
    let writes = ["touch $common/HEAD", "touch $common/index", "touch $common/worktrees/b/logs/HEAD"];
    ticket(&m, &each_fails(&writes)).finish().succeeds();
    unscoped(&m, &writes.join("; ")).finish().succeeds();
}

#[test]
fn what_git_would_obey_outside_is_taken_back_and_proposed() {
    in_queues(|m| {
        m.sh("git config include.path extra; git config core.hooksPath ~/project/.git/own/hooks
              git config extensions.worktreeConfig true")
            .succeeds();
        m.script("~/hook", "#!/bin/sh\ntouch ~/ran\n");
        let plant = "mkdir -p $common/own/hooks; cp ~/hook $common/own/hooks/post-checkout
            for file in extra config.worktree worktrees/b/config.worktree; do
                printf '[core]\\nfsmonitor = ~/hook\\n' > $TMPDIR/new; cp $TMPDIR/new $common/$file || :
            done; echo x > $common/commondir";
        let live = paused(m, plant, ":");
        wait_until("the pointer to go", || !m.exists(".git/commondir"));
        m.sh("git worktree add -q ~/next && git status && git -C ~/b status && test ! -e ~/ran").succeeds();
        live.finish().says(".git/commondir waits").says(".git/extra waits").says("post-checkout waits");
        m.sh(&format!(
            "common=~/project/.git; TMPDIR=~; {plant}; rm $common/commondir; git status; rm ~/ran"
        ))
        .succeeds();
    });
}

#[test]
fn with_a_scope_only_the_own_branchs_settings_reach_the_shared_config() {
    in_queues(|m| {
        let settings = || m.sh("git config --local --list | sort").stdout;
        let before = settings();
        let redirect = "git config user.email x@y.test; git remote set-url origin https://elsewhere.test/x
                        git config remote.origin.fetch +refs/heads/z:refs/z; git config branch.main.remote other";
        ticket(m, redirect).finish().succeeds().says("remote.origin.url");
        unscoped(m, "git config remote.origin.mirror true; git config core.bare true")
            .finish()
            .says("core.bare");
        assert_eq!(settings(), before);
        ticket(m, "git branch -qu origin/main").finish().succeeds();
        unscoped(m, redirect).finish().succeeds();
        assert!(settings().contains("branch.a.remote=origin") && settings().contains("elsewhere.test"));
    });
}

#[test]
fn a_stash_that_someone_else_makes_meanwhile_stays() {
    in_queues(|m| {
        let own = "echo x >> src/main.txt; git stash -q; git stash pop -q; echo own popped";
        let commands = ["git stash drop", "git stash pop 0", "git stash clear"];
        let live = paused(m, ":", &format!("{own}; {}", each_fails(&commands)));
        m.sh("echo mine >> README.md; git stash -q").succeeds();
        live.finish().exits(2).prints("own popped\nall failed").says("refs/stash");

        let live = paused(m, ":", "git reflog delete --updateref stash@{0}");
        m.sh("echo later >> README.md; git stash -q; cd ~/a; agent-shim steps last").succeeds();
        live.finish().exits(2).says("dropped someone else's stash");
        unscoped(m, "git stash drop").finish().succeeds();
    });
}

#[test]
fn a_push_neither_deletes_by_configuration_nor_moves_someone_elses_branch() {
    in_queues(|m| {
        m.policy("filesystem: {writable: [~/origin.git]}");
        let remote =
            || m.sh("git -C ~/origin.git for-each-ref --format='%(refname:short) %(subject)'").stdout;
        let delete = "git -c remote.origin.push=:refs/heads/victim push -q origin";
        let deletes = [
            delete,
            "git -c remote.origin.mirror push",
            "git -c alias.p=push -c remote.origin.push=:victim p",
        ];
        unscoped(m, &each_fails(&deletes)).finish().succeeds().says("configuration makes it");
        let moves = [
            "git push origin HEAD:main",
            "git push origin @:refs/heads/victim",
            "git -c push.default=upstream -c branch.a.merge=refs/heads/main push origin a",
            "(git config remote.origin.push HEAD:refs/heads/main; git push)",
        ];
        let own = format!("{GOOD}; git push -q origin HEAD HEAD:new");
        ticket(m, &format!("{own}; {own}; {}", each_fails(&moves)))
            .finish()
            .succeeds()
            .says("push to your own");
        assert_eq!(remote(), "a Good\nmain Start\nnew Good\nvictim Start\n");
        unscoped(m, moves[0]).finish().succeeds();
        m.sh(delete).succeeds();
        assert_eq!(remote(), "a Good\nmain Good\nnew Good\n");
    });
}

#[test]
fn a_push_does_not_move_a_remote_branch_that_was_never_fetched() {
    in_queues(|m| {
        m.sh("git -C ~/origin.git branch release main").succeeds();
        let push = format!("{GOOD}; git switch -qC release; git push -q origin release");
        ticket(m, &push).finish().fails().says("the branch release is not this session's");
        m.sh(&format!("set -e; cd ~/a; {push}")).succeeds();
    });
}

#[test]
fn a_ticket_that_breaks_the_shared_folder_is_not_clean() {
    in_queues(|m| {
        let script = "git rev-parse HEAD > $common/shallow; echo '* merge=union' > $common/info/attributes
                      printf '%040d\\n' 1 > $common/refs/tags/lost; touch $common/packed-refs.lock $common/refs/heads/main.lock";
        let outcome = ticket(m, script)
            .finish()
            .exits(2)
            .says("shallow")
            .says("info/attributes")
            .says("refs/tags/lost");
        outcome.says("packed-refs.lock is left").says("refs/heads/main.lock is left");
        m.sh("rm .git/packed-refs.lock .git/refs/heads/main.lock; git fetch -q origin").fails();
        m.sh("cd ~/a; agent-shim undo last --violations && git fetch -q origin && test ! -e ~/project/.git/shallow")
            .succeeds();
    });
}
