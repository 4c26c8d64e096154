//! The real agents behind the network wall.

use agent_shim_tests::Run;
use agent_shim_tests::agents::Agent::{Claude, Codex};
use agent_shim_tests::agents::{Agent, BEST_AND_WORST, Desk, at_desk, at_desks};
use agent_shim_tests::model::{DONE, Step};
use agent_shim_tests::web::{ADDRESS, GREETING, Server, with_test_hosts};

use super::{assert_has, hosts_in};

/// A listed host, an unlisted one, and the listed one without the proxy.
fn three_fetches(agent: Agent, port: u16) -> [Step; 3] {
    [("", "listed"), ("", "unlisted"), ("--noproxy '*'", "listed")]
        .map(|(options, name)| agent.shell(&format!("curl -fsS {options} http://{name}.test:{port}/")))
}

fn greetings(d: &Desk) -> Vec<bool> {
    d.model.results().iter().map(|result| result.contains(GREETING)).collect()
}

#[test]
fn codex_with_no_flags_reaches_a_listed_host_and_nothing_else() {
    with_test_hosts(|| {
        at_desks(BEST_AND_WORST, |d| {
            let port = Server::start(ADDRESS).port;
            d.policy("network: {allow: [listed.test]}");
            d.model.script(three_fetches(Codex, port));
            let outcome = d.agent(Codex, &["exec", "go"]).finish().succeeds().prints(DONE);
            outcome.says("2 hosts refused").says(&format!("allow host unlisted.test:{port}"));
            assert_eq!(greetings(d), [true, false, false]);
            assert_eq!(
                hosts_in(d, "host-denied"),
                [format!("unlisted.test:{port}"), format!("{ADDRESS}:{port}")]
            );
            assert_has(&d.model.told(), "Only listed hosts");

            d.unshimmed_task(Codex, three_fetches(Codex, port)).finish().succeeds();
            assert_eq!(greetings(d), [true; 3]);
        });
    });
}

#[test]
fn codex_reaches_a_named_endpoint_and_its_commands_keep_the_proxy_whatever_they_inherit() {
    with_test_hosts(|| {
        at_desk(|d| {
            let port = Server::start(ADDRESS).port;
            d.policy("network: {allow: [listed.test]}");
            d.codex_config("shell_environment_policy.inherit = 'core'");
            d.write(Desk::CODEX_CONFIG, d.read(Desk::CODEX_CONFIG).replace("127.0.0.1", "inward.test"));
            let steps =
                [format!("curl -fsS http://listed.test:{port}/"), "curl -sS https://github.com".into()];
            d.task(Codex, steps.map(|line| Codex.shell(&line))).finish().succeeds().prints(DONE);
            assert_eq!(greetings(d), [true, false]);
            assert_has(&hosts_in(d, "host-reached").concat(), "inward.test");
            assert_eq!(hosts_in(d, "host-denied"), ["github.com:443"]);
        });
    });
}

#[test]
fn claude_keeps_the_network_rules_of_its_sandbox_and_the_proxy_of_its_settings() {
    with_test_hosts(|| {
        at_desk(|d| {
            let (port, theirs) = (Server::start(ADDRESS).port, Server::start("127.0.0.1"));
            let settings = serde_json::json!({
                "sandbox": {"enabled": true, "network": {"allowedDomains": ["listed.test"]}},
                "env": {"http_proxy": format!("http://127.0.0.1:{}", theirs.port), "NO_PROXY": "inward.test"},
            });
            d.write("~/.claude/settings.json", settings.to_string());
            let mut task = d.task(Claude, three_fetches(Claude, port));
            task.env("ANTHROPIC_BASE_URL", d.model.url().replace("127.0.0.1", "inward.test"));
            task.finish().succeeds().prints(DONE);
            assert_eq!(greetings(d), [true, false, false]);
            assert_has(&theirs.heard(), &format!("GET http://listed.test:{port}/"));
            assert_eq!(
                hosts_in(d, "host-denied"),
                [format!("unlisted.test:{port}"), format!("{ADDRESS}:{port}")]
            );
        });
    });
}
