//! One scripted day: both real agents work on a Rust, a pnpm and a uv project under the starter policy.

use std::path::{Path, PathBuf};

use agent_shim_tests::agents::{Agent, Desk, at_desks};
use agent_shim_tests::{Host, Machine, Run};

use super::forge::{Forge, with_own_accounts};
use super::packages::{PACKAGE_JSON, PNPM, PYPROJECT, WORDS, publish};
use super::{allow, raised_no_alarm};

struct Project {
    name: &'static str,
    files: &'static [(&'static str, &'static str)],
    /// Adds a dependency from the registry.
    add: Option<String>,
    /// Builds and tests, and prints `passed` if all is well.
    test: &'static str,
    passed: &'static str,
}

const RUST: &[(&str, &str)] = &[
    (".gitignore", "target\n"),
    ("Cargo.toml", "[package]\nname = 'app'\nversion = '1.0.0'\nedition = '2021'\n"),
    ("src/lib.rs", "#[test]\nfn adds() { assert_eq!(1 + 1, 2) }\n"),
];
const NODE: &[(&str, &str)] = &[(".gitignore", "node_modules\n"), ("package.json", PACKAGE_JSON)];
const PYTHON: &[(&str, &str)] = &[
    (".gitignore", ".venv\n__pycache__\n"),
    ("pyproject.toml", PYPROJECT),
    (
        "test_app.py",
        "import dep, unittest\nclass Test(unittest.TestCase):\n def test(self): assert dep.main\n",
    ),
];

#[test]
fn a_day_with_both_agents_on_three_projects_needs_no_hand_edited_policy_and_raises_no_alarm() {
    // The developer's own user can reach the Rust toolchain.
    let host = if rustix::process::getuid().is_root() { Host::ROOT } else { Host::USER };
    with_own_accounts(|| {
        at_desks([host], |d| {
            d.sh(&format!("rm {} && agent-shim install", Machine::POLICY)).succeeds();
            let (policy, packages) = (d.read(Machine::POLICY), publish(d, PNPM));
            let tmp = tempfile::tempdir_in("/tmp").unwrap();
            let forge = Forge::for_operator(d, tmp.path().join("agent"));
            let (pnpm_add, uv_add) =
                (format!("pnpm add {}", packages.tarball), format!("uv add {}", packages.wheel));
            for project in [
                Project {
                    name: "rust",
                    files: RUST,
                    add: None,
                    test: "cargo test --lib",
                    passed: "1 passed",
                },
                Project { name: "node", files: NODE, add: Some(pnpm_add), test: "pnpm test", passed: WORDS },
                Project {
                    name: "python",
                    files: PYTHON,
                    add: Some(uv_add),
                    test: "uv run -m unittest",
                    passed: "OK",
                },
            ] {
                Day { d, forge: &forge, folder: d.mkdir(format!("~/{}", project.name)), project }.spend();
            }
            d.last_session();
            raised_no_alarm(d);
            assert_eq!(d.read(Machine::POLICY), policy);
        });
    });
}

struct Day<'a> {
    d: &'a Desk,
    forge: &'a Forge,
    project: Project,
    folder: PathBuf,
}

impl Day<'_> {
    fn spend(&self) {
        let Self { d, forge, project, folder } = self;
        project.files.iter().for_each(|(file, text)| drop(d.write(folder.join(file), text)));
        let operator =
            |script: &str| forge.logged_in(d.unwalled(script).current_dir(folder)).finish().succeeds();
        let remote = forge.host(project.name);
        operator(&format!(
            "git init -q && git add . && git commit -qm Start && git remote add origin forge:{remote}"
        ));
        operator("agent-shim allow git-ssh");

        // Codex's commands reach only listed hosts.
        if let Some(add) = &project.add {
            let said = self.work(Agent::Codex, None, &[&format!("UV_HTTP_RETRIES=0 {add} || echo refused")]);
            assert!(said.contains("refused"), "{said}");
            let items = allow(d, "--from last --json").json_lines();
            let registry =
                items.iter().find(|item| add.contains(&item["refused"].as_str().unwrap()["host ".len()..]));
            allow(d, &format!("--from last --pick {}", registry.unwrap()["number"])).succeeds();
        }
        for agent in [Agent::Codex, Agent::Claude] {
            let name = agent.name();
            let build = format!("{} && {}", project.add.as_deref().unwrap_or("true"), project.test);
            let first = format!(
                "git switch -c {name} && git add -A && git commit -m One && git push -u origin {name}"
            );
            let second = format!("echo more >> {name}.txt && git commit -am Two && git push");
            let said =
                self.work(agent, Some(&folder.join(format!("{name}.txt"))), &[&build, &first, &second]);
            assert!(said.contains(project.passed), "{said}");
            assert!(forge.log(project.name, name).starts_with("Two\nOne\n"), "{said}");
            operator(&format!("git ls-files --error-unmatch {name}.txt && test -z \"$(git status -s)\""));
        }
    }

    /// One session, which makes `file` with the agent's editing tool and then runs `lines`. Returns their output.
    fn work(&self, agent: Agent, file: Option<&Path>, lines: &[&str]) -> String {
        let d = self.d;
        let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
        let shell = lines.iter().map(|line| agent.shell(&format!("export PATH=$PATH:{toolchain}; {line}")));
        d.model.script(file.map(|file| agent.create(file)).into_iter().chain(shell));
        let args: &[&str] = match agent {
            Agent::Claude => &["-p", "go", "--allowedTools", "Bash", "Write"],
            Agent::Codex => &["exec", "-s", "workspace-write", "go"],
        };
        self.forge.logged_in(d.agent(agent, args).current_dir(&self.folder)).finish().succeeds();
        d.model.results().join("\n")
    }
}
