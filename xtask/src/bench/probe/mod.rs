//! What the probe costs: to a write, a build, the rest of the machine and a launch. Needs root.

mod rig;
pub mod workload;

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use self::rig::Rig;
use super::process::{Ended, peak_kilobytes};
use super::timing::{least, median};
use super::{Bench, Table, Target, linux};
use crate::workspace;

const WRITES: &str = r#""$XTASK" workload write 100000"#;

/// Each peer, how it is started to watch only our cgroup or mount, and whether it records full paths.
const PEERS: [(&str, &str, bool); 3] = [
    (
        "fatrace",
        "rm -f ~/trace; fatrace --current-mount --filter=W -o ~/trace & sleep 1; WRITES; kill $!",
        true,
    ),
    ("strace", "strace -f -y --seccomp-bpf -e trace=%file -o ~/trace WRITES", true),
    (
        "bpftrace",
        r#"mountpoint -q /sys/kernel/tracing || mount -t tracefs tracefs /sys/kernel/tracing
           bpftrace -o ~/trace -e "tracepoint:syscalls:sys_enter_openat /cgroup == $(stat -c %i "$CGROUP") && args->flags & 3/
               { printf(\"%d %s %s\\n\", pid, comm, str(args->filename)); }" 2> /dev/null &
           sleep 3; WRITES; kill $!; wait"#,
        false,
    ),
];

/// `script` in a worktree that is a new tmpfs, so that the disk adds no noise and no other mount is watched.
fn in_memory(rig: &Rig, script: &str) -> Result<Command> {
    let mut command = rig.scratch.command("unshare");
    let script = format!(r#"mount -t tmpfs tmpfs "$PWD"; cd "$PWD"; {script}"#);
    command.args(["--mount", "sh", "-ec", &script]).stdout(Stdio::piped());
    command.env("XTASK", std::env::current_exe()?).env("CGROUP", &rig.cgroup);
    command.env("PATH", format!("{}:{}", rig.scratch.bin.display(), std::env::var("PATH")?));
    Ok(command)
}

/// The number that `script` prints.
fn figure(rig: &Rig, script: &str) -> Result<f64> {
    let printed = workspace::output(&mut in_memory(rig, &format!("exec 2> ~/errors; {script}"))?);
    let errors = || fs::read_to_string(rig.scratch.home.join("errors")).unwrap_or_default();
    Ok(printed.with_context(errors)?.trim().parse()?)
}

pub fn on_syscalls(bench: &Bench) -> Result<()> {
    let rig = Rig::new(bench)?;
    let typical = |script: &str| (0..3).map(|_| figure(&rig, script)).collect::<Result<_>>().map(median);
    let [without, with] =
        rig.compare(3, 3, || figure(&rig, &format!("agent-shim run -- {WRITES}")))?.map(median);
    let table = Table::new("The probe: time added to one open, write and close", Some(with - without), "ns");
    let bare = typical(WRITES)?;
    for (peer, script, full_paths) in PEERS {
        let traced =
            workspace::find_on_path(peer).map(|_| typical(&script.replace("WRITES", WRITES))).transpose()?;
        let added = traced.map(|traced| traced - bare);
        match full_paths {
            true => table.beside(peer, added, Target::AtMost(0.5)),
            false => table.beside(&format!("{peer} (names as given)"), added, Target::None),
        };
    }

    let [without, with] =
        rig.compare(3, 5, || figure(&rig, r#""$XTASK" workload unrelated 2000000"#))?.map(median);
    Table::new(
        "The probe: time added to an unrelated syscall outside any session",
        Some(with - without),
        "ns",
    )
    .at_most(50.0);

    // The probe is required, so one lost event fails the run.
    let churn = |probe| {
        // Its start, when it reads the kernel's BTF, is no part of this work.
        fs::write(format!("/proc/{probe}/clear_refs"), "5")?;
        let script = r#"command time -f%M -o ~/peak agent-shim run -- "$XTASK" workload churn 1000002 >&2; cat ~/peak"#;
        Ok((figure(&rig, script)? + peak_kilobytes(probe)?) * 1024.0 / 1e6)
    };
    let peak = workspace::find_on_path("time").map(|_| rig.with_probe(churn)).transpose()?;
    Table::new("The probe: a million writes with none lost, memory of probe and watcher", peak, "MB")
        .at_most(64.0);
    Ok(())
}

pub fn on_work(bench: &Bench) -> Result<()> {
    let rig = Rig::new(bench)?;
    let unpack = format!("tar --strip-components=1 --no-same-owner -xf {}", linux::archive()?.display());
    let tools = format!(
        "{unpack} -C ~/tools --wildcards '*/tools/lib' '*/tools/build' '*/tools/include' '*/tools/scripts' '*/tools/arch'"
    );
    rig.scratch.sh(&format!("mkdir ~/tools; {tools}"))?;
    let build = "make -s -j2 -C tools/lib/perf && make -s -j2 -C tools/lib/subcmd";
    for (title, prepare, work, most) in [
        ("building the kernel's libperf and libsubcmd", "cp -a ~/tools/tools .", build, 2.0),
        ("unpacking the Linux source", "true", &unpack, 10.0),
    ] {
        let timed = format!(
            "{prepare}; agent-shim run -- sh -ec 'start=$(date +%s%N); {{ {work}; }} >&2; echo $(($(date +%s%N) - start))'"
        );
        let [without, with] = rig.compare(4, 4, || figure(&rig, &timed))?.map(least);
        let title = format!("The probe: time added to {title} in a session ({:.2} s)", without / 1e9);
        Table::new(&title, Some((with / without - 1.0) * 100.0), "%").at_most(most);
    }
    Ok(())
}

pub fn on_launch(bench: &Bench) -> Result<()> {
    // A move is quick while the kernel is still set up for the one before, as it is not for a person's launch.
    let pause = || std::thread::sleep(Duration::from_millis(60));
    let rig = Rig::new(bench)?;
    rig.scratch.commit_files(200, 4096)?;
    let [without, with] = rig
        .compare(2, 50, || {
            pause();
            let started = Instant::now();
            workspace::run(&mut rig.scratch.shim(&["run", "--", "/bin/true"]))?;
            Ok(started.elapsed().as_secs_f64() * 1e3)
        })?
        .map(median);
    let moves = (0..100).map(|_| {
        pause();
        rig.time_a_move()
    });
    let moving = median(moves.collect::<Result<_>>()?);
    let title =
        format!("The probe: time added to a launch, beyond the kernel's cgroup move ({moving:.2} ms)");
    Table::new(&title, Some(with - without - moving), "ms").at_most(2.0);
    Ok(())
}

pub fn on_alerts(bench: &Bench) -> Result<()> {
    let rig = Rig::new(bench)?;
    let agent = rig.scratch.home.join("claude");
    fs::copy("/bin/true", &agent)?;
    let slowest = rig.with_probe(|_| {
        let mut follower = Ended(rig.scratch.shim(&["alerts", "--follow"]).stdout(Stdio::piped()).spawn()?);
        let mut alerts = BufReader::new(follower.0.stdout.take().context("no stdout")?).lines();
        let mut time_one = || {
            let started = Instant::now();
            workspace::run(&mut rig.scratch.command(&agent))?;
            alerts.next().context("no alert came")??;
            anyhow::Ok(started.elapsed().as_secs_f64() * 1e3)
        };
        // The first includes the follower's own start.
        time_one()?;
        (0..200).try_fold(0.0, |slowest: f64, _| Ok(slowest.max(time_one()?)))
    })?;
    Table::new("The probe: from an agent's start to its alert, the slowest of 200", Some(slowest), "ms")
        .at_most(100.0);
    Ok(())
}
