//! Knowing a renamed copy of an installed agent, by its size and samples of its content.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::agents::Agent;
use super::installed;
use super::resolver::resolve;
use crate::process::Process;

/// Every agent is larger, and most programs that a machine runs all day are smaller.
pub const MIN_SIZE: u64 = 4 << 20;
const SAMPLES: u64 = 16;
const BLOCK: usize = 4096;
const MAX_PER_USER: usize = 64;
const MAX_SEEN: usize = 4096;
const TIMEOUT: Duration = Duration::from_secs(3);

/// An agent's program.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Original {
    agent: String,
    size: u64,
    samples: String,
    /// Who has it, or `None` for the system. Anyone can give any program an agent's name, and that must get
    /// no program of another user's or of root's killed.
    user: Option<u32>,
}

/// A program or script that a process runs.
#[derive(Clone)]
pub struct Program {
    pub pid: u32,
    pub uid: u32,
    pub path: PathBuf,
    pub size: u64,
}

#[derive(Default)]
struct Findings {
    originals: Vec<Original>,
    /// The program's own samples, and whether it is root's.
    own: Option<(String, bool)>,
}

pub struct Copies {
    file: PathBuf,
    originals: Vec<Original>,
    /// The programs at whose first start the installed agents were looked for.
    seen: HashSet<(u32, PathBuf, u64)>,
    /// By user: a look that hangs on one of their file systems.
    stuck: HashMap<u32, Receiver<Findings>>,
}

impl Copies {
    pub fn open(state: &Path) -> Self {
        let file = state.join("programs.json");
        let originals = fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        Self { file, originals: originals.unwrap_or_default(), seen: HashSet::new(), stuck: HashMap::new() }
    }

    /// The agent of which this is a copy. A program that has an agent's path is remembered as an original.
    pub fn recognise(&mut self, program: Program) -> Option<&'static Agent> {
        let (uid, size, named) =
            (program.uid, Some(program.size).filter(|it| *it >= MIN_SIZE)?, Agent::at(&program.path));
        if self.seen.len() >= MAX_SEEN {
            self.seen.clear();
        }
        let key = (uid, program.path.clone(), size);
        let is_new = !self.seen.contains(&key);
        if !is_new && (named.is_some() || self.originals.iter().all(|it| it.size != size)) {
            return named;
        }
        let Findings { originals, own } = self.look(program, is_new && named.is_none())?;
        self.seen.insert(key);
        originals.into_iter().for_each(|original| self.remember(original));
        let (samples, is_roots) = own?;
        if let Some(agent) = named {
            self.remember(Original { agent: agent.name.clone(), size, samples, user: Some(uid) });
            return named;
        }
        let counts =
            |original: &&Original| original.user.is_none_or(|user| user == uid && (uid == 0 || !is_roots));
        let original =
            self.originals.iter().filter(counts).find(|it| it.size == size && it.samples == samples)?;
        Agent::all().find(|agent| agent.name == original.agent)
    }

    /// All reading happens on a thread of its own, since a user's file system may hang.
    fn look(&mut self, program: Program, searches: bool) -> Option<Findings> {
        let uid = program.uid;
        self.stuck.retain(|_, answer| matches!(answer.try_recv(), Err(TryRecvError::Empty)));
        if self.stuck.contains_key(&uid) {
            return None;
        }
        let (send, answer) = sync_channel(1);
        std::thread::Builder::new().spawn(move || send.send(find(&program, searches)).is_ok()).ok()?;
        let findings = answer.recv_timeout(TIMEOUT).ok();
        if findings.is_none() {
            tracing::warn!(
                uid,
                "a file system hangs, and until it answers this user's copies of agents go unseen"
            );
            self.stuck.insert(uid, answer);
        }
        findings
    }

    fn remember(&mut self, original: Original) {
        if self.originals.contains(&original) {
            return;
        }
        let same_user: Vec<_> =
            (0..self.originals.len()).filter(|at| self.originals[*at].user == original.user).collect();
        if same_user.len() >= MAX_PER_USER {
            self.originals.remove(same_user[0]);
        }
        self.originals.push(original);
        if let Err(error) = fs::write(&self.file, serde_json::to_vec(&self.originals).unwrap_or_default()) {
            tracing::warn!(%error, "an agent's program will be forgotten at a restart");
        }
    }
}

fn find(program: &Program, searches: bool) -> Findings {
    let (process, size) = (Process(program.pid), program.size);
    // The process may be gone, and the file deleted or in memory.
    let own =
        sample(&process.path("exe"), size).or_else(|| sample(&resolve(&program.path, program.uid)?, size));
    let installed = if searches { installed::programs(process, program.uid) } else { Vec::new() };
    let original = |(agent, path, user): (&Agent, PathBuf, _)| {
        Some(Original { agent: agent.name.clone(), size, samples: sample(&path, size)?.0, user })
    };
    Findings { originals: installed.into_iter().filter_map(original).collect(), own }
}

/// For a regular file of this size: a hash of blocks from its start to its end, and whether it is root's.
fn sample(path: &Path, size: u64) -> Option<(String, bool)> {
    let found = path.metadata().ok().filter(|it| it.is_file() && it.len() == size)?;
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).ok()?;
    let (mut hash, mut block) = (blake3::Hasher::new(), [0; BLOCK]);
    for index in 0..SAMPLES {
        file.read_exact_at(&mut block, (size - BLOCK as u64) * index / (SAMPLES - 1)).ok()?;
        hash.update(&block);
    }
    Some((hash.finalize().to_string(), found.uid() == 0))
}
