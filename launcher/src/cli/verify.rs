//! `agent-shim verify`.

use std::process::ExitCode;

use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::links::real;
use agent_shim_probe_protocol::Head;
use agent_shim_session::probe::{self, history};
use agent_shim_sys::terminal::counted;
use agent_shim_trail::{DOCTORS_DIR, Fate, Trail};
use anyhow::Result;
use serde::Serialize;

use super::listings::{describe_kept, section, short_section};
use crate::output::{list, print};

const BATCH: u32 = 4096;
const MAX_LINES: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Also check against an event's `seq` and `hash`, as a collector or an earlier run gave them
    #[arg(long, value_name = "SEQ:HASH")]
    head: Vec<Head>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report {
    events: usize,
    sessions: usize,
    pruned: i64,
    head: Head,
    edits: Vec<String>,
    checked_against: Vec<String>,
    not_checked: Vec<String>,
    /// Sessions that the probe saw, and whose trail is another.
    elsewhere: Vec<history::Kept>,
    /// The newest event for which something outside the trail vouches.
    vouched_through: i64,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (dirs, mut report) = (Dirs::find()?, Report::default());
    let trail = Trail::open(&dirs.state)?;
    report.check_trail(&trail)?;
    report.check_probe(&trail, &dirs)?;
    for (holder, head) in crate::export::health::heads(&dirs)? {
        report.check_head(&trail, &head, &holder)?;
    }
    for head in &args.head {
        report.check_head(&trail, head, "`--head`")?;
    }
    if report.vouched_through < report.head.seq && report.edits.is_empty() {
        let first = report.vouched_through + 1;
        report.not_checked.push(format!(
            "from event {first} on there is only the chain itself, which whoever can edit the trail can compute anew"
        ));
    }
    // The exit code stands even if nobody reads on.
    let _ = if args.json { list(&[&report], true, |_| String::new()) } else { report.print() };
    Ok(if report.edits.is_empty() { ExitCode::SUCCESS } else { 2.into() })
}

impl Report {
    fn check_trail(&mut self, trail: &Trail) -> Result<()> {
        loop {
            let stretch = trail.follow(&self.head, BATCH)?;
            if stretch.end == self.head {
                break;
            }
            self.events += stretch.events.len();
            self.pruned += stretch.pruned;
            self.edits.extend(stretch.edits);
            self.head = stretch.end;
        }
        let rows = trail.check_rows()?;
        self.sessions = rows.sessions;
        if rows.unchained > 0 && rows.edits.is_empty() {
            let events = counted(rows.unchained, "event");
            self.not_checked.push(format!("{events} from an older agent-shim that ran on after the upgrade"));
        }
        self.edits.extend(rows.edits);
        self.checked_against.push("its own hash chain".into());
        Ok(())
    }

    fn compare(&mut self, trail: &Trail, head: &Head, holder: &str) -> Result<Fate> {
        let (fate, seq) = (trail.fate_of(head)?, head.seq);
        match fate {
            Fate::Same => self.vouched_through = self.vouched_through.max(seq),
            Fate::Changed => {
                self.edits.push(format!("event {seq} or one before it is not what {holder} holds"))
            }
            Fate::Missing => self.edits.push(format!("event {seq} is gone, though {holder} holds its hash")),
            Fate::Pruned => {}
        }
        Ok(fate)
    }

    fn check_head(&mut self, trail: &Trail, head: &Head, holder: &str) -> Result<()> {
        match self.compare(trail, head, holder)? {
            Fate::Pruned => {
                self.not_checked.push(format!("{holder} holds event {}, which was pruned", head.seq))
            }
            _ => self.checked_against.push(format!("{holder}, through event {}", head.seq)),
        }
        Ok(())
    }

    fn check_probe(&mut self, trail: &Trail, dirs: &Dirs) -> Result<()> {
        let socket = probe::configured_socket(dirs);
        let mut kept = match history::sessions(&socket, false) {
            Ok(kept) => kept,
            Err(error) => {
                self.not_checked.push(format!("no probe answers at {}: {error}", socket.display()));
                return Ok(());
            }
        };
        kept.retain(|it| it.state_folder.is_some());
        // The folder may have been moved since, and linked back.
        let is_here =
            |it: &history::Kept| it.state_folder.as_ref().is_some_and(|dir| real(dir.as_ref()) == dirs.state);
        let (own, mut elsewhere): (Vec<_>, Vec<_>) = kept.into_iter().partition(is_here);
        elsewhere.retain(|it| !it.worktree.contains(DOCTORS_DIR));
        self.elsewhere = elsewhere;
        own.iter().try_for_each(|session| self.check_session(trail, session))?;
        let since = own.first().map(|first| format!(" since {}", super::listings::local(first.started)));
        let sessions = counted(own.len(), "session");
        self.checked_against
            .push(format!("the probe, which has {sessions} of this trail{}", since.unwrap_or_default()));
        Ok(())
    }

    fn check_session(&mut self, trail: &Trail, kept: &history::Kept) -> Result<()> {
        let (id, started) = (&kept.id, kept.started.as_millisecond());
        let (found, verdict) = (self.edits.len(), kept.verdict.map_or("none", Into::into));
        let mut is_pruned = false;
        for head in &kept.heads {
            is_pruned |= self.compare(trail, head, "the probe")? == Fate::Pruned;
        }
        // By the probe's clock, and with a minute for its message to have come.
        if is_pruned && !trail.may_be_pruned(0, started - 60_000)? {
            self.edits.push(format!("events of session {id} were deleted, and passed off as pruned"));
        }
        let edit = match trail.find_session(id) {
            Ok(row) if row.verdict < kept.trails_verdict => {
                format!("session {id} has another verdict than the probe's, `{verdict}`")
            }
            Err(_) if !is_pruned && !trail.may_be_pruned(0, started)? => {
                format!("session {id} in {} is gone; the probe has its verdict as `{verdict}`", kept.worktree)
            }
            _ => return Ok(()),
        };
        // It says more than the heads do.
        self.edits.truncate(found);
        self.edits.push(edit);
        Ok(())
    }

    fn print(&self) -> Result<()> {
        let (events, sessions) = (counted(self.events, "event"), counted(self.sessions, "session"));
        let finding = if self.edits.is_empty() { "no edit found" } else { "the trail was edited" };
        print(format_args!("{finding}: {events} of {sessions}"))?;
        if self.pruned > 0 {
            print(format_args!("pruned by age or size: {}", counted(self.pruned as usize, "event")))?;
        }
        short_section("edits", self.edits.clone(), MAX_LINES, "verify --json")?;
        section("checked against", self.checked_against.clone())?;
        section("not checked", self.not_checked.clone())?;
        let elsewhere = self.elsewhere.iter().rev().map(describe_kept).collect();
        short_section("sessions that used another state folder", elsewhere, MAX_LINES, "sessions --probe")?;
        if self.head.seq > 0 {
            print(format_args!("head: {}", self.head))?;
        }
        Ok(())
    }
}
