//! The commands that have no benchmark of their own, in a small repository and in the Linux source.

use std::io::Read;
use std::os::unix::fs::symlink;
use std::process::Stdio;

use anyhow::{Context, Result};

use super::launch::on_an_idle_machine;
use super::{Bench, Contender, Scratch, Table, Target, linux, median_times};

const LINES: [&str; 8] = [
    "check",
    "explain",
    "explain write Makefile",
    "explain command ls",
    "allow",
    "allow host example.com",
    "ack",
    "schema policy",
];

pub fn run(bench: &Bench) -> Result<()> {
    let [small, large] = [Scratch::new(bench)?, linux::repository(bench)?];
    small.commit_files(200, 4096)?;
    for scratch in [&small, &large] {
        symlink("agent-shim", scratch.bin.join("claude"))?;
        symlink("/bin/true", scratch.bin.join("claude-real"))?;
    }
    println!("\nOther commands{:>32}{:>16}", "200 files", "Linux source");
    let row = |title: &str, command: &dyn Fn(&Scratch) -> std::process::Command| {
        let times = median_times(9, [&small, &large].map(|it| Some(between_sweeps(it, command(it)))))?;
        let [small, large] = times.map(|time| time.unwrap_or(f64::NAN));
        println!("  {title:<32}{small:>9.1} ms{large:>13.1} ms");
        anyhow::Ok(())
    };
    row("claude (an exec launch)", &|scratch| scratch.command(scratch.bin.join("claude")))?;
    for line in LINES {
        row(line, &|scratch| scratch.shim(&line.split(' ').collect::<Vec<_>>()))?;
    }
    for scratch in [&small, &large] {
        grant_while_running(scratch)?;
    }
    review(&small, 10)?;
    review(&large, 50_000)
}

/// A change holds by the time `allow` returns.
fn grant_while_running(scratch: &Scratch) -> Result<()> {
    scratch.sh("echo A=1 > .env")?;
    let mut session = scratch.shim(&["run", "--", "sh", "-c", "echo; cat"]);
    let mut session = session.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    session.stdout.as_mut().context("no output")?.read_exact(&mut [0])?;
    for grant in ["host example.com", "command sudo", "read .env"] {
        let words = |start: &str| format!("{start} {grant}");
        let lines = [words("allow"), words("allow revoke")];
        let commands = lines.map(|line| scratch.shim(&line.split(' ').collect::<Vec<_>>()));
        let [granted, revoked] = median_times(9, commands.map(|command| Some(Contender::of(command))))?;
        Table::new(&format!("`allow {grant}` reaches a running session"), granted, "ms")
            .beside("revoking it", revoked, Target::None)
            .at_most(100.0);
    }
    session.wait()?;
    scratch.sh("rm .env")
}

/// In a large tree a detached watcher sweeps for longer than a launch's usual pause.
fn between_sweeps(scratch: &Scratch, command: std::process::Command) -> Contender<'_> {
    let Contender(mut run) = on_an_idle_machine(command);
    Contender(Box::new(move || {
        let time = run()?;
        scratch.wait_for_sweeps().map(|()| time)
    }))
}

/// `diff` and `undo` after a run that added a line to `count` files.
fn review(scratch: &Scratch, count: usize) -> Result<()> {
    let edit = format!(
        r#"git ls-files -z | grep -zv '^\.\|/\.' | head -zn {count} |
           agent-shim run -- perl -0ne 'chomp; -l or open F, q(>>), $_ and print F qq(more\n)' 2> /dev/null; sync"#
    );
    scratch.sh(&edit)?;
    let commands = [Some(scratch.shim(&["diff", "last"])), scratch.peer("git", &["diff"])];
    let [ours, git] = median_times(3, commands.map(|command| command.map(Contender::of)))?;
    Table::new(&format!("`diff` of {count} files"), ours, "ms").beside("git diff", git, Target::None);

    scratch.sh("git checkout -q .")?;
    let after_the_edit = |command| {
        let Contender(mut run) = Contender::of(command);
        let edit = &edit;
        Contender(Box::new(move || scratch.sh(edit).and_then(|()| run())))
    };
    let commands = [Some(scratch.shim(&["undo", "last"])), scratch.peer("git", &["checkout", "."])];
    let [ours, git] = median_times(3, commands.map(|command| command.map(after_the_edit)))?;
    Table::new(&format!("`undo` of {count} files"), ours, "ms").beside("git checkout", git, Target::None);
    Ok(())
}
