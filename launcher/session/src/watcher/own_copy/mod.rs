//! Keeps the session's own copies and the real files in step, and makes proposals of what may not flow out.
//!
//! It looks before each exec and at short intervals. Events would miss a write through another name or a mapping.

mod answers;
mod copied;
mod direct;
mod guard;
mod harmless;
mod shared;
mod variables;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex};
use std::time::Duration;
use std::{io, thread};

use agent_shim_fs::disk;
use agent_shim_fs::merge::Format;
use agent_shim_fs::meta::Meta;
use agent_shim_policy::Reason;
use agent_shim_sweep::{Findings, Violation};
use agent_shim_sys::sync::locked;
use rustix::fs::CWD;
use rustix::process::Pid;

use super::Watch;
use crate::own_copy::{Kind, Place, TICK, files_in};
use crate::plan::Plan;
use crate::proposals::accepted::{digest, is_accepted};
use crate::proposals::{Proposal, State};
use crate::shared::Launch;

const WHILE_BUSY: Duration = Duration::from_millis(15);
const WHILE_IDLE: Duration = Duration::from_millis(500);

pub struct OwnCopies {
    inner: Mutex<Inner>,
    wake: Condvar,
}

struct Inner {
    launch: &'static Launch,
    places: Vec<Followed>,
    /// Made at the first look, so that the launch does not wait for it.
    shared: OnceCell<Option<shared::Shared>>,
    /// The paths among those that have had a proposal.
    taken_back: BTreeSet<PathBuf>,
    session: direct::Session,
    variables: variables::Variables,
    proposals: BTreeMap<PathBuf, Proposal>,
    is_over: bool,
}

struct Followed {
    place: &'static Place,
    /// Each real file as it was when the two sides last agreed.
    bases: BTreeMap<PathBuf, State>,
    /// The paths of the last look. Empty if the next has to look again whatever they show.
    seen: Vec<(PathBuf, Option<Meta>)>,
    taken: direct::Taken,
    /// Git's real config came to name other programs while a command was alive, and its link may have been gone.
    /// The second wall keeps commands from the agent's settings, linked or not.
    is_in_doubt: bool,
    /// Set for a granted file.
    at_launch: Option<Meta>,
}

/// What a real file would become.
type Wanted = Vec<(PathBuf, State, State)>;

impl OwnCopies {
    pub fn new(launch: &'static Launch) -> Self {
        let follow = |place: &'static Place| Followed {
            place,
            bases: place.files.clone(),
            seen: Vec::new(),
            taken: direct::Taken::default(),
            is_in_doubt: false,
            at_launch: (place.kind == Kind::Granted).then(|| look(&place.real)).flatten(),
        };
        let places = launch.places.all.iter().map(follow).collect();
        let inner = Inner {
            launch,
            places,
            shared: OnceCell::new(),
            taken_back: BTreeSet::new(),
            session: direct::Session::new(launch),
            variables: variables::Variables::new(&launch.plan),
            proposals: BTreeMap::new(),
            is_over: false,
        };
        Self { inner: inner.into(), wake: Condvar::new() }
    }

    pub fn serve(&'static self, agent: Pid) -> io::Result<()> {
        let work = move || loop {
            let inner = locked(&self.inner);
            inner.shared.get_or_init(|| shared::Shared::new(inner.launch));
            let pause = if inner.session.is_busy() { WHILE_BUSY } else { WHILE_IDLE };
            let _ = self.wake.wait_timeout(inner, pause).map(|(mut inner, _)| inner.sync(agent));
        };
        if locked(&self.inner).places.is_empty() {
            Ok(())
        } else {
            thread::Builder::new().spawn(work).map(drop)
        }
    }

    /// `member` is any process of the session.
    pub fn sync(&self, member: Pid) {
        locked(&self.inner).sync(member);
    }

    pub fn planted_variables(&self) -> variables::Planted {
        locked(&self.inner).variables.planted.clone()
    }

    /// While no command is alive, what changes is the operator's doing.
    pub fn set_busy(&self, is_busy: bool, member: Pid) {
        let mut inner = locked(&self.inner);
        if inner.session.is_busy() != is_busy {
            inner.sync(member);
            inner.session.set_busy(is_busy);
            self.wake.notify_one();
        }
    }
}

impl Watch {
    /// Call it before each sweep. From then on nothing holds in the real files. Returns the places with proposals.
    pub(super) fn close_own_copies(&self, is_over: bool) -> Vec<Violation> {
        let (plan, mut inner) = (&self.launch.plan, locked(&self.own_copies.inner));
        inner.session.is_closing = true;
        inner.places.iter_mut().for_each(|followed| followed.seen.clear());
        inner.sync(self.agent);
        let mut proposed = Vec::new();
        for place in &self.launch.places.all {
            if place.kind == Kind::Answers {
                inner.propose(place, answers::take_out(self, place).into_iter().collect());
                if is_over {
                    place.remove_new_dir();
                }
            }

            let own = inner
                .proposals
                .values()
                .filter(|it| it.path.starts_with(&place.real) && it.is_saved(&plan.dirs));
            let (path, what) = match own.collect::<Vec<_>>()[..] {
                [] => continue,
                [one] => (&one.path, one.summary()),
                ref all => (&place.real, format!("{} files", all.len())),
            };
            proposed.push(Violation::new(plan.shown(path), Reason::Other(format!("proposed: {what}")), None));
        }
        let taken_back = inner.taken_back.iter().filter_map(|path| inner.proposals.get(path));
        proposed.extend(taken_back.filter(|it| it.is_saved(&plan.dirs)).map(|it| {
            Violation::new(plan.shown(&it.path), Reason::Other(format!("proposed: {}", it.summary())), None)
        }));
        inner.is_over = is_over;
        proposed
    }

    /// What `ack` or a watcher wrote is not the session's doing. Nor is a write to its own hooks
    /// forbidden, as the probe would have it; the probe's findings start at `first_of_probe`.
    pub(super) fn add_own_copies(
        &self,
        findings: &mut Findings,
        first_of_probe: usize,
        proposed: Vec<Violation>,
    ) {
        let Launch { plan, places, .. } = self.launch;
        let of_probe = findings.violations.split_off(first_of_probe);
        let full = |it: &Violation| plan.repo.worktree.join(&it.path);
        let is_own = |it: &Violation| {
            places.all.iter().any(|place| place.is_dir() && full(it).starts_with(&place.real))
        };
        findings.violations.extend(of_probe.into_iter().filter(|it| !is_own(it)));
        let inner = locked(&self.own_copies.inner);
        // Only now, or the sweep would find them deleted.
        if inner.is_over {
            places.remove_stands();
        }
        let stands = |it: &Violation| {
            let path = full(it);
            !inner.places.iter().filter(|followed| path.starts_with(&followed.place.real)).any(|followed| {
                followed.is_operators(plan)
                    || is_accepted(&plan.dirs, &path, &State::read(&path), places.since)
            })
        };
        findings.violations.retain(stands);
        findings.awaiting_ack.retain(stands);
        let notice =
            |it: &Violation| format!("{} waits for `agent-shim ack`; {}", it.path.display(), it.rule);
        findings.notices.extend(proposed.iter().map(notice));
        findings.awaiting_ack.extend(proposed);
    }
}

impl Inner {
    fn sync(&mut self, member: Pid) {
        self.variables.sync(self.session.is_busy());
        self.shared.get_or_init(|| shared::Shared::new(self.launch));
        let shared = self.shared.get_mut().and_then(Option::as_mut).filter(|_| !self.is_over);
        for (path, before, after) in shared.map(|it| it.sync(&self.session)).unwrap_or_default() {
            let is_global =
                self.launch.plan.repo.common_dir.as_ref().is_none_or(|dir| !path.starts_with(dir));
            self.taken_back.insert(path.clone());
            self.propose_as(Format::Whole, is_global, vec![(path, before, after)]);
        }
        for index in 0..self.places.len() {
            let followed = &mut self.places[index];
            let place = followed.place;
            let is_unchanged =
                !followed.seen.is_empty() && followed.seen.iter().all(|(path, was)| look(path) == *was);
            if is_unchanged || self.is_over || place.kind == Kind::Answers {
                continue;
            }
            let files = followed.files();
            followed.note_paths(&files);
            let (before, was) = (followed.governing(), followed.bases.get(&place.real).cloned());
            let mut wanted = match place.copy {
                Some(_) => copied::sync(self.launch, followed, &files, member),
                None => direct::sync(&self.session, followed, &files),
            };
            let Launch { plan, places, .. } = self.launch;
            let is_in_doubt = self.session.is_busy()
                && place.kind == Kind::GitConfig
                && followed.governing() != before
                && !is_accepted(&plan.dirs, &place.real, &State::read(&place.real), places.since);
            let was = was.filter(|_| is_in_doubt && place.copy.is_some());
            match was.and_then(|was| copied::hold_back(self.launch, followed, &was)) {
                Some(held) => wanted = held,
                None => followed.is_in_doubt |= is_in_doubt,
            }
            self.propose(place, wanted);
        }
    }

    fn propose(&mut self, place: &Place, wanted: Wanted) {
        let is_global = !place.is_gits() && !place.real.starts_with(&self.launch.plan.repo.worktree);
        self.propose_as(place.format(), is_global, wanted);
    }

    /// One that has not changed is not saved again, since the operator may have dropped it.
    fn propose_as(&mut self, format: Format, is_global: bool, wanted: Wanted) {
        let (plan, session) = (&self.launch.plan, self.launch.id.to_string());
        for (path, before, after) in wanted {
            let new = Proposal { path, session: session.clone(), is_global, format, before, after };
            let old = self.proposals.remove(&new.path);
            if !old
                .as_ref()
                .is_some_and(|old| old.lines() == new.lines() && old.after.mode() == new.after.mode())
            {
                let _ = old.map(|old| old.remove(&plan.dirs));
                if new.is_empty() || new.save(&plan.dirs).is_err() {
                    continue;
                }
            }
            self.proposals.insert(new.path.clone(), new);
        }
    }
}

impl Followed {
    /// Of a single file, as the two sides last agreed on it.
    fn governing(&self) -> Option<String> {
        let real = &self.place.real;
        matches!(self.place.kind, Kind::GitConfig | Kind::Settings)
            .then(|| Some(digest(real, self.bases.get(real)?)))?
    }

    /// Whether all that governs in this file is the operator's, although the session may have saved it too.
    fn is_operators(&self, plan: &Plan) -> bool {
        let Place { real, files, .. } = self.place;
        let now = digest(real, &self.place.shown(State::read(real), plan));
        let is_changed = files.get(real).is_some_and(|at_launch| digest(real, at_launch) != now);
        is_changed && !self.is_in_doubt && self.governing() == Some(now)
    }

    /// The real paths of those on either side, now or before.
    fn files(&self) -> Vec<PathBuf> {
        let place = self.place;
        if !place.is_dir() {
            return vec![place.real.clone()];
        }
        let in_copy = |(copy, _): &(PathBuf, _)| {
            files_in(copy)
                .iter()
                .filter_map(|file| Some(place.real.join(file.strip_prefix(copy).ok()?)))
                .collect::<Vec<_>>()
        };
        let mut files = files_in(&place.real);
        files.extend(place.copy.iter().flat_map(in_copy).chain(self.bases.keys().cloned()));
        files.sort();
        files.dedup();
        files
    }

    fn note_paths(&mut self, files: &[PathBuf]) {
        let real = files.iter().chain(self.place.is_dir().then_some(&self.place.real));
        let copies = real.clone().filter(|_| self.place.copy.is_some()).map(|file| self.place.copy_of(file));
        self.seen = real.cloned().chain(copies).map(|path| (path.clone(), look(&path))).collect();
        if self.seen.iter().any(|(_, meta)| is_fresh(*meta)) {
            self.seen.clear();
        }
    }
}

/// Whether a further change, within the same tick, would not show.
fn is_fresh(meta: Option<Meta>) -> bool {
    let now = jiff::Timestamp::now().as_nanosecond() as i64;
    meta.is_some_and(|it| now.abs_diff(it.changed) < TICK.as_nanos() as u64)
}

fn look(path: &Path) -> Option<Meta> {
    disk::stat(CWD, path).ok()
}
