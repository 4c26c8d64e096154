//! The JSON file that `AGENT_SHIM_REPORT` names.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::{fs, path};

use agent_shim_policy::Author;
use agent_shim_sweep::Findings;
use agent_shim_sys::members::SessionId;
use agent_shim_sys::terminal;
use agent_shim_trail::{Event, Verdict};
use anyhow::{Context, Result};
use rustix::fs::{Access, AtFlags, Mode, OFlags, access, open, openat, unlinkat};
use rustix::io::Errno;
use serde_json::{Value, json};

pub const VARIABLE: &str = crate::plan::REPORT_VARIABLE;

/// Opened before the agent starts, so that a link which it plants leads nowhere.
pub enum Report {
    Stream(File),
    File { dir: OwnedFd, name: OsString },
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
        let (dir, name) = path.parent().zip(path.file_name()).context("it names no file")?;
        access(dir, Access::WRITE_OK)?;
        let dir = open(dir, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        // An earlier run's verdict must not be read as this one's.
        remove(&dir, name)?;
        Ok(Self::File { dir, name: name.into() })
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
        let violations = findings.violations.iter().map(|it| {
            with_author(json!({"path": it.path.to_string_lossy(), "rule": it.rule.to_string()}), &it.author)
        });
        let report = json!({
            "session": session.map(|id| id.to_string()),
            "agent_exit": agent_exit,
            "verdict": verdict,
            "changes": changes.collect::<Value>(),
            "violations": violations.collect::<Value>(),
            "denials": denials,
            "head": findings.git.head,
            "refs": findings.git.refs,
        });
        if let Err(error) = self.put(format!("{report}\n").as_bytes()) {
            terminal::say(format_args!("cannot write the report that {VARIABLE} names: {error}"));
        }
    }

    fn put(&self, bytes: &[u8]) -> std::io::Result<()> {
        match self {
            Self::Stream(stream) => (&*stream).write_all(bytes),
            Self::File { dir, name } => {
                remove(dir, name)?;
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                File::from(openat(dir, name, flags, Mode::from_raw_mode(0o666))?).write_all(bytes)
            }
        }
    }
}

fn with_author(mut entry: Value, author: &Author) -> Value {
    if let (Value::Object(entry), Ok(Value::Object(fields))) =
        (&mut entry, author.fields(serde_json::value::Serializer))
    {
        entry.extend(fields);
    }
    entry
}

fn remove(dir: &OwnedFd, name: &std::ffi::OsStr) -> Result<(), Errno> {
    unlinkat(dir, name, AtFlags::empty())
        .or_else(|error| if error == Errno::NOENT { Ok(()) } else { Err(error) })
}
