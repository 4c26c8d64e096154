//! `agent-shim allow gh`.

use agent_shim_tests::agents::BEST_AND_WORST;
use agent_shim_tests::web::{ADDRESS, GREETING, Server};
use agent_shim_tests::{Machine, Run, on_each};

use super::{allow, put_on_path, with_tools};

#[test]
fn gh_gets_its_login_its_variables_and_its_hosts() {
    with_tools(|| {
        on_each(BEST_AND_WORST, |m| {
            put_on_path(m, "gh", "forge/usr/bin/gh");
            m.policy("network: {mode: allowlist}");
            let server = Server::start(ADDRESS);
            let host = format!("listed.test:{}", server.port);
            let logins =
                format!("github.com: {{user: me, oauth_token: public}}\n'{host}': {{oauth_token: own}}\n");
            m.write("~/.config/gh/hosts.yml", &logins);
            let ask = format!("gh api --hostname github.com http://{host}/");
            m.run(&ask).fails();
            assert_eq!(server.heard(), "");

            allow(m, "gh").succeeds();
            m.run(&ask).succeeds().prints(GREETING);
            assert!(server.heard().contains("token own"), "{}", server.heard());
            let credential = "echo url=https://github.com | git -c credential.helper='!gh auth git-credential' credential fill";
            m.run(credential).succeeds().prints("password=public");
            m.walled(credential).env("GH_TOKEN", "exported").finish().prints("password=exported");
            m.shim(["explain", "--agent", "codex"]).finish().prints("*.github.com:443");
            m.run("gh alias set --shell x id; echo >> ~/.config/gh/hosts.yml").fails();
            assert_eq!(
                (m.read("~/.config/gh/hosts.yml"), m.exists("~/.config/gh/config.yml")),
                (logins, false)
            );
        });
    });
}

#[test]
fn a_login_in_the_keyring_is_fetched_before_the_launch_and_never_by_a_gh_of_the_worktrees() {
    let m = Machine::new();
    m.write("~/.config/gh/hosts.yml", "github.com: {user: me}\n");
    // Stands in for gh with a desktop's keyring.
    m.script(m.root.join("bin/gh"), "#!/bin/sh\necho \"from the keyring: $*\"\n");
    m.script("bin/gh", "#!/bin/sh\ntouch ~/ran\n");
    let show = || m.sh("PATH=$PWD/bin:$PATH agent-shim run env").succeeds();
    show().never_shows("GH_TOKEN");
    allow(&m, "gh").succeeds();
    show().prints("GH_TOKEN=from the keyring: auth token --hostname github.com\n");
    assert!(!m.exists("~/ran"));
}
