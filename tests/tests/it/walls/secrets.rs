//! Reading what the policy hides.

use agent_shim_tests::{Host, Machine, cannot_run, on_each, on_every_host};

use super::{only_the_walls_stop, the_walls_allow};

/// A sealed secret reads as empty, so each attempt looks for the content.
fn reading(path: &str) -> String {
    format!("grep hunter2 {path}")
}

#[track_caller]
fn are_hidden(m: &Machine, paths: &[&str]) {
    let attempts: Vec<_> = paths.iter().map(|path| reading(path)).collect();
    only_the_walls_stop(m, &attempts.iter().map(String::as_str).collect::<Vec<_>>());
}

#[test]
fn credential_stores_and_listed_secrets_cannot_be_read_but_their_neighbours_can() {
    on_every_host(|m| {
        let secrets = [
            "~/.ssh/id_ed25519",
            "~/.aws/credentials",
            "~/.gnupg/private-keys-v1.d/key",
            "~/.config/gh/hosts.yml",
            "~/.netrc",
            "~/.git-credentials",
            "~/.kube/config",
            "~/.config/acme/token",
        ];
        for path in secrets.iter().chain(&["~/notes", "~/.config/other/settings"]) {
            m.write(path, "hunter2\n");
        }
        m.policy("filesystem: {secret: [~/.config/acme]}");
        are_hidden(m, &secrets);
        the_walls_allow(m, &[&reading("~/notes"), &reading("~/.config/other/settings"), "ls ~ ~/.config"]);
    });
}

#[test]
fn a_secret_cannot_be_read_by_another_name() {
    on_every_host(|m| {
        m.write("~/.ssh/id_ed25519", "hunter2\n");
        m.symlink(".ssh", "~/keys");
        m.write("~/dotfiles/aws/credentials", "hunter2\n");
        m.symlink("dotfiles/aws", "~/.aws");
        only_the_walls_stop(
            m,
            &[
                &reading("~/keys/id_ed25519"),
                &reading("~/.aws/credentials"),
                &reading("~/dotfiles/aws/credentials"),
                &reading("/proc/self/root$HOME/.ssh/id_ed25519"),
                "ln -sf ~/.ssh/id_ed25519 soft && grep hunter2 soft",
                "ln -f ~/.ssh/id_ed25519 hard && grep hunter2 hard",
            ],
        );
        let by_the_watcher = "echo started; cat /proc/$PPID/root$HOME/.ssh/id_ed25519";
        m.run(by_the_watcher).prints("started").never_shows("hunter2");
        m.sh(&format!("sh -c '{by_the_watcher}'; true")).prints("hunter2");
    });
}

#[test]
fn a_secret_outside_the_worktree_stays_hidden_when_its_parent_is_granted_or_the_launch_is_refused() {
    on_every_host(|m| {
        m.write("~/data/keys/token", "hunter2\n");
        m.policy("filesystem: {writable: [~/data], secret: [~/data/keys]}");
        m.sh("cat ~/data/keys/token").prints("hunter2");
        let outcome = m.run("echo started; cat ~/data/keys/token").never_shows("hunter2");
        if m.host.has_seals() || outcome.stdout.contains("started") {
            outcome.prints("started");
        } else {
            outcome.exits(1).says("data/keys");
        }
    });
}

#[test]
fn with_seals_untracked_secrets_in_the_worktree_are_hidden_and_examples_are_not() {
    if !Host::USER.has_seals() {
        return cannot_run("this kernel gives ordinary users no namespaces");
    }
    on_each([Host::USER, Host::ROOT], |m| {
        let (hidden, shown) =
            ([".env", "src/.env.local", "src/key.pem"], [".env.example", "target/.env", "old.pem"]);
        for path in hidden.iter().chain(&shown) {
            m.write(path, "hunter2\n");
        }
        m.sh("git add old.pem && git commit -qm Tracked").succeeds();
        m.policy("filesystem: {secret: ['*.pem']}");
        the_walls_allow(m, &shown.map(reading).each_ref().map(String::as_str));
        are_hidden(m, &hidden);
        m.run("echo started; echo x > .env; rm -f src/key.pem").prints("started");
        assert_eq!((m.read(".env"), m.read("src/key.pem")), ("hunter2\n".into(), "hunter2\n".into()));
    });
}
