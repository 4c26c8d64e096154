//! `agent-shim allow --from`.

use agent_shim_tests::web::{ADDRESS, Server, with_test_hosts};
use agent_shim_tests::{Machine, Mode, Outcome, Run};
use serde_json::{Value, json};

use super::{GRANTS, allow};

/// A session of Claude's in which the hook is asked about each call, and `script` then runs.
fn session(m: &Machine, calls: &[(&str, &str)], script: &str) -> Outcome {
    let ask = |(tool, path): &(&str, &str)| {
        json!({"cwd": m.worktree, "tool_name": tool, "tool_input": {"file_path": m.path(path)}}).to_string()
            + "\n"
    };
    let script = format!(r#"while read -r call; do printf %s "$call" | agent-shim gate; done; {script}"#);
    m.launch(Mode::Exec, &script).feed(calls.iter().map(ask).collect::<String>())
}

fn offers(m: &Machine, session: &str) -> Vec<(Value, Value)> {
    let items = allow(m, &format!("--from {session} --json")).succeeds().json_lines();
    items
        .iter()
        .filter(|it| !it["number"].is_null())
        .map(|it| (it["number"].clone(), it["remedy"].clone()))
        .collect()
}

#[test]
fn what_the_operator_picks_is_granted_to_the_sessions_project_and_nothing_else_is() {
    with_test_hosts(|| {
        let (m, port) = (Machine::new(), Server::start(ADDRESS).port);
        m.policy("network: {mode: allowlist}");
        let out = m.mkdir("~/out");
        let fetch = |host| format!("curl -sf http://{host}:{port}/");
        let writes = [("Write", "~/out/new/a"), ("Write", "~/out/b")];
        session(&m, &writes, &format!("{}; {}", fetch("listed.test"), fetch("unlisted.test"))).fails();
        let unlisted = (json!(4), json!(format!("agent-shim allow host unlisted.test:{port}")));
        let all = [
            (json!(1), json!(format!("agent-shim allow write {}", out.display()))),
            (json!(3), json!(format!("agent-shim allow host listed.test:{port}"))),
            unlisted.clone(),
        ];
        assert_eq!(offers(&m, "last"), all);
        allow(&m, "--from last").succeeds().says("--pick");
        allow(&m, "--from last --pick 1,9").exits(1).says("9 is not on offer");
        assert!(!m.exists(GRANTS));

        m.shim(["allow", "--from", "last", "--pick", "1,3"]).current_dir("/").finish().succeeds();
        assert_eq!(offers(&m, "last"), [unlisted]);
        m.run(&format!("touch ~/out/b && {}", fetch("listed.test"))).succeeds();
        m.run(&fetch("unlisted.test")).fails();
    });
}

#[test]
fn on_a_terminal_each_offer_needs_a_yes() {
    let m = Machine::new();
    m.mkdir("~/one");
    m.mkdir("~/two");
    session(&m, &[("Write", "~/one/a"), ("Write", "~/two/a")], "true").succeeds();
    let mut terminal = m.terminal(&mut m.shim(["allow", "--from", "last"]));
    for answer in ["\n", "y\n"] {
        terminal.expect("[y/N]");
        terminal.send(answer);
    }
    assert!(terminal.wait().success());
    allow(&m, "list").prints("/two").never_shows("/one");
}

#[test]
fn no_secret_or_governing_file_is_offered() {
    let m = Machine::new();
    m.write("AGENT_SCOPE.yaml", "write: [src/]\n");
    for file in [".env", "~/.ssh/id", "~/.bashrc", "~/.config/systemd/user/a", "~/other/.git/config"] {
        m.write(file, "");
    }
    let program = m.root.join("bin/ls");
    let calls = [
        ("Read", ".env"),
        ("Read", "~/.ssh/id"),
        ("Write", ".env"),
        ("Write", ".mcp.json"),
        ("Write", ".git/hooks/pre-push"),
        ("Write", "README.md"),
        ("Write", Machine::POLICY),
        ("Write", "~/.claude/settings.json"),
        ("Write", "~/.bashrc"),
        ("Write", "~/.config/systemd/user/b"),
        ("Write", "~/other/.git/config"),
        ("Write", "~/other/new"),
        ("Write", "~/new"),
        ("Write", "/etc/profile.d/new.sh"),
        ("Write", program.to_str().unwrap()),
    ];
    session(&m, &calls, "true").succeeds();
    assert_eq!(allow(&m, "--from last --json").json_lines().len(), calls.len());
    assert_eq!(offers(&m, "last"), []);
    allow(&m, "--from last").prints(&format!("agent-shim allow read {}", m.path(".env").display()));
    allow(&m, "--from last --pick 1").exits(1).says("not on offer");
    assert!(!m.exists(GRANTS));
}

#[test]
fn the_command_in_a_refusal_of_a_path_can_be_pasted_and_lifts_it() {
    let m = Machine::new();
    m.write(".env.$(touch ran) x", "");
    for call in [("Read", ".env.$(touch ran) x"), ("Write", ".vscode/tasks.json")] {
        let refusal = session(&m, &[call], "true").says("agent-shim allow").stderr;
        m.sh(refusal.rsplit('`').nth(1).unwrap()).succeeds();
        session(&m, &[call], "true").succeeds().never_shows("agent-shim allow");
    }
    assert!(!m.exists("ran"));
}

#[test]
fn no_folder_is_offered_that_leads_to_code_outside_the_wall() {
    let m = Machine::new();
    for file in
        ["~/code/other/.git/config", "~/code/other/src/a", "~/site/app/.envrc", "~/go/a", "~/data/a/b"]
    {
        m.write(file, "");
    }
    m.sh("mkdir -m 1777 ~/temp; mkdir ~/bin; git init -q --bare ~/remotes/r.git").succeeds();
    m.symlink(m.write("~/dotfiles/zshrc", ""), "~/.zshrc");
    let paths = [
        "~/data/new",
        "~/code/new",
        "~/code/other/src/a",
        "~/site/new",
        "~/remotes/new",
        "~/remotes/r.git/hooks/new",
        "~/go/new",
        "~/bin/ls",
        "~/temp/new",
        "~/dotfiles/zshrc",
    ];
    session(&m, &paths.map(|path| ("Write", path)), "true").succeeds();
    assert_eq!(allow(&m, "--from last --json").json_lines().len(), paths.len());
    let harmless = format!("agent-shim allow write {}", m.path("~/data").display());
    assert_eq!(offers(&m, "last"), [(json!(1), json!(harmless))]);
}

#[test]
fn a_refusal_by_a_rule_of_that_agent_alone_names_the_rule() {
    let m = Machine::new();
    m.policy("agents: {claude: {filesystem: {protected: [notes]}}}");
    session(&m, &[("Write", "notes")], "true").succeeds();
    allow(&m, "--from last").prints(r#"filesystem.protected: "notes""#);
}
