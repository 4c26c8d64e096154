//! The manual, followed word for word.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use agent_shim_tests::agents::{Agent, at_desk};
use agent_shim_tests::manual::{self, Block};
use agent_shim_tests::system::on_scratch_system;
use agent_shim_tests::{Host, Machine, Run, offline};

/// The pages that the tests below follow.
const FOLLOWED: [&str; 7] = [
    "README.md",
    "docs/daily.md",
    "docs/machine.md",
    "docs/queue.md",
    "docs/reference/dashboard.md",
    "docs/start.md",
    "docs/undo.md",
];

/// The first builds the release and starts these tests. `queue::tickets` runs the second.
const RUN_ELSEWHERE: [&str; 2] = ["cargo xtask install", "#!/bin/sh"];

fn commands() -> impl Iterator<Item = Block> {
    manual::blocks().into_iter().filter(|block| {
        ["sh", "console"].contains(&block.language.as_str())
            && !RUN_ELSEWHERE.iter().any(|start| block.text.starts_with(start))
    })
}

/// Runs the page's blocks in order. An `sh` block must succeed, and a `console` block print what it shows.
fn follow(page: &str, m: &Machine, program: impl Fn(&str) -> Command) {
    assert!(FOLLOWED.contains(&page));
    let mut servers = Vec::new();
    for block in commands().filter(|block| block.page == manual::root().join(page)) {
        if block.text.starts_with("agent-shim dashboard") {
            let server = program("sh").args(["-c", &format!("exec {}", block.text)]).start();
            assert!(server.first_line().contains("http://127.0.0.1:"));
            servers.push(server);
        } else if block.language == "sh" {
            program("sh").args(["-exc", &block.text]).finish().succeeds();
        } else {
            for entry in format!("\n{}", block.text).split("\n$ ").skip(1) {
                let (line, shown) = entry.split_once('\n').unwrap();
                let outcome = program("sh").args(["-c", &format!("{line} 2>&1")]).finish();
                let printed = as_in_the_manual(m, &outcome.stdout);
                assert!(fits(&as_in_the_manual(m, shown), &printed), "{page}: $ {line}\n{printed}");
            }
        }
    }
}

/// With the manual's home folder and session, and with no times.
fn as_in_the_manual(m: &Machine, output: &str) -> String {
    let mut output = output.replace(m.home.to_str().unwrap(), "/home/you");
    for session in m.sessions() {
        output = output.replace(session["id"].as_str().unwrap(), "3f9c1a7be204");
    }
    let is_time = |word: &&str| word.len() == 8 && word.split(':').all(|part| part.len() == 2);
    output.split(' ').filter(|word| !is_time(word)).collect::<Vec<_>>().join(" ").trim_end().into()
}

/// `…` stands for any text.
fn fits(shown: &str, printed: &str) -> bool {
    let Some((start, rest)) = shown.split_once('…') else { return shown == printed };
    let Some(tail) = printed.strip_prefix(start.trim_end()) else { return false };
    (0..=tail.len()).filter_map(|at| tail.get(at..)).any(|tail| fits(rest, tail))
}

#[test]
fn every_page_with_commands_is_followed() {
    let pages: BTreeSet<_> = commands().map(|block| block.page).collect();
    assert_eq!(pages, FOLLOWED.map(|page| manual::root().join(page)).into());
}

#[test]
fn the_readme_and_taking_work_back() {
    at_desk(|d| {
        for file in ["policy/demo/policy.yaml", "policy/demo/scope.yaml"] {
            d.write(file, fs::read(manual::root().join(file)).unwrap());
        }
        d.sh("echo '*.sqlite' >> .gitignore; git add .; git commit -qm Demo; echo rows > dev.sqlite")
            .succeeds();
        d.script(
            d.root.join("bin/cargo"),
            "#!/bin/sh\n[ \"$1 $2 $3\" = 'run -q --' ] && shift 3 && exec agent-shim \"$@\"\n",
        );
        let lines = ["cat src/main.txt", "echo Fixed. >> src/main.txt", "git reset --hard && git clean -fdx"];
        d.task(Agent::Claude, lines.map(|line| Agent::Claude.shell(line))).finish().succeeds();
        d.last_session();

        follow("docs/undo.md", d, |name| d.command(name));
        assert_eq!(d.read("dev.sqlite"), "rows\n");
        d.sh("agent-shim undo last --redo; test ! -e dev.sqlite").succeeds();
        follow("README.md", d, |name| d.command(name));
        assert_eq!([d.read("dev.sqlite"), d.read("src/main.txt")], ["rows\n", "The source.\nFixed.\n"]);
    });
}

#[test]
fn the_first_ten_minutes() {
    at_desk(|d| {
        d.sh("agent-shim uninstall; rm -r ~/.config").succeeds();
        follow("docs/start.md", d, |name| d.with_model(name));
        assert!(!d.exists("note.txt") && !d.exists("~/.local/bin/claude-real"));
    });
}

#[test]
fn daily_use_and_the_dashboards_api() {
    offline(|| {
        let m = Machine::new();
        m.write(".env", "KEY=1\n");
        m.mkdir("~/datasets");
        m.write("~/.config/gh/hosts.yml", "git.example.com: {user: me, oauth_token: ghp_0123456789abcdef}\n");
        m.write("~/.npmrc", "//npm.example.com/:_authToken=npm_0123456789abcdef\n");
        m.sh("git remote add origin git@git.example.com:app.git").succeeds();
        follow("docs/daily.md", &m, |name| {
            let mut command = m.command(name);
            command.env("SENTRY_AUTH_TOKEN", "0123456789abcdef");
            command
        });
        m.sh("agent-shim allow list").prints("datasets").prints("registry").never_shows(".env");
        m.sh("git config core.hooksPath").prints(".husky/_");
        follow("docs/reference/dashboard.md", &m, |name| m.command(name));
    });
}

#[test]
fn a_queue() {
    at_desk(|d| {
        follow("docs/queue.md", d, |name| d.with_model(name));
        assert!(d.sessions().iter().map(|session| &session["task"]).eq(&["Fix the date parser"; 2]));
    });
}

#[test]
fn a_governed_machine() {
    on_scratch_system(|| {
        let Some(admin) = Machine::on(Host::ROOT) else { return };
        follow("docs/machine.md", &admin, |name| admin.command(name));
        Machine::new().sh("agent-shim allow host example.org").exits(1).says("it@example.com");
    });
}

#[test]
fn each_command_in_the_running_text_has_the_subcommand_and_flags_that_it_names() {
    let m = Machine::new();
    for (page, text) in manual::pages() {
        let prose: String = text.split("```").step_by(2).collect();
        for (_, call) in prose.split('`').skip(1).step_by(2).filter_map(|span| span.split_once("agent-shim "))
        {
            let call = call.split("&&").next().unwrap();
            let words: Vec<_> = call.split([' ', '\n', '[', ']']).collect();
            let help = m.shim([words[0], "--help"]).finish();
            assert!(help.status.success(), "{}: {call}", page.display());
            for flag in words.iter().filter(|word| word.starts_with("--")) {
                assert!(help.stdout.contains(flag), "{}: {call}", page.display());
            }
        }
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches(['#', ' ']).replace(' ', "-").to_lowercase();
        kept.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    let changelog = manual::root().join("CHANGELOG.md");
    for (page, text) in manual::pages().into_iter().chain([(changelog.clone(), read(&changelog))]) {
        for (link, _) in text.split("](").skip(1).filter_map(|rest| rest.split_once(')')) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || read(&target).lines().any(|it| it.starts_with('#') && anchor(it) == heading);
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{}: {link}", page.display());
        }
    }
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}
