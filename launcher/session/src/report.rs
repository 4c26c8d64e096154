//! The JSON file that `AGENT_SHIM_REPORT` names.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::{fs, io, path};

use agent_shim_policy::{Author, Limit};
use agent_shim_sweep::{Findings, Violation};
use agent_shim_sys::members::SessionId;
use agent_shim_sys::{random, terminal};
use agent_shim_trail::Verdict;
use anyhow::{Context, Result};
use rustix::fs::{Access, AtFlags, Mode, OFlags, access, open, openat, renameat, unlinkat};
use rustix::io::Errno;
use serde_json::{Value, json};

use crate::plan::Plan;

pub const VARIABLE: &str = crate::plan::REPORT_VARIABLE;

/// Opened before the agent starts, so that a link which it plants leads nowhere.
pub struct Report {
    /// A stream, or the folder of the file.
    pub target: OwnedFd,
    /// The file's name. `None` for a stream.
    pub name: Option<OsString>,
    pub task: Option<String>,
    pub scope: Option<Vec<String>>,
}

/// How a launch ended.
pub struct Outcome<'a> {
    pub session: Option<SessionId>,
    pub agent_exit: Option<i32>,
    pub verdict: Verdict,
    pub findings: &'a Findings,
    /// Events, as the trail has them.
    pub denials: Value,
    pub limit: Option<Limit>,
    /// Why the agent did not start, or why the run is in doubt.
    pub reason: Option<String>,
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
            return Ok(Self::at(File::options().append(true).open(path)?.into(), None));
        }
        let (dir, name) = path.parent().zip(path.file_name()).context("it names no file")?;
        access(dir, Access::WRITE_OK)?;
        let dir = open(dir, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        // An earlier run's verdict must not be read as this one's.
        remove(&dir, name)?;
        Ok(Self::at(dir, Some(name.into())))
    }

    pub fn at(target: OwnedFd, name: Option<OsString>) -> Self {
        Self { target, name, task: None, scope: None }
    }

    pub fn describe(&mut self, plan: &Plan) {
        self.task = plan.scope().and_then(|scope| scope.task.clone());
        self.scope = plan.scope().map(|scope| scope.entries());
    }

    pub fn refused(&self, reason: &str) {
        self.write(Outcome {
            session: None,
            agent_exit: None,
            verdict: Verdict::Refused,
            findings: &Findings::default(),
            denials: json!([]),
            limit: None,
            reason: Some(reason.into()),
        });
    }

    pub fn write(&self, outcome: Outcome) {
        let findings = outcome.findings;
        let changes = findings
            .changes
            .iter()
            .map(|it| with_author(json!({"path": it.path.to_string_lossy(), "kind": it.kind}), &it.author));
        let with_rule = |it: &Violation| {
            with_author(json!({"path": it.path.to_string_lossy(), "rule": it.rule.to_string()}), &it.author)
        };
        let reasons: Vec<_> = outcome.reason.iter().chain(&findings.incomplete).map(String::as_str).collect();
        let report = json!({
            "session": outcome.session.map(|id| id.to_string()),
            "task": self.task,
            "scope": self.scope,
            "agent_exit": outcome.agent_exit,
            "verdict": outcome.verdict,
            "reason": (!reasons.is_empty()).then(|| reasons.join("; ")),
            "limit": outcome.limit,
            "changes": changes.collect::<Value>(),
            "head": findings.git.head,
            "refs": findings.git.refs,
            "violations": findings.violations.iter().map(with_rule).collect::<Value>(),
            "waiting": findings.awaiting_ack.iter().map(with_rule).collect::<Value>(),
            "denials": outcome.denials,
        });
        if let Err(error) = self.put(format!("{report}\n").as_bytes()) {
            terminal::say(format_args!("cannot write the report that {VARIABLE} names: {error}"));
        }
    }

    /// A script that waits for the file finds it whole.
    fn put(&self, bytes: &[u8]) -> io::Result<()> {
        let Some(name) = &self.name else { return File::from(self.target.try_clone()?).write_all(bytes) };
        let (dir, draft) = (&self.target, format!(".agent-shim-report-{:x}", random::number()?));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let written = File::from(openat(dir, &draft, flags, Mode::from_raw_mode(0o666))?).write_all(bytes);
        let placed = written.and_then(|()| Ok(renameat(dir, &draft, dir, name)?));
        // What the agent may have left under that name must not pass for the report.
        placed.inspect_err(|_| [draft.as_ref(), &**name].into_iter().for_each(|name| _ = remove(dir, name)))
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
