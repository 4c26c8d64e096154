//! Settings that the operator saves while a session runs.

use agent_shim_tests::agents::{Agent, BEST_AND_WORST, at_desks};
use agent_shim_tests::{Mode, Run, on_each, wait_until};

use super::is_clean;

const SAVE: &str =
    "git config --global user.name Renamed && git config --global include.path .gitconfig.more &&
    printf 'registry=https://npm.test/\\n//npm.test/:_authToken=hunter2\\n' > ~/new && mv ~/new ~/.npmrc";
const MORE: &str = "[user]\nemail = more@example.com\n";
const READ: &str = "/usr/bin/git var GIT_AUTHOR_IDENT; cat ${NPM_CONFIG_USERCONFIG:-~/.npmrc}";

#[test]
fn a_running_session_gets_the_new_settings_and_not_their_login() {
    on_each(BEST_AND_WORST, |m| {
        m.write("~/.gitconfig.more", MORE);
        let (mut agent, _) = m.start_waiting_agent(Mode::Supervise);
        m.sh(SAVE).succeeds();
        m.sh(READ).prints("hunter2");
        agent.send(&format!("sh -c '{READ}'\n"));
        agent.expect("registry=https://npm.test/");
        m.sh("git config --global user.name Again").succeeds();
        agent.send("git config user.name; HOME=$TMPDIR git config user.name || echo nameless\n");
        let outcome = agent.finish().succeeds().never_shows("hunter2");
        outcome.prints("Renamed <more@example.com>").prints("Again\nnameless");
    });
}

#[test]
fn so_do_the_agents_commands() {
    at_desks(BEST_AND_WORST, |d| {
        d.write("~/.gitconfig.more", MORE);
        d.script("~/read", &format!("#!/bin/sh\n{READ}; npm config get registry\n"));
        for agent in Agent::BOTH {
            d.write("~/.npmrc", "//old.test/:_authToken=hunter2\n");
            let wait = agent.shell("touch started; until [ -e ~/go ]; do sleep 0.05; done");
            let mut task = d.task(agent, [wait, agent.shell("~/read")]);
            let run =
                task.env("PATH", format!("{}:/usr/local/bin:/usr/bin", d.root.join("bin").display())).start();
            wait_until("the agent's command", || d.exists("started"));
            d.sh(&format!("{SAVE} && touch ~/go")).succeeds();
            run.finish().succeeds();
            let found = &d.model.results()[1];
            assert!(found.contains("Renamed <more@") && found.contains("\nhttps://npm.test/"), "{found}");
            assert!(!found.contains("hunter2"), "{found}");
            is_clean(d);
            d.sh("rm started ~/go").succeeds();
        }
    });
}
