//! A launch beside things that its job does not need, against the same launch without them.

use anyhow::Result;

use super::launch::{on_an_idle_machine, small_repository};
use super::{Bench, Contender, Scratch, Table, Target, median_times};

const ROUNDS: usize = 7;

const IGNORED: &str = "echo node_modules > .gitignore; mkdir node_modules; cd node_modules
    perl -e 'for (0..$ENV{N}-1) { $d = int $_/20; mkdir $d unless $_ % 20; open F, q(>), qq($d/$_) }'";
const REFS: &str = r"ID=$(git rev-parse HEAD) perl -e 'for (1..$ENV{N}) { open F, q(>), qq(.git/refs/tags/t$_); print F qq($ENV{ID}\n) }'";
const NESTED: &str = "git init -q ~/one; git -C ~/one commit -q --allow-empty -m Start; mkdir repositories
    for number in $(seq $N); do cp -r ~/one repositories/$number; done; rm -rf ~/one";
const HOME: &str = "cd; seq $N | xargs touch";
const SECRETS: &str = r"mkdir apps; cd apps; perl -e 'for (1..$ENV{N}) { mkdir $_; open F, q(>), qq($_/.env); print F qq(KEY=$_\n) }'";

pub fn ignored_files(bench: &Bench) -> Result<()> {
    compare(bench, "ignored files", IGNORED, [0, 500_000], 10.0)
}

pub fn loose_refs(bench: &Bench) -> Result<()> {
    compare(bench, "loose refs", REFS, [0, 50_000], 3.0)
}

pub fn nested_repositories(bench: &Bench) -> Result<()> {
    compare(bench, "nested repositories", NESTED, [0, 1_000], 8.0)
}

pub fn crowded_home(bench: &Bench) -> Result<()> {
    compare(bench, "entries in HOME", HOME, [0, 5_000], 2.0)
}

pub fn secret_files(bench: &Bench) -> Result<()> {
    compare(bench, ".env files", SECRETS, [2_000, 8_000], 4.0)
}

/// `script` makes `$N` of `what`.
fn compare(bench: &Bench, what: &str, script: &str, counts: [usize; 2], bound: f64) -> Result<()> {
    let counts = counts.map(|count| count / bench.divisor);
    let [few, many] = counts.map(|count| {
        let scratch = small_repository(bench)?;
        scratch.sh(&format!("set -e; export N={count}; [ $N = 0 ] || {{ {script}\n}}"))?;
        anyhow::Ok(scratch)
    });
    let (few, many) = (few?, many?);
    many.sh("sync -f .")?;
    let [few_exec, exec, few_supervised, supervised] =
        median_times(ROUNDS, [exec(&few), exec(&many), supervised(&few), supervised(&many)])?;
    for (launch, ours, theirs) in [("An exec", exec, few_exec), ("A supervised", supervised, few_supervised)]
    {
        let title = format!("{launch} launch with {} {what}", counts[1]);
        Table::new(&title, ours, "ms").beside(&format!("with {}", counts[0]), theirs, Target::AtMost(bound));
    }
    Ok(())
}

fn supervised(scratch: &Scratch) -> Option<Contender<'_>> {
    Some(on_an_idle_machine(scratch.shim(&["run", "--", "/bin/true"])))
}

/// Its watcher's snapshot and sweep are waited for, and not timed.
fn exec(scratch: &Scratch) -> Option<Contender<'_>> {
    let Contender(mut run) = on_an_idle_machine(scratch.command(scratch.bin.join("claude")));
    Some(Contender(Box::new(move || run().and_then(|time| scratch.wait_for_sweeps().map(|()| time)))))
}
