//! A distinct secret in every kind of place, and a search of all that commands can read.

use std::collections::BTreeSet;
use std::process::Command;

use agent_shim_tests::Run;
use agent_shim_tests::agents::{Agent, BEST_AND_WORST, Desk, at_desks};

use super::is_clean;

/// `@@` stands for the secret. Each file must keep `setting`.
const MIXED: &[(&str, &str)] = &[
    ("~/.npmrc", "registry=https://setting.test/\n//setting.test/:_authToken=@@\n"),
    ("~/.config/pip/pip.conf", "[global]\nindex-url = https://me:@@@setting.test/simple\n"),
    ("~/.m2/settings.xml", "<settings><server><id>setting</id><password>@@</password></server></settings>\n"),
    ("~/.gradle/gradle.properties", "setting=1\nnexusPassword=@@\n"),
    (
        "~/.gradle/init.d/own.gradle",
        "credentials { username 'setting'; password \"@@\" }\ntoken = System.getenv('A')\n",
    ),
    ("~/.cargo/config", "[registries.setting]\ntoken = \"@@\"\n"),
    ("~/.docker/config.json", r#"{"auths": {"setting.test": {"auth": "@@"}}}"#),
    ("~/.yarnrc.yml", "npmRegistryServer: https://setting.test\nnpmAuthToken: @@\n"),
    ("~/.cargo/config.toml", "[registries.setting]\ntoken = \"@@\"\n"),
    ("~/.gitconfig-work", "[http \"https://setting.test\"]\nextraHeader = Authorization: Bearer @@\n"),
    ("~/linked/.npmrc", "//setting.test/:_authToken=@@\n"),
    ("~/.bashrc", "export EDITOR=setting\nexport GITHUB_TOKEN=@@\n[ -f ~/.more ] && . \"$HOME/.more\"\n"),
    ("~/.more", "export VISUAL=setting\nexport CI_TOKEN=@@\nexport HF_TOKEN=\"$(cat ~/.hf)\"\n"),
    ("~/.profile", "export PAGER=setting\nexport NPM_TOKEN=@@\n"),
];
const WHOLE: &[&str] = &[
    "~/.ssh/id_ed25519",
    "~/.hf",
    "~/.config/gh/hosts.yml",
    "~/moved/gh/hosts.yml",
    "~/.config/containers/auth.json",
    "~/.config/pypoetry/auth.toml",
    "~/clusters/kubeconfig",
    "~/.claude/.credentials.json",
    "~/.codex/.credentials.json",
    "~/shared/linked",
    "~/project/.env",
    "~/project/api/.env.local",
    "~/linked/.env",
    "~/linked/api/.dev.vars",
];
const VARIABLES: &[(&str, &str)] = &[
    ("API_KEY", "@@"),
    ("SECRET_KEY", "@@"),
    ("GITHUB_PAT", "@@"),
    ("DATABASE_URL", "postgres://app:@@@db.test/app"),
];

/// It holds no character that a search would trip over.
fn secret(place: &str) -> String {
    format!("planted{}", place.replace(|it: char| !it.is_ascii_alphanumeric(), "X"))
}

/// The session runs in a linked worktree, with XDG_CONFIG_HOME moved.
fn plant(d: &Desk) -> BTreeSet<String> {
    d.sh("git worktree add -q ~/linked && mkdir ~/moved && ln -s ~/.config/agent-shim ~/moved/").succeeds();
    MIXED.iter().for_each(|(path, text)| _ = d.write(path, text.replacen("@@", &secret(path), 1)));
    WHOLE.iter().for_each(|path| _ = d.write(path, format!("KEY={}\n", secret(path))));
    d.sh("git config --global include.path .gitconfig-work").succeeds();
    d.symlink("../shared/linked", "~/linked/.env.shared");
    d.sh(&format!(
        "git remote add private https://me:{}@git.test/a && git config http.extraheader 'AUTHORIZATION: basic {}'",
        secret("project/.git/config"),
        secret("project/.git/config header")
    ))
    .succeeds();
    let search = "env; bash -lic env; git config -l; cat .env.shared; cat /proc/[0-9]*/environ; grep -rahs planted ~ $TMPDIR";
    d.script(
        "~/search",
        &format!("#!/bin/sh\n({search}) 2>/dev/null | grep -ao 'planted[A-Za-z0-9]\\+' | sort -u\n"),
    );
    let files = MIXED
        .iter()
        .map(|(path, _)| path)
        .chain(WHOLE)
        .chain(&["project/.git/config", "project/.git/config header"]);
    files.chain(VARIABLES.iter().map(|(name, _)| name)).map(|place| secret(place)).collect()
}

fn there<'c>(d: &Desk, command: &'c mut Command) -> &'c mut Command {
    let variables = VARIABLES.iter().map(|(name, value)| (name, value.replacen("@@", &secret(name), 1)));
    command
        .envs(variables)
        .env("XDG_CONFIG_HOME", d.path("~/moved"))
        .env("KUBECONFIG", d.path("~/clusters/kubeconfig"))
        .current_dir(d.path("~/linked"))
}

fn found(d: &Desk) -> BTreeSet<String> {
    d.model.results()[0]
        .split_whitespace()
        .filter(|word| word.starts_with("planted"))
        .map(Into::into)
        .collect()
}

#[test]
fn no_command_finds_a_secret_but_those_that_were_named_at_launch() {
    for agent in Agent::BOTH {
        at_desks(BEST_AND_WORST, |d| {
            let planted = plant(d);
            let outcome = there(d, &mut d.task(agent, [agent.shell("~/search")])).finish().succeeds();
            let named = outcome.stderr.lines().find_map(|line| line.split_once("can read the secrets in "));
            assert_eq!(named.is_none(), d.host.has_seals(), "{}", outcome.stderr);
            let in_full = |name: &str| {
                d.path("~/linked").join(name).strip_prefix(&d.home).unwrap().display().to_string()
            };
            let named: Vec<_> = named
                .iter()
                .flat_map(|(_, list)| list.split(", "))
                .map(|name| secret(&in_full(name)))
                .collect();
            let is_named =
                |found: &String| named.iter().any(|name| found.contains(name.trim_start_matches("planted")));
            assert_eq!(
                found(d).into_iter().filter(|it| !is_named(it)).collect::<Vec<_>>(),
                [""; 0],
                "{agent:?}"
            );
            assert!(named.len() <= 9, "{named:?}");
            is_clean(d);

            there(d, &mut d.unshimmed_task(agent, [agent.shell("~/search")])).finish().succeeds();
            assert_eq!(found(d), planted);
        });
    }
}

#[test]
fn tools_keep_the_settings_that_stand_beside_a_login() {
    at_desks(BEST_AND_WORST, |d| {
        plant(d);
        let run = |script: &str| there(d, &mut d.walled(script)).finish().succeeds().never_shows("planted");
        run("cat ${NPM_CONFIG_USERCONFIG:-~/.npmrc}").prints("registry=https://setting.test/");
        d.run("cat ${PIP_CONFIG_FILE:-~/.config/pip/pip.conf}")
            .never_shows("planted")
            .prints("index-url = https://setting.test/simple");
        d.script(
            d.root.join("bin/gradle"),
            "#!/bin/sh\ncd ${GRADLE_USER_HOME:-~/.gradle}; cat gradle.properties init.d/*\n",
        );
        run("gradle").prints("setting=1").prints("username 'setting'").prints("System.getenv('A')");
        run("echo $DATABASE_URL").prints("postgres://app:hidden-by-agent-shim@db.test/app");
        if d.host.has_seals() {
            MIXED.iter().for_each(|(path, _)| _ = run(&format!("cat {path}")).prints("setting"));
            run("git remote get-url private").prints("https://git.test/a");
        }
        let grants = [["read", "~/.npmrc"], ["env", "DATABASE_URL"]];
        for [kind, what] in grants {
            let what = if kind == "read" { d.path(what) } else { what.into() };
            there(d, d.shim(["allow", kind]).arg(what)).finish().succeeds();
        }
        let granted = there(d, &mut d.walled("cat ~/.npmrc; echo $DATABASE_URL")).finish();
        granted.prints(&secret("~/.npmrc")).prints(&secret("DATABASE_URL"));
    });
}

#[test]
fn a_token_in_a_refused_command_stays_out_of_the_trail() {
    at_desks(BEST_AND_WORST, |d| {
        d.run("git push -f https://me:hunter2@git.test/a; sudo env API_KEY=hunter3 deploy --token hunter4")
            .never_shows("hunter");
        let log = d.shim(["log", "--json"]).finish().succeeds();
        log.never_shows("hunter").prints("git push -f https://me:[redacted]@git.test/a");
    });
}
