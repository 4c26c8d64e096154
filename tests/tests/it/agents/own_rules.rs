//! How the agents' own settings become rules, and where they refuse a launch.

use agent_shim_tests::{Host, Machine, Outcome, Run, offline_after, on_each, wait_until};
use serde_json::json;

use super::assert_has;

const USER: &str = "~/.claude/settings.json";
const PROJECT: &str = ".claude/settings.json";
const CODEX: &str = "~/.codex/config.toml";

fn explain(m: &Machine, agent: &str, question: &str) -> Outcome {
    m.shim(["explain", "--agent", agent]).args(question.split_whitespace()).finish()
}

fn start(m: &Machine, agent: &str, script: &str) -> Outcome {
    m.command(m.fake_agent(agent, script)).finish()
}

fn sandboxed(mut sandbox: serde_json::Value) -> String {
    sandbox["enabled"] = true.into();
    json!({"sandbox": sandbox}).to_string()
}

#[test]
fn explain_and_status_give_each_rule_its_file_and_line() {
    let m = Machine::new();
    m.write(USER, b"{\"note\": \"~/clients caf\xe9\",\n\"sandbox\": {\"enabled\": true,\n\"filesystem\": {\"denyRead\": [\n\"~/clients\"]},\n\"credentials\": {\"envVars\": [{\"name\": \"HOOK\", \"mode\": \"mask\"}]}}}");
    m.write(CODEX, "default_permissions = 'p' # ~/notes\nshell_environment_policy.exclude = ['fo*']\n[permissions.p]\nextends = ':workspace'\n[permissions.p.filesystem]\n'~/notes' = 'deny'\n");
    explain(&m, "claude", "read ~/clients/a").exits(2).prints("denyRead").prints("settings.json:4");
    explain(&m, "codex", "read ~/notes/a").exits(2).prints("config.toml:6");
    explain(&m, "run", "read ~/clients/a").succeeds();
    explain(&m, "claude", "").prints("taken over").prints("secret: sandbox.filesystem.denyRead");
    m.shim(["status"]).finish().succeeds().prints("settings.json:4").prints("config.toml:6");

    explain(&m, "claude", "env HOOK").exits(2).prints("settings.json:5");
    explain(&m, "codex", "env FOO").exits(2).prints("from its commands").prints("config.toml:2");
    explain(&m, "codex", "env HOOK").succeeds();
    explain(&m, "run", "env NPM_TOKEN").exits(2).prints("agent-shim allow env NPM_TOKEN");
    explain(&m, "run", "env A=hunter2").exits(1).never_shows("hunter2");
}

#[test]
fn status_tells_what_runs_what_was_done_and_what_waits() {
    let m = Machine::new();
    let status = || m.shim(["status"]).finish().succeeds();
    status().prints("running: none").prints("last session: none").prints("ack`: none");
    let run = m.walled("touch .envrc; until [ -e ~/finish ]; do sleep 0.05; done").start();
    wait_until("the session", || m.exists(".envrc"));
    status().prints(&format!("running:\n  {}", m.sessions()[0]["id"].as_str().unwrap()));
    m.write("~/finish", "");
    run.finish().exits(2);
    status()
        .prints("running: none")
        .prints("violations")
        .prints("1 path")
        .prints(".envrc: filesystem.protected");
    m.shim(["ack"]).finish().succeeds();
    status().prints("ack`: none");
}

#[test]
fn grants_come_only_from_the_operator_and_lift_nothing_of_the_policys() {
    let m = Machine::new();
    m.sh("mkdir -p ~/.ssh ~/cache ~/clients/a ~/work/private; echo key > ~/.ssh/id").succeeds();
    m.policy("filesystem: {secret: [~/work/private]}");
    let wide =
        json!({"allowWrite": ["~/.ssh", "~/work", "~"], "allowRead": ["~/.ssh"], "denyRead": ["~/clients"]});
    m.write(USER, sandboxed(json!({"filesystem": wide})));
    let project = json!({"allowWrite": ["~/cache"], "allowRead": ["~/clients/a"]});
    m.write(PROJECT, json!({"sandbox": {"enabled": false, "filesystem": project}}).to_string());
    m.write("~/clients/a/list", "names");
    let script =
        "cd; cat .ssh/id clients/a/list; for d in .ssh cache work work/private .; do touch $d/new; done";
    start(&m, "claude", script).never_shows("key").never_shows("names").says("holds your home folder");
    assert_eq!(m.sh("cd; find . -name new").stdout, "./work/new\n");
    m.sh(script).succeeds().prints("key").prints("names");
}

#[test]
fn no_grant_lifts_a_denial_and_no_denial_cuts_the_agent_off() {
    let m = Machine::new();
    m.policy("network: {allow: [localhost]}\nfilesystem: {secret: ['!~/clients']}");
    let sandbox = json!({
        "enabled": true,
        "filesystem": {"denyRead": ["~/clients", "~/.claude"]},
        "credentials": {"envVars": [{"name": "ANTHROPIC_API_KEY", "mode": "deny"}]},
        "network": {"deniedDomains": ["localhost"]},
    });
    m.write(
        USER,
        json!({"sandbox": sandbox, "env": {"ANTHROPIC_BASE_URL": "http://localhost:4711"}}).to_string(),
    );
    for question in ["read ~/clients", "host localhost:4712"] {
        explain(&m, "claude", question).exits(2).prints("settings.json:1");
    }
    explain(&m, "claude", "env ANTHROPIC_API_KEY").prints("the agent gets it");
    for question in ["host localhost:4711", "write ~/.claude/plans/new.md"] {
        explain(&m, "claude", question).succeeds();
    }
}

#[test]
fn a_linked_worktree_has_the_main_ones_local_settings_and_a_pipe_is_read_too() {
    let m = Machine::new();
    let (settings, script) =
        (sandboxed(json!({"filesystem": {"denyRead": ["~/clients"]}})), "cat ~/clients/list");
    m.write("~/clients/list", "names");
    m.write(".claude/settings.local.json", &settings);
    m.sh("git worktree add -q ~/linked").succeeds();
    let mut claude = m.command(m.fake_agent("claude", script));
    claude.current_dir(m.path("~/linked")).finish().fails();
    claude.args(["--setting-sources", "user"]).finish().prints("names");
    claude.args(["--settings", "/dev/stdin"]).feed(settings).fails().says("No such file");
}

#[test]
fn a_given_files_rules_keep_their_folder() {
    let m = Machine::new();
    m.write("~/team/given.json", r#"{"permissions": {"deny": ["Read(/keys/**)", "Edit(//etc)"]}}"#);
    let mut claude = m.command(m.fake_agent("claude", r#"cat "$2""#));
    let moved = format!(r#"["Read(/{}/keys/**)","Edit(//etc)"]"#, m.path("~/team").display());
    claude.args(["--settings", "../team/given.json"]).finish().prints(&moved);
}

#[test]
fn a_main_file_that_only_javascript_can_read_raises_no_alarm() {
    let m = Machine::new();
    m.policy("agents: {claude: {run: supervise}}");
    m.write("~/.claude.json", b"{\"history\": \"caf\xe9 \\ud83d\", \"starts\": 1}");
    start(&m, "claude", "exec sed -i 's/: 1/: 2/' ~/.claude/.claude.json").succeeds();
    start(&m, "claude", r#"exec sed -i 's/"starts": 2/"mcpServers": {"a": {}}/' ~/.claude/.claude.json"#)
        .exits(2);
}

#[test]
fn a_restriction_that_cannot_be_honoured_refuses_the_launch_by_name() {
    let m = Machine::new();
    let variable = json!({"env": {"HOOK": "hunter2"}, "sandbox": {"enabled": true, "credentials": {"envVars": [{"name": "HOOK"}]}}});
    for (agent, file, content, name) in [
        ("claude", USER, sandboxed(json!({"network": {"httpProxyPort": 8080}})), "httpProxyPort"),
        ("claude", USER, sandboxed(json!({"filesystem": {"denyExec": []}})), "denyExec"),
        ("claude", USER, sandboxed(json!({"network": {"deniedDomains": ["a*b.test"]}})), "a*b.test"),
        ("claude", USER, variable.to_string(), "envVars"),
        ("claude", PROJECT, r#"{"sandbox": {"enabled": true},}"#.into(), "trailing comma"),
        (
            "claude",
            "~/.claude/remote-settings.json",
            r#"{"disableAllHooks": true}"#.into(),
            "disableAllHooks",
        ),
        (
            "codex",
            CODEX,
            "default_permissions = 'p'\npermissions.p.filesystem.':minimal' = 'read'".into(),
            ":root",
        ),
        ("codex", CODEX, "permissions.agent-shim.extends = ':workspace'".into(), "permissions.agent-shim"),
    ] {
        let path = m.write(file, content);
        start(&m, agent, "true").exits(1).says(name).says(path.to_str().unwrap()).never_shows("hunter2");
        m.shim(["status"]).finish().succeeds().prints(name);
        std::fs::remove_file(path).unwrap();
        start(&m, agent, "true").succeeds();
    }
    m.write(USER, sandboxed(json!({"network": {"deniedDomains": ["a.test"]}})));
    m.policy("network: {mode: open}");
    start(&m, "claude", "true").exits(1).says("deniedDomains").says("mode: allowlist");

    m.write(CODEX, format!("projects.{:?}.trust_level = 'trusted'", m.worktree));
    m.write(".codex/rules/team.rules", "prefix_rule(pattern = ['shred'], decision = 'forbidden')");
    start(&m, "codex", "true").succeeds();
    m.policy("agents: {codex: {trust: untrusted}}");
    start(&m, "codex", "true").exits(1).says(".codex/rules");
}

#[test]
fn without_seals_a_rule_holds_outside_the_worktree_and_refuses_the_launch_inside_it() {
    on_each([Host::USER.without_namespaces()], |m| {
        m.write("~/clients/list", "names");
        m.write(USER, sandboxed(json!({"filesystem": {"denyRead": ["~/clients", "~/project/absent"]}})));
        start(m, "claude", "cat ~/clients/list").says("Permission denied");
        for list in ["denyRead", "denyWrite"] {
            m.write(USER, sandboxed(json!({"filesystem": {list: ["~/project/src"]}})));
            start(m, "claude", "true").exits(1).says(list).says("needs seals");
        }
        m.write(USER, sandboxed(json!({"filesystem": {"denyWrite": ["~/project/absent"]}})));
        start(m, "claude", "true").exits(1).says("needs seals");
    });
}

#[test]
fn a_guests_restrictions_bind_the_session_and_none_is_added_later() {
    let m = Machine::new();
    m.write("~/clients/list", "names");
    m.write(USER, sandboxed(json!({"filesystem": {"denyRead": ["~/clients"]}})));
    m.fake_agent("claude", "echo started; cat ~/clients/list");
    m.run("cat ~/clients/list").prints("names");
    m.policy("agents: {run: {may_start: [claude]}}");
    m.run("claude").prints("started").never_shows("names");
    let more = sandboxed(json!({"filesystem": {"denyRead": ["~/notes"]}}));
    m.run(&format!("claude --settings '{more}'")).exits(1).says("~/notes");
}

#[test]
fn managed_settings_hold_or_are_named_at_launch_and_by_doctor() {
    offline_after(Some(super::OWN_ETC), || {
        let m = Machine::new();
        let (claude, requirements) =
            ("/etc/claude-code/managed-settings.d/team.json", "/etc/codex/requirements.toml");
        for (agent, file, content, name) in [
            ("claude", claude, r#"{"sandbox": {"enabled": true}}"#, "sandbox.enabled"),
            ("claude", claude, r#"{"allowManagedHooksOnly": true}"#, "allowManagedHooksOnly"),
            ("claude", claude, r#"{"strictPluginOnlyCustomization": ["hooks"]}"#, "strictPluginOnly"),
            ("codex", requirements, "allowed_sandbox_modes = ['read-only']", "allowed_sandbox_modes"),
            ("codex", requirements, "allow_managed_hooks_only = true", "allow_managed_hooks_only"),
            ("codex", requirements, "permissions.filesystem.deny_read = ['/a']", "deny_read"),
            ("codex", "/etc/codex/managed_config.toml", "sandbox_mode = 'workspace-write'", "sandbox_mode"),
        ] {
            m.write(file, content);
            start(&m, agent, "true").exits(1).says(name).says(&format!("{file}:1"));
            if name.starts_with("allow") {
                let report = m.shim(["doctor"]).finish().exits(1).stdout;
                assert_has(report.lines().find(|line| line.contains(name)).expect(&report), "PROBLEM");
            }
            std::fs::remove_file(file).unwrap();
        }
        m.write(requirements, "allowed_sandbox_modes = ['read-only', 'danger-full-access']");
        start(&m, "codex", "true").succeeds();

        let network = json!({"allowManagedDomainsOnly": true, "allowedDomains": ["theirs.test"]});
        m.write(
            claude,
            json!({"sandbox": {"network": network, "filesystem": {"denyRead": ["~/a"]}}}).to_string(),
        );
        m.write(USER, sandboxed(json!({"network": {"allowedDomains": ["mine.test"]}})));
        explain(&m, "claude", "").prints("theirs.test").never_shows("mine.test");
        explain(&m, "claude", "read ~/a").exits(2).prints("team.json:1");
    });
}

#[test]
fn allow_says_so_where_an_agents_own_rule_outranks_it() {
    let m = Machine::new();
    m.sh("mkdir ~/notes ~/.aws").succeeds();
    m.write(CODEX, "default_permissions = 'p'\n[permissions.p]\nextends = ':workspace'\nfilesystem = {'~/notes' = 'deny', '~/.aws' = 'deny'}");
    m.sh("agent-shim allow read ~/notes").exits(1).says("cannot be granted").says("config.toml:4");
    m.sh("agent-shim allow read ~/.aws").succeeds().prints("granted").says("codex is still denied");
    m.sh("agent-shim allow list").prints(".aws").never_shows("notes");
}

#[test]
fn explain_knows_where_git_may_only_commit_and_outlives_any_line() {
    let m = Machine::new();
    m.write(CODEX, "sandbox_mode = 'workspace-write'");
    explain(&m, "codex", "command git stash").exits(2).prints("allows only commits");
    explain(&m, "codex", "command git commit -a").succeeds();
    explain(&m, "run", "command git stash").succeeds();
    let deep = explain(&m, "run", &format!("command {}", "$( ".repeat(40_000)));
    assert!(matches!(deep.status.code(), Some(0 | 2)), "{:?}", deep.status);
}

#[test]
fn a_read_only_codex_starts_in_tmp() {
    let m = Machine::new();
    let mut codex =
        m.command(m.fake_agent("codex", "echo started; echo x > $TMPDIR/own; touch /tmp/$$.made"));
    codex.args(["exec", "-s", "read-only"]).current_dir("/tmp").env_remove("TMPDIR");
    codex.finish().exits(1).prints("started").says("touch:").never_shows("own");
}
