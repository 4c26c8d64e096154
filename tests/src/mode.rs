//! The two ways in which the shim starts an agent, with a shell script as the agent.

use std::process::{Command, Stdio};

use crate::{Machine, Run, Running};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// The shim becomes the agent, and the watcher is detached.
    Exec,
    /// The shim stays as the watcher.
    Supervise,
}

/// Runs `test` in each mode, on a new machine each time.
pub fn in_both_modes(test: impl Fn(&Machine, Mode)) {
    for mode in Mode::BOTH {
        eprintln!("in {mode:?} mode");
        test(&Machine::new(), mode);
    }
}

impl Mode {
    pub const BOTH: [Self; 2] = [Self::Exec, Self::Supervise];
}

impl Machine {
    /// Runs `script` inside the walls. Arguments added to the command are the last of its `"$@"`.
    pub fn launch(&self, mode: Mode, script: &str) -> Command {
        let mut command = match mode {
            Mode::Supervise => self.walled(script),
            Mode::Exec => {
                // The script travels in a variable, since a changed real program would be a finding.
                if !self.exists("~/.local/bin/claude") {
                    self.fake_agent("claude", r#"eval "$SCRIPT_OF_TEST""#);
                }
                let mut command = self.command(self.path("~/.local/bin/claude"));
                command.env("SCRIPT_OF_TEST", script);
                return command;
            }
        };
        command.arg("sh");
        command
    }

    /// Starts an agent that runs each line sent to it and ends with its stdin. Returns its pid too.
    #[track_caller]
    pub fn start_waiting_agent(&self, mode: Mode) -> (Running, u32) {
        let script = r#"echo $$; while read -r line; do eval "$line"; done; exit 0"#;
        let agent = self.launch(mode, script).stdin(Stdio::piped()).start();
        let pid = agent.first_line().parse().unwrap();
        (agent, pid)
    }
}
