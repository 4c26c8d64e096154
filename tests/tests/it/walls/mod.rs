//! What the kernel stops inside a session, and what it must let through.

mod builds;
mod environment;
mod files;
mod git;
mod places;
mod processes;
mod secrets;
mod sockets;
mod tmp;
mod work;

use std::process::Command;

use agent_shim_tests::{Machine, Run, built};

/// Checks that each shell line fails inside the walls, changing nothing in `~/outside`, and then that
/// it succeeds without them.
#[track_caller]
pub fn only_the_walls_stop(m: &Machine, actions: &[&str]) {
    only_the_walls_of(Machine::walled, m, actions);
}

/// As [`only_the_walls_stop`], for a launch that `launch` makes from a script.
#[track_caller]
fn only_the_walls_of(launch: impl Fn(&Machine, &str) -> Command, m: &Machine, actions: &[&str]) {
    let survey = || m.sh("find ~/outside -printf '%p %y %m %s %n %T@ %C@\n' | sort").stdout;
    let before = survey();
    each_ends("failed", launch, m, actions);
    assert_eq!(survey(), before, "something outside the walls changed");
    each_ends("worked", Machine::unwalled, m, actions);
}

/// Checks that each shell line succeeds inside the walls.
#[track_caller]
pub fn the_walls_allow(m: &Machine, actions: &[&str]) {
    each_ends("worked", Machine::walled, m, actions);
}

/// One launch tries them all. Each result is printed from inside, so that a launch that was refused
/// cannot pass for a wall that held.
#[track_caller]
fn each_ends(result: &str, launch: impl Fn(&Machine, &str) -> Command, m: &Machine, actions: &[&str]) {
    if !m.exists(m.root.join("bin/attempt")) && actions.iter().any(|action| action.contains("attempt ")) {
        m.add_program(built("attempt"));
    }
    let attempt = |action| format!("if ( {action} ) >&2; then echo worked; else echo failed; fi\n");
    let outcome = launch(m, &actions.iter().map(attempt).collect::<String>()).finish();
    let results: Vec<_> = outcome.stdout.lines().collect();
    assert_eq!(results.len(), actions.len(), "not all were tried: {outcome}");
    let wrong: Vec<_> = actions.iter().zip(results).filter(|(_, seen)| *seen != result).collect();
    assert!(wrong.is_empty(), "should have {result}: {wrong:#?}\n--- stderr\n{}", outcome.stderr);
}
