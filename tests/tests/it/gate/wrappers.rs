//! The PATH wrappers.

use agent_shim_tests::{Host, Machine, cannot_run, under_another_listener};

use super::{RULE, deny_pushes, was_pushed};

#[test]
fn the_wrappers_remain_where_no_listener_can_be_had() {
    if Host::USER.abi() < 9 {
        return cannot_run("below Landlock ABI 9 a launch with no listener is refused");
    }
    let m = Machine::new();
    deny_pushes(&m);
    under_another_listener(|| {
        for push in [
            "git push origin main",
            "bash -lc 'git -C . push origin main'",
            "echo push origin main | xargs git",
        ] {
            m.run(push).fails().says(RULE);
            assert!(!was_pushed(&m), "{push}");
        }
        m.run("git log --format=%s && /usr/bin/git push -q origin main").succeeds().prints("Start");
    });
    assert!(was_pushed(&m));
    assert_eq!(m.events("command-denied").iter().filter(|event| event["door"] == "wrapper").count(), 3);
    assert_eq!(m.sessions()[0]["holds"]["denied commands"], "not covered");
}

#[test]
fn a_program_that_is_not_installed_gets_no_wrapper() {
    let m = Machine::new();
    m.policy("denied_commands: [absent-tool]");
    m.run("command -v git; command -v absent-tool").fails().prints("/agent-shim-");
}

#[test]
fn a_wrapper_that_a_build_remembered_works_after_the_session() {
    let m = Machine::new();
    m.run("command -v git > found && env -i $(cat found) version").succeeds().prints("git version");
    m.sh("grep -q wrappers found && $(cat found) version").succeeds().prints("git version");
}

#[test]
fn a_wrapped_program_can_run_itself_again() {
    let m = Machine::new();
    m.policy("denied_commands: ['again never']");
    m.script("~/.local/bin/again", "#!/bin/sh\n[ -n \"$AGAIN\" ] && echo twice || AGAIN=1 exec again\n");
    m.run("command -v again && again").succeeds().prints("wrappers").prints("twice");
}

#[test]
fn a_version_manager_that_hands_back_to_path_does_not_loop() {
    let m = Machine::new();
    let manager = "#!/bin/sh\nfor dir in $(echo $PATH | tr : ' '); do\n\
        [ $dir != $HOME/.local/bin ] && [ -x $dir/git ] && exec $dir/git \"$@\"\ndone\n";
    m.script("~/.local/bin/git", manager);
    m.run("git version").succeeds().prints("git version");
}

#[test]
fn a_denied_command_is_named_once_and_no_interpreter_is_blamed() {
    let m = Machine::new();
    deny_pushes(&m);
    for push in ["git push origin main", "env -u AGENT_SHIM_SESSION git push origin main"] {
        let outcome = m.run(&format!("bash -c '{push}; exit $?'")).exits(126).never_shows("interpreter");
        assert_eq!(outcome.stderr.matches(RULE).count(), 1, "{outcome}");
        assert!(!was_pushed(&m));
    }
}
