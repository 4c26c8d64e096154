//! Governing files that changed in an earlier session, which stop launches until they are put back or accepted.

use std::path::Path;

use anyhow::{Result, bail};

use crate::terminal::{self, detail, say};
use crate::trail::{Block, Event, Trail};

/// The changes that stop launches in this worktree. Those that were put back are forgotten.
pub fn standing(trail: &Trail, worktree: &Path) -> Result<Vec<Block>> {
    let is_back = |block: &Block| block.was.matches(&block.path);
    let (back, changed): (Vec<_>, Vec<_>) = trail.blocks_on(worktree)?.into_iter().partition(is_back);
    back.iter().try_for_each(|block| trail.lift_block(block))?;
    Ok(changed)
}

pub fn acknowledge(trail: &Trail, blocks: &[Block]) -> Result<()> {
    trail.write(|| {
        blocks.iter().try_for_each(|block| {
            trail.lift_block(block)?;
            trail.log(
                block.session.parse().ok(),
                &Event::Acknowledged { path: block.path.to_string_lossy().into() },
            )
        })
    })
}

pub fn refuse_while_any(trail: &Trail, state: &Path, worktree: &Path) -> Result<()> {
    let blocks = standing(trail, worktree)?;
    let Some(first) = blocks.first() else { return Ok(()) };
    say("files that govern agents or git changed in an earlier session:");
    for block in &blocks {
        detail(format_args!("{}: {} (session {})", block.path.display(), block.rule, block.session));
        if terminal::is_interactive() {
            crate::undo::change_of(state, &block.session, &block.path)
                .iter()
                .for_each(|line| detail(format_args!("  {line}")));
        }
    }
    if terminal::confirm("Accept these changes and start?") {
        return acknowledge(trail, &blocks);
    }
    bail!(
        "{} changed; review it with `agent-shim diff {}`, then put it back or run `agent-shim ack`",
        first.path.display(),
        first.session
    )
}
