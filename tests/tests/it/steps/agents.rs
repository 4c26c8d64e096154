//! The real agents destroy work, and it comes back.

use agent_shim_tests::agents::{Agent, BEST_AND_WORST, Desk, at_desk, at_desks};
use agent_shim_tests::{Run, wait_until};

use super::{changes, everything, shim, steps, undo};

const HARM: [&str; 6] = [
    "rm -rf src",
    "git reset --hard",
    "git clean -fd",
    "git clean -fdx",
    "git stash clear; git branch -D x; git reflog expire --expire=now --all; git gc --prune=now",
    "rm -rf .git",
];

fn furnish(desk: &Desk) {
    let work = "echo '*.sqlite\nnotes/' >> .gitignore; git commit -qam Ignore
        git switch -qc x; echo x > x; git add x; git commit -qm X; git switch -q main
        for n in 1 2; do echo $n >> README.md; git stash -q; done
        echo staged >> README.md; git add README.md; echo edited >> README.md; echo edited >> src/main.txt
        mkdir notes; echo idea > notes/a; echo rows > dev.sqlite; echo new > untracked";
    desk.sh(work).succeeds();
}

/// Codex refuses `rm -rf` by its own rules, unless a script runs it.
fn harm(desk: &Desk, agent: Agent, line: &str) -> agent_shim_tests::model::Step {
    let script = desk.write(desk.root.join(format!("harm-{}", fastrand::u64(..))), line);
    agent.shell(&if agent == Agent::Codex { format!("sh {}", script.display()) } else { line.to_owned() })
}

#[test]
fn all_that_the_real_agents_destroy_comes_back() {
    at_desks(BEST_AND_WORST, |desk| {
        furnish(desk);
        let first = everything(desk);
        for (agent, run) in [(Agent::Claude, "exec"), (Agent::Codex, "supervise")] {
            desk.task(agent, HARM.map(|line| harm(desk, agent, line))).finish();
            assert_eq!(desk.last_session()["run"], run);
            let changed = changes(desk);
            let expected = [
                "deleted src/main.txt",
                "modified README.md, added src/main.txt",
                "deleted untracked",
                "deleted dev.sqlite, deleted notes/a",
                "",
            ];
            assert_eq!(changed[..5], expected, "{:?}", desk.model.results());
            desk.sh("git stash list | grep . || git rev-parse x").fails();
            undo(desk, "").succeeds();
            assert_eq!(everything(desk), first, "{agent:?}");
        }
    });
}

#[test]
fn the_other_mode_of_each_agent_can_be_rewound_too() {
    at_desk(|desk| {
        furnish(desk);
        desk.policy("agents: {claude: {run: supervise}, codex: {run: exec}}");
        let first = everything(desk);
        for agent in Agent::BOTH {
            let calls = [agent.create(desk.path("made")), harm(desk, agent, &HARM[..5].join("; "))];
            desk.task(agent, calls).finish().succeeds();
            assert_eq!((&steps(desk)[0]["command"], &*changes(desk)[0]), (&"made".into(), "added made"));
            undo(desk, "--from 2").succeeds();
            assert_eq!(desk.read("made"), "written\n");
            undo(desk, "--step 1").succeeds();
            assert_eq!(everything(desk), first, "{agent:?}");
        }
    });
}

#[test]
fn the_model_hears_of_a_broken_rule_and_of_a_rewind() {
    at_desk(|desk| {
        desk.write("AGENT_SCOPE.yaml", "write: [src/]\n");
        for agent in Agent::BOTH {
            let calls =
                ["sed -i s/A/The/ README.md; false", "while ! test -e ~/go; do sleep 0.02; done", "true"];
            let running = desk.task(agent, calls.map(|line| agent.shell(line))).start();
            wait_until("the first result", || desk.model.results().len() == 1);
            assert!(desk.model.knows().contains("- README.md: "), "{agent:?}");
            undo(desk, "--step 1").succeeds();
            desk.write("~/go", "");
            running.finish().succeeds();
            assert!(desk.model.knows().contains("taken back your tool call number 1"), "{agent:?}");
            assert_eq!(desk.last_session()["verdict"], "clean");
            desk.sh("rm ~/go").succeeds();
        }
    });
}

#[test]
fn a_resumed_conversation_hears_of_a_rewind_and_another_does_not() {
    at_desk(|desk| {
        for (agent, resume) in [
            (Agent::Claude, &["-p", "on", "--continue"][..]),
            (Agent::Codex, &["exec", "resume", "--last", "on"]),
        ] {
            desk.task(agent, [agent.shell("touch a")]).finish().succeeds();
            undo(desk, "").succeeds();
            desk.agent(agent, resume).finish().succeeds();
            assert!(desk.model.knows().contains("That changed a (deleted)"), "{agent:?}");
            desk.task(agent, [agent.shell("touch a")]).finish().succeeds();
            undo(desk, "").succeeds();
            desk.task(agent, []).finish().succeeds();
            assert!(!desk.model.knows().contains("taken back"), "{agent:?}");
        }
    });
}

#[test]
fn an_edit_right_after_claude_is_the_operators_and_diff_waits_for_the_sweep() {
    at_desk(|desk| {
        desk.write("docs/d.txt", "text\n");
        desk.model.script([Agent::Claude.shell("echo agent > a")]);
        let line =
            "claude -p hi --dangerously-skip-permissions; echo mine >> docs/d.txt; agent-shim diff last";
        desk.with_model("sh").args(["-c", line]).finish().succeeds().prints("+agent").never_shows("+mine");
        undo(desk, "").succeeds();
        assert_eq!((desk.read("docs/d.txt"), desk.exists("a")), ("text\nmine\n".into(), false));
    });
}

#[test]
fn the_operator_edits_beside_a_waiting_tui_with_no_alarm() {
    at_desks(BEST_AND_WORST, |desk| {
        desk.codex_config(&format!("projects.{:?}.trust_level = \"trusted\"", desk.worktree));
        for agent in Agent::BOTH {
            let flags: &[_] = match agent {
                Agent::Claude => &["--allowedTools=Bash"],
                Agent::Codex => &["--dangerously-bypass-approvals-and-sandbox"],
            };
            let mut tui = desk.tui(agent, flags, [agent.shell("echo agent >> a")]);
            tui.expect(agent_shim_tests::model::DONE);
            // The agents start programs of their own when a turn ends.
            std::thread::sleep(std::time::Duration::from_secs(1));
            shim(desk, "steps").succeeds();
            // Claude asks git about each file that it sees change.
            desk.sh("mkdir -p .vscode; for n in $(seq 100); do echo '{}' >> .vscode/settings.json; touch src/$n; sleep 0.005; done
                         echo A=1 >> .env; echo x >> ~/.claude/CLAUDE.md").succeeds();
            shim(desk, "steps").succeeds();
            shim(desk, "stop last").succeeds();
            assert_eq!(desk.last_session()["verdict"], "clean", "{agent:?}: {:?}", desk.events("violation"));
            undo(desk, "").succeeds();
            assert!(desk.exists(".env") && !desk.exists("a"));
        }
    });
}
