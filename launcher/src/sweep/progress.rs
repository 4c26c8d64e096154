//! A bar on the terminal, for work that is long enough to notice.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Less than this is read in a blink.
const WORTH_SHOWING: u64 = 256 << 20;

/// Draws on stderr only if that is a terminal, and leaves no trace when dropped.
#[derive(Default)]
pub struct Progress(Option<ProgressBar>);

impl Progress {
    pub fn start(activity: &'static str, bytes: u64) -> Self {
        Self((bytes >= WORTH_SHOWING).then(|| {
            let style = ProgressStyle::with_template("agent-shim: {msg} {wide_bar} {bytes} of {total_bytes}");
            let bar = ProgressBar::new(bytes).with_message(activity).with_finish(ProgressFinish::AndClear);
            bar.with_style(style.expect("the template is valid"))
        }))
    }

    pub fn advance(&self, bytes: u64) {
        if let Some(bar) = &self.0 {
            bar.inc(bytes);
        }
    }
}
