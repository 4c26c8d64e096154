//! The dashboard: who may ask it, what its API answers, and what a browser shows.

mod access;
mod actions;
mod api;
mod history;
mod page;
mod remedies;
mod review;

use agent_shim_tests::browser::Browser;
use agent_shim_tests::{Machine, offline};

const VIOLATIONS: &str = "[aria-label=Violations]";

fn in_browser(test: impl FnOnce(&Machine, &Browser)) {
    offline(|| {
        Browser::start().into_iter().zip([test]).for_each(|(browser, test)| test(&Machine::new(), &browser))
    });
}

/// Runs `script` under a scope of `src/`, and returns the session's id.
fn run_task(m: &Machine, task: &str, script: &str) -> String {
    m.write("AGENT_SCOPE.yaml", format!("task: {}\nwrite: [src/]\n", serde_json::json!(task)));
    m.report(&mut m.walled(script)).1["session"].as_str().unwrap().into()
}
