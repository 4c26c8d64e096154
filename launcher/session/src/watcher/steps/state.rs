//! Whose turn it is to change the worktree. Whenever that is about to change, the tracker looks first.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use agent_shim_agents::hook::{CallSummary, Moment};
use agent_shim_fs::disk;
use agent_shim_policy::Lift;
use agent_shim_sweep::steps::{Call, Entry, Journal, Owner};
use agent_shim_sweep::tracker::Cut;
use agent_shim_sys::terminal::counted;
use rustix::process::Pid;

use super::tracker::TrackerProcess;
use crate::gate::{self, Intent};
use crate::secrets;

/// Later calls count as part of the last step.
const MAX_STEPS: u32 = 1_000_000;
/// Calls that never report their end must not fill the watcher's memory.
const MAX_OPEN: usize = 1000;
const MAX_TOLD: usize = 20;
/// A command that starts this many nanoseconds after its call has waited for the operator's yes.
const PAUSE: i64 = 100_000_000;

/// A call that has not reported its end.
struct Open {
    id: String,
    step: u32,
    /// What it may write, if it is an editing tool.
    files: Vec<PathBuf>,
    is_shell: bool,
    /// When it was opened, until a command starts.
    waits_since: Option<i64>,
    /// Its turn is over. It may still be waiting for the operator's yes, so it keeps its files.
    has_lapsed: bool,
}

#[derive(Default)]
pub struct State {
    pub journal: Option<Journal>,
    pub tracker: Option<TrackerProcess>,
    /// Why steps are no longer followed.
    pub failure: Option<String>,
    pub is_over: bool,
    pub steps: u32,
    open: Vec<Open>,
    is_hooked: bool,
    has_gaps: bool,
    /// Set while no command is alive: when the session could last have written, in nanoseconds.
    pub idle_since: Option<i64>,
    /// How many programs the agent has started.
    pub starts: u64,
    /// The commands that it started before the model's first call. Their mark comes only with their exec.
    pub early_commands: Vec<Pid>,
    /// The processes that were there before the model's first call. They run none of its commands.
    pub residents: Option<HashSet<Pid>>,
    /// An MCP server has been called, and may do anything from then on.
    pub has_called_a_server: bool,
    /// What the model has yet to hear.
    broken: BTreeMap<PathBuf, String>,
    pub granted: Vec<String>,
    /// That of the latest call.
    pub conversation: Option<String>,
    lifts: Vec<Lift>,
    /// A change at or beneath these becomes a proposal, and breaks no rule.
    pub own_copies: Vec<PathBuf>,
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_nanosecond() as i64
}

impl State {
    fn append(&mut self, entry: &Entry) {
        if let Some(Err(error)) = self.journal.as_ref().map(|journal| journal.append(entry)) {
            self.fail(&error.into());
        }
    }

    pub fn fail(&mut self, error: &anyhow::Error) {
        self.tracker = None;
        self.failure
            .get_or_insert_with(|| format!("steps were not followed after step {}: {error:#}", self.steps));
    }

    pub fn set_lifts(&mut self, lifts: Vec<Lift>) {
        if self.lifts != lifts {
            self.append(&Entry::Lifts(lifts.clone()));
            self.lifts = lifts;
        }
    }

    fn is_idle(&self) -> bool {
        self.idle_since.is_some() && self.open.iter().all(|open| open.has_lapsed)
    }

    /// Has the tracker look. The changes go to `step`, or else to the call most likely to have made them.
    pub fn cut(&mut self, step: Option<u32>, undone: Option<&[Vec<u8>]>, is_full: bool) {
        let is_idle = self.is_idle();
        let Some(tracker) = &mut self.tracker else { return };
        let running = self.open.iter().rfind(|open| open.is_shell && !open.has_lapsed);
        let files = self.open.iter().flat_map(|open| {
            open.files.iter().map(|path| (disk::bytes(path).to_vec(), Owner::Step(open.step)))
        });
        let cut = Cut {
            worktree: tracker.worktree(),
            step: step.or(running.map(|open| open.step)).unwrap_or(self.steps),
            idle_since: self.idle_since.filter(|_| is_idle),
            is_between_steps: self.open.iter().all(|open| open.has_lapsed),
            is_hooked: self.is_hooked,
            is_after_undo: undone.is_some(),
            claims: files
                .chain(undone.into_iter().flatten().map(|path| (path.clone(), Owner::Undo)))
                .collect(),
            is_full,
            lifts: self.lifts.clone(),
        };
        self.idle_since = self.idle_since.map(|_| cut.idle_since.unwrap_or_else(now));
        match tracker.cut(&cut) {
            Ok(seen) => {
                self.has_gaps |= seen.has_gaps;
                let broken = seen
                    .violations
                    .into_iter()
                    .filter(|it| !self.own_copies.iter().any(|own| it.path.starts_with(own)));
                self.broken.extend(broken.map(|it| (it.path.clone(), it.reason())));
            }
            Err(error) => self.fail(&error),
        }
    }

    /// A shell call changes nothing before its command starts, so what changed while it waited is not its doing.
    pub fn before_a_start(&mut self, is_command: bool) {
        let (pause, idle_since) = (now() - PAUSE, self.idle_since);
        let has_waited = |open: &mut Open| {
            open.is_shell && open.waits_since.max(idle_since).is_some_and(|time| time < pause)
        };
        let waiting: Vec<_> = self.open.extract_if(.., has_waited).collect();
        if idle_since.is_some() || !waiting.is_empty() {
            self.cut(waiting.first().filter(|_| self.open.is_empty()).map(|open| open.step - 1), None, false);
        }
        self.open.extend(waiting);
        self.open.sort_by_key(|open| open.step);
        self.open.iter_mut().for_each(|open| open.waits_since = open.waits_since.filter(|_| !is_command));
    }

    fn note_hook(&mut self) {
        if !std::mem::replace(&mut self.is_hooked, true) {
            self.append(&Entry::Hooked);
        }
    }

    /// Puts a call on record. `None` if there is no room for more.
    pub fn record(&mut self, tool: &str, command: &str, is_refused: bool) -> Option<Call> {
        self.steps = Some(self.steps + 1).filter(|steps| *steps <= MAX_STEPS)?;
        let command =
            secrets::shown_words(command.split(' ')).join(" ").chars().take(gate::MAX_SHOWN).collect();
        let tool = tool.chars().take(200).collect();
        let call = Call { step: self.steps, started: agent_shim_trail::now(), tool, command, is_refused };
        self.append(&Entry::Call(call.clone()));
        Some(call)
    }

    pub fn begin(&mut self, call: CallSummary, intents: &[Intent], is_refused: bool) -> Option<Call> {
        self.note_hook();
        self.cut(None, None, false);
        if self.conversation.as_ref() != Some(&call.conversation) {
            self.append(&Entry::Conversation(call.conversation.clone()));
            self.conversation = Some(call.conversation.clone());
        }
        let recorded = self.record(&call.tool, &call.command, is_refused);
        if is_refused {
            return recorded;
        }
        if call.is_for_a_server() && !std::mem::replace(&mut self.has_called_a_server, true) {
            self.idle_since = None;
        }
        let is_shell = intents.iter().any(|intent| matches!(intent, Intent::Run(_)));
        let files = intents
            .iter()
            .filter_map(|it| if let Intent::Write(path) = it { Some(path.clone()) } else { None });
        // A shell line's redirections are among its intents, but only a command can write those.
        let files = files.filter(|_| !is_shell).collect();
        self.open.drain(..self.open.len().saturating_sub(MAX_OPEN));
        self.open.push(Open {
            id: call.id,
            step: self.steps,
            files,
            is_shell,
            waits_since: Some(now()),
            has_lapsed: false,
        });
        recorded
    }

    /// Returns what the model is to be told.
    pub fn note(&mut self, moment: &Moment) -> Vec<String> {
        self.note_hook();
        match moment {
            Moment::Start => {}
            Moment::After(id) => {
                let ended = self.open.iter().position(|open| open.id == *id);
                // It has run after all, and its files may be links to others.
                ended.into_iter().for_each(|position| self.open[position].has_lapsed = false);
                let step = ended.map(|position| &self.open[position]).filter(|open| open.is_shell);
                self.cut(step.map(|open| open.step), None, false);
                ended.map(|position| self.open.remove(position));
            }
            _ if self.open.iter().all(|open| open.has_lapsed) => {}
            Moment::Prompt(_) | Moment::Stop => {
                // A command or an edit that the operator turned down has not run, and they may have done it by hand.
                let is_prompt = matches!(moment, Moment::Prompt(_));
                self.lapse(|open| is_prompt && (open.is_shell || !open.files.is_empty()));
                self.cut(None, None, false);
                self.lapse(|_| true);
            }
        }
        let lines = moment.has_a_say().then(|| self.take_broken().into_iter().chain(self.granted.drain(..)));
        lines.into_iter().flatten().collect()
    }

    fn lapse(&mut self, is_meant: impl Fn(&Open) -> bool) {
        self.open.iter_mut().for_each(|open| open.has_lapsed |= is_meant(open));
        self.open.retain(|open| !open.has_lapsed || !open.files.is_empty());
    }

    fn take_broken(&mut self) -> Option<String> {
        let broken = Some(std::mem::take(&mut self.broken)).filter(|broken| !broken.is_empty())?;
        let lines =
            broken.iter().take(MAX_TOLD).map(|(path, rule)| format!("\n- {}: {rule}", path.display()));
        Some(format!(
            "{} changed against the rules, which fails this session unless you put it right:{}",
            counted(broken.len(), "path"),
            lines.collect::<String>()
        ))
    }

    /// The last look. `has_commands` says whether any process of the session may still write.
    pub fn finish(&mut self, has_commands: impl FnOnce() -> bool) {
        self.is_over = true;
        if self.tracker.is_none() {
            return;
        }
        let idle_since = self.idle_since.filter(|_| self.is_hooked && self.is_idle());
        let over_since = idle_since.or_else(|| (!has_commands()).then(now));
        self.cut(None, None, false);
        if let Some(time) = over_since.filter(|_| self.tracker.take().is_some() && !self.has_gaps) {
            self.append(&Entry::Over(time));
        }
        self.tracker = None;
    }
}
