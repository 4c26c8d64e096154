//! Describes a plan to the walls, and raises them.

use std::env;
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use agent_shim_fs::cover::around;
use agent_shim_fs::files::make_private;
use agent_shim_fs::links::real;
use agent_shim_fs::paths::lies_in;
use agent_shim_policy::Guard;
use agent_shim_sweep::Guarded;
use agent_shim_wall::{self as wall, Access, Bind, Calls, DEVICES, Ruleset, Sealed, Seals, StandIn};
use anyhow::{Context, Result};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use super::input;
use crate::caches::Slot;
use crate::logins::ssh;
use crate::own_copy::Kind;
use crate::plan::caches::wrappers_dir;
use crate::plan::tmp::{SHARED_MEMORY, TMP, Tmp};
use crate::plan::{COPIES, Plan};
use crate::private_tmp;
use crate::secrets::{stand_in, tracked_in};
use crate::session_dir::SessionDir;
use crate::shared::{Launch, Walled};

/// `guarded` waits for the watcher's walk of the worktree, so it is called as late as possible.
pub fn raise(
    launch: &Launch,
    guarded: impl FnOnce() -> Result<Guarded>,
) -> Result<(Walled, Option<OwnedFd>)> {
    let Launch { plan, dir, .. } = launch;
    let mut own_copies = Vec::new();
    let sealed = match &launch.slot {
        Some(slot) => Some(seal(launch, slot, &mut own_copies).context("cannot apply the seals")?),
        None => populate(plan, dir).map(|()| None)?,
    };
    let copies = sealed.as_ref().map_or(&[][..], |sealed| &sealed.copies);
    let ruleset = Ruleset::of(plan.kernel.landlock_abi, &access(plan, dir, copies));
    let (ruleset, guarded) = (ruleset.context("cannot build the Landlock rules")?, guarded()?);
    sealed
        .iter()
        .try_for_each(|sealed| seal_worktree(sealed, launch, &guarded, &own_copies))
        .context("cannot seal the worktree")?;

    launch
        .id
        .join()
        .context("cannot mark the session's processes; lift the hard limit with `ulimit -H -x unlimited`")?;
    let calls = Calls {
        connections: plan.watcher_connects(),
        servers: plan.has_proxy(),
        network: plan.has_network_wall(),
        liveness: plan.needs.editors.is_some(),
    };
    if input::needs_closing(plan) {
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    }
    let listener = wall::raise(&plan.kernel, ruleset, calls)?;
    let caches = plan.files.caches.each.iter().enumerate();
    let redirected =
        caches.filter(|(_, cache)| !copies.contains(&cache.operators)).map(|(index, _)| index).collect();
    Ok((Walled { listener: listener.is_some(), redirected }, listener))
}

/// Call it once the folder is as the session will see it.
fn populate(plan: &Plan, dir: &SessionDir) -> Result<()> {
    symlink(env::current_exe()?, dir.launcher())?;
    let agents = plan.options.agent.into_iter().chain(plan.children.iter().map(|child| child.agent));
    for agent in agents.filter(|agent| agent.profile().has_plugin()) {
        let text = agent.plugin(&dir.gate_command(agent.name()), &plan.briefing());
        std::fs::write(dir.plugin(agent.name()), text)?;
    }
    Ok(ssh::write_wrapper(plan, dir)?)
}

/// `own_copies` gets the mounts of the folders among those, whose sources the seals hide.
fn seal<'l>(launch: &'l Launch, slot: &Slot, own_copies: &mut Vec<(Bind, &'l Path)>) -> Result<Sealed> {
    let Launch { plan, dir, .. } = launch;
    plan.kernel.namespaces.iter().try_for_each(|it| it.enter()).context("cannot enter a mount namespace")?;
    for place in launch.places.all.iter().filter(|place| place.is_dir() && place.copy.is_some()) {
        own_copies.push((Bind::of(&place.copy_of(&place.real))?, &place.path));
    }
    let kept = [(&*dir.tmp(), &*dir.tmp()), (&dir.open_copies(plan), &dir.copies())];
    wall::move_to_memory(&dir.0, &kept, &dir.socket())?;
    populate(plan, dir)?;
    let granted = plan.judge.granted.starts().map(Path::to_owned);
    let seals = Seals {
        own_dir: dir.0.clone(),
        stand_ins: stand_ins(launch, slot),
        writable: granted
            .chain(plan.files.pinned.clone())
            .chain(maintained_in_sealed_dirs(plan))
            .chain([dir.tmp(), dir.copies(), plan.files.caches.own()])
            .chain(shared_tmp(plan))
            .collect(),
        read_only: read_only(plan, dir),
    };
    let (sealed, hidden) = (seals.apply()?, &plan.judge.hidden);
    let holes: Vec<_> = hidden.holes().collect();
    for path in hidden.starts().flat_map(|start| around(start, holes.iter().copied())) {
        if let Some(file) = plan.files.mixed.iter().find(|file| file.path == path) {
            wall::cover(&path, launch.shown(&path, &file.without_login), &dir.tmp())?;
        // Landlock already refuses a file outside the grants, with an error that says more than emptiness.
        } else if plan.judge.granted.covers(&path)
            || lies_in(&path, &sealed.copies)
            || path.starts_with(TMP)
            || path.is_dir()
        {
            sealed.hide(&path)?;
        }
    }
    Ok(sealed)
}

fn shared_tmp(plan: &Plan) -> Option<PathBuf> {
    (plan.files.tmp == Tmp::Shared).then(|| TMP.into())
}

/// Each needs a mount of its own, and so has to exist.
fn maintained_in_sealed_dirs(plan: &Plan) -> impl Iterator<Item = PathBuf> {
    let maintained = plan.second_wall.iter().flat_map(|wall| &wall.maintained);
    let sealed = maintained
        .filter(|path| path.parent().is_some_and(|above| plan.judge.frozen.covers(above) && above.is_dir()));
    sealed.filter(|path| std::fs::create_dir_all(path).is_ok()).cloned()
}

fn stand_ins(Launch { plan, dir, id, places, .. }: &Launch, slot: &Slot) -> Vec<(PathBuf, StandIn)> {
    let layer = |store| StandIn::Layer { store, mode: 0o700, fallback: None };
    let mut all = vec![("/dev/pts".into(), StandIn::Ptys), (real(Path::new(SHARED_MEMORY)), StandIn::Memory)];
    match plan.files.tmp {
        Tmp::Private => {
            let store = private_tmp::store(&plan.dirs, *id);
            all.push((
                TMP.into(),
                StandIn::Layer { fallback: Some(store.join("upper")), store, mode: 0o1777 },
            ));
        }
        Tmp::Shared => {
            let is_made = |path: &PathBuf| make_private(path).is_ok() && !path.is_symlink();
            all.extend(plan.tmux_dir().filter(is_made).map(|path| (path, StandIn::Dir(dir.0.join("tmux")))));
        }
        Tmp::AsGranted => {}
    }
    let caches =
        plan.files.caches.each.iter().filter(|it| it.exists && !plan.judge.hidden.covers(&it.operators));
    all.extend(caches.map(|cache| (cache.operators.clone(), layer(slot.dir.join(cache.kind.name)))));
    if let Some(settings) = places.all.iter().find(|place| place.kind == Kind::Settings) {
        all.push((settings.path.with_file_name(COPIES), StandIn::Dir(dir.agents_copies(plan))));
    }
    for path in &plan.files.throwaway {
        all.push((path.clone(), StandIn::Dir(dir.0.join(all.len().to_string()))));
    }
    all
}

fn read_only(plan: &Plan, dir: &SessionDir) -> Vec<PathBuf> {
    let Plan { judge, repo, .. } = plan;
    let guarded = judge
        .frozen
        .starts()
        .chain([&*dir.0, &plan.dirs.cache])
        .filter(|path| !plan.may_be_tracked(path) && !plan.is_maintained(path));
    let originals = judge.private.holes().filter(|path| !judge.granted.covers(path));
    let is_read_only = judge.read_only.is_some()
        && plan.has_project()
        && !judge.granted.starts().any(|it| it == repo.worktree);
    let project =
        repo.common_dir.iter().chain([&repo.worktree]).filter(|_| is_read_only).map(PathBuf::as_path);
    let mut paths: Vec<_> = guarded.chain(originals).chain(project).map(Path::to_owned).collect();
    paths.sort();
    paths.dedup();
    paths
}

fn seal_worktree(
    sealed: &Sealed,
    launch: &Launch,
    guarded: &Guarded,
    own_copies: &[(Bind, &Path)],
) -> Result<()> {
    let Launch { plan, dir, places, .. } = launch;
    guarded.pinned.iter().try_for_each(|path| sealed.pin(path))?;
    // Their owners replace and remove these at any moment, which must not fail a launch.
    plan.state_of_other_worktrees().iter().for_each(|path| _ = wall::freeze(path));
    for path in
        guarded.read_only.iter().filter(|path| !plan.agent_rewrites(path) && !places.has_copy_of(path))
    {
        match plan.git_config_without_login(path) {
            Some(copy) => wall::cover(path, &copy, &dir.tmp())?,
            None => wall::freeze(path)?,
        }
    }
    own_copies.iter().try_for_each(|(mount, path)| mount.attach(path))?;
    for place in places.all.iter().filter(|place| matches!(place.kind, Kind::GitConfig | Kind::Settings)) {
        place.copy.iter().try_for_each(|(_, seen)| wall::link_over(&place.path, seen, &dir.tmp()))?;
    }
    // A file in memory is made and removed many times faster.
    let memory = Some(real(Path::new(SHARED_MEMORY))).filter(|it| sealed.copies.contains(it));
    let scratch = memory.filter(|it| {
        !plan.judge.granted.covers(it) && !plan.judge.frozen.covers(it) && !plan.judge.hidden.covers(it)
    });
    let scratch = scratch.unwrap_or_else(|| dir.tmp());
    for path in &guarded.hidden {
        match stand_in::of(path) {
            Some(keys) => wall::cover(path, &keys, &scratch)?,
            None => sealed.hide(path)?,
        }
    }
    for (guard, path) in
        plan.sealed.iter().filter(|(_, path)| !guarded.hidden.contains(path) && path.exists())
    {
        match guard {
            Guard::Secret => wall::close(path, tracked_in(path, &plan.dirs.home).iter().map(|it| &**it))?,
            Guard::Protected => wall::freeze(path)?,
        }
    }
    let is_open = |path: &PathBuf| {
        !guarded.hidden.contains(path)
            && !plan.sealed.iter().any(|(guard, it)| *guard == Guard::Secret && path.starts_with(it))
    };
    for (path, shown) in plan.files.in_worktree.iter().filter(|(path, _)| is_open(path)) {
        wall::cover(path, launch.shown(path, shown), &dir.tmp())?;
    }
    // The old working folder lies beneath the new mounts.
    let cwd = &plan.options.call.cwd;
    env::set_current_dir(cwd)
        .with_context(|| format!("cannot enter {}; start in another folder", cwd.display()))
}

/// Read all but the secrets, and write only what is granted. `copies` are the session's own stand-ins.
fn access(plan: &Plan, dir: &SessionDir, copies: &[PathBuf]) -> Access {
    let (judge, own) = (&plan.judge, [dir.0.clone(), wrappers_dir(&plan.dirs)]);
    // Seals cover what lies inside a grant. Without them Landlock has to go around it.
    let guarded = judge.hidden.starts().chain(plan.files.ours.iter().chain(&own).map(PathBuf::as_path));
    // No user's grant may turn one of the machine's entries from enforced into detected.
    let of_machine = judge.frozen.iter().filter(|(_, why)| why.is_machine()).map(|(path, _)| path);
    let guarded: Vec<_> = guarded.chain(of_machine).filter(|_| !plan.kernel.has_seals()).collect();
    let mut writable: Vec<_> =
        judge.granted.starts().flat_map(|grant| around(grant, guarded.iter().copied())).collect();
    let kept: Vec<_> = judge.private.holes().chain([&*dir.0]).filter(|_| !plan.kernel.has_seals()).collect();
    let shared = DEVICES.map(PathBuf::from).into_iter().chain(shared_tmp(plan));
    writable.extend(shared.flat_map(|path| around(&path, kept.iter().copied())));
    let open_copies = if plan.kernel.has_seals() { dir.copies() } else { dir.open_copies(plan) };
    writable.extend(copies.iter().cloned().chain([dir.tmp(), open_copies, plan.files.caches.own()]));

    let unread = || judge.hidden.starts().chain([Path::new("/dev")]);
    let readable =
        [Path::new("/")].into_iter().chain(judge.hidden.holes()).flat_map(|start| around(start, unread()));
    let copies = plan.files.mixed.iter().filter(|_| plan.kernel.has_seals()).map(|file| file.path.clone());
    Access {
        readable: readable.chain(copies).filter(|path| !lies_in(path, &writable)).collect(),
        sockets: plan.files.sockets.iter().cloned().chain([dir.socket()]).collect(),
        writable,
    }
}
