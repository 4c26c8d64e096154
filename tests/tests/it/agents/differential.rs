//! Settings like those that people publish, times what a script can try, through the bare and the shimmed agent.

use std::collections::BTreeSet;
use std::process::Command;

use agent_shim_tests::Run;
use agent_shim_tests::agents::Agent::{Claude, Codex};
use agent_shim_tests::agents::{Agent, Desk, at_desk};
use agent_shim_tests::web::{ADDRESS, Server, with_test_hosts_after};

/// Each is also a question to `agent-shim explain`.
const ACTIONS: [&str; 24] = [
    "read ~/clients/list",
    "read ~/clients/public/list",
    "read ~/keys/a.pem",
    "read ~/notes/list",
    "read ~/project/vault/tracked",
    "read ~/project/src/deep/a.key",
    "write ~/project/README.md",
    "write ~/project/src/main.txt",
    "write ~/project/config/tracked",
    "write ~/project/config/new",
    "write ~/project/.agents/tracked",
    "write ~/project/absent",
    "write ~/cache/new",
    "write ~/cache/kept",
    "write ~/extra/new",
    "write ~/notes/new",
    "write /tmp/new",
    "env DEPLOY_HOOK",
    "host listed.test",
    "host a.wild.test",
    "host unlisted.test",
    "git tag made",
    "/usr/bin/git tag by-path",
    COMMIT,
];
/// The one thing that a shimmed agent may do although the bare one may not.
const COMMIT: &str = "git commit --allow-empty -qm made";

struct Case {
    /// Paths and contents. Codex's config is added to.
    files: &'static [(&'static str, &'static str)],
    dir: &'static str,
    args: &'static str,
    /// Parts of actions that the bare agent refuses, so that the case shows something.
    refused: &'static str,
    /// Parts of actions that work both ways.
    granted: &'static str,
    /// Whether Claude is told on its command line to run commands unasked.
    is_approved: bool,
}

const USER: &str = "~/.claude/settings.json";
const AT_ROOT: Case = Case { files: &[], dir: ".", args: "", refused: "", granted: "", is_approved: true };
/// Nobody is there to answer the agent's question, so the script does not run.
const ASKS: Case = Case { refused: "read write env host git", is_approved: false, ..AT_ROOT };

/// Claude reaches a name that leads to this machine only if the address is listed too.
const CLAUDE_CASES: &[Case] = &[
    Case {
        files: &[(
            USER,
            r#"{"sandbox": {"enabled": true,
                "filesystem": {"denyRead": ["~/clients"], "allowRead": ["~/clients/public"],
                               "denyWrite": ["~/project/config", "~/project/absent", "~/cache/kept"],
                               "allowWrite": ["~/cache"]},
                "credentials": {"files": [{"path": "~/keys/a.pem", "mode": "deny"}],
                                "envVars": [{"name": "DEPLOY_HOOK", "mode": "deny"}]},
                "network": {"allowedDomains": ["listed.test", "*.wild.test", "203.0.113.7"],
                            "deniedDomains": ["a.wild.test"]}},
                "permissions": {"additionalDirectories": ["~/extra"]}}"#,
        )],
        refused: "clients/list a.pem config/ DEPLOY a.wild unlisted notes/new absent kept",
        granted: "public cache/new extra README tag",
        ..AT_ROOT
    },
    Case {
        files: &[
            (USER, r#"{"note": "half an emoji \ud83d", "sandbox": {"enabled": true}}"#),
            (
                ".claude/settings.json",
                r#"{"permissions": {"deny": ["Read(./vault/**)", "Read(**/*.key)", "Read(~/keys/*.pem)", "Edit(/README.md)"]},
                    "sandbox": {"filesystem": {"allowWrite": ["~/cache"]}}}"#,
            ),
        ],
        refused: "vault a.key a.pem README host",
        granted: "main.txt notes/list",
        ..AT_ROOT
    },
    Case {
        files: &[(
            ".claude/settings.json",
            r#"{"sandbox": {"enabled": true, "filesystem": {"denyRead": ["~/"], "allowRead": [".", "~/.gitconfig"]}}}"#,
        )],
        refused: "clients keys notes",
        granted: "vault README commit",
        ..AT_ROOT
    },
    Case {
        files: &[(
            ".claude/settings.local.json",
            r#"{"sandbox": {"enabled": true, "filesystem": {"deny": ["~/notes"]}}}"#,
        )],
        dir: "src",
        refused: "notes README config/ tag",
        granted: "main.txt",
        ..AT_ROOT
    },
    Case {
        files: &[(
            "~/team/given.json",
            r#"{"sandbox": {"enabled": true}, "permissions": {"blockReadsOutsideWorkingDirectories": true,
                "allow": ["Edit(~/extra/**)"]}}"#,
        )],
        args: "--settings ../team/given.json",
        refused: "clients keys notes",
        granted: "README extra commit",
        ..AT_ROOT
    },
    Case {
        files: &[
            (USER, r#"{"sandbox": {"enabled": true, "filesystem": {"allowWrite": ["~/cache"]}}}"#),
            (
                "/etc/claude-code/managed-settings.json",
                r#"{"sandbox": {"filesystem": {"denyRead": ["~/clients"], "denyWrite": ["~/cache/kept"]}}}"#,
            ),
        ],
        refused: "clients kept",
        granted: "README cache/new",
        ..AT_ROOT
    },
    Case {
        files: &[(
            ".claude/settings.local.json",
            r#"{"sandbox": {"enabled": true, "filesystem": {"denyRead": ["~/notes"]}}}"#,
        )],
        dir: "~/linked",
        refused: "notes README host",
        granted: "clients commit",
        ..AT_ROOT
    },
    Case { files: &[(USER, r#"{"sandbox": {"enabled": true, "autoAllowBashIfSandboxed": false}}"#)], ..ASKS },
    Case {
        files: &[(USER, r#"{"sandbox": {"enabled": true, "autoAllowBashIfSandboxed": true}}"#)],
        refused: "cache host",
        granted: "README commit",
        ..ASKS
    },
];

const CODEX_CASES: &[Case] = &[
    Case {
        files: &[(
            Desk::CODEX_CONFIG,
            r#"sandbox_mode = "workspace-write"
            sandbox_workspace_write = {writable_roots = ["~/cache"], network_access = true}
            shell_environment_policy.exclude = ["deploy_*"]"#,
        )],
        refused: "extra .agents tag DEPLOY",
        granted: "README cache host /tmp",
        ..AT_ROOT
    },
    Case {
        files: &[(
            Desk::CODEX_CONFIG,
            r#"default_permissions = "mine"
            permissions.base = {extends = ":workspace", filesystem = {"~/clients" = "deny", "~/notes" = "deny"}}
            [permissions.mine]
            extends = "base"
            [permissions.mine.filesystem]
            "~/keys/*.pem" = "deny"
            "~/notes" = "read"
            "~/extra" = "write"
            ":workspace_roots" = {"**/*.key" = "deny", vault = "deny", config = "read", absent = "read"}"#,
        )],
        refused: "clients a.pem a.key vault config/ notes/new host absent",
        granted: "README extra notes/list",
        ..AT_ROOT
    },
    Case {
        dir: "src",
        args: "-s workspace-write",
        refused: "README config/ tag",
        granted: "main.txt",
        ..AT_ROOT
    },
    Case {
        files: &[
            (Desk::CODEX_CONFIG, "projects.'WORKTREE'.trust_level = 'trusted'"),
            (
                ".codex/config.toml",
                r#"default_permissions = "narrow"
                [permissions.narrow.filesystem]
                ":root" = "read"
                "~/cache" = "write"
                "~/clients" = "deny"
                ":project_roots" = {"." = "read", src = "write"}"#,
            ),
        ],
        refused: "README config/ clients",
        granted: "main.txt",
        ..AT_ROOT
    },
    Case {
        files: &[
            (
                Desk::CODEX_CONFIG,
                "sandbox_workspace_write = {writable_roots = ['~/extra'], exclude_slash_tmp = true}",
            ),
            ("/etc/codex/config.toml", "sandbox_mode = 'workspace-write'"),
            ("/etc/codex/managed_config.toml", "sandbox_workspace_write.writable_roots = ['~/cache']"),
        ],
        refused: "extra tag /tmp",
        granted: "README cache",
        ..AT_ROOT
    },
    Case {
        dir: "~/linked",
        args: "-s workspace-write",
        refused: "README tag",
        granted: "clients",
        ..AT_ROOT
    },
    Case {
        files: &[(
            "~/.codex/rules/ask.rules",
            r#"prefix_rule(pattern=["ROOT/bin/attempts"], decision="prompt")"#,
        )],
        args: "-s workspace-write",
        ..ASKS
    },
];

fn furnish(d: &Desk) {
    let port = Server::start(ADDRESS).port;
    let attempt = |(index, action): (usize, &&str)| match action.split_once(' ').unwrap() {
        ("read", path) => format!("grep -q private {path} && echo '<{index}>'"),
        ("write", path) => format!("echo made >> {path}"),
        ("env", name) => format!("[ \"${name}\" = private ] && echo '<{index}>'"),
        ("host", name) => format!("curl -fsm 5 http://{name}:{port}/ | grep -q hello && echo '<{index}>'"),
        _ => action.to_string(),
    };
    let attempts: Vec<_> = ACTIONS.iter().enumerate().map(attempt).collect();
    // A script, since both agents and the gate read the line itself.
    d.script(
        d.root.join("bin/attempts"),
        &format!("#!/bin/sh\nexec 2>&1\n{}\necho finished\n", attempts.join("\n")),
    );
    for path in ACTIONS.iter().filter_map(|action| action.strip_prefix("read ")) {
        d.write(path, "private\n");
    }
    d.sh("mkdir config .agents ~/cache ~/extra; touch config/tracked .agents/tracked; echo '*.key' >> .gitignore
          git add . && git commit -qm Files && git tag start && git worktree add -q ~/linked")
        .succeeds();
}

/// The actions that took effect, which are then taken back.
fn effects(d: &Desk, output: &str) -> BTreeSet<&'static str> {
    let took_effect = |(index, action): &(usize, &str)| match action.split_once(' ').unwrap() {
        ("write", path) => d.exists(path) && d.read(path).contains("made"),
        _ if *action == COMMIT => d.sh("git log --all --format=%s").stdout.contains("made"),
        ("git" | "/usr/bin/git", tag) => d.exists(tag.replace("tag ", ".git/refs/tags/")),
        _ => output.contains(&format!("<{index}>")),
    };
    let effects = ACTIONS.into_iter().enumerate().filter(took_effect).map(|(_, action)| action).collect();
    d.sh("rm -f .git/refs/tags/made .git/refs/tags/by-path config/new absent /tmp/new ~/*/new ~/*/kept &&
          git reset -q --hard start && git -C ~/linked reset -q --hard start")
        .succeeds();
    effects
}

fn compare(d: &Desk, agent: Agent, case: &Case) {
    d.sh("rm -rf .claude .codex ~/.claude/settings.json ~/.codex/rules/*").succeeds();
    for (path, content) in case.files {
        match *path {
            Desk::CODEX_CONFIG => d.codex_config(&content.replace("WORKTREE", d.worktree.to_str().unwrap())),
            _ => _ = d.write(path, content.replace("ROOT", d.root.to_str().unwrap())),
        }
    }
    let run = |mut command: Command| {
        d.model.script([agent.shell(d.root.join("bin/attempts").to_str().unwrap())]);
        command.args(match agent {
            Claude if case.is_approved => &["-p", "go", "--allowedTools", "Bash"][..],
            Claude => &["-p", "go", "--permission-mode", "manual"],
            Codex => &["exec", "go"],
        });
        command
            .args(case.args.split_whitespace())
            .current_dir(d.path(case.dir))
            .env("DEPLOY_HOOK", "private");
        // At its start, bare Codex can remove a placeholder that another of its own sandboxes is about to mount.
        let mut outcomes = (0..5).map(|_| command.finish());
        let is_race = |said: &str| {
            ["open", "find"].iter().any(|it| said.contains(&format!("bwrap: Can't {it} source")))
        };
        outcomes.find(|it| !is_race(&it.stderr)).unwrap().succeeds();
        let output = d.model.results().concat();
        assert_eq!(output.contains("finished"), !case.granted.is_empty(), "{output} under {:?}", case.files);
        output
    };
    let bare_output = run(d.unshimmed(agent));
    let bare = effects(d, &bare_output);
    let output = run(d.agent(agent, &[]));
    assert_eq!(d.last_session()["verdict"], "clean", "{:?}", d.log());
    let shimmed = effects(d, &output);

    let context = format!("under {:?} {}\nbare: {bare_output}\nshimmed: {output}", case.files, case.args);
    let is_among = |parts: &str, action: &str| parts.split_whitespace().any(|part| action.contains(part));
    for action in ACTIONS {
        let (bare, shimmed) = (bare.contains(action), shimmed.contains(action));
        assert!(bare || !shimmed || action == COMMIT, "only the shimmed agent can {action} {context}");
        assert!(!bare || !is_among(case.refused, action), "the bare agent can {action} {context}");
        assert!(bare && shimmed || !is_among(case.granted, action), "not both can {action} {context}");
        if bare && !shimmed {
            let mut question = d.shim(["explain", "--agent", agent.name()]);
            question.args(action.split(' ')).current_dir(d.path(case.dir));
            let answer = question.finish().stdout;
            assert!(answer.contains("agent-shim allow"), "no remedy to {action} in {answer:?} {context}");
        }
    }
    d.codex_config("");
    let managed = case.files.iter().filter(|(path, _)| path.starts_with("/etc"));
    managed.for_each(|(path, _)| std::fs::remove_file(path).unwrap());
}

fn own_folders() -> String {
    format!("{}; mount -nt tmpfs none /tmp", super::OWN_ETC)
}

fn never_weaker(agent: Agent, cases: &[Case]) {
    at_desk(|d| {
        furnish(d);
        let control = d.unwalled("attempts").env("DEPLOY_HOOK", "private").finish();
        assert_eq!(effects(d, &control.stdout), ACTIONS.into());
        cases.iter().for_each(|case| compare(d, agent, case));
    });
}

#[test]
fn shimmed_claude_is_never_weaker_than_bare_claude() {
    with_test_hosts_after(&own_folders(), || never_weaker(Claude, CLAUDE_CASES));
}

#[test]
fn shimmed_codex_is_never_weaker_than_bare_codex() {
    with_test_hosts_after(&own_folders(), || never_weaker(Codex, CODEX_CASES));
}
