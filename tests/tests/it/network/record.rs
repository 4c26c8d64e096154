//! What the program, the operator and the trail are told.

use agent_shim_tests::Run;
use agent_shim_tests::web::{ADDRESS, GREETING, Server};

use super::{allow, assert_has, hosts_in, walled};

#[test]
fn a_refusal_names_the_host_and_a_policy_line_that_does_allow_it() {
    walled(|m| {
        let port = Server::start("::").port;
        for (name, entry) in [("unlisted.test", "unlisted.test"), ("inward.test", "localhost")] {
            allow(m, &["inward.test"]);
            let (fetch, entry) = (format!("curl -sS http://{name}:{port}/"), format!("{entry}:{port}"));
            let refused = m.run(&fetch).prints(&format!("refused {name}:{port}"));
            let refused = refused.prints(&format!("`agent-shim allow host {entry}`"));
            refused.prints(&format!("`network: {{allow: [\"{entry}\"]}}` to {}", m.home.display()));
            allow(m, &["inward.test", &entry]);
            m.run(&fetch).prints(GREETING);
        }
    });
}

#[test]
fn hosts_reached_and_refused_are_on_record_once_and_summed_up() {
    walled(|m| {
        let port = Server::start(ADDRESS).port;
        let script = format!(
            "for _ in 1 2 3; do curl -s http://listed.test:{port}; curl -s https://unlisted.test; \
             reach tcp {ADDRESS}:{port}; done >/dev/null 2>&1; true"
        );
        let (outcome, report) = m.report(&mut m.walled(&script));
        let outcome = outcome.succeeds().says("2 hosts refused").says("allow host unlisted.test:443");
        outcome.says(&format!("{ADDRESS}:{port}: the program ignored the proxy"));
        assert_eq!(hosts_in(m, "host-denied"), ["unlisted.test:443".into(), format!("{ADDRESS}:{port}")]);
        assert_eq!(hosts_in(m, "host-reached"), [format!("listed.test:{port}")]);
        assert_eq!(report["denials"][0]["allow"], "unlisted.test:443");
        assert_eq!(m.sessions()[0]["hosts"], serde_json::json!([format!("listed.test:{port}")]));
        assert_eq!(m.sessions()[0]["holds"]["unlisted hosts"], "enforced");
    });
}

#[test]
fn explain_host_answers_ahead_of_time() {
    walled(|m| {
        let explain = |args: &str| m.shim(["explain"].into_iter().chain(args.split_whitespace())).finish();
        allow(m, &["listed.test:443", "inward.test", "10.1.0.0/16", "*.wild.test", "!a.wild.test"]);
        explain("").succeeds().prints("network: allowlist").prints("10.1.0.0/16");
        explain("host listed.test").succeeds().prints("AGENT_POLICY.yaml:2");
        explain("host listed.test:22").exits(2).prints("allow host listed.test:22");
        explain("host inward.test").exits(2).prints("its loopback address 127.0.0.1");
        explain("host a.wild.test").exits(2).prints("!a.wild.test");
        explain("host 10.1.2.3").succeeds();
        explain("host 10.2.2.3").exits(2);
        explain("host a/b").exits(1).says("is no host");
        m.policy("");
        explain("host unlisted.test")
            .exits(2)
            .prints("allowed for claude: network.mode is open")
            .prints("denied for codex");
        explain("--agent codex host unlisted.test").exits(2);
        explain("--agent codex host api.openai.com").succeeds();
        explain("--agent codex host api.anthropic.com").exits(2);
    });
}

#[test]
fn the_network_is_open_unless_the_policy_or_the_agent_closes_it() {
    walled(|m| {
        let fetch = format!("reach tcp {ADDRESS}:{}", Server::start(ADDRESS).port);
        let [claude, codex] = ["claude", "codex"].map(|name| m.fake_agent(name, &fetch));
        m.policy("");
        m.run(&fetch).succeeds();
        m.command(&claude).finish().succeeds();
        m.command(&codex).finish().fails().says("ignored the proxy");
        m.write("~/.claude/settings.json", r#"{"sandbox": {"enabled": true}}"#);
        m.command(&claude).finish().fails().says("Permission denied");
        m.policy("network: {mode: open}");
        m.command(&claude).finish().succeeds();
        m.command(&codex).finish().succeeds();
        m.write("AGENT_POLICY.yaml", "version: 1\nnetwork: {mode: allowlist}\n");
        m.run(&fetch).fails().says("ignored the proxy");
    });
}

#[test]
fn nothing_in_the_worktree_adds_a_host() {
    walled(|m| {
        let codex = "openai_base_url = 'https://one.test'\nmcp_servers.a.url = 'https://two.test'\n";
        let claude = r#"{"env": {"ANTHROPIC_BASE_URL": "https://one.test"},
                         "sandbox": {"network": {"allowedDomains": ["two.test"]}}}"#;
        let plans = || {
            ["codex", "claude"].map(|agent| m.shim(["explain", "--agent", agent]).finish().succeeds().stdout)
        };
        m.write("~/.codex/config.toml", format!("projects.{:?}.trust_level = 'trusted'", m.worktree));
        m.write(".codex/config.toml", codex);
        m.write(".claude/settings.json", claude);
        m.write(".mcp.json", r#"{"mcpServers": {"a": {"type": "http", "url": "https://one.test"}}}"#);
        for plan in plans() {
            assert!(!plan.contains("one.test") && !plan.contains("two.test"), "{plan}");
        }
        m.write("~/.codex/config.toml", codex);
        m.write("~/.claude/settings.json", claude);
        for plan in plans() {
            assert_has(&plan, "one.test");
            assert_has(&plan, "two.test");
        }
        m.write("AGENT_POLICY.yaml", "version: 1\nnetwork: {allow: [one.test]}\n");
        m.run("true").exits(1).says("would widen");
    });
}

#[test]
fn a_host_that_claudes_sandbox_denied_stays_denied() {
    walled(|m| {
        let explain = |host| m.shim(["explain", "--agent", "claude", "host", host]).finish();
        m.write(
            "~/.claude/settings.json",
            r#"{"sandbox": {"enabled": true, "network": {"allowedDomains": ["*.test"]}}}"#,
        );
        explain("unlisted.test").succeeds();
        m.write(".claude/settings.json", r#"{"sandbox": {"network": {"deniedDomains": ["unlisted.test"]}}}"#);
        explain("unlisted.test").exits(2);
        explain("listed.test").succeeds();
    });
}

#[test]
fn a_program_that_tries_its_own_lookup_is_on_record() {
    walled(|m| {
        allow(m, &[]);
        m.run("getent hosts nowhere.test").fails();
        let notices = m.events("notice");
        let names_it =
            |event: &&serde_json::Value| event["text"].as_str().unwrap().contains("getent was refused DNS");
        assert_eq!(notices.iter().filter(names_it).count(), 1, "{notices:?}");
    });
}
