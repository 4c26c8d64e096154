//! The dashboard: who may ask it, what its API answers, and what a browser shows.

mod access;
mod api;
mod page;
mod remedies;

use agent_shim_tests::Machine;

/// Runs `script` under a scope of `src/`, and returns the session's id.
fn run_task(m: &Machine, task: &str, script: &str) -> String {
    m.write("AGENT_SCOPE.yaml", format!("task: {}\nwrite: [src/]\n", serde_json::json!(task)));
    m.report(&mut m.walled(script)).1["session"].as_str().unwrap().into()
}
