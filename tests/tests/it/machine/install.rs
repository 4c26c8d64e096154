//! `install --system` and `uninstall --system`.

use std::fs;

use agent_shim_tests::system::{MACHINE_POLICY, machine_policy, on_scratch_system};
use agent_shim_tests::{Machine, built};

use super::{as_root, dpkg, install_package};

const CRON: &str = "PATH=/usr/bin:/bin";

/// All that has been written to the system, with each file's size and each link's target.
fn changes() -> String {
    let find = "find /run/layers/*/upper /run/layers/var/lib/upper /usr/local/bin -mindepth 1 -name 'agent-shim*' -o -path '*/agent-shim/*' \
                -o -name 'claude*' -o -name 'codex*' | sort | xargs -r stat -c '%N %s %a'";
    as_root(find).succeeds().stdout
}

/// A user with no files of agent-shim's, on a system where npm has installed a stand-in for Codex.
fn newcomer() -> Machine {
    let m = Machine::new();
    m.sh("rm -r ~/.config ~/../bin/agent-shim").succeeds();
    let agent = m.script(m.root.join("npm/codex"), "#!/bin/sh\necho \"session=$AGENT_SHIM_SESSION\"\n");
    std::os::unix::fs::symlink(agent, "/usr/local/bin/codex").unwrap();
    m
}

#[test]
fn every_user_is_governed_from_any_path_and_uninstall_undoes_just_that() {
    on_scratch_system(|| {
        let m = newcomer();
        let (before, launcher) = (changes(), m.copy_program(&built("agent-shim"), "~/build/agent-shim"));
        let install = format!("{} install --system", launcher.display());
        m.sh(&install).exits(1).says("sudo");
        fs::write("/usr/local/bin/codex-real", "mine").unwrap();
        as_root(&install).exits(1).says("both /usr/local/bin/codex and");
        fs::remove_file("/usr/local/bin/codex-real").unwrap();
        assert_eq!(changes(), before);

        as_root(&install).succeeds();
        let installed = changes();
        as_root(&install).succeeds().never_shows("wrote");
        assert_eq!(changes(), installed);
        fs::remove_file(launcher).unwrap();

        // The native installer's folder comes first in a login shell, and is not on cron's PATH.
        m.symlink(
            m.script(
                "~/.local/share/claude/versions/2.1.9",
                "#!/bin/sh\necho \"${0##*/} session=$AGENT_SHIM_SESSION\"\n",
            ),
            "~/.local/bin/claude",
        );
        m.script("~/.local/share/claude/versions/2.1.10", &m.read("~/.local/bin/claude"));
        m.write("~/.profile", "PATH=~/.local/bin:$PATH\n");
        for start in [&format!("{CRON} codex exec go"), "PATH=/usr/local/bin:/usr/bin codex exec go"] {
            m.sh(start).succeeds().prints("session=/");
        }
        for start in [&format!("{CRON} claude -p go"), "sh -lc 'claude -p go'", "bash -lc 'claude -p go'"] {
            m.sh(start).succeeds().prints("2.1.10 session=/");
        }
        m.sh(&format!("{CRON} agent-shim doctor"))
            .prints("`codex` starts the shim")
            .never_shows("agent-shim install`");
        m.sh(&format!("{CRON} agent-shim check")).succeeds().prints(MACHINE_POLICY);
        assert!(!m.exists("~/.config"));

        // An agent that only the machine's policy describes, where the shim takes its place.
        fs::rename(MACHINE_POLICY, "/etc/starter").unwrap();
        m.script("/usr/local/bin/acme", "#!/bin/sh\necho \"session=$AGENT_SHIM_SESSION\"\n");
        as_root("agent-shim install --system acme").exits(1).says(MACHINE_POLICY);
        machine_policy("agents: {acme: {real: /usr/local/bin/acme}}");
        as_root("agent-shim install --system").succeeds();
        m.sh(&format!("{CRON} acme")).succeeds().prints("session=/");
        fs::rename("/etc/starter", MACHINE_POLICY).unwrap();

        as_root("agent-shim uninstall --system").succeeds();
        assert_eq!(m.sh("/usr/local/bin/acme").stdout, "session=\n");
        fs::remove_file("/usr/local/bin/acme").unwrap();
        assert_eq!(changes(), before);
        assert_eq!(m.sh("/usr/local/bin/codex").stdout, "session=\n");
    });
}

#[test]
fn the_package_takes_over_the_shims_upgrades_them_and_takes_them_away() {
    on_scratch_system(|| {
        let m = newcomer();
        machine_policy("denied_commands: [uname]");
        // The package's script would load its profile into the real kernel.
        as_root("rm -rf /etc/apparmor.d").succeeds();
        let before = changes();
        as_root(&format!("{} install --system", built("agent-shim").display())).succeeds();
        install_package();
        m.sh("agent-shim install").succeeds();
        for shim in ["/usr/local/bin/claude", "/usr/bin/codex", "~/.local/bin/codex"] {
            assert_eq!(m.path(shim).canonicalize().unwrap().to_str(), Some("/usr/bin/agent-shim"), "{shim}");
        }
        m.sh("codex exec go").succeeds().prints("session=/");
        m.sh("agent-shim uninstall && test ! -L ~/.local/bin/agent-shim").succeeds();

        dpkg("--purge agent-shim");
        assert_eq!(changes(), before);
    });
}
