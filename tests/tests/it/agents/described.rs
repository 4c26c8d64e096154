//! An agent that only the policy describes, and which agents `install` shims.

use agent_shim_tests::agents::BEST_AND_WORST;
use agent_shim_tests::web::{self, with_test_hosts};
use agent_shim_tests::{Machine, Run, on_each};

const RUNS_ITS_ARGUMENT: &str = "#!/bin/sh\neval \"$1\"\n";
const ACME: &str =
    "agents:\n  acme: {real: ~/tools/acme, filesystem: {writable: [~/.acme]}, network: {mode: allowlist}}";

#[test]
fn it_gets_the_walls_the_sweep_and_undo_and_its_record_says_what_it_lacks() {
    with_test_hosts(|| {
        on_each(BEST_AND_WORST, |m| {
            let site = web::Server::start(web::ADDRESS);
            m.script("~/tools/acme", RUNS_ITS_ARGUMENT);
            m.mkdir("~/.acme");
            m.write("AGENT_SCOPE.yaml", "write: [src/]\n");
            m.policy(&format!("{ACME}\ndenied_commands: [uname]"));
            m.shim(["install", "acme"]).finish().succeeds().says("acme has no hook");
            let work = format!(
                "echo x > ~/.acme/own; echo x > ~/outside; /bin/uname; curl -s http://listed.test:{}; rm README.md",
                site.port
            );
            let outcome = m.command(m.path("~/.local/bin/acme")).arg(&work).finish();
            outcome
                .exits(2)
                .says("README.md")
                .never_shows("Linux")
                .never_shows(web::GREETING)
                .never_shows("no hook");
            assert!(m.exists("~/.acme/own") && !m.exists("~/outside"));
            let session = &m.sessions()[0];
            assert_eq!(session["agent"], "acme");
            assert_eq!(session["holds"]["tool calls, by a hook"], "not covered");
            assert!(m.events("notice").iter().any(|it| it["text"].as_str().unwrap().contains("has no hook")));
            m.shim(["steps", "last"]).finish().prints("README.md");
            m.shim(["undo", "last"]).finish().succeeds();
            assert_eq!(m.read("README.md"), "A project.\n");
            m.run("echo tried; cat ~/.acme/own").prints("tried").fails();
            m.sh("acme 'cat ~/.acme/own'").succeeds().prints("x");

            m.command(m.path("~/tools/acme")).arg(&work).finish().prints("Linux").prints(web::GREETING);
            assert!(m.exists("~/outside"));
        });
    });
}

#[test]
fn it_needs_a_description_and_keeps_the_program_that_it_displaces() {
    let m = Machine::new();
    m.shim(["install", "git"]).finish().exits(1).says("{git: {real: PATH}}");
    for (keys, cause) in [
        ("acme: {real: ~/nowhere}", "no program"),
        ("acme: {run: exec}", "agents.acme.real"),
        ("acme: {real: /bin/true, trust: trusted}", "does nothing for acme"),
        ("../acme: {real: /bin/true}", "cannot be an agent's name"),
    ] {
        m.policy(&format!("agents: {{{keys}}}"));
        m.shim(["install", "acme"]).finish().exits(1).says(cause);
    }
    assert!(!m.exists("~/.local/bin"));

    m.script("~/.local/bin/acme", RUNS_ITS_ARGUMENT);
    let described = "agents: {acme: {real: ~/.local/bin/acme}, run: {may_start: [acme]}}";
    m.policy(described);
    m.shim(["install"]).finish().succeeds().says("acme is now a shim");
    m.sh("acme 'echo in ${AGENT_SHIM_SESSION:+a session}'").succeeds().prints("in a session");
    m.run("acme 'echo a guest'").succeeds().prints("a guest");
    m.shim(["explain", "--agent", "acme", "write", "README.md"]).finish().succeeds();
    m.shim(["explain", "--agent", "acne"]).finish().exits(1).says("acme");

    m.policy("");
    m.sh("acme uninstall").exits(1).says("describes no agent `acme`");
    m.shim(["uninstall"]).finish().succeeds();
    assert_eq!(m.read("~/.local/bin/acme"), RUNS_ITS_ARGUMENT);
}

#[test]
fn install_passes_over_an_agent_that_is_absent_and_a_program_that_only_has_its_name() {
    let m = Machine::new();
    m.script(m.root.join("bin/pi"), "#!/bin/sh\necho 3.14\n");
    m.shim(["install"]).finish().succeeds();
    assert_eq!(m.sh("ls ~/.local/bin").stdout, "agent-shim\nclaude\ncodex\n");
    m.shim(["install", "pi"]).finish().succeeds().says("pi is now a shim");
}
