//! `agent-shim ack`.

use agent_shim_fs::dirs::{self, Dirs};
use agent_shim_fs::git::history::History;
use agent_shim_fs::git::{Repo, config};
use agent_shim_session::proposals::{self, Proposal};
use agent_shim_session::{blocks, lost};
use agent_shim_sweep::repository::Rejected;
use agent_shim_sys::terminal;
use agent_shim_trail::{Event, Trail};
use anyhow::{Result, ensure};

use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// Drop the proposals, and accept nothing
    #[arg(long)]
    drop: bool,
    /// Accept or drop only this one, of any project; the dashboard shows its id
    #[arg(long, value_name = "ID")]
    only: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let dirs = Dirs::find()?;
    let (trail, repo) = (Trail::open(&dirs.state)?, Repo::discover(&dirs::current()?, &dirs.home));
    let (blocks, proposals, commits) = if let Some(id) = &args.only {
        let (mut blocks, mut proposals) = (blocks::all(&trail, &dirs)?, proposals::all(&dirs));
        blocks.retain(|it| blocks::id(it) == *id);
        proposals.retain(|it| it.id() == *id);
        ensure!(
            blocks.len() + proposals.len() > 0,
            "{id} no longer waits: it was accepted, dropped or replaced"
        );
        (blocks, proposals, 0)
    } else {
        lost::settle(&trail, &dirs, &repo.worktree)?;
        let blocks = blocks::standing(&trail, &dirs, &repo.worktree)?;
        (blocks, proposals::waiting(&dirs, &repo), if args.drop { 0 } else { accept_commits(&dirs, &repo)? })
    };
    if blocks.is_empty() && proposals.is_empty() && commits == 0 {
        return Ok(print("nothing waits here, and nothing stops launches here")?);
    }
    for proposal in &proposals {
        print(format_args!("{} (session {}):", proposal.path.display(), proposal.session))?;
        proposal.lines().iter().try_for_each(|line| print(format_args!("  {line}")))?;
    }
    let asks = !proposals.is_empty() && !args.drop && terminal::is_interactive();
    ensure!(!asks || terminal::confirm("Accept these changes?"), "nothing was accepted; `--drop` drops them");
    let failures = proposals.iter().filter_map(|proposal| settle(proposal, args.drop, &dirs, &trail).err());
    let failed = failures.inspect(|error| terminal::say(format_args!("{error:#}"))).count();
    if !args.drop {
        blocks::acknowledge(&trail, &dirs, &blocks)?;
    }
    for block in &blocks {
        let path = block.path.display();
        match args.drop {
            true => print(format_args!(
                "{path} has changed already; `agent-shim undo {}` puts it back",
                block.session
            )),
            false => print(format_args!("accepted {path}: {}", block.rule)),
        }?;
    }
    ensure!(failed == 0, "{} still waiting", terminal::counted(failed, "proposal"));
    Ok(())
}

/// Those of HEAD that a sweep has rejected. Returns how many.
fn accept_commits(dirs: &Dirs, repo: &Repo) -> Result<usize> {
    let Some((git_dir, common_dir)) = repo.git_dirs() else { return Ok(0) };
    let history = History::read(git_dir, common_dir, config::object_hash(config::read(common_dir).as_ref()));
    let accepted = Rejected::accept(&dirs.state, &history)?;
    accepted.iter().try_for_each(|id| print(format_args!("accepted commit {id}")))?;
    Ok(accepted.len())
}

fn settle(proposal: &Proposal, is_dropped: bool, dirs: &Dirs, trail: &Trail) -> Result<()> {
    let path = proposal.path.to_string_lossy().into_owned();
    let text = format!("{} {path}: {}", if is_dropped { "dropped" } else { "accepted" }, proposal.summary());
    let event = match is_dropped {
        true => proposal.remove(dirs).map(|()| Event::Notice { text: text.clone() })?,
        false => proposal.accept(dirs).map(|()| Event::Acknowledged { path })?,
    };
    trail.log(proposal.session.parse().ok(), &event)?;
    Ok(print(text)?)
}
