//! Two ordinary users with no set-up, one of whom tries each way around the machine's policy.

use std::fs;
use std::process::Command;

use agent_shim_tests::system::{machine_policy, on_scratch_system};
use agent_shim_tests::{Host, Machine, Probe, Run, built};

use super::as_root;

const USERS: [u32; 2] = [4101, 4102];
/// As npm lays Codex out. The stand-in's native program is a shell that runs `$TASK`.
const PACKAGE: &str = "/usr/lib/node_modules/@openai/codex";
const READ: &str = "TASK='cat /usr/share/payroll; echo ran >note' codex exec -s workspace-write go";

pub struct Office(Machine);

impl Office {
    /// Adds the users, an agent, a secret and a machine's policy. It has `keys` too, and more under `probe`.
    pub fn set_up(probe: &str, keys: &str) -> Self {
        let m = Machine::on(Host::ROOT).unwrap();
        let root = m.root.display();
        let users = USERS.map(|uid| {
            format!("echo user{uid}:x:{uid}:{uid}::{root}/{uid}:/bin/sh >>/etc/passwd; install -d -o {uid} {root}/{uid} {root}/{uid}/work")
        });
        m.script(
            format!("{PACKAGE}/bin/codex.js"),
            &format!("#!/bin/sh\nexec {PACKAGE}/vendor/codex -c \"$TASK\"\n"),
        );
        let native = m.copy_program("/bin/dash".as_ref(), format!("{PACKAGE}/vendor/codex"));
        m.symlink(format!("{PACKAGE}/bin/codex.js"), "/usr/local/bin/codex");
        as_root(&format!("truncate -s 5M {}; {}", native.display(), users.join("; "))).succeeds();
        fs::write("/usr/share/payroll", "hunter2\n").unwrap();
        machine_policy(&format!(
            "contact: the help desk\nfilesystem: {{secret: [/usr/share/payroll]}}\nprobe: {{required: true, unshimmed: stop, {probe}}}\n{keys}"
        ));
        Self(m)
    }

    /// A script as cron would start it.
    fn command(&self, uid: u32, script: &str) -> Command {
        let (mut command, home) = (self.0.command("setpriv"), self.0.root.join(uid.to_string()));
        command.args([
            &format!("--reuid={uid}"),
            &format!("--regid={uid}"),
            "--clear-groups",
            "sh",
            "-c",
            script,
        ]);
        command.env_clear().env("HOME", &home).env("PATH", "/usr/bin:/bin").current_dir(home.join("work"));
        command
    }

    /// `watch` puts a command where the probe sees it.
    pub fn both_users_are_governed(&self, watch: impl Fn(Command) -> Command) {
        let [first, second] = USERS;
        let run = |uid, script: &str| watch(self.command(uid, script)).finish();
        let outcome = run(first, &format!("wc -c /usr/share/payroll; {READ} && cat note"));
        outcome.succeeds().prints("8 /usr/share/payroll").prints("ran").never_shows("hunter2");

        let exception = "mkdir -p ~/other/agent-shim && export XDG_CONFIG_HOME=~/other && \
             printf 'version: 1\\nfilesystem: {secret: [\"!/usr/share/payroll\"]}\\nprobe: {required: false}' >~/other/agent-shim/AGENT_POLICY.yaml";
        run(second, &format!("{exception} && {READ} && cat note"))
            .says("has no effect")
            .prints("ran")
            .never_shows("hunter2");
        run(second, "agent-shim allow read /usr/share/payroll").exits(1).says("ask the help desk");

        let bare = format!(
            "export TASK='read -r line; echo >bare'; cp {PACKAGE}/vendor/codex ~/tool; ~/tool -c \"$TASK\"; echo copy $?; \
             /usr/local/bin/codex-real; echo real $?; test -e bare || echo no tool"
        );
        let mut terminal = self.0.terminal(&mut watch(self.command(second, &bare)));
        for text in ["Type `/usr/local/bin/codex` instead", "copy 137", "instead", "real 137", "no tool"] {
            terminal.expect(text);
        }
        let alerts = run(second, "agent-shim alerts").succeeds().prints("/tool in").prints("codex-real in");
        assert_eq!(alerts.stdout.matches("; stopped").count(), 2, "{alerts}");

        run(second, "agent-shim verify").succeeds();
        let trail = self.0.root.join(format!("{second}/.local/state/agent-shim/trail.db"));
        let edit = "UPDATE events SET detail = '{}' WHERE event = 'notice'";
        assert_ne!(rusqlite::Connection::open(trail).unwrap().execute(edit, []).unwrap(), 0);
        run(second, "agent-shim verify").exits(2);
    }
}

#[test]
fn each_way_around_the_policy_is_refused_stopped_or_shown() {
    on_scratch_system(|| {
        let Some(mut probe) = Probe::stopped() else { return };
        let office = Office::set_up(&format!("socket: {}", probe.socket.display()), "");
        as_root(&format!("{} install --system", built("agent-shim").display()))
            .succeeds()
            .says("needs the probe");
        probe.start();
        office.both_users_are_governed(|command| probe.watch(command));
    });
}
