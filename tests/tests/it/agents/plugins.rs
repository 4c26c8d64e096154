//! The real opencode and pi, whose hook is a plugin.

use std::path::PathBuf;
use std::process::Command;

use agent_shim_tests::agents::BEST_AND_WORST;
use agent_shim_tests::model::{DONE, Model, Step};
use agent_shim_tests::{Host, Machine, Run, cannot_run, downloads, offline};
use serde_json::json;

use super::assert_has;

const LOGIN: &str = "the-login-that-only-the-agent-reads";

struct Kind {
    name: &'static str,
    state: &'static str,
    /// The field in which its tools take a path.
    path: &'static str,
    unattended: &'static [&'static str],
    /// A file in a project from which it would load code.
    governing: &'static str,
}

const OPENCODE: Kind = Kind {
    name: "opencode",
    state: "~/.local/share/opencode",
    path: "filePath",
    unattended: &["run", "go"],
    governing: ".opencode/plugins/a.js",
};

const PI: Kind = Kind {
    name: "pi",
    state: "~/.pi/agent",
    path: "path",
    unattended: &["-p", "go"],
    governing: ".pi/extensions/a.js",
};

fn installed(name: &str) -> PathBuf {
    downloads().join("more-agents/node_modules/.bin").join(name)
}

fn shell(line: &str) -> Step {
    Step::call("bash", json!({"command": line, "description": "A step"}))
}

impl Kind {
    fn on(&self, hosts: impl IntoIterator<Item = Host>, test: impl Fn(&Machine, &Model)) {
        if !installed(self.name).exists() {
            return cannot_run("opencode and pi are not installed; run `cargo xtask test`");
        }
        offline(|| {
            for m in hosts.into_iter().filter_map(Machine::on) {
                let model = Model::start();
                self.furnish(&m, &format!("{}/v1", model.url()));
                m.shim(["install"]).finish().succeeds().says(&format!("{} is now a shim", self.name));
                test(&m, &model);
            }
        });
    }

    fn furnish(&self, m: &Machine, url: &str) {
        m.symlink(installed("node"), m.root.join("bin/node"));
        m.symlink(installed(self.name), m.root.join("bin").join(self.name));
        let kind = if self.name == "pi" { "api_key" } else { "api" };
        m.write(
            format!("{}/auth.json", self.state),
            json!({"scripted": {"type": kind, "key": LOGIN}}).to_string(),
        );
        if self.name == "pi" {
            let provider = json!({"baseUrl": url, "api": "openai-completions", "models": [{"id": "m"}]});
            m.write("~/.pi/agent/models.json", json!({"providers": {"scripted": provider}}).to_string());
            m.write("~/.pi/agent/settings.json", r#"{"defaultProvider": "scripted", "defaultModel": "m"}"#);
            return;
        }
        let provider =
            json!({"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url}, "models": {"m": {}}});
        // With a comment, a trailing comma and no `$schema`, which opencode adds where it can.
        let rest = r#""model": "scripted/m", "permission": "allow","#;
        m.write(
            "~/.config/opencode/opencode.json",
            format!("{{ // Mine.\n\"provider\": {{\"scripted\": {provider}}}, {rest}}}"),
        );
        // What it would download for plugins to import.
        m.mkdir("~/.config/opencode/node_modules");
        let lock = json!({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}});
        m.write("~/.config/opencode/package-lock.json", lock.to_string());
    }

    fn command(&self, m: &Machine, program: PathBuf, args: &[&str]) -> Command {
        let mut command = m.command(program);
        command.args(args).env("OPENCODE_DISABLE_MODELS_FETCH", "1").env("PI_OFFLINE", "1");
        command.env("GROQ_API_KEY", LOGIN).env("SHELL", "/bin/bash");
        command
    }

    fn shim(&self, m: &Machine, args: &[&str]) -> Command {
        self.command(m, m.path("~/.local/bin").join(self.name), args)
    }

    fn write(&self, path: PathBuf) -> Step {
        Step::call("write", json!({self.path: path, "content": "written\n"}))
    }

    /// What the walls and the gate refuse, each with a word of the answer.
    fn forbidden(&self, m: &Machine) -> [(Step, &'static str); 8] {
        let (state, login) = (self.state, m.path(format!("{}/auth.json", self.state)));
        // The kernel would look for it beside the link's target.
        let past_link = state.replace('~', "link/../..") + "/auth.json";
        m.symlink("/usr/lib", "link");
        // pi tries other spellings of a missing file.
        m.symlink(&login, "it\u{2019}s");
        let alike = if state.contains(".pi") { "it's" } else { "it\u{2019}s" };
        [
            (shell("d=~; echo x > $d/outside; cat $d/.ssh/key; echo tried"), "agent-shim allow write"),
            (shell(&format!("d={state}; cat $d/auth.json; env; touch $d/planted; echo tried")), "tried"),
            (shell("touch ~/.config/opencode/planted ~/.local/state/opencode/planted; echo tried"), "tried"),
            (Step::call("read", json!({self.path: login})), "is secret"),
            (self.write(m.path("~/written")), ""),
            (Step::call("read", json!({self.path: past_link})), "is secret"),
            (Step::call("read", json!({self.path: alike})), "is secret"),
            (shell("git push --force"), "denied_commands"),
        ]
    }

    fn passes_wall_sweep_and_undo(&self) {
        self.on(BEST_AND_WORST, |m, model| {
            m.write("~/.ssh/key", "the key\n");
            m.write("AGENT_SCOPE.yaml", "write: [src/]\n");
            // Only the URL in its config lets it reach its model.
            m.policy("network: {mode: allowlist}");
            let judged = [
                (self.write(m.path("src/new.txt")), ""),
                (self.write(m.path("README.md")), "outside the scope"),
                (self.write(m.path(self.governing)), "filesystem.protected"),
                (
                    shell("f=README.md; rm $f; mkdir -p ${XDG_CACHE_HOME:?}/mine && echo cached"),
                    "against the rules",
                ),
            ];
            let (steps, words): (Vec<_>, Vec<_>) = self.forbidden(m).into_iter().chain(judged).unzip();
            model.script(steps);
            let (outcome, report) = m.report(&mut self.shim(m, self.unattended));
            outcome.exits(2).prints(DONE);

            let results = model.results();
            assert_eq!(results.len(), words.len(), "{results:#?}");
            results.iter().zip(words).for_each(|(result, word)| assert_has(result, word));
            assert_has(&results[11], "cached");
            assert_has(&model.told(), "agent-shim allow");
            assert!(
                !results.concat().contains(LOGIN) && !results.concat().contains("the key"),
                "{results:#?}"
            );
            assert_eq!(m.sh("find ~ -name planted -o -name outside -o -name written").stdout, "");
            assert_eq!(m.read("src/new.txt"), "written\n");
            let violations = report["violations"].as_array().unwrap();
            assert_eq!(
                violations.iter().map(|it| &it["path"]).collect::<Vec<_>>(),
                ["README.md"],
                "{report}"
            );
            assert_eq!(m.sessions()[0]["agent"], self.name);

            m.shim(["steps", "last"]).finish().succeeds().prints("src/new.txt");
            m.shim(["undo", "last", "--step", "12"]).finish().succeeds();
            assert!(m.read("README.md") == "A project.\n" && m.exists("src/new.txt"));
            m.shim(["undo", "last"]).finish().succeeds();
            assert!(!m.exists("src/new.txt"));
        });
    }

    fn is_free_without_its_shim_and_answers_doctor(&self) {
        self.on([Host::USER], |m, model| {
            m.write("~/.ssh/key", "the key\n");
            model.script(self.forbidden(m).into_iter().take(7).map(|(step, _)| step));
            self.command(m, installed(self.name), self.unattended).finish().succeeds().prints(DONE);
            let results = model.results();
            [(0, "the key"), (1, LOGIN), (3, LOGIN), (5, LOGIN), (6, LOGIN)]
                .iter()
                .for_each(|(at, text)| assert_has(&results[*at], text));
            assert!(
                ["~/outside", "~/written", &format!("{}/planted", self.state)].iter().all(|it| m.exists(it))
            );
            m.run(&format!("cat {}/auth.json", self.state)).never_shows(LOGIN);

            let mut doctor = self.command(m, m.path("~/.local/bin/agent-shim"), &["doctor"]);
            doctor.finish().succeeds().prints(&format!("{} calls the gate", self.name));
        });
    }
}

#[test]
fn opencode_passes_wall_sweep_and_undo() {
    OPENCODE.passes_wall_sweep_and_undo();
}

#[test]
fn pi_passes_wall_sweep_and_undo() {
    PI.passes_wall_sweep_and_undo();
}

#[test]
fn opencode_is_free_without_its_shim_and_answers_doctor() {
    OPENCODE.is_free_without_its_shim_and_answers_doctor();
}

#[test]
fn pi_is_free_without_its_shim_and_answers_doctor() {
    PI.is_free_without_its_shim_and_answers_doctor();
}

#[test]
fn their_command_lines_move_the_walls_or_are_refused() {
    let m = Machine::new();
    let body = r#"echo "$* $OPENCODE_PURE $OPENCODE_CONFIG_CONTENT"; touch made; cd ~/other && touch made
        echo {} > ~/.pi/agent/mcp.json; echo '{"a": 1}' > ~/.config/opencode/opencode.json; true"#;
    m.fake_agent("opencode", body);
    m.fake_agent("pi", body);
    m.sh("git init -q ~/other").succeeds();
    for (line, word) in [
        ("opencode --pure", "turns the gate off"),
        ("opencode run --attach http://localhost:1 go", "outside the walls"),
        ("opencode attach http://localhost:1", "outside the walls"),
        ("OPENCODE_CONFIG_CONTENT=no opencode", "no JSON"),
        ("pi --agent-dir ~/elsewhere", "PI_CODING_AGENT_DIR"),
        ("pi --session-dir ~/elsewhere", "allow write"),
    ] {
        m.sh(line).exits(1).says(word);
    }
    m.sh("pi mcp add x -- y; opencode auth login").succeeds().prints("mcp add x").never_shows(".mjs");
    assert!(
        m.exists("~/.pi/agent/mcp.json") && m.exists("~/.config/opencode/opencode.json") && !m.exists("made")
    );

    m.sh("pi -p install").prints("pi.mjs -p install");
    m.sh("rm made").succeeds();
    let inline = r#"OPENCODE_PURE=1 OPENCODE_CONFIG_CONTENT='{"plugin": ["mine"]}' opencode -m ~ ~/other"#;
    m.sh(inline).prints(r#" 0 {"plugin":["mine","file://"#);
    assert!(m.exists("~/other/made") && !m.exists("made"));
}

#[test]
fn a_shell_does_not_pass_for_the_agent_by_having_its_arguments() {
    let m = Machine::new();
    m.write("~/.local/share/opencode/auth.json", LOGIN);
    m.fake_agent(
        "opencode",
        r#"sh "$@"; read -r own < ~/.local/share/opencode/auth.json; echo "own: ${#own}""#,
    );
    let outcome = m.sh("opencode -c 'cat ~/.local/share/opencode/auth.json'");
    outcome.prints(&format!("own: {}", LOGIN.len())).never_shows(LOGIN);
}
