//! The network wall. Every test runs in a namespace that has only loopback, against its own servers.

mod agents;
mod direct;
mod proxy;
mod record;
mod tools;

use agent_shim_tests::agents::BEST_AND_WORST;
use agent_shim_tests::web::with_test_hosts;
use agent_shim_tests::{Host, Machine, built, on_each};

/// The proxy's address, as shell text.
const PROXY: &str = "${HTTP_PROXY#http://}";

fn allow(m: &Machine, entries: &[&str]) {
    m.policy(&format!("network: {{mode: allowlist, allow: {entries:?}}}"));
}

/// Runs `test` on each of `hosts`, with `listed.test` allowed and `reach` on PATH.
#[track_caller]
fn walled_on(hosts: impl IntoIterator<Item = Host>, test: impl Fn(&Machine)) {
    with_test_hosts(|| {
        on_each(hosts, |m| {
            m.add_program(built("reach"));
            allow(m, &["listed.test"]);
            test(m);
        });
    });
}

#[track_caller]
fn walled(test: impl Fn(&Machine)) {
    walled_on([Host::USER], test);
}

#[track_caller]
fn walled_on_best_and_worst(test: impl Fn(&Machine)) {
    walled_on(BEST_AND_WORST, test);
}

fn hosts_in(m: &Machine, event: &str) -> Vec<String> {
    m.events(event).iter().map(|event| event["host"].as_str().unwrap().to_owned()).collect()
}

fn borrowed(lines: &[String]) -> Vec<&str> {
    lines.iter().map(String::as_str).collect()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
