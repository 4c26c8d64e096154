//! What the model and the operator are told when work runs into a wall.

use agent_shim_tests::agents::{Agent, BEST_AND_WORST, at_desks};
use agent_shim_tests::{Machine, Mode, Run, on_each};

use crate::agents::assert_has;

#[test]
fn after_a_command_that_a_wall_failed_the_model_gets_the_grant_to_ask_for() {
    at_desks(BEST_AND_WORST, |d| {
        let (data, home) = (d.mkdir("~/data"), d.home.display());
        d.write("~/.pgpass", "");
        d.write(
            "~/.gitconfig",
            d.read("~/.gitconfig") + "[includeIf \"gitdir:~/other/\"]\npath = ~/.pgpass\n",
        );
        d.sh("git init -q ~/other; git init -q --bare ~/bare.git").succeeds();
        d.sh("agent-shim allow write ~/.gitconfig").fails().says("run `git config --global` yourself");
        d.write("~/unrelated", "");
        d.chmod("~/unrelated", 0o444);
        let lines = [
            "python3 -c 'open(\"../data/a.csv\", \"w\")'; mkdir -p ~/.tool/cache; touch ~/unrelated /etc/new; true",
            "git -C ~/other status",
            "echo 'No usable sandbox!'",
            "git config --global pull.ff only; git push ~/bare.git main",
        ];
        for agent in Agent::BOTH {
            d.task(agent, lines.map(|line| agent.shell(line))).finish().succeeds();
            let known = d.model.knows();
            assert_has(&known, &format!("to run `agent-shim allow write {}`", data.display()));
            assert_has(&known, &format!("create it and run `agent-shim allow write {home}/.tool`"));
            assert_has(&known, &format!("`agent-shim allow read {home}/.pgpass`"));
            assert_has(&known, "Start it with `--no-sandbox`");
            assert_has(&known, "without `--global` it can be set here");
            assert_has(&known, &format!("`agent-shim allow write {home}/bare.git`"));
            assert_eq!(known.matches("If the task needs that").count(), 5, "{known}");
        }
        d.task(Agent::Claude, [Agent::Claude.create(data.join("b.csv"))]).finish().succeeds();
        assert_has(&d.model.knows(), &format!("to run `agent-shim allow write {}`", data.display()));
    });
}

#[test]
fn a_denied_script_gets_one_message_and_a_violation_says_what_became_of_the_file() {
    let m = Machine::new();
    m.policy("denied_commands: [deploy]\nfilesystem: {protected: [README.md, src]}");
    m.script("deploy", "#!/bin/sh\necho deployed\n");
    for line in ["./deploy", "$PWD/deploy; exit"] {
        let outcome = m.shim(["run", "--", "bash", "-c", line]).finish().exits(126).never_shows("deployed");
        assert_eq!(outcome.says("is denied by").stderr.lines().count(), 1);
    }
    m.run("rm README.md; echo >> src/main.txt").exits(2).says("); deleted\n").says("); modified\n");
    assert_eq!(m.events("violation")[0]["change"], "deleted");
}

#[test]
fn git_clean_passes_over_what_the_session_may_not_remove() {
    on_each(BEST_AND_WORST, |m| {
        let guarded = [".env", "new [dir]/.env", ".mcp.json", ".vscode/tasks.json"];
        guarded.iter().for_each(|path| _ = m.write(path, "A=1\n"));
        m.policy("filesystem: {protected: [kept/file]}");
        m.write("kept/file", "");
        m.sh("printf '.env\\nkept/\\n' >> .gitignore; git commit -qam Ignore").succeeds();
        let litter = "mkdir -p target; touch target/a b new*/ 'new [dir]/c'";
        m.run(&format!(
            "set -e; {litter}; git clean -qfdX; test ! -e target -a -e b; cd src; git clean -qfdx .."
        ))
        .succeeds();
        assert!(guarded.iter().all(|path| m.exists(path)) && !m.exists("b") && !m.exists("new [dir]/c"));
        assert!(m.exists("kept/file"));
        let (mut agent, _) = m.start_waiting_agent(Mode::Supervise);
        m.write("src/.env", "A=1\n");
        agent.send("git clean -qfdx\n");
        agent.finish();
        assert!(m.exists("src/.env"));
        m.sh("git clean -qfdx; ls -A").never_shows(".env");
    });
}
