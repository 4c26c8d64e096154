//! The operator's browser, notifications, clipboard and editor.

use std::net::TcpListener;
use std::process::{Command, Stdio};

use agent_shim_tests::agents::{Agent, BEST_AND_WORST, at_desk};
use agent_shim_tests::model::DONE;
use agent_shim_tests::{Machine, Run, Running, cannot_run, offline, on_each, wait_for, wait_until};
use serde_json::json;

use super::allow;
use crate::agents::tui::quit;

const PNG: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGNgZGIGAAAOAAfXb+R4AAAAAElFTkSuQmCC";
pub const READ_IMAGE: &str = "xclip -selection clipboard -o -t image/png";

/// An X server of the test's own, with an image on its clipboard. The browser and the notifier write to `~/desktop`.
pub struct Screen {
    display: String,
    _programs: [Running; 2],
}

impl Screen {
    /// Call it offline, where the server's abstract socket is the test's alone.
    pub fn of(m: &Machine) -> Option<Self> {
        if !m.sh("command -v Xvfb && command -v xclip && command -v xdg-open").status.success() {
            cannot_run("it needs Xvfb, xclip and xdg-open");
            return None;
        }
        for name in ["browser", "notify-send"] {
            m.script(
                m.root.join("bin").join(name),
                &format!("#!/bin/sh\nprintf '%s\\n' \"{name} $*\" >> ~/desktop\n"),
            );
        }
        m.write("~/desktop", "");
        let options = "-displayfd 1 -nolisten unix -noreset -screen 0 8x8x24 -extension GLX";
        let server = m.command("Xvfb").args(options.split(' ')).start();
        let display = wait_for("the display", || Some(format!(":{}", server.stdout().strip_suffix('\n')?)));
        m.sh(&format!("echo {PNG} | base64 -d > ~/image.png")).succeeds();
        let mut copy = m.unwalled("exec xclip -quiet -selection clipboard -t image/png ~/image.png");
        let owner = copy.env("DISPLAY", &display).start();
        let screen = Self { display, _programs: [owner, server] };
        wait_until("the image", || screen.at(&mut m.unwalled(READ_IMAGE)).finish().status.success());
        Some(screen)
    }

    pub fn at<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        // Or the machine's own browser would be the default.
        command.env("DISPLAY", &self.display).env("BROWSER", "browser").env("XDG_DATA_DIRS", "/none")
    }
}

#[test]
fn a_session_opens_only_pages_that_it_may_reach_notifies_in_plain_text_and_cannot_read_the_clipboard() {
    offline(|| {
        on_each(BEST_AND_WORST, |m| {
            let Some(screen) = Screen::of(m) else { return };
            m.policy("network: {mode: allowlist, allow: ['localhost:3000']}");
            m.script("double/xdg-open", "#!/bin/sh\necho the double\n");
            let script = format!(
                r#"xdg-open 'http://localhost:3000/a?b=c&d' && python3 -m webbrowser http://localhost:3000/python
                notify-send -u critical -A run=Run --icon=x -- -Done '<a href="x">\074'
                for other in http://localhost:3001/ 'http://localhost:3000@localhost:3002' README.md \
                    'http://localhost:3002\@localhost:3000' file:///etc/passwd; do xdg-open "$other" && echo opened; done
                double/xdg-open http://localhost:3000/double; {READ_IMAGE} || echo unread"#
            );
            let outcome = screen.at(&mut m.walled(&script)).finish().succeeds().prints("the double\nunread");
            outcome.never_shows("opened").says("agent-shim allow host localhost:3001").says("plain http");
            let shown = "browser http://localhost:3000/a?b=c&d\nbrowser http://localhost:3000/python\n";
            let notified = r#"notify-send --app-name=agent-shim -- run: -Done &lt;a href="x">\\074"#;
            assert_eq!(m.read("~/desktop"), format!("{shown}{notified}\n"));

            allow(m, "host localhost:3001").succeeds();
            // The operator's variables lead into the worktree.
            let browsers = format!(
                "{}:browser",
                m.script("planted", "#!/bin/sh\necho planted >> ~/desktop\n").display()
            );
            let open = "xdg-open 'http://localhost:3001/$(x)'";
            for (mut command, shown) in [(m.unwalled(open), "planted\n"), (m.walled(open), "3001/%24(x)\n")] {
                m.write("~/desktop", "");
                screen.at(&mut command).env("BROWSER", &browsers).finish().succeeds();
                assert!(m.read("~/desktop").ends_with(shown));
            }
            screen.at(&mut m.walled("/bin/echo word")).env("BROWSER", "echo").finish().prints("word");
            let flood = "for n in $(seq 21); do notify-send $n; done";
            screen.at(m.walled(flood).stdin(Stdio::null())).finish().fails().says("a minute");
            assert_eq!(m.read("~/desktop").lines().count(), 21);
        })
    });
}

#[test]
fn claude_reaches_its_editor_behind_the_network_wall_and_its_commands_do_not() {
    at_desk(|d| {
        let editor = TcpListener::bind("127.0.0.1:0").unwrap();
        editor.set_nonblocking(true).unwrap();
        let (port, process) = (editor.local_addr().unwrap().port(), d.command("sleep").arg("600").start());
        let pid = process.pid();
        let lock =
            json!({"pid": pid, "workspaceFolders": [d.worktree], "ideName": "Editor", "transport": "ws"});
        let lock = d.write(format!("~/.claude/ide/{port}.lock"), lock.to_string());
        d.policy("network: {mode: allowlist}");
        let connect = format!("echo > /dev/tcp/127.0.0.1/{port}");
        d.model.script([Agent::Claude.shell(&connect), Agent::Claude.create(lock.with_file_name("1.lock"))]);
        let mut claude =
            d.agent(Agent::Claude, &["go", "--permission-mode=manual", "--allowedTools", "Bash", "Write"]);
        let mut terminal = d.terminal(claude.env("CLAUDE_CODE_SSE_PORT", port.to_string()));
        terminal.expect(DONE);
        wait_until("Claude to call its editor", || !terminal.output().is_empty() && editor.accept().is_ok());
        quit(terminal);
        let results = d.model.results();
        assert!(
            results[0].contains("Permission denied") && results[1].contains("may not be changed"),
            "{results:?}"
        );
        assert!(lock.exists());

        // Where commands can write a lock file, it opens nothing.
        let explain = || d.sh(&format!("agent-shim explain --agent claude host localhost:{port}"));
        explain().succeeds();
        d.policy("network: {mode: allowlist}\nagents: {claude: {may_start: [claude]}}");
        explain().fails();
    });
}
