//! `probe.unshimmed: stop`, and renamed copies. The probe sees, and so kills in, only the test's own cgroup.

use std::fs;
use std::process::Stdio;

use agent_shim_tests::agents::{Agent, Desk};
use agent_shim_tests::model::DONE;
use agent_shim_tests::system::{MACHINE_POLICY, machine_policy, on_scratch_system};
use agent_shim_tests::{Machine, Probe, Run, Running, Signal, wait_for};
use serde_json::Value;

fn set_mode(probe: &Probe, mode: &str) {
    let agents = "agents: {acme: {real: /usr/local/bin/acme}, snake: {real: /usr/bin/python3}}";
    machine_policy(&format!("probe: {{socket: {}, unshimmed: {mode}}}\n{agents}", probe.socket.display()));
}

/// Waits for the alert for this file.
fn alert_for(m: &Machine, name: &str) -> Value {
    let is_it = |alert: &Value| alert["program"].as_str().unwrap().ends_with(name);
    wait_for(name, || m.shim(["alerts", "--json"]).finish().succeeds().json_lines().into_iter().rfind(is_it))
}

/// `cat`, as large as an agent, and unlike any other.
fn large_cat(m: &Machine, path: &str) {
    m.copy_program("/bin/cat".as_ref(), path);
    m.sh(&format!("head -c 5000000 /dev/urandom >> {path}")).succeeds();
}

fn start(probe: &Probe, m: &Machine, line: &str) -> Running {
    let mut shell = m.unwalled(&format!("exec {line}"));
    shell.stdin(Stdio::piped());
    probe.start_watched(shell)
}

fn is_stopped(probe: &Probe, m: &Machine, line: &str) {
    let mut agent = start(probe, m, line);
    agent.wait();
    agent.finish().dies_of(Signal::KILL).says("only through its shim");
}

#[test]
fn a_bare_agent_or_a_copy_is_stopped_and_one_that_ran_before_is_not() {
    on_scratch_system(|| {
        let (Some(mut probe), m) = (Probe::stopped(), Machine::new()) else { return };
        set_mode(&probe, "alert");
        large_cat(&m, "~/.local/share/claude/versions/2.1.9");
        large_cat(&m, "~/tools/other");
        m.copy_program("/bin/dash".as_ref(), "~/old/codex");
        m.sh("truncate -s 5M ~/old/codex").succeeds();
        m.sh("cp ~/.local/share/claude/versions/2.1.9 ~/renamed; cp ~/renamed ~/again").succeeds();
        m.script("/usr/local/bin/acme", "#!/bin/sh\nread -r line\n");
        let mut early = start(&probe, &m, "~/old/codex");
        early.send("echo running\n");
        early.expect("running");
        probe.start();

        let mut copy = start(&probe, &m, "~/renamed");
        let alert = alert_for(&m, "renamed");
        assert_eq!((&alert["agent"], &alert["stopped"]), (&"claude".into(), &false.into()));
        set_mode(&probe, "stop");
        is_stopped(&probe, &m, "~/again");
        assert_eq!(alert_for(&m, "again")["stopped"], true);
        m.sh("agent-shim alerts").prints("; stopped");

        is_stopped(&probe, &m, "/usr/local/bin/acme");

        // One that lies where nobody looks is known once it has run.
        large_cat(&m, "~/editor/codex");
        let mut terminal =
            m.terminal(&mut probe.watch(m.unwalled("~/editor/codex >/dev/null 2>&1; echo status $?")));
        terminal.expect("Run `agent-shim install`, and type `codex` instead");
        terminal.expect("status 137");
        m.sh("mv ~/editor/codex ~/moved").succeeds();

        // A user who gives a common program an agent's name gets only their own copies of it killed.
        m.sh("mkdir ~/joke && cp -L /usr/bin/python3 ~/joke/claude").succeeds();
        is_stopped(&probe, &m, "~/joke/claude -c 'input()'");
        m.fake_agent("claude", "exec cat");
        m.script("~/bin/claude", "#!/bin/sh\nread -r line\nexec ~/.local/bin/claude \"$@\"\n");
        early.send("~/old/codex -c 'echo child; exec cat'\n");
        early.expect("child");
        m.script("~/asdf/claude", "#!/usr/bin/env bash\nread -r line\nexec ~/.local/bin/claude \"$@\"\n");
        m.copy_program("/bin/cat".as_ref(), "~/pi/pi");
        let others =
            ["~/tools/other", "python3 -c 'print(input())'", "~/bin/claude", "~/asdf/claude", "~/pi/pi"]
                .map(|line| start(&probe, &m, line));

        // A small program with an agent's name may be anything, but it shelters no agent that it starts.
        m.script("~/small/codex", "#!/bin/sh\nread -r line; ~/moved; echo status $?\n");
        let mut launcher = start(&probe, &m, "~/small/codex");
        assert_eq!(alert_for(&m, "small/codex")["stopped"], false);
        launcher.send("go on\n");
        launcher.expect("status 137");
        assert_eq!(alert_for(&m, "moved")["stopped"], true);
        m.sh("agent-shim alerts").prints("pi/pi").never_shows("asdf");

        // The probe reads execs in order, so it has passed over the others when it stops this one.
        fs::write(MACHINE_POLICY, "version: 1\nprobe: [").unwrap();
        is_stopped(&probe, &m, "~/moved");
        set_mode(&probe, "stop");
        copy.send("alive\n");
        for mut running in others.into_iter().chain([early, copy]) {
            running.send("alive\nalive\n");
            running.finish().succeeds().prints("alive");
        }
    });
}

#[test]
fn no_shimmed_agent_is_stopped_in_a_burst_or_across_a_restart() {
    on_scratch_system(|| {
        let (Some(mut probe), m) = (Probe::stopped(), Machine::new()) else { return };
        set_mode(&probe, "stop");
        large_cat(&m, "~/native/claude");
        m.fake_agent("claude", "echo started; read -r line; exec ~/native/claude");
        let launch = |probe: &Probe, args: &str| start(probe, &m, &format!("claude {args}"));
        let mut agents = vec![launch(&probe, "-p before")];
        agents[0].expect("started");
        probe.start();
        agents.extend(["update", "auth login"].map(|args| launch(&probe, args)));
        for index in 0..100 {
            agents.push(launch(&probe, "-p go"));
            if index == 50 {
                agents[index].expect("started");
                probe.signal(Signal::KILL);
            }
        }
        agents.iter_mut().step_by(2).for_each(|agent| agent.send("go on\n"));
        probe.start();
        agents.iter_mut().skip(1).step_by(2).for_each(|agent| agent.send("go on\n"));
        for agent in &mut agents {
            agent.send("running\n");
            agent.expect("running");
        }
        is_stopped(&probe, &m, "~/native/claude");
        agents.into_iter().for_each(|agent| drop(agent.finish().succeeds()));
    });
}

#[test]
fn the_real_agents_and_their_copies_are_stopped_before_a_tool_runs() {
    on_scratch_system(|| {
        let Some(mut probe) = Probe::stopped() else { return };
        set_mode(&probe, "stop");
        let desk = Desk::on(Machine::new());
        probe.start();
        let modules = Agent::Codex.real_program().parent().unwrap().with_file_name("");
        for (agent, native) in
            [(Agent::Claude, ".bin/claude"), (Agent::Codex, "@openai/*/vendor/*/bin/codex")]
        {
            let steps = || [agent.shell(&format!("touch {}", agent.name()))];
            // The copy is the first of it that the probe sees.
            desk.sh(&format!("cp -L {}/{native} ~/tool", modules.display())).succeeds();
            desk.model.script(steps());
            let mut copy = desk.with_model(desk.path("~/tool"));
            copy.args(agent.unattended());
            for command in [copy, desk.unshimmed_task(agent, steps())] {
                probe
                    .watch(command)
                    .finish()
                    .dies_of(Signal::KILL)
                    .says(&format!("type `{}` instead", agent.name()));
            }
            assert!(!desk.exists(agent.name()));
            probe.watch(desk.task(agent, steps())).finish().succeeds().prints(DONE);
            assert!(desk.exists(agent.name()));
            desk.sh("rm ~/tool").succeeds();
        }
    });
}
