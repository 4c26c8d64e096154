//! Turns a session's records into the events that its watcher reads.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use agent_shim_probe_ebpf::Header;
use agent_shim_probe_protocol::{Exec, Name, Reply};

use super::Outbox;
use crate::kernel::Record;
use crate::process::Process;

/// The kernel reuses addresses, so even a long build stays far below this.
const MAX_PROGRAMS: usize = 8192;
const MAX_READS: usize = 8192;

#[derive(Default)]
pub struct Feed {
    pub outbox: Arc<Outbox>,
    /// Paths by the kernel's address for the running file, which must not leave the probe.
    programs: HashMap<u64, Vec<u8>>,
    bases: [Vec<u8>; 2],
    /// Hashes of the reads that were passed on. A compiler looks for the same missing files again and again.
    reads: HashSet<u64>,
}

impl Feed {
    fn wants_read(&mut self, record: &Record) -> bool {
        if self.reads.len() > MAX_READS {
            self.reads.clear();
        }
        record.read().is_some_and(|read| {
            self.outbox.has_room() && self.reads.insert(self.reads.hasher().hash_one(read))
        })
    }

    pub fn take(&mut self, record: &Record) {
        let Header { pid, program, .. } = record.header;
        if self.programs.len() > MAX_PROGRAMS {
            self.programs.clear();
        }
        if record.marked(Header::READ) && !self.wants_read(record) {
            return;
        }
        if record.marked(Header::CUT) {
            self.outbox.push(&Reply::Cut);
        } else if let Some(exec) = record.exec() {
            let script = exec.is_script.then_some(exec.called).map(|rest| {
                let base = if rest.starts_with(b"/") { b"/" } else { &exec.folder[..] };
                Name { base, rest, follows: true }
            });

            self.outbox.push(&Reply::Exec(Exec {
                program: &exec.program,
                script,
                arguments: exec.arguments,
            }));
            self.programs.insert(program, exec.program);
        } else {
            // A program that started before this feed did had no exec seen.
            let program =
                self.programs.entry(program).or_insert_with(|| Process(pid).link("exe").unwrap_or_default());
            if let Some(write) = record.write(program, &mut self.bases) {
                self.outbox.push(&Reply::Write(write));
            }
        }
    }
}
