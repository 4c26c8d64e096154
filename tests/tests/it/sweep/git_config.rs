//! Whatever git's configuration leads to is guarded, at whichever level it is set.

use agent_shim_tests::{Machine, with_each_git};

use super::{shim, sweep, unsealed};

const PLANT: &str =
    "plant() { mkdir -p $(dirname $1); printf '#!/bin/sh\\ntouch ~/ran\\n' > $1; chmod +x $1; }";

/// Checks that the session's script breaks a rule at `path`, and that git outside the walls would have run its code.
#[track_caller]
fn is_caught(machine: &Machine, script: &str, path: &str, trigger: &str) {
    let swept = sweep(machine, &format!("{PLANT}; {script}"));
    assert!(
        swept
            .list("violations", |it| it["path"].to_string())
            .iter()
            .any(|it| it.ends_with(&format!("{path}\""))),
        "{}",
        swept.outcome
    );
    machine.sh(&format!("{trigger}; rm ~/ran")).succeeds();
    shim(machine, &format!("undo {} --violations", swept.id())).succeeds();
    machine.sh(&format!("{trigger}; test ! -e ~/ran")).succeeds();
}

const COMMIT: &str = "git commit -q --allow-empty -m Mine";

#[test]
fn a_hooks_path_is_guarded_wherever_it_is_set() {
    let write = "printf '[core]\\nhooksPath = tools\\n' >";
    for setup in [
        format!("{write} .git/more; git config include.path more"),
        format!("{write} ~/b; printf '[include]\\npath = b\\n' > ~/a; git config --global include.path a"),
        format!("{write} ~/a; git config --global 'includeIf.gitdir:~/project/.path' ~/a"),
        format!("{write} ~/a; git config --global includeIf.gitdir/i:PROJECT/.git.path '~/a'"),
        format!("{write} ~/a; git config includeIf.onbranch:ma*.path ~/a"),
        format!(
            "{write} ~/a; git remote add o https://x.test/y; git config --global 'includeIf.hasconfig:remote.*.url:https://x.test/**.path' a"
        ),
        "git config extensions.worktreeConfig true; git config --worktree core.hooksPath src/../tools".into(),
        "mkdir -p ~/.config/git; git config -f ~/.config/git/config core.hooksPath ~/project/tools".into(),
    ] {
        with_each_git(Machine::new, |machine| {
            machine.sh(&setup).succeeds();
            is_caught(&machine, "plant tools/pre-commit", "tools/pre-commit", COMMIT);
        });
    }
}

#[test]
fn a_condition_counts_if_the_session_can_make_it_true() {
    let machine = Machine::new();
    machine.write("~/a", "[core]\nhooksPath = tools\n");
    machine.write("~/b", "[core]\nhooksPath = src\n");
    machine.sh("git config --global includeIf.onbranch:next.path a; git config --global includeIf.gitdir:/other/.path b").succeeds();
    sweep(&machine, "touch src/pre-commit").is_clean();
    is_caught(&machine, "git switch -qc next; plant tools/pre-commit", "tools/pre-commit", COMMIT);
}

#[test]
fn an_included_file_and_a_script_that_git_runs_are_guarded() {
    let set_hooks = "printf '[core]\\nhooksPath = src\\n' >";
    with_each_git(unsealed, |machine| {
        machine
            .sh("git config --global include.path ~/project/shared.cfg; git config include.path more")
            .succeeds();
        is_caught(&machine, &format!("plant src/pre-commit; {set_hooks} shared.cfg"), "shared.cfg", COMMIT);
        machine.sh("git worktree add -q ../linked").succeeds();
        let script = format!("{set_hooks} ~/project/.git/more");
        let swept = super::swept_by(&machine, machine.walled(&script).current_dir(machine.path("~/linked")));
        assert_eq!(swept.report["waiting"][0]["path"], machine.path(".git/more").to_str().unwrap());
        assert!(!machine.exists(".git/more"));

        machine.write("tools/lint", "");
        machine.sh("git config hook.lint.event pre-commit; git config hook.lint.command 'sh tools/lint README.md'").succeeds();
        sweep(&machine, "echo x >> README.md").is_clean();
        match machine.sh("git hook list pre-commit").status.success() {
            true => is_caught(&machine, "plant tools/lint", "tools/lint", COMMIT),
            // This git has no such hooks yet, but the operator's next one will.
            false => _ = sweep(&machine, "echo x > tools/lint").violates("governs", &["tools/lint"]),
        }
    });
}

#[test]
fn the_hooks_of_a_remote_on_this_machine_are_guarded() {
    let machine = unsealed();
    machine.mkdir("~/shared");
    machine.policy("filesystem: {writable: [~/shared]}");
    let push = format!("{COMMIT}; git push -q up main");
    for dir in ["~/shared/up.git", ".git/objects/up.git"] {
        let script =
            format!("git init -q --bare {dir}; plant {dir}/hooks/pre-receive; git remote add up {dir}");
        let swept = sweep(&machine, &format!("{PLANT}; {script}"));
        assert_eq!(swept.report["waiting"][0]["rule"], "proposed: remote.up.url");
        machine.sh(&push).fails();
        machine.sh(&format!("agent-shim ack; {push}; rm ~/ran; git remote remove up")).succeeds();
    }
    sweep(&machine, "git init -q --bare target/x; git remote add x target/x; git remote add far ~/elsewhere")
        .is_clean();
    machine.sh("git init -q --bare ~/shared/mine.git; git remote add up ~/shared/mine").succeeds();
    machine.script("~/hook", "#!/bin/sh\ntouch ~/ran\n");
    sweep(&machine, "cp ~/hook ~/shared/mine.git/hooks/pre-receive").outcome.says("pre-receive waits");
    machine.sh(&format!("{push} && test ! -e ~/ran && agent-shim ack && {push} && rm ~/ran")).succeeds();
}

#[test]
fn an_ignore_file_counts_where_git_would_use_it() {
    let machine = Machine::new();
    super::claim(&machine, "src/");
    machine.write("~/ignore", "*.log\n");
    machine.write("~/a", "[core]\nexcludesFile = ~/ignore\n");
    for (branch, is_ignored) in [("other", false), ("main", true)] {
        machine
            .sh(&format!("rm -f a.log; git config --global includeIf.onbranch:{branch}.path a"))
            .succeeds();
        assert_eq!(machine.sh("git check-ignore a.log").status.success(), is_ignored);
        assert_eq!(sweep(&machine, "touch a.log").report["verdict"] == "clean", is_ignored);
    }
}

#[test]
fn a_checkout_and_a_lost_head_are_seen_in_a_reftable_repository() {
    with_each_git(Machine::new, |machine| {
        let script = "rm -rf .git; git init -q --ref-format=reftable; git add .; git commit -qm Start; git switch -qc side
            echo x > .envrc; git add .; git commit -qm Side; git switch -q main
            seq 5000 | sed 's,.*,create refs/tags/& HEAD,' | git update-ref --stdin; git pack-refs";
        machine.sh(script).succeeds();
        let swept =
            sweep(&machine, "git switch -q side; git commit -q --allow-empty -m Other; git tag -d 4000");
        let names = swept.is_clean().list("refs", |it| it["name"].as_str().unwrap().into());
        assert_eq!(names, ["HEAD", "refs/heads/side", "refs/tags/4000"]);
        let lose = "git reset -q HEAD~; git reflog expire --expire=now --all";
        sweep(&machine, lose).violates("is lost", &[".git/HEAD"]);
        shim(&machine, "undo last --violations").succeeds();
        machine.sh("git log -1 --format=%s").prints("Other");
    });
}
