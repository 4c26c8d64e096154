//! Alerts for agents that start outside a session.

use std::path::Path;

use agent_shim_probe_protocol::{Connection, Launch, Request};
use agent_shim_tests::{Host, Machine, Probe, Run};
use serde_json::Value;

use super::{alerts, as_user, watched};

const BRIEF_PROGRAM: &str = "/bin/true";

/// Each alert's agent, and its program relative to the home folder.
fn named(machine: &Machine, alerts: &[Value]) -> Vec<String> {
    let name = |alert: &Value| {
        let program = Path::new(alert["program"].as_str().unwrap()).strip_prefix(&machine.home).unwrap();
        format!("{} {}", alert["agent"].as_str().unwrap(), program.display())
    };
    alerts.iter().map(name).collect()
}

#[test]
fn an_alert_says_who_started_what_and_where_but_keeps_the_arguments_out() {
    let Some((probe, machine)) = watched(Host::USER) else { return };
    let program = machine.copy_program(BRIEF_PROGRAM.as_ref(), "~/.local/bin/claude-real");
    let script = "cd src; claude-real -p private-prompt & echo $$ $!; wait";
    let pids = probe.watch(machine.unwalled(script)).finish().succeeds().stdout;

    let [alert] = &alerts(probe, &machine)[..] else { panic!("not one alert") };
    assert_eq!(alert["event"], "unshimmed-agent");
    assert_eq!(format!("{} {}\n", alert["parents"][0]["pid"], alert["pid"]), pids);
    assert_eq!(alert["parents"][0]["program"], "dash");
    assert_eq!(alert["parents"][1]["pid"], std::process::id());
    assert_eq!(alert["user"], "nobody");
    assert_eq!(alert["program"].as_str(), program.to_str());
    assert_eq!(alert["folder"].as_str(), machine.path("src").to_str());
    assert!(probe.log().contains(program.to_str().unwrap()));
    assert!(!format!("{alert}{}", probe.log()).contains("private-prompt"));
    machine.shim(["alerts"]).finish().succeeds().prints(program.to_str().unwrap());
}

#[test]
fn each_layout_raises_one_alert() {
    let Some((probe, machine)) = watched(Host::USER) else { return };
    let layouts = [
        "claude npm/@anthropic-ai/claude-code/bin/claude.exe",
        "claude npm/@anthropic-ai/claude-agent-sdk-linux-x64/claude",
        "claude .local/share/claude/versions/2.1.328",
        "claude editor/anthropic.claude-code-2.1.328/resources/native-binary/claude",
        "codex .codex/packages/standalone/releases/0.169.0/bin/codex",
        "codex editor/openai.chatgpt-1.0.0/bin/linux-x86_64/codex",
    ];
    let paths = layouts.map(|layout| format!("~/{}", layout.split_once(' ').unwrap().1));
    paths.iter().for_each(|path| drop(machine.copy_program(BRIEF_PROGRAM.as_ref(), path)));
    probe.watch(machine.unwalled(&paths.join(" && "))).finish().succeeds();
    assert_eq!(named(&machine, &alerts(probe, &machine)), layouts);
}

#[test]
fn scripts_and_renamed_links_raise_one_alert_each() {
    let Some((probe, machine)) = watched(Host::USER) else { return };
    machine.copy_program(BRIEF_PROGRAM.as_ref(), "~/native/claude");
    machine.copy_program(BRIEF_PROGRAM.as_ref(), "~/vendor/codex");
    // As npm's does, it takes two execs to start and then spawns the native program.
    machine.script("~/codex/bin/codex.js", "#!/usr/bin/env sh\n~/vendor/codex; true\n");
    machine.script("~/script/claude", "#!/bin/sh\n");
    machine.symlink(BRIEF_PROGRAM, "~/codex-real");
    let script = "cd ~ && ln -s native/claude soft && ln native/claude hard && ln -s script/claude other && \
                  ./soft && ./hard && codex/bin/codex.js && ./other && sh script/claude && ./codex-real";
    probe.watch(machine.unwalled(script)).finish().succeeds();
    assert_eq!(
        named(&machine, &alerts(probe, &machine)),
        [
            "claude native/claude",
            "claude hard",
            "codex codex/bin/codex.js",
            "claude script/claude",
            "claude script/claude",
            "codex codex-real"
        ]
    );
}

#[test]
fn shims_helpers_a_sessions_children_and_plain_interpreters_raise_none() {
    let Some((probe, machine)) = watched(Host::USER) else { return };
    machine.copy_program(BRIEF_PROGRAM.as_ref(), "~/native/claude");
    machine.copy_program(BRIEF_PROGRAM.as_ref(), "~/.local/bin/node");
    machine.fake_agent("claude", "~/native/claude");
    machine.write("server.js", "");
    let script = "claude && agent-shim run -- sh -c ~/native/claude && bash -c 'exec -a ugrep ~/native/claude' && \
                  node server.js claude && cat ~/.local/bin/claude-real && sh -c 'true' claude";
    probe.watch(machine.unwalled(script)).finish().succeeds();
    assert_eq!(named(&machine, &alerts(probe, &machine)), [""; 0]);

    probe.watch(machine.unwalled("claude-real")).finish().succeeds();
    assert_eq!(named(&machine, &alerts(probe, &machine)), ["claude .local/bin/claude-real"]);
}

#[test]
fn registering_without_the_walls_silences_nothing() {
    let Some((probe, machine)) = watched(Host::USER) else { return };
    machine.copy_program(BRIEF_PROGRAM.as_ref(), "~/native/claude");
    let session = format!("{:012x}", fastrand::u32(..));
    machine.write("request", Request::Register(Launch { session, ..Launch::default() }).encode().unwrap());
    // It has all that a session has, a filter that allows everything included, but no Landlock domain.
    let program = r#"
import ctypes, os, socket, struct, sys
probe = socket.socket(socket.AF_UNIX)
probe.connect(sys.argv[1])
probe.sendall(open("request", "rb").read())
probe.recv(64)
print(open("/proc/self/cgroup").read(), flush=True)
allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0 and prctl(22, 2, struct.pack("HP", 1, ctypes.addressof(allow)), 0, 0) == 0
os.execl(os.path.expanduser("~/native/claude"), "claude")
"#;
    let mut python = machine.command("python3");
    python.args(["-c", program]).arg(&probe.socket);
    probe.watch(python).finish().succeeds().prints("/agent-shim-");
    assert_eq!(named(&machine, &alerts(probe, &machine)), ["claude native/claude"]);
}

#[test]
fn an_alert_tells_nothing_of_a_folder_that_is_closed_to_its_user() {
    let Some((probe, machine)) = watched(Host::USER) else { return };
    machine.write("~/closed/hidden/claude", "");
    machine.symlink("hidden/claude", "~/closed/link");
    let run = || probe.watch(machine.unwalled("sh ~/closed/link")).finish();
    run().succeeds();
    assert_eq!(alerts(probe, &machine).len(), 1);

    std::os::unix::fs::chown(machine.path("~/closed"), Some(0), Some(0)).unwrap();
    machine.chmod("~/closed", 0o700);
    run().fails();
    assert_eq!(alerts(probe, &machine).len(), 1);
}

#[test]
fn an_agent_outside_the_watched_cgroup_is_not_seen() {
    let Some((probe, machine)) = watched(Host::USER) else { return };
    machine.copy_program(BRIEF_PROGRAM.as_ref(), "~/native/claude");
    machine.sh("~/native/claude").succeeds();
    assert!(alerts(probe, &machine).is_empty());
}

#[test]
fn alerts_reach_a_follower_and_operators_but_no_other_user() {
    let Some((probe, machine)) = watched(Host::USER) else { return };
    let [early, late] =
        ["~/early/claude", "~/late/claude"].map(|path| machine.copy_program(BRIEF_PROGRAM.as_ref(), path));
    probe.watch(machine.command(&early)).finish().succeeds();
    let follower = machine.shim(["alerts", "--follow"]).start();
    follower.expect(early.to_str().unwrap());
    probe.watch(machine.command(&late)).finish().succeeds();
    follower.expect(late.to_str().unwrap());

    let sees = |uid, groups: &[u32]| {
        let mut alerts = as_user(uid, groups, || Connection::alerts(&probe.socket, false).unwrap());
        alerts.any(|alert| Path::new(&alert.unwrap().program) == late)
    };
    assert!(sees(0, &[]) && sees(4003, &[Probe::OPERATORS.1]));
    assert!(!sees(4003, &[]));
}

#[test]
fn a_hostile_folder_name_stays_text_in_the_listing_and_the_journal() {
    let Some((probe, machine)) = watched(Host::USER) else { return };
    let program = machine.copy_program(BRIEF_PROGRAM.as_ref(), "~/\x1b[2J\nforged/claude");
    probe.watch(machine.command(program)).finish().succeeds();
    assert_eq!(alerts(probe, &machine).len(), 1);
    machine.shim(["alerts"]).finish().succeeds().prints("\\nforged").never_shows("\x1b");
    assert!(probe.log().contains("\\nforged") && !probe.log().contains('\x1b'));
}

#[test]
fn with_no_probe_alerts_says_so_and_how_to_get_one() {
    let machine = Machine::new();
    machine.policy(&format!("probe: {{socket: {}/absent.sock}}", machine.root.display()));
    machine.shim(["alerts"]).finish().exits(1).says("absent.sock").says("agent-shim-probe install");
}
