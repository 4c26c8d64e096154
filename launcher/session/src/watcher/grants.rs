//! Grants that the operator makes or revokes while the session runs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;

use agent_shim_net::tokens::Token;
use agent_shim_policy::{
    Credential, Document, Facts, GRANTS_FILE, Grant, Guard, Judge, Kind, Lift, PathPattern, Policy, Reason,
};
use agent_shim_sys::sync::locked;
use agent_shim_wall as wall;
use anyhow::{Context, Result, bail, ensure};
use rustix::fs::FileType;
use serde_yaml::Value;

use super::{Watch, mounts};
use crate::live::{GrantChange, GrantOutcome};
use crate::plan::Plan;
use crate::secrets::stand_in;

pub struct Grants {
    /// The launch's plan, and then the same with the hosts, commands and sockets of each change.
    pub plans: Mutex<Vec<&'static Plan>>,
    changes: Mutex<Changes>,
}

#[derive(Default)]
struct Changes {
    /// Those that are not saved, by name, each as a grants file.
    once: BTreeMap<String, String>,
    /// Each with the seal that it took away.
    lifts: Vec<(Lift, Option<Guard>)>,
}

impl Grants {
    pub fn new(plan: &'static Plan) -> Self {
        Self { plans: vec![plan].into(), changes: Mutex::default() }
    }

    pub fn once(&self) -> Vec<String> {
        locked(&self.changes).once.keys().cloned().collect()
    }

    pub fn plan(&self) -> &'static Plan {
        let plans = locked(&self.plans);
        plans[plans.len() - 1]
    }
}

impl Watch {
    pub(super) fn lifts(&self) -> Vec<Lift> {
        locked(&self.grants.changes).lifts.iter().map(|(lift, _)| lift.clone()).collect()
    }

    pub(super) fn change_grant(&self, change: &GrantChange) -> GrantOutcome {
        let (mut changes, name) = (locked(&self.grants.changes), change.grant.to_string());
        let had_once = changes.once.remove(&name).is_some();
        changes.once.extend(change.once.clone().map(|text| (name.clone(), text)));
        match self.follow(&mut changes, change, had_once) {
            Ok(false) => GrantOutcome::Unchanged,
            Ok(true) => {
                self.recorder.notice(change.to_string());
                GrantOutcome::Holds
            }
            Err(error) => {
                changes.once.remove(&name);
                GrantOutcome::NeedsRestart(format!("{error:#}"))
            }
        }
    }

    /// Returns whether the change means anything to this session.
    fn follow(&self, changes: &mut Changes, change: &GrantChange, had_once: bool) -> Result<bool> {
        let (launch, before) = (&self.launch.plan, self.grants.plan());
        let (plan, policy) = launch.regranted(grants_file(launch, changes.once.values())?)?;
        let plan: &Plan = Box::leak(plan.into());
        locked(&self.grants.plans).push(plan);
        let differs = |entries: fn(&Policy) -> Vec<&String>| entries(&before.policy) != entries(&plan.policy);
        let has_changed = match &change.grant {
            Grant::Host { .. } => differs(|it| it.allowed_hosts.origins().map(|it| &it.text).collect()),
            Grant::Command { .. } => differs(|it| it.denied_commands.origins().map(|it| &it.text).collect()),
            Grant::Socket { path } => {
                self.check_socket(path, change.is_revoked)?;
                before.files.sockets != plan.files.sockets
            }
            Grant::Read { path } | Grant::Write { path } => {
                ensure!(
                    path.starts_with(&launch.repo.worktree),
                    "the walls outside the worktree are fixed at launch"
                );
                let has_changed = self.follow_guard(changes, &policy, path)?;
                let ruling = self.snapshot.rule(path);
                let is_write = matches!(change.grant, Grant::Write { .. });
                match if is_write { ruling.write().map(drop) } else { ruling.read() } {
                    Err(rule) if !change.is_revoked => bail!("it started under another rule: {rule}"),
                    _ => has_changed,
                }
            }
            Grant::Env { .. } => bail!("its variables are fixed at launch"),
            Grant::Gh(_) | Grant::Token { .. } | Grant::Registry(_)
                if change.is_revoked && self.revoke_tokens(&policy) =>
            {
                true
            }
            Grant::GitSsh | Grant::Gh(_) | Grant::Token { .. } | Grant::Registry(_) => {
                bail!("its files and variables are fixed at launch")
            }
        };
        Ok(has_changed || had_once || !change.is_revoked)
    }

    /// Ends the use of those that `policy` no longer grants as they were. Returns whether there are any.
    fn revoke_tokens(&self, policy: &Policy) -> bool {
        let is_granted = |token: &&Token| {
            let origin = &token.credential.origin;
            policy
                .credentials
                .iter()
                .any(|it| Credential { origin: origin.clone(), ..it.clone() } == *token.credential)
        };
        self.launch.stand_ins().0.iter().filter(|token| !is_granted(token)).map(Token::revoke).count() > 0
    }

    fn check_socket(&self, path: &Path, is_revoked: bool) -> Result<()> {
        let plan = &self.launch.plan;
        let was_granted = plan.files.sockets.iter().any(|it| it == path);
        if !plan.watcher_connects() && was_granted == is_revoked {
            ensure!(!is_revoked, "the kernel's rule for the socket is fixed at launch");
            let is_asked =
                self.listener.is_some() && plan.kernel.can_take_descriptors && wall::asks_about_socket(path);
            ensure!(is_asked, "the kernel refuses that socket without asking the watcher");
        }
        let seen = mounts::root(self.agent).ok().and_then(|root| mounts::seen(&root, path));
        ensure!(
            is_revoked || matches!(seen, Some((FileType::Socket, _))),
            "the socket lies in a folder that the session does not see"
        );
        Ok(())
    }

    /// Brings the guard on a path in the worktree down to that of `policy`, or back up to the launch's.
    fn follow_guard(&self, changes: &mut Changes, policy: &Policy, path: &Path) -> Result<bool> {
        let plan = &self.launch.plan;
        let facts = Facts { kind: if path.is_dir() { Kind::Dir } else { Kind::File }, ..Facts::default() };
        let guard_of = |judge: &Judge| judge.place_alone(path, facts).guard;
        let wanted = guard_of(&Judge::new(policy, &plan.repo.worktree, plan.repo.common_dir.as_deref()));
        let is_current = |lift: &Lift| lift.until.is_none() && Path::new(&lift.path) == path;
        let current = changes.lifts.iter().position(|(lift, _)| is_current(lift));
        if current.map_or(guard_of(&plan.judge), |index| changes.lifts[index].0.guard) == wanted {
            return Ok(false);
        }
        ensure!(wanted <= guard_of(&plan.judge), "its guards are laid out at launch");
        // What lies in a guarded folder has no seal of its own.
        let mut entries =
            policy.secret.iter().chain(policy.protected.iter()).filter(|it| it.origin.is_machine());
        let whole = PathPattern::at(path, None);
        if let Some(rule) = entries.find(|it| path.is_dir() && !it.exception && it.pattern.may_meet(&whole)) {
            bail!("{} may match something in that folder", rule.origin);
        }
        if let Some((lift, seal)) = current.map(|index| &mut changes.lifts[index]) {
            lift.until = Some(jiff::Timestamp::now().as_nanosecond() as i64);
            let seal = *seal;
            self.publish(changes);
            seal.map_or(Ok(()), |seal| self.reseal(path, Some(seal)))?;
        }
        match self.snapshot.rule(path).guard.filter(|(guard, _)| Some(*guard) > wanted) {
            None => return Ok(true),
            Some((guard, Reason::Entry(entry))) => {
                let seal = self.is_sealed(path)?.then_some(guard);
                changes.lifts.push((Lift { path: path.into(), entry, guard: wanted, until: None }, seal));
                self.publish(changes);
                seal.map_or(Ok(()), |_| self.reseal(path, wanted))?;
            }
            Some((_, reason)) => bail!("it is guarded by {reason}"),
        }
        Ok(true)
    }

    /// The hook and the probe's events go by these from now on.
    fn publish(&self, changes: &Changes) {
        let in_force = changes.lifts.iter().map(|(lift, _)| lift).filter(|lift| lift.until.is_none());
        self.launch.plan.judge.lifts.set(in_force.cloned().collect());
    }

    /// Whether the path has a seal of its own. Fails if more than that would have to change.
    fn is_sealed(&self, path: &Path) -> Result<bool> {
        let plan = &self.launch.plan;
        ensure!(!self.launch.places.has_copy_of(path), "the session has a copy of it, made at launch");
        if !plan.kernel.has_seals() {
            return Ok(false);
        }
        let root = mounts::root(self.agent).context("the agent has ended")?;
        let is_mount = |path: &Path| mounts::seen(&root, path).is_some_and(|(_, is_mount)| is_mount);
        let mut above = path.ancestors().skip(1).take_while(|dir| *dir != plan.repo.worktree);
        if let Some(dir) = above.find(|dir| is_mount(dir) && self.snapshot.rule(dir).guard.is_some()) {
            bail!("all of {} is sealed", plan.shown(dir).display());
        }
        ensure!(
            !is_mount(path) || !mounts::has_any_beneath(self.agent, path),
            "it holds something with a seal of its own"
        );
        Ok(is_mount(path))
    }

    /// Puts the seal for this guard in place of the path's present one.
    fn reseal(&self, path: &Path, guard: Option<Guard>) -> Result<()> {
        mounts::change(self.launch, self.agent, || {
            wall::unseal(path)?;
            match guard {
                Some(Guard::Secret) if path.is_dir() => wall::close(path, std::iter::empty()),
                Some(Guard::Secret) => {
                    wall::cover(path, &stand_in::of(path).unwrap_or_default(), &self.launch.dir.tmp())
                }
                Some(Guard::Protected) => wall::freeze(path),
                None => Ok(()),
            }
        })
    }
}

/// The saved grants, with those for this session alone.
fn grants_file<'t>(plan: &Plan, once: impl ExactSizeIterator<Item = &'t String>) -> Result<Option<Document>> {
    let file = plan.dirs.config.join(GRANTS_FILE);
    let saved = Document::read(&file)?;
    if once.len() == 0 {
        return Ok(saved);
    }
    let mut all = saved.map_or(Ok(Value::Null), |saved| serde_yaml::from_str(&saved.text))?;
    for text in once {
        merge(&mut all, serde_yaml::from_str(text)?);
    }
    Ok(Some(Document { name: file.display().to_string(), text: serde_yaml::to_string(&all)? }))
}

fn merge(into: &mut Value, from: Value) {
    match (into, from) {
        (Value::Mapping(into), Value::Mapping(from)) => {
            from.into_iter().for_each(|(key, value)| merge(into.entry(key).or_insert(Value::Null), value))
        }
        (into, from) => *into = from,
    }
}
