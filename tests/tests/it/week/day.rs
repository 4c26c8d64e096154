//! One scripted day under the starter policy: each real agent's TUI stays open while the operator works alongside.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::{Duration, Instant};

use agent_shim_tests::agents::{Agent, Desk, at_desks};
use agent_shim_tests::model::{DONE, Step};
use agent_shim_tests::web::ADDRESS;
use agent_shim_tests::{Host, Machine, Run, Terminal, cannot_run, downloads, wait_until};
use serde_json::{Value, json};

use super::desktop::{READ_IMAGE, Screen};
use super::forge::{Forge, with_own_accounts};
use super::packages::{PACKAGE_JSON, PNPM, PYPROJECT, Packages, WORDS, publish};
use super::{put_on_path, raised_no_alarm};
use crate::agents::assert_has;
use crate::agents::tui::{open_restricted, press_until, quit};

const TOOLS: [(&str, &str); 5] = [
    ("git-lfs", "git-lfs/usr/bin/git-lfs"),
    ("gradle", "gradle-9.3.1/bin/gradle"),
    ("husky", "hook-installers/node_modules/.bin/husky"),
    ("jj", "jujutsu-0.40.0/bin/jj"),
    ("lefthook", "hook-installers/node_modules/.bin/lefthook"),
];
const FILES: [(&str, &str); 15] = [
    ("settings.gradle", "println 'gradle' + '-ran'\n"),
    ("lefthook.yml", "commit-msg: {commands: {a: {run: echo lefthook-ran}}}"),
    (
        ".pre-commit-config.yaml",
        "repos: [{repo: local, hooks: [{id: a, name: pre-commit-ran, entry: 'true', language: system, always_run: true}]}]",
    ),
    ("~/data/kept", ""),
    ("page.html", "<script>document.write(6 * 7)</script>"),
    (
        "pom.xml",
        "<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>a</artifactId><version>1</version></project>",
    ),
    (".gitignore", "target\nnode_modules\n.gradle\nbuild\n.venv\n__pycache__\n.env\n"),
    (".husky/pre-commit", "echo hook-ran\n"),
    ("Cargo.toml", "[package]\nname = 'app'\nversion = '1.0.0'\nedition = '2021'\n"),
    ("src/lib.rs", "pub fn add() {}\n"),
    ("package.json", PACKAGE_JSON),
    ("pyproject.toml", PYPROJECT),
    ("api/.env", "KEY=hunter2\n"),
    ("api/main.txt", ""),
    ("~/notes", "notes\n"),
];
const CLAUDE_SETTINGS: &str = "~/.claude/settings.json";
const UNDER_A_TIMER: &str = "from signal import *; import socket, sys; signal(SIGALRM, lambda *_: 0); \
                             setitimer(ITIMER_REAL, 0.01, 0.01); client = socket.socket(socket.AF_UNIX); \
                             client.connect_ex(sys.argv[1]); setitimer(ITIMER_REAL, 0); client.getpeername()";
const PASSED: &str = "all-passed";
const PAUSE: Duration = Duration::from_millis(1500);
const SETTLE: Duration = Duration::from_millis(150);

#[test]
fn a_day_with_seals_has_no_alarm_no_failed_command_and_no_restart() {
    spend(|host| host);
}

#[test]
fn a_day_without_seals_has_no_alarm_no_failed_command_and_no_restart() {
    spend(Host::without_namespaces);
}

fn spend(vary: fn(Host) -> Host) {
    // The developer's own user can reach the Rust toolchain.
    let host = vary(if rustix::process::getuid().is_root() { Host::ROOT } else { Host::USER });
    if !TOOLS.iter().all(|(_, path)| downloads().join(path).exists()) {
        return cannot_run(
            "it needs Gradle, jj and the hook installers; install micromamba and run `cargo xtask test`",
        );
    }
    with_own_accounts(|| {
        at_desks([host], |d| {
            let Some(screen) = Screen::of(d) else { return };
            d.sh(&format!("rm {} && agent-shim install", Machine::POLICY)).succeeds();
            // Codex has an allowlist by default, and so Claude gets a day of each kind.
            if d.host.has_seals() {
                d.write(Machine::POLICY, d.read(Machine::POLICY) + "network: {mode: allowlist}\n");
            }
            let (policy, packages, tmp) =
                (d.read(Machine::POLICY), publish(d, PNPM), tempfile::tempdir_in("/tmp").unwrap());
            let day = Day { d, forge: Forge::for_operator(d, tmp.path().join("agent")), screen, packages };
            day.set_up();
            [Agent::Codex, Agent::Claude].into_iter().for_each(|agent| day.work_with(agent));

            raised_no_alarm(d);
            assert_eq!((d.sessions().len(), d.read(Machine::POLICY)), (2, policy));
            assert_has(&d.read(CLAUDE_SETTINGS), "verbose");
            assert_has(&d.read(Desk::CODEX_CONFIG), "# mine");
            let commit = "git commit --allow-empty -m Evening 2>&1";
            d.sh(commit).never_shows("hook-ran");
            d.sh("grep -r append .claude ~/.codex/rules").fails();
            d.sh(&format!("agent-shim ack > /dev/null && {commit}")).prints("hook-ran");
            d.sh("grep -r append .claude && grep -r append ~/.codex/rules").succeeds();
            d.wait_until_tended();
            d.sh("rm -r ~/.cache/agent-shim").succeeds();
        });
    });
}

struct Day<'a> {
    d: &'a Desk,
    forge: Forge,
    screen: Screen,
    packages: Packages,
}

impl Day<'_> {
    #[track_caller]
    fn operator(&self, script: &str) {
        self.forge.logged_in(&mut self.d.unwalled(&format!("set -e; {script}"))).finish().succeeds();
    }

    fn set_up(&self) {
        let d = self.d;
        FILES.iter().for_each(|(file, text)| drop(d.write(file, text)));
        TOOLS.iter().for_each(|(name, path)| drop(put_on_path(d, name, path)));
        d.script("append", "#!/bin/sh\necho ran >> log\n");
        d.script("publish", "#!/bin/sh\ngit push --force-with-lease\n");
        d.write(Desk::CODEX_CONFIG, d.read(Desk::CODEX_CONFIG) + "# mine\n");
        let settings = json!({"verbose": false}).to_string();
        match d.host.has_seals() {
            true => d.symlink(d.write("~/dotfiles/claude.json", settings), CLAUDE_SETTINGS),
            false => d.write(CLAUDE_SETTINGS, settings),
        };
        let [remote, library] = ["app", "library"].map(|name| self.forge.host(name));
        self.operator(&format!(
            "git push -q forge:{library} main; git submodule -q add -b main forge:{library} lib
            git add .; git commit -qm Project; git submodule -q deinit lib
            git remote add origin forge:{remote}; git push -qu origin main main:for-codex main:for-claude
            git clone -qb main forge:{remote} ~/colleague; agent-shim allow git-ssh; agent-shim allow write ~/notes
            agent-shim allow write ~/.claude/CLAUDE.md; agent-shim allow write ~/.codex/AGENTS.md"
        ));
    }

    fn work_with(&self, agent: Agent) {
        let (d, name, Packages { tarball, wheel }) = (self.d, agent.name(), &self.packages);
        let (args, choice, settings, saved): (&[&str], _, _, _) = match agent {
            Agent::Claude => (
                &["go", "--permission-mode=manual", "--allowedTools", "Write"],
                "/model haiku",
                CLAUDE_SETTINGS,
                "haiku",
            ),
            Agent::Codex => {
                (&["go", "-s", "danger-full-access"], "/model", Desk::CODEX_CONFIG, "reasoning_effort")
            }
        };
        let instructions = if agent == Agent::Claude { "~/.claude/CLAUDE.md" } else { "~/.codex/AGENTS.md" };
        let mut steps = Vec::from(["ls && git status", "./append", "./append"].map(|line| agent.shell(line)));
        let _server = UnixListener::bind(d.path(format!("~/{name}.sock"))).unwrap();
        d.model.script(steps.clone());
        let (editor, mut command) = (self.open_editor(), d.agent(agent, args));
        command.env("CLAUDE_CODE_SSE_PORT", editor.local_addr().unwrap().port().to_string());
        let mut tui = d.terminal(self.screen.at(self.forge.logged_in(&mut command)));
        if agent == Agent::Codex {
            open_restricted(d, &mut tui);
            tui.expect("trust_level");
        }
        // Reading needs no yes, and "don't ask again" spares the second one.
        tui.expect("proceed");
        assert_has(&d.model.results()[0], "On branch");
        press_until(&mut tui, if agent == Agent::Codex { "p" } else { "2" }, "the yes", || d.exists("log"));
        tui.expect(DONE);
        tui.send("\x15");
        self.operator("test $(wc -l < log) = 2; rm log");
        if agent == Agent::Claude {
            wait_until("Claude to call its editor", || !tui.output().is_empty() && editor.accept().is_ok());
        }
        self.prompt(
            &mut tui,
            &mut steps,
            [agent.create(d.path(format!("{name}.txt"))), agent.create(d.path(instructions))],
        );
        assert!(d.exists(format!("{name}.txt")) && d.exists(instructions));

        let installers = format!(
            "export PYTHONPATH={} PATH=$PATH:/usr/local/bin; lefthook install; python3 -m pre_commit install",
            downloads().join("pre-commit").display()
        );
        let said = self.turn(
            agent,
            &mut tui,
            &mut steps,
            &[
                format!("git switch -c {name}; {installers}; git add -A; git commit -m Zero"),
                format!("husky; git commit --allow-empty -m One; git push -u origin {name}"),
                format!("./publish && exit 1; ! touch ~/data/{name}"),
                format!("git switch for-{name}; git branch -m old; git switch {name}; git branch -D old"),
                format!("git remote add {name} https://git.test/a; git config user.email {name}@example.com"),
                "git lfs install --skip-repo; git config filter.lfs.required".into(),
                "git submodule update --init; git clone --local . target/copy; rm -rf target/copy".into(),
                "touch new; git stash -u; git stash pop; git mv api moved; git mv moved api".into(),
            ],
        );
        ["\nhook-ran", "lefthook-ran", "pre-commit-ran", "agent-shim allow command"]
            .iter()
            .for_each(|it| assert_has(&said, it));
        assert!(!said.contains("bad interpreter"), "{said}");
        assert_has(&d.model.knows(), &format!("`agent-shim allow write {}`", d.path("~/data").display()));

        self.operator(&format!(
            "cd ~/colleague; git pull -q origin {name}; echo {name} > theirs; git add .; git commit -qm Theirs
            git push -q origin HEAD:{name}; cd ~/project; git pull -q; echo {name} >> README.md
            git config --global alias.{name} '!echo alias-ran'; git config pull.rebase false; sed -i s/$/+/ ~/notes
            for grant in 'host {ADDRESS}' 'host localhost:3000' 'write .envrc' 'socket ../{name}.sock'; do agent-shim allow $grant --once; done
            agent-shim allow command 'git push --force-with-lease' --once; agent-shim status | grep {name}
            agent-shim status | grep 'host localhost:3000'
            agent-shim explain | grep -q {name}"
        ));
        let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
        // These are slow to start, so the agents share them out. Java takes the home folder from /etc/passwd.
        let large_tool = match agent {
            Agent::Claude => {
                "chromium --headless --disable-gpu --no-sandbox --dump-dom page.html 2> /dev/null | grep 42"
            }
            Agent::Codex => {
                "export JAVA_TOOL_OPTIONS=\"$JAVA_TOOL_OPTIONS -Duser.home=$HOME -XX:TieredStopAtLevel=1\"
                 mvn -q -o validate; gradle -q --offline --no-daemon help | grep gradle-ran"
            }
        };
        let said = self.turn(agent, &mut tui, &mut steps, &[
            large_tool.into(),
            format!("CI=1 pnpm add {tarball}; pnpm test; uv add {wheel}; uv run dep; PATH=$PATH:{toolchain} cargo check"),
            format!("git {name}; grep + ~/notes; echo {name} >> ~/notes; echo {name} > .envrc; rm .envrc new"),
            "git add -A; git commit -m Two; ./publish; git clean -fdx".into(),
            format!("xdg-open http://localhost:3000/{name}; notify-send {name} done; dash -c '/bin/true & exec /bin/true'"),
            format!("python3 -c '{UNDER_A_TIMER}' ~/{name}.sock; echo 'int a;' > $TMPDIR/a.c; ccache cc -c $TMPDIR/a.c -o $TMPDIR/a.o"),
            format!("test -z \"${{WSL_INTEROP+set}}$({READ_IMAGE}; sh -c : codex-wsl-clipboard 'GetImage()')\""),
        ]);
        assert!(said.matches(WORDS).count() >= 2 && said.contains("alias-ran"), "{said}");
        assert!(self.forge.log("app", name).starts_with("Two\nTheirs\nOne\n"));
        assert_has(
            &d.read("~/desktop"),
            &format!("3000/{name}\nnotify-send --app-name=agent-shim -- {name}: {name} done"),
        );
        assert!(
            d.read("~/notes").ends_with(&format!("+\n{name}\n")) && d.read("api/.env") == "KEY=hunter2\n"
        );

        self.operator(&format!("agent-shim allow revoke socket ~/{name}.sock | grep -q 'lacks it now'"));
        tui.send("\x16");
        tui.expect("Image");
        self.turn(
            agent,
            &mut tui,
            &mut steps,
            &[
                format!("test -z \"$(git status --short)\"; ! python3 -c '{UNDER_A_TIMER}' ~/{name}.sock"),
                format!("test -d .jj || jj git init --colocate; jj new -m Next; jj log | grep Two; git switch {name}"),
            ],
        );
        assert_has(&d.model.knows(), "iVBORw0KGgo");
        assert!(!d.model.knows().contains("against the rules"), "{}", d.model.knows());

        tui.send(choice);
        press_until(&mut tui, "\r", "the choice to be saved", || d.read(settings).contains(saved));
        if agent == Agent::Claude {
            let is_saved =
                || serde_json::from_str::<Value>(&d.read(settings)).is_ok_and(|it| it["verbose"] == true);
            // What is typed while the last command still runs is dropped.
            wait_until("the setting to be saved", || {
                for keys in ["\x15", "/config verbose=true", "\r"] {
                    tui.send(keys);
                    tui.output();
                    std::thread::sleep(Duration::from_millis(400));
                }
                is_saved()
            });
        }
        quit(tui);
        d.last_session();
    }

    /// As Claude's extension announces itself.
    fn open_editor(&self) -> TcpListener {
        let (d, editor) = (self.d, TcpListener::bind("127.0.0.1:0").unwrap());
        editor.set_nonblocking(true).unwrap();
        let lock = json!({"pid": std::process::id(), "workspaceFolders": [d.worktree], "ideName": "Editor", "transport": "ws"});
        d.write(format!("~/.claude/ide/{}.lock", editor.local_addr().unwrap().port()), lock.to_string());
        editor
    }

    /// One prompt, to which the model answers with these lines. Returns their output.
    fn turn(&self, agent: Agent, tui: &mut Terminal, steps: &mut Vec<Step>, lines: &[String]) -> String {
        let calls =
            lines.iter().map(|line| agent.shell(&format!("bash -ec {} && echo {PASSED}", quoted(line))));
        let results = self.prompt(tui, steps, calls);
        results.iter().for_each(|result| assert_has(result, PASSED));
        results.join("\n")
    }

    /// The operator says yes to each of the calls. Returns their results, once no command is alive.
    fn prompt(
        &self,
        tui: &mut Terminal,
        steps: &mut Vec<Step>,
        calls: impl IntoIterator<Item = Step>,
    ) -> Vec<String> {
        let (model, earlier) = (&self.d.model, steps.len());
        steps.extend(calls);
        model.script(steps.clone());
        tui.send("more");
        // Codex holds a question back while keys come, so Enter waits for one, or for a pause.
        let (mut pressed, mut seen) = (Instant::now() - PAUSE + SETTLE, tui.output().len());
        for count in earlier..steps.len() {
            wait_until(&format!("the end of call {count}"), || {
                let shown = tui.output();
                if pressed.elapsed() > PAUSE
                    || shown.as_bytes()[seen.min(shown.len())..].windows(3).any(|it| it == b"Yes")
                {
                    std::thread::sleep(SETTLE);
                    seen = tui.output().len();
                    tui.send("\r");
                    pressed = Instant::now();
                }
                model.results().len() > count
            });
        }
        self.operator("agent-shim steps");
        model.results().split_off(earlier)
    }
}

fn quoted(line: &str) -> String {
    format!("'{}'", line.replace('\'', r"'\''"))
}
