//! What a user feels: the real agents through their shims, against the same agents with their own sandboxes.
//!
//! The tests' scripted model drives the tests' copies of them, in a network namespace that has only loopback.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../../../tests/src/http.rs"]
mod http;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../../../tests/src/model.rs"]
mod model;
#[path = "../../../../tests/src/wait.rs"]
mod wait;

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use model::{Model, Step};
use serde_json::json;

use super::timing::median;
use super::{Bench, Scratch, Table, Target};
use crate::workspace;

const ROUNDS: usize = 7;
const COMMANDS: usize = 30;

pub fn run(bench: &Bench) -> Result<()> {
    crate::test::install_agents()?;
    super::network::offline(bench, "task")
}

pub fn measure(bench: &Bench) -> Result<()> {
    let model = Model::start();
    for agent in ["claude", "codex"] {
        let ways = [Way::Shimmed, Way::Sandboxed, Way::Free];
        let desks = ways.iter().map(|way| desk(bench, agent, *way, &model)).collect::<Result<Vec<_>>>()?;
        let mut times = ways.map(|_| [const { Vec::new() }; 3]);
        // The first round warms the caches.
        for round in 0..=ROUNDS / bench.divisor.min(ROUNDS) {
            for ((scratch, way), times) in desks.iter().zip(ways).zip(&mut times) {
                let figures = task(scratch, agent, way, &model)?;
                times.iter_mut().zip(figures).filter(|_| round > 0).for_each(|(all, one)| all.push(one));
            }
        }
        let [shimmed, sandboxed, free] = times.map(|figures| figures.map(median));
        for (at, what) in ["until the model's first request", "a task of 30 commands"].iter().enumerate() {
            Table::new(&format!("{agent}: {what}"), Some(shimmed[at]), "ms")
                .beside("its own sandbox", Some(sandboxed[at]), Target::None)
                .beside("no sandbox", Some(free[at]), Target::None);
        }
        let added = |figures: [f64; 3]| Some(figures[2] - free[2]);
        Table::new(&format!("{agent}: added to a command"), added(shimmed), "ms").beside(
            "its own sandbox",
            added(sandboxed),
            Target::AtMost(0.25),
        );
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Shimmed,
    Sandboxed,
    Free,
}

/// Behind the shim the agent's settings are those with its sandbox on, so the network wall is up too.
fn desk(bench: &Bench, agent: &str, way: Way, model: &Model) -> Result<Scratch> {
    let scratch = Scratch::new(bench)?;
    scratch.commit_files(200, 4096)?;
    symlink(workspace::find_on_path("node").context("node is not on PATH")?, scratch.bin.join("node"))?;
    symlink(
        workspace::downloads()?.join(crate::test::agents_dir()).join("node_modules/.bin").join(agent),
        scratch.bin.join(agent),
    )?;
    scratch.sh("mkdir ~/.claude ~/.codex")?;
    let settings =
        json!({"sandbox": {"enabled": way != Way::Free, "failIfUnavailable": way == Way::Sandboxed}});
    fs::write(scratch.home.join(".claude/settings.json"), settings.to_string())?;
    let mode = if way == Way::Free { "danger-full-access" } else { "workspace-write" };
    let config = format!(
        "model = 'gpt-5.5'\nmodel_provider = 'scripted'\nsandbox_mode = '{mode}'\nfeatures.plugins = false\n\
         model_providers.scripted = {{name = 'scripted', base_url = '{}/v1', env_key = 'SCRIPTED_API_KEY'}}\n",
        model.url()
    );
    fs::write(scratch.home.join(".codex/config.toml"), config)?;
    if way == Way::Shimmed {
        scratch.sh("agent-shim install 2> /dev/null")?;
    }
    Ok(scratch)
}

/// In milliseconds: until the first request, until the exit, and the usual time from one request to the next.
fn task(scratch: &Scratch, agent: &str, way: Way, model: &Model) -> Result<[f64; 3]> {
    let line = |number| format!("echo $RANDOM > src/0/{number}.txt && echo written");
    model.script((0..COMMANDS).map(|number| match agent {
        "claude" => Step::call("Bash", json!({"command": line(number)})),
        _ => Step::call("exec_command", json!({"cmd": line(number)})),
    }));
    let mut command: Command = scratch.command(scratch.bin.join(agent));
    command.args(if agent == "claude" {
        &["-p", "go", "--allowedTools", "Bash"][..]
    } else {
        &["exec", "go"]
    });
    command.envs([("ANTHROPIC_API_KEY", "dummy"), ("SCRIPTED_API_KEY", "dummy"), ("SHELL", "/bin/bash")]);
    command.env("ANTHROPIC_BASE_URL", model.url()).env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    if way != Way::Shimmed {
        // Its calls home end at the model, instead of waiting for DNS.
        command.env("HTTPS_PROXY", model.url()).env("NO_PROXY", "127.0.0.1");
    }
    let started = Instant::now();
    let output = command.output()?;
    let (ended, results) = (Instant::now(), model.results());
    ensure!(
        output.status.success() && results.iter().filter(|it| it.contains("written")).count() == COMMANDS,
        "{agent} did not finish its task; its own sandbox needs bubblewrap and socat: {:?}\n{}",
        results.first(),
        String::from_utf8_lossy(&output.stderr)
    );
    if way == Way::Shimmed {
        scratch.wait_for_sweeps()?;
    }
    let (requests, between) =
        (model.arrivals(), |from, to: Instant| to.duration_since(from).as_secs_f64() * 1e3);
    let commands = requests.windows(2).map(|pair| between(pair[0], pair[1])).collect();
    Ok([between(started, requests[0]), between(started, ended), median(commands)])
}
