//! A ring buffer of records, read in batches.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use aya::maps::{Map, MapData, RingBuf};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::{ClockId, clock_gettime};

use super::Record;

/// A wake-up costs the traced process several times what a record does, so records are left to gather.
const GATHER: Duration = Duration::from_millis(4);

pub struct Ring {
    records: Mutex<RingBuf<MapData>>,
    descriptor: OwnedFd,
}

impl Ring {
    pub(super) fn new(map: Map) -> Result<Self> {
        let records = RingBuf::try_from(map)?;
        Ok(Self { descriptor: records.as_fd().try_clone_to_owned()?, records: Mutex::new(records) })
    }

    /// Calls `batch` whenever there is something to read.
    pub fn watch(&self, mut batch: impl FnMut()) -> ! {
        loop {
            has_records(&self.descriptor, None);
            batch();
            std::thread::sleep(GATHER);
        }
    }

    /// Hands over, in order, every record that was written before this call.
    pub fn catch_up(&self, mut handle: impl FnMut(&Record)) {
        let now = clock_gettime(ClockId::Monotonic);
        let now = now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64;
        let mut records = self.records.lock().unwrap();
        // A record that is still being written hides the finished ones behind it.
        while has_records(&self.descriptor, Some(&Timespec::default())) {
            while let Some(bytes) = records.next() {
                let record = Record::new(&bytes);
                handle(&record);
                if record.header.time > now {
                    return;
                }
            }
        }
    }
}

pub(super) fn has_records(ring: &impl AsFd, timeout: Option<&Timespec>) -> bool {
    poll(&mut [PollFd::new(ring, PollFlags::IN)], timeout) != Ok(0)
}
