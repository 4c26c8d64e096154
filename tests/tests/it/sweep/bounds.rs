//! The watcher and its sweep under bad input: what they can reach, and how much they keep.

use std::fs;
use std::process::Stdio;

use agent_shim_tests::{Machine, Mode, Run, Signal, send_signal, wait_for, wait_until};

use super::{hold, shim};

fn status(pid: u32, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// A child that has begun its sweep, and waits for the store.
fn confined_sweeper(m: &Machine) -> u32 {
    let own = status(std::process::id(), "Seccomp_filters");
    wait_for("a sweep to begin", || {
        m.sweepers().into_iter().find(|pid| status(*pid, "Seccomp_filters") > own)
    })
}

#[test]
fn the_sweep_runs_confined_and_its_death_is_no_pass() {
    let m = Machine::new();
    let (mut running, id) = hold(&m, "touch new");
    let held = m.hold_sweeps();
    running.send("\n");
    let sweeper = confined_sweeper(&m);
    assert_eq!(status(sweeper, "NoNewPrivs"), 1);
    let limits = fs::read_to_string(format!("/proc/{sweeper}/limits")).unwrap();
    assert!(
        !limits.lines().find(|line| line.contains("data size")).unwrap().contains("unlimited"),
        "{limits}"
    );
    send_signal(sweeper, Signal::KILL);
    drop(held);
    running.finish().exits(2).says("is incomplete: its process died");

    m.run("true").exits(1).says("could not be swept");
    shim(&m, &format!("diff {id}")).succeeds().prints("new");
    m.sh("agent-shim ack").succeeds();
    m.run("true").succeeds();
}

#[test]
fn a_huge_index_beside_a_new_secret_does_not_grow_the_watcher() {
    let m = Machine::new();
    m.policy("agents: {claude: {run: supervise}}");
    let script = "git init -q sub; truncate -s 900M sub/.git/index; echo A=1 > sub/.env; /bin/true; rm sub/.git/index; echo ready; read -r _";
    let running = m.command(m.fake_agent("claude", script)).stdin(Stdio::piped()).start();
    running.expect("ready");
    assert!(status(running.pid(), "VmHWM") < 100_000);
}

#[test]
fn a_sweep_that_runs_out_of_memory_is_incomplete() {
    let m = Machine::new();
    m.write(".env", "KEY");
    let run = |script: &str| m.sh(&format!("ulimit -d 500000; exec agent-shim run -- {script}"));
    run("true").succeeds();
    run("truncate -s 1G .git/index").exits(2).says("is incomplete: it ran out of memory");
}

#[test]
fn a_lost_session_whose_sweep_dies_stops_no_launch_in_another_project() {
    let m = Machine::new();
    let (agent, _) = m.start_waiting_agent(Mode::Supervise);
    m.kill_watcher();
    drop(agent);
    wait_until("its sweeper to follow", || m.sweepers().is_empty());
    let held = m.hold_sweeps();
    let elsewhere = m.walled("echo started").current_dir(m.mkdir("~/other")).start();
    send_signal(confined_sweeper(&m), Signal::KILL);
    drop(held);
    elsewhere.finish().succeeds().prints("started");
    assert_eq!(m.sessions()[0]["verdict"], "incomplete");
    m.run("true").exits(1).says("could not be swept");
}

#[test]
fn floods_of_refusals_and_idle_askers_leave_the_watcher_small() {
    const FLOOD: &str = r#"
import json, os, socket, subprocess, sys
def ask(path):
    call = {"cwd": os.getcwd(), "tool_name": "Write", "tool_input": {"file_path": path}}
    assert subprocess.run(["agent-shim", "gate"], input=json.dumps(call).encode(), stderr=subprocess.DEVNULL).returncode == 2
def connect():
    gate = socket.socket(socket.AF_UNIX)
    gate.connect(os.environ["AGENT_SHIM_SESSION"] + "/gate.sock")
    return gate
for _ in range(20):
    ask("a" * 5000000 + "/.envrc")
    try:
        connect().sendall((60 << 20).to_bytes(4, "little") + bytes(60 << 20))
    except OSError:
        pass
idle = [connect() for _ in range(100)]
print("flooded", flush=True)
sys.stdin.read()
"#;
    let m = Machine::new();
    let running = m.shim(["run", "--", "python3", "-c", FLOOD]).stdin(Stdio::piped()).start();
    running.expect("flooded");
    let [watcher] = m.watchers()[..] else { panic!("there is not exactly one watcher") };
    assert!(status(watcher, "Threads") < 20, "{} threads", status(watcher, "Threads"));
    // The program's own pages are no part of what it keeps.
    let peak = status(watcher, "VmHWM") - status(watcher, "RssFile");
    assert!(peak < 15_000, "{peak} kB");
    running.finish().succeeds();
}

#[test]
fn the_sessions_folder_is_removed_without_following_a_link() {
    let m = Machine::new();
    m.write("~/kept/file", "kept");
    m.chmod("~/kept", 0o555);
    let script = "cd $TMPDIR; mkdir -p a/b/c; ln -s ~/kept a/b/link; ln -s ~/kept top; chmod 0 a/b a";
    m.run(script).succeeds().never_shows("cannot remove");
    assert_eq!(m.sh("stat -c %a ~/kept; cat ~/kept/file; ls $TMPDIR").stdout, "555\nkept");
}
