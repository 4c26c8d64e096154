//! `doctor`: checking that the set-up and the walls hold on this host.

use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use agent_shim_agents::real::LAUNCHER;
use agent_shim_agents::{self, Agent, McpServer};
use agent_shim_fs::dirs::{Dirs, search_path};
use agent_shim_fs::files::is_program;
use agent_shim_fs::links::real;
use agent_shim_policy::{Grant, NetworkMode};
use agent_shim_session::plan::{Options, Plan};
use agent_shim_session::probe;
use agent_shim_sys::kernel::Kernel;
use anyhow::Result;
use gix::bstr::ByteSlice;

use super::advice::Advice;
use super::{advice, hook_check, is_ours, launcher, trials};

/// Programs that download a server before they run it.
const FETCHERS: &[&str] = &["npx", "bunx", "pnpx", "uvx", "pipx"];

#[derive(Default)]
struct Checklist {
    problems: usize,
}

impl Checklist {
    fn line(&self, label: &str, text: impl Display) {
        // A reader that has gone, such as `head`, changes no finding.
        let _ = crate::output::print(format_args!("{label:<12} {text}"));
    }

    fn problem(&mut self, text: impl Display) {
        self.problems += 1;
        self.line("PROBLEM", text);
    }
}

/// Prints a line for each finding.
pub fn doctor() -> Result<ExitCode> {
    let (dirs, kernel, mut report) = (Dirs::find()?, Kernel::detect()?, Checklist::default());
    report.line("ok", format_args!("Landlock ABI {}", kernel.landlock_abi));
    match advice::on_seals(&kernel, &dirs) {
        Some(Advice { problem, remedy }) => {
            report.line("note", problem);
            report.line("", remedy);
        }
        None => report.line("ok", "seals are on"),
    }
    check_launcher(&dirs, &mut report);
    check_policy_and_probe(&dirs, kernel, &mut report);
    check_exports(&dirs, &mut report);
    try_walls(&dirs, &mut report)?;
    let mut shimmed = super::shims::wanted(&[], &super::with_shims(&dirs))?;
    shimmed.retain(|agent| check_shim(agent.name(), &dirs, &mut report));
    shimmed.iter().for_each(|agent| agent_shim_session::search_path::complete(*agent, &dirs));
    for agent in shimmed {
        if let Err(error) = check_agent(agent, &dirs, kernel, &mut report) {
            report.problem(format_args!("{}: {error:#}", agent.name()));
        }
    }
    Ok(if report.problems == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The shims run their own copy, which a package's upgrade leaves behind.
fn check_launcher(dirs: &Dirs, report: &mut Checklist) {
    let ours = launcher(dirs);
    let saved = |path: &Path| fs::metadata(path).and_then(|found| found.modified()).ok();
    let others = search_path().into_iter().map(|dir| dir.join(LAUNCHER)).chain(env::current_exe());
    let mut newer = others.filter(|other| ours.exists() && saved(other) > saved(&ours));
    if let Some(other) = newer.find(|other| fs::read(other).ok() != fs::read(&ours).ok()) {
        report.line("note", format_args!("the shims run an older build; run `{} install`", other.display()));
    }
}

/// An updater that copies onto a shim overwrites the launcher, through the link.
fn is_launcher(path: &Path) -> bool {
    is_program(path)
        && fs::read(path).is_ok_and(|program| program.contains_str(agent_shim_session::session_dir::VARIABLE))
}

fn plan_here(agent: Option<Agent>, dirs: &Dirs, kernel: Kernel) -> Result<Plan> {
    Plan::make(Options::at(agent_shim_fs::dirs::current()?, agent), dirs.clone(), kernel)
}

fn check_policy_and_probe(dirs: &Dirs, kernel: Kernel, report: &mut Checklist) {
    let policy = match plan_here(None, dirs, kernel) {
        Ok(plan) => plan.policy,
        Err(error) => return report.problem(format_args!("{error:#}")),
    };
    policy.files.iter().for_each(|file| report.line("ok", format_args!("{} is valid", file.name)));
    let missing = format!("no probe runs, so an agent outside a shim goes unnoticed; {}", probe::REMEDY);
    match (probe::answers(&policy), policy.probe_required) {
        (true, _) => report.line("ok", "the probe answers"),
        (false, true) => report.problem(missing),
        (false, false) => report.line("note", missing),
    }
}

/// A trail that cannot be opened fails the trials.
fn check_exports(dirs: &Dirs, report: &mut Checklist) {
    let Ok(trail) = agent_shim_trail::Trail::open(&dirs.state) else { return };
    for health in crate::export::health::of_exports(&trail, dirs) {
        if health.is_behind { report.problem(health.text) } else { report.line("note", health.text) }
    }
}

fn try_walls(dirs: &Dirs, report: &mut Checklist) -> Result<()> {
    // An AppArmor profile goes by the program's path, so try the copy that the shims run.
    let program = Some(launcher(&super::with_shims(dirs)))
        .filter(|path| is_launcher(path))
        .map_or_else(env::current_exe, Ok)?;
    for (index, trial) in trials::TRIALS.iter().enumerate() {
        let action = trial.action;
        match trial.run(index, &program, dirs) {
            Err(error) => report.problem(format_args!("{action}: {error:#}")),
            Ok(cover) if cover < trial.least => {
                report.problem(format_args!(
                    "{action} is {}, and should be {}",
                    &cover.to_string(),
                    trial.least
                ));
            }
            Ok(cover) if cover == trials::Coverage::Enforced || trial.needs.is_empty() => {
                report.line(&cover.to_string(), action)
            }
            Ok(cover) => report.line(&cover.to_string(), format_args!("{action} (needs {})", trial.needs)),
        }
    }
    match trials::try_allowed(&program, dirs) {
        Err(error) => report.problem(format_args!("ordinary work: {error:#}")),
        Ok(failures) => {
            trials::ALLOWED.iter().zip(failures).for_each(|((action, _), failure)| match failure {
                Some(_) if trials::BY_GRANT.contains(action) && !trials::may_list_a_port(dirs) => report
                    .line("not tried", format_args!("{action} (this machine lets users list no local port)")),
                Some(error) => {
                    report.problem(format_args!("{action} fails ({error}); look for an outer sandbox"))
                }
                None => report.line("works", action),
            })
        }
    }
    Ok(())
}

fn check_shim(name: &str, dirs: &Dirs, report: &mut Checklist) -> bool {
    let shim = super::with_shims(dirs).bin.join(name);
    let is_own = shim.starts_with(&dirs.bin);
    if !is_ours(&shim) || !is_launcher(&shim) {
        let fault = match (is_ours(&shim), super::is_taken(&shim)) {
            (true, _) if !is_program(&shim) => "cannot run",
            (true, _) => "leads to another program; an updater may have written through it",
            (false, true) => "is no shim; an updater may have replaced it",
            (false, false) => "is missing",
        };
        let command = if is_own { "agent-shim install" } else { "sudo agent-shim install --system" };
        report.problem(format_args!("{} {fault}; run `{command}`", shim.display()));
        return false;
    }
    match advice::on_path(name, dirs) {
        Some(Advice { problem, .. }) if !is_own => {
            report.problem(format_args!("{problem}, except in login shells; run `agent-shim install`"))
        }
        Some(Advice { problem, remedy }) => report.problem(format_args!("{problem}; {remedy}")),
        None => report.line("ok", format_args!("`{name}` starts the shim")),
    }
    true
}

fn check_agent(agent: Agent, dirs: &Dirs, kernel: Kernel, report: &mut Checklist) -> Result<()> {
    let (name, plan) = (agent.name(), plan_here(Some(agent), dirs, kernel)?);
    match &plan.program {
        Ok(program) => report.line("ok", format_args!("the real {name} is {}", real(program).display())),
        // Few people use every agent.
        Err(error) if plan.policy.real.is_none() => {
            report.line("note", error);
            return Ok(());
        }
        Err(error) => anyhow::bail!("{error:#}"),
    }
    for server in agent.mcp_servers(&plan.invocation()) {
        for lack in lacks(&server, &plan) {
            report.line("note", format_args!("{name}'s MCP server `{}` {lack}", server.name));
        }
    }
    plan.hook_notices().iter().for_each(|notice| report.line("note", format_args!("{name}: {notice}")));
    if let Some(missing) = plan.unhooked() {
        report.line("note", missing);
    } else if hook_check::gate_is_active(agent, dirs)? {
        report.line("ok", format_args!("{name} calls the gate"));
    } else {
        report.problem(format_args!(
            "{name} does not call the gate, so only the exec check and the sweep hold; \
             look for managed settings that turn hooks off, or update agent-shim"
        ));
    }
    Ok(())
}

fn lacks(server: &McpServer, plan: &Plan) -> Vec<String> {
    let mut lacks = Vec::new();
    for name in &server.variables {
        if plan.removes(name, &env::var_os(name).unwrap_or_default()) {
            lacks.push(format!("lacks ${name}; run `{}`", Grant::Env { name: name.clone() }.command()));
        }
    }
    let path_of = |word: &str| agent_shim_fs::paths::typed(word, &plan.options.call.cwd, &plan.dirs.home);
    for path in server.command.iter().chain(&server.args).map(|word| real(&path_of(word))) {
        if plan.judge.hidden.covers(&path) {
            lacks.push(format!(
                "cannot read {}; run `{}`",
                path.display(),
                Grant::Read { path: path.clone() }.command()
            ));
        }
    }
    let Some(command) = &server.command else { return lacks };
    let is_found = match command.contains('/') {
        true => is_program(&path_of(command)),
        false => agent_shim_fs::dirs::programs_named(command).next().is_some(),
    };
    if !is_found && !command.contains("${") {
        lacks.push(format!("runs `{command}`, which is not installed"));
    } else if command == "docker" && plan.files.sockets.is_empty() {
        lacks.push(
            "needs Docker's socket, which is a way out of the wall; run the server without Docker".into(),
        );
    } else if FETCHERS.contains(&command.as_str())
        && plan.network == NetworkMode::Allowlist
        && plan.policy.allowed_hosts.is_empty()
    {
        lacks.push(format!(
            "is downloaded by `{command}`; run `agent-shim allow host` with your package registry"
        ));
    }
    lacks
}
