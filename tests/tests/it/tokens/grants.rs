//! Granting tokens, and taking them back.

use std::io::Write;
use std::os::unix::fs::MetadataExt;

use agent_shim_tests::site::{MARK, Site, token};
use agent_shim_tests::web::{ADDRESS, with_test_hosts};
use agent_shim_tests::{Machine, Run};

use super::{API, exported, host_repository, run, search};
use crate::week::{GRANTS, allow, put_on_path, with_tools};

#[test]
fn a_gh_grant_of_an_earlier_version_gets_placeholders_and_allow_read_and_env_make_them_readable() {
    with_tools(|| {
        let (site, m) = (Site::start(), Machine::new());
        let mut names = std::fs::File::options().append(true).open("/etc/hosts").unwrap();
        assert_eq!(names.metadata().unwrap().nlink(), 0, "this is not the test's own copy");
        writeln!(names, "{ADDRESS} github.com api.github.com").unwrap();
        put_on_path(&m, "gh", "forge/usr/bin/gh");
        host_repository(&m, &site, "github.com");
        let folder = m.path("~/.config/gh").display().to_string();
        m.write(
            "~/.config/gh/hosts.yml",
            format!("github.com: {{user: me, oauth_token: {}}}\n", token("api")),
        );
        m.write("~/.config/gh/config.yml", "aliases: {who: api api/echo}\n");
        let entries = format!(
            "environment: {{remove: ['!GH_TOKEN', '!GITHUB_TOKEN', '!GH_ENTERPRISE_TOKEN', '!GITHUB_ENTERPRISE_TOKEN']}}, \
             filesystem: {{protected: [{folder}], secret: ['!{folder}']}}, \
             network: {{allow: ['github.com:443', '*.github.com:443', '*.githubusercontent.com:443']}}"
        );
        m.write(
            GRANTS,
            format!(
                "version: 1\nprojects: {{{}: {{grants: {{gh: {{{entries}}}}}}}}}\n",
                m.worktree.display()
            ),
        );
        m.policy("network: {mode: allowlist}");
        let work = |script: &str| {
            let mut walled = m.walled(&format!("gh who && git ls-remote origin && {script}"));
            let walled = exported(&m, &site, &mut walled).env_remove("API_KEY_1");
            walled
                .env("GITHUB_TOKEN", token("api"))
                .finish()
                .succeeds()
                .prints("known token ghp_")
                .prints("refs/heads/main")
        };
        work(&search()).never_shows(MARK).never_shows("found: ");

        allow(&m, "env GITHUB_TOKEN").succeeds();
        allow(&m, "read ~/.config/gh").succeeds();
        allow(&m, "list").prints("  gh\n");
        work(&search()).prints("/hosts.yml").prints("/environ");
    });
}

#[test]
fn a_login_in_the_keyring_is_fetched_before_the_launch_and_never_by_a_gh_of_the_worktrees() {
    let m = Machine::new();
    m.write("~/.config/gh/hosts.yml", "github.com: {user: me}\n");
    // Stands in for gh with a desktop's keyring.
    m.script(m.root.join("bin/gh"), &format!("#!/bin/sh\necho \"$*\" > ~/asked; echo {}\n", token("api")));
    m.script("bin/gh", "#!/bin/sh\ntouch ~/ran\n");
    allow(&m, "gh").succeeds();
    m.sh("PATH=$PWD/bin:$PATH agent-shim run env").prints("GH_TOKEN=ghp_placeholder").never_shows(MARK);
    assert_eq!((m.read("~/asked").trim(), m.exists("~/ran")), ("auth token --hostname github.com", false));
}

#[test]
fn a_revoked_token_stops_working_in_a_running_session() {
    with_test_hosts(|| {
        let (site, m) = (Site::start(), Machine::new());
        allow(&m, "token API_KEY_1 --host https://listed.test/").succeeds().says("is not set here");
        m.shim(["explain", "env", "API_KEY_1"])
            .finish()
            .prints("a placeholder, which works as API_KEY_1 at listed.test");
        let ask = format!("curl -sS -u me:$API_KEY_1 {API}/echo");
        let mut session = exported(&m, &site, &mut m.walled(&format!("{ask}; read line; {ask}")))
            .stdin(std::process::Stdio::piped())
            .start();
        session.expect("known Basic");
        // A process that dumps no core is closed to its own user too.
        let look_into = |pid: u32| m.sh(&format!("cat /proc/{pid}/environ"));
        look_into(m.watchers()[0]).fails().says("Permission denied");
        look_into(m.guardians()[0]).succeeds();
        allow(&m, "revoke token API_KEY_1").succeeds().prints("lacks it now");
        session.send("\n");
        session.finish().prints("the operator has revoked it");
        assert_eq!(site.heard(MARK).matches("GET ").count(), 1);
        run(&m, &site, "env").never_shows("SESSION/copies").never_shows("HTTPS_PROXY");
    });
}

#[test]
fn a_token_that_cannot_work_is_refused_with_the_reason() {
    let m = Machine::new();
    for (words, reason) in [
        ("token KEY", "with `--host NAME`"),
        ("token KEY=hunter2 --host a.test", "with no `$` and no value"),
        ("token KEY --host *.a.test", "name each host"),
        ("token KEY --host a.test/v1", "put the path under `paths`"),
        ("token KEY --host localhost", "add its port"),
        ("token KEY --host a.test --methods GTE", "`GTE` is no method"),
        ("token KEY --host a.test --paths v1", "write it like /repos/acme"),
        ("token hunter2hunter2 --host a.test", "that is a variable's value"),
        ("token KEY --host a.test --from echo", "must not hold the value"),
        ("token KEY --host a.test --from show-hunter2hunter2", "must not hold the value"),
        ("gh --push !main", "list those that are allowed"),
        ("registry", "log in first"),
    ] {
        let mut command = m.shim(["allow"]);
        command.args(words.split(' ')).env("KEY", "hunter2hunter2");
        command.finish().exits(1).says(reason).never_shows("hunter2");
    }
    assert!(!m.exists(GRANTS));

    allow(&m, "token TK --host a.test --methods GET --paths /a").succeeds();
    let kept = "at a.test; methods: GET; paths: /a, /b; push: none";
    allow(&m, "token TK --paths /a,/b").succeeds().prints(kept);
    allow(&m, "list").prints(kept);
    allow(&m, "revoke token TK").succeeds().says("new sessions can read $TK");
    allow(&m, "gh --push agent/*").succeeds().prints("but no merge");
    allow(&m, "gh --delete agent/old").succeeds().prints("push: agent/*; delete: agent/old");
    allow(&m, "revoke gh").succeeds();

    let script = m.script("token.sh", "#!/bin/sh\ntouch ~/ran\n").display().to_string();
    let from = |name: &str, command: &str| format!("{name}: {{hosts: [a.test], from: [{command}]}}");
    let all = [
        from("A", ""),
        from("B", "'false'"),
        from("C", &script),
        from("D", &format!("sh, {script}")),
        from("E", "seq, '2'"),
    ];
    m.policy(&format!("credentials: {{{}}}", all.join(", ")));
    m.run("true")
        .succeeds()
        .says("no token A: $A is not set")
        .says("no token B: `false` gave none: it ended with exit status: 1")
        .says("no token C: PATH has no")
        .says("which agents can change")
        .says("no token E: its value is empty, or more than one line");
    assert!(!m.exists("~/ran"));
    m.write("AGENT_POLICY.yaml", format!("version: 1\ncredentials: {{{}}}\n", all[0]));
    m.run("true").fails().says("`credentials` would widen the policy");
}
