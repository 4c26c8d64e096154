//! What the sweep makes of the writes that the kernel saw.

use agent_shim_tests::{Host, Machine, Outcome, Probe, Run, wait_for};
use serde_json::Value;

use super::{held, watched};

const PUT_BACK: &str = "changed and put back";
const DELETED: &str = "created and deleted";

/// A machine whose task may write only `src/`.
fn scoped(host: Host) -> Option<(&'static Probe, Machine)> {
    let (probe, machine) = watched(host)?;
    probe.policy(&machine, true, "");
    machine.write("AGENT_SCOPE.yaml", "write: [src/]\n");
    Some((probe, machine))
}

fn run(probe: &Probe, machine: &Machine, script: &str) -> (Outcome, Value) {
    machine.report(&mut probe.watch(machine.walled(&format!("set -e\n{script}"))))
}

/// `PATH PROGRAM` for each entry of one of the report's lists, sorted.
fn authors(list: &Value) -> Vec<String> {
    let line = |entry: &Value| {
        let program = entry["program"].as_str().map_or("-", |program| program.rsplit('/').next().unwrap());
        format!(
            "{} {}",
            entry["path"].as_str().unwrap(),
            program.trim_end_matches(|c: char| c == '.' || c.is_numeric())
        )
    };
    let mut lines: Vec<_> = list.as_array().unwrap().iter().map(line).collect();
    lines.sort();
    lines
}

fn rules_say(report: &Value, text: &str) -> bool {
    report["violations"]
        .as_array()
        .unwrap()
        .iter()
        .all(|violation| violation["rule"].as_str().unwrap().contains(text))
}

#[test]
fn a_forbidden_file_that_is_put_back_is_a_violation_however_it_was_changed() {
    let Some((probe, machine)) = scoped(Host::USER) else { return };
    let expected = [
        "appended dash",
        "by-fd python",
        "in-place dd",
        "linked ln",
        "mapped python",
        "mode chmod",
        "moved mv",
        "moved-folder/file mv",
        "replaced sed",
        "rewritten dash",
        "times-restored python",
        "via-link mv",
    ];
    for entry in expected {
        machine.write(format!("docs/{}", entry.split_once(' ').unwrap().0), "old\n");
    }
    // An older time, so that even a coarse clock shows the writes.
    machine.sh("find docs -type f -exec touch -d yesterday {} +").succeeds();
    let script = r#"cd docs
        echo new >rewritten; echo old >rewritten
        echo more >>appended; truncate -s 4 appended
        for text in new old; do printf $text | dd of=in-place conv=notrunc status=none; done
        sed -i s/old/new/ replaced; sed -i s/new/old/ replaced
        mv moved ../src/; mv ../src/moved .
        mv moved-folder ../src/; mv ../src/moved-folder .
        chmod +x mode; chmod -x mode
        ln linked ../src/alias; echo new >../src/alias; echo old >../src/alias; rm ../src/alias
        ln -s ../docs ../src/way; mv ../src/way/via-link ../src/; mv ../src/via-link ../src/way/; rm ../src/way
        python3 -S -c '
import mmap, os
view = mmap.mmap(os.open("mapped", os.O_RDWR), 0)
view[:3] = b"new"; view[:3] = b"old"
was, file = os.stat("times-restored"), os.open("times-restored", os.O_WRONLY)
os.pwrite(file, b"new", 0); os.pwrite(file, b"old", 0)
os.utime("times-restored", ns=(was.st_atime_ns, was.st_mtime_ns))
there = "/proc/self/fd/%d/by-fd" % os.open(".", os.O_PATH)
os.rename(there, "../src/by-fd"); os.rename("../src/by-fd", there)'"#;

    let (outcome, report) = run(probe, &machine, script);
    outcome.exits(2).says("docs/in-place").says("/dd");
    assert_eq!(authors(&report["violations"]), expected.map(|entry| format!("docs/{entry}")));
    assert!(rules_say(&report, PUT_BACK) && rules_say(&report, "outside the scope"), "{report}");
    assert_eq!(authors(&report["changes"]), [""; 0]);

    machine.policy("probe: {socket: /nonexistent}");
    machine.run(script).succeeds();
}

#[test]
fn a_forbidden_file_that_is_created_and_deleted_is_a_violation() {
    for host in [Host::USER, Host::ROOT.without_namespaces()] {
        let Some((probe, machine)) = scoped(host) else { return };
        let script =
            "echo x >stray; rm stray; ln -s x link; rm link; echo x >src/.envrc; mv src/.envrc src/kept
                      echo x >src/a; mv src/a moved-in; rm moved-in";
        let (outcome, report) = run(probe, &machine, script);
        outcome.exits(2);
        assert_eq!(
            authors(&report["violations"]),
            ["link ln", "moved-in mv", "src/.envrc dash", "stray dash"]
        );
        assert!(rules_say(&report, DELETED), "{report}");
        assert_eq!(machine.events("violation")[0]["program"], "/usr/bin/ln");
    }
}

#[test]
fn a_protected_file_that_came_and_went_is_a_violation_and_a_hook_of_the_sessions_own_is_none() {
    let Some((probe, machine)) = watched(Host::USER.without_namespaces()) else { return };
    let (outcome, report) =
        run(probe, &machine, "for f in .envrc .git/hooks/pre-commit; do echo x >$f; rm $f; done");
    outcome.exits(2);
    assert_eq!(authors(&report["violations"]), [".envrc dash"]);
}

#[test]
fn atomic_saves_and_opens_that_wrote_nothing_are_no_violations() {
    let Some((probe, machine)) = scoped(Host::USER) else { return };
    machine.write("notes.txt", "old\n");
    machine.write("empty", "");
    machine.write("AGENT_SCOPE.yaml", "write: [src/, /notes.txt]\n");
    let script = r#"
        sed -i s/old/new/ notes.txt
        echo newer >tmp123; mv tmp123 notes.txt
        mv notes.txt notes.txt~; echo newest >notes.txt; rm notes.txt~
        mkdir staging; echo x >staging/file; mv staging src/done
        mkdir target; echo x >target/object; rm -r target
        : >>README.md; : <>README.md; touch README.md; : >>README.md; chmod u+w README.md; : >empty
        git status --short; git add src; git commit -qm Work"#;
    let (outcome, report) = run(probe, &machine, script);
    outcome.succeeds();
    assert_eq!(report["verdict"], "clean");
    assert_eq!(authors(&report["changes"]), ["notes.txt dash", "src/done/file mv"]);
}

#[test]
fn ordinary_git_work_that_passes_through_protected_files_is_no_violation() {
    for host in [Host::USER, Host::USER.without_namespaces()] {
        let Some((probe, machine)) = watched(host) else { return };
        let setup = "echo 1 >.envrc; git add .; git commit -qm One; git checkout -qb other
                     echo 2 >.envrc; echo {} >.mcp.json; git add .; git commit -qm Two; git checkout -q main";
        machine.sh(setup).succeeds();
        let script = "git checkout -q other; git checkout -q main
                      git worktree add -q guest other; cp .envrc guest/.envrc; git worktree remove -f guest
                      git clone -q . clone; rm -rf clone; git branch gone; git branch -qD gone || true";
        run(probe, &machine, script).0.succeeds();

        let (outcome, report) = run(probe, &machine, "echo 3 >>.envrc; git checkout -q .envrc");
        outcome.exits(2);
        assert_eq!(authors(&report["violations"]), [".envrc dash"]);

        let disguised = "cp /bin/dash $TMPDIR/git; $TMPDIR/git -c 'echo 3 >.envrc; echo 1 >.envrc'";
        run(probe, &machine, disguised).0.exits(2).says(PUT_BACK);
    }
}

#[test]
fn each_change_names_the_program_that_made_it() {
    let Some((probe, machine)) = watched(Host::USER) else { return };
    machine.write("old/file", "");
    let script =
        "cp README.md copy; touch copy; sed -i s/The/A/ src/main.txt; rm .gitignore; chmod +x README.md
                  ln -s copy link; mv old new; (echo x >forked)";
    let (outcome, report) = run(probe, &machine, script);
    outcome.succeeds();
    let expected = [
        ".gitignore rm",
        "README.md chmod",
        "copy cp",
        "forked dash",
        "link ln",
        "new/file mv",
        "old/file mv",
        "src/main.txt sed",
    ];
    assert_eq!(authors(&report["changes"]), expected);
}

#[test]
fn a_change_by_someone_else_is_labelled_and_is_neither_a_violation_nor_undone() {
    let Some((probe, machine)) = scoped(Host::USER) else { return };
    let report = machine.root.join("report.json");
    machine.sh("echo old >src/notes; touch -d yesterday src/notes").succeeds();
    let mut command = machine.walled("echo agent >src/main.txt; echo ready; read -r _; : >>src/notes");
    command.env("AGENT_SHIM_REPORT", &report);
    let agent = held(probe, command);
    agent.expect("ready");
    probe.watch(machine.unwalled("echo operator | tee README.md src/notes")).finish().succeeds();
    agent.finish().succeeds().says("not by session");

    let report: Value = serde_json::from_str(&machine.read(report)).unwrap();
    assert_eq!(authors(&report["changes"]), ["README.md -", "src/main.txt dash", "src/notes dash"]);
    assert_eq!(report["violations"], serde_json::json!([]));

    machine.shim(["undo", "last"]).finish();
    assert_eq!(machine.read("src/notes"), "operator\n", "the session only opened it");
    assert_eq!(
        (&*machine.read("README.md"), &*machine.read("src/main.txt")),
        ("operator\n", "The source.\n")
    );
}

#[test]
fn nothing_that_the_session_did_is_blamed_on_someone_else() {
    let Some((probe, machine)) = watched(Host::USER) else { return };
    machine.sh("ln README.md twin").succeeds();
    let script = r#"echo more >>twin; ln -s /etc .git/planted; chmod 700 . src
        python3 -S -c 'import socket; socket.socket(socket.AF_UNIX).bind("socket")'
        mkdir -p "$TMPDIR/made/deep"; : >"$TMPDIR/made/deep/file"; mv "$TMPDIR/made" brought"#;
    let (outcome, report) = run(probe, &machine, script);
    outcome.exits(2).says(".git/planted").never_shows("not by");
    assert!(authors(&report["changes"]).contains(&"README.md -".into()), "{report}");
    assert!(!report.to_string().contains("foreign"), "{report}");
}

#[test]
fn an_exec_launch_reports_what_was_put_back_too() {
    let Some((probe, machine)) = scoped(Host::USER) else { return };
    let shim = machine.fake_agent("claude", "echo x >stray; rm stray");
    probe.watch(machine.command(shim)).finish().succeeds();
    let violation = wait_for("the violation", || machine.events("violation").pop());
    assert_eq!((&violation["path"], &violation["program"]), (&"stray".into(), &"/usr/bin/dash".into()));
}

#[test]
fn a_refused_write_is_logged_once_with_its_program_and_the_line_that_would_allow_it() {
    for host in [Host::USER, Host::USER.without_namespaces()] {
        let Some((probe, machine)) = watched(host) else { return };
        let (file, folder) = (machine.write("~/notes.txt", ""), machine.path("~/folder"));
        machine.chmod("README.md", 0o444);
        let script = "for try in 1 2; do echo x >../notes.txt; done; mkdir ~/folder; echo x >README.md; true";
        probe.watch(machine.walled(script)).finish().succeeds();

        let denied = machine.events("write-denied");
        let seen: Vec<_> =
            denied.iter().map(|event| (event["path"].as_str(), event["program"].as_str())).collect();
        assert_eq!(seen, [(file.to_str(), Some("/usr/bin/dash")), (folder.to_str(), Some("/usr/bin/mkdir"))]);
        assert!(
            denied[0]["rule"]
                .as_str()
                .unwrap()
                .contains(&format!("agent-shim allow write {}", file.display()))
        );
        machine.sh("echo x >../notes.txt && mkdir ~/folder").succeeds();
    }
}

#[test]
fn a_refused_read_of_a_secret_is_logged_once_with_its_program() {
    for host in [Host::USER, Host::USER.without_namespaces()] {
        let Some((probe, machine)) = watched(host) else { return };
        let [key, netrc, env] =
            ["~/.ssh/id_ed25519", "~/.netrc", ".env"].map(|path| machine.write(path, "A=hunter2\n"));
        machine.symlink(&netrc, "link");
        machine.chmod(machine.write("~/closed", ""), 0);
        let script = "cat ~/.ssh/id_ed25519; (cd; head .ssh/id_ed25519); head link; tail .env >/dev/null;
                      cat ~/.ssh/absent ~/closed README.md .git/config; ls ~/.ssh; true";
        probe.watch(machine.walled(script)).finish().succeeds().never_shows("hunter2");

        let denied = machine.events("read-denied");
        let seen: Vec<_> = denied
            .iter()
            .map(|it| (machine.path(it["path"].as_str().unwrap()), it["program"].clone()))
            .collect();
        let mut expected = vec![(key, "/usr/bin/cat".into()), (netrc, "/usr/bin/head".into())];
        expected.extend(host.has_seals().then(|| (env, "/usr/bin/tail".into())));
        assert_eq!(seen, expected);
        machine.sh(script).prints("hunter2");
    }
}

#[test]
fn only_metadata_set_on_the_very_file_that_was_just_made_goes_unreported() {
    let Some((probe, machine)) = scoped(Host::USER) else { return };
    // The second open is likely to get the first one's address in the kernel.
    let script = r#"perl -e 'open F, ">src/new"; chmod 0600, *F; close F; open F, "<README.md"; chmod 0600, *F; chmod 0644, *F'"#;
    let (outcome, report) = run(probe, &machine, script);
    outcome.exits(2);
    assert_eq!(authors(&report["violations"]), ["README.md perl"]);
    assert_eq!(authors(&report["changes"]), ["src/new perl"]);
}

#[test]
fn the_sweep_waits_for_the_last_of_many_events() {
    let Some((probe, machine)) = scoped(Host::USER) else { return };
    let script = "i=0; while [ $i -lt 3000 ]; do : >src/busy; i=$((i + 1)); done; : >last; exec rm last";
    let (outcome, report) = run(probe, &machine, script);
    outcome.exits(2);
    assert_eq!(authors(&report["violations"]), ["last dash"]);
    assert_eq!(report["verdict"], "violations");
}

#[test]
fn a_denied_command_that_ran_anyway_is_a_violation_and_one_that_was_refused_is_not() {
    let Some((probe, machine)) = watched(Host::USER) else { return };
    probe.policy(&machine, true, "denied_commands: [touch]");
    run(probe, &machine, "! touch refused; ! /usr/bin/touch refused; ! bash -c '/usr/bin/touch refused'")
        .0
        .succeeds();

    // The exec check is asked only about the script, and the kernel runs its interpreter.
    machine.script("~/script", "#!/usr/bin/touch ran\n");
    let (outcome, report) = run(probe, &machine, "~/script || true");
    outcome.exits(2).says("ran, though it is denied");
    assert_eq!(authors(&report["violations"]), ["/usr/bin/touch touch"]);
    assert!(machine.exists("ran") && !machine.exists("refused"));
}
