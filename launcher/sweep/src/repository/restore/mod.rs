//! Taking moves back. What is there now is captured first, so nothing is lost and the moves can be made again.

mod files;
mod lock;
mod refs;
mod settings;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;

use agent_shim_fs::disk;
use agent_shim_fs::git::refs::{LogEntry, Target};
use anyhow::Result;
use gix::bstr::BString;
use refs::{Update, Updates};

use super::keeper::Keeper;
use super::listing::Listings;
use super::moves::{Move, Owner, Part, Proof, lost_logs, missing, net};
use super::scan::Care;
use super::view::{MAIN, STASH, View, file_digest, values_digest};
use crate::node::Hash;
use crate::store::Store;

const CHANGED_MEANWHILE: &str = "it changed during the undo";

#[derive(Clone, PartialEq)]
pub enum Outcome {
    Done,
    /// It stays on purpose, and nothing is lost by that.
    Spared(String),
    Left(String),
}

/// A move that was not already taken back.
pub struct Restored {
    pub of: Move,
    pub outcome: Outcome,
}

impl Restored {
    /// What it is, as a path for a file and by name for a ref.
    pub fn what(&self, worktree: &[u8], own: &super::Own) -> String {
        let Move { folder, area, part, .. } = &self.of;
        let shown = |name: &[u8]| {
            let path = disk::join(&disk::join(folder, area), name);
            crate::findings::shown(worktree, path.strip_suffix(b"/").unwrap_or(&path)).display().to_string()
        };
        let name = match part {
            Part::Folder => return shown(b""),
            Part::Index => return shown(b"index"),
            Part::File(path) => return shown(path),
            Part::History => return format!("objects and logs in {}", shown(b"")),
            Part::Setting(key) => return format!("{key} in {}", shown(b"config")),
            Part::Stash(id) => format!("stash {id:.12}"),
            Part::Ref(_) if *folder == own.common_dir => {
                self.of.ref_name(own.area()).unwrap_or_default().to_string()
            }
            Part::Ref(name) => BString::from(&name[..]).to_string(),
        };
        if *folder == own.common_dir { name } else { format!("{name} in {}", shown(b"")) }
    }
}

#[derive(Clone, Copy)]
pub struct Selection {
    pub only_violations: bool,
    pub is_redo: bool,
    /// Also the moves that nothing shows to be the session's.
    pub is_forced: bool,
}

impl Selection {
    fn of(self, moves: &[Move]) -> Vec<Move> {
        let mut moves = net(moves.iter().filter(|it| it.violation == self.only_violations).cloned());
        moves.retain(|it| it.owner == Owner::Session);
        // The remote's branch has moved for good, and the next fetch would say so.
        let added = moves.iter().filter(|it| it.before.is_none()).filter_map(|it| match &it.part {
            Part::Setting(key) => {
                Some(format!("refs/remotes/{}/", key.strip_prefix("remote.")?.strip_suffix(".url")?))
            }
            _ => None,
        });
        let added: Vec<_> = added.collect();
        let goes_with_its_remote = |it: &Move| matches!(&it.part, Part::Ref(name) if added.iter().any(|dir| name.starts_with(dir.as_bytes())));
        moves.retain(|it| it.violation || !it.is_remote() || it.after.is_none() || goes_with_its_remote(it));
        match self.is_redo {
            true => {
                moves.into_iter().rev().filter(|it| it.part != Part::History).map(Move::reversed).collect()
            }
            false => moves,
        }
    }
}

/// Takes back the session's own among `moves`, which are oldest first, unless a part has moved again.
/// With `is_dry` it only says what it would do.
pub fn restore(
    store: &mut Store,
    moves: &[Move],
    selection: Selection,
    max_size: u64,
    is_dry: bool,
) -> Result<Vec<Restored>> {
    let moves = selection.of(moves);
    let mut all = Vec::new();
    // A submodule's git folder lies in that of its parent.
    for folder in moves.iter().map(|it| &it.folder).collect::<BTreeSet<_>>() {
        let moves = moves.iter().rev().filter(|it| it.folder == *folder);
        let (whole, mut parts): (Vec<_>, Vec<_>) = moves.partition(|it| it.part == Part::Folder);
        let mut keeper = Keeper::open(store, [folder.clone()], max_size);
        let mut stage = |act: &mut dyn FnMut(&Site) -> io::Result<()>| -> Result<()> {
            let root = keeper.capture(store, Care::Contents)?.root(folder);
            let listings = Listings::new(store);
            Ok(act(&Site {
                folder,
                now: &View::new(&listings, root)?,
                is_dry,
                is_forced: selection.is_forced,
            })?)
        };
        if !whole.is_empty() {
            stage(&mut |site| {
                for it in whole.iter().rev() {
                    let Some(outcome) = site.restore_folder(it)? else { continue };
                    // The rest of the area comes and goes with it.
                    parts.retain(|part| part.area != it.area || !is_dry && it.before.is_some());
                    all.push(Restored { of: (*it).clone(), outcome });
                }
                parts.retain(|part| !whole.iter().any(|it| it.before.is_none() && it.area == part.area));
                Ok(())
            })?;
        }
        stage(&mut |site| site.restore_parts(&parts).map(|restored| all.extend(restored)))?;
        keeper.save(store);
    }
    Ok(all)
}

/// A git folder, and what it holds now.
struct Site<'s> {
    folder: &'s [u8],
    now: &'s View<'s>,
    is_dry: bool,
    is_forced: bool,
}

/// For a move that may well be the operator's.
fn held_back(it: &Move) -> Outcome {
    let reason = "no git command of the session changed it, so you may have; --yes takes it back".into();
    let may_be_a_loss = it.after.is_none() && !it.is_remote();
    if it.proof == Proof::Lacking || may_be_a_loss { Outcome::Left(reason) } else { Outcome::Spared(reason) }
}

fn outcome(result: io::Result<()>) -> Outcome {
    result.map_or_else(|error| Outcome::Left(error.to_string()), |()| Outcome::Done)
}

impl<'s> Site<'s> {
    fn restore_folder(&self, it: &Move) -> io::Result<Option<Outcome>> {
        let [to, from] = it.roots.map(|root| View::new(&self.now.listings, root));
        let (to, from) = (to?, from?);
        if it.before.is_some() {
            let is_back = self.now.is_sound(&it.area)?;
            return Ok((!is_back).then(|| outcome(self.put_folder(&it.area, [&to, &from]))));
        }
        // The config, which says how refs are stored, may have gone with the other files.
        let now = from.with_root(self.now.root);
        if !now.is_sound(&it.area)? {
            return Ok(None);
        }
        let is_as_restored = now.stack(&it.area)?.refs == from.stack(&it.area)?.refs
            && now.index_digest(&it.area)? == from.index_digest(&it.area)?;
        Ok(Some(match is_as_restored {
            true => outcome(self.put_folder(&it.area, [&to, &from])),
            false => Outcome::Left("it has been used since the undo".into()),
        }))
    }

    /// `moves` are newest first.
    fn restore_parts(&self, moves: &[&Move]) -> io::Result<Vec<Restored>> {
        let mut views = HashMap::<Hash, View>::new();
        for root in moves.iter().flat_map(|it| it.roots).collect::<BTreeSet<_>>() {
            views.insert(root, View::new(&self.now.listings, root)?);
        }
        let (mut restored, mut objects) = (Vec::new(), HashMap::new());
        let (mut updates, mut settings) = (BTreeMap::<&[u8], Updates>::new(), Vec::new());
        for it in moves {
            let (to, from) = (&views[&it.roots[0]], &views[&it.roots[1]]);
            let updates = updates.entry(&it.area).or_default();
            let verdict = match self.stands(it, updates)? {
                _ if it.part == Part::History => None,
                now if now == it.before => continue,
                _ if it.proof != Proof::Shown && !self.is_forced => Some(held_back(it)),
                now if now != it.after => Some(Outcome::Left("it changed again after the run".into())),
                _ if !self.now.is_sound(&it.area)? => {
                    Some(Outcome::Left("its git folder is gone or damaged".into()))
                }
                _ => self.user_of(it)?.map(|area| Outcome::Spared(format!("{area} has it checked out"))),
            };
            if let Some(outcome) = verdict {
                restored.push(Restored { of: (*it).clone(), outcome });
                continue;
            }
            let key = self.now.listings.dir(to.root, b"objects")?;
            let is_first = !objects.contains_key(&key);
            let put = objects.entry(key).or_insert_with(|| self.put_objects(to).map_err(|it| it.to_string()));
            let outcome = match (&it.part, &*put) {
                (Part::History, put) => match (self.plan_logs(&it.area, [to, from], updates)?, put) {
                    (_, Err(reason)) => Outcome::Left(reason.clone()),
                    (has_logs, Ok(has_objects)) if has_logs || *has_objects && is_first => Outcome::Done,
                    _ => continue,
                },
                (_, Err(reason)) if it.before.is_some() && !self.holds_commit(it) => {
                    Outcome::Left(reason.clone())
                }
                (Part::Index, _) => outcome(self.put_index(&it.area, to)),
                (Part::File(path), _) => {
                    outcome(self.put(&disk::join(&it.area, path), to.find(&it.area, path)?.as_ref()))
                }
                (Part::Ref(name), _) => outcome(self.plan_ref(it, name, to, updates)),
                (Part::Setting(key), _) => {
                    settings.push((&key[..], to.harmless_settings().remove(key).unwrap_or_default()));
                    Outcome::Done
                }
                (Part::Stash(id), _) => outcome(self.plan_stash(id, to, updates)),
                (Part::Folder, _) => continue,
            };
            restored.push(Restored { of: (*it).clone(), outcome });
        }
        for (area, updates) in &updates {
            let failures = self.write_refs(area, updates);
            for it in restored.iter_mut().filter(|it| it.of.area == *area && it.outcome == Outcome::Done) {
                let failure = match &it.of.part {
                    Part::History => failures.values().next(),
                    _ => it.of.ref_name(area).and_then(|name| failures.get(&name)),
                };
                it.outcome = failure.cloned().map_or(Outcome::Done, Outcome::Left);
            }
        }
        if let Err(error) = self.put_settings(&settings) {
            let is_planned =
                |it: &&mut Restored| matches!(it.of.part, Part::Setting(_)) && it.outcome == Outcome::Done;
            restored
                .iter_mut()
                .filter(is_planned)
                .for_each(|it| it.outcome = Outcome::Left(error.to_string()));
        }
        restored.reverse();
        Ok(restored)
    }

    /// Where the part stands, counting the updates that are planned.
    fn stands(&self, it: &Move, updates: &Updates) -> io::Result<Option<String>> {
        Ok(match &it.part {
            Part::Ref(name) => self.planned(&it.area, name, updates)?.target.map(|target| target.to_string()),
            Part::Stash(id) => {
                let Update { target, log } = self.planned(MAIN, STASH, updates)?;
                log.iter().map(|entry| entry.new.to_string()).find(|found| found == id && target.is_some())
            }
            Part::Setting(key) => self.now.harmless_settings().get(key).map(|it| values_digest(it)),
            Part::Index => self.now.index_digest(&it.area)?,
            Part::File(path) => self.now.find(&it.area, path)?.as_ref().map(file_digest),
            Part::Folder | Part::History => None,
        })
    }

    fn planned(&self, area: &[u8], name: &[u8], updates: &Updates) -> io::Result<Update> {
        let present = || Ok(Update { target: self.now.target(area, name)?, log: self.now.log(area, name)? });
        updates.get(name).cloned().map_or_else(present, Ok)
    }

    fn holds_commit(&self, it: &Move) -> bool {
        let dirs = [disk::join(self.folder, "objects")];
        let id = it.before.as_ref().and_then(|id| gix::ObjectId::from_hex(id.as_bytes()).ok());
        let objects = agent_shim_fs::git::objects::Objects::new(&dirs, self.now.hash);
        it.ref_name(MAIN).is_some() && id.is_none_or(|id| objects.holds(id))
    }

    /// The worktree that came with a new branch. It stays, as new repositories do, so its branch must.
    fn user_of(&self, it: &Move) -> io::Result<Option<BString>> {
        let (Part::Ref(name), None) = (&it.part, &it.before) else { return Ok(None) };
        let older = View::new(&self.now.listings, it.roots[0])?.areas()?;
        let is_on_it = |area: &&Vec<u8>| self.now.head(area).is_ok_and(|(branch, _)| branch == name[..]);
        Ok(self.now.areas()?.difference(&older).find(is_on_it).map(|area| area[..].into()))
    }

    /// The log gets back what it had, and says where the ref was, so that git too can find that commit again.
    fn plan_ref(&self, it: &Move, name: &[u8], to: &View, updates: &mut Updates) -> io::Result<()> {
        let target = it.before.as_ref().map(|text| Target::parse(text.as_bytes(), to.hash));
        let Update { target: old, log } = self.planned(&it.area, name, updates)?;
        let mut log = merged(log, to.log(&it.area, name)?);
        let new = target.as_ref().and_then(Target::id).or(to.follow(&it.area, name)?.1);
        let ids = (self.now.follow(&it.area, name)?.1, new);
        match ids {
            _ if target.is_none() => log.clear(),
            (Some(from), Some(new)) if old.is_some() && from != new && !log.is_empty() && name != STASH => {
                log.push(LogEntry {
                    old: from,
                    new,
                    name: "agent-shim".into(),
                    email: "agent-shim@localhost".into(),
                    seconds: jiff::Timestamp::now().as_second() as u64,
                    zone: 0,
                    message: "agent-shim undo".into(),
                });
            }
            _ => {}
        }
        updates.insert(name.into(), Update { target, log });
        Ok(())
    }

    fn plan_stash(&self, id: &str, to: &View, updates: &mut Updates) -> io::Result<()> {
        let (planned, wanted) = (self.planned(MAIN, STASH, updates)?, to.stashes()?);
        let mut log = planned.target.map_or(Vec::new(), |_| planned.log);
        log.retain(|entry| entry.new != id);
        log.extend(wanted.iter().filter(|entry| entry.new == id).cloned());
        // Several can be made in one second, so they take the order that they had. Newer ones stay on top.
        log.sort_by_key(|entry| wanted.iter().position(|it| it.new == entry.new).unwrap_or(usize::MAX));
        let mut below = self.now.hash.null();
        for entry in &mut log {
            entry.old = std::mem::replace(&mut below, entry.new);
        }
        updates.insert(STASH.into(), Update { target: log.last().map(|top| Target::Id(top.new)), log });
        Ok(())
    }

    /// Returns whether any log lacks entries.
    fn plan_logs(&self, area: &[u8], views: [&View; 2], updates: &mut Updates) -> io::Result<bool> {
        let mut is_any = false;
        for (name, entries) in lost_logs(views, area)? {
            let Update { target, log } = self.planned(area, &name, updates)?;
            if target.is_some() && !missing(entries.clone(), &log).is_empty() {
                is_any = true;
                updates.insert(name, Update { target, log: merged(log, entries) });
            }
        }
        Ok(is_any)
    }
}

/// A log with those of the `older` entries that it lacks.
fn merged(log: Vec<LogEntry>, older: Vec<LogEntry>) -> Vec<LogEntry> {
    if missing(older.clone(), &log).is_empty() {
        return log;
    }
    let mut all = [older.clone(), missing(log, &older)].concat();
    all.sort_by_key(|entry| entry.seconds);
    all
}
