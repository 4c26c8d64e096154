//! A whole supervised run, with both passes, on the Linux source and on trees of other shapes.

use std::fs;
use std::process::Command;

use anyhow::Result;

use super::timing::least;
use super::{Bench, Contender, Scratch, Table, Target, linux, median_times};
use crate::workspace;

const RUN: [&str; 3] = ["run", "--", "/bin/true"];
const KEEP_NOTHING: &str = "undo: {max_size: 0}";

pub fn on_linux(bench: &Bench) -> Result<()> {
    let scratch = linux::repository(bench)?;
    scratch.sh("git ls-files -z > ~/files")?;
    let worktree = &*scratch.worktree.to_string_lossy();
    let nono = |options: &[&str]| {
        let arguments = [&["run", "--silent", "--allow", worktree], options, &["--", "/bin/true"]].concat();
        scratch.peer("nono", &arguments).map(|command| afresh(&scratch, command))
    };

    scratch.policy(KEEP_NOTHING)?;
    let b3sum = workspace::find_on_path("b3sum").map(|b3sum| {
        let script = r#"xargs -0 -P2 -a ~/files "$0" --no-mmap 2> /dev/null; true"#;
        let mut command = scratch.command("sh");
        command.args(["-c", script]).arg(b3sum);
        Contender::of(command)
    });
    let [first, b3sum] = median_times(5, [Some(afresh(&scratch, scratch.shim(&RUN))), b3sum])?;
    Table::new("The Linux source: a first run, keeping no contents", first, "ms").beside(
        "xargs -P2 b3sum --no-mmap",
        b3sum,
        Target::AtMost(1.25),
    );

    scratch.policy("")?;
    let rollback = nono(&["--rollback", "--rollback-all", "--no-rollback-prompt"]);
    let [rollback, keeping] = median_times(3, [rollback, Some(afresh(&scratch, scratch.shim(&RUN)))])?;
    Table::new("The Linux source: a first run, keeping contents", keeping, "ms").beside(
        "nono --rollback-all",
        rollback,
        Target::AtMost(0.2),
    );

    scratch.sh("sync")?;
    let commands = [Some(scratch.shim(&RUN)), scratch.peer("git", &["status"])];
    let [later, status] = median_times(15, commands.map(|command| command.map(Contender::of)))?;
    Table::new("The Linux source: a later run", later, "ms").beside(
        "git status",
        status,
        Target::AtMost(1.3),
    );

    let later = peak_megabytes(&scratch)?;
    forget(&scratch)?;
    let peak = later.zip(peak_megabytes(&scratch)?).map(|(later, first)| later.max(first));
    Table::new("The Linux source: the most memory of a first or later run", peak, "MB").at_most(64.0);
    Ok(())
}

/// Each shape is built at two sizes, `$N` and ten times that: its name, `$N`, and the scripts that make and change it.
const SHAPES: [(&str, usize, &str, &str); 6] = [
    ("files, 20 to a folder", 78_600, FOLDERS, "true"),
    (
        "files in an ignored node_modules",
        20_000,
        "echo node_modules > .gitignore; mkdir node_modules; cd node_modules; FOLDERS",
        "true",
    ),
    ("files in one folder", 20_000, "seq $N | split -l1 -a6", "true"),
    ("folders, each in the last", 500, NESTED, "true"),
    ("MB in one file", 1_000, "yes | head -c ${N}MB > large", "true"),
    (
        "files, all changed by every run",
        5_000,
        FOLDERS,
        "perl -e 'for (glob q(*/*)) { open F, q(>>), $_; print F $$ }'",
    ),
];
const FOLDERS: &str =
    "perl -e 'for (1..$ENV{N}) { mkdir $d = int $_/20; open F, q(>), qq($d/$_); print F $_ }'";
const NESTED: &str = "perl -e 'for (1..$ENV{N}) { mkdir q(d); chdir q(d); open F, q(>), q(f); print F $_ }'";

pub fn on_shapes(bench: &Bench) -> Result<()> {
    println!(
        "\nTrees of other shapes, each at two sizes{:>19}{:>12}{:>12}",
        "first run", "later run", "memory"
    );
    for (name, small, make, change) in SHAPES {
        for size in [small, small * 10] {
            let scratch = Scratch::new(bench)?;
            scratch.sh(&format!("export N={size}; {}; sync", make.replace("FOLDERS", FOLDERS)))?;
            let run = || scratch.shim(&["run", "--", "sh", "-c", change]);
            // While a large tree is made, a machine may drop its start from memory, and the disk would be timed.
            let Contender(mut first) = afresh(&scratch, run());
            let first = least((0..4).map(|_| Ok(first()?.as_secs_f64() * 1e3)).collect::<Result<_>>()?);
            let [later] = median_times(3, [Some(Contender::of(run()))])?;
            let [later, memory] = [later, peak_megabytes(&scratch)?].map(|figure| figure.unwrap_or(f64::NAN));
            println!("  {size:>7} {name:<36}{first:>10.0} ms{later:>9.0} ms{memory:>9.0} MB");
            // This goes deeper than the temporary folder's own clean-up can.
            scratch.sh("rm -rf d")?;
        }
    }
    Ok(())
}

/// Removes what agent-shim and nono have recorded.
fn forget(scratch: &Scratch) -> Result<()> {
    scratch.sh("rm -rf ~/.local/state; sync")
}

/// Times `command` as the first run on this machine.
fn afresh(scratch: &Scratch, command: Command) -> Contender<'_> {
    let mut timed = Contender::of(command);
    Contender(Box::new(move || {
        forget(scratch)?;
        timed.0()
    }))
}

/// The peak resident memory of one run, if GNU time is there to measure it.
fn peak_megabytes(scratch: &Scratch) -> Result<Option<f64>> {
    let figure = scratch.home.join("peak");
    let Some(mut time) = scratch.peer("time", &["-f%M", "-o"]) else { return Ok(None) };
    workspace::run(time.arg(&figure).arg("agent-shim").args(RUN))?;
    Ok(Some(fs::read_to_string(figure)?.trim().parse::<f64>()? * 1024.0 / 1e6))
}
