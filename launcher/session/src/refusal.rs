//! Refusing to start: on stderr, in the trail and in the report.

use agent_shim_fs::dirs::Dirs;
use agent_shim_sys::terminal;
use agent_shim_trail::{Event, Trail};

use crate::report::Report;

pub fn refuse(agent: &str, error: &anyhow::Error, report: Option<&Report>) -> ! {
    tell_of_refusal(agent, error, report);
    std::process::exit(1)
}

/// A trail that cannot take the event changes nothing: it may be the very cause.
pub fn tell_of_refusal(agent: &str, error: &anyhow::Error, report: Option<&Report>) {
    let reason = format!("{error:#}");
    terminal::say(format_args!("not starting: {reason}"));
    if error.downcast_ref::<agent_shim_trail::Unusable>().is_none() {
        let event = Event::ShimInitFailed { agent: agent.into(), reason: reason.clone() };
        let _ = Dirs::find().and_then(|dirs| Trail::open(&dirs.state)?.log(None, &event));
    }
    if let Some(report) = report {
        report.refused(&reason);
    }
}
