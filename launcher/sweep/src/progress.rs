//! A line on the terminal, for work that is long enough to notice.
//!
//! It draws on stderr only if that is a terminal, and leaves no trace when dropped.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Less than this is read in a blink.
const WORTH_SHOWING: u64 = 256 << 20;
const BLINK: Duration = Duration::from_millis(500);

static IS_HIDDEN: AtomicBool = AtomicBool::new(false);

/// From now on the terminal is the agent's.
pub fn hide() {
    IS_HIDDEN.store(true, Ordering::Relaxed);
}

fn styled(bar: ProgressBar, template: &str) -> ProgressBar {
    if IS_HIDDEN.load(Ordering::Relaxed) {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

/// A bar, for a known number of bytes.
#[derive(Default)]
pub struct Progress(Option<ProgressBar>);

impl Progress {
    pub fn start(activity: &'static str, bytes: u64) -> Self {
        let template = "agent-shim: {msg} {wide_bar} {bytes} of {total_bytes}";
        Self(
            (bytes >= WORTH_SHOWING)
                .then(|| styled(ProgressBar::new(bytes), template).with_message(activity)),
        )
    }

    pub fn advance(&self, bytes: u64) {
        if let Some(bar) = &self.0 {
            bar.inc(bytes);
        }
    }
}

/// A count of paths, for a walk, whose end nobody knows.
pub struct Counter {
    started: Instant,
    paths: AtomicU64,
    line: OnceLock<ProgressBar>,
}

impl Counter {
    pub fn start() -> Self {
        Self { started: Instant::now(), paths: AtomicU64::new(0), line: OnceLock::new() }
    }

    pub fn add(&self, paths: usize) {
        let before = self.paths.fetch_add(paths as u64, Ordering::Relaxed);
        if self.started.elapsed() > BLINK {
            let template = "agent-shim: looking through the worktree, {human_pos} paths so far";
            self.line
                .get_or_init(|| styled(ProgressBar::no_length(), template))
                .set_position(before + paths as u64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_is_counted_from_its_start_and_shown_once_it_proves_long() {
        let later = Instant::now() + Duration::from_secs(3600);
        let mut tally = Counter { started: later, ..Counter::start() };
        tally.add(3);
        assert!(tally.line.get().is_none());
        tally.started = Instant::now() - 2 * BLINK;
        tally.add(4);
        assert_eq!(tally.line.get().map(ProgressBar::position), Some(7));
    }
}
