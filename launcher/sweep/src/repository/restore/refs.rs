//! Writing refs and their logs, in either of git's backends.

use std::collections::{BTreeMap, HashSet};
use std::io;

use agent_shim_fs::disk;
use agent_shim_fs::git::refs::{LogEntry, Target};
use agent_shim_fs::git::reftable::Addition;
use agent_shim_fs::git::{refs, reftable};
use gix::bstr::{BString, ByteSlice};

use super::lock::{Lock, remove_empty_dirs};
use super::{CHANGED_MEANWHILE, Site};
use crate::repository::view::MAIN;

/// What a ref is to be, with its whole log.
#[derive(Clone)]
pub struct Update {
    pub target: Option<Target>,
    pub log: Vec<LogEntry>,
}

pub type Updates = BTreeMap<BString, Update>;

impl Site<'_> {
    /// Returns the refs that could not be written, each with why.
    pub fn write_refs(&self, area: &[u8], updates: &Updates) -> BTreeMap<BString, String> {
        let written = match self.now.uses_reftable {
            _ if self.is_dry || updates.is_empty() => Ok(BTreeMap::new()),
            true => self.add_table(area, updates).map(|()| BTreeMap::new()),
            false => self.write_files(area, updates),
        };
        written.unwrap_or_else(|error| updates.keys().map(|name| (name.clone(), error.to_string())).collect())
    }

    /// The lock, if the file is still as the plan saw it.
    pub fn lock(&self, area: &[u8], name: impl AsRef<[u8]>) -> io::Result<Lock> {
        let lock = Lock::take(&self.path(area, &name))?;
        if lock.read() == self.now.read(area, name)? {
            Ok(lock)
        } else {
            Err(io::Error::other(CHANGED_MEANWHILE))
        }
    }

    fn path(&self, area: &[u8], name: impl AsRef<[u8]>) -> Vec<u8> {
        disk::join(&disk::join(self.folder, area), name)
    }

    fn add_table(&self, area: &[u8], updates: &Updates) -> io::Result<()> {
        let (list, stack) =
            (self.lock(area, disk::join(b"reftable", reftable::LIST))?, self.now.stack(area)?);
        let mut addition = Addition::new(&stack, self.now.hash);
        for (name, Update { target, log }) in updates {
            addition.set_ref(name, target.as_ref());
            addition.set_log(name, log);
        }
        let (name, table) = addition.finish()?;
        Lock::take(&self.path(area, format!("reftable/{name}")))?.write(&table)?;
        let older = list.read().unwrap_or_default();
        list.write(&[&older, name.as_bytes(), b"\n"].concat())
    }

    fn write_files(&self, area: &[u8], updates: &Updates) -> io::Result<BTreeMap<BString, String>> {
        let (deleted, set): (Vec<_>, Vec<_>) =
            updates.iter().partition(|(_, update)| update.target.is_none());
        // Held throughout, so that `git pack-refs` waits.
        let packed = self.lock(MAIN, "packed-refs")?;
        let text = packed.read().filter(|_| area == MAIN).unwrap_or_default();
        let mut failures = BTreeMap::new();
        let mut attempt = |name: &BString, result: io::Result<()>| {
            result.map_err(|error| failures.insert(name.clone(), error.to_string())).is_ok()
        };
        let locked = deleted.into_iter().filter(|(name, _)| attempt(name, self.lock(area, name).map(drop)));
        let doomed: HashSet<_> = locked.map(|(name, _)| name.as_bytes()).collect();
        let rest = refs::packed_without(&text, |name| doomed.contains(name));
        let _packed = match rest == text {
            true => packed,
            false => packed.write(&rest).and_then(|()| Lock::take(&self.path(MAIN, "packed-refs")))?,
        };
        // A ref cannot be where another needs a folder, so deletions come first.
        for (name, update) in updates.iter().filter(|(name, _)| doomed.contains(name.as_bytes())).chain(set) {
            attempt(name, self.write_loose(area, name, update));
        }
        Ok(failures)
    }

    fn write_loose(&self, area: &[u8], name: &[u8], Update { target, log }: &Update) -> io::Result<()> {
        let (lock, log_name) = (self.lock(area, name)?, disk::join(b"logs", name));
        if target.is_none() || *log != self.now.log(area, name)? {
            let file = self.lock(area, &log_name)?;
            match log.is_empty() {
                true => file.remove()?,
                false => file.write(&log.iter().flat_map(LogEntry::line).collect::<Vec<_>>())?,
            }
        }
        match target {
            _ if *target == self.now.target(area, name)? && self.now.find(area, name)?.is_some() => Ok(()),
            Some(Target::Id(id)) => lock.write(format!("{id}\n").as_bytes()),
            Some(Target::Symbolic(name)) => lock.write(&[b"ref: ", &name[..], b"\n"].concat()),
            Some(Target::Damaged) => Err(io::Error::other("it was damaged before")),
            None => lock.remove().map(|()| {
                let kind: Vec<_> = name.splitn_str(3, "/").take(2).collect();
                for top in ["", "logs"].map(|top| self.path(area, top)) {
                    remove_empty_dirs(&disk::join(&top, name), &disk::join(&top, kind.join(&b'/')));
                }
            }),
        }
    }
}
