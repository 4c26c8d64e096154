//! Where queues run: in Docker, from cron and as root.

use agent_shim_tests::agents::{Agent, at_desks};
use agent_shim_tests::{Host, Run, offline, on_each};

/// The watcher holds each socket for a while, and no program may notice.
const SOCKETS: &str = r#"
import os, socket, time
probe = socket.socket(); probe.bind(("127.0.0.1", 0)); address = probe.getsockname(); probe.close()
server = socket.socket(); server.bind(address); server.listen()
client = socket.socket(); client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
moved = socket.socket(fileno=os.dup(client.fileno())); client.close(); time.sleep(0.1)
moved.connect(address)
assert moved.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY) and not moved.get_inheritable()
accepted, _ = server.accept(); moved.close(); server.close()
accepted.setblocking(False)
assert accepted.recv(1) == b""
assert socket.socket().connect_ex(address) == 111
print("all work")
"#;

#[test]
fn in_docker_sockets_behave_as_they_do_elsewhere() {
    offline(|| {
        on_each([Host::USER.in_docker().with_abi(2)], |m| {
            m.command("python3").args(["-c", SOCKETS]).finish().succeeds();
            for mode in ["open", "allowlist"] {
                m.policy(&format!("network: {{mode: {mode}}}"));
                m.shim(["run", "--", "python3", "-c", SOCKETS]).finish().succeeds().prints("all work");
            }
        })
    });
}

#[test]
fn both_agents_work_as_root_in_docker_with_crons_path() {
    at_desks([Host::ROOT.in_docker()], |d| {
        // As where npm keeps its programs, with a `node` of its own, in a folder that cron does not know.
        d.sh("mkdir ~/npm; mv ~/.local/bin/codex-real ~/npm/codex; PATH=$PATH:~/npm agent-shim install")
            .succeeds();
        d.policy("network: {mode: allowlist}");
        d.sh("mkdir ~/cron; for tool in sh bash git; do ln -s $(command -v $tool) ~/cron; done").succeeds();
        for agent in Agent::BOTH {
            let mut task = d.task(agent, [agent.shell(&format!(": > {}", agent.name()))]);
            let (outcome, report) = d.report(task.env("PATH", d.path("~/cron")));
            outcome.succeeds();
            assert_eq!([&report["verdict"], &report["changes"][0]["path"]], ["clean", agent.name()]);
        }
    });
}
