//! `agent-shim undo`.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::disk;
use agent_shim_session::live::Rewind;
use agent_shim_session::{news, proposals};
use agent_shim_sweep as sweep;
use agent_shim_sweep::record::{Discarded, Item, Record};
use agent_shim_sweep::repository::{self, Move, Part};
use agent_shim_sweep::steps::{Selection, Timeline};
use agent_shim_sweep::store::Store;
use agent_shim_sweep::undo::{
    Changes, Direction, Left, ModeJournal, Options, Repair, UndoPlan, apply, rewinds,
};
use agent_shim_sys::lock::ByteLocks;
use agent_shim_sys::terminal;
use agent_shim_sys::terminal::counted;
use agent_shim_trail::{Event, Session, Trail};
use anyhow::{Result, ensure};

use super::undo_git::GitUndo;
use crate::output::{OUTDATED, digest};

/// The exit code when some path could not be put back.
const PARTLY: u8 = 2;
const MAX_TOLD: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// A session's id, a unique prefix of it, or `last`
    session: String,
    /// Take back only this step
    #[arg(long, value_name = "N", conflicts_with = "from")]
    step: Option<u32>,
    /// Take back this step and all later ones
    #[arg(long, value_name = "N")]
    from: Option<u32>,
    /// Take back only the changes that broke a rule
    #[arg(long)]
    violations: bool,
    /// Show the plan and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Undo an undo: put the session's changes back
    #[arg(long)]
    redo: bool,
    /// Do not ask first, and also restore edits that are probably your own
    #[arg(long, short)]
    yes: bool,
    /// For the dashboard: change nothing unless the dry run's output has this digest
    #[arg(long, hide = true, conflicts_with = "redo")]
    plan: Option<String>,
}

impl Args {
    fn selection(&self) -> Selection {
        self.step.map(Selection::Step).or(self.from.map(Selection::From)).unwrap_or(Selection::All)
    }

    /// The flags that choose the same steps, and those steps in words.
    fn chosen(&self) -> (String, String) {
        match self.selection() {
            Selection::All => (String::new(), "this session's changes".into()),
            Selection::Step(step) => (format!(" --step {step}"), format!("your tool call number {step}")),
            Selection::From(step) => {
                (format!(" --from {step}"), format!("your tool calls from number {step} on"))
            }
        }
    }
}

/// One run of the command.
struct Undo<'u> {
    args: &'u Args,
    state: &'u Path,
    store: Store,
    session: &'u Session,
    is_running: bool,
    journal: Option<ModeJournal>,
    /// For each thing that it has changed, whether that broke a rule.
    done: Vec<bool>,
    /// Whether it found anything to do, or to leave.
    has_work: bool,
    /// What a dry run has listed so far. A later rewind finds those as they still are, not as they would be.
    foreseen: HashSet<Vec<u8>>,
}

#[derive(Debug)]
struct Outdated;

impl std::fmt::Display for Outdated {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("the plan has changed, so nothing was undone; look at it again with `--dry-run`")
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let dirs = Dirs::find()?;
    let trail = Trail::open(&dirs.state)?;
    let session = crate::sessions::of_this_worktree(&trail, &dirs, &args.session)?;
    let (id, selection) = (&session.id, args.selection());
    let _turn = wait_for_turn(&dirs.state, &session)?;
    let (mut changes, is_running) = super::changes::open(&dirs, &trail, &session, selection)?;
    if !args.redo {
        changes.bring_up_to_date(selection)?;
        warn(&trail, &session, &changes.record)?;
    }
    let Changes { store, record, .. } = changes;
    let journal = (!args.dry_run).then(|| ModeJournal::begin(&store, id)).transpose()?;
    let (state, session) = (&dirs.state, &session);
    let mut undo = Undo {
        args,
        state,
        store,
        session,
        is_running,
        journal,
        done: Vec::new(),
        has_work: false,
        foreseen: HashSet::new(),
    };
    let has_discarded = !args.violations && record.besides.discarded.iter().any(|it| it.is_operators);
    let mut is_whole = record.incomplete.is_empty() && !has_discarded;
    if args.redo {
        let names = rewinds::to_redo(&undo.store, id, selection)?;
        ensure!(
            !names.is_empty(),
            "session {id} has not been undone{}, so there is nothing to redo",
            args.chosen().0.replacen(' ', " with ", 1)
        );
        for name in names {
            let is_redone = undo.carry_out(Record::load(&undo.store, &name)?, &name)?;
            if is_redone && !args.violations && !args.dry_run {
                rewinds::release(&undo.store, &name)?;
            }
            is_whole &= is_redone;
        }
    } else {
        match undo.carry_out(record, &rewinds::next_name(&undo.store, id, selection)?) {
            Err(error) if error.is::<Outdated>() => {
                terminal::say(error);
                return Ok(OUTDATED.into());
            }
            result => is_whole &= result?,
        }
    }

    if !undo.done.is_empty() {
        let text =
            format!("{} {}", if args.redo { "redid" } else { "undid" }, counted(undo.done.len(), "change"));
        let back = match (args.redo, args.violations || undo.done.iter().all(|broke| *broke)) {
            (false, _) => " --redo",
            (true, true) => " --violations",
            (true, false) => "",
        };
        let what = match rewinds::to_redo(&undo.store, id, selection)?.len() {
            standing @ 2.. if !args.redo => format!("that and {}", counted(standing - 1, "earlier undo")),
            _ => "that".into(),
        };
        terminal::say(format_args!(
            "{text}; to take {what} back: agent-shim undo {id}{}{back}",
            args.chosen().0
        ));
        trail.log(Some(id.parse()?), &Event::Notice { text })?;
        if undo.done.contains(&true) && (args.redo || is_whole && selection == Selection::All) {
            let event = if args.redo { Event::ViolationsRedone } else { Event::ViolationsUndone };
            trail.log(Some(id.parse()?), &event)?;
        }
    } else if !undo.has_work {
        terminal::say(format_args!("nothing to {}", if args.redo { "redo" } else { "undo" }));
    }
    if !args.redo && selection == Selection::All {
        for proposal in proposals::all(&dirs).iter().filter(|it| it.session == *id) {
            terminal::say(format_args!(
                "its proposal for {} still waits; to drop it: agent-shim ack --drop --only {}",
                proposal.path.display(),
                proposal.id()
            ));
        }
    }
    Ok(if is_whole { ExitCode::SUCCESS } else { PARTLY.into() })
}

impl Undo<'_> {
    /// Takes `record` back, or with `--redo` forward, as the rewind `name`. Returns whether nothing was left.
    fn carry_out(&mut self, mut record: Record, name: &str) -> Result<bool> {
        let args = self.args;
        let direction = if args.redo { Direction::Redo } else { Direction::Undo };
        let options = Options {
            direction,
            only_violations: args.violations,
            is_forced: args.yes || args.redo,
            trusts_seals: self.session.holds.has_seals() && record.foreign.is_none(),
        };
        let mut plan = UndoPlan::make(&self.store, self.journal.as_ref(), &record, options);
        record.besides.moves.retain(|it| args.redo || it.violation == args.violations);
        let only_violations = args.violations || record.besides.moves.iter().any(|it| it.violation);
        let chosen =
            repository::Selection { only_violations, is_redo: args.redo, is_forced: args.yes || args.redo };
        let mut git = GitUndo::plan(&mut self.store, &self.session.id, record.besides.moves.clone(), chosen)?;
        let has_work = !plan.operations.is_empty() || git.done().next().is_some();
        self.has_work |= has_work || !plan.left.is_empty() || !git.is_empty();
        let asks = !args.yes && has_work && terminal::is_interactive();
        let is_as_shown = |shown: &String| *shown == digest(listing(&record, &plan, &git).as_bytes());
        ensure!(args.plan.as_ref().is_none_or(is_as_shown), Outdated);
        if args.dry_run || asks {
            list(&record, &plan, &git);
        }
        if args.dry_run && args.redo {
            git.foresee(&record.worktree, &mut self.foreseen);
            plan.left.retain(|(item, _)| !self.foreseen.contains(&record.items[*item].path));
            self.foreseen.extend(plan.operations.iter().map(|it| record.items[it.item].path.clone()));
        }
        let is_whole = self.tell_what_is_left(&record, &plan);
        let Some(journal) = self.journal.as_ref().filter(|_| has_work) else {
            git.tell_what_is_left(&record.worktree);
            return Ok(is_whole && git.is_whole());
        };
        let question = "what you edited while a step ran counts as the session's. Go on?";
        ensure!(!asks || terminal::confirm(question), "nothing was changed");

        if args.redo {
            plan.left.clear();
        } else {
            plan.narrow(&mut record);
        }
        let paths = plan.operations.iter().map(|operation| record.items[operation.item].path.clone());
        let id = self.session.id.parse()?;
        let rewind = self.is_running.then(|| Rewind::begin(self.state, id, paths.collect())).transpose()?;
        let mut plan = apply(&self.store, journal, name, &mut record, direction, plan)?;
        git.apply(&mut self.store)?;
        if git.done().any(|it| it.part == Part::Folder && it.before.is_none()) {
            sweep::undo::remove_hollow(&record, direction, &mut plan);
        }
        let done = plan.outcome(&record, direction);
        self.done.extend(done.iter().map(|item| item.violation).chain(git.done().map(|it| it.violation)));
        // A failure here costs only what the model and a later undo know of this one.
        if let Ok(Timeline { conversation: Some(id), .. }) = Timeline::of(self.state, &self.session.id) {
            let _ = news::leave(self.state, &id, &self.news(&record, &done, &git));
        }
        if let Some(rewind) = rewind {
            let _ = rewind.end();
        } else {
            let moves = git.done().filter(|it| it.part != Part::History).cloned().map(Move::reversed);
            let _ = rewinds::note(&self.store, &self.session.id, done, moves.collect());
        }
        if !asks {
            list(&record, &plan, &git);
        }
        git.tell_what_is_left(&record.worktree);
        Ok(self.tell_what_is_left(&record, &plan) && git.is_whole() && is_whole)
    }

    /// Returns whether that is nothing, or only folders with other files in them.
    fn tell_what_is_left(&self, record: &Record, plan: &UndoPlan) -> bool {
        let direction = if self.args.redo { Direction::Redo } else { Direction::Undo };
        let mut is_whole = true;
        for (item, reason) in &plan.left {
            let item = &record.items[*item];
            let is_harmless = *reason == Left::NotEmpty && direction.ends(item).1.is_none();
            if !is_harmless
                || item.violation
                || !(self.args.violations || item.place.is_scratch() || item.incidental)
            {
                terminal::say(format_args!(
                    "left {}: {reason}",
                    sweep::shown(&record.worktree, &item.path).display()
                ));
            }
            is_whole &= is_harmless;
        }
        is_whole
    }

    /// What the model is told.
    fn news(&self, record: &Record, done: &[Item], git: &GitUndo) -> String {
        let name =
            |item: &Item| format!("{} ({})", sweep::shown(&record.worktree, &item.path).display(), item.kind);
        let mut all = git.names(&record.worktree).chain(done.iter().filter(|item| !item.implied).map(name));
        let mut names: Vec<_> = all.by_ref().take(MAX_TOLD).collect();
        names.extend(Some(all.count()).filter(|more| *more > 0).map(|more| format!("and {more} more")));
        format!(
            "The operator has {} {}. That changed {}. Read these again before you rely on them, and do not redo the work unasked.",
            if self.args.redo { "put back" } else { "taken back" },
            self.args.chosen().1,
            names.join(", ")
        )
    }
}

/// Two undos in one worktree would take each other's half-made files for their own.
fn wait_for_turn(state: &Path, session: &Session) -> Result<ByteLocks> {
    let turns = ByteLocks::open(&state.join("undo.lock"))?;
    let byte =
        u32::from_le_bytes(blake3::hash(session.worktree.as_bytes()).as_bytes().as_chunks().0[0]).into();
    if !turns.try_take(byte)? {
        terminal::say("waiting for another undo in this worktree");
        turns.take(byte)?;
    }
    Ok(turns)
}

fn warn(trail: &Trail, session: &Session, record: &Record) -> Result<()> {
    if record.deleted_scratch > 0 {
        let files = counted(record.deleted_scratch, "ignored file");
        terminal::say(format_args!("the run deleted or moved {files}; undo does not restore those"));
    }
    for dir in BTreeSet::from_iter(&record.besides.remakeable) {
        let loss = if disk::as_path(&disk::moved(dir)).exists() { "lost files" } else { "was deleted" };
        let dir = sweep::shown(&record.worktree, dir).display();
        terminal::say(format_args!("{dir} {loss}, and was not kept since a tool can make it again"));
    }
    for Discarded { path, step, is_operators } in record.besides.discarded.iter().take(MAX_TOLD) {
        terminal::say(format_args!(
            "step {step} replaced an edit to {} that {} yours; to have it back, run this instead: agent-shim undo {} --from {step}",
            sweep::shown(&record.worktree, path).display(),
            if *is_operators { "was" } else { "may have been" },
            session.id
        ));
    }
    if !record.besides.operators.is_empty() {
        let paths = counted(record.besides.operators.len(), "path");
        terminal::say(format_args!(
            "leaving {paths} that the session did not change; `agent-shim diff {}` lists them",
            session.id
        ));
    }
    for other in
        trail.overlapping(&Session { ended: record.swept_late.or(session.ended), ..session.clone() })?
    {
        terminal::say(format_args!(
            "session {} ({}) ran here at the same time; some changes may be its own",
            other.id, other.agent
        ));
    }
    Ok(())
}

fn list(record: &Record, plan: &UndoPlan, git: &GitUndo) {
    // A closed pipe must not stop an undo.
    let _ = io::stdout().write_all(listing(record, plan, git).as_bytes());
}

fn listing(record: &Record, plan: &UndoPlan, git: &GitUndo) -> String {
    let files = plan.operations.iter().map(|operation| {
        let verb = match operation.action {
            Repair::Remove => "remove",
            Repair::Restore => "restore",
            Repair::SetMode => "chmod",
        };
        (verb, sweep::shown(&record.worktree, &record.items[operation.item].path).display().to_string())
    });
    let all = files.chain(git.operations(&record.worktree));
    all.map(|(verb, what)| format!("{verb:<8}{}\n", terminal::plain(what))).collect()
}
