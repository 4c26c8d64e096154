//! Running a command and checking how it ended.

use std::fmt;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};

use crate::wait::poll;

/// Ways to run a command from [`crate::Machine`] that cannot hang a test or outlive it.
pub trait Run {
    fn start(&mut self) -> Running;

    /// Runs to the end with `input` on stdin.
    fn feed(&mut self, input: impl AsRef<[u8]>) -> Outcome;

    /// Runs to the end.
    #[track_caller]
    fn finish(&mut self) -> Outcome {
        self.start().finish()
    }
}

impl Run for Command {
    #[track_caller]
    fn start(&mut self) -> Running {
        let mut child = self.spawn().unwrap_or_else(|error| panic!("cannot start {self:?}: {error}"));
        Running {
            command: format!("{:?} {:?}", self.get_program(), self.get_args().collect::<Vec<_>>()),
            stdout: Capture::of(child.stdout.take()),
            stderr: Capture::of(child.stderr.take()),
            child,
        }
    }

    #[track_caller]
    fn feed(&mut self, input: impl AsRef<[u8]>) -> Outcome {
        let mut running = self.stdin(Stdio::piped()).start();
        let (mut stdin, input) = (running.child.stdin.take().unwrap(), input.as_ref().to_vec());
        std::thread::spawn(move || stdin.write_all(&input));
        running.finish()
    }
}

/// Everything read so far from a pipe or a terminal.
pub(crate) struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn of(source: Option<impl Read + Send + 'static>) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&bytes);
        let reader = std::thread::spawn(move || {
            let Some(mut source) = source else { return };
            let mut chunk = [0; 8192];
            while let Ok(length @ 1..) = source.read(&mut chunk) {
                sink.lock().unwrap().extend_from_slice(&chunk[..length]);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}

/// A started command. Dropping it kills its process group.
pub struct Running {
    command: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        send_signal(self.pid(), signal);
    }

    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Writes to stdin, which the command must have as `Stdio::piped()`.
    pub fn send(&mut self, text: &str) {
        self.child.stdin.as_mut().expect("stdin is not piped").write_all(text.as_bytes()).unwrap();
    }

    /// Waits until `text` is on stdout or stderr.
    #[track_caller]
    pub fn expect(&self, text: &str) {
        poll(|| (self.is_silent() || self.has_printed(text)).then_some(()));
        assert!(self.has_printed(text), "never printed {text:?}: {self}");
    }

    /// Waits for the first whole line on stdout.
    #[track_caller]
    pub fn first_line(&self) -> String {
        poll(|| (self.is_silent() || self.stdout().contains('\n')).then_some(()));
        let stdout = self.stdout();
        let Some((line, _)) = stdout.split_once('\n') else { panic!("never printed a line: {self}") };
        line.to_owned()
    }

    /// Waits for the process itself, though others may still hold its pipes.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let Some(status) = poll(|| self.child.try_wait().unwrap()) else { panic!("never ended: {self}") };
        status
    }

    /// Closes stdin, then waits for the process and for the end of its output.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        let status = self.wait();
        assert!(poll(|| self.is_silent().then_some(())).is_some(), "its pipes stay open: {self}");
        Outcome { command: self.command.clone(), status, stdout: self.stdout(), stderr: self.stderr() }
    }

    fn has_printed(&self, text: &str) -> bool {
        self.stdout().contains(text) || self.stderr().contains(text)
    }

    fn is_silent(&self) -> bool {
        self.stdout.reader.is_finished() && self.stderr.reader.is_finished()
    }
}

impl fmt::Display for Running {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}\n--- stdout\n{}--- stderr\n{}", self.command, self.stdout(), self.stderr())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Once the child is reaped its pid may be anybody's.
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

/// How a command ended. A failed check prints all of it.
pub struct Outcome {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn fails(self) -> Self {
        assert!(!self.status.success(), "should have failed: {self}");
        self
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.status.code() == Some(code), "should have exited {code}: {self}");
        self
    }

    #[track_caller]
    pub fn dies_of(self, signal: Signal) -> Self {
        assert!(self.status.signal() == Some(signal.as_raw()), "should have died of {signal:?}: {self}");
        self
    }

    /// Checks that stdout contains `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "stdout lacks {text:?}: {self}");
        self
    }

    /// Checks that stderr contains `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "stderr lacks {text:?}: {self}");
        self
    }

    /// Checks that neither stdout nor stderr contains `text`.
    #[track_caller]
    pub fn never_shows(self, text: &str) -> Self {
        assert!(!self.stdout.contains(text) && !self.stderr.contains(text), "shows {text:?}: {self}");
        self
    }

    /// Stdout as one JSON value a line.
    #[track_caller]
    pub fn json_lines(&self) -> Vec<serde_json::Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {self}"));
        self.stdout.lines().map(parse).collect()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "{command}\n--- {status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

/// Signals a process that this test started, directly or not.
#[track_caller]
pub fn send_signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap(), signal).unwrap();
}

/// Whether the process exists and is no zombie.
pub fn is_alive(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("State:\tZ"))
}
