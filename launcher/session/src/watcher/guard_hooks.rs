//! A hook that guards tool calls and fails on its log would let the call through. It blocks instead.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use agent_shim_fs::links::real;
use agent_shim_sys::inject::Observer;
use agent_shim_sys::sync::locked;
use agent_shim_sys::terminal;
use agent_shim_trail::Event;

use super::Watch;

/// The exit code that blocks the call, in both agents.
const BLOCK: u8 = 2;
const MAX_TOLD: usize = 20;

/// One run of such a hook.
pub struct GuardHook {
    watch: &'static Watch,
    line: &'static str,
    stderr: Option<OwnedFd>,
    /// The last that the walls kept it from writing.
    refused: Option<PathBuf>,
}

impl GuardHook {
    pub fn new(watch: &'static Watch, line: &'static str, stderr: Option<OwnedFd>) -> Self {
        Self { watch, line, stderr, refused: None }
    }
}

impl Observer for GuardHook {
    fn refused(&mut self, path: &Path) {
        // Shells try the terminal, and Python its cache.
        if !path.starts_with("/dev") && !path.iter().any(|name| name == "__pycache__") {
            self.refused = Some(real(path));
        }
    }

    fn exits(&mut self, code: u8) -> u8 {
        static TOLD: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let Some(path) = &self.refused else { return code };
        let (plan, recorder) = (&self.watch.launch.plan, &self.watch.recorder);
        let Err(rule) = self.watch.snapshot.rule(path).write() else { return code };
        let effect = if code == 0 { "may not have checked the call" } else { "so blocks the call" };
        let text =
            plan.hook_notice(self.line, path, &format!("cannot write {}, and {effect}", path.display()));
        let mut told = locked(&TOLD);
        if told.len() < MAX_TOLD && told.insert(text.clone()) {
            terminal::say(&text);
            recorder.notice(&text);
            let path = plan.shown(path).to_string_lossy().into();
            recorder.deny(Event::WriteDenied { path, rule: rule.into(), program: None });
        }
        drop(told);
        if code == 0 {
            return code;
        }
        let line = terminal::plain(format_args!("agent-shim: {text}")) + "\n";
        let _ = self.stderr.as_ref().map(|stderr| rustix::io::write(stderr, line.as_bytes()));
        BLOCK
    }
}
