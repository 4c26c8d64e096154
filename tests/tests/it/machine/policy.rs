//! The machine's policy as a floor.

use std::fs;
use std::os::unix::fs::chown;

use agent_shim_tests::system::{MACHINE_POLICY, machine_policy, on_scratch_system};
use agent_shim_tests::{Host, Machine, Mode, Outcome, Run, on_each, wait_for};

fn allow(m: &Machine, words: &str) -> Outcome {
    m.sh(&format!("agent-shim allow {words}"))
}

#[test]
fn no_exception_grant_flag_or_variable_lifts_an_entry() {
    on_scratch_system(|| {
        on_each([Host::USER, Host::USER.without_namespaces()], |m| {
            let vault = m.mkdir(m.root.join("vault")).display().to_string();
            for name in ["key", "open/notice", "open/mine"] {
                m.write(format!("{vault}/{name}"), "text\n");
            }
            m.write("~/shared/fixed/file", "");
            m.mkdir("~/shared/free");
            let lifts = format!(
                "filesystem:\n  secret: ['!{vault}', '!{vault}/key', {vault}/open/mine]\n  protected: ['!~/shared/fixed']\n  \
                 writable: [~/shared]\ndenied_commands: ['!uname', '!uname -s', id]\nenvironment: {{remove: ['!CORP_*']}}\n\
                 limits: {{time: 9h}}\nnetwork: {{mode: open, allow: ['*']}}"
            );
            m.policy(&lifts);
            m.write("~/other/agent-shim/AGENT_POLICY.yaml", format!("version: 1\n{lifts}"));
            let script = format!(
                "cat {vault}/key >&2 && echo read; echo x >>~/shared/fixed/file && echo wrote; uname -s >&2 && echo ran; \
                 test $CORP_ID && echo kept; cat {vault}/open/notice; cat {vault}/open/mine; id -u; touch ~/shared/free/new || echo no"
            );
            let run = |command: &mut std::process::Command| command.env("CORP_ID", "7").finish();
            machine_policy("");
            assert_eq!(run(&mut m.walled(&script)).stdout, "read\nwrote\nran\nkept\ntext\n");

            machine_policy(&format!(
                "contact: the help desk\nfilesystem: {{secret: [{vault}, '!{vault}/open'], protected: [~/shared/fixed]}}\n\
                 denied_commands: [uname, '!id -u']\nenvironment: {{remove: [CORP_*]}}\nlimits: {{time: 1h}}\n\
                 network: {{mode: allowlist, allow: ['!*.example.net']}}"
            ));
            let other = m.path("~/other/agent-shim/AGENT_POLICY.yaml");
            for command in [
                &mut m.walled(&script),
                m.walled(&script).env("XDG_CONFIG_HOME", m.path("~/other")),
                m.shim(["run", "--policy"]).arg(&other).args(["sh", "-c", &script]),
            ] {
                let outcome = run(command)
                    .says("\"!uname\" (")
                    .says("network.mode: \"open\"")
                    .says("limits.time: \"9h\"")
                    .says("has no effect on this machine; ask the help desk");
                assert_eq!(outcome.stdout, "text\n", "{outcome}");
            }
            if !m.host.has_seals() {
                return;
            }
            m.sh("agent-shim explain").prints("network: allowlist").prints("limits.time: 1h");
            m.sh("agent-shim explain host example.org").succeeds();
            m.sh("agent-shim explain host www.example.net").exits(2).prints(MACHINE_POLICY);
            m.run("agent-shim check").succeeds().prints(MACHINE_POLICY);

            let (mut agent, _) = m.start_waiting_agent(Mode::Exec);
            let read = format!("read {vault}/key");
            let grants =
                [&read, "write ~/shared/fixed", "command 'uname -s'", "env CORP_ID", "host www.example.net"];
            for grant in grants.into_iter().chain(["command 'uname -s' --once"]) {
                allow(m, grant).exits(1).says("the machine's policy has").says("ask the help desk");
            }
            // A grant that is written by hand reaches the session with the next one.
            let by_hand = format!(
                "version: 1\nprojects:\n  {}:\n    grants: {{own: {{denied_commands: ['!uname -s']}}}}\n",
                m.worktree.display()
            );
            m.write("~/.config/agent-shim/AGENT_GRANTS.yaml", by_hand);
            allow(m, "command 'id -u' --once").succeeds().prints("has it now");
            agent.send("uname -s || id -u; echo end\n");
            wait_for("the line's end", || agent.stdout().ends_with("end\n").then_some(()));
            assert!(agent.stdout().ends_with(&format!("{}\nend\n", m.uid())), "{agent}");
        });
    });
}

#[test]
fn starting_in_or_above_an_entry_and_tracking_it_lifts_nothing() {
    on_scratch_system(|| {
        on_each([Host::USER, Host::USER.without_namespaces()], |m| {
            for name in ["vault/key", "vault/inner/key", "key", "fixed/file", "alone/key", "still/file"] {
                m.write(name, "hunter2\n");
            }
            m.sh("git add vault key fixed; for it in alone still; do git -C $it init -q; git -C $it add .; done")
                .succeeds();
            let run = |dir: &str, script: &str| m.walled(script).current_dir(m.path(dir)).finish();
            let above = "grep -rs hunter2 vault key; echo x >>fixed/file && echo wrote; echo ran";
            machine_policy("");
            run(".", above).prints("vault/key:hunter2").prints("wrote");

            let top = m.worktree.display();
            m.policy(&format!("filesystem: {{secret: ['!{top}/key/beneath']}}"));
            machine_policy(&format!(
                "filesystem:\n  secret: [{top}/vault, {top}/vault/inner, {top}/key, {top}/alone]\n  \
                 protected: [{top}/fixed, {top}/still]"
            ));
            match m.host.has_seals() {
                true => assert_eq!(run(".", above).succeeds().stdout, "ran\n"),
                false => drop(run(".", above).exits(1).says("needs seals").never_shows("hunter2")),
            }
            run("alone", "cat key; echo ran").prints("ran").never_shows("hunter2");
            assert_eq!(run("still", "cat file; touch new && echo made").stdout, "hunter2\n");
        });
    });
}

#[test]
fn no_link_wildcard_or_agents_setting_leads_past_the_machines_exceptions_and_bounds() {
    on_scratch_system(|| {
        let m = Machine::new();
        let root = m.root.display();
        for name in
            ["prod/a", "all/prod/a", "all/free/a", "other/a", "builds/one/a", "vault/a/x", "vault/key"]
        {
            m.write(m.root.join(name), "hunter2\n");
        }
        m.chmod(m.root.join("vault/key"), 0o755);
        m.write("~/.aws/key", "hunter2\n");
        m.mkdir(m.root.join("open"));
        m.sh(&format!(
            "cd {root}; ln -s prod link; ln -s all wide; ln -s ../other builds/link; ln -s ~/.aws open/link; \
             ln -s ../key vault/a/public"
        ))
        .succeeds();
        let _socket = std::os::unix::net::UnixListener::bind(m.root.join("prod/socket")).unwrap();
        m.policy(&format!(
            "filesystem:\n  writable: [{root}/link, {root}/wide, '{root}/builds/*']\n  secret: ['!{root}/open/*']\n\
             agents: {{guest: {{real: {root}/vault/key}}, run: {{may_start: [guest]}}}}"
        ));
        m.fake_agent("claude", "");
        let settings = serde_json::json!({"sandbox": {"enabled": true, "filesystem": {"allowWrite": [format!("/{root}/all/prod")]}}});
        m.write("~/.claude/settings.json", settings.to_string());
        let script = format!(
            "cd {root}; for it in prod all/prod all/free other builds/one; do touch $it/a && echo $it; done; \
             cat ~/.aws/key vault/key"
        );
        let of_claude = || m.sh(&format!("agent-shim explain --agent claude write {root}/all/prod/a"));
        machine_policy("");
        assert_eq!(m.run(&script).stdout, "prod\nall/prod\nall/free\nother\nbuilds/one\nhunter2\nhunter2\n");
        of_claude().succeeds();

        machine_policy(&format!(
            "filesystem:\n  writable: ['!{root}/prod', '!{root}/all/prod']\n  sockets: ['!{root}/link/socket']\n  \
             secret: [{root}/vault, '!{root}/vault/*/public']\n\
             grantable: {{read: [{root}/open], write: [{root}/prod, {root}/all, {root}/builds]}}"
        ));
        assert_eq!(m.run(&script).says("/link\" (").stdout, "all/free\nbuilds/one\n");
        of_claude().exits(2);
        for grant in ["write ~/../all/prod", "socket ~/../prod/socket"] {
            allow(&m, grant).exits(1).says("ask this machine's administrator");
        }
    });
}

#[test]
fn another_home_moves_no_entry_off_the_accounts_own() {
    on_scratch_system(|| {
        let m = Machine::new();
        let users = fs::read_to_string("/etc/passwd").unwrap();
        fs::write(
            "/etc/passwd",
            format!("tester:x:{0}:{0}::{1}:/bin/sh\n{users}", m.uid(), m.home.display()),
        )
        .unwrap();
        let files = ["~/payroll", "~/.config/corp/key"].map(|path| m.write(path, "hunter2\n"));
        let read = || {
            let mut cat = m.shim(["run", "cat"]);
            cat.args(&files)
                .env("HOME", m.mkdir("~/elsewhere"))
                .env("XDG_CONFIG_HOME", m.mkdir("~/config"))
                .finish()
        };
        machine_policy("");
        read().succeeds().prints("hunter2");
        machine_policy("filesystem: {secret: [~/payroll, $XDG_CONFIG_HOME/corp]}");
        read().fails().says("payroll").never_shows("hunter2");
    });
}

#[test]
fn grantable_bounds_grants_a_users_policy_and_an_agents_own_settings() {
    on_scratch_system(|| {
        let m = Machine::new();
        let (builds, other) = (m.mkdir(m.root.join("builds/one")), m.mkdir(m.root.join("other")));
        m.symlink(&other, m.root.join("builds/link"));
        m.write("~/.aws/config", "");
        m.write(".env", "KEY=1\n");
        machine_policy(&format!(
            "network: {{mode: allowlist}}\ngrantable:\n  host: ['*.example.com', '!vault.example.com']\n  write: [{}/builds]\n  \
             read: [./]\n  command: []\n  env: [NPM_*]\n  token: [CI_*]",
            m.root.display()
        ));
        m.sh("rm -r ~/.config").succeeds();
        for grant in [
            "host git.example.com",
            "write ~/../builds/one",
            "read .env",
            "env NPM_TOKEN",
            "token CI_TOKEN --host ci.example.com",
        ] {
            allow(&m, grant).succeeds();
        }
        let beyond = [
            "host '*'",
            "host '*.example.com'",
            "write ~/../other",
            "write ~/../builds/link",
            "read ~/.aws",
            "command 'sudo ls'",
            "env GH_TOKEN",
            "token PAY_TOKEN --host ci.example.com",
            "token CI_KEY --host example.org",
        ];
        for grant in beyond {
            allow(&m, grant).exits(1).says("does not let users add").says("ask this machine's administrator");
        }
        m.policy(&format!(
            "network: {{allow: [example.org]}}\nfilesystem: {{writable: [{}]}}",
            other.display()
        ));
        m.run(&format!("touch {}/file {}/file", builds.display(), other.display()))
            .fails()
            .says("has no effect");
        assert!(builds.join("file").exists() && !other.join("file").exists());

        m.sh("agent-shim install && agent-shim doctor").succeeds().prints("lets users list no local port");

        m.fake_agent("claude", "");
        let settings = serde_json::json!({"sandbox": {"enabled": true, "filesystem": {"allowWrite": [format!("/{}", other.display())]},
            "network": {"allowedDomains": ["own.example.org", "own.example.com"]}}});
        m.write("~/.claude/settings.json", settings.to_string());
        let ask = |question: &str| {
            m.sh(&format!(
                "ANTHROPIC_BASE_URL=https://model.example.org agent-shim explain --agent claude {question}"
            ))
        };
        let questions =
            ["host example.org", "host own.example.org", "host model.example.org", "write ~/../other/file"];
        ask("host own.example.com").succeeds();
        ask("host example.net").prints("ask this machine's administrator").never_shows("allow host");
        ask("host new.example.com").prints("allow host new.example.com");
        let launch = |url: &str| m.sh(&format!("ANTHROPIC_BASE_URL={url} claude -p go"));
        launch("https://model.example.org")
            .says("model.example.org:443, which this machine does not let it reach");
        launch("https://model.example.com").never_shows("does not let it reach");
        questions.iter().for_each(|question| drop(ask(question).exits(2)));
        machine_policy("network: {mode: allowlist}");
        questions.iter().for_each(|question| drop(ask(question).succeeds()));
    });
}

#[test]
fn a_bad_file_refuses_launches_and_a_good_one_is_on_record() {
    on_scratch_system(|| {
        let m = Machine::new();
        let refused =
            |why: &str| drop(m.run("echo ran").exits(1).says(MACHINE_POLICY).says(why).never_shows("ran\n"));
        for (keys, why) in [
            ("probe: {unshimmed: kill}", ":2: unknown value `kill`"),
            ("filesystem: {secret: [$DATA/keys]}", "a variable that any user can change"),
            ("agents: {codex: {grantable: {host: []}}}", "at the top of"),
            ("grantable: {host: [https://example.com]}", "is a URL"),
        ] {
            machine_policy(keys);
            refused(why);
        }
        fs::write(MACHINE_POLICY, "\u{feff}version: 1\r\ncontact: the help desk\r\n").unwrap();
        for (path, mode) in [(MACHINE_POLICY, 0o644), ("/etc/agent-shim", 0o755)] {
            m.chmod(path, mode | 0o020);
            refused("can be written by others");
            m.chmod(path, mode);
            m.own(path);
            refused("does not belong to root");
            chown(path, Some(0), Some(0)).unwrap();
        }
        m.chmod(MACHINE_POLICY, 0o600);
        refused("cannot be read");
        m.chmod(MACHINE_POLICY, 0o644);

        m.write("AGENT_POLICY.yaml", "version: 1\n");
        m.run("true").succeeds();
        let started = m.events("session-started").pop().unwrap();
        let line = |file: &serde_json::Value| {
            format!("{}  {}\n", file["sha256"].as_str().unwrap(), file["path"].as_str().unwrap())
        };
        let sums = m.sh(&format!("sha256sum {MACHINE_POLICY} {} $PWD/AGENT_POLICY.yaml", Machine::POLICY));
        assert_eq!(started["policies"].as_array().unwrap().iter().map(line).collect::<String>(), sums.stdout);

        machine_policy("probe: {required: true}");
        m.policy("probe: {required: false, socket: /run/mine.sock}");
        m.run("true").exits(1).says("no probe answers at /run/agent-shim/probe.sock");
        m.policy("probe: {unshimmed: alert}");
        m.run("true").exits(1).says("belongs at the top of");
        m.write("draft.yaml", "version: 1\nprobe: {unshimmed: stop}\nlimits: {time: soon}\n");
        m.sh("agent-shim check draft.yaml").exits(1).says("draft.yaml:3");
    });
}
