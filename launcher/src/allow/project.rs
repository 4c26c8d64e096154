//! Making and taking back the grants of one project. A grant is saved only if it would work.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use agent_shim_policy::{Destination, Document, Guard, HostRefusal, PathFacts, normalize};
use anyhow::{Context, Result, anyhow, bail, ensure};

use super::entries::{Entries, pattern_of};
use super::ledger::Ledger;
use super::reach::Reach;
use super::{Grant, gh, git_ssh};
use crate::agents::{self, Agent};
use crate::dirs::Dirs;
use crate::git::Repo;
use crate::host::Host;
use crate::output::print;
use crate::paths;
use crate::plan::{Decision, Order, Plan, resolve_grant};
use crate::sweep::Snapshot;
use crate::terminal::say;
use crate::trail::{Event, Trail};

pub struct Project {
    pub dirs: Dirs,
    pub worktree: PathBuf,
    cwd: PathBuf,
}

impl Project {
    pub fn at(cwd: PathBuf) -> Result<Self> {
        let dirs = Dirs::find()?;
        Ok(Self { worktree: Repo::discover(&cwd, &dirs.home).worktree, dirs, cwd })
    }

    /// The plan of a launch here, with `grants` in place of the saved ones if given.
    pub fn plan(&self, agent: Option<&'static dyn Agent>, grants: Option<Document>) -> Result<Plan> {
        let order = Order::at(self.cwd.clone(), agent);
        Plan::with_grants(order, self.dirs.clone(), Host::detect()?, grants)
    }

    /// The plans of `run` and of each agent that can start here.
    fn every_plan(&self, grants: Option<&Document>) -> Result<Vec<Plan>> {
        let of_agents = agents::ALL.iter().flat_map(|&agent| self.plan(Some(agent), grants.cloned()));
        Ok([self.plan(None, grants.cloned())?].into_iter().chain(of_agents).collect())
    }

    pub fn grant(&self, grant: Grant) -> Result<()> {
        ensure!(
            !self.dirs.home.starts_with(&self.worktree),
            "{} is or holds your home folder, and so is no project; run this in a project's folder",
            self.worktree.display()
        );
        let reach = Reach::of(&self.every_plan(None)?);
        let grant = self.resolved(grant, |path| resolve_grant(path, &reach.0))?;
        self.change(|ledger| {
            ledger.grants_of(&self.worktree)?.remove(&grant.to_string());
            let entries = self.entries(&grant, &reach, ledger)?;
            let lines: Vec<_> = entries.lines().map(|line| format!("  {line}")).collect();
            ledger.grants_of(&self.worktree)?.insert(grant.to_string(), entries);
            let trial = self.plan(None, Some(ledger.document()?)).map_err(without_place)?;
            has_effect(&grant, &trial)?.map_err(|rule| anyhow!("`{grant}` cannot be granted: {rule}"))?;
            let headline =
                format!("granted {grant} to {}, from its next session on", self.worktree.display());
            Ok([headline].into_iter().chain(lines).collect())
        })
    }

    /// Takes back one grant, or with `None` all of them.
    pub fn revoke(&self, grant: Option<Grant>) -> Result<()> {
        // The path may have become a link since it was granted.
        let forms: [fn(&Path) -> Result<PathBuf>; 2] = [|path| Ok(path.into()), |path| Ok(paths::real(path))];
        let names = grant.iter().flat_map(|grant| forms.map(|form| self.resolved(grant.clone(), form)));
        let names: Vec<_> = names.flatten().map(|grant| grant.to_string()).collect();
        let worktree = self.worktree.display();
        self.change(|ledger| {
            let is_meant = |name: &String, _: &mut Entries| grant.is_none() || names.contains(name);
            let taken = ledger.grants_of(&self.worktree)?.extract_if(.., is_meant);
            let lines: Vec<_> = taken
                .map(|(name, _)| format!("revoked {name} from {worktree}; running sessions keep it"))
                .collect();
            ensure!(
                !lines.is_empty() || grant.is_none(),
                "{worktree} has no such grant; `agent-shim allow list` shows each under its folder"
            );
            Ok(lines)
        })
    }

    /// Saves what `edit` makes of the grants, and records and prints the lines that it returns.
    fn change(&self, edit: impl FnOnce(&mut Ledger) -> Result<Vec<String>>) -> Result<()> {
        let trail = Trail::open(&self.dirs.state)?;
        let turn = std::fs::File::create(self.dirs.state.join("grants.lock"))?;
        turn.lock()?;
        let mut ledger = Ledger::read(&self.dirs)?;
        let lines = edit(&mut ledger)?;
        if lines.is_empty() {
            say("nothing is granted here");
            return Ok(());
        }
        trail.write(|| {
            trail.log(None, &Event::Notice { text: lines.join(";") })?;
            ledger.save()
        })?;
        Ok(lines.iter().try_for_each(print)?)
    }

    fn resolved(&self, mut grant: Grant, resolve: impl Fn(&Path) -> Result<PathBuf>) -> Result<Grant> {
        if let Grant::Read { path } | Grant::Write { path } | Grant::Socket { path } = &mut grant {
            let whole = crate::paths::typed(&*path, &self.cwd, &self.dirs.home);
            *path = resolve(&normalize(&whole))?;
        }
        Ok(grant)
    }

    /// `ledger` lacks this grant.
    fn entries(&self, grant: &Grant, reach: &Reach, ledger: &mut Ledger) -> Result<Entries> {
        let (mut entries, others) = (Entries::default(), ledger.document()?);
        let plan = self.plan(None, Some(others.clone()))?;
        match grant {
            Grant::Read { path } => {
                // An exception for a folder that is not secret would lift every secret inside it.
                let hides = |plan: &Plan| has_effect(grant, plan).is_ok_and(|decision| decision.is_err());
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
            Grant::Env { name } => {
                let is_name =
                    !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
                // What was typed may hold the value.
                ensure!(
                    is_name,
                    "that is no variable's name; write it like NPM_TOKEN, with no `$` and no value"
                );
                entries.keep_variable(name);
            }
            Grant::GitSsh => git_ssh::add(&plan, reach, &mut entries)?,
            Grant::Gh => gh::add(&self.dirs, &mut entries)?,
        }
        Ok(entries)
    }

    fn add_write(&self, path: &Path, plan: &Plan, entries: &mut Entries) -> Result<()> {
        let (pattern, shown) = (pattern_of(path)?, path.display());
        ensure!(
            !self.dirs.home.starts_with(path),
            "{shown} is or holds your home folder; grant the folders beneath it"
        );
        if !path.exists() && plan.files.grant_of(path).is_none() {
            let above = path
                .ancestors()
                .find(|folder| folder.exists())
                .filter(|folder| !self.dirs.home.starts_with(folder));
            let or = above.map(|folder| format!(", or grant {}", folder.display())).unwrap_or_default();
            bail!("only what exists can be granted; create {shown} first{or}");
        }
        // Only a path that is itself guarded is lifted, so a folder keeps the guards inside it.
        match plan.policy.guard(path, PathFacts { is_dir: path.is_dir(), ..PathFacts::default() }) {
            Some(guard) => {
                if matches!(guard, Guard::Secret(_)) {
                    entries.add("filesystem", "secret", format!("!{pattern}"));
                }
                entries.add("filesystem", "protected", format!("!{pattern}"));
            }
            None if path.join(".git").exists() && path != self.worktree => {
                say(format_args!("{shown} is a repository, where only git's hooks and config are guarded"));
            }
            None => {}
        }
        if !path.starts_with(&self.worktree) {
            entries.add("filesystem", "writable", pattern);
        }
        ensure!(
            entries.lines().next().is_some()
                || has_effect(&Grant::Write { path: path.into() }, plan)?.is_err(),
            "{shown} is in the worktree and no rule guards it, so it needs no grant"
        );
        Ok(())
    }
}

fn has_effect(grant: &Grant, plan: &Plan) -> Result<Decision> {
    // Only a path needs the walk of the worktree.
    if !matches!(grant, Grant::Read { .. } | Grant::Write { .. }) {
        return Ok(decide_by_plan(grant, plan));
    }
    Ok(decide(grant, plan, &Snapshot::unsaved(&plan.ground("")).context("cannot read the worktree")?))
}

/// Whether a launch with this plan has what the grant gives. A later layer, or a guard that no policy lifts, may say no.
pub fn decide(grant: &Grant, plan: &Plan, snapshot: &Snapshot) -> Decision {
    match grant {
        Grant::Read { path } => plan.may_read(path, snapshot),
        Grant::Write { path } => plan.may_write(path, snapshot),
        _ => decide_by_plan(grant, plan),
    }
}

fn decide_by_plan(grant: &Grant, plan: &Plan) -> Decision {
    let refusal = match grant {
        Grant::Host { name } => {
            match Destination::parse(name, 443).map(|it| plan.host_rules().judge(&it).err()) {
                Some(Some(HostRefusal::Excepted(origin))) => Some(origin.to_string()),
                Some(Some(_)) => Some("it is not in network.allow".into()),
                _ => None,
            }
        }
        Grant::Env { name } => plan.policy.removed_variable(name).map(ToString::to_string),
        Grant::Socket { path } => {
            (!plan.files.sockets.contains(path)).then(|| "it is not in filesystem.sockets".into())
        }
        Grant::Read { .. } | Grant::Write { .. } | Grant::GitSsh | Grant::Gh => None,
    };
    refusal.map_or(Ok(String::new()), Err)
}

/// The faulty line is in a file that was never saved.
fn without_place(error: anyhow::Error) -> anyhow::Error {
    error.downcast::<agent_shim_policy::Error>().map_or_else(|other| other, |error| anyhow!(error.message))
}
