//! Making and taking back the grants of one project. A grant is saved only if it would work.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use agent_shim_agents::{Agent, Anchors};
use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::git::Repo;
use agent_shim_fs::links;
use agent_shim_fs::paths::normalize;
use agent_shim_policy::{AgentRule, Destination, Document, Guard, HostRefusal, Origin, Reason};
use agent_shim_session::live::GrantChange;
use agent_shim_session::logins::outside::AgentWritable;
use agent_shim_session::plan::{Options, Plan, resolve_grant};
use agent_shim_sweep::Snapshot;
use agent_shim_sys::kernel::Kernel;
use agent_shim_sys::terminal::say;
use agent_shim_trail::{Event, Session, Trail};
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{FromArgMatches, Subcommand};

use super::entries::{GrantEntries, pattern_of};
use super::grants_file::GrantsFile;
use super::{Grant, git_ssh, running, tokens};
use crate::output::print;

pub struct Project {
    pub dirs: Dirs,
    pub worktree: PathBuf,
    cwd: PathBuf,
    /// The only one that a grant for once reaches.
    session: Option<String>,
}

impl Project {
    pub fn at(cwd: PathBuf) -> Result<Self> {
        let dirs = Dirs::find()?;
        Ok(Self { worktree: Repo::discover(&cwd, &dirs.home).worktree, dirs, cwd, session: None })
    }

    pub fn of(session: &Session) -> Result<Self> {
        let worktree = PathBuf::from(&session.worktree);
        let project = Self::at(worktree.clone())?;
        ensure!(
            worktree.is_dir() && links::real(&worktree) == worktree && project.worktree == worktree,
            "{} is no longer a project; grant what you need by name, from its new folder",
            session.worktree
        );
        Ok(Self { session: Some(session.id.clone()), ..project })
    }

    fn tell(&self, change: &GrantChange) -> Result<bool> {
        running::tell(
            &self.dirs,
            &self.worktree,
            self.session.as_deref().filter(|_| change.once.is_some()),
            change,
        )
    }

    /// The plan of a launch here, with `grants` in place of the saved ones if given.
    pub fn plan(&self, agent: Option<Agent>, grants: Option<Document>) -> Result<Plan> {
        let options = Options::at(self.cwd.clone(), agent);
        Plan::with_grants(options, self.dirs.clone(), Kernel::detect()?, grants)
    }

    /// The plans of `run` and of each agent that can start here.
    fn every_plan(&self, grants: Option<&Document>) -> Result<Vec<Plan>> {
        let of_agents =
            Agent::shimmed(&self.dirs).into_iter().flat_map(|agent| self.plan(Some(agent), grants.cloned()));
        Ok([self.plan(None, grants.cloned())?].into_iter().chain(of_agents).collect())
    }

    pub fn grant(&self, grant: Grant) -> Result<()> {
        let (grant, reach) = self.checked(grant)?;
        self.change(|grants_file| self.add(&grant, &reach, grants_file))?;
        self.tell(&GrantChange { grant, is_revoked: false, once: None }).map(drop)
    }

    pub fn grant_once(&self, grant: Grant) -> Result<()> {
        let ((grant, reach), mut grants_file) = (self.checked(grant)?, GrantsFile::read(&self.dirs)?);
        self.add(&grant, &reach, &mut grants_file)?;
        let once = Some(grants_file.only(&self.worktree, &grant.to_string())?);
        let holds = self.tell(&GrantChange { grant, is_revoked: false, once })?;
        ensure!(
            holds,
            "no session that runs here can take it; grant it without `--once`, and revoke it afterwards"
        );
        Ok(())
    }

    /// The grant with its path resolved, and what agents can write here.
    fn checked(&self, grant: Grant) -> Result<(Grant, AgentWritable)> {
        ensure!(
            !self.dirs.home.starts_with(&self.worktree),
            "{} is or holds your home folder, and so is no project; run this in a project's folder",
            self.worktree.display()
        );
        let reach = AgentWritable::of(&self.every_plan(None)?);
        let resolve = |path: &Path| {
            // The session chose the path, and may have made it a link since the operator looked.
            let real = resolve_grant(path, &reach.0)?;
            ensure!(self.session.is_none() || real == path, "{}: {}", path.display(), through_link(&real));
            Ok(real)
        };
        Ok((self.resolved(grant, resolve)?, reach))
    }

    /// Adds a grant if it would work, and returns the lines that tell of it.
    fn add(&self, grant: &Grant, reach: &AgentWritable, grants_file: &mut GrantsFile) -> Result<Vec<String>> {
        let earlier = grants_file.grants_of(&self.worktree)?.remove(&grant.to_string());
        let mut whole = grant.clone();
        earlier.iter().for_each(|earlier| earlier.complete(&mut whole));
        let grant = &whole;
        let before = self.plan(None, Some(grants_file.document()?))?;
        let entries = self.entries(grant, reach, grants_file)?;
        let lines: Vec<_> =
            entries.lines().chain(entries.token_summary()).map(|line| format!("  {line}")).collect();
        grants_file.grants_of(&self.worktree)?.insert(grant.to_string(), entries);
        let agent = if let Grant::Write { path } = grant { self.instructed_by(path) } else { None };
        let trial = self.plan(agent, Some(grants_file.document()?)).map_err(without_place)?;
        check_machine(grant, &before, &trial)?;
        if let Some(rule) = obstacle(grant, &trial, || survey(&trial))? {
            bail!("`{grant}` cannot be granted: {rule}");
        }
        self.check_own_rules(grant, &grants_file.document()?)?;
        Ok([format!("granted {grant} to {}", self.worktree.display())].into_iter().chain(lines).collect())
    }

    /// The agent whose own instructions, skills or commands are at this path.
    fn instructed_by(&self, path: &Path) -> Option<Agent> {
        let repo = Repo::discover(&self.cwd, &self.dirs.home);
        let anchors = Anchors { home: &self.dirs.home, repo: &repo, cwd: &self.cwd };
        Agent::in_use(&self.dirs).find(|agent| {
            agent
                .profile()
                .paths(&agent.profile().instructions, anchors)
                .iter()
                .any(|own| links::real(own) == path)
        })
    }

    /// No grant lifts a rule in an agent's own settings. One that would change nothing else is refused.
    fn check_own_rules(&self, grant: &Grant, grants: &Document) -> Result<()> {
        let refusal = |plan: &Plan| obstacle(grant, plan, || survey(plan)).ok().flatten();
        for plan in Agent::shimmed(&self.dirs)
            .into_iter()
            .flat_map(|agent| self.plan(Some(agent), Some(grants.clone())))
        {
            let is_named = |rule: &AgentRule| !rule.is_default() && !rule.is_grant();
            let found = plan.policy.adopted.iter().any(is_named).then(|| refusal(&plan)).flatten();
            let Some(Reason::Entry(rule)) =
                found.filter(|it| matches!(it, Reason::Entry(rule) if plan.policy.is_adopted(rule)))
            else {
                continue;
            };
            let text = format!(
                "{} is still denied it by its own {rule}; change that setting",
                plan.options.agent_name()
            );
            let helps = self.every_plan(None)?.iter().any(|before| {
                refusal(before)
                    .is_some_and(|it| !matches!(it, Reason::Entry(rule) if before.policy.is_adopted(&rule)))
            });
            ensure!(helps, "`{grant}` cannot be granted: {text}");
            say(text);
        }
        Ok(())
    }

    /// Takes back one grant, or with `None` all of them.
    pub fn revoke(&self, grant: Option<Grant>) -> Result<()> {
        // The path may have become a link since it was granted.
        let forms: [fn(&Path) -> Result<PathBuf>; 2] = [|path| Ok(path.into()), |path| Ok(links::real(path))];
        let meant = grant.iter().flat_map(|grant| forms.map(|form| self.resolved(grant.clone(), form)));
        let (mut meant, worktree): (Vec<_>, _) = (meant.flatten().collect(), self.worktree.display());
        let mut taken = Vec::new();
        self.change(|grants_file| {
            let is_meant = |name: &String, _: &mut GrantEntries| {
                grant.is_none() || meant.iter().any(|it| it.to_string() == *name)
            };
            taken.extend(
                grants_file.grants_of(&self.worktree)?.extract_if(.., is_meant).map(|(name, _)| name),
            );
            Ok(taken.iter().map(|name| format!("revoked {name} from {worktree}")).collect())
        })?;
        if grant.is_none() {
            let mut once = running::granted_once(&self.dirs, &self.worktree)?;
            once.retain(|name| !taken.contains(name));
            once.iter()
                .try_for_each(|name| print(format_args!("revoked {name}, which was granted `--once`")))?;
            taken.extend(once);
        }
        let mut was_granted = !taken.is_empty();
        // One that is not saved may have been granted `--once`.
        let revoked = if was_granted {
            taken.iter().flat_map(|name| parse_grant(name)).collect()
        } else {
            Vec::from_iter(meant.pop())
        };
        for grant in revoked {
            if let Grant::Token { name, from: None, .. } = &grant
                && was_granted
            {
                self.plan(None, None).iter().for_each(|plan| tokens::warn_if_readable(name, plan));
            }
            was_granted |= self.tell(&GrantChange { grant, is_revoked: true, once: None })?;
        }
        ensure!(
            was_granted || grant.is_none(),
            "{worktree} has no such grant; `agent-shim allow list` shows each under its folder"
        );
        if !was_granted {
            say("nothing is granted here");
        }
        Ok(())
    }

    /// Saves what `edit` makes of the grants, and records and prints the lines that it returns.
    fn change(&self, edit: impl FnOnce(&mut GrantsFile) -> Result<Vec<String>>) -> Result<()> {
        let trail = Trail::open(&self.dirs.state)?;
        let turn = std::fs::File::create(self.dirs.state.join("grants.lock"))?;
        turn.lock()?;
        let mut grants_file = GrantsFile::read(&self.dirs)?;
        let lines = edit(&mut grants_file)?;
        if lines.is_empty() {
            return Ok(());
        }
        trail.write(|| {
            trail.log(None, &Event::Notice { text: lines.join(";") })?;
            grants_file.save()
        })?;
        Ok(lines.iter().try_for_each(print)?)
    }

    fn resolved(&self, mut grant: Grant, resolve: impl Fn(&Path) -> Result<PathBuf>) -> Result<Grant> {
        if let Grant::Read { path } | Grant::Write { path } | Grant::Socket { path } = &mut grant {
            let whole = agent_shim_fs::paths::typed(&*path, &self.cwd, &self.dirs.home);
            *path = resolve(&normalize(&whole))?;
        }
        Ok(grant)
    }

    /// `grants_file` lacks this grant.
    fn entries(
        &self,
        grant: &Grant,
        reach: &AgentWritable,
        grants_file: &mut GrantsFile,
    ) -> Result<GrantEntries> {
        let (mut entries, others) = (GrantEntries::default(), grants_file.document()?);
        let plan = self.plan(None, Some(others.clone()))?;
        match grant {
            Grant::Read { path } => {
                // An exception for a folder that is not secret would lift every secret inside it.
                let hides =
                    |plan: &Plan| survey(plan).is_ok_and(|snapshot| snapshot.rule(path).read().is_err());
                ensure!(
                    self.every_plan(Some(&others))?.iter().any(hides),
                    "no rule hides {}, so it needs no grant; for a secret inside it, name that",
                    path.display()
                );
                entries.reveal(&pattern_of(path)?);
            }
            Grant::Write { path } => self.add_write(path, &plan, &mut entries)?,
            Grant::Socket { path } => {
                let is_socket = path.metadata().is_ok_and(|found| found.file_type().is_socket());
                ensure!(is_socket, "{} is no socket; start its server, or check the path", path.display());
                say("whatever listens there acts outside the wall, for any session that asks it");
                entries.allow_socket(pattern_of(path)?);
            }
            Grant::Host { name } => {
                ensure!(
                    !name.trim().starts_with('!'),
                    "`{name}` is no host; `agent-shim allow revoke` takes a grant back"
                );
                entries.allow_host(name);
            }
            Grant::Command { line } => {
                let is_denied = |plan: &Plan| plan.policy.denied_line(line).is_some();
                ensure!(
                    self.every_plan(Some(&others))?.iter().any(is_denied),
                    "no rule denies `{line}`, so it needs no grant"
                );
                entries.allow_command(line.trim());
            }
            Grant::Env { name } => {
                let is_name =
                    !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
                // What was typed may hold the value.
                ensure!(
                    is_name && !tokens::is_a_value(name),
                    "that is no variable's name; write it like NPM_TOKEN, with no `$` and no value"
                );
                entries.keep_variable(name);
            }
            Grant::GitSsh => git_ssh::add(&plan, reach, &mut entries)?,
            Grant::Gh(permissions) => tokens::add_gh(&plan, permissions, &mut entries),
            Grant::Token { name, hosts, from, permissions } => {
                tokens::add_token(&plan, name, hosts, from.as_deref(), permissions, &mut entries)?
            }
            Grant::Registry(permissions) => tokens::add_registries(&plan, permissions, &mut entries)?,
        }
        Ok(entries)
    }

    fn add_write(&self, path: &Path, plan: &Plan, entries: &mut GrantEntries) -> Result<()> {
        let (pattern, shown) = (pattern_of(path)?, path.display());
        ensure!(
            !self.dirs.home.starts_with(path),
            "{shown} is or holds your home folder; grant the folders beneath it"
        );
        ensure!(
            !agent_shim_fs::git::config::is_global(path, &self.dirs.home),
            "{shown} can name programs that git runs outside the walls; run `git config --global` yourself"
        );
        if self.instructed_by(path).is_some() {
            say("the agent follows what is written there in every project, and it can name programs to run");
            entries.add("filesystem", "protected", format!("!{pattern}"));
            path.exists().then(|| entries.add("filesystem", "writable", pattern));
            return Ok(());
        }
        if !path.exists() && !plan.judge.granted.covers(path) {
            let above =
                path.ancestors().find(|dir| dir.exists()).filter(|dir| !self.dirs.home.starts_with(dir));
            let or = above.map(|dir| format!(", or grant {}", dir.display())).unwrap_or_default();
            bail!("only what exists can be granted; create {shown} first{or}");
        }
        // Only a path that is itself guarded is lifted, so a folder keeps the guards inside it.
        let snapshot = survey(plan)?;
        let ruling = snapshot.rule(path);
        match ruling.listed_guard() {
            Some(guard) => {
                if guard == Guard::Secret {
                    entries.add("filesystem", "secret", format!("!{pattern}"));
                }
                entries.add("filesystem", "protected", format!("!{pattern}"));
            }
            None if agent_shim_fs::git::git_dir_at(path).is_some() && path != self.worktree => {
                say(format_args!("{shown} is a repository, where only git's hooks and config are guarded"));
            }
            None => {}
        }
        if !path.starts_with(&self.worktree) {
            entries.add("filesystem", "writable", pattern);
        }
        ensure!(
            entries.lines().next().is_some() || ruling.write().is_err(),
            "{shown} is in the worktree and no rule guards it, so it needs no grant"
        );
        Ok(())
    }
}

pub fn through_link(real: &Path) -> String {
    format!("it goes through a link to {}; grant that by name if you mean it", real.display())
}

pub fn survey(plan: &Plan) -> Result<Snapshot> {
    Snapshot::unsaved(&plan.extent("")).context("cannot read the worktree")
}

/// What keeps a launch with this plan from having what the grant gives: a later layer, or a guard that no
/// policy lifts. Only a path needs the `snapshot`.
pub fn obstacle<S: std::borrow::Borrow<Snapshot>>(
    grant: &Grant,
    plan: &Plan,
    snapshot: impl FnOnce() -> Result<S>,
) -> Result<Option<Reason>> {
    Ok(match grant {
        Grant::Read { path } => snapshot()?.borrow().rule(path).read().err(),
        Grant::Write { path } => snapshot()?.borrow().rule(path).write().err(),
        Grant::Host { name } => {
            match Destination::parse(name, 443).and_then(|it| plan.host_rules().judge(&it).err()) {
                Some(HostRefusal::Excepted(origin)) => Some(Reason::Entry(origin)),
                other => other.map(|_| Reason::other("it is not in network.allow")),
            }
        }
        Grant::Command { line } => plan.policy.denied_line(line).map(Reason::from),
        Grant::Env { name } => plan.policy.removed_variable(name).map(Reason::from),
        Grant::Socket { path } => {
            (!plan.files.sockets.contains(path)).then(|| Reason::other("it is not in filesystem.sockets"))
        }
        Grant::GitSsh | Grant::Gh(_) | Grant::Token { .. } | Grant::Registry(_) => None,
    })
}

/// Fails if the machine's policy forbids the grant that `after` has and `before` lacks.
fn check_machine(grant: &Grant, before: &Plan, after: &Plan) -> Result<()> {
    let Some(machine) = after.machine_policy() else { return Ok(()) };
    let is_old = |entry: &Origin| {
        before
            .policy
            .overruled
            .iter()
            .any(|it| (&it.file, &it.key, &it.text) == (&entry.file, &entry.key, &entry.text))
    };
    let why = match obstacle(grant, after, || survey(after))? {
        Some(Reason::Entry(rule)) if rule.is_machine() => format!("the machine's policy has {rule}"),
        _ => match after.policy.overruled.iter().find(|entry| !is_old(entry)) {
            Some(Origin { key, text, .. }) => {
                format!("the machine's policy does not let users add {key}: \"{text}\"")
            }
            None => return Ok(()),
        },
    };
    bail!("`{grant}` cannot be granted: {why}; {}", machine.whom_to_ask())
}

/// A grant from its name in the grants file.
fn parse_grant(name: &str) -> Option<Grant> {
    let mut words = shlex::split(name)?;
    words.insert(1.min(words.len()), "--".into());
    let matches =
        Grant::augment_subcommands(clap::Command::new("").no_binary_name(true)).try_get_matches_from(words);
    Grant::from_arg_matches(&matches.ok()?).ok()
}

/// The faulty line is in a file that was never saved.
fn without_place(error: anyhow::Error) -> anyhow::Error {
    error.downcast::<agent_shim_policy::Error>().map_or_else(|other| other, |error| anyhow!(error.message))
}
