//! `steps`, `diff --step`, `undo --step` and `undo --from`.

use agent_shim_tests::Machine;
use fastrand::Rng;
use serde_json::json;

use super::{Session, changes, everything, shim, steps, undo};
use crate::sweep::random::some_edits;

#[test]
fn each_call_is_a_step_with_its_command_and_changes() {
    let machine = Machine::new();
    let mut session = Session::start(&machine);
    session.step("cat README.md; API_TOKEN=hunter2hunter2 true");
    session.step("echo one > a; rm src/main.txt");
    session.begin("denied", "Bash", json!({"command": "sudo true"}));
    session.step("echo two >> a");
    let expected = ["", "added a, deleted src/main.txt", "", "modified a"];
    assert_eq!(changes(&machine), expected);
    shim(&machine, "diff last").succeeds().prints("+one\n+two\n");
    assert!(session.finish().is_empty());

    assert_eq!(changes(&machine), expected);
    let listed = steps(&machine);
    assert_eq!((&listed[1]["step"], &listed[1]["tool"]), (&json!(2), &json!("Bash")));
    assert_eq!(
        (&listed[1]["command"], &listed[2]["refused"]),
        (&json!("echo one > a; rm src/main.txt"), &json!(true))
    );
    shim(&machine, "steps").succeeds().prints("cat README.md").prints("→ modified a").never_shows("hunter2");
    shim(&machine, "log last").succeeds().prints("cat README.md").never_shows("hunter2");
    shim(&machine, "diff last --step 4").succeeds().prints(" one\n+two\n").never_shows("main.txt");
    shim(&machine, "diff last --step 5").exits(1).says("has 4 steps");
    undo(&machine, "--from 0").exits(1).says("has 4 steps");
}

#[test]
fn a_run_is_one_step_and_can_be_undone_while_it_runs() {
    let machine = Machine::new();
    let (mut agent, _) = machine.start_waiting_agent(agent_shim_tests::Mode::Supervise);
    agent.send("rm -r src; echo gone\n");
    agent.expect("gone");
    assert_eq!(changes(&machine), ["deleted src/main.txt"]);
    undo(&machine, "").succeeds();
    assert_eq!(machine.read("src/main.txt"), "The source.\n");
    agent.send("touch new\n");
    agent.finish().succeeds();
    assert_eq!(changes(&machine), ["added new, deleted src/main.txt"]);
    assert_eq!(steps(&machine)[0]["tool"], "run");
    undo(&machine, "--step 1").succeeds();
    assert!(!machine.exists("new"));
}

#[test]
fn one_step_comes_out_of_a_file_that_later_steps_edited() {
    let machine = Machine::new();
    machine.sh("seq 20 > list").succeeds();
    let mut session = Session::start(&machine);
    session.step("sed -i 's/^2$/two/' list");
    session.step("sed -i 's/^18$/eighteen/' list");
    session.step("sed -i 's/^eighteen$/xviii/' list");
    undo(&machine, "--step 2").exits(2).says("left list");
    undo(&machine, "--step 1").succeeds();
    machine.sh("seq 20 | sed s/^18$/xviii/ | cmp - list").succeeds();
    let told = session.step("true");
    assert!(
        told.contains("taken back your tool call number 1") && told.contains("list (modified)"),
        "{told}"
    );
    assert_eq!(session.step("true"), "");
    session.finish();
    undo(&machine, "").succeeds();
    machine.sh("seq 20 | cmp - list").succeeds();
}

#[test]
fn a_step_that_breaks_a_rule_is_told_at_once_and_can_put_it_right() {
    let machine = Machine::new();
    machine.write("AGENT_SCOPE.yaml", "write: [src/]\n");
    let mut session = Session::start(&machine);
    assert_eq!(session.step("echo x >> src/main.txt"), "");
    let told = session.step("sed -i s/A/The/ README.md");
    assert!(told.contains("additionalContext") && told.contains("README.md: "), "{told}");
    shim(&machine, "steps").prints("modified README.md (violation)");
    assert_eq!(session.step("git checkout README.md"), "");
    let told = session.step("git rm -q --cached README.md; git commit -qm Untrack");
    assert!(told.contains("README.md: "), "{told}");
    assert_eq!(steps(&machine)[3]["refs"][0]["name"], "refs/heads/main");
    assert_eq!(session.step("git reset -q --hard HEAD~"), "");
    assert!(session.finish().is_empty());
}

fn git_command(random: &mut Rng) -> String {
    let name = ["one", "two"][random.usize(..2)];
    let command = match random.u8(..8) {
        0 | 1 => "git add -A; git commit -m more".into(),
        2 => "git stash -u".into(),
        3 => format!("git branch -f {name}"),
        4 => format!(
            "git branch -D {name}; git stash drop; git reflog expire --expire=now --all; git gc --prune=now"
        ),
        5 => "git reset --hard HEAD~; git clean -fd".into(),
        6 => format!("git tag -f v{name}; git add -A"),
        _ => "git stash pop".into(),
    };
    format!("({command}) > /dev/null 2>&1; true")
}

#[test]
fn random_steps_rewind_to_each_one() {
    for seed in 0..2 {
        let (machine, mut random) = (Machine::new(), Rng::with_seed(seed));
        machine.write(".gitignore", "b\n");
        machine.sh(&some_edits(&mut random, false, 20)).succeeds();
        let (mut session, mut copies) = (Session::start(&machine), Vec::new());
        for _ in 0..12 {
            copies.push(everything(&machine));
            let count = random.usize(1..8);
            session.step(&if random.u8(..3) == 0 {
                git_command(&mut random)
            } else {
                some_edits(&mut random, false, count)
            });
        }
        let last = everything(&machine);
        let rewind = |step: usize| {
            undo(&machine, &format!("--from {step}")).succeeds();
            assert_eq!(everything(&machine), copies[step - 1], "seed {seed}, step {step}");
        };
        let redo = || {
            undo(&machine, "--redo").succeeds();
            assert_eq!(everything(&machine), last, "seed {seed}");
        };
        let walk_back = || (1..=copies.len()).rev().for_each(rewind);
        let mut jump = || {
            rewind(random.usize(1..=6));
            redo();
        };
        jump();
        if seed % 2 == 0 {
            walk_back();
            redo();
        }
        session.finish();
        jump();
        walk_back();
    }
}
