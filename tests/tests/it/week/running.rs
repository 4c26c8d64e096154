//! Grants and revocations reach a session that runs.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::process::Stdio;

use agent_shim_tests::agents::{Agent, at_desk, at_desks};
use agent_shim_tests::{
    Host, Machine, Mode, Outcome, Probe, Run, Running, offline, on_each, wait_for, wait_until,
};

const BOTH: [Host; 2] = [Host::USER, Host::USER.without_namespaces()];

/// Whether a shell line succeeds in a waiting agent.
fn works(agent: &mut Running, line: &str) -> bool {
    let before = agent.stdout().len();
    agent.send(&format!("({line}) > /dev/null && echo yes || echo no\n"));
    wait_for("the line's end", || agent.stdout()[before..].strip_suffix('\n').map(|word| word == "yes"))
}

fn allow(m: &Machine, words: &str) -> Outcome {
    m.sh(&format!("agent-shim allow {words}"))
}

#[test]
fn a_host_a_socket_and_a_command_come_and_go_without_a_restart() {
    offline(|| {
        for (host, mode) in [(Host::USER, "open"), (Host::USER.in_docker(), "allowlist")] {
            let m = Machine::on(host).unwrap();
            m.policy(&format!("network: {{mode: {mode}}}\ndenied_commands: [uname]"));
            let (server, _socket) =
                (TcpListener::bind("127.0.0.1:0").unwrap(), UnixListener::bind(m.path("~/socket")));
            m.own("~/socket");
            let port = server.local_addr().unwrap().port();
            let connect = |family, address| {
                format!("python3 -c 'import socket; socket.socket({family}).connect({address})'")
            };
            let mut cases = vec![
                ("command 'uname -s'".to_owned(), "uname -s && /bin/uname -s && ! uname -a".to_owned()),
                ("socket ~/socket".into(), connect(1, format!("{:?}", m.path("~/socket")))),
            ];
            cases.extend(
                (mode != "open").then(|| {
                    (format!("host localhost:{port}"), connect(2, format!("(\"127.0.0.1\", {port})")))
                }),
            );
            let (mut agent, _) = m.start_waiting_agent(Mode::Exec);
            for (grant, line) in &cases {
                for once in ["", "--once"] {
                    assert!(!works(&mut agent, line), "{grant}");
                    allow(&m, &format!("{grant} {once}")).succeeds().prints("has it now");
                    assert!(works(&mut agent, line), "{grant}: {agent}");
                    assert_eq!(m.run(line).status.success(), once.is_empty(), "{grant}");
                    allow(&m, &format!("revoke {grant}")).succeeds().prints("lacks it now");
                }
                assert!(!works(&mut agent, line), "{grant}");
            }
            assert!(!works(&mut agent, "agent-shim allow command 'uname -s' --once"));
            allow(&m, "command ls").exits(1).says("needs no grant");
            allow(&m, "revoke host absent.test").exits(1).says("no such grant");
        }
    });
}

#[test]
fn a_guarded_path_in_the_worktree_comes_and_goes_and_the_sweep_agrees() {
    on_each(BOTH, |m| {
        m.policy("filesystem: {protected: [README.md]}");
        m.write(".env", "KEY=hunter2\n");
        m.write(".envrc", "");
        m.write(".mcp.json", "");
        let ((mut agent, _), sealed) = (m.start_waiting_agent(Mode::Supervise), m.host.has_seals());
        assert_eq!(works(&mut agent, "grep hunter2 .env"), !sealed);
        allow(m, "read .env --once").succeeds();
        assert!(works(&mut agent, "grep hunter2 .env"));
        assert!(!sealed || !works(&mut agent, "echo x >> .env"));
        for path in [".envrc", "README.md", ".mcp.json"] {
            allow(m, &format!("write {path}")).succeeds().prints("has it now");
            assert!(works(&mut agent, &format!("echo granted > new && mv new {path}")), "{agent}");
        }
        allow(m, "revoke read .env").succeeds();
        assert_eq!(works(&mut agent, "grep hunter2 .env"), !sealed);
        allow(m, "read .env --once").succeeds();
        allow(m, "revoke --all").succeeds().prints("lacks it now").prints(".env, which was granted `--once`");
        assert_eq!(works(&mut agent, "grep hunter2 .env"), !sealed);
        assert!(!sealed || !works(&mut agent, "echo revoked > .envrc"));
        // What was done under a grant stays excused.
        assert!(works(&mut agent, "sleep 0.05; echo revoked > README.md"));
        agent.finish().exits(2).says("1 violation").says("  README.md:");
        m.shim(["undo", "last"]).finish().succeeds();
        assert_eq!(m.read(".envrc"), "");
    });
}

#[test]
fn a_grant_that_needs_a_restart_names_the_command_that_resumes() {
    let m = Machine::new();
    m.mkdir("~/data");
    allow(&m, "host example.test --once").exits(1).says("without `--once`");
    let (mut agent, _) = m.start_waiting_agent(Mode::Exec);
    for grant in ["write ~/data", "env NPM_TOKEN"] {
        allow(&m, &format!("{grant} --once")).exits(1);
        allow(&m, grant).succeeds().prints("run `claude --continue`");
    }
    assert!(!works(&mut agent, "touch ~/data/new"));
    m.launch(Mode::Exec, "touch ~/data/new").finish().succeeds();
}

#[test]
fn a_real_agents_editing_tool_gets_a_grant_between_two_calls_and_its_model_is_told() {
    at_desk(|d| {
        for (agent, path) in Agent::BOTH.into_iter().zip([".envrc", ".mcp.json"]) {
            let wait = agent.shell("touch waiting; until [ -e go ]; do sleep 0.05; done; rm waiting go");
            let task = d.task(agent, [agent.create(d.path(path)), wait, agent.create(d.path(path))]).start();
            wait_until("the refusal", || d.exists("waiting"));
            assert!(!d.exists(path));
            allow(d, &format!("write {path} --once")).succeeds();
            d.write("go", "");
            task.finish().succeeds();
            assert_eq!(
                [&d.read(path), d.last_session()["verdict"].as_str().unwrap()],
                ["written\n", "clean"]
            );
            assert!(d.model.knows().contains("the operator has granted write"));
            assert!(!d.model.knows().contains("against the rules"));
        }
    });
}

#[test]
fn an_agents_own_instructions_can_be_granted_and_its_settings_cannot() {
    at_desks(BOTH, |d| {
        for (agent, dir, file) in
            [(Agent::Claude, "~/.claude", "CLAUDE.md"), (Agent::Codex, "~/.codex", "AGENTS.md")]
        {
            let (file, skills) = (format!("{dir}/{file}"), format!("{dir}/skills"));
            d.mkdir(&skills);
            let steps = || [agent.create(d.path(&file)), agent.shell(&format!("mkdir {skills}/new"))];
            if d.host.has_seals() {
                d.task(agent, steps()).finish();
                assert!(!d.exists(&file) && !d.exists(format!("{skills}/new")));
            }
            [&file, &skills].iter().for_each(|path| _ = allow(d, &format!("write {path}")).succeeds());
            d.task(agent, steps()).finish().succeeds();
            assert!(d.exists(&file) && d.exists(format!("{skills}/new")), "{:?}", d.model.results());
            assert_eq!(d.last_session()["verdict"], "clean");
        }
        allow(d, "write ~/.codex/config.toml").exits(1);
    });
}

#[test]
fn the_probe_finds_nothing_wrong_in_what_was_granted_meanwhile() {
    let Some(probe) = Probe::shared() else { return };
    let m = Machine::new();
    probe.policy(&m, true, "denied_commands: [uname]");
    let mut script = m.walled("echo ready; read line; uname && touch .envrc");
    script.stdin(Stdio::piped());
    let session = probe.start_watched(script);
    session.expect("ready");
    ["command uname --once", "write .envrc --once"].iter().for_each(|grant| _ = allow(&m, grant).succeeds());
    session.finish().succeeds().prints("Linux");
}
