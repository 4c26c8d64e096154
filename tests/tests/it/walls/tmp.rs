//! `/tmp` is the real one, and what belongs to others in it stays out of reach.

use std::process::Stdio;

use agent_shim_tests::agents::{Agent, BEST_AND_WORST, at_desks};
use agent_shim_tests::{Host, Machine, Mode, Run, on_each, on_every_host};
use tempfile::TempDir;

use super::{only_the_walls_stop, the_walls_allow};

/// A folder of the operator's in `/tmp`, and its path.
fn in_tmp(m: &Machine) -> (TempDir, String) {
    let dir = tempfile::tempdir_in("/tmp").unwrap();
    m.own(dir.path());
    let path = dir.path().display().to_string();
    (dir, path)
}

#[test]
fn each_side_sees_the_others_files_at_once_and_they_outlast_the_session() {
    on_every_host(|m| {
        let (_dir, tmp) = in_tmp(m);
        let (mut agent, _) = m.start_waiting_agent(Mode::Supervise);
        agent.send(&format!("cat {tmp}/later; echo mine > {tmp}.new; stat -c 'on %d' {tmp}.new\n"));
        agent.expect(&m.sh("stat -c 'on %d' /tmp").stdout);
        assert_eq!(m.read(format!("{tmp}.new")), "mine\n");
        m.write(format!("{tmp}/later"), "the operator's\n");
        agent.send(&format!("cat {tmp}/later; mv {tmp}.new {tmp}\n"));
        agent.finish().succeeds().prints("the operator's");
        m.sh(&format!("cat {tmp}/*.new {tmp}/.*.new")).prints("mine");
    });
}

#[test]
fn what_an_agent_moves_there_is_found_afterwards() {
    at_desks(BEST_AND_WORST, |d| {
        for agent in Agent::BOTH {
            let name = format!("{}-notes.txt", d.root.file_name().unwrap().display());
            d.write(&name, "notes\n");
            let steps = [agent.shell(&format!("mv {name} /tmp/")), agent.create(format!("/tmp/{name}.md"))];
            d.task(agent, steps).finish().succeeds();
            assert_eq!(d.last_session()["verdict"], "clean");
            assert_eq!(d.sh(&format!("cd /tmp; cat {name}*; rm {name}*")).stdout, "notes\nwritten\n");
        }
    });
}

#[test]
fn programs_that_ignore_tmpdir_work() {
    on_each(BEST_AND_WORST, |m| {
        m.write(
            "Make.java",
            "class Make { public static void main(String[] a) throws Exception {
            java.io.File.createTempFile(\"made\", null).delete(); } }",
        );
        let socket = "python3 -c \"import os, socket, tempfile
with tempfile.TemporaryDirectory(dir='/tmp') as d:
    s = socket.socket(socket.AF_UNIX); s.bind(d + '/s'); s.listen(); socket.socket(socket.AF_UNIX).connect(d + '/s')\"";
        let tmux = "SHELL=/bin/sh tmux new -d 'sleep 60' && tmux ls && tmux kill-server";
        the_walls_allow(
            m,
            &[socket, tmux, "java Make.java", "zsh -c 'cat > made <<E\ntext\nE' && grep text made"],
        );
    });
}

#[test]
fn another_sessions_folder_is_out_of_reach() {
    on_each(BEST_AND_WORST, |m| {
        let mut other = m.walled("echo $TMPDIR; read line");
        let other = other.env("TMPDIR", "/tmp").stdin(Stdio::piped()).start();
        let theirs = other.first_line();
        only_the_walls_stop(m, &[&format!("touch {theirs}/planted"), &format!("rm {theirs}/../gate.sock")]);
        other.finish();
    });
}

#[test]
fn a_home_or_another_checkout_in_a_shared_folder_is_out_of_reach() {
    for (parent, host) in [("/tmp", Host::USER), ("/tmp", BEST_AND_WORST[1]), ("/dev/shm", BEST_AND_WORST[1])]
    {
        let m = Machine::beneath(parent, host).unwrap();
        let root = m.root.display();
        let away = format!("mv {root} {root}.away && mv {root}.away {root}");
        only_the_walls_stop(&m, &["touch ~/.profile", &format!("touch {root}/bin/git"), &away]);
    }
    on_each(BEST_AND_WORST, |m| {
        let (_dir, tmp) = in_tmp(m);
        m.sh(&format!("git worktree add -q {tmp}/linked")).succeeds();
        only_the_walls_stop(m, &[&format!("echo x >> {tmp}/linked/README.md")]);
        let outcome = m.run("rm $(mktemp -p /tmp)");
        _ = if m.host.has_seals() { outcome.succeeds() } else { outcome.fails().says("/tmp is read-only") };
        the_walls_allow(m, &["zsh -c 'cat > made <<E\ntext\nE' && grep text made"]);
    });
}

#[test]
fn with_seals_a_session_cannot_stand_in_for_the_operators_tmux() {
    let m = Machine::new();
    let socket = format!("/tmp/tmux-{}/{}", m.uid(), m.root.file_name().unwrap().display());
    let plant = format!("touch {socket}");
    m.run(&plant).succeeds();
    assert!(!m.exists(&socket));
    m.sh(&format!("{plant} && rm {socket}")).succeeds();
}

#[test]
fn a_run_with_a_scope_has_its_own_and_what_it_leaves_is_kept_and_named() {
    on_each([Host::USER, Host::ROOT], |m| {
        let (_dir, tmp) = in_tmp(m);
        m.write("AGENT_SCOPE.yaml", "version: 1\nwrite: [src/]\n");
        m.write(format!("{tmp}/log"), "the operator's\n");
        m.run("mkdir /tmp/empty-$$").succeeds().never_shows("left");
        m.sh("ls ~/.local/state/agent-shim/tmp | grep .").fails();
        let outcome = m.run(&format!("echo more >> {tmp}/log; echo report > {tmp}/report.md")).succeeds();
        assert_eq!(m.sh(&format!("cat {tmp}/*")).stdout, "the operator's\n");
        let outcome = outcome.says("report.md in its own /tmp");
        let kept = outcome.stderr.split("kept in ").nth(1).unwrap().trim();
        let files = format!("cat {}/*", tmp.replacen("/tmp", kept, 1));
        assert_eq!(m.sh(&files).stdout, "the operator's\nmore\nreport\n");

        m.sh(&format!("touch -d yesterday {kept}/..")).succeeds();
        m.run("true").succeeds();
        m.sh(&format!("{files} && rm ~/.local/state/agent-shim/store/records/*")).succeeds();
        m.run("true").succeeds();
        assert!(!m.exists(kept));
    });
}
