//! A rule is never dropped in silence.

use agent_shim_tests::{Machine, Run};

#[test]
fn a_wrongly_cased_or_shortened_file_name_refuses_the_launch() {
    for name in ["agent_policy.yaml", "AGENT_SCOPE.yml"] {
        let m = Machine::new();
        m.write(name, "version: 1\n");
        m.run("true").exits(1).says(name).says("rename");
    }
}

#[test]
fn a_file_past_the_size_limit_refuses_the_launch() {
    let m = Machine::new();
    m.policy(&"# padding\n".repeat(100_000));
    m.run("true").succeeds();
    m.policy(&"# padding\n".repeat(110_000));
    m.run("true").exits(1).says("1 MiB");
}

#[test]
fn an_entry_that_names_nothing_is_pointed_out() {
    let m = Machine::new();
    m.policy("filesystem: {secret: [$VAULT/keys], writable: [~/absent]}");
    m.run("true").succeeds().says("$VAULT is not set").says("absent does not exist");
    m.shim(["explain", "write", "~/absent/a"]).finish().exits(2);
    m.mkdir("~/absent");
    m.walled("touch ~/absent/a").env("VAULT", "/srv").finish().succeeds().never_shows("nothing");
}

#[test]
fn check_reads_all_that_a_launch_would() {
    let m = Machine::new();
    m.sh("git init -q src && cd src && agent-shim check").succeeds();
    m.write("task.yaml", "writes: []");
    m.sh("AGENT_SHIM_SCOPE=task.yaml agent-shim check").exits(1).says("task.yaml:1");
    m.write("AGENT_POLICY.yaml", "version: 1\ndenied: []");
    m.sh("cd src && agent-shim check").exits(1).says("AGENT_POLICY.yaml:2");
}

#[test]
fn explain_follows_a_dangling_link_as_a_write_would() {
    let m = Machine::new();
    m.symlink(m.path("~/outside"), "link");
    m.shim(["explain", "write", "link"]).finish().exits(2);
    m.run("touch link").fails();
    m.sh("touch link").succeeds();
}
