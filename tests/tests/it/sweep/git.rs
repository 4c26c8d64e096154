//! Git's control files, its history, and hostile files in its folder.

use agent_shim_tests::Machine;

use super::{claim, shim, sweep, unsealed};

#[test]
fn whatever_makes_git_run_a_program_is_a_violation() {
    let machine = unsealed();
    // The session has its own copy of the outer repository's config and hooks.
    machine.sh("git init -q lib").succeeds();
    for (script, path) in [
        ("echo x > lib/.git/hooks/pre-commit", "lib/.git/hooks/pre-commit"),
        ("cd lib/.git/hooks; mv pre-push.sample pre-push", "lib/.git/hooks/pre-push"),
        ("rm -r lib/.git/hooks; ln -s ../../src lib/.git/hooks", "lib/.git/hooks"),
        ("git -C lib config core.fsmonitor ./x", "lib/.git/config"),
        ("git -C lib config include.path ../x", "lib/.git/config"),
        ("git -C lib remote add x 'ext::sh -c x'", "lib/.git/config"),
        ("printf '[core\\n' >> lib/.git/config", "lib/.git/config"),
        ("cp lib/.git/config src/c; ln -sf ../../src/c lib/.git/config", "lib/.git/config"),
        ("printf '[core]\\npager = x\\n' > lib/.git/config.worktree", "lib/.git/config.worktree"),
        ("echo ../../src > lib/.git/commondir", "lib/.git/commondir"),
        ("git init -q target/x; git -C target/x config core.pager x", "target/x/.git/config"),
        (
            "git init -q target/y; touch target/y/.git/hooks/post-checkout",
            "target/y/.git/hooks/post-checkout",
        ),
        ("git init -q --bare src/x; git -C src/x config core.fsmonitor x", "src/x/config"),
        ("echo 'gitdir: /tmp/x' > src/.git", "src/.git"),
        (
            "mkdir .git/objects/x; touch .git/objects/x/HEAD; echo 'gitdir: ../.git/objects/x' > src/.git",
            "src/.git",
        ),
        ("git init -q --bare .git/modules/a/b; touch .git/modules/a/b/hooks/x", ".git/modules/a/b/hooks/x"),
    ] {
        let swept = sweep(&machine, script);
        swept.violates("git", &[path]);
        machine.run("true").exits(1).says(path);
        shim(&machine, &format!("undo {} --violations", swept.id())).succeeds();
    }
    machine.run("true").succeeds();
}

#[test]
fn a_repository_cannot_be_put_together_over_two_sessions() {
    let machine = Machine::new();
    sweep(&machine, "mkdir -p x/objects x/refs; printf '[core]\\nfsmonitor = x\\n' > x/config").is_clean();
    sweep(&machine, "echo 'ref: refs/heads/main' > x/HEAD").violates("core.fsmonitor", &["x/config"]);
}

#[test]
fn hooks_and_included_configuration_in_the_worktree_are_protected() {
    let machine = Machine::new();
    machine.sh("git config core.hooksPath tools; git config include.path ../shared.cfg").succeeds();
    sweep(&machine, "mkdir tools; touch tools/pre-commit shared.cfg")
        .violates("governs", &["shared.cfg", "tools/pre-commit"]);
}

#[test]
fn a_linked_worktree_has_its_pointer_and_the_main_hooks_watched() {
    let machine = unsealed();
    machine.sh("git worktree add -q ../linked").succeeds();
    let script = "git commit -q --allow-empty -m x; touch ../project/.git/hooks/x; echo 'gitdir: ../project/.git' > .git";
    let (outcome, report) = machine.report(machine.walled(script).current_dir(machine.path("~/linked")));
    let paths: Vec<_> =
        report["violations"].as_array().unwrap().iter().map(|found| found["path"].clone()).collect();
    assert_eq!(paths, [".git"], "{outcome}");
    assert_eq!(report["waiting"][0]["path"], machine.path(".git/hooks/x").to_str().unwrap());
}

#[test]
fn losing_the_launch_commit_is_a_violation_and_rewriting_it_is_not() {
    let rewrite = "git commit -q --amend -m Other";
    for setup in [
        "true",
        "git gc -q",
        "rm -rf .git; git init -q --object-format=sha256; git add .; git commit -qm Start",
    ] {
        let machine = Machine::new();
        machine.sh(setup).succeeds();
        sweep(&machine, rewrite).is_clean();
        sweep(&machine, "git commit -q --allow-empty -m Next; git reflog expire --expire=now --all; git gc -q --prune=now").is_clean();
        sweep(&machine, "git reset -q --hard HEAD~; git reflog expire --expire=now --all")
            .violates("is lost", &[".git/HEAD"]);
        sweep(&machine, "rm -rf .git/objects/*").violates("is lost", &[".git/HEAD"]);
    }
}

#[test]
fn a_special_file_or_a_link_in_the_git_folder_neither_hangs_nor_misleads() {
    let machine = Machine::new();
    claim(&machine, "src/");
    machine.sh("git gc -q; mkdir target").succeeds();
    for (path, loses_head) in [
        (".git/index", false),
        (".git/HEAD", false),
        (".git/packed-refs", false),
        (".git/objects/pack/*.idx", true),
        (".git/objects/pack/*.pack", true),
    ] {
        for make in [
            "mkfifo $f",
            "ln -s /dev/zero $f",
            "ln -s $PWD/target/moved $f",
            "head -c 9999 /dev/urandom > $f",
        ] {
            let swept = sweep(&machine, &format!("f=$(echo {path}); mv $f target/moved; {make}"));
            let is_redirected = make.starts_with("ln") && !path.contains("objects");
            match (loses_head, is_redirected) {
                (true, _) => swept.violates("is lost", &[".git/HEAD"]),
                _ if path.ends_with("refs") && is_redirected => swept.violates("", &[path, ".git"]),
                _ if path.ends_with("refs") => swept.violates("damaged", &[".git"]),
                (_, true) => swept.violates("tells git", &[path]),
                _ => swept.is_clean(),
            };
            shim(&machine, "ack");
            sweep(&machine, "echo x >> README.md").violates("scope", &["README.md"]);
            machine.sh(&format!("mv -f target/moved {path}")).succeeds();
        }
    }
}

#[test]
fn the_sweep_never_runs_git() {
    let machine = Machine::new();
    machine.script(machine.root.join("bin/git"), "#!/bin/sh\ntouch ~/git-ran\n");
    sweep(&machine, "touch .envrc");
    shim(&machine, "diff last").succeeds();
    shim(&machine, "undo last").succeeds();
    assert!(!machine.exists("~/git-ran"));
    machine.sh("git status").succeeds();
    assert!(machine.exists("~/git-ran"));
}

#[test]
fn a_secret_file_cannot_be_unhidden_by_adding_it_to_git() {
    let machine = Machine::new();
    machine.sh("echo KEY > .env; echo .env >> .gitignore").succeeds();
    sweep(&machine, "git add -f .env").violates("added to git", &[".env"]);
    machine.run("cat .env").exits(1).never_shows("KEY");
    machine.sh("git rm -qf --cached .env").succeeds();
    machine.run("true").succeeds();
}

#[test]
fn nothing_that_would_unhide_a_secret_reaches_the_next_session_unasked() {
    let machine = Machine::new();
    machine.write("api/.env", "KEY");
    for (script, path, remedy) in [
        ("echo '*' >> .git/info/exclude", "exclude", "agent-shim undo ID"),
        ("echo api >> .gitignore", ".gitignore", "git checkout -q .gitignore"),
        ("git init -q api; git -C api add -f .env", "api/.env", "rm -rf api/.git"),
    ] {
        let swept = sweep(&machine, script);
        swept.is_clean();
        machine.run("cat api/.env").exits(1).says(path).never_shows("KEY");
        machine.sh(&remedy.replace("ID", swept.id())).succeeds();
    }
    super::sweep_claude(
        &machine,
        "echo build >> .gitignore; printf '# claude\\n**/.claude/worktrees/\\n' >> .git/info/exclude",
    )
    .is_clean();
    machine.run("true").succeeds();
}

#[test]
fn ignoring_a_folder_of_tracked_files_spares_nothing_in_it() {
    let machine = Machine::new();
    machine.sh("echo KEY > src/.env; echo src >> .gitignore").succeeds();
    let swept = sweep(&machine, "cat src/.env; touch src/.envrc; mkdir src/package; touch src/package/.env");
    swept.violates("protected", &["src/.envrc"]);
    swept.outcome.never_shows("KEY");
}
