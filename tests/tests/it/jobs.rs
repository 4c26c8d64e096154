//! Arguments, stdio, exit status, signals and job control are as without the shim, in both modes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;

use agent_shim_tests::{Machine, Mode, Run, Signal, Terminal, in_both_modes, is_alive, wait_until};

/// Keeps a shell alive, and quick to run its traps, without a child that signals would kill.
const IDLE: &str = "echo ready; while :; do read line; done";

/// An interactive bash, at whose prompt `agent` starts `script` in `mode`.
fn shell_with_agent(m: &Machine, mode: Mode, script: &str) -> Terminal {
    let launch = m.launch(mode, script);
    let mut bash = m.command("bash");
    bash.args(["--norc", "--noediting", "-i"]).env("PS1", "prompt> ").env("AGENT", script);
    bash.envs(launch.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut terminal = m.terminal(&mut bash);
    terminal.expect("prompt> ");
    terminal.send(match mode {
        Mode::Exec => "alias agent=claude\n",
        Mode::Supervise => "alias agent='agent-shim run -- sh -c \"$AGENT\"'\n",
    });
    terminal.expect("prompt> ");
    terminal
}

#[test]
fn an_execd_agent_has_the_shims_pid_and_a_supervised_one_is_its_child() {
    in_both_modes(|m, mode| {
        let shim = m.launch(mode, if mode == Mode::Exec { "echo $$" } else { "echo $PPID" }).start();
        assert_eq!(shim.first_line(), shim.pid().to_string());
        shim.finish().succeeds();
    });
}

#[test]
fn arguments_arrive_byte_for_byte() {
    in_both_modes(|m, mode| {
        let arguments: [&[u8]; 7] =
            [b"two words", b"", b"*", b"$HOME 'a' \"b\"", b"a\nb", b"\xff\xfe", b"--help"];
        let mut command = m.launch(mode, r#"printf '%s\0' "$@" > arguments"#);
        command.args(["-p", "--"]).args(arguments.map(OsStr::from_bytes)).finish().succeeds();
        let expected: Vec<u8> = arguments.iter().flat_map(|argument| [*argument, b"\0"].concat()).collect();
        assert!(std::fs::read(m.path("arguments")).unwrap().ends_with(&expected));
    });
}

#[test]
fn stdin_stdout_and_stderr_pass_through_unchanged() {
    in_both_modes(|m, mode| {
        let input = "a line with \x00, \x1b and no end".repeat(40_000);
        let outcome = m.launch(mode, "cat; echo complaint >&2").feed(&input).succeeds();
        assert!(outcome.stdout == input);
        assert!(outcome.stderr.ends_with("complaint\n"));
    });
}

#[test]
fn the_agent_inherits_no_descriptor_signal_mask_or_child_from_the_shim() {
    in_both_modes(|m, mode| {
        let script = "ls /proc/self/fd; exec grep -E '^Sig(Blk|Ign)' /proc/self/status";
        assert_eq!(m.launch(mode, script).finish().succeeds().stdout, m.sh(script).stdout);
        let children = "exec grep -ls \"^PPid:.$$\\$\" /proc/[0-9]*/status";
        assert_eq!(m.launch(mode, children).finish().stdout, "");
    });
}

#[test]
fn a_signal_that_the_caller_ignores_stays_ignored() {
    let m = Machine::new();
    let look = "grep SigIgn /proc/self/status";
    let under_nohup =
        |launcher| m.sh(&format!("trap '' HUP INT PIPE; exec {launcher} {look}")).succeeds().stdout;
    assert_eq!(under_nohup("agent-shim run --"), under_nohup(""));
}

#[test]
fn the_agents_exit_status_is_the_shims() {
    in_both_modes(|m, mode| {
        for code in [0, 1, 2, 42, 255] {
            m.launch(mode, &format!("exit {code}")).finish().exits(code);
        }
        for signal in [Signal::TERM, Signal::INT, Signal::KILL, Signal::SEGV, Signal::PIPE] {
            m.launch(mode, &format!("ulimit -c 0; kill -{} $$", signal.as_raw())).finish().dies_of(signal);
        }
    });
}

#[test]
fn a_command_that_does_not_exist_is_named() {
    let m = Machine::new();
    m.shim(["run", "--", "no-such-program"]).finish().fails().says("no-such-program");
    assert!(m.sessions().iter().all(|session| session["state"] == "ended"));
}

#[test]
fn signals_sent_to_the_shim_reach_the_agent() {
    in_both_modes(|m, mode| {
        let signals = [Signal::INT, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2, Signal::TERM];
        let traps = signals.map(|signal| format!("trap 'echo got-{0}.' {0};", signal.as_raw())).concat();
        let script = format!("{traps} echo ready; until [ \"$line\" ]; do read line; done; exit 9");
        let mut shim = m.launch(mode, &script).stdin(std::process::Stdio::piped()).start();
        shim.expect("ready");
        for signal in signals {
            shim.signal(signal);
            // A shell that gets a signal just before it reads runs the trap only after the next line.
            wait_until("the trap to run", || {
                shim.send("\n");
                shim.stdout().contains(&format!("got-{}.", signal.as_raw()))
            });
        }
        shim.send("end\n");
        assert_eq!(shim.finish().exits(9).stdout.lines().count(), 1 + signals.len());
    });
}

#[test]
fn a_closed_pipe_ends_the_agent() {
    in_both_modes(|m, mode| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        m.launch(mode, "exec yes").stdout(writer).finish().dies_of(Signal::PIPE);
    });
}

#[test]
fn the_watcher_of_an_execd_agent_holds_none_of_the_callers_pipes() {
    let m = Machine::new();
    m.fake_agent("claude", "sleep 600 < /dev/null > /dev/null 2>&1 7>&- & echo $!");
    let survivor = m.sh("echo $(claude 7>&1)").succeeds().stdout.trim().parse().unwrap();
    assert!(is_alive(survivor));
    agent_shim_tests::send_signal(survivor, Signal::KILL);
    m.wait_for_session("ended");
}

#[test]
fn what_a_supervised_agent_left_running_is_ended_before_the_shim_exits() {
    agent_shim_tests::on_every_host(|m| {
        let script = "sleep 600 & echo $!; trap '' TERM; setsid -f sh -c 'echo $$; exec sleep 600 >&-' | cat";
        let survivors = m.run(script).succeeds().stdout;
        assert_eq!(
            survivors.lines().map(|pid| is_alive(pid.parse().unwrap())).collect::<Vec<_>>(),
            [false; 2]
        );
    });
}

#[test]
fn ctrl_c_ends_an_agent_that_does_not_catch_it_and_the_row_is_closed() {
    in_both_modes(|m, mode| {
        let mut terminal = m.terminal(&mut m.launch(mode, "exec sed s/ping/pong/"));
        terminal.send("ping\n");
        terminal.expect("pong");
        terminal.send(Terminal::CTRL_C);
        assert_eq!(terminal.wait().signal(), Some(Signal::INT.as_raw()));
        m.wait_for_session("ended");
    });
}

#[test]
fn ctrl_c_reaches_an_agent_that_catches_it_once_and_the_session_goes_on() {
    in_both_modes(|m, mode| {
        let script = "trap 'echo caught' INT; echo ready; until [ -e stop ]; do sleep 0.02; done; env true";
        let mut terminal = m.terminal(&mut m.launch(mode, script));
        terminal.expect("ready");
        for _ in 0..3 {
            terminal.send(Terminal::CTRL_C);
            terminal.expect("caught");
        }
        m.write("stop", "");
        assert!(terminal.wait().success());
        assert_eq!(terminal.output().matches("caught").count(), 3);
    });
}

#[test]
fn ctrl_z_stops_the_agent_and_fg_continues_it() {
    in_both_modes(|m, mode| {
        let script = "echo pid $$.; while read line; do env echo got-$line; done; exit 5";
        let mut shell = shell_with_agent(m, mode, script);
        shell.send("agent\n");
        shell.expect("pid ");
        let status = format!("/proc/{}/status", shell.expect("."));
        for round in ["one", "two"] {
            wait_until("the agent to wait for input", || m.read(&status).contains("S (sleeping)"));
            shell.send(Terminal::CTRL_Z);
            shell.expect("Stopped");
            shell.expect("prompt> ");
            wait_until("the agent to stop", || m.read(&status).contains("T (stopped)"));
            assert_eq!(m.sessions()[0]["state"], "active");
            shell.send(&format!("fg\n{round}\n"));
            shell.expect(&format!("got-{round}"));
        }
        shell.send(Terminal::CTRL_D);
        shell.expect("prompt> ");
        shell.send("echo status $?\n");
        shell.expect("status 5");
    });
}

#[test]
fn an_agent_in_raw_mode_can_suspend_itself_as_the_real_ones_do() {
    for stop in ["kill -TSTP 0", "kill -TSTP $$", "kill -STOP $$"] {
        in_both_modes(|m, mode| {
            let mut shell = shell_with_agent(m, mode, &format!("{stop}; env echo resumed"));
            shell.send("agent\n");
            assert!(!shell.expect("Stopped").contains("resumed"));
            shell.send("fg\n");
            shell.expect("resumed\r\n");
            m.wait_for_session("ended");
        });
    }
}

#[test]
fn a_background_agent_runs_on_until_it_reads_the_terminal() {
    in_both_modes(|m, mode| {
        let mut shell = shell_with_agent(m, mode, "env echo working; read line; echo got-$line");
        shell.send("set -b; agent &\n");
        shell.expect("working\r\n");
        shell.expect("Stopped");
        shell.send("fg\nword\n");
        shell.expect("got-word");
    });
}

#[test]
fn a_hang_up_reaches_the_agent_and_the_row_is_closed() {
    let script = format!("trap 'env touch hung-up; exit' HUP; {IDLE}");
    for from_a_shell in [false, true] {
        in_both_modes(|m, mode| {
            let mut terminal = if from_a_shell {
                let mut shell = shell_with_agent(m, mode, &script);
                shell.send("agent\n");
                shell
            } else {
                m.terminal(&mut m.launch(mode, &script))
            };
            terminal.expect("ready\r\n");
            terminal.hang_up();
            assert_eq!(m.wait_for_session("ended")["verdict"], "clean");
            assert!(m.exists("hung-up"));
        });
    }
}

#[test]
fn the_agent_sees_the_window_size_and_its_changes() {
    in_both_modes(|m, mode| {
        let script = "trap 'stty size; exit' WINCH; stty size; while :; do sleep 0.02; done";
        let mut terminal = m.terminal(&mut m.launch(mode, script));
        terminal.expect("24 80");
        terminal.resize(50, 132);
        terminal.expect("50 132");
        assert!(terminal.wait().success());
    });
}
