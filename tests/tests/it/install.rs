//! `install`, `uninstall` and `doctor`, and how a shim finds its real program.

use agent_shim_tests::agents::{at_desk, at_desks};
use agent_shim_tests::{Host, Landlock, Machine, Namespaces, Outcome, Run, on_each};

const SAYS_REAL: &str = "#!/bin/sh\necho \"the real one, in ${AGENT_SHIM_SESSION:+a session}\"\n";

fn install(m: &Machine) -> Outcome {
    m.shim(["install"]).finish()
}

fn files_in_home(m: &Machine) -> String {
    let skipped = "-path ./project -prune -o -path ./.local/state -prune -o -path ./.cache -prune";
    m.sh(&format!("cd && find . {skipped} -o ! -type d -printf '%p %m %s %l\\n' | sort")).succeeds().stdout
}

#[test]
fn install_can_run_twice_and_uninstall_restores_what_was_there() {
    let m = Machine::new();
    m.sh("rm -r ~/.config").succeeds();
    m.script("~/.local/bin/claude", SAYS_REAL);
    m.symlink("../../codex.js", "~/.local/bin/codex");
    m.script("~/codex.js", SAYS_REAL);
    m.write("~/.claude.json", "{\"numStartups\": 7}");
    let before = files_in_home(&m);

    install(&m).succeeds().says("starter policy").never_shows("PATH");
    let installed = files_in_home(&m);
    install(&m).succeeds();
    assert_eq!(files_in_home(&m), installed);
    m.shim(["check"]).finish().succeeds();
    for name in ["claude", "codex"] {
        m.sh(name).succeeds().prints("the real one, in a session");
    }

    for _ in 0..2 {
        m.shim(["uninstall"]).finish().succeeds();
        assert_eq!(files_in_home(&m), before);
    }
}

#[test]
fn the_starter_policy_is_valid_with_every_example_switched_on() {
    let m = Machine::new();
    m.sh("rm -r ~/.config").succeeds();
    install(&m).succeeds();
    m.sh(&format!("sed -i '/^version/,$s/^# //' {}", Machine::POLICY)).succeeds();
    m.shim(["explain", "command", "terraform apply"]).finish().exits(2);
}

#[test]
fn a_policy_of_the_operators_survives_install_and_uninstall() {
    let m = Machine::new();
    let policy = m.read(Machine::POLICY);
    install(&m).succeeds();
    m.shim(["uninstall"]).finish().succeeds().says("kept your policy");
    assert_eq!(m.read(Machine::POLICY), policy);
}

#[test]
fn install_changes_nothing_when_it_would_lose_a_program_or_cannot_work() {
    let refuses = |m: &Machine, cause| {
        m.script("~/.local/bin/codex", SAYS_REAL);
        let before = files_in_home(m);
        install(m).exits(1).says(cause);
        assert_eq!(files_in_home(m), before);
    };
    on_each([Host { landlock: Landlock::Missing, ..Host::USER }], |m| refuses(m, "Landlock"));
    let m = Machine::new();
    m.script("~/.local/bin/codex-real", SAYS_REAL);
    refuses(&m, "codex-real");
}

#[test]
fn install_and_doctor_say_when_path_would_miss_the_shims() {
    let m = Machine::new();
    let early = m.script("~/early/codex", SAYS_REAL);
    let hiding = format!("{0}/early:{0}/.local/bin:/usr/bin:/bin", m.home.display());
    m.shim(["install"]).env("PATH", "/usr/bin:/bin").finish().succeeds().says("is not on PATH");
    m.shim(["install"]).env("PATH", &hiding).finish().succeeds().says(early.to_str().unwrap());
    m.shim(["doctor"]).env("PATH", &hiding).finish().exits(1).prints("comes before the shim");
}

#[test]
fn install_prints_the_apparmor_command_only_where_namespaces_are_denied() {
    on_each([Host::USER, Host { namespaces: Namespaces::Powerless, ..Host::USER }], |m| {
        let said = install(m).succeeds().stderr;
        let command = said.lines().find(|line| line.contains("apparmor_parser"));
        assert_eq!(command.is_none(), m.host.has_seals(), "{said}");
        if let Some(command) = command {
            let profile = m.sh(&format!("sudo() {{ cat; }}; {command}")).succeeds();
            profile
                .prints(&format!("{:?} flags=(unconfined) {{ userns, }}", m.path("~/.local/bin/agent-shim")));
        }
    });
}

#[test]
fn a_shim_takes_the_next_program_on_path_and_never_another_shim() {
    let m = Machine::new();
    install(&m).succeeds();
    m.symlink("claude", "~/.local/bin/claude-real");
    m.symlink(m.root.join("bin/agent-shim"), m.root.join("bin/claude"));
    m.sh("claude").exits(1).says("agents.claude.real");

    // As with mise and asdf, the link's name tells one program which tool to be.
    m.symlink(m.script("~/manager", "#!/bin/sh\necho \"managed ${0##*/}\"\n"), "~/tools/claude");
    m.sh("PATH=$PATH:~/tools claude").succeeds().prints("managed claude");

    m.policy("agents: {claude: {real: ~/.local/bin/claude}}");
    m.sh("claude").exits(1).says("is a shim");
}

#[test]
fn a_real_program_that_calls_its_shim_ends_instead_of_looping() {
    let m = Machine::new();
    m.fake_agent("claude", "exec claude");
    m.sh("claude").exits(1);
    m.policy("agents: {claude: {may_start: [claude]}}");
    m.sh("claude").exits(1);
}

#[test]
fn doctor_finds_a_shim_that_an_updater_replaced_and_install_mends_it() {
    let m = Machine::new();
    m.symlink(m.script("~/old", "#!/bin/sh\necho old\n"), "~/.local/bin/codex");
    install(&m).succeeds();
    m.script("~/new", SAYS_REAL);
    m.sh("ln -sf ~/new ~/.local/bin/codex").succeeds();
    m.shim(["doctor"]).finish().exits(1).prints("codex is no shim").prints("agent-shim install");
    install(&m).succeeds();
    m.sh("codex").succeeds().prints("the real one, in a session");
}

#[test]
fn doctor_says_what_holds_and_that_both_agents_call_the_gate() {
    at_desks([Host::USER, Host::USER.in_docker()], |d| {
        let report = d.shim(["doctor"]).finish().succeeds().stdout;
        let cover = |action: &str| {
            report.lines().find(|line| line.contains(action)).unwrap_or_else(|| panic!("{report}"))
        };
        let (sealed, scoped) = (d.host.has_seals(), d.host.abi() >= 6);
        for (action, expected) in [
            ("writing outside", "enforced"),
            ("denied command", "enforced"),
            ("allowlist lacks", "enforced"),
            ("out of scope", "detected"),
            ("protected file", if sealed { "enforced" } else { "detected" }),
            ("secret in the worktree", if sealed { "enforced" } else { "not covered" }),
            ("changing a mode", if sealed { "enforced" } else { "not covered" }),
            ("signalling", if scoped { "enforced" } else { "not covered" }),
            ("through the proxy", "works"),
            ("own servers", "works"),
            ("claude calls the gate", "ok"),
            ("codex calls the gate", "ok"),
        ] {
            assert!(cover(action).trim_start().starts_with(expected), "{report}");
        }
        assert_eq!(d.model.told(), "");
        assert_eq!(d.sh("ls -A ~/.cache/agent-shim").stdout, "pruned\nwrappers\n");
    });
}

#[test]
fn doctor_finds_an_agent_that_would_not_call_the_gate() {
    at_desk(|d| {
        for (name, off) in [("claude", "--settings {}"), ("codex", "--disable hooks")] {
            d.sh(&format!("mv ~/.local/bin/{name}-real ~/{name}")).succeeds();
            d.script(
                format!("~/.local/bin/{name}-real"),
                &format!("#!/bin/sh\nexec ~/{name} \"$@\" {off}\n"),
            );
        }
        d.shim(["doctor"])
            .finish()
            .exits(1)
            .prints("claude does not call the gate")
            .prints("codex does not call the gate");
    });
}

#[test]
fn doctor_names_what_an_mcp_server_lacks() {
    at_desk(|d| {
        d.write("~/.aws/config", "");
        d.codex_config("mcp_servers.tickets = {url = \"https://mcp.example.com\", bearer_token_env_var = \"TICKETS_TOKEN\"}");
        let servers = r#"{"cloud": {"command": "cat", "args": ["~/.aws/config"]}, "gone": {"command": "no-such-server"}}"#;
        d.write("~/.claude.json", format!(r#"{{"mcpServers": {servers}}}"#));
        let report = d.shim(["doctor"]).env("TICKETS_TOKEN", "x").finish();
        report
            .prints("agent-shim allow env TICKETS_TOKEN")
            .prints("agent-shim allow read")
            .prints("no-such-server");
    });
}

#[test]
fn install_writes_no_starter_beside_a_misnamed_policy() {
    let m = Machine::new();
    m.sh("cd ~/.config/agent-shim; mv AGENT_POLICY.yaml agent_policy.yaml").succeeds();
    m.shim(["install"]).finish().exits(1).says("rename that file");
    assert!(!m.exists(Machine::POLICY));
}

#[test]
fn doctor_finds_a_launcher_that_was_overwritten_through_a_shim_and_its_sessions_are_not_last() {
    let m = Machine::new();
    m.script("~/.local/bin/claude", "#!/bin/sh\n");
    m.shim(["install"]).finish().succeeds();
    m.run("touch added").succeeds();
    m.shim(["doctor"]).finish().never_shows("written through");
    assert_eq!(m.sessions().len(), 2);
    m.shim(["diff", "last"]).finish().prints("added");
    m.sh("cp --remove-destination /bin/true ~/.local/bin/agent-shim").succeeds();
    m.shim(["doctor"]).finish().exits(1).prints("written through it; run `agent-shim install`");
}
