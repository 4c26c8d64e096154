//! A worktree's secret files while a session runs, and what stands in for them.

use std::process::Stdio;

use agent_shim_tests::agents::{Agent, at_desk, at_desks};
use agent_shim_tests::{Host, Machine, Run, wait_until};

use super::{is_clean, shimmed};

#[test]
fn a_secret_that_the_operator_saves_or_creates_is_sealed_before_the_next_command() {
    at_desk(|d| {
        d.script("~/search", "#!/bin/sh\ncat .env src/.env.local new/.env .env.linked; git add -A; git ls-files >~/project/listed\n");
        d.mkdir("~/shared");
        for agent in Agent::BOTH {
            d.write(".env", "OLD=hunter1\n");
            let wait = agent.shell("touch started; until [ -e ~/go ]; do sleep 0.05; done");
            let run = d.task(agent, [wait, agent.shell("~/search")]).start();
            wait_until("the agent's command", || d.exists("started"));
            d.sh("echo SAVED=hunter2 > saved && mv saved .env && mkdir -p src new").succeeds();
            d.sh("echo MADE=hunter3 > src/.env.local && echo DEEP=hunter4 > new/.env && echo LINKED=hunter5 > ~/shared/dev.env && ln -s ~/shared/dev.env .env.linked && touch ~/go")
                .succeeds();
            run.finish();
            let found = d.model.results();
            assert_eq!(
                d.read("listed").lines().filter(|name| name.contains(".env")).collect::<Vec<_>>(),
                [".env.linked"]
            );
            d.sh("~/search; git reset -q").prints("hunter2").prints("hunter4");
            assert!(
                ["SAVED", "MADE", "DEEP", "LINKED"]
                    .iter()
                    .all(|key| found[1].contains(&format!("{key}=hidden-by-agent-shim"))),
                "{found:?}"
            );
            d.last_session();
            d.sh("rm -r started ~/go new src/.env.local .env.linked; agent-shim ack; true").succeeds();
        }
    });
}

#[test]
fn without_the_second_wall_a_secret_that_the_operator_saves_is_sealed_before_the_next_program() {
    let m = Machine::new();
    m.write(".env", "OLD=hunter1\n");
    let run = m.walled("echo ready; read line; cat .env").stdin(Stdio::piped()).start();
    run.expect("ready");
    m.sh("echo SAVED=hunter2 > saved && mv saved .env && cat .env").prints("hunter2");
    run.finish().prints("SAVED=hidden-by-agent-shim").never_shows("hunter2");
}

#[test]
fn a_repository_that_the_session_begins_does_not_add_a_hidden_file() {
    let m = Machine::new();
    m.sh("rm -rf .git; echo hunter2 > keys.json").succeeds();
    m.policy("filesystem: {secret: [./keys.json]}");
    m.run("git init -q; git add -A; git ls-files").prints("README.md").never_shows("keys.json");
    m.sh("git add -A; git ls-files").prints("keys.json");
}

#[test]
fn a_tracked_file_that_the_agents_own_rule_hides_is_not_committed_as_emptied_or_deleted() {
    at_desks([Host::USER, Host::ROOT], |d| {
        d.sh("mkdir -p keys/deep && echo hunter2 | tee c.pem keys/deep/b > keys/a && git add -A && git commit -qm Keys")
            .succeeds();
        d.write(
            "~/.claude/settings.json",
            r#"{"sandbox": {"enabled": true}, "permissions": {"deny": ["Read(**/*.pem)", "Read(./keys)"]}}"#,
        );
        d.script("~/commit", "#!/bin/sh\ncat c.pem keys/a; echo more >> README.md\ngit commit -qam All; git add keys; git commit -qm Staged; git commit -qm Keys keys\ngit commit -qm One README.md\n");
        d.model.script([Agent::Claude.shell("~/commit")]);
        d.agent(Agent::Claude, &["-p", "go", "--allowedTools", "Bash"]).finish().succeeds();
        assert!(!d.model.results()[0].contains("hunter2"));
        d.sh("git show HEAD:README.md").prints("more");

        d.sh("git diff --exit-code HEAD").succeeds();
    });
}

#[test]
fn such_a_file_is_not_committed_as_emptied_after_the_operator_saved_it_by_rename() {
    at_desk(|d| {
        d.sh("echo hunter2 > c.pem && git add -A && git commit -qm Key").succeeds();
        d.write(
            "~/.claude/settings.json",
            r#"{"sandbox": {"enabled": true}, "permissions": {"deny": ["Read(**/*.pem)"]}}"#,
        );
        d.script("~/commit", "#!/bin/sh\ncat c.pem; git commit -qam All; echo tried\n");
        let wait = Agent::Claude.shell("touch started; until [ -e ~/go ]; do sleep 0.05; done");
        let run = d.task(Agent::Claude, [wait, Agent::Claude.shell("~/commit")]).start();
        wait_until("the agent's command", || d.exists("started"));
        d.sh("cp c.pem saved && mv saved c.pem && touch ~/go").succeeds();
        run.finish();
        let found = &d.model.results()[1];
        assert!(found.contains("tried") && !found.contains("hunter2"), "{found}");
        assert_eq!(d.sh("git show HEAD:c.pem").stdout, "hunter2\n");
    });
}

#[test]
fn a_secret_link_cannot_hide_a_program_or_settings() {
    at_desk(|d| {
        d.symlink(d.script("~/guard", "#!/bin/sh\necho guarding\n"), ".env.one");
        d.symlink(d.write("~/rules.json", "{\"rules\": 1}"), ".env.two");
        d.run("~/guard; cat ~/rules.json").prints("guarding").prints("rules");
    });
}

#[test]
fn a_copy_of_the_template_can_be_removed_again() {
    at_desk(|d| {
        d.write(".env.example", "KEY=fill-me-in\n");
        d.script("~/make", "#!/bin/sh\ncp .env.example .env\n");
        d.script("~/remove", "#!/bin/sh\nrm .env && echo removed\n");
        assert!(shimmed(d, Agent::Codex, &["~/make", "~/remove"])[1].contains("removed"));
        is_clean(d);
    });
}

#[test]
fn a_hidden_file_shows_its_keys_and_git_does_not_add_it() {
    at_desk(|d| {
        d.write("~/.config/git/ignore", "*.swp\n");
        d.sh("echo DATABASE=hunter2 | tee .env > 'odd [name].env' && mkdir 'a b' && cp .env 'a b'/ && touch x.swp new").succeeds();
        d.policy("filesystem: {secret: ['*.env']}");
        let outcome =
            d.run(". ./.env && echo ${DATABASE:-default} && git add -A && git commit -qm All").succeeds();
        outcome.prints("hidden-by-agent-shim").never_shows("hunter2");
        assert_eq!(d.sh("git show --format= --name-only").stdout, "new\n");
        d.sh("git reset -q --hard && cat .env && git add -A && git status --short")
            .prints("hunter2")
            .prints("A  .env");
    });
}

#[test]
fn a_worktree_that_claude_makes_is_left_with_no_stand_in() {
    at_desk(|d| {
        d.write(".env", "KEY=hunter2\n");
        d.sh("echo .env | tee .gitignore > .worktreeinclude && git add -A && git commit -qm Include")
            .succeeds();
        d.script("~/search", "#!/bin/sh\ncat .env; touch kept\n");
        d.task(Agent::Claude, [Agent::Claude.shell("~/search")]).args(["-w", "side"]).finish().succeeds();
        assert!(d.model.results()[0].contains("KEY=hidden-by-agent-shim"), "{:?}", d.model.results());
        is_clean(d);
        assert!(d.exists(".claude/worktrees/side/kept") && !d.exists(".claude/worktrees/side/.env"));
        d.shim(["log"]).finish().prints("copy .env there");
    });
}

#[test]
fn a_secret_that_the_agent_made_stays_its_own_until_the_operator_fills_it_in() {
    at_desk(|d| {
        d.script("setup", "#!/bin/sh\necho B=by-script > src/.env\n");
        d.script("~/search", "#!/bin/sh\ncat .env src/.env .env.local\n");
        for agent in Agent::BOTH {
            let wait = "touch started; until [ -e ~/go ]; do sleep 0.05; done";
            let lines = ["echo A=by-line > .env", "./setup; ls .env.local", "~/search", wait, "~/search"];
            let run = d.task(agent, lines.map(|line| agent.shell(line))).start();
            wait_until("the agent's command", || d.exists("started"));
            d.sh("echo A=hunter2 >> .env; echo C=hunter2 > .env.local; touch ~/go").succeeds();
            run.finish();
            let found = d.model.results();
            assert!(found[2].contains("A=by-line") && found[2].contains("B=by-script"), "{found:?}");
            assert!(found[4].contains("by-script") && !found[4].contains("hunter2"), "{found:?}");
            d.last_session();
            d.sh("~/search; rm started ~/go .env* src/.env; agent-shim ack").prints("hunter2");
        }
    });
}
