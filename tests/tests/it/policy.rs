//! The three layers of policy, the scope manifest, `check`, `explain`, and failing closed.

use std::process::Command;

use agent_shim_tests::{Host, Landlock, Machine, Mode, Outcome, Run, in_both_modes, on_each};

/// Checks all that a refusal promises, and returns the outcome for its message to be checked.
#[track_caller]
fn is_refused(m: &Machine, mode: Mode, prepare: impl FnOnce(&mut Command) -> &mut Command) -> Outcome {
    let earlier = m.events("shim-init-failed").len();
    let outcome = never_starts(m, mode, prepare);
    assert_eq!(m.events("shim-init-failed").len(), earlier + 1, "{outcome}");
    assert!(m.sessions().iter().all(|session| session["state"] != "active"));
    outcome
}

#[track_caller]
fn never_starts(m: &Machine, mode: Mode, prepare: impl FnOnce(&mut Command) -> &mut Command) -> Outcome {
    let (outcome, report) = m.report(prepare(&mut m.launch(mode, "echo agent-ran; : > agent-ran")));
    assert!(outcome.stdout.is_empty() && !m.exists("agent-ran"), "{outcome}");
    assert_eq!(report["verdict"], "refused", "{outcome}");
    outcome.exits(1)
}

fn as_is(command: &mut Command) -> &mut Command {
    command
}

fn explain(m: &Machine, kind: &str, subject: &str) -> Outcome {
    m.shim(["explain", kind, subject]).finish()
}

#[test]
fn a_missing_policy_refuses_the_launch_and_names_the_remedy() {
    in_both_modes(|m, mode| {
        m.launch(mode, "true").finish().succeeds();
        m.wait_for_session("ended");
        std::fs::remove_file(m.path(Machine::POLICY)).unwrap();
        is_refused(m, mode, as_is).says("agent-shim/AGENT_POLICY.yaml").says("agent-shim install");
    });
}

#[test]
fn an_unreadable_policy_refuses_the_launch() {
    in_both_modes(|m, mode| {
        m.chmod(Machine::POLICY, 0);
        is_refused(m, mode, as_is).says("agent-shim/AGENT_POLICY.yaml").says("ermission denied");
    });
}

#[test]
fn an_invalid_policy_refuses_the_launch_with_its_file_and_line() {
    let mistakes = [
        ("filesystem:\n  writeable: [~/data]", 3, "writable"),
        ("denied_commands: []\ndenied_commands: []", 3, "denied_commands"),
        ("# a comment\n\nnetwork: {mode: closed}", 4, "allowlist"),
        ("filesystem:\n\tsecret: []", 3, "tab"),
    ];
    in_both_modes(|m, mode| {
        for (keys, line, remedy) in mistakes {
            m.policy(keys);
            let place = format!("agent-shim/AGENT_POLICY.yaml:{line}");
            is_refused(m, mode, as_is).says(&place).says(remedy);
            m.shim(["check"]).finish().exits(1).says(&place);
        }
        for text in ["", "version: 2\n", "filesystem: {}\n"] {
            m.write(Machine::POLICY, text);
            is_refused(m, mode, as_is).says("AGENT_POLICY.yaml").says("version");
        }
    });
}

#[test]
fn a_worktree_policy_that_would_widen_is_refused_and_told_where_the_key_belongs() {
    let m = Machine::new();
    let widenings = [
        "filesystem: {writable: [~/data]}",
        "filesystem: {sockets: [~/daemon.sock]}",
        "filesystem: {secret: ['!~/.ssh']}",
        "denied_commands: ['!git push*']",
        "network: {allow: [example.com]}",
        "agents: {claude: {may_start: [codex]}}",
        "agents: {claude: {real: /bin/sh}}",
    ];
    for keys in widenings {
        m.write("AGENT_POLICY.yaml", format!("version: 1\n{keys}\n"));
        is_refused(&m, Mode::Supervise, as_is)
            .says("project/AGENT_POLICY.yaml:2")
            .says("agent-shim/AGENT_POLICY.yaml");
    }
}

#[test]
fn a_policy_or_manifest_in_the_worktree_that_is_no_plain_file_refuses_the_launch() {
    let m = Machine::new();
    m.write("~/.netrc", "hunter2: 1\n");
    for name in ["AGENT_POLICY.yaml", "AGENT_SCOPE.yaml"] {
        for make in ["mkfifo", "mkdir", "ln -s ~/.netrc", "ln -s /dev/zero"] {
            m.sh(&format!("{make} {name}")).succeeds();
            is_refused(&m, Mode::Supervise, as_is).says(name).never_shows("hunter2");
            m.sh(&format!("rm -r {name}")).succeeds();
        }
    }
}

#[test]
fn an_invalid_or_missing_manifest_refuses_the_launch() {
    in_both_modes(|m, mode| {
        is_refused(m, mode, |command| command.env("AGENT_SHIM_SCOPE", "absent.yaml")).says("absent.yaml");
        m.write("AGENT_SCOPE.yaml", "task: Fix it\nwrites: [src/]\n");
        is_refused(m, mode, as_is).says("AGENT_SCOPE.yaml:2").says("write");
    });
}

#[test]
fn a_kernel_without_landlock_or_with_its_first_abi_refuses_the_launch() {
    let hosts = [Host::USER, Host::ROOT].map(|host| Host { landlock: Landlock::Missing, ..host });
    on_each(hosts.into_iter().chain([Host::USER.with_abi(1)]), |m| {
        for mode in Mode::BOTH {
            is_refused(m, mode, as_is).says("Landlock");
        }
    });
}

#[test]
fn a_trail_that_cannot_be_written_refuses_the_launch() {
    in_both_modes(|m, mode| {
        m.mkdir("~/.local/state");
        m.chmod("~/.local/state", 0o555);
        never_starts(m, mode, as_is).says("state/agent-shim");
        m.chmod("~/.local/state", 0o755);
        m.run("true").succeeds();
        m.sh(&format!("chmod 400 {}/trail.db*", Machine::STATE)).succeeds();
        never_starts(m, mode, as_is).says("trail");
    });
}

#[test]
fn the_three_layers_add_up() {
    let m = Machine::new();
    for path in ["~/.netrc", "~/by-operator", "~/by-worktree", "~/by-nobody"] {
        m.write(path, format!("{path}\n"));
    }
    m.policy("filesystem: {secret: [~/by-operator]}");
    m.write("AGENT_POLICY.yaml", "version: 1\nfilesystem: {secret: [~/by-worktree]}\n");
    assert_eq!(m.run("cat ~/.netrc ~/by-*").stdout, "~/by-nobody\n");
    assert_eq!(m.sh("cat ~/.netrc ~/by-*").stdout.lines().count(), 4);
}

#[test]
fn the_operator_can_take_a_baseline_entry_back() {
    let m = Machine::new();
    m.write("~/.netrc", "hunter2\n");
    let look =
        || m.walled("cat ~/.netrc; echo token=$GITHUB_TOKEN").env("GITHUB_TOKEN", "dummy").finish().stdout;
    assert_eq!(look(), "token=\n");
    m.policy("filesystem: {secret: ['!~/.netrc']}\nenvironment: {remove: ['!GITHUB_TOKEN']}");
    assert_eq!(look(), "hunter2\ntoken=dummy\n");
}

#[test]
fn a_section_for_one_agent_or_project_applies_to_no_other() {
    let m = Machine::new();
    m.sh("mkdir ~/for-claude ~/for-project ~/project-two").succeeds();
    m.policy(
        "agents: {claude: {filesystem: {writable: [~/for-claude]}}}
projects: {~/project: {filesystem: {writable: [~/for-project]}}}",
    );
    let script = "for name in claude project; do touch ~/for-$name/file && echo $name; done";
    let writable = |mode, folder| m.launch(mode, script).current_dir(m.path(folder)).finish().stdout;
    assert_eq!(writable(Mode::Exec, "~/project"), "claude\nproject\n");
    assert_eq!(writable(Mode::Supervise, "~/project/src"), "project\n");
    assert_eq!(writable(Mode::Exec, "~/project-two"), "claude\n");
}

#[test]
fn the_operators_policy_is_found_by_flag_or_xdg_config_home() {
    let m = Machine::new();
    m.mkdir("~/data");
    let policy =
        m.write("~/elsewhere/agent-shim/AGENT_POLICY.yaml", "version: 1\nfilesystem: {writable: [~/data]}");
    let script = "touch ~/data/file";
    m.run(script).fails();
    m.shim(["run", "--policy"]).arg(policy).args(["--", "sh", "-c", script]).finish().succeeds();
    m.walled(script).env("XDG_CONFIG_HOME", m.path("~/elsewhere")).finish().succeeds();
}

#[test]
fn a_scope_is_claimed_by_file_variable_or_flag() {
    let m = Machine::new();
    let script = "echo x >> README.md";
    m.run(script).succeeds();
    let manifest = m.write("~/scope.yaml", "task: Fix the source\nwrite: [src/]\n");
    m.walled(script).env("AGENT_SHIM_SCOPE", &manifest).finish().exits(2).says("README.md");
    m.shim(["run", "--scope"])
        .arg(&manifest)
        .args(["--", "sh", "-c", script])
        .finish()
        .exits(2)
        .says("README.md");
    m.write("AGENT_SCOPE.yaml", m.read(&manifest));
    m.run("echo x >> src/main.txt").succeeds();
    m.run(script).exits(2).says("README.md");
}

#[test]
fn the_manifest_is_read_once_before_the_agent_starts() {
    let m = Machine::new();
    m.write("AGENT_SCOPE.yaml", "task: Fix the source\nwrite: [src/]\n");
    m.sh("git add . && git commit -qm Scope").succeeds();
    let script = "echo 'write: [\"*\"]' > AGENT_SCOPE.yaml; echo x >> README.md";
    m.run(script).exits(2).says("README.md");
}

#[test]
fn check_accepts_good_files_and_locates_mistakes_in_bad_ones() {
    let m = Machine::new();
    let check = |name: &str, text: &str| m.shim(["check"]).arg(m.write(name, text)).finish();
    m.shim(["check"]).finish().succeeds();
    check("~/policy.yaml", "version: 1\nfilesystem: {writable: [~/data]}\n").succeeds();
    check("~/policy.yaml", "version: 1\nfilesytem: {}\n").exits(1).says("policy.yaml:2").says("filesystem");
    check("~/task.yaml", "task: Fix it\nwrite: [src/]\n").succeeds();
    check("AGENT_SCOPE.yaml", "task: Fix it\nwrite: 3\n").exits(1).says("AGENT_SCOPE.yaml:2");
    m.shim(["check"]).finish().exits(1).says("AGENT_SCOPE.yaml:2");
    check("AGENT_POLICY.yaml", "version: 1\nfilesystem: {writable: [~/data]}\n")
        .exits(1)
        .says("AGENT_POLICY.yaml:2");
    m.shim(["check", "absent.yaml"]).finish().exits(1).says("absent.yaml");
}

#[test]
fn explain_gives_each_decision_with_its_rule_file_and_line() {
    let m = Machine::new();
    let home = m.home.display();
    m.mkdir("~/data");
    m.policy("filesystem:\n  writable: [~/data]\n  secret: [~/vault]\ndenied_commands: ['terraform apply*']");
    m.write("AGENT_POLICY.yaml", "version: 1\nfilesystem:\n  protected: [docs/]\n");
    explain(&m, "write", &format!("{home}/data/x")).exits(0).prints("~/data").prints("AGENT_POLICY.yaml:3");
    explain(&m, "read", &format!("{home}/vault/x")).exits(2).prints("~/vault").prints("AGENT_POLICY.yaml:4");
    explain(&m, "command", "terraform apply -y")
        .exits(2)
        .prints("terraform apply*")
        .prints("AGENT_POLICY.yaml:5");
    explain(&m, "command", "terraform plan").exits(0);
    explain(&m, "write", "docs/x").exits(2).prints("docs/").prints("project/AGENT_POLICY.yaml:3");
    explain(&m, "read", "docs/x").exits(0);
    explain(&m, "write", ".git/hooks/pre-commit").exits(2).prints("git's hooks");
    explain(&m, "write", ".envrc").exits(2).prints("baseline");
    m.write("AGENT_SCOPE.yaml", "task: Fix it\nwrite: [src/]\n");
    explain(&m, "write", "src/x").exits(0);
    explain(&m, "write", "README.md").exits(2).prints("AGENT_SCOPE.yaml");
}

#[test]
fn explain_agrees_with_the_kernel() {
    let m = Machine::new();
    m.policy("filesystem: {writable: [~/data]}");
    let paths = ["src/main.txt", "~/data/file", "~/notes", "~/.netrc", "../notes", "to-notes", "to-netrc"];
    for path in &paths[1..4] {
        m.write(path, "text\n");
    }
    m.symlink("../notes", "to-notes");
    m.symlink("../.netrc", "to-netrc");
    for path in paths.map(|path| m.path(path).display().to_string()) {
        for (kind, action) in [("read", "grep -q ."), ("write", "echo x >>")] {
            let expected = if m.run(&format!("{action} {path}")).status.success() { 0 } else { 2 };
            explain(&m, kind, &path).exits(expected);
        }
    }
}

#[test]
fn explain_alone_prints_the_plan_and_starts_no_session() {
    let m = Machine::new();
    m.shim(["explain"]).finish().succeeds().prints(m.worktree.to_str().unwrap()).prints(".ssh");
    assert_eq!(m.sessions().len(), 0);
}

#[test]
fn rules_that_are_not_read_or_miss_their_mark_are_named_at_launch_and_by_check() {
    let m = Machine::new();
    m.policy("filesystem: {secret: [/src/main.txt]}\nprojects: {$UNSET/api: {}}");
    m.write("src/AGENT_SCOPE.yaml", "write: []\n");
    m.write("AGENT_POLICY.yaml", "version: 1\n");
    m.write("agent_policy.yaml", "version: 1\n");
    for mut command in [m.shim(["check"]), m.walled("true")] {
        let outcome = command.current_dir(m.path("src")).finish().succeeds();
        outcome
            .says("src/AGENT_SCOPE.yaml is not read")
            .says("agent_policy.yaml is not read")
            .says("`./src/main.txt`");
    }
    m.shim(["check"]).finish().says("$UNSET is not set");
}

#[test]
fn a_project_that_is_only_part_of_a_repository_is_named() {
    let m = Machine::new();
    m.policy(&format!("projects: {{{}: {{}}}}", m.path("src").display()));
    for mut command in [m.shim(["check"]), m.walled("true")] {
        command.finish().succeeds().says("never applies");
    }
    m.sh("git init -q src").succeeds();
    m.shim(["check"]).finish().succeeds().never_shows("never applies");
}

#[test]
fn explain_and_status_fit_a_screen_however_many_rules_there_are() {
    let m = Machine::new();
    let names: Vec<_> = (0..50).map(|number| format!("\"~/private-{number}\"")).collect();
    m.policy(&format!("filesystem: {{secret: [{}]}}\nlimits: {{time: 45m}}", names.join(", ")));
    let sandbox = format!(r#"{{"enabled": true, "filesystem": {{"denyRead": [{}]}}}}"#, names.join(", "));
    m.write("~/.claude/settings.json", format!(r#"{{"sandbox": {sandbox}}}"#));
    let overview =
        m.shim(["explain"]).finish().succeeds().prints("claude (exec)").prints("codex (supervise)");
    let overview = overview.prints("private-0").prints("45 more").prints("limits.time: 45m");
    for outcome in
        [overview, m.shim(["status"]).finish().succeeds().prints("more; `agent-shim explain --agent claude`")]
    {
        assert!(outcome.stdout.lines().count() <= 23, "{outcome}");
    }
    m.shim(["explain", "--agent", "run"]).finish().prints("private-49");
}
