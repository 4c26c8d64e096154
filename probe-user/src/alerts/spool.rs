//! The alerts that are kept, for those who were not listening. One JSON object a line.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use agent_shim_probe_protocol::Alert;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::described::DescribedAgents;

/// Past this, the user with the most alerts loses their oldest, so nobody can push out another's.
const MAX_KEPT: usize = 2000;

/// A pid and the tick at which it started, which no other process shares until the next boot.
pub type Identity = (u32, u64);

#[derive(Serialize, Deserialize)]
struct Entry {
    alert: Alert,
    boot: String,
    started: u64,
    #[serde(default)]
    stopped: bool,
}

pub struct Spool {
    pub described: DescribedAgents,
    path: PathBuf,
    boot: String,
    kept: Mutex<Kept>,
    raised: watch::Sender<()>,
}

#[derive(Default)]
struct Kept {
    entries: VecDeque<Entry>,
    per_user: HashMap<u32, usize>,
    lines_in_file: usize,
}

impl Spool {
    pub fn open(state: &Path) -> Result<Self> {
        let path = state.join("alerts.jsonl");
        let lines = fs::read(&path)
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(Vec::new()) } else { Err(error) })?;
        let mut kept = Kept::default();
        // A crash may have left half a line.
        lines
            .split(|&byte| byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
            .for_each(|entry| kept.push(entry));
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned();
        Ok(Self {
            described: DescribedAgents::open(state),
            path,
            boot,
            kept: Mutex::new(kept),
            raised: watch::Sender::new(()),
        })
    }

    /// Gives the alert its id, and keeps it.
    pub fn add(&self, mut alert: Alert, started: u64) {
        let mut kept = self.kept.lock().unwrap();
        alert.id = kept.entries.back().map_or(0, |last| last.alert.id) + 1;
        kept.push(Entry { stopped: alert.stopped, alert, boot: self.boot.clone(), started });
        if let Err(error) = kept.save_last(&self.path) {
            tracing::warn!(%error, "an alert will not outlive a restart");
        }
        self.raised.send_replace(());
    }

    /// The processes of this boot that have raised a kept alert, with their agents.
    pub fn reported(&self) -> Vec<(Identity, String)> {
        let kept = self.kept.lock().unwrap();
        let this_boot = kept.entries.iter().filter(|entry| entry.boot == self.boot);
        this_boot.map(|entry| ((entry.alert.pid, entry.started), entry.alert.agent.clone())).collect()
    }

    pub fn next_after(&self, id: u64, visible: impl Fn(u32) -> bool) -> Option<Alert> {
        let entries = &self.kept.lock().unwrap().entries;
        let later = entries.range(entries.partition_point(|entry| entry.alert.id <= id)..);
        later
            .into_iter()
            .find(|entry| visible(entry.alert.uid))
            .map(|entry| Alert { stopped: entry.stopped, ..entry.alert.clone() })
    }

    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.raised.subscribe()
    }
}

impl Kept {
    fn push(&mut self, entry: Entry) {
        if self.entries.len() >= MAX_KEPT
            && let Some((&noisiest, count)) = self.per_user.iter_mut().max_by_key(|(_, count)| **count)
            && let Some(oldest) = self.entries.iter().position(|entry| entry.alert.uid == noisiest)
        {
            *count -= 1;
            self.entries.remove(oldest);
            self.per_user.retain(|_, count| *count > 0);
        }
        *self.per_user.entry(entry.alert.uid).or_default() += 1;
        self.entries.push_back(entry);
    }

    /// Appends the newest entry. The first time, after a failure and when it has grown to twice what is kept,
    /// the file is written afresh.
    fn save_last(&mut self, path: &Path) -> io::Result<()> {
        let line = |entry| serde_json::to_string(entry).map(|json| json + "\n");
        let lines = std::mem::take(&mut self.lines_in_file);
        if (1..2 * MAX_KEPT).contains(&lines)
            && let Some(last) = self.entries.back()
        {
            File::options().append(true).open(path)?.write_all(line(last)?.as_bytes())?;
            self.lines_in_file = lines + 1;
        } else {
            let fresh = path.with_extension("new");
            fs::write(&fresh, self.entries.iter().map(line).collect::<Result<String, _>>()?)?;
            fs::rename(fresh, path)?;
            self.lines_in_file = self.entries.len();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn alert(uid: u32) -> Alert {
        let (agent, user, program, folder) = Default::default();
        Alert {
            id: 0,
            time: 0,
            agent,
            pid: 7,
            uid,
            user,
            program,
            folder,
            parents: Vec::new(),
            already_running: false,
            stopped: false,
        }
    }

    #[test]
    fn a_flood_is_bounded_and_pushes_out_nobody_elses_alert_even_across_a_restart() {
        let state = tempfile::tempdir().unwrap();
        let spool = Spool::open(state.path()).unwrap();
        spool.add(alert(1), 0);
        (0..3 * MAX_KEPT).for_each(|_| spool.add(alert(2), 0));
        assert!(fs::read_to_string(&spool.path).unwrap().lines().count() <= 2 * MAX_KEPT);

        let spool = Spool::open(state.path()).unwrap();
        assert_eq!(spool.reported().len(), MAX_KEPT);
        assert_eq!(spool.next_after(0, |uid| uid == 1).unwrap().id, 1);
    }

    #[test]
    fn half_a_line_costs_no_other_alert() {
        let state = tempfile::tempdir().unwrap();
        let spool = Spool::open(state.path()).unwrap();
        spool.add(alert(1), 0);
        File::options().append(true).open(&spool.path).unwrap().write_all(b"{\"alert\":").unwrap();
        Spool::open(state.path()).unwrap().add(alert(2), 0);
        assert_eq!(
            Spool::open(state.path()).unwrap().next_after(1, |_| true),
            Some(Alert { id: 2, ..alert(2) })
        );
    }
}
