//! A whole launch of `true`, with the default policy and the trail row, in a 200-file repository.

use std::os::unix::fs::symlink;

use anyhow::Result;

use super::{Bench, Contender, Scratch, Table, Target, median_times};

const ROUNDS: usize = 200;

pub fn run(bench: &Bench) -> Result<()> {
    let scratch = Scratch::new(bench)?;
    scratch.commit_files(200, 4096)?;
    symlink("agent-shim", scratch.bin.join("claude"))?;
    symlink("/bin/true", scratch.bin.join("claude-real"))?;
    let worktree = &*scratch.worktree.to_string_lossy();

    let bwrap = ["--ro-bind", "/", "/", "--dev", "/dev", "--bind", worktree, worktree, "/bin/true"];
    let commands = [
        Some(scratch.command(scratch.bin.join("claude"))),
        Some(scratch.shim(&["run", "--", "/bin/true"])),
        Some(scratch.command("/bin/true")),
        scratch.peer("bwrap", &bwrap),
        scratch.peer("nono", &["wrap", "--silent", "--allow", worktree, "--", "/bin/true"]),
        scratch.peer("nono", &["run", "--silent", "--allow", worktree, "--", "/bin/true"]),
    ];
    let [exec, supervised, bare, bwrap, nono_wrap, nono_run] =
        median_times(ROUNDS, commands.map(|command| command.map(Contender::of)))?;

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
