//! `agent-shim explain`.

use std::path::PathBuf;
use std::process::ExitCode;

use agent_shim_agents::Agent;
use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::{dirs, links, paths};
use agent_shim_policy::{Destination, Grant, Limit, Reason, Rule, Rules};
use agent_shim_session::gate::{Intent, bounded, git, shell};
use agent_shim_session::plan;
use agent_shim_session::plan::{Options, Plan, RUN};
use agent_shim_sweep::Snapshot;
use agent_shim_sys::kernel::Kernel;
use agent_shim_sys::terminal::say;
use anyhow::{Context, Result, ensure};

use super::listings::section;
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// Answer for this agent alone, or for `run`. With no question, list all its rules
    #[arg(long, global = true, value_name = "NAME")]
    agent: Option<String>,
    /// Use this file in place of the operator's policy
    #[arg(long, global = true, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Use this scope manifest
    #[arg(long, global = true, value_name = "FILE")]
    scope: Option<PathBuf>,
    #[command(subcommand)]
    question: Option<Question>,
}

#[derive(clap::Subcommand)]
enum Question {
    /// May a session change this path?
    Write { path: PathBuf },
    /// May a session read this path?
    Read { path: PathBuf },
    /// May a session reach this host? Write NAME or NAME:PORT; the port is 443 unless given
    Host { name: String },
    /// Does this variable reach the agent and its commands?
    Env { name: String },
    /// May a session run this shell line?
    Command {
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        line: Vec<String>,
    },
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (cwd, dirs, kernel) = (dirs::current()?, Dirs::find()?, Kernel::detect()?);
    let is_described = |name: &String| match &args.policy {
        Some(_) => true,
        None => plan::policy_anywhere(&dirs, RUN).map_or(true, |policy| policy.described.contains(name)),
    };
    let named = |name: &String| {
        let unknown =
            || format!("there is no agent `{name}`; name one of: {}", plan::agent_names().join(", "));
        let agent = || Some(Agent::any(name)).filter(|it| it.is_known() || is_described(name));
        (name != RUN).then(|| agent().with_context(unknown)).transpose().map(|agent| vec![agent])
    };
    let agents = args
        .agent
        .as_ref()
        .map_or_else(|| Ok(Agent::shimmed(&dirs).into_iter().map(Some).collect()), named)?;
    let (mut plans, mut refusals) = (Vec::new(), Vec::new());
    for agent in agents {
        let (policy_file, scope_file) = (args.policy.clone(), args.scope.clone());
        let options = Options { policy_file, scope_file, ..Options::at(cwd.clone(), agent) };
        let name = options.agent_name();
        match Plan::make(options, dirs.clone(), kernel) {
            Ok(plan) => plans.push(plan),
            Err(error) => refusals.push((name, error)),
        }
    }
    if plans.is_empty() {
        return Err(refusals.remove(0).1);
    }
    refusals.iter().for_each(|(name, error)| say(format_args!("{name} would not start: {error:#}")));
    let Some(question) = &args.question else {
        let shown = if args.agent.is_some() { show(&plans[0]) } else { super::overview::show(&plans) };
        return shown.map(|()| ExitCode::SUCCESS);
    };
    let decisions: Vec<_> = plans.iter().map(|plan| decide(plan, question)).collect::<Result<_>>()?;
    let agree = decisions.iter().all(|decision| *decision == decisions[0]);
    for (plan, decision) in plans.iter().zip(&decisions).take(if agree { 1 } else { usize::MAX }) {
        let whose = if agree { String::new() } else { format!(" for {}", plan.options.agent_name()) };
        // A closed pipe must not turn a denial into exit 0.
        let _ = match decision {
            Ok(reason) => print(format_args!("allowed{whose}: {reason}")),
            Err(reason) => print(format_args!("denied{whose}: {reason}")),
        };
    }
    if decisions.iter().all(Result::is_ok) {
        return Ok(ExitCode::SUCCESS);
    }
    let once = Vec::from_iter(crate::allow::granted_once(&dirs, &plans[0].repo.worktree).unwrap_or_default());
    if !once.is_empty() {
        say(format_args!("that is for a new session; those that run here also have: {}", once.join(", ")));
    }
    Ok(ExitCode::from(2))
}

fn decide(plan: &Plan, question: &Question) -> Result<Decision> {
    let place = |path: &PathBuf| links::real(&paths::typed(path, &plan.options.call.cwd, &plan.dirs.home));
    let snapshot = || Snapshot::unsaved(&plan.extent(""));
    let text = |rule: Reason| rule.to_string();
    let for_commands = |path: &PathBuf, to_write, decision: Decision| {
        let but =
            "; but for the agent's own process and tools alone, since the second wall closes it to commands";
        decision.map(|why| why + if plan.is_closed_to_commands(path, to_write) { but } else { "" })
    };
    Ok(match question {
        Question::Write { path } => {
            let path = place(path);
            match plan.outside_workspace(&path) {
                Some(reason) => Err(reason),
                None => {
                    for_commands(&path, true, snapshot()?.rule(&path).write().map(Into::into).map_err(text))
                }
            }
        }
        Question::Read { path } => {
            let path = place(path);
            let copy =
                if plan.shows_copy(&path) { "; the session gets a copy without its logins" } else { "" };
            let decision = snapshot()?.rule(&path).read().map(|()| "no rule hides it".into());
            for_commands(&path, false, decision.map_err(|rule| text(rule) + copy))
        }
        Question::Host { name } => {
            let unclear = || format!("`{name}` is no host; write it like example.com or localhost:5432");
            may_reach(plan, &Destination::parse(name, 443).with_context(unclear)?)
        }
        Question::Env { name } => {
            // What was typed may hold the value.
            let is_name = !name.is_empty() && !name.contains(['$', '=', ' ']);
            ensure!(is_name, "that is no variable's name; write it like NPM_TOKEN, with no `$` and no value");
            may_inherit(plan, name)
        }
        Question::Command { line } => may_run(plan, &line.join(" ")),
    })
}

/// The reason, whether the answer is yes or no.
type Decision = Result<String, String>;

fn may_reach(plan: &Plan, destination: &Destination) -> Decision {
    if !plan.has_network_wall() {
        return Ok("network.mode is open".into());
    }
    agent_shim_net::may_reach(&plan.host_rules(), &plan.remedies(), destination).map_err(|it| it.to_string())
}

fn may_inherit(plan: &Plan, name: &str) -> Decision {
    if let Some(token) = plan.policy.placeholders().find(|it| it.name == name) {
        return Err(format!("the session gets a placeholder, which works as {token}"));
    }
    let is_removed = plan.removes(name, &std::env::var_os(name).unwrap_or_default());
    if let Some(rule) = plan.policy.removed_variable(name).filter(|_| is_removed) {
        let allow = Grant::Env { name: name.into() }.command();
        let remedy =
            if plan.policy.is_adopted(rule) { String::new() } else { format!("; `{allow}` would keep it") };
        return Err(format!("neither the agent nor its commands get it: {rule}{remedy}"));
    }
    let remedy = format!("`{}` would pass it on", Grant::Env { name: name.into() }.command());
    if plan.masked(name, &std::env::var_os(name).unwrap_or_default()).is_some() {
        return Err(format!("its value holds a secret, for which the session gets a placeholder; {remedy}"));
    }
    if plan.second_wall.iter().any(|wall| wall.withheld.iter().any(|it| it == name)) {
        return Err(format!("the agent gets it, and the second wall keeps it from its commands; {remedy}"));
    }
    match plan.options.agent.and_then(|agent| agent.withholds(&plan.invocation(), name)) {
        Some(rule) => Err(format!("the agent gets it, and keeps it from its commands: {rule}")),
        None => Ok("the agent and its commands get it".into()),
    }
}

fn may_run(plan: &Plan, line: &str) -> Decision {
    let (line, cwd) = (line.to_owned(), plan.options.call.cwd.clone());
    for intent in bounded::run(move || shell::intents(&line, &cwd)).map_err(|error| error.to_string())? {
        let Intent::Run(pipeline) = intent else { continue };
        if let Some((part, rule)) = plan.policy.denied_part(&pipeline) {
            return Err(format!("{rule}{}", if part.len() == 1 { "" } else { PIPELINE }));
        }
        for command in &pipeline {
            let dir = git::changed_repository(command, &plan.options.call.cwd, &plan.dirs.home);
            if let Some((_, reason)) = dir.and_then(|dir| git::refusal(plan, command, &dir)) {
                return Err(reason);
            }
        }
    }
    Ok("no entry of denied_commands matches what the text shows".into())
}

const PIPELINE: &str = "; only the hook sees a pipeline, so a script can still run it";

fn show(plan: &Plan) -> Result<()> {
    let Plan { policy, judge, .. } = plan;
    let run = plan.run.name();
    print(format_args!("agent: {} ({run})", plan.options.agent_name()))?;
    let access = judge.read_only.as_ref().map(|why| format!(" (read-only: {why})")).unwrap_or_default();
    print(format_args!("worktree: {}{access}", plan.repo.worktree.display()))?;
    let seals = if plan.kernel.has_seals() { "on" } else { "off" };
    print(format_args!("host: Landlock ABI {}, seals {seals}", plan.kernel.landlock_abi))?;
    section(
        "scope",
        judge.scopes.iter().flat_map(|scope| scope.task.clone().into_iter().chain(entries(&scope.write))),
    )?;
    section("taken over from the agent's settings", plan.own_rules())?;
    section("writable", judge.granted.iter().map(|(path, why)| format!("{}: {why}", path.display())))?;
    for (title, rules) in [
        ("secret", &policy.secret),
        ("protected", &policy.protected),
        ("scratch", &policy.scratch),
        ("sockets", &policy.sockets),
    ] {
        section(title, entries(rules))?;
    }
    section("also protected", judge.frozen.starts().map(|path| path.display().to_string()))?;
    let command = |rule: &Rule<agent_shim_policy::CommandPattern>| {
        format!("{}{}", rule.origin, if rule.pattern.is_pipeline() { PIPELINE } else { "" })
    };
    section("denied commands", policy.denied_commands.iter().map(command))?;
    if plan.has_network_wall() {
        print("network: allowlist")?;
        section("allowed hosts", plan.host_rules().entries().iter().map(|rule| rule.origin.to_string()))?;
    } else {
        print("network: open")?;
    }
    section("tokens", policy.placeholders().map(ToString::to_string))?;
    section("limits", Limit::ALL.iter().filter_map(|limit| plan.limits().describe(*limit)))?;
    section("removed variables", entries(&policy.removed_variables))?;
    section(
        "on this host",
        plan.holds(true, agent_shim_session::probe::answers(&plan.policy))
            .0
            .into_iter()
            .map(|(rule, holds)| format!("{rule}: {holds}")),
    )?;
    section("notices", plan.notices.iter().cloned())
}

fn entries<P>(rules: &Rules<P>) -> Vec<String> {
    rules.origins().map(ToString::to_string).collect()
}
