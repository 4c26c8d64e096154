//! What one worktree's sessions and grants mean for the others, and for a worktree that is renamed.

use std::process::{Command, Stdio};

use agent_shim_tests::{Host, Machine, Outcome, Run, on_each};

fn walled_in(m: &Machine, worktree: &str, script: &str) -> Command {
    let mut command = m.walled(script);
    command.current_dir(m.path(worktree));
    command
}

fn run_in(m: &Machine, worktree: &str, script: &str) -> Outcome {
    walled_in(m, worktree, script).finish()
}

fn add_tickets(m: &Machine) {
    m.write("AGENT_SCOPE.yaml", "write: [src/]\n");
    m.sh("git add . && git commit -qm Scope && git worktree add -q ~/a && git worktree add -q ~/b")
        .succeeds();
}

#[test]
fn one_tickets_exclude_line_neither_stops_the_others_nor_counts_for_them_until_ack() {
    on_each([Host::USER, Host::USER.without_namespaces()], |m| {
        add_tickets(m);
        m.write(".git/info/exclude", "*.mine\n");
        let script = "echo '*.stray' >> $(git rev-parse --git-path info/exclude); echo written; read line";
        let live = walled_in(m, "~/a", script).stdin(Stdio::piped()).start();
        live.expect("written");
        run_in(m, "~/b", "touch 1.mine 1.stray").exits(2).says("1.stray").never_shows("1.mine");
        live.finish().says("info/exclude");

        for worktree in ["~/b", "~/project"] {
            run_in(m, worktree, "touch 2.mine 2.stray").exits(2).says("2.stray").never_shows("2.mine");
        }
        m.sh("cd ~/b; agent-shim ack").succeeds().prints("info/exclude");
        run_in(m, "~/b", "touch 3.stray").succeeds();
    });
}

#[test]
fn a_worktree_that_is_removed_under_its_session_stops_no_other() {
    let m = Machine::new();
    add_tickets(&m);
    let [removed, other] = ["~/a", "~/b"]
        .map(|it| walled_in(&m, it, "echo ready; read line; true").stdin(Stdio::piped()).start());
    [&removed, &other].iter().for_each(|session| session.expect("ready"));
    m.sh("git worktree remove --force ~/a").succeeds();
    removed.finish().exits(2);
    other.finish().succeeds();
    m.sh("git worktree add -q --detach ~/later/a; git init -q ~/unrelated").succeeds();
    for worktree in ["~/b", "~/project", "~/later/a", "~/unrelated"] {
        run_in(&m, worktree, "true").succeeds();
    }
}

#[test]
fn a_grant_in_the_main_checkout_reaches_its_linked_worktrees_and_no_other() {
    let m = Machine::new();
    m.mkdir("~/data");
    m.sh("git worktree add -q ~/linked; git clone -q . ~/clone").succeeds();
    ["~/project", "~/linked", "~/clone"]
        .iter()
        .for_each(|it| _ = m.write(format!("{it}/.env"), "KEY=hunter2"));
    let script = "cat .env; touch ~/data/new";
    run_in(&m, "~/linked", script).fails().never_shows("hunter2");
    m.sh("agent-shim allow write ~/data && agent-shim allow read .env").succeeds();
    run_in(&m, "~/linked", script).succeeds().prints("hunter2");
    m.sh("cd ~/linked; agent-shim allow list").prints("/project:").prints("/data");
    run_in(&m, "~/clone", script).fails().never_shows("hunter2");
}

#[test]
fn a_renamed_worktree_keeps_its_block_its_last_session_and_its_undo() {
    let m = Machine::new();
    m.run("echo evil > .envrc; rm README.md").exits(2);
    m.sh("mv ~/project ~/renamed; mkdir ~/project").succeeds();
    run_in(&m, "~/renamed", "true").exits(1).says("renamed/.envrc");
    m.sh("mv ~/renamed ~/again; cd ~/again; agent-shim undo last").succeeds();
    assert!(m.exists("~/again/README.md") && !m.exists("~/again/.envrc") && !m.exists("README.md"));
    run_in(&m, "~/again", "true").succeeds();
}

#[test]
fn a_new_worktree_at_the_old_path_does_not_lift_the_block_of_the_renamed_one() {
    let m = Machine::new();
    m.run("echo evil > .envrc").exits(2);
    m.sh("cd; mv project renamed; git clone -q renamed project").succeeds();
    m.run("true").succeeds();
    run_in(&m, "~/renamed", "true").exits(1).says("renamed/.envrc");
}

#[test]
fn blocks_and_undo_outlast_a_trail_that_is_moved_aside() {
    let m = Machine::new();
    let move_aside = || m.sh(&format!("cd {}; mkdir -p old; mv trail.db* old", Machine::STATE)).succeeds();
    m.run("echo fine > .mcp.json").exits(2);
    m.shim(["ack"]).finish().succeeds();
    m.run("echo evil > .envrc; rm README.md").exits(2);
    move_aside();
    m.run("true").exits(1).says(".envrc").never_shows(".mcp.json");
    m.shim(["undo", "last"]).finish().succeeds();
    assert!(m.exists("README.md") && m.exists(".mcp.json"));

    let lost = m.walled("echo evil > .envrc; echo written; read line").stdin(Stdio::piped()).start();
    lost.expect("written");
    m.kill_watcher();
    move_aside();
    m.run("true").exits(1).says("lost its watcher").says(".envrc");
}

#[test]
fn a_ticket_that_sees_another_worktree_half_made_does_not_answer_for_it() {
    let m = Machine::new();
    add_tickets(&m);
    let live = walled_in(&m, "~/a", "echo ready; read line; true").stdin(Stdio::piped()).start();
    live.expect("ready");
    // The stages of `git worktree add -b`. Asking for the steps makes the watcher look.
    for stage in [
        "git branch late",
        "git worktree add -q --detach --no-checkout ~/late; printf '%040d\\n' 0 > .git/worktrees/late/HEAD",
        "echo 'ref: refs/heads/late' > .git/worktrees/late/HEAD; git -C ~/late reset -q --hard",
    ] {
        m.sh(&format!("{stage} && cd ~/a && agent-shim steps last")).succeeds();
    }
    run_in(&m, "~/late", "touch stray; git add stray; git commit -qm Stray").exits(2);
    live.finish().succeeds();
}
