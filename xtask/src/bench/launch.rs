//! A whole launch of `true`, with the default policy and the trail row, in a 200-file repository.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use super::{Bench, Contender, Scratch, Table, Target, median_times};

const ROUNDS: usize = 100;

/// With a `claude` shim in front of `true`.
pub fn small_repository(bench: &Bench) -> Result<Scratch> {
    let scratch = Scratch::new(bench)?;
    scratch.commit_files(200, 4096)?;
    symlink("agent-shim", scratch.bin.join("claude"))?;
    symlink("/bin/true", scratch.bin.join("claude-real"))?;
    Ok(scratch)
}

pub fn run(bench: &Bench) -> Result<()> {
    let scratch = small_repository(bench)?;
    let worktree = &*scratch.worktree.to_string_lossy();

    let bwrap = ["--ro-bind", "/", "/", "--dev", "/dev", "--bind", worktree, worktree, "/bin/true"];
    let nono = |mode| {
        let mut command =
            scratch.peer("nono", &[mode, "--silent", "--allow", worktree, "--", "/bin/true"])?;
        command.env("NONO_NO_UPDATE_CHECK", "1");
        Some(command)
    };
    let commands = [
        Some(scratch.command(scratch.bin.join("claude"))),
        Some(scratch.shim(&["run", "--", "/bin/true"])),
        Some(scratch.command("/bin/true")),
        scratch.peer("bwrap", &bwrap),
        nono("wrap"),
        nono("run"),
    ];
    let [exec, supervised, bare, bwrap, nono_wrap, nono_run] =
        median_times(ROUNDS, commands.map(|command| command.map(on_an_idle_machine)))?;

    Table::new("An exec launch in a 200-file repository", exec, "ms")
        .beside("no walls", bare, Target::None)
        .beside("bwrap", bwrap, Target::AtMost(1.0))
        .beside("nono wrap", nono_wrap, Target::AtMost(0.5));
    Table::new("A supervised launch and its sweep", supervised, "ms").beside(
        "nono run",
        nono_run,
        Target::AtMost(0.25),
    );
    Ok(())
}

/// A detached watcher works on after its launch has returned, and must not slow the next contender.
pub fn on_an_idle_machine(command: Command) -> Contender<'static> {
    let Contender(mut run) = Contender::of(command);
    Contender(Box::new(move || {
        std::thread::sleep(Duration::from_millis(20));
        run()
    }))
}
