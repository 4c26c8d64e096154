//! A pseudo-terminal with a test at the keyboard.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::wait::poll;
use crate::{Machine, Run, Running};

/// A command on a terminal of its own, 24 rows by 80 columns.
pub struct Terminal {
    pub process: Running,
    master: Option<File>,
    shown: Vec<u8>,
    /// How much of `shown` earlier calls of `expect` have used up.
    matched: usize,
}

impl Machine {
    /// Starts one of this machine's commands with a new terminal as its stdio and controlling terminal.
    pub fn terminal(&self, command: &mut Command) -> Terminal {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        let slave = ioctl_tiocgptpeer(&master, flags).unwrap();
        std::os::unix::fs::fchown(&slave, Some(self.uid()), None).unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        tcsetwinsize(&master, size(24, 80)).unwrap();

        command.env("TERM", "xterm-256color");
        command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
        #[allow(unsafe_code)]
        // SAFETY: the closure makes one system call and does not allocate.
        unsafe {
            command.pre_exec(|| Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?))
        };
        let process = command.start();
        // The command holds copies of the slave, which would hide the end of the output.
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        Terminal { process, master: Some(master.into()), shown: Vec::new(), matched: 0 }
    }
}

impl Terminal {
    pub const CTRL_C: &str = "\x03";
    pub const CTRL_D: &str = "\x04";
    pub const CTRL_Z: &str = "\x1a";

    /// Types `keys`.
    pub fn send(&mut self, keys: &str) {
        self.master().write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for `text` to appear after the last match, and returns what came in between.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        let found = poll(|| {
            let open = self.read();
            let at = self.shown[self.matched..].windows(text.len()).position(|part| part == text.as_bytes());
            (at.is_some() || !open).then_some(at)
        });
        let Some(at) = found.flatten() else { panic!("never showed {text:?}:\n{}", self.output()) };
        let between = String::from_utf8_lossy(&self.shown[self.matched..][..at]).into_owned();
        self.matched += at + text.len();
        between
    }

    /// All output so far, escape sequences included.
    pub fn output(&mut self) -> String {
        self.read();
        String::from_utf8_lossy(&self.shown).into_owned()
    }

    pub fn resize(&mut self, rows: u16, columns: u16) {
        tcsetwinsize(self.master(), size(rows, columns)).unwrap();
    }

    /// Closes the terminal, as closing its window does.
    pub fn hang_up(&mut self) {
        self.read();
        self.master = None;
    }

    /// Waits for the command to end.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let ended = poll(|| {
            self.read();
            (!crate::is_alive(self.process.pid())).then_some(())
        });
        assert!(ended.is_some(), "never ended:\n{}", self.output());
        self.process.wait()
    }

    fn master(&self) -> &File {
        self.master.as_ref().expect("the terminal was hung up")
    }

    /// Takes what is waiting, and tells whether more can come.
    fn read(&mut self) -> bool {
        let Some(master) = &mut self.master else { return false };
        master.read_to_end(&mut self.shown).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    }
}

impl Drop for Terminal {
    /// A test that gave up waiting says what was on the screen.
    fn drop(&mut self) {
        if std::thread::panicking() {
            let end = String::from_utf8_lossy(&self.shown[self.shown.len().saturating_sub(4000)..]);
            eprintln!("the terminal ended with: {}", end.escape_debug());
        }
    }
}

fn size(rows: u16, columns: u16) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}
