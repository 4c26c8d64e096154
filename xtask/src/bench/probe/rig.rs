//! A cgroup that holds the benchmark, and a probe that watches only that.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::bench::process::Ended;
use crate::bench::{Bench, Scratch};
use crate::workspace;

pub struct Rig {
    pub scratch: Scratch,
    pub cgroup: PathBuf,
    /// Where this process was before.
    origin: PathBuf,
    program: PathBuf,
}

fn admit(cgroup: &Path, pid: u32) -> Result<()> {
    Ok(fs::write(cgroup.join("cgroup.procs"), pid.to_string())?)
}

impl Rig {
    pub fn new(bench: &Bench) -> Result<Self> {
        if bench.programs.ends_with("release") {
            workspace::build_release("agent-shim-probe")?;
        }
        let mount =
            workspace::output(Command::new("findmnt").args(["-fn", "-t", "cgroup2", "-o", "TARGET"]))?;
        let own = fs::read_to_string("/proc/self/cgroup")?;
        let own = own.lines().find_map(|line| line.strip_prefix("0::/")).context("no cgroup2")?;
        let origin = Path::new(mount.trim()).join(own);
        let cgroup = origin.join(format!("probe-bench-{}", std::process::id()));
        let scratch = Scratch::new(bench)?;
        fs::create_dir(&cgroup).context("the probe's benchmarks need root")?;
        let rig = Self { scratch, cgroup, origin, program: bench.programs.join("agent-shim-probe") };
        admit(&rig.cgroup, std::process::id())?;
        Ok(rig)
    }

    /// Runs `measure` with the probe attached and required. It is given the probe's pid.
    pub fn with_probe<T>(&self, measure: impl FnOnce(u32) -> Result<T>) -> Result<T> {
        let socket = self.scratch.home.join("probe.sock");
        let mut serve = Command::new(&self.program);
        serve.arg("serve").arg("--socket").arg(&socket).arg("--watch-cgroup").arg(&self.cgroup);
        let mut probe = Ended(serve.stderr(Stdio::null()).spawn()?);
        while UnixStream::connect(&socket).is_err() {
            ensure!(probe.0.try_wait()?.is_none(), "the probe did not start; run {serve:?} to see why");
            sleep(Duration::from_millis(20));
        }
        self.scratch.policy(&format!("probe: {{socket: {}, required: true}}", socket.display()))?;
        measure(probe.0.id())
    }

    /// The figures of `measure` without and with the probe. They take turns in blocks, since an attached probe
    /// bears on every process and takes seconds to detach.
    pub fn compare(
        &self,
        blocks: usize,
        each: usize,
        mut measure: impl FnMut() -> Result<f64>,
    ) -> Result<[Vec<f64>; 2]> {
        let (mut without, mut with) = (Vec::new(), Vec::new());
        for _ in 0..blocks {
            self.scratch.policy("probe: {socket: /nonexistent}")?;
            let mut block = || (0..each).map(|_| measure()).collect::<Result<Vec<_>>>();
            without.extend(block()?);
            with.extend(self.with_probe(|_| block())?);
        }
        Ok([without, with])
    }

    /// The milliseconds that the kernel takes to move a process to another cgroup.
    pub fn time_a_move(&self) -> Result<f64> {
        let child = Ended(Command::new("sleep").arg("10").spawn()?);
        let started = Instant::now();
        admit(&self.origin, child.0.id())?;
        Ok(started.elapsed().as_secs_f64() * 1e3)
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let _ = admit(&self.origin, std::process::id());
        // A probe that is killed may leave its last session's cgroup.
        let _ = Command::new("find").arg(&self.cgroup).args(["-depth", "-type", "d", "-delete"]).status();
    }
}
