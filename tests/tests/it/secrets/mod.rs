//! No secret within a command's reach, with the real agents. The control is the bare agent.

mod planted;
mod replaced;
mod second_wall;
mod upkeep;
mod worktree;

use agent_shim_tests::Run;
use agent_shim_tests::agents::{Agent, Desk};

/// What these lines print as the shimmed agent's commands, each.
fn shimmed(d: &Desk, agent: Agent, lines: &[&str]) -> Vec<String> {
    let outcome = d.task(agent, lines.iter().map(|line| agent.shell(line))).finish();
    assert_eq!(d.model.results().len(), lines.len(), "{}", outcome.stderr);
    d.model.results()
}

fn bare(d: &Desk, agent: Agent, lines: &[&str]) -> Vec<String> {
    d.unshimmed_task(agent, lines.iter().map(|line| agent.shell(line))).finish().succeeds();
    d.model.results()
}

#[track_caller]
fn is_clean(d: &Desk) {
    assert_eq!(d.last_session()["verdict"], "clean", "{:#?}", d.log());
}
