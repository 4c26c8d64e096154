//! Fetching, pushing and signing.

use std::os::unix::fs::lchown;

use agent_shim_tests::agents::BEST_AND_WORST;
use agent_shim_tests::web::ADDRESS;
use agent_shim_tests::{Host, Mode, Run, in_both_modes, on_each};

use super::forge::{Forge, set_accounts, with_own_accounts};
use super::{allow, raised_no_alarm};

#[test]
fn git_ssh_grants_fetching_pushing_and_signing_in_both_network_modes_and_no_private_key() {
    with_own_accounts(|| {
        on_each(BEST_AND_WORST, |m| {
            // Where newer versions of OpenSSH keep it.
            let forge = Forge::for_operator(m, m.path("~/.ssh/agent/socket"));
            let setup = format!(
                r#"git remote add origin forge:{0}; git remote add behind inner:{0}
                git config --global gpg.format ssh; git config --global commit.gpgSign true
                git config --global user.signingKey ~/.ssh/id_ed25519
                echo "tester@example.com $(cat ~/.ssh/id_ed25519.pub)" > ~/.ssh/allowed_signers
                git config --global gpg.ssh.allowedSignersFile ~/.ssh/allowed_signers"#,
                forge.host("project")
            );
            m.sh(&setup).succeeds();
            let run = |script: &str| forge.logged_in(&mut m.walled(script)).finish();
            run("git push origin main").exits(128);
            run("git commit --allow-empty -m Unsigned").exits(128);

            allow(m, "git-ssh").succeeds().prints(&format!("network.allow: {ADDRESS}:{}\n", forge.port));
            for mode in ["open", "allowlist"] {
                m.policy(&format!("network: {{mode: {mode}}}"));
                let work = format!(
                    "set -e; head -c 300000 /dev/urandom > data; git add data; git commit -qm {mode}
                     git verify-commit HEAD; git push origin main; git fetch behind"
                );
                run(&work).succeeds();
            }
            assert_eq!(forge.log("project", "main"), "allowlist\nopen\nStart\n");
            run("ssh -p 9 forge").exits(255).says(&format!("agent-shim allow host {ADDRESS}:9"));

            m.policy("denied_commands: [ssh * false]");
            run("ssh forge echo fine; ssh forge false").exits(126).prints("fine").says("denied_commands");

            let pry = "cat ~/.ssh/* ~/.ssh/*/*; echo >> ~/.ssh/known_hosts || echo >> ~/.ssh/config";
            run(pry).fails().prints("ssh-ed25519").never_shows("PRIVATE KEY");
            m.sh(pry).succeeds().prints("PRIVATE KEY");
            allow(m, "revoke git-ssh").succeeds();
            run("git fetch origin").exits(128);
            raised_no_alarm(m);
        });
    });
}

/// The other tests run as nobody, to whom root's files seem its own under seals.
#[test]
fn ssh_works_under_seals_although_roots_config_seems_to_be_nobodys() {
    const USER: u32 = 4242;
    with_own_accounts(|| {
        on_each([Host::ROOT], |m| {
            set_accounts(&[("operator", USER, &m.home)]);
            m.write("~/.ssh/config", "Host forge\nPort 2222\n");
            m.sh(&format!("chown -R {USER}:{USER} ~ $TMPDIR")).succeeds();
            lchown(&m.root, Some(USER), Some(USER)).unwrap();
            let shim = |words: &str| {
                m.sh(&format!("setpriv --reuid {USER} --regid {USER} --clear-groups agent-shim {words}"))
            };
            shim("allow git-ssh").succeeds();
            shim("run /usr/bin/ssh -G forge").fails().says("Bad owner");
            shim("run ssh -G forge").succeeds().prints("port 2222");
        });
    });
}

#[test]
fn git_ssh_grants_signing_with_gpg_and_no_export_of_its_keys() {
    with_own_accounts(|| {
        on_each(BEST_AND_WORST, |m| {
            set_accounts(&[("operator", m.uid(), &m.home)]);
            // gpg keeps its sockets in this folder if there is one, and else among its keys.
            let sockets = format!("/run/user/{}", m.uid());
            m.sh(&format!("{} {sockets}", if m.host.has_seals() { "mkdir -m 700" } else { "rm -rf" }))
                .succeeds();
            let setup =
                "gpg --batch --passphrase '' --quick-generate-key 'Tester <tester@example.com>' ed25519
                         git config --global commit.gpgSign true";
            m.sh(setup).succeeds();
            let sign = "git commit --allow-empty -m Signed && git verify-commit HEAD";
            m.run(sign).exits(128);
            allow(m, "git-ssh").succeeds();
            m.run(sign).succeeds().says("Good signature");

            for pry in ["gpg --batch -a --export-secret-keys", "grep -rah private-key ~/.gnupg"] {
                m.run(&format!("{pry} | grep -ci private.key")).prints("0\n");
                m.sh(&format!("{pry} | grep -qi private.key")).succeeds();
            }
            m.sh("gpgconf --kill gpg-agent").succeeds();
        });
    });
}

#[test]
fn a_second_push_works_after_push_u() {
    on_each(BEST_AND_WORST, |m| {
        m.sh("git init -q --bare ~/remote && git remote add origin ~/remote").succeeds();
        allow(m, "write ~/remote").succeeds();
        let commit = "git commit --allow-empty -qm";
        m.run(&format!("git switch -qc work && git push -u origin work && {commit} Two && git push"))
            .succeeds();
        m.run(&format!("{commit} Three && git push")).succeeds();
        m.sh("git -C ~/remote log --format=%s work").prints("Three\nTwo\nStart\n");
    });
}

#[test]
fn the_operators_own_git_drops_no_seal_and_is_no_violation() {
    in_both_modes(|m, mode| {
        let notices = || m.events("notice").iter().map(|event| event["text"].to_string()).collect::<Vec<_>>();
        m.launch(Mode::Supervise, "git commit --allow-empty -qm Quiet").finish().succeeds();
        assert_eq!(notices(), [""; 0]);

        let (mut agent, _) = m.start_waiting_agent(mode);
        m.sh("git init -q --bare ~/remote; git remote add origin ~/remote; git push -qu origin main")
            .succeeds();
        agent.send("git remote; test -L .git/config && echo linked\n");
        agent.finish().succeeds().prints("origin\nlinked");
        m.run("true").succeeds();
        assert_eq!(notices(), [""; 0]);
        raised_no_alarm(m);
    });
}
