//! `agent-shim undo`.

use std::io;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use agent_shim_fs::dirs::Dirs;
use agent_shim_sweep as sweep;
use agent_shim_sweep::record::Record;
use agent_shim_sweep::repository::Selection;
use agent_shim_sweep::store::Area;
use agent_shim_sweep::undo::{Changes, Direction, Left, ModeJournal, Repair, UndoPlan, apply};
use agent_shim_sys::lock::ByteLocks;
use agent_shim_sys::terminal;
use agent_shim_sys::terminal::counted;
use agent_shim_trail::{Event, Session, Trail};
use anyhow::{Result, ensure};

use super::undo_git::GitUndo;

/// The exit code when some path could not be put back.
const PARTLY: u8 = 2;

#[derive(clap::Args)]
pub struct Args {
    /// A session's id, a unique prefix of it, or `last`
    session: String,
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
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let dirs = Dirs::find()?;
    let trail = Trail::open(&dirs.state)?;
    let session = crate::sessions::of_this_worktree(&trail, &dirs, &args.session)?;
    let id = &session.id;
    let _turn = wait_for_turn(&dirs.state, &session)?;
    let Changes { mut store, mut record, .. } = super::changes::of_ended(&dirs, &trail, &session)?;
    ensure!(
        !args.redo || store.path(Area::Undone, id).exists(),
        "session {id} has not been undone, so there is nothing to redo"
    );
    let journal = (!args.dry_run).then(|| ModeJournal::begin(&store, id)).transpose()?;
    let direction = if args.redo { Direction::Redo } else { Direction::Undo };
    let skip_sealed = session.holds.has_seals() && record.foreign.is_none() && !args.yes && !args.redo;
    let mut plan = UndoPlan::make(&store, journal.as_ref(), &record, direction, args.violations, skip_sealed);
    let mut git =
        GitUndo::plan(&mut store, id, Selection { only_violations: args.violations, is_redo: args.redo })?;
    warn(&trail, &session, &record)?;

    // The probe sees only the session, so a file that both changed is put down to the session.
    let has_work = plan.operations.len() + git.count() > 0;
    let asks = !args.yes && has_work && terminal::is_interactive();
    if args.dry_run || asks {
        list(&record, &plan);
        git.list(&record.worktree);
    }
    if let Some(journal) = journal.as_ref().filter(|_| has_work) {
        let question = "edits of yours during the session may be among these. Go on?";
        ensure!(!asks || terminal::confirm(question), "nothing was changed");
        plan = apply(&store, journal, id, &mut record, direction, plan)?;
        git.apply(&mut store)?;
        if !asks {
            list(&record, &plan);
            git.list(&record.worktree);
        }
        let text = format!(
            "{} {}",
            if args.redo { "redid" } else { "undid" },
            counted(plan.operations.len() + git.count(), "change")
        );
        let only_violations = args.violations
            || git.count() == 0
                && plan.operations.iter().all(|operation| record.items[operation.item].violation);
        let back = match (args.redo, only_violations) {
            (false, _) => " --redo",
            (true, true) => " --violations",
            (true, false) => "",
        };
        terminal::say(format_args!("{text}; to take that back: agent-shim undo {id}{back}"));
        trail.log(Some(id.parse()?), &Event::Notice { text })?;
    } else if !has_work && plan.left.is_empty() && git.is_whole() {
        terminal::say(format_args!("nothing to {}", if args.redo { "redo" } else { "undo" }));
    }

    for (item, reason) in &plan.left {
        let item = &record.items[*item];
        if *reason != Left::NotEmpty || item.violation || !(args.violations || item.incidental) {
            terminal::say(format_args!(
                "left {}: {reason}",
                sweep::shown(&record.worktree, &item.path).display()
            ));
        }
    }
    git.tell_what_is_left(&record.worktree);
    let whole = git.is_whole()
        && record.incomplete.is_empty()
        && plan.left.iter().all(|(_, reason)| *reason == Left::NotEmpty);
    Ok(if whole { ExitCode::SUCCESS } else { PARTLY.into() })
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

fn list(record: &Record, plan: &UndoPlan) {
    let mut out = io::BufWriter::new(io::stdout().lock());
    for operation in &plan.operations {
        let verb = match operation.action {
            Repair::Remove => "remove",
            Repair::Restore => "restore",
            Repair::SetMode => "chmod",
        };
        let path = sweep::shown(&record.worktree, &record.items[operation.item].path);
        // A closed pipe must not stop an undo.
        let _ = writeln!(out, "{verb:<8}{}", terminal::plain(path.display()));
    }
}
