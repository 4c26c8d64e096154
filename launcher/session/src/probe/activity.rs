//! What the probe has said of one session, and what that adds to a sweep.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use agent_shim_fs::{disk, links};
use agent_shim_policy::{Author, Command, Guard, Reason};
use agent_shim_probe_protocol::{Action, Exec, Name, Reply, Write};
use agent_shim_sweep::{Findings, Snapshot, Violation};
use agent_shim_sys::members::SessionId;
use agent_shim_sys::sync::locked;
use agent_shim_sys::terminal::counted;
use agent_shim_trail::Event;

use super::links::Links;
use super::write_log::{WriteCall, WriteLog};
use crate::gate;
use crate::plan::Plan;
use crate::plan::caches::wrappers_dir;
use crate::recorder::Recorder;
use crate::session_dir::SessionDir;

/// Of refused paths and of denied commands that ran, this many are recorded.
const MAX_RECORDED: usize = 1000;

/// The live session that the probe reports on.
#[derive(Clone, Copy)]
pub struct Watched {
    pub plan: &'static Plan,
    /// That one, and one for each grant since.
    pub plans: &'static Mutex<Vec<&'static Plan>>,
    pub id: SessionId,
    pub dir: &'static SessionDir,
    pub snapshot: &'static Snapshot,
    pub recorder: &'static Recorder,
}

pub struct Activity {
    watch: Watched,
    links: Links,
    write_log: WriteLog<'static>,
    /// Programs named `git`, and whether each is.
    gits: HashMap<Vec<u8>, bool>,
    refused: HashSet<Vec<u8>>,
    unread: HashSet<PathBuf>,
    /// Each denied command that ran: its program, and what to say of it.
    commands: Vec<(PathBuf, Reason)>,
    /// Events that the probe dropped, on this connection and on earlier ones.
    lost: (u64, u64),
    unresolved: u64,
    interruptions: usize,
}

impl Activity {
    pub fn new(watch: Watched) -> Self {
        let (links, gits, refused, commands) = Default::default();
        let write_log = WriteLog::new(watch.snapshot);
        Self {
            watch,
            links,
            write_log,
            gits,
            refused,
            unread: HashSet::new(),
            commands,
            lost: (0, 0),
            unresolved: 0,
            interruptions: 0,
        }
    }

    pub fn take(&mut self, reply: &Reply) {
        match reply {
            Reply::Write(read) if read.action == Action::Read => self.take_read(read),
            Reply::Write(write) if write.errno != 0 => self.take_refusal(write),
            Reply::Write(write) => self.unresolved += u64::from(self.take_write(write).is_none()),
            Reply::Exec(exec) => self.take_exec(exec),
            Reply::CaughtUp { lost } => self.lost.0 = *lost,
            _ => self.unresolved += 1,
        }
    }

    pub fn interrupt(&mut self) {
        self.interruptions += 1;
        self.lost = (0, self.lost.0 + self.lost.1);
    }

    fn take_write(&mut self, write: &Write) -> Option<()> {
        let Write { action, modified, program, .. } = *write;
        let first = &self.links.resolve(write.first)?;
        let second = &match action {
            Action::Rename | Action::Exchange | Action::Link => self.links.resolve(write.second)?,
            _ => write.second.rest.to_vec(),
        };
        let moves_dir = matches!(action, Action::Rename | Action::Exchange)
            && (self.links.is_dir(first)
                || self.write_log.was_dir(first)
                || disk::as_path(second).symlink_metadata().is_ok_and(|now| now.is_dir()));
        self.links.apply(action, first, second);
        let is_git = self.is_git(program);
        self.write_log.note(&WriteCall { action, first, second, modified, program, is_git, moves_dir });
        Some(())
    }

    /// A program that the session could have put there is not git, whatever its name.
    fn is_git(&mut self, program: &[u8]) -> bool {
        let (Watched { dir, snapshot, .. }, path) = (self.watch, disk::as_path(program));
        let is_installed = || !path.starts_with(&dir.0) && snapshot.rule(path).write().is_err();
        if self.gits.len() == MAX_RECORDED {
            self.gits.clear();
        }
        program.ends_with(b"/git") && *self.gits.entry(program.to_vec()).or_insert_with(is_installed)
    }

    /// A file's own permissions give the same errors as the wall, so the plan is asked whether it was the wall.
    fn take_refusal(&mut self, write: &Write) {
        let names = match write.action {
            Action::Rename | Action::Exchange => &[write.first, write.second][..],
            Action::Link => &[write.second],
            _ => &[write.first],
        };
        for name in names {
            let Some(path) = self.links.resolve(*name) else { continue };
            if self.refused.len() < MAX_RECORDED
                && !self.refused.contains(&path)
                && let Err(rule) = self.watch.snapshot.rule(disk::as_path(&path)).write()
            {
                let (shown, program) =
                    (self.shown(&path).to_string_lossy().into(), Some(text(write.program)));
                self.watch.recorder.deny(Event::WriteDenied { path: shown, rule: rule.into(), program });
                self.refused.insert(path);
            }
        }
    }

    /// Landlock refuses a secret outright. A seal shows an empty folder or another file in its place.
    fn take_read(&mut self, read: &Write) {
        let (plan, Name { base, rest, .. }) = (self.watch.plan, read.first);
        let named: PathBuf = disk::as_path(base).join(disk::as_path(rest)).components().collect();
        // `/proc/self` and the like would be the watcher's.
        if self.unread.len() == MAX_RECORDED || named.starts_with("/proc") || !named.is_file() {
            return;
        }
        let path = links::real(&named);
        let is_covered = |path: &Path| {
            let is_secret = matches!(self.watch.snapshot.rule(path).guard, Some((Guard::Secret, _)));
            is_secret && plan.kernel.has_seals() && !plan.shows_copy(path)
        };
        let was_refused = || match i32::from(read.errno) {
            0 => is_covered(&path),
            errno if errno == rustix::io::Errno::NOENT.raw_os_error() => {
                path.parent().is_some_and(is_covered)
            }
            _ => true,
        };
        if !self.unread.contains(&path)
            && let Err(rule) = self.watch.snapshot.rule(&path).read()
            && was_refused()
        {
            let (shown, program) = (plan.shown(&path).to_string_lossy().into(), Some(text(read.program)));
            self.watch.recorder.deny(Event::ReadDenied { path: shown, rule: rule.into(), program });
            self.unread.insert(path);
        }
    }

    /// The exec check sees only what a process asks for. This is what the kernel then ran.
    fn take_exec(&mut self, exec: &Exec) {
        let plan = self.watch.plan;
        let words: Vec<_> = exec
            .arguments
            .split_inclusive(|&byte| byte == 0)
            .filter_map(|word| word.strip_suffix(b"\0"))
            .collect();
        let Some((argv0, arguments)) = words.split_first() else { return };
        let mut commands = vec![command(&[exec.program, argv0], arguments)];
        if let Some(script) = exec.script {
            let real = self.links.resolve(script).unwrap_or_default();
            // A wrapper runs under the denied program's name in order to refuse it.
            if disk::as_path(script.rest).starts_with(wrappers_dir(&plan.dirs)) {
                return;
            }
            let own = arguments
                .iter()
                .position(|word| *word == script.rest)
                .map_or(&[][..], |at| &arguments[at + 1..]);
            commands.insert(0, command(&[script.rest, &real], own));
        }
        // Events come late, so the grant may have been revoked since.
        let was_never_granted = |command: &&[_]| {
            locked(self.watch.plans).iter().all(|plan| plan.policy.denied_command(command).is_some())
        };
        let denied = commands
            .chunks(1)
            .filter(was_never_granted)
            .find_map(|command| Some((command, plan.policy.denied_command(command)?)));
        if let Some((command, rule)) = denied.filter(|_| self.commands.len() < MAX_RECORDED) {
            let rule =
                Reason::Other(format!("`{}` ran, though it is denied by {rule}", gate::line_of(command)));
            self.commands.push((disk::as_path(exec.program).into(), rule));
        }
    }

    fn shown<'p>(&self, path: &'p [u8]) -> &'p Path {
        self.watch.plan.shown(disk::as_path(path))
    }

    fn gaps(&self, is_caught_up: bool) -> Vec<String> {
        let count = |number: u64, noun| (number > 0).then(|| counted(number as usize, noun));
        let gaps = [
            count(self.interruptions as u64, "time")
                .map(|times| format!("the probe stopped {times} during the session")),
            count(self.lost.0 + self.lost.1, "event").map(|events| format!("the probe lost {events}")),
            count(self.unresolved, "event")
                .map(|events| format!("the path of {events} was too long or could not be followed")),
            count(self.write_log.overflow, "write")
                .map(|writes| format!("there was no room to judge {writes}")),
            (!is_caught_up).then(|| "the probe did not send the session's last events in time".into()),
        ];
        gaps.into_iter().flatten().collect()
    }

    /// `is_whole` says that the probe missed nothing.
    fn author(&mut self, shown: &Path, is_whole: bool) -> Author {
        let path = self.absolute(shown);
        if let Some(program) = self.write_log.author(disk::bytes(&path)) {
            return named(program);
        }
        // The probe does not see `bind`, and knows a hard-linked file only by the name that was opened.
        let can_hide = |now: Metadata| now.file_type().is_socket() || now.is_file() && now.nlink() > 1;
        let is_sure = is_whole
            && self.write_log.follows(disk::bytes(&path))
            && !path.symlink_metadata().is_ok_and(can_hide);
        if is_sure { Author::Foreign } else { Author::Unknown }
    }

    fn absolute(&self, shown: &Path) -> PathBuf {
        self.watch.plan.repo.worktree.join(shown).components().collect()
    }

    fn name_authors(&mut self, findings: &mut Findings, is_whole: bool) {
        for change in findings.changes.iter_mut().filter(|change| change.author != Author::Foreign) {
            change.author = self.author(&change.path, is_whole);
        }
        // A violation that is no change, such as a lost commit, was not a write to its path.
        let authors: HashMap<_, _> =
            findings.changes.iter().map(|change| (&change.path, &change.author)).collect();
        for list in [&mut findings.violations, &mut findings.awaiting_ack] {
            for violation in list.iter_mut().filter(|violation| violation.is_change) {
                violation.author =
                    authors.get(&violation.path).map_or(Author::Unknown, |&author| author.clone());
            }
            list.retain(|violation| violation.author != Author::Foreign);
        }
        let foreign = findings.changes.iter().filter(|change| change.author == Author::Foreign);
        let foreign: Vec<_> = foreign.map(|change| self.absolute(&change.path)).collect();
        if is_whole
            && !findings.changes.is_empty()
            && let Err(error) = self.watch.snapshot.attribute(&foreign, self.write_log.shared.iter().cloned())
        {
            findings.notices.push(format!("cannot record for undo who made the changes: {error:#}"));
        }
    }

    pub fn add_to(&mut self, findings: &mut Findings, is_caught_up: bool) -> usize {
        let (plan, gaps) = (self.watch.plan, self.gaps(is_caught_up));
        self.name_authors(findings, gaps.is_empty());
        let judged =
            findings.violations.iter().chain(&findings.awaiting_ack).map(|violation| &*violation.path);
        let listed: HashSet<_> = findings.changes.iter().map(|change| &*change.path).chain(judged).collect();
        let undone = self.write_log.undone(|path| listed.contains(self.shown(path)));
        let undone = undone.map(|undone| violation(self.shown(undone.path), undone.rule, undone.program));
        let ran = self
            .commands
            .iter()
            .map(|(program, rule)| violation(program, rule.clone(), disk::bytes(program)));
        let added: Vec<_> = undone.chain(ran).collect();
        let count = added.len();
        findings.violations.extend(added);
        if plan.policy.probe_required { &mut findings.incomplete } else { &mut findings.notices }
            .extend(gaps);
        count
    }
}

/// Nothing is left to put back, so it stops no later launch.
fn violation(path: &Path, rule: Reason, program: &[u8]) -> Violation {
    Violation { author: named(program), ..Violation::new(path, rule, None) }
}

fn named(program: &[u8]) -> Author {
    if program.is_empty() { Author::Unknown } else { Author::Program(text(program)) }
}

fn command(paths: &[&[u8]], arguments: &[&[u8]]) -> Command {
    let names = paths.iter().map(|path| text(disk::split(path).1)).collect();
    Command { names, args: arguments.iter().map(|word| text(word)).collect() }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
