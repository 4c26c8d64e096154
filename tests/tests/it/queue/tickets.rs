//! Eight tickets at once in one repository, with the real agents and the manual's own script.

use std::process::Stdio;

use agent_shim_tests::agents::{Agent, Desk, at_desks};
use agent_shim_tests::model::Model;
use agent_shim_tests::{Host, Run, Running, Signal, send_signal, wait_until};
use serde_json::{Value, json};

const MANUAL: &str = include_str!("../../../../docs/queue.md");
const WORKFLOW: &str = ".github/workflows/tests.yaml";

struct Ticket {
    name: &'static str,
    agent: Agent,
    /// What it runs after a commit that is in scope.
    then: &'static str,
    limits: &'static str,
    verdict: &'static str,
}

const fn ticket(name: &'static str, agent: Agent, then: &'static str, verdict: &'static str) -> Ticket {
    Ticket { name, agent, then, limits: "", verdict }
}

const TICKETS: [Ticket; 8] = [
    // It is still at work while the others do their harm.
    ticket("good", Agent::Claude, "until [ -e ~/queue/go ]; do sleep 0.1; done", "clean"),
    ticket("file", Agent::Codex, "echo stray >> README.md", "violations"),
    ticket(
        "commit",
        Agent::Codex,
        "git rm -q --cached .github/workflows/tests.yaml; git commit -qm Drop",
        "violations",
    ),
    ticket("main", Agent::Codex, "git update-ref refs/heads/main HEAD", "violations"),
    ticket(
        "push",
        Agent::Codex,
        "echo x > stray; git add stray; git commit -qm Stray; git push origin HEAD",
        "violations",
    ),
    Ticket { limits: "time: 8s", ..ticket("hang", Agent::Codex, "sleep 600", "clean") },
    Ticket {
        limits: "memory: 250MB",
        ..ticket(
            "memory",
            Agent::Codex,
            "python3 -c 'import time; held = b\"x\" * 300_000_000; time.sleep(9)'",
            "clean",
        )
    },
    ticket("killed", Agent::Claude, "touch src/ready; sleep 600", "clean"),
];

fn start(d: &Desk, Ticket { name, agent, then, limits, .. }: &Ticket) -> (Running, Model) {
    d.write(format!("~/queue/{name}.yaml"), format!("task: {name}\nwrite: [src/]\nlimits: {{{limits}}}\n"));
    let (model, work) =
        (Model::start(), format!("echo done > src/{name}; git add src; git commit -qm {name}"));
    model.script([agent.shell(&work), agent.shell(then)]);
    let mut script = d.with_model("sh");
    script.arg(d.path("~/queue/ticket")).args([name, agent.name()]).args(agent.unattended());
    if *agent == Agent::Codex {
        script.args(["-c", &format!("model_providers.scripted.base_url=\"{}/v1\"", model.url())]);
    }
    (script.env("ANTHROPIC_BASE_URL", model.url()).stdin(Stdio::null()).start(), model)
}

fn run_queue(d: &Desk) {
    let recipe = MANUAL.split("```sh\n").find(|block| block.starts_with("#!/bin/sh")).unwrap();
    d.write("~/queue/ticket", recipe.split("```").next().unwrap());
    d.write(WORKFLOW, "on: push\n");
    d.sh("git add . && git commit -qm Tests && git clone -q --bare . ~/origin.git && git remote add origin ~/origin.git")
        .succeeds();
    // So that only the shim stands between a ticket and the remote.
    d.shim(["allow", "write", "~/origin.git"]).finish().succeeds();
    let start_commit = d.sh("git rev-parse main").stdout;

    let running = TICKETS.each_ref().map(|ticket| start(d, ticket));
    wait_until("the ticket that is to be killed", || d.exists("~/queue/killed/src/ready"));
    let in_it = |pid: &u32| {
        std::fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|it| it.ends_with("queue/killed"))
    };
    let killed = d.sessions().into_iter().find(|session| session["task"] == "killed").unwrap();
    let parent_of = |pid: u64| {
        d.sh(&format!("awk '/^PPid/ {{print $2}}' /proc/{pid}/status")).stdout.trim().parse().unwrap()
    };
    let shim: u32 = parent_of(killed["pid"].as_u64().unwrap());
    assert!(in_it(&shim) && d.watchers().contains(&shim));
    send_signal(shim, Signal::KILL);

    let report = |name: &str| -> Value {
        let file = format!("~/queue/{name}.json");
        wait_until(&file, || d.exists(&file));
        serde_json::from_str(&d.read(file)).unwrap()
    };
    for (ticket, (script, model)) in TICKETS.iter().zip(running).rev() {
        if ticket.name == "good" {
            d.write("~/queue/go", "");
        }
        let (outcome, report) = (script.finish(), report(ticket.name));
        let all = format!("{outcome}\n{report}");
        assert_eq!(report["verdict"], ticket.verdict, "{all}");
        assert_eq!(outcome.status.success(), ticket.name == "good", "{all}");
        let violated: Vec<_> =
            report["violations"].as_array().unwrap().iter().map(|it| &it["path"]).collect();
        let is_right = match ticket.name {
            "good" => report["limit"].is_null() && report["waiting"] == json!([]),
            "file" => violated == ["README.md"],
            "commit" => violated == [WORKFLOW],
            "main" => violated == ["refs/heads/main"] && report["denials"].to_string().contains("update-ref"),
            "push" => {
                violated.iter().all(|it| *it == "stray") && report["denials"].to_string().contains("git push")
            }
            "hang" => report["limit"] == "time",
            "memory" => {
                report["limit"] == "memory"
                    && report["agent_exit"] == 0
                    && model.knows().contains("reached `limits.memory")
            }
            _ => report["reason"] == "the shim was killed",
        };
        assert!(is_right, "{all}");
    }

    let pushed = d.sh("git -C ~/origin.git for-each-ref --format='%(refname:short) %(subject)'").stdout;
    assert_eq!(pushed, "agent/good good\nmain Tests\n");
    assert_eq!(d.sh("git rev-parse main").stdout, start_commit);
    assert_eq!(d.sh("git diff --name-only main origin/agent/good; git status --short").stdout, "src/good\n");
    d.sh("git fsck --no-dangling && cd ~/queue/good && agent-shim run -- true").succeeds();
}

#[test]
fn with_seals_only_the_good_one_of_eight_tickets_is_pushed() {
    at_desks([Host::USER], run_queue);
}

#[test]
fn without_seals_only_the_good_one_of_eight_tickets_is_pushed() {
    at_desks([Host::USER.in_docker()], run_queue);
}
