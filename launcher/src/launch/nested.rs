//! A shim started inside a session. It opens none: the parent's walls, watcher and sweep cover it.

use std::env;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};

use super::inside::{agent_command, exec, session};
use crate::agents::{Purpose, Setting};
use crate::dirs::Dirs;
use crate::folder::Folder;
use crate::gate::{self, Admission, Question};
use crate::plan::{self, Order};
use crate::{sys, terminal, wall};

const DEPTH_VARIABLE: &str = "AGENT_SHIM_DEPTH";
const DEEPEST: u32 = 16;

pub fn start(order: Order) -> ! {
    match command(&order) {
        Ok(command) => exec(command),
        Err(error) => {
            terminal::say(format_args!("{error:#}"));
            std::process::exit(1)
        }
    }
}

fn command(order: &Order) -> Result<Command> {
    let agent =
        order.agent.context("this is already inside a session, whose walls hold; run the command itself")?;
    let depth = env::var(DEPTH_VARIABLE).ok().and_then(|depth| depth.parse().ok()).unwrap_or(0u32);
    ensure!(
        depth < DEEPEST,
        "`{0}` keeps starting its own shim; name the real program in `agents.{0}.real`",
        agent.name()
    );
    let folder = Folder::of_this_session()?;
    let admission: Result<Admission, String> = gate::ask(&folder, &Question::MayStart(agent.name().into()))?;
    let Admission { policy, briefing, proxy, writable } = admission.map_err(|reason| anyhow!(reason))?;

    let (dirs, request) = (Dirs::find()?, agent.request(&order.call)?);
    let repo = plan::find_repo(&order.call, &request, &dirs)?;
    let setting = Setting { call: &order.call, request: &request, dirs: &dirs, repo: &repo, policy: &policy };
    if request.purpose == Purpose::Work && agent.needs(&setting)?.read_only.is_some() {
        let project: Vec<_> = [repo.worktree.clone()].into_iter().chain(repo.common_dir.clone()).collect();
        let elsewhere: Vec<_> =
            writable.iter().flat_map(|path| plan::around(path.as_ref(), &project)).collect();
        wall::confine_writes(sys::sandbox::landlock_abi()?, &elsewhere)?;
    }
    let program = setting.program_of(agent)?;
    let mut command = agent_command(agent, &program, &setting, &session(&folder, briefing, proxy))?;
    command.env(DEPTH_VARIABLE, (depth + 1).to_string());
    Ok(command)
}
