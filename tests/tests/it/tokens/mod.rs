//! Tokens that work and cannot be read, against a site with its own certificates.

mod agents;
mod grants;
mod pushes;
mod registries;
mod requests;

use std::process::Command;

use agent_shim_tests::site::{MARK, Site, token};
use agent_shim_tests::{Machine, Outcome, Run};

const API: &str = "https://listed.test/api";
const CALL: &str = r#"call() { curl -sS -H "Authorization: Bearer $API_KEY_1" "$@"; }"#;

/// Makes the command one of an operator who has the token of `api` in `API_KEY_1`, and trusts the site.
fn exported<'c>(m: &Machine, site: &Site, command: &'c mut Command) -> &'c mut Command {
    let authority = m.write("~/authority.pem", site.authority());
    command.env("API_KEY_1", token("api")).env("SSL_CERT_FILE", authority)
}

#[track_caller]
fn run(m: &Machine, site: &Site, script: &str) -> Outcome {
    exported(m, site, &mut m.walled(&format!("{CALL}\n{script}"))).finish()
}

/// Shell text that names each place with a token in it, and then says `searched`. It looks in the scratch HOME, the
/// session's folder if there is one, and the processes between itself and the test.
fn search() -> String {
    let pattern = format!("[{}]{}", &MARK[..1], &MARK[1..]);
    format!(
        r#"set -- "${{HOME:?}}" ${{AGENT_SHIM_SESSION:+$AGENT_SHIM_SESSION $AGENT_SHIM_SESSION/copies/}}; pid=$$
        while [ $pid -gt 1 ] && [ $pid != {} ]; do
            set -- "$@" /proc/$pid/environ /proc/$pid/cmdline; pid=$(sed -n 's/^PPid:\t//p' /proc/$pid/status)
        done
        grep -rlas --exclude=agent-shim '{pattern}' "$@" | sed 's/^/found: /'; echo searched"#,
        std::process::id()
    )
}

/// Makes `git/app.git` there with the machine's `main`, as its `origin` at `host`.
fn host_repository(m: &Machine, site: &Site, host: &str) {
    let bundle = m.path("~/app.bundle");
    m.sh(&format!(
        "git bundle create -q ~/app.bundle main && git remote add origin https://{host}/git/app.git"
    ))
    .succeeds();
    site.machine.write("~/app.bundle", std::fs::read(bundle).unwrap());
    std::fs::remove_dir_all(site.machine.path("~/site/git/app.git")).ok();
    site.machine.sh("git clone -q --bare -b main ~/app.bundle ~/site/git/app.git").succeeds();
}

/// Each branch and tag there, with its subject.
fn refs(site: &Site) -> String {
    site.machine.sh("git -C ~/site/git/app.git for-each-ref --format='%(refname:short) %(subject)'").stdout
}

/// Each event of a kind, as its token, host, method and path.
fn recorded(m: &Machine, kind: &str) -> Vec<String> {
    let line = |event: &serde_json::Value| {
        ["token", "host", "method", "path"].map(|key| event[key].as_str().unwrap()).join(" ")
    };
    m.events(kind).iter().map(line).collect()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
