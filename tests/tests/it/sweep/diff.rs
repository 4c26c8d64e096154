//! `agent-shim diff`.

use agent_shim_tests::Machine;

use super::{claim, fingerprint, shim, sweep, unsealed};

#[test]
fn git_applies_the_patch_in_both_directions() {
    let machine = Machine::new();
    let setup = r#"seq 40 > long; printf 'no end' > ragged; printf 'a\r\nb\r\n' > dos; head -c 3000 /dev/urandom > binary
                   printf '\0' > old.bin; touch empty plain 'with space'; echo x > file; ln -s one link; ln -s x was-link
                   echo x > was-file; mkdir was-folder; echo x > was-folder/x"#;
    machine.sh(setup).succeeds();
    let before = fingerprint(&machine);
    let script = r#"sed -i '2d; 9s/$/x/; 30a new' long; printf 'other end' > ragged; printf 'c\r\n' >> dos
                    printf '\0' >> binary; rm old.bin empty; printf 'a\0' > new.bin; touch new-empty; chmod +x plain
                    echo x > 'with space'; echo x > 'é "q" \'; rm file; ln -s x file; ln -sfn two link; rm was-link; echo x > was-link
                    rm was-file; mkdir was-file; echo x > was-file/x; rm -r was-folder; echo x > was-folder
                    echo x >> README.md; chmod +x README.md"#;
    sweep(&machine, script).is_clean();
    let after = fingerprint(&machine);
    machine.sh("agent-shim diff last > ~/patch").succeeds();
    shim(&machine, "undo last").succeeds();
    assert_eq!(fingerprint(&machine), before);
    machine.sh("git apply ~/patch").succeeds();
    assert_eq!(fingerprint(&machine), after);
    machine
        .sh("git apply -R --include=long --include='*bin*' ~/patch && seq 40 | cmp - long && test -s old.bin")
        .succeeds();
}

#[test]
fn the_operators_uncommitted_work_is_not_shown_as_the_agents() {
    let machine = Machine::new();
    machine.write("README.md", "Mine.\n");
    machine.write("draft", "Mine too.\n");
    sweep(&machine, "echo Theirs. >> README.md; mkdir target; touch target/scratch");
    machine.write("README.md", "Mine again.\n");
    let patch = "diff --git a/README.md b/README.md\n--- a/README.md\n+++ b/README.md\n@@ -1,1 +1,2 @@\n Mine.\n+Theirs.\n";
    assert_eq!(shim(&machine, "diff last").succeeds().stdout, patch);
}

#[test]
fn the_patch_can_be_summed_up_and_narrowed_to_violations() {
    let machine = Machine::new();
    claim(&machine, "src/");
    sweep(&machine, "seq 2 > src/main.txt; echo stray > stray");
    let stat = shim(&machine, "diff last --stat").succeeds().stdout;
    let lines: Vec<_> =
        stat.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(
        lines,
        [
            "modified +2 -1 src/main.txt",
            "added +1 -0 stray (violation)",
            "2 paths changed, 3 lines added, 1 removed"
        ]
    );
    let narrowed = shim(&machine, "diff last --violations").succeeds().never_shows("main.txt");
    assert!(narrowed.stdout.contains("+stray"));
}

#[test]
fn secrets_are_named_and_never_printed() {
    let machine = unsealed();
    machine.write(".env", "KEY=hunter2\n");
    machine.sh("git init -q lib; git -C lib remote add origin https://user:hunter2@example.com/x").succeeds();
    sweep(
        &machine,
        "cp .env copy; echo KEY=hunter3 > .env; git -C lib config core.pager evil; echo hook > lib/.git/hooks/x; echo x > new",
    );
    let patch = shim(&machine, "diff last").succeeds().never_shows("hunter").stdout;
    for text in
        ["# modified: .env (secret", "#   +core.pager = \"evil\"", "# added: lib/.git/hooks/x", "#   +hook"]
    {
        assert!(patch.contains(text), "{patch}");
    }
    machine.sh("rm new; agent-shim diff last | git apply && test -e new").succeeds();
}

#[test]
fn an_unknown_session_is_refused_with_the_remedy() {
    let machine = Machine::new();
    shim(&machine, "diff abc").exits(1).says("agent-shim sessions");
}
