//! When a file's change time can vouch for its content.

use std::os::fd::BorrowedFd;

use agent_shim_fs::meta::{Meta, SECOND};
use rustix::time::{ClockId, clock_gettime};

/// File systems whose change time comes from this kernel's clock and moves with every write.
///
/// tmpfs is left out: a write through a mapping that was first read moves no time there.
const FAITHFUL: [u32; 7] = [
    0x0000_ef53, // ext2, ext3, ext4
    0x5846_5342, // xfs
    0x9123_683e, // btrfs
    0xf2f5_2010, // f2fs
    0x2fc1_2fc1, // zfs
    0xca45_1a4e, // bcachefs
    0x794c_7630, // overlayfs
];

pub fn keeps_faithful_times(dir: BorrowedFd) -> bool {
    rustix::fs::fstatfs(dir).is_ok_and(|found| FAITHFUL.contains(&(found.f_type as u32)))
}

/// A reading of the clock that stamps files, taken before any of them is looked at.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct Moment(i64);

impl Moment {
    pub fn now() -> Self {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        Self(now.tv_sec * SECOND + now.tv_nsec)
    }

    pub fn is_after(self, time: i64) -> bool {
        self.0 > time
    }

    /// Whether the file was last changed before this. A time in whole seconds has been rounded down.
    pub fn follows(self, meta: &Meta) -> bool {
        if meta.changed % SECOND == 0 { self.settled(meta) } else { self.is_after(meta.changed) }
    }

    /// Whether any later change must give the file another change time. One in the same tick would not.
    pub fn settled(self, meta: &Meta) -> bool {
        let whole_seconds = meta.changed % SECOND == 0;
        let tick = if whole_seconds { 2 * SECOND } else { SECOND / 100 };
        meta.changed.saturating_add(tick) < self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_settled_time_never_comes_back_at_any_granularity() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut settled = 0;
        for granularity in [1, 100, SECOND / 100, SECOND, 2 * SECOND] {
            let stamp = |time: i64| time - time % granularity;
            for _ in 0..20_000 {
                let written = 1_800_000_000 * SECOND + random.i64(0..4 * SECOND);
                let looked = written + random.i64(0..=4 * granularity.max(SECOND / 100));
                let later = Meta { changed: stamp(looked), ..Meta::default() };
                assert!(granularity < SECOND || !Moment(looked).follows(&later));
                if Moment(looked).settled(&Meta { changed: stamp(written), ..Meta::default() }) {
                    settled += 1;
                    assert_ne!(stamp(looked), stamp(written), "granularity {granularity}");
                }
            }
        }
        assert!(settled > 30_000, "only {settled} times were ever settled");
    }
}
