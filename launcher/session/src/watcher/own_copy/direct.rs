//! Without seals the session writes git's real config and hooks. What could run a program is taken out of force
//! at once, and goes on holding for this session alone.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use agent_shim_fs::disk;
use agent_shim_fs::merge::{Change, Format};
use agent_shim_sys::lock::ByteLocks;

use super::{Followed, Wanted, guard, harmless};
use crate::own_copy::Kind;
use crate::proposals::State;
use crate::proposals::accepted::{self, is_accepted};
use crate::shared::Launch;

/// The byte that a watcher holds while it looks. Each session with a live command holds one of the others.
const TURN: u64 = 0;
const SLOTS: std::ops::Range<u64> = 1..128;

/// This session among the others in its repository.
pub(super) struct Session {
    launch: &'static Launch,
    locks: Option<ByteLocks>,
    /// Set while a command is alive.
    slot: Option<u64>,
    pub is_closing: bool,
}

#[derive(Default)]
pub(super) struct Taken {
    settings: Vec<Change>,
    hooks: BTreeMap<PathBuf, Hook>,
    has_waited: bool,
}

struct Hook {
    planted: State,
    /// What stands in its place.
    guarded: State,
    /// The file that the session wrote, which it may still have open, and what that held.
    source: Option<(File, State)>,
}

#[derive(PartialEq)]
pub(super) enum Author {
    Operator,
    Another,
    This,
    /// This session or another.
    Unknown,
}

impl Session {
    pub fn new(launch: &'static Launch) -> Self {
        let plan = &launch.plan;
        let locks = plan.repo.common_dir.as_ref().and_then(|dir| {
            let (all, name) = (plan.dirs.state.join("copies"), blake3::hash(disk::bytes(dir)).to_hex());
            ByteLocks::open(&all.join(format!("{}.lock", &name[..16]))).ok()
        });
        let mut session = Self { launch, locks, slot: None, is_closing: false };
        session.set_busy(true);
        session
    }

    pub fn is_busy(&self) -> bool {
        self.slot.is_some()
    }

    pub fn set_busy(&mut self, is_busy: bool) {
        let _ = self.locks.iter().zip(self.slot).try_for_each(|(locks, slot)| locks.release(slot));
        let take = |locks: &ByteLocks| SLOTS.into_iter().find(|slot| locks.try_take(*slot).unwrap_or(false));
        self.slot = is_busy.then(|| self.locks.as_ref().and_then(take).unwrap_or(SLOTS.end));
    }

    fn author(&self, path: &Path, now: &State) -> Author {
        self.author_unless(is_accepted(&self.launch.plan.dirs, path, now, self.launch.places.since))
    }

    /// The same, where the change may be one that names no program.
    pub fn author_of_change(&self, path: &Path, base: &State, now: &State) -> Author {
        let Launch { plan, places, .. } = self.launch;
        match accepted::digest(path, base) == accepted::digest(path, now) {
            true => self.author_unless(accepted::is_accepted_exactly(&plan.dirs, path, now, places.since)),
            false => self.author(path, now),
        }
    }

    fn author_unless(&self, is_accepted: bool) -> Author {
        let is_held = |locks: &ByteLocks| SLOTS.into_iter().any(|slot| locks.is_held(slot).unwrap_or(true));
        match (self.is_busy(), self.locks.as_ref().is_some_and(is_held)) {
            _ if is_accepted => Author::Operator,
            (false, false) => Author::Operator,
            (false, true) => Author::Another,
            (true, false) => Author::This,
            (true, true) => Author::Unknown,
        }
    }

    pub fn put(&self, path: &Path, state: &State) -> bool {
        accepted::note(&self.launch.plan.dirs, path, state);
        state.write(path).is_ok()
    }
}

pub(super) fn sync(session: &Session, followed: &mut Followed, files: &[PathBuf]) -> Wanted {
    // A watcher that is stopped must not stop this one.
    let has_turn = session.locks.as_ref().is_none_or(|locks| locks.try_take(TURN).unwrap_or(true));
    if !has_turn && !session.is_closing && !std::mem::replace(&mut followed.taken.has_waited, true) {
        followed.seen.clear();
        return Wanted::new();
    }
    let wanted = match followed.place.kind {
        Kind::GitConfig => config(session, followed).into_iter().collect(),
        _ => {
            let link = linked_dir(session, followed);
            link.into_iter().chain(files.iter().filter_map(|file| hook(session, followed, file))).collect()
        }
    };
    followed.taken.has_waited &= followed.seen.is_empty();
    let _ = session.locks.as_ref().map(|locks| locks.release(TURN));
    wanted
}

fn config(session: &Session, followed: &mut Followed) -> Option<(PathBuf, State, State)> {
    let Followed { place, bases, taken, seen, .. } = followed;
    let (path, now) = (&place.real, State::read(&place.real));
    let base = bases.get_mut(path).filter(|_| now != State::Absent)?;
    let before = base.text()?;
    let changes = now.text().and_then(|after| Format::Git.changes(before, after));
    let sorted = changes.map(|changes| harmless::split(session.launch, place, changes));
    let held = sorted.as_ref().map(|(_, held)| held);
    let held = held.filter(|_| now.text().is_some_and(|after| harmless::runs_the_same(before, after)));
    let is_only_out_of_scope = || {
        held.is_some_and(|all| all.iter().all(|it| harmless::is_harmless(&session.launch.plan, place, it)))
    };
    let author = match held.is_some_and(Vec::is_empty) {
        true => Author::Operator,
        false => match session.author_of_change(path, base, &now) {
            // That session may have no scope, and then it lets the change stand.
            Author::Another if is_only_out_of_scope() => Author::Operator,
            author => author,
        },
    };
    if author == Author::Operator {
        *base = now;
    } else if author != Author::Another {
        let Some((harmless, held)) = sorted else {
            return session.put(path, base).then(|| (path.clone(), base.clone(), now));
        };
        let clean =
            Format::Git.apply(before, &harmless).map_or_else(|| base.clone(), |text| base.with_text(text));
        // Git's lock would fail a git that is between two of its writes. One that gets in first is made up for.
        accepted::note(&session.launch.plan.dirs, path, &clean);
        seen.clear();
        if let Some(newer) = clean.exchange(path).ok()?.filter(|old| *old != now) {
            let _ = newer.write(path);
            return None;
        }
        *base = clean;
        if author == Author::This {
            let file =
                session.launch.dir.open_copies(&session.launch.plan).join(crate::session_dir::HELD_CONFIG);
            let text = Format::Git.apply(State::read(&file).text().unwrap_or_default(), &held);
            let _ = text.map(|text| State::Absent.with_text(text).write(&file));
        }
        taken.settings.retain(|old| held.iter().all(|new| new.key != old.key));
        taken.settings.extend(held);
    } else {
        seen.clear();
    }
    let wanted = Format::Git.apply(base.text()?, &taken.settings).filter(|_| !taken.settings.is_empty())?;
    Some((path.clone(), base.clone(), base.with_text(wanted)))
}

/// A link in the folder's place would put any hooks in force.
fn linked_dir(session: &Session, followed: &Followed) -> Option<(PathBuf, State, State)> {
    let dir = &followed.place.real;
    let link = Some(State::read(dir)).filter(|now| matches!(now, State::Link(_)))?;
    matches!(session.author(dir, &link), Author::This | Author::Unknown).then_some(())?;
    State::Absent.write(dir).and_then(|()| fs::create_dir(dir)).ok()?;
    Some((dir.clone(), State::Dir, link))
}

fn hook(session: &Session, followed: &mut Followed, path: &Path) -> Option<(PathBuf, State, State)> {
    let Followed { bases, taken, seen, .. } = followed;
    let (base, known) = (bases.entry(path.into()).or_default(), taken.hooks.remove(path));
    let source = disk::open(disk::bytes(path)).ok().map(|(file, _)| file);
    let now = source.as_ref().map_or_else(|| State::read(path), State::of);
    let (planted, source, author) = match known {
        Some(Hook { planted, guarded, source })
            if now.text() == guarded.text() && now.mode().is_some() == guarded.mode().is_some() =>
        {
            let rewritten =
                source.as_ref().map(|(file, was)| (State::of(file), was)).filter(|(now, was)| now != *was);
            let planted = match (rewritten, planted, now.mode()) {
                (Some((more, _)), ..) => guard::without(more, &session.launch.dir),
                (_, State::File { content, .. }, Some(mode)) if now != guarded => {
                    State::File { content, mode }
                }
                (_, planted, _) => planted,
            };
            (planted, source.map(|(file, _)| file), Author::This)
        }
        known if now == *base || now == State::Dir => {
            return known.map(|_| (path.into(), base.clone(), base.clone()));
        }
        _ => (guard::without(now.clone(), &session.launch.dir), source, session.author(path, &now)),
    };
    let guarded = match author {
        Author::Operator => {
            *base = now;
            return None;
        }
        Author::Another => {
            seen.clear();
            return None;
        }
        Author::This if !session.is_closing && planted != *base => {
            guard::of(path, &planted, base, session.launch)
        }
        _ => None,
    };
    let is_put = guarded.as_ref().is_some_and(|guarded| *guarded == now || session.put(path, guarded));
    match guarded.filter(|_| is_put) {
        Some(guarded) => {
            // A write to the old file changes no path.
            seen.clear();
            let source = source.map(|file| (State::of(&file), file)).map(|(was, file)| (file, was));
            taken.hooks.insert(path.into(), Hook { planted: planted.clone(), guarded, source });
        }
        None => _ = session.put(path, base),
    }
    Some((path.into(), base.clone(), planted))
}
