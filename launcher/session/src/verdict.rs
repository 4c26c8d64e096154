//! A sweep's findings, on record and on the terminal.

use std::path::Path;

use agent_shim_sweep::{Findings, Snapshot};
use agent_shim_sys::members::SessionId;
use agent_shim_sys::terminal::{counted, detail, say};
use agent_shim_trail::{Block, Event, Trail, Verdict};
use anyhow::Result;

pub fn of(findings: &Findings) -> Verdict {
    match (findings.violations.is_empty(), findings.incomplete.is_empty()) {
        (_, false) => Verdict::Incomplete,
        (false, true) => Verdict::Violations,
        (true, true) => Verdict::Clean,
    }
}

/// The session that was swept.
pub struct Subject<'a> {
    pub id: SessionId,
    pub worktree: std::path::PathBuf,
    /// `None` if a lost session's is gone too.
    pub snapshot: Option<&'a Snapshot>,
}

impl Subject<'_> {
    pub fn record(&self, trail: &Trail, findings: &Findings, verdict: Verdict) -> Result<()> {
        let violations = findings.violations.iter().map(|it| Event::Violation {
            path: it.path.to_string_lossy().into(),
            change: it.kind.and_then(|kind| serde_json::json!(kind).as_str().map(Into::into)),
            rule: it.rule.clone().into(),
            author: it.author.clone(),
        });
        let gaps = findings.incomplete.iter().map(|reason| Event::SweepIncomplete { reason: reason.clone() });
        let notices = findings.notices.iter().map(|text| Event::Notice { text: text.clone() });
        violations.chain(gaps).chain(notices).try_for_each(|event| trail.log(Some(self.id), &event))?;
        for change in findings.violations.iter().chain(&findings.awaiting_ack) {
            let Some(was) = change.was.clone() else { continue };
            let path = self.worktree.join(&change.path);
            let is_global = self.snapshot.is_some_and(|snapshot| snapshot.governs_every_launch(&path));
            let worktree = if is_global { Path::new("/") } else { &self.worktree };
            trail.add_block(&Block {
                path,
                worktree: worktree.into(),
                session: self.id.to_string(),
                rule: change.rule.to_string(),
                was: was.0,
            })?;
        }
        trail.set_verdict(self.id, verdict)
    }

    pub fn tell(&self, findings: &Findings) {
        findings.notices.iter().for_each(say);
        // The others are proposals, which have a notice.
        for change in findings.awaiting_ack.iter().filter(|it| it.was.is_some()) {
            say(format_args!(
                "{} needs your yes before the next launch: {}",
                change.path.display(),
                change.rule
            ));
        }
        for reason in &findings.incomplete {
            say(format_args!("the sweep of session {} is incomplete: {reason}", self.id));
        }
        if !findings.violations.is_empty() {
            say(format_args!("{} in session {}:", counted(findings.violations.len(), "violation"), self.id));
            findings
                .violations
                .iter()
                .for_each(|it| detail(format_args!("{}{}: {}", it.path.display(), it.author, it.reason())));
        }
    }
}
