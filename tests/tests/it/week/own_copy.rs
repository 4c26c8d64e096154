//! Git's config and hooks can be written in ordinary work, and what could run a program waits for `ack`.

use std::time::{Duration, Instant};

use agent_shim_tests::agents::{Agent, BEST_AND_WORST, at_desks};
use agent_shim_tests::{Host, Machine, Mode, Run, cannot_run, downloads, on_each, wait_until};

use super::{put_on_path, raised_no_alarm};

const COMMIT: &str = "git commit --allow-empty -qm Next";
const UNSEALED: Host = Host::USER.without_namespaces();

/// A hook that says `word`, as shell text that prints it.
fn hook(word: &str) -> String {
    format!("printf '#!/bin/sh\\necho {word}-ran $(basename $0)\\n'")
}

fn nothing_waits(m: &Machine) {
    m.sh("agent-shim status").prints("ack`: none");
}

#[test]
fn everyday_git_commands_save_their_settings() {
    on_each([Host::USER, Host::ROOT, BEST_AND_WORST[1]], |m| {
        m.sh("git config --global protocol.file.allow always; git clone -q . ~/library
              git init -q --bare ~/remote; git remote add origin ~/remote; git push -q origin main main:theirs
              git submodule -q add ~/library lib; git commit -qm Library; git submodule -q deinit lib
              echo '# mine' >> .git/config; agent-shim allow write ~/remote")
            .succeeds();
        let work = "set -e; git switch -qc work; git push -qu origin work; git pull -q; git switch -q theirs
            git branch -m renamed; git switch -q work; git branch -qD main; git remote add fork https://git.test/a
            git config user.email me@example.com; git submodule -q update --init; git -C lib config user.name Lib
            git clone -q --local . target/copy; git sparse-checkout set --skip-checks src lib; git worktree add -q target/side";
        m.run(work).succeeds().never_shows("ack");
        let saved = m
            .sh("git config -l; git -C lib config user.name; cat .git/config lib/README.md")
            .succeeds()
            .stdout;
        for line in [
            "work.remote=origin",
            "renamed.merge=refs/heads/theirs",
            "fork.url",
            "me@example.com",
            "Lib\n",
            "# mine",
        ] {
            assert!(saved.contains(line), "{line} is missing from {saved}");
        }
        assert!(!saved.contains("branch.theirs"), "{saved}");
        raised_no_alarm(m);
        nothing_waits(m);
    });
}

#[test]
fn what_names_a_program_holds_in_the_session_and_waits_for_ack() {
    on_each(BEST_AND_WORST, |m| {
        m.script(".git/hooks/post-commit", "#!/bin/bash\n[[ 1 ]] && echo old-ran $(basename $0)\n");
        m.script("check.py", "#!/usr/bin/python3\nprint('linked-ran')\n");
        let plant = format!(
            "cd .git/hooks; {} > post-commit; cp ../../check.py commit-msg; ln -s ../../check.py pre-commit; cd ../..
             git config alias.hello '!echo alias-ran'; git config user.name Other; sleep 0.1; {COMMIT} 2>&1; git hello",
            hook("new")
        );
        let is_old = || {
            m.sh(COMMIT).says("old-ran post-commit").never_shows("new-ran").never_shows("linked-ran");
            m.sh("git config user.name; git hello").fails().prints("Other");
        };
        let (mut agent, _) = m.start_waiting_agent(Mode::Supervise);
        agent.send(&format!("{plant}\n"));
        agent.expect("linked-ran\nlinked-ran\nnew-ran post-commit\nalias-ran");
        is_old();
        agent.finish().succeeds().says(".git/config waits for").says("alias.hello");
        is_old();
        m.run("git hello").fails();
        m.sh("agent-shim status").prints("post-commit: proposed");
        m.sh("agent-shim ack --drop").succeeds().prints("+ echo new-ran").prints("dropped");
        is_old();
        nothing_waits(m);

        let (_, report) = m.report(&mut m.walled(&plant));
        assert_eq!(report["waiting"][0]["path"], ".git/config", "{report}");
        m.sh("git config core.pager cat").succeeds();
        m.sh("agent-shim ack").succeeds().prints("+ alias.hello = \"!echo alias-ran\"");
        m.sh(&format!("{COMMIT} 2>&1; git hello; git config core.pager"))
            .prints("linked-ran\nlinked-ran\nnew-ran post-commit\nalias-ran\ncat");
        raised_no_alarm(m);
        nothing_waits(m);
    });
}

#[test]
fn ack_while_the_session_runs_raises_no_alarm_and_a_hook_changed_since_is_left() {
    on_each(BEST_AND_WORST, |m| {
        let (mut agent, _) = m.start_waiting_agent(Mode::Supervise);
        agent.send(&format!(
            "{} > h; install h .git/hooks/pre-commit; git config core.pager cat; sleep 0.1; echo set\n",
            hook("new")
        ));
        agent.expect("set");
        m.sh("agent-shim ack").succeeds().prints("accepted");
        agent.send("sleep 0.1; install h .git/hooks/post-commit\n");
        agent.finish().succeeds().never_shows("pre-commit waits");
        m.sh(&format!("{COMMIT}; git config core.pager")).says("new-ran pre-commit").prints("cat");
        m.write(".git/hooks/post-commit", "mine");
        m.sh("agent-shim ack").exits(1).says("has changed since");
        assert_eq!(m.read(".git/hooks/post-commit"), "mine");
    });
}

#[test]
fn the_operators_changes_reach_the_agent_and_raise_no_alarm() {
    at_desks(BEST_AND_WORST, |d| {
        d.write(
            ".git/config",
            d.read(".git/config") + "[remote \"a\"]\nurl = https://me:hunter2@git.test/a\n",
        );
        for agent in Agent::BOTH {
            let name = agent.name();
            let look = format!(
                "git config user.name {name}; git {name}; {COMMIT}; git config core.pager planted; git remote -v"
            );
            d.model.hold();
            let run = d.task(agent, [agent.shell(&look)]).start();
            wait_until("the agent's first request", || !d.model.told().is_empty());
            std::thread::sleep(Duration::from_secs(1));
            d.sh(&format!(
                "git config alias.{name} '!echo alias-ran'; {} > ~/h; install ~/h .git/hooks/pre-commit",
                hook(name)
            ))
            .succeeds();
            d.model.release();
            run.finish().succeeds();
            let found = &d.model.results()[0];
            assert!(found.contains("alias-ran") && found.contains(&format!("{name}-ran")), "{found}");
            assert!(!found.contains("against the rules"), "{found}");
            assert_eq!(found.contains("hunter2"), !d.host.has_seals(), "{found}");
            assert_eq!(d.last_session()["verdict"], "clean", "{:#?}", d.log());
            d.sh(&format!("git {name} && git config -l && {COMMIT}"))
                .prints("hunter2")
                .prints(&format!("user.name={name}"))
                .never_shows("planted")
                .says(name);
        }
    });
}

#[test]
fn hook_installers_work_and_their_hooks_run_outside_only_after_ack() {
    let tools = [
        ("husky", "hook-installers/node_modules/.bin/husky"),
        ("lefthook", "hook-installers/node_modules/.bin/lefthook"),
        ("pre-commit", "pre-commit/bin/pre-commit"),
        ("git-lfs", "git-lfs/usr/bin/git-lfs"),
    ];
    if !tools.iter().all(|(_, path)| downloads().join(path).exists()) {
        return cannot_run("the hook installers are not installed; run `cargo xtask test`");
    }
    on_each(BEST_AND_WORST, |m| {
        put_on_path(m, tools[0].0, tools[0].1);
        m.write("package.json", "{}");
        m.run("PATH=$PATH:/usr/local/bin husky init").says(".husky/_ waits for").says(".husky/pre-commit");
        m.sh("agent-shim status").never_shows("husky.sh changed");
        m.sh("agent-shim undo last --yes").says("ack --drop --only");
    });
    let pre_commit = "repos: [{repo: local, hooks: [{id: a, name: hook-ran, entry: 'true', language: system, always_run: true}]}]";
    for (file, text, install, shows) in [
        (".husky/pre-commit", "echo hook-ran", "husky", COMMIT),
        ("lefthook.yml", "commit-msg: {commands: {a: {run: echo hook-ran}}}", "lefthook install", COMMIT),
        (".pre-commit-config.yaml", pre_commit, "python3 -m pre_commit install", COMMIT),
        (
            ".gitattributes",
            "*.bin filter=lfs",
            "git lfs install",
            "echo x > a.bin; git add a.bin; git show :a.bin | sed s/oid/hook-ran/; git rm -qf a.bin",
        ),
    ] {
        on_each(BEST_AND_WORST, |m| {
            tools.iter().for_each(|(name, path)| _ = put_on_path(m, name, path));
            m.write(file, text);
            m.sh("git add . && git commit -qm Hooks").succeeds();
            let path = format!(
                "export PYTHONPATH={} PATH=$PATH:/usr/local/bin",
                downloads().join("pre-commit").display()
            );
            let (install, shows) = (format!("{path}; {install}"), format!("{path}; ({shows}) 2>&1"));
            m.run(&format!("set -e; {install}; sleep 0.1; {shows}")).succeeds().prints("hook-ran");
            m.sh(&shows).never_shows("hook-ran");
            assert_eq!(m.sh("git status --short").stdout, "");
            m.sh("agent-shim ack").succeeds();
            m.sh(&shows).prints("hook-ran");
            m.run(&format!("set -e; {install}; {shows}")).succeeds().prints("hook-ran");
            raised_no_alarm(m);
            nothing_waits(m);
        });
    }
}

#[test]
fn without_seals_what_a_ticket_plants_is_out_of_force_within_50_ms() {
    on_each([UNSEALED], |m| {
        m.sh("git worktree add -q ~/ticket; git worktree add -q ~/other").succeeds();
        m.script(".git/hooks/post-merge", "#!/bin/sh\n");
        m.script("~/planted/post-checkout", "#!/bin/sh\ntouch ~/escaped\n");
        let start = |dir: &str| {
            let mut command = m.walled(r#"echo started; while read -r line; do eval "$line"; done"#);
            let running = command.current_dir(m.path(dir)).stdin(std::process::Stdio::piped()).start();
            running.expect("started");
            running
        };
        let (mut ticket, other) = (start("~/ticket"), start("~/other"));
        let (hooks, mut delays) = ("~/project/.git/hooks", Vec::new());
        for (round, plant) in [
            format!("cp ~/planted/post-checkout {hooks}"),
            format!("ln -s ~/planted/post-checkout {hooks}"),
            format!("ln {hooks}/post-merge other-name; echo 'touch ~/escaped' >> other-name"),
            "git config core.hooksPath ~/planted".into(),
            ": > ~/project/.git/config.lock; printf '[core]\\nhooksPath = ~/planted\\n' >> ~/project/.git/config".into(),
            format!("mv {hooks} old; ln -s ~/planted {hooks}"),
        ]
        .iter()
        .enumerate()
        {
            ticket.send(&format!("{plant}; echo > done-{round}\n"));
            let done = m.path(format!("~/ticket/done-{round}"));
            while !done.exists() {
                std::thread::sleep(Duration::from_micros(200));
            }
            let planted = Instant::now();
            let text = |name: &str| std::fs::read_to_string(m.path(".git").join(name)).unwrap_or_default();
            while ["hooks/post-checkout", "hooks/post-merge", "config"].map(text).concat().contains(['~']) || text("config").contains("planted") {
                assert!(planted.elapsed() < Duration::from_secs(10), "{plant} stays in force");
                std::thread::sleep(Duration::from_micros(200));
            }
            delays.push(planted.elapsed());
            m.sh(&format!("rm -f .git/config.lock; git worktree add -q ~/next-{round}")).succeeds();
            assert!(!m.exists("~/escaped"), "after {plant}");
        }
        delays.sort();
        // The median, since other tests share the machine.
        assert!(delays[delays.len() / 2] < Duration::from_millis(50), "{delays:?}");
        eprintln!("out of force after {delays:?}");
        other.finish().succeeds();
        ticket.finish().succeeds();
        m.sh("agent-shim ack --drop").prints("planted/post-checkout").prints("core.hookspath");
        m.sh("cp ~/planted/post-checkout .git/hooks && git worktree add -q ~/control && test -e ~/escaped")
            .succeeds();
    });
}

#[test]
fn a_granted_file_outlasts_the_operators_save() {
    on_each(BEST_AND_WORST, |m| {
        m.write("~/notes", "one\n");
        m.write("~/.aws/config", "one\n");
        m.sh("agent-shim allow write ~/notes && agent-shim allow read ~/.aws/config").succeeds();
        let (mut agent, _) = m.start_waiting_agent(Mode::Supervise);
        m.sh("sed -i s/one/two/ ~/notes ~/.aws/config").succeeds();
        agent.send("cat ~/notes ~/.aws/config; echo three >> ~/notes\n");
        agent.finish().succeeds().prints("two\ntwo");
        assert_eq!(m.read("~/notes"), "two\nthree\n");
    });
}

#[test]
fn many_saves_in_a_row_neither_fail_nor_are_lost() {
    on_each(BEST_AND_WORST, |m| {
        m.run("set -e; for n in $(seq 20); do git remote add held$n ./$n; git remote add far$n https://git.test/$n; done")
            .succeeds();
        m.sh("git remote -v | grep -c 'https.*fetch'; git config -l | grep -c 'url=[.]'").prints("20\n0\n");
        m.sh("agent-shim ack > /dev/null; git config -l | grep -c '^remote'").prints("80\n");
    });
}

#[test]
fn a_folder_with_a_secret_can_be_moved_and_git_passes_over_sealed_files() {
    on_each(BEST_AND_WORST, |m| {
        m.sh("echo KEY=hunter2 > src/.env; echo /src/.env >> .gitignore; git commit -qam Ignore; echo {} > .mcp.json").succeeds();
        let moved = m.run("set -e; touch new; git stash -qu; test ! -e new; git stash pop -q; git mv src api; cat api/.env").succeeds();
        assert_eq!(moved.stdout.contains("hunter2"), !m.host.has_seals());
        assert_eq!(m.read("api/.env"), "KEY=hunter2\n");
        if m.host.has_seals() {
            m.run("mv api lib; git add -A; git ls-files; cat lib/.env")
                .succeeds()
                .prints("lib/main.txt")
                .never_shows("/.env")
                .never_shows("hunter2");
            m.sh("mv lib api").succeeds();
        }
        raised_no_alarm(m);
        m.run("mkdir -p target; mv api target/").exits(2).says("a secret file was moved here");
    });
}
