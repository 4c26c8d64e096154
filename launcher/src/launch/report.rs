//! The JSON file that `AGENT_SHIM_REPORT` names.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{self, Path};

use anyhow::{Context, Result};
use rustix::fs::{Access, AtFlags, Mode, OFlags, access, open, openat, unlinkat};
use rustix::io::Errno;
use serde_json::{Value, json};

use crate::members::SessionId;
use crate::sweep::{Author, Findings};
use crate::terminal;
use crate::trail::{Event, Verdict};

pub const VARIABLE: &str = "AGENT_SHIM_REPORT";

/// Opened before the agent starts, so that a link which it plants leads nowhere.
pub enum Report {
    Stream(File),
    File { folder: OwnedFd, name: OsString },
}

impl Report {
    pub fn requested() -> Result<Option<Self>> {
        let Some(path) = std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) else { return Ok(None) };
        let report = Self::open(&path::absolute(&path)?);
        report.map(Some).with_context(|| {
            format!(
                "cannot write the report {}; set {VARIABLE} to a file in a writable folder",
                path.display()
            )
        })
    }

    fn open(path: &Path) -> Result<Self> {
        let is_pipe = fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_fifo());
        if is_pipe || (path.starts_with("/dev") && !path.starts_with("/dev/shm")) {
            return Ok(Self::Stream(File::options().append(true).open(path)?));
        }
        let (folder, name) = path.parent().zip(path.file_name()).context("it names no file")?;
        access(folder, Access::WRITE_OK)?;
        let folder = open(folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        // An earlier run's verdict must not be read as this one's.
        remove(&folder, name)?;
        Ok(Self::File { folder, name: name.into() })
    }

    pub fn refused(&self) {
        self.write(None, None, Verdict::Refused, &Findings::default(), &[]);
    }

    pub fn write(
        &self,
        session: Option<SessionId>,
        agent_exit: Option<i32>,
        verdict: Verdict,
        findings: &Findings,
        denials: &[Event],
    ) {
        let changes = findings
            .changes
            .iter()
            .map(|it| with_author(json!({"path": it.path.to_string_lossy(), "kind": it.kind}), &it.author));
        let violations = findings
            .violations
            .iter()
            .map(|it| with_author(json!({"path": it.path.to_string_lossy(), "rule": it.rule}), &it.author));
        let report = json!({
            "session": session.map(|id| id.to_string()),
            "agent_exit": agent_exit,
            "verdict": verdict,
            "changes": changes.collect::<Value>(),
            "violations": violations.collect::<Value>(),
            "denials": denials,
        });
        if let Err(error) = self.put(format!("{report}\n").as_bytes()) {
            terminal::say(format_args!("cannot write the report that {VARIABLE} names: {error}"));
        }
    }

    fn put(&self, bytes: &[u8]) -> std::io::Result<()> {
        match self {
            Self::Stream(stream) => (&*stream).write_all(bytes),
            Self::File { folder, name } => {
                remove(folder, name)?;
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                File::from(openat(folder, name, flags, Mode::from_raw_mode(0o666))?).write_all(bytes)
            }
        }
    }
}

fn with_author(mut entry: Value, author: &Author) -> Value {
    if let (Value::Object(entry), Value::Object(fields)) = (&mut entry, json!(author)) {
        entry.extend(fields);
    }
    entry
}

fn remove(folder: &OwnedFd, name: &std::ffi::OsStr) -> Result<(), Errno> {
    unlinkat(folder, name, AtFlags::empty())
        .or_else(|error| if error == Errno::NOENT { Ok(()) } else { Err(error) })
}
