//! A shim started inside a session. It opens none: the parent's walls, watcher and sweep cover it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use agent_shim_agents::{Invocation, Purpose};
use agent_shim_fs::cover::around;
use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::paths::lies_in;
use agent_shim_policy::{AgentRule, Effect};
use agent_shim_sys as sys;
use agent_shim_sys::members::Role;
use agent_shim_sys::terminal;
use agent_shim_wall as wall;
use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::getpid;

use super::inside::{agent_command, session};
use crate::exec::exec;
use crate::gate::{NestedStart, Question};
use crate::plan::Options;
use crate::plan::own_rules::{binds_guests, confinement, removes_login};
use crate::session_dir::SessionDir;
use crate::{gate, plan};

const DEPTH_VARIABLE: &str = "AGENT_SHIM_DEPTH";
const MAX_DEPTH: u32 = 16;

pub fn start(options: Options) -> ! {
    match command(&options) {
        Ok(command) => exec(command),
        Err(error) => {
            terminal::say(format_args!("{error:#}"));
            std::process::exit(1)
        }
    }
}

fn asks_for_help(options: &Options) -> bool {
    options
        .call
        .args
        .iter()
        .any(|arg| ["-h", "--help", "-v", "-V", "--version"].iter().any(|flag| arg == flag))
}

fn command(options: &Options) -> Result<Command> {
    let agent = options
        .agent
        .context("this is already inside a session, whose walls hold; run the command itself")?;
    let depth = env::var(DEPTH_VARIABLE).ok().and_then(|depth| depth.parse().ok()).unwrap_or(0u32);
    ensure!(
        depth < MAX_DEPTH,
        "`{0}` keeps starting its own shim; name the real program in `agents.{0}.real`",
        agent.name()
    );
    let dir = SessionDir::of_this_session()?;
    let admission: Result<NestedStart, String> = gate::ask(&dir, &Question::MayStart(agent.name().into()))?;
    let NestedStart { policy, adopted, briefing, proxy, writable, is_guest } =
        admission.map_err(|reason| anyhow!(reason))?;

    let (dirs, request) = (Dirs::find()?, agent.request(&options.call)?);
    let host = agent.name();
    ensure!(
        is_guest
            || request.purpose != Purpose::Work
            || Role::of(getpid())? != Role::Command
            || asks_for_help(options),
        "{host}'s commands cannot read its login, so they cannot start it; `agents.{host}.may_start: [{host}]` in the policy opens the login to them"
    );
    let repo = plan::find_repo(&options.call, &request, &dirs)?;
    let invocation =
        Invocation { call: &options.call, request: &request, dirs: &dirs, repo: &repo, policy: &policy };
    if request.purpose == Purpose::Work {
        let rules = agent.rules(&invocation)?;
        let needs = agent.needs(&invocation)?;
        let is_new = |rule: &&AgentRule| {
            binds_guests(rule)
                && !matches!(rule.effect, Effect::Reveal(_) | Effect::Unprotect(_))
                && !removes_login(rule, &needs)
                && !adopted.contains(&rule.origin)
        };
        if let Some(AgentRule { origin, .. }) = rules.iter().find(is_new) {
            bail!(
                "{origin} cannot be added to a session that has started; start {} outside it",
                agent.name()
            );
        }
        let project: Vec<_> = [repo.worktree.clone()].into_iter().chain(repo.common_dir.clone()).collect();
        let kept = match needs.read_only {
            Some(_) => Some(Vec::new()),
            None => confinement(&rules).map(|(dirs, _)| [dirs, project[1..].to_vec()].concat()),
        };
        if let Some(kept) = kept {
            let elsewhere = writable.iter().map(Path::new).filter(|path| !lies_in(path, &project));
            let elsewhere = elsewhere.filter(|path| !needs.closes_tmp || *path != Path::new(plan::tmp::TMP));
            let elsewhere = elsewhere.flat_map(|path| around(path, project.iter().map(PathBuf::as_path)));
            wall::confine_writes(sys::sandbox::landlock_abi()?, &elsewhere.chain(kept).collect::<Vec<_>>())?;
        }
    }
    let program = invocation.program_of(&*agent)?;
    let mut command = agent_command(agent, &program, &invocation, &session(agent, &dir, briefing, proxy))?;
    command.env(DEPTH_VARIABLE, (depth + 1).to_string());
    Ok(command)
}
