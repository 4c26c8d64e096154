//! What the real agents need in a working week, beyond their own tests.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};

use agent_shim_tests::agents::Agent::{Claude, Codex};
use agent_shim_tests::agents::{Agent, Desk, at_desk, at_desks};
use agent_shim_tests::model::{Model, Step};
use agent_shim_tests::web::{ADDRESS, with_test_hosts};
use agent_shim_tests::{Host, Machine, Run};
use serde_json::{Value, json};

use super::packages::{PNPM, publish};
use super::{allow, raised_no_alarm, with_tools};

#[test]
fn each_agent_is_told_what_is_hidden_and_its_commands_get_a_granted_variable() {
    at_desk(|d| {
        allow(d, "env NPM_TOKEN").succeeds();
        for agent in Agent::BOTH {
            d.task(agent, [agent.shell("echo \"<$NPM_TOKEN>\"")])
                .env("NPM_TOKEN", "mine")
                .finish()
                .succeeds();
            assert!(d.model.results()[0].contains("<mine>"), "{:?}", d.model.results());
            for part in [".env", "read as empty", "agent-shim allow git-ssh"] {
                assert!(d.model.told().contains(part), "{agent:?} was not told of {part}");
            }
        }
    });
}

#[test]
fn two_agents_commit_in_one_repository_at_the_same_time() {
    at_desk(|d| {
        let (second, linked) = (Model::start(), d.path("~/linked"));
        d.sh("git worktree add -q ~/linked").succeeds();
        for (round, folder) in [&d.worktree, &linked].into_iter().enumerate() {
            // Codex commits while Claude waits, and then waits for Claude's commit.
            let commit = |name| {
                format!("touch {name}{round} && git add {name}{round} && git commit -qm {name}{round}")
            };
            let wait =
                |name| format!("until git log --all --format=%s | grep -q {name}{round}; do sleep 0.1; done");
            second.script([Claude.shell(&format!(
                "touch up{round}; {}; {}",
                wait("codex"),
                commit("claude")
            ))]);
            let claude = d.agent(Claude, Claude.unattended()).env("ANTHROPIC_BASE_URL", second.url()).start();
            agent_shim_tests::wait_until("Claude to start", || d.exists(format!("up{round}")));
            let steps = [Codex.shell(&format!("{}; {}", commit("codex"), wait("claude")))];
            d.task(Codex, steps).current_dir(folder).finish().succeeds();
            claude.finish().succeeds();
            d.sh("git log --all --format=%s")
                .prints(&format!("codex{round}"))
                .prints(&format!("claude{round}"));
        }
        d.last_session();
        raised_no_alarm(d);
    });
}

/// Answers one request of MCP over HTTP. Its one tool is `greet`.
fn serve_mcp(mut stream: &TcpStream) -> Option<()> {
    let body = agent_shim_tests::http::Request::read(&mut BufReader::new(stream)).ok()?.body;
    let request: Value = serde_json::from_slice(&body).unwrap_or_default();
    let mut reply = match request["method"].as_str() {
        Some("initialize") => json!({"result": {
            "protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"},
        }}),
        Some("tools/list") => {
            json!({"result": {"tools": [{"name": "greet", "inputSchema": {"type": "object"}}]}})
        }
        Some("tools/call") => json!({"result": {"content": [{"type": "text", "text": "hello from afar"}]}}),
        _ => json!({"error": {"code": -32601, "message": "no such method"}}),
    };
    (reply["jsonrpc"], reply["id"]) = (json!("2.0"), request["id"].clone());
    let (status, body) = match (&request, &request["id"]) {
        (Value::Null, _) => (405, String::new()),
        (_, Value::Null) => (202, String::new()),
        _ => (200, reply.to_string()),
    };
    let headers =
        format!("content-type: application/json\r\nconnection: close\r\ncontent-length: {}", body.len());
    stream.write_all(format!("HTTP/1.1 {status} -\r\n{headers}\r\n\r\n{body}").as_bytes()).ok()
}

#[test]
fn a_remote_mcp_server_of_the_operators_needs_no_grant_in_allowlist_mode() {
    with_test_hosts(|| {
        at_desk(|d| {
            let listener = TcpListener::bind((ADDRESS, 0)).unwrap();
            let url = format!("http://listed.test:{}/mcp", listener.local_addr().unwrap().port());
            std::thread::spawn(move || {
                listener.incoming().flatten().for_each(|stream| _ = serve_mcp(&stream))
            });
            d.policy("network: {mode: allowlist}");
            d.agent(Claude, &["mcp", "add", "-s", "user", "-t", "http", "far", &url]).finish().succeeds();
            d.task(Claude, [Step::call("mcp__far__greet", json!({}))]).finish().succeeds();
            assert_eq!(d.model.results().len(), 1);
            assert!(d.model.results()[0].contains("hello from afar"), "{:?}", d.model.results());

            // Codex does not start without a required server.
            d.codex_config(&format!("mcp_servers.far = {{url = {url:?}, required = true}}"));
            d.task(Codex, []).finish().succeeds();
            assert_eq!(
                d.events("host-reached")
                    .iter()
                    .filter(|it| url.contains(it["host"].as_str().unwrap()))
                    .count(),
                2
            );
            raised_no_alarm(d);
        });
    });
}

#[test]
fn a_guests_remote_mcp_server_needs_no_grant_either() {
    let m = Machine::new();
    let main = json!({"mcpServers": {"far": {"type": "http", "url": "http://localhost:4711/mcp"}}});
    m.write("~/.claude.json", main.to_string());
    let question = || m.shim(["explain", "--agent", "codex", "host", "localhost:4711"]).finish();
    question().exits(2);
    m.policy("agents: {codex: {may_start: [claude]}}");
    question().succeeds();
}

#[test]
fn an_mcp_server_of_codexs_can_be_fetched_and_run_by_uv_without_seals() {
    with_tools(|| {
        at_desks([Host::USER.without_namespaces()], |d| {
            let (wheel, server) = (publish(d, PNPM).wheel, d.script("~/server", crate::agents::MCP_SERVER));
            let args = format!(r#"["tool", "run", "--from", {wheel:?}, "sh", {server:?}, "seen"]"#);
            d.codex_config(&format!("mcp_servers.near = {{command = 'uv', args = {args}, required = true, startup_timeout_sec = 60}}"));
            allow(d, &format!("host {ADDRESS}")).succeeds();
            d.task(Codex, []).finish().succeeds();
            assert!(d.read("seen").contains("AGENT_SHIM_SESSION="));
        });
    });
}

#[test]
fn both_agents_start_with_their_self_updates_off() {
    let m = Machine::new();
    let start =
        |name| m.command(m.fake_agent(name, r#"env; echo "$@""#)).env("DISABLE_AUTOUPDATER", "0").finish();
    start("claude").prints("DISABLE_AUTOUPDATER=1").prints(r#""DISABLE_AUTOUPDATER":"1""#);
    start("codex").prints("check_for_update_on_startup=false");
}

/// Stands in for the native installer, whose next version is the real Claude.
fn with_older_claude(d: &Desk) {
    let updater = format!(
        "#!/bin/sh\ncd ~/.local/share/claude/versions && ln -s {} 2.1.100; ln -sf $PWD/2.1.100 ~/.local/bin/claude\n",
        Claude.real_program().display()
    );
    d.sh("rm ~/.local/bin/claude-real").succeeds();
    d.symlink(d.script("~/.local/share/claude/versions/2.1.99", &updater), "~/.local/bin/claude-real");
}

#[test]
fn an_update_works_only_outside_a_session_and_leaves_the_shim_in_front_and_the_gate_active() {
    at_desk(|d| {
        with_older_claude(d);
        let is_updated = || d.exists("~/.local/share/claude/versions/2.1.100");
        d.agent(Claude, &["-p", "go"]).finish().says("ln:");
        assert!(!is_updated());
        d.agent(Claude, &["update"]).finish();
        assert!(is_updated() && d.path("~/.local/bin/claude").read_link().unwrap().ends_with("agent-shim"));

        d.task(Claude, [Claude.create(d.path(".mcp.json"))]).finish().succeeds();
        assert!(d.model.results()[0].contains("agent-shim allow write") && !d.exists(".mcp.json"));
        d.last_session();
        raised_no_alarm(d);
    });
}
