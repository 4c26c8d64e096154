//! Loops of bare syscalls. Each times itself, so that launching and sweeping are left out.

use std::fs::{self, File};
use std::io::Write;
use std::time::Instant;

use anyhow::Result;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// Open, write and close, over 1,000 files five folders deep
    Write,
    /// Create, rename and remove, each time under a new name
    Churn,
    /// A syscall that has nothing to do with files
    Unrelated,
}

#[derive(clap::Args)]
pub struct Args {
    kind: Kind,
    count: usize,
}

/// Prints the nanoseconds that one operation took.
pub fn run(args: &Args) -> Result<()> {
    const FOLDER: &str = "src/of/a/usual/depth";
    fs::create_dir_all(FOLDER)?;
    let names: Vec<_> = (0..1000).map(|number| format!("{FOLDER}/file-{number}.txt")).collect();
    let started = Instant::now();
    for step in 0..args.count {
        let name = |suffix| format!("{FOLDER}/{}.{suffix}", step / 3);
        match (args.kind, step % 3) {
            (Kind::Write, _) => File::create(&names[step % names.len()])?.write_all(b"text\n")?,
            (Kind::Churn, 0) => drop(File::create(name("tmp"))?),
            (Kind::Churn, 1) => fs::rename(name("tmp"), name("txt"))?,
            (Kind::Churn, _) => fs::remove_file(name("txt"))?,
            (Kind::Unrelated, _) => _ = std::hint::black_box(std::os::unix::process::parent_id()),
        }
    }
    println!("{}", started.elapsed().as_secs_f64() * 1e9 / args.count as f64);
    Ok(())
}
