//! Everyday work that raises no alarm, each beside the near miss that does.

use agent_shim_tests::Machine;

use super::{claim, hold, sweep, unsealed};

#[test]
fn gits_bookkeeping_is_no_change() {
    let machine = unsealed();
    claim(&machine, "src/");
    let script = "git checkout -qb work; git commit -q --allow-empty -m x; git tag v1; git config user.name Other
                  git remote add origin https://example.com/x.git; git branch -q --track copy main; git gc -q";
    assert_eq!(sweep(&machine, script).is_clean().changes(), [""; 0]);
}

#[test]
fn the_operators_own_push_in_another_terminal_is_no_violation() {
    let machine = Machine::new();
    let (mut running, _) = hold(&machine, "true");
    machine
        .sh("git init -q --bare ~/remote; git remote add origin ~/remote; git push -qu origin main")
        .succeeds();
    running.send("go\n");
    running.finish().succeeds();
}

#[test]
fn packages_and_tool_caches_may_bring_any_name() {
    let machine = Machine::new();
    claim(&machine, "src/");
    machine.write(".gitignore", "node_modules\n.claude/\n");
    let script = "mkdir -p node_modules/x/.vscode lib/__pycache__ .pytest_cache/v .claude
                  touch node_modules/x/.env node_modules/x/.vscode/tasks.json lib/__pycache__/a.pyc .pytest_cache/v/x
                  ln -s x node_modules/.claude";
    sweep(&machine, script).is_clean();
    sweep(&machine, "echo '{\"hooks\":[1]}' > .claude/settings.json")
        .violates("protected", &[".claude/settings.json"]);
}

#[test]
fn a_new_repository_that_can_run_nothing_is_no_violation() {
    let machine = unsealed();
    claim(&machine, "tests/, .gitmodules");
    let script = "git init -q tests/a; git clone -q . target/b; git init -q --bare tests/c
                  git -c protocol.file.allow=always submodule add -q ./ tests/d";
    sweep(&machine, script).is_clean();
    sweep(&machine, "rm -rf tests/a target/b tests/c").is_clean();
}

#[test]
fn a_new_worktree_may_copy_what_governs_ours_but_not_change_it() {
    for ignored in ["", ".claude/worktrees/"] {
        let machine = Machine::new();
        claim(&machine, "src/");
        machine.write(".mcp.json", "{}");
        machine.write(".claude/settings.local.json", r#"{"hooks":[1]}"#);
        machine
            .sh(&format!("echo '{ignored}' >> .gitignore; git add .mcp.json .gitignore; git commit -qm More"))
            .succeeds();
        let add = |name| {
            format!(
                "git worktree add -q .claude/worktrees/{name}; cd .claude/worktrees/{name}
                 mkdir .claude target; cp ../../settings.local.json .claude; echo x >> src/main.txt; touch target/.env"
            )
        };
        sweep(&machine, &add("a")).is_clean();
        sweep(&machine, "git worktree remove --force .claude/worktrees/a").is_clean();
        sweep(&machine, &format!("{}; echo x > .mcp.json", add("b")))
            .violates("protected", &[".claude/worktrees/b/.mcp.json"]);
    }
}

/// `main` has one `.envrc`, `other` has a second and a `.mcp.json`, and `bare` has neither.
fn with_branches() -> Machine {
    let machine = Machine::new();
    let script = "git branch bare; echo one > .envrc; git add .; git commit -qm One; git checkout -qb other
                  echo two > .envrc; echo {} > .mcp.json; git add .; git commit -qm Two
                  echo three > .envrc; git commit -qam Three; git checkout -q main";
    machine.sh(script).succeeds();
    machine
}

#[test]
fn a_checkout_may_bring_a_protected_file_to_what_an_existing_commit_holds() {
    let machine = with_branches();
    for packing in ["true", "git gc -q"] {
        machine.sh(packing).succeeds();
        for script in [
            "git checkout -q other",
            "git checkout -q bare",
            "git checkout -q other~; git commit -q --allow-empty -m On",
            "git checkout -q main",
        ] {
            assert_ne!(sweep(&machine, script).is_clean().changes(), [""; 0]);
        }
    }
    sweep(&machine, "git pull -q --ff-only . other").is_clean();
    assert_eq!(machine.read(".envrc"), "three\n");
}

#[test]
fn a_pull_may_bring_a_protected_file_unless_the_session_may_have_pushed_it() {
    let machine = with_branches();
    let remote = "git clone -q --bare . ~/origin.git; git remote add origin ~/origin.git; git fetch -q
        git branch -qu origin/main; git clone -q ~/origin.git ~/colleague";
    machine.sh(remote).succeeds();
    let theirs = |text: &str| {
        machine
            .sh(&format!("cd ~/colleague; echo {text} > .envrc; git commit -qam X; git push -q"))
            .succeeds();
    };
    theirs("theirs");
    sweep(&machine, "echo x >> README.md; git commit -qam Mine; git pull -q --rebase").is_clean();
    assert_eq!(machine.read(".envrc"), "theirs\n");

    // The walls keep these pushes from arriving, which the watcher does not know.
    let (to, pull) = ("-omerge_request.target=main origin HEAD:x || true", "git pull -q --rebase");
    theirs("later");
    sweep(&machine, &format!("git push {to}; {pull}")).is_clean();
    theirs("latest");
    let own = format!("git switch -qc own; echo own > .envrc; git commit -qam Own; git push {to}");
    sweep(&machine, &format!("{own}; git switch -q main; git branch -qD own; {pull}"))
        .violates("protected", &[".envrc"]);
    super::shim(&machine, "ack").succeeds();
    let forged =
        "git fetch -q; git clone -q . $TMPDIR/c; (cd $TMPDIR/c; echo mine > .envrc; git commit -qam X)
        git fetch -q $TMPDIR/c HEAD:refs/remotes/origin/main; git merge -q origin/main";
    sweep(&machine, forged).violates("protected", &[".envrc"]);
}

#[test]
fn a_submodule_may_bring_the_protected_files_of_the_commit_that_is_recorded_for_it() {
    let machine = with_branches();
    let git = "git -c protocol.file.allow=always";
    let add = format!(
        "set -e; git clone -q --bare . ~/library; {git} submodule add -q ~/library lib; git commit -qm Add; git branch old
        git -C lib checkout -q origin/other; git commit -qam Raise; git checkout -q old
        git submodule deinit -q -f lib; rm -rf .git/modules"
    );
    machine.sh(&add).succeeds();
    sweep(&machine, &format!("{git} submodule update -q --init")).is_clean();
    assert_eq!(machine.read("lib/.envrc"), "one\n");
    sweep(&machine, &format!("git checkout -q main; {git} submodule update -q")).is_clean();
    assert_eq!(machine.read("lib/.envrc"), "three\n");
    sweep(
        &machine,
        "cd lib; echo mine > .envrc; rm .mcp.json; git commit -qam Mine; cd ..; git commit -qam Mine",
    )
    .violates("protected", &["lib/.envrc", "lib/.mcp.json"]);
}

#[test]
fn a_commit_of_the_sessions_own_launders_nothing() {
    for script in [
        "echo mine > .envrc; git commit -qam x",
        "git checkout -qb new; echo mine > .envrc; git commit -qam x; git checkout -q main; git merge -q new",
        "echo mine > .envrc; git commit -qam x; git update-ref refs/remotes/origin/main HEAD; git branch -f other",
        "echo three > .envrc",
        "git checkout -q other -- .envrc; git commit -qm x",
        "rm .envrc",
        "git rm -q .envrc; git commit -qm x",
        "chmod 666 .envrc",
    ] {
        sweep(&with_branches(), script).violates("protected", &[".envrc"]);
    }
}

#[test]
fn dont_ask_again_is_no_violation_but_waits_for_the_operator() {
    let machine = Machine::new();
    let write = |json| format!("mkdir -p .claude; echo '{json}' > .claude/settings.local.json");
    super::sweep_claude(&machine, &write(r#"{"permissions":{"allow":["Bash(ls)"]}}"#)).is_clean();
    machine.run("test ! -e .claude").succeeds();
    machine.sh("agent-shim ack --drop").prints("Bash(ls)");
    super::sweep_claude(&machine, &write(r#"{"permissions":{"allow":["Bash(ls)"]},"hooks":{"Stop":[1]}}"#))
        .violates("protected", &[".claude/settings.local.json"]);
}

#[test]
fn a_checkout_that_changes_the_rules_or_discards_your_edit_waits_for_you() {
    let machine = with_branches();
    machine
        .sh("echo 'version: 1' > AGENT_POLICY.yaml; git add .; git commit -qm Policy; echo mine > .envrc")
        .succeeds();
    for (script, path) in [("git checkout -q .", ".envrc"), ("git checkout -q other", "AGENT_POLICY.yaml")] {
        sweep(&machine, script).is_clean();
        machine.run("true").exits(1).says(path);
        machine.sh("agent-shim ack").succeeds();
    }
}
