//! Homes and projects whose files lie elsewhere than they seem.

use agent_shim_tests::{Host, Machine, Mode, Run, on_each};

const HOSTS: [Host; 2] = [Host::USER, Host::USER.without_namespaces()];

#[test]
fn another_agents_linked_settings_govern_every_launch() {
    on_each(HOSTS, |m| {
        let settings = m.write("claude/settings.json", "{}");
        m.symlink(settings, "~/.claude/settings.json");
        m.sh("git add . && git commit -qm Settings && mkdir ~/other").succeeds();
        m.run("echo edited >> README.md").succeeds();
        m.run("echo '{\"hooks\": 1}' > claude/settings.json").exits(2).says("claude/settings.json");
        m.walled("true").current_dir(m.path("~/other")).finish().exits(1).says("agent-shim ack");
    });
}

#[test]
fn linked_settings_that_a_lost_session_changed_govern_every_launch_too() {
    let m = Machine::new();
    m.symlink(m.write("claude/settings.json", "{}"), "~/.claude/settings.json");
    m.sh("git add . && git commit -qm Settings && mkdir ~/other").succeeds();
    let (mut agent, _) = m.start_waiting_agent(Mode::Supervise);
    agent.send("echo '{\"hooks\": 1}' > claude/settings.json; echo written\n");
    agent.expect("written");
    m.kill_watcher();
    m.wait_for_session("lost");
    m.walled("true").current_dir(m.path("~/other")).finish().exits(1).says("agent-shim ack");
}

#[test]
fn an_agent_started_in_its_own_folder_cannot_change_its_settings_unseen() {
    on_each(HOSTS, |m| {
        m.write("~/.claude/settings.json", "{}");
        let script = "touch notes; echo '{\"hooks\": 1}' > settings.json";
        m.launch(Mode::Exec, script).current_dir(m.path("~/.claude")).finish();
        assert!(m.exists("~/.claude/notes"));
        let verdict = m.wait_for_session("ended")["verdict"].clone();
        assert_eq!(m.read("~/.claude/settings.json") == "{}", m.host.has_seals());
        assert_eq!(verdict, if m.host.has_seals() { "clean" } else { "violations" });
    });
}

#[test]
fn a_secret_that_is_linked_file_by_file_is_hidden_at_its_target() {
    on_each(HOSTS, |m| {
        m.symlink(m.write("~/dotfiles/credentials", "hunter2"), "~/.aws/credentials");
        m.write("~/dotfiles/vimrc", "set number");
        m.sh("cat ~/dotfiles/*").prints("hunter2");
        m.run("cat ~/dotfiles/*").prints("set number").never_shows("hunter2");
    });
}

#[test]
fn a_repository_within_another_keeps_its_policy() {
    let m = Machine::new();
    m.sh("git init -q src").succeeds();
    m.walled("/bin/echo hello").current_dir(m.path("src")).finish().succeeds();
    m.write("AGENT_POLICY.yaml", "version: 1\ndenied_commands: [echo hello]\n");
    m.walled("/bin/echo hello").current_dir(m.path("src")).finish().fails().says("is denied");
}

#[test]
fn the_callers_own_redirection_is_no_violation() {
    let m = Machine::new();
    m.write("AGENT_SCOPE.yaml", "write: [src/]\n");
    m.sh("agent-shim run -- echo hello > run.log 2> errors.log").succeeds();
    m.run("echo more >> run.log").exits(2).says("run.log");
}

#[test]
fn the_operators_choice_of_what_git_pushes_stands() {
    let m = Machine::new();
    let set_up = "git init -q --bare target/remote && git remote add origin target/remote && git push -q origin main:feature \
        && git config --global push.default upstream && git checkout -qb mine origin/feature";
    m.sh(set_up).succeeds();
    m.run("git commit -q --allow-empty -m Mine && git push -q && git -C target/remote branch")
        .succeeds()
        .never_shows("mine\n");
    m.sh("git -C target/remote log --format=%s feature").prints("Mine");
}

#[test]
fn a_second_repository_that_is_granted_keeps_its_hooks() {
    on_each(HOSTS, |m| {
        m.sh("git init -q ~/docs").succeeds();
        m.policy("filesystem: {writable: [~/docs]}");
        m.run("git -C ~/docs commit -q --allow-empty -m Start").succeeds();
        let hook = m.run("touch ~/docs/.git/hooks/pre-commit");
        hook.exits(if m.host.has_seals() { 1 } else { 2 }).says("pre-commit");
        m.sh("touch ~/docs/.git/hooks/pre-commit").succeeds();
    });
}
