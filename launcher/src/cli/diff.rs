//! `agent-shim diff`.

use std::io;
use std::io::{IsTerminal, Write};

use agent_shim_fs::dirs::Dirs;
use agent_shim_policy::Author;
use agent_shim_sweep as sweep;
use agent_shim_sweep::record::{Item, Record};
use agent_shim_sweep::steps::Selection;
use agent_shim_sweep::undo::{Hunks, PatchUse};
use agent_shim_sys::terminal;
use agent_shim_sys::terminal::counted;
use agent_shim_trail::Trail;
use anyhow::Result;
use gix::bstr::ByteSlice;

#[derive(clap::Args)]
pub struct Args {
    /// A session's id, a unique prefix of it, or `last`
    session: String,
    /// Show only what this step changed
    #[arg(long, value_name = "N")]
    step: Option<u32>,
    /// List the changed paths, with the lines added and removed
    #[arg(long)]
    stat: bool,
    /// Show only the changes that broke a rule
    #[arg(long)]
    violations: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let dirs = Dirs::find()?;
    let trail = Trail::open(&dirs.state)?;
    let session = crate::sessions::or_newest(&trail, &dirs, &args.session)?;
    let (changes, _) =
        super::changes::open(&dirs, &trail, &session, args.step.map_or(Selection::All, Selection::Step))?;
    // A pager may hold this process for long.
    drop(trail);
    let on_terminal = io::stdout().is_terminal();
    let purpose = if on_terminal || args.stat { PatchUse::Reading } else { PatchUse::Applying };
    let mut patches = changes.patches(args.violations, purpose);
    let mut out = io::BufWriter::new(io::stdout().lock());
    let written = match (args.stat, on_terminal) {
        (true, _) => stat(&changes.record, patches, &mut out),
        (false, true) => patches.try_for_each(|(_, patch)| as_text(&patch.text, &mut out)),
        (false, false) => patches.try_for_each(|(_, patch)| out.write_all(&patch.text)),
    };
    written?;
    for (path, kind) in changes.record.besides.operators.iter().filter(|_| !args.violations) {
        let path = terminal::plain(sweep::shown(&changes.record.worktree, path).display());
        writeln!(out, "# {kind}: {path}{}", Author::Foreign)?;
    }
    Ok(out.flush()?)
}

/// Writes a patch so that nothing in it can act on the terminal.
fn as_text(patch: &[u8], out: &mut impl Write) -> io::Result<()> {
    for line in patch.lines_with_terminator() {
        let line = line.strip_suffix(b"\n").unwrap_or(line).to_str_lossy();
        writeln!(out, "{}", line.split('\t').map(terminal::plain).collect::<Vec<_>>().join("\t"))?;
    }
    Ok(())
}

fn stat<'r>(
    record: &Record,
    patches: impl Iterator<Item = (&'r Item, Hunks)>,
    out: &mut impl Write,
) -> io::Result<()> {
    let (mut paths, mut added, mut removed) = (0, 0, 0);
    for (item, patch) in patches {
        let path = terminal::plain(sweep::shown(&record.worktree, &item.path).display());
        let lines = if patch.added + patch.removed == 0 {
            String::new()
        } else {
            format!("+{} -{}", patch.added, patch.removed)
        };
        writeln!(
            out,
            "{:<15} {lines:>13}  {path}{}",
            item.kind,
            if item.violation { "  (violation)" } else { "" }
        )?;
        (paths, added, removed) = (paths + 1, added + patch.added, removed + patch.removed);
    }
    writeln!(out, "{} changed, {} added, {removed} removed", counted(paths, "path"), counted(added, "line"))
}
