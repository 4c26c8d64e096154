//! What a process holds, as /proc tells it.

use rustix::process::Pid;

pub struct Usage {
    pub pid: Pid,
    pub parent: u64,
    /// Its process group.
    pub group: u64,
    pub threads: u64,
    /// Bytes that no file on disk backs, swapped ones included. Those that it shares count in full.
    pub memory: u64,
    /// The size of its address space.
    pub mapped: u64,
}

impl Usage {
    /// `None` once it has ended.
    pub fn of(pid: Pid) -> Option<Self> {
        let status = read(pid, "status")?;
        let bytes = |key| number(&status, key).unwrap_or(0) * 1024;
        let threads = number(&status, "Threads:")?;
        // A first thread that has ended looks like a zombie, while the others go on.
        if threads == 1 && status.contains("\nState:\tZ") {
            return None;
        }
        Some(Self {
            pid,
            parent: number(&status, "PPid:")?,
            group: number(&status, "NSpgid:")?,
            threads,
            memory: bytes("RssAnon:") + bytes("RssShmem:") + bytes("VmSwap:"),
            mapped: bytes("VmSize:"),
        })
    }

    /// As `memory`, with each shared page split among those that share it. This walks all its pages.
    pub fn own_share(&self) -> u64 {
        let sum = |rollup: String| -> Option<u64> {
            ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"].into_iter().map(|key| number(&rollup, key)).sum()
        };
        read(self.pid, "smaps_rollup").and_then(sum).map_or(self.memory, |kilobytes| kilobytes * 1024)
    }

    /// Makes it the kernel's first choice when memory runs out.
    pub fn kill_first(&self) {
        let _ = std::fs::write(format!("/proc/{}/oom_score_adj", self.pid.as_raw_pid()), "1000");
    }
}

fn read(pid: Pid, entry: &str) -> Option<String> {
    let text = std::fs::read(format!("/proc/{}/{entry}", pid.as_raw_pid())).ok()?;
    Some(String::from_utf8_lossy(&text).into_owned())
}

fn number(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}
