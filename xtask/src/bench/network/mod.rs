//! The network wall beside `nono` and `srt`, in a network namespace that has only loopback.

mod load;
mod tokens;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use load::Load;

use super::{Bench, Contender, Scratch, Table, Target, median_times};
use crate::workspace;

/// From the range for documentation. The peers refuse loopback addresses, or keep them from their proxies.
const ADDRESS: &str = "203.0.113.7";
const ROUNDS: usize = 5;
const LAUNCHES: usize = 100;

#[derive(clap::Subcommand)]
pub enum Part {
    /// The benchmark itself, once inside the namespace
    Measure { benchmark: String, programs: PathBuf, divisor: usize },
    /// The client, which runs behind each wall
    Client { load: Load, server: String },
}

pub fn run(bench: &Bench) -> Result<()> {
    offline(bench, "network")
}

pub fn with_tokens(bench: &Bench) -> Result<()> {
    offline(bench, "tokens")
}

/// Runs `benchmark` in a new process, within the namespace.
pub fn offline(bench: &Bench, benchmark: &str) -> Result<()> {
    let script = format!(
        r#"PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && ip address add {ADDRESS}/32 dev lo &&
           ulimit -n "$(ulimit -Hn)" && exec setpriv --inh-caps=-all -- "$@""#
    );
    let mut command = Command::new("unshare");
    if workspace::output(Command::new("id").arg("-u"))?.trim() != "0" {
        command.args(["--map-current-user", "--keep-caps"]);
    }
    command.args(["--net", "sh", "-c", &script, "sh"]).arg(env::current_exe()?);
    workspace::run(
        command.args(["network", "measure", benchmark]).arg(&bench.programs).arg(bench.divisor.to_string()),
    )
}

pub fn run_part(part: Part) -> Result<()> {
    match part {
        Part::Measure { benchmark, programs, divisor } => {
            let measure = match &*benchmark {
                "task" => super::task::measure,
                "tokens" => tokens::measure,
                _ => measure,
            };
            measure(&Bench { programs, divisor })
        }
        Part::Client { load, server } => load.apply(&server),
    }
}

fn measure(bench: &Bench) -> Result<()> {
    let (scratch, server) = (Scratch::new(bench)?, load::serve(ADDRESS)?.to_string());
    scratch.policy(&format!("network: {{mode: allowlist, allow: [{ADDRESS}]}}"))?;
    let settings = serde_json::json!({
        "network": {"allowedDomains": [ADDRESS], "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []},
    });
    fs::write(scratch.home.join(".srt-settings.json"), settings.to_string())?;
    let client = scratch.home.join("client/xtask");
    fs::create_dir(scratch.home.join("client"))?;
    fs::copy(env::current_exe()?, &client)?;
    let client = client.to_str().context("the scratch folder's name is not UTF-8")?;

    let behind_each_wall = |load: &str| {
        let nono = [
            "run",
            "--silent",
            "--allow-cwd",
            "--read-file",
            client,
            "--allow-domain",
            ADDRESS,
            "--",
            client,
        ];
        let walls = [
            Some(scratch.command(client)),
            Some(scratch.shim(&["run", "--", client])),
            scratch.peer("nono", &nono),
            scratch.peer("srt", &[client]),
        ];
        walls.map(|wall| {
            let mut command = wall?;
            // srt finds node, socat and rg there.
            command.env("PATH", env::var_os("PATH")?).env("NONO_NO_UPDATE_CHECK", "1");
            command.args(["network", "client", load, &server]).stdout(Stdio::piped());
            Some(command)
        })
    };
    let times = |load| median_times(ROUNDS, behind_each_wall(load).map(|command| command.map(as_it_reports)));
    let added = |[bare, walls @ ..]: [Option<f64>; 4]| walls.map(|wall| Some((wall? - bare?) * 1e3));

    let [ours, nono, srt] = added(times("connections")?);
    Table::new("Added to a new connection and its first answer", ours, "µs")
        .beside("nono", nono, Target::AtMost(0.5))
        .beside("srt", srt, Target::AtMost(0.5));
    let [ours, nono, srt] = added(times("messages")?);
    Table::new("Added to one byte and its echo, on an open connection", ours, "µs")
        .beside("nono", nono, Target::None)
        .beside("srt", srt, Target::None);
    let [bare, ours, nono, srt] = times("gigabyte")?;
    Table::new("One gigabyte in one stream", ours, "ms")
        .beside("no walls", bare, Target::None)
        .beside("nono", nono, Target::None)
        .beside("srt", srt, Target::None)
        .at_most(1000.0);
    let [_, ours, ..] = behind_each_wall("crowd");
    let memory = ours.map(peak_memory).transpose()?;
    Table::new("The whole watcher's peak memory with 1,000 connections", memory, "MB").at_most(64.0);
    launches(&scratch)
}

fn launches(scratch: &Scratch) -> Result<()> {
    scratch.commit_files(200, 4096)?;
    fs::write(scratch.home.join("open.yaml"), "version: 1\n")?;
    let launches = [&["run", "--", "/bin/true"][..], &["run", "--policy", "../open.yaml", "--", "/bin/true"]];
    let [walled, open] =
        median_times(LAUNCHES, launches.map(|args| Some(Contender::of(scratch.shim(args)))))?;
    Table::new("Added to a launch", walled.zip(open).map(|(walled, open)| walled - open), "ms").at_most(2.0);
    Ok(())
}

/// The client times itself, so that no launch is counted.
fn as_it_reports(mut command: Command) -> Contender<'static> {
    Contender(Box::new(move || {
        let output = command.stderr(Stdio::piped()).output()?;
        ensure!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
        Ok(Duration::from_nanos(String::from_utf8(output.stdout)?.trim().parse()?))
    }))
}

/// A supervised run's first process is its watcher.
fn peak_memory(mut command: Command) -> Result<f64> {
    let mut watcher = command.stdin(Stdio::piped()).spawn()?;
    BufReader::new(watcher.stdout.take().context("no stdout")?).read_line(&mut String::new())?;
    let peak = super::process::peak_kilobytes(watcher.id())?;
    ensure!(watcher.wait()?.success(), "{command:?} failed");
    Ok(peak * 1024.0 / 1e6)
}
