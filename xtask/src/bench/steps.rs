//! What a step costs beside a git checkpoint, and what a day of steps leaves behind.
//!
//! A shell stands in for Claude and calls the hook. The files are changed from outside, between the two calls.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{Bench, Contender, Scratch, Table, Target, launch, linux, median_times};

const AGENT: &str = r#"#!/bin/sh
s=$AGENT_SHIM_SESSION
while read -r event; do
    case $event in
        bare) $s/agent-shim --version > /dev/null ;;
        *) $s/agent-shim gate --agent claude --session $s < ~/calls/$event || exit ;;
    esac
    echo
done
"#;
pub const FILES: usize = 10;
pub const STEPS: usize = 5000;

pub struct Agent {
    process: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    files: Vec<PathBuf>,
    edits: usize,
}

impl Agent {
    pub fn start(scratch: &Scratch) -> Result<Self> {
        fs::create_dir(scratch.home.join("calls"))?;
        for event in ["PreToolUse", "PostToolUse"] {
            let call = serde_json::json!({
                "hook_event_name": event, "cwd": scratch.worktree, "tool_name": "Bash", "tool_input": {"command": "make fix"}
            });
            fs::write(scratch.home.join("calls").join(event), call.to_string())?;
        }
        let real = scratch.bin.join("claude-real");
        let _ = fs::remove_file(&real);
        fs::write(&real, AGENT)?;
        fs::set_permissions(&real, PermissionsExt::from_mode(0o755))?;
        let _ = symlink("agent-shim", scratch.bin.join("claude"));
        let listed =
            scratch.command("git").args(["ls-files", "*.c", "*.txt"]).stdout(Stdio::piped()).output()?;
        let files =
            String::from_utf8(listed.stdout)?.lines().map(|name| scratch.worktree.join(name)).collect();
        let mut process = scratch.command("claude").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = process.stdin.take().zip(process.stdout.take()).context("no pipes")?;
        Ok(Self { process, input, output: BufReader::new(output), files, edits: 0 })
    }

    fn call(&mut self, event: &str) -> Result<Duration> {
        let started = Instant::now();
        writeln!(self.input, "{event}")?;
        ensure!(self.output.read_line(&mut String::new())? > 0, "the hook failed");
        Ok(started.elapsed())
    }

    /// Files from all over the tree, and others each time.
    fn edit(&mut self) -> Result<()> {
        for _ in 0..FILES {
            self.edits += 1;
            let file = &self.files[self.edits * 7919 % self.files.len()];
            writeln!(File::options().append(true).open(file)?, "// {}", self.edits)?;
        }
        Ok(())
    }

    /// The time of the hook before the call, and of the one after it.
    pub fn step(&mut self) -> Result<[Duration; 2]> {
        let before = self.call("PreToolUse")?;
        self.edit()?;
        Ok([before, self.call("PostToolUse")?])
    }

    pub fn finish(mut self, scratch: &Scratch) -> Result<()> {
        drop(self.input);
        ensure!(self.process.wait()?.success(), "the agent failed");
        scratch.sh("agent-shim steps")
    }
}

/// The hook after a call, both hooks, the start of a hook's process alone, and git's checkpoint.
fn times(scratch: &Scratch, agent: &mut Agent) -> Result<[Option<f64>; 4]> {
    let agent = &std::cell::RefCell::new(agent);
    let paused = |time: fn(&mut Agent) -> Result<Duration>| {
        Some(Contender(Box::new(move || {
            std::thread::sleep(Duration::from_millis(20));
            time(&mut agent.borrow_mut())
        })))
    };
    let [after, both, bare] = median_times(
        100,
        [
            paused(|it| Ok(it.step()?[1])),
            paused(|it| Ok(it.step()?.iter().sum())),
            paused(|it| it.call("bare")),
        ],
    )?;
    let mut checkpoint = scratch.command("sh");
    checkpoint.args(["-c", "git add -A && git write-tree"]);
    let Contender(mut checkpoint) = Contender::of(checkpoint);
    let edited = Contender(Box::new(|| agent.borrow_mut().step().and_then(|_| checkpoint())));
    let [checkpoint] = median_times(15, [Some(edited)])?;
    Ok([after, both, bare, checkpoint])
}

pub fn in_a_small_repository(bench: &Bench) -> Result<()> {
    let scratch = Scratch::new(bench)?;
    scratch.commit_files(200, 4096)?;
    let mut agent = Agent::start(&scratch)?;
    let [after, both, bare, checkpoint] = times(&scratch, &mut agent)?;
    Table::new("Recording a step that changes ten files, in a 200-file repository", after, "ms")
        .at_most(2.0)
        .beside("starting a hook's process", bare, Target::None)
        .beside("with the gate's call before", both, Target::None)
        .beside("git add -A && git write-tree", checkpoint, Target::None);

    while agent.edits < STEPS * FILES {
        agent.step()?;
    }
    let list = || Some(Contender::of(scratch.shim(&["steps"])));
    let [live] = median_times(9, [list()])?;
    Table::new("After 5,000 such steps: `steps`", live, "ms").at_most(50.0);
    Table::new("The memory of the watcher and its child", Some(watchers_megabytes(&scratch)?), "MB")
        .at_most(100.0);
    agent.finish(&scratch)?;
    let commands =
        [&["diff", "last", "--step", "2500"][..], &["undo", "last", "--from", "2500", "--dry-run"]];
    let [diff, undo] = median_times(5, commands.map(|args| Some(Contender::of(scratch.shim(args)))))?;
    Table::new("`diff --step`", diff, "ms");
    Table::new("`undo --from --dry-run`", undo, "ms");
    Ok(())
}

pub fn on_linux(bench: &Bench) -> Result<()> {
    let scratch = linux::repository(bench)?;
    symlink("agent-shim", scratch.bin.join("claude"))?;
    symlink("/bin/true", scratch.bin.join("claude-real"))?;
    let Contender(mut start) = launch::on_an_idle_machine(scratch.command("claude"));
    let start = Contender(Box::new(|| {
        start().and_then(|time| scratch.sh("agent-shim steps 2> /dev/null").map(|()| time))
    }));
    Table::new("The Linux source: until `claude` starts", median_times(15, [Some(start)])?[0], "ms");

    let mut agent = Agent::start(&scratch)?;
    let [after, both, _, checkpoint] = times(&scratch, &mut agent)?;
    Table::new("The Linux source: recording a step that changes ten files", after, "ms")
        .beside("with the gate's call before", both, Target::None)
        .beside("git add -A && git write-tree", checkpoint, Target::AtMost(1.0 / 30.0));
    Table::new("The memory of the watcher and its child", Some(watchers_megabytes(&scratch)?), "MB")
        .at_most(100.0);
    agent.finish(&scratch)
}

/// Pages that they share count once.
fn watchers_megabytes(scratch: &Scratch) -> Result<f64> {
    let launcher = scratch.bin.join("agent-shim");
    let kilobytes = |process: PathBuf| {
        fs::read_link(process.join("exe")).ok().filter(|program| *program == launcher)?;
        let usage = fs::read_to_string(process.join("smaps_rollup")).ok()?;
        usage
            .lines()
            .find_map(|line| line.strip_prefix("Pss:")?.split_whitespace().next()?.parse::<f64>().ok())
    };
    Ok(fs::read_dir("/proc")?.filter_map(|entry| kilobytes(entry.ok()?.path())).sum::<f64>() * 1024.0 / 1e6)
}
