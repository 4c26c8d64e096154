//! With seals: the operator's changes flow to the copy, and the session's harmless ones to the real file.

use std::path::{Path, PathBuf};

use agent_shim_fs::merge::Format;
use agent_shim_fs::meta::Meta;
use agent_shim_wall as wall;
use rustix::fs::FileType;
use rustix::process::Pid;

use super::{Followed, Wanted, harmless, look};
use crate::own_copy::{Kind, Place};
use crate::plan::Plan;
use crate::proposals::state::{with_git_lock, write_in_place};
use crate::proposals::{Proposal, State};
use crate::shared::Launch;
use crate::watcher::mounts;

pub(super) fn sync(launch: &Launch, followed: &mut Followed, files: &[PathBuf], member: Pid) -> Wanted {
    let (plan, place, mut wanted) = (&launch.plan, followed.place, Wanted::new());
    let inode = |meta: Option<Meta>| meta.map(|it| it.inode);
    if place.kind == Kind::Granted
        && followed.bases.is_empty()
        && inode(look(&place.real)) == inode(followed.at_launch)
    {
        return wanted;
    }
    for file in files {
        let base = followed.bases.entry(file.clone()).or_default();
        match flow_in(plan, place, file, base) {
            Some(own) => {
                if flow_out(launch, place, file, base, &own).is_none() {
                    followed.seen.clear();
                }
                wanted.push((file.clone(), base.clone(), own));
            }
            None => followed.seen.clear(),
        }
    }
    followed
        .bases
        .retain(|file, base| *base != State::Absent || State::read(&place.copy_of(file)) != State::Absent);
    if !place.is_dir() && link_again(launch, place, member).is_none() {
        followed.seen.clear();
    }
    wanted
}

/// Replacing git's config drops its link for a moment, so what came while a command was alive may be the session's. What
/// could run a program goes out of the real file again, and stays in the copy. `was` is the file before that change.
pub(super) fn hold_back(launch: &Launch, followed: &mut Followed, was: &State) -> Option<Wanted> {
    let (plan, place) = (&launch.plan, followed.place);
    let (file, base) = (&place.real, followed.bases.get_mut(&place.real)?);
    let changes = Format::Git.changes(was.text()?, base.text()?)?.into_iter();
    let back: Vec<_> =
        changes.filter(|it| !harmless::is_harmless(plan, place, it)).map(|it| it.reversed()).collect();
    // A proposal is made from the copy, which lacks the logins.
    let hidden = Format::Git.changes(base.text()?, State::read(file).text()?)?;
    hidden.iter().all(|login| back.iter().all(|it| it.key != login.key)).then_some(())?;
    let agreed = Format::Git
        .apply(base.text()?, &back)
        .filter(|text| harmless::runs_the_same(was.text().unwrap_or_default(), text))?;
    with_git_lock(file, || {
        write_in_place(file, &Format::Git.apply(State::read(file).text()?, &back)?).ok()
    })??;
    *base = base.with_text(agreed);
    followed.seen.clear();
    Some(vec![(file.clone(), base.clone(), State::read(&place.copy_of(file)))])
}

/// Returns what the copy holds then, or `None` if it is in use.
fn flow_in(plan: &Plan, place: &Place, file: &Path, base: &mut State) -> Option<State> {
    let (copy, now) = (place.copy_of(file), place.shown(State::read(file), plan));
    let own = State::read(&copy);
    // Git would go on without its config.
    let is_lost = !place.is_dir() && own.mode().is_none();
    if !is_lost && (now == *base || !place.is_dir() && now.mode().is_none()) {
        return Some(own);
    }
    let (session, format, before, after) = (String::new(), place.format(), base.clone(), now.clone());
    let operators = Proposal { path: file.into(), session, is_global: false, format, before, after };
    let merged = |own: &State| match is_lost || place.kind == Kind::Granted {
        true => Some(now.clone()),
        false => operators.made_in(own),
    };
    let write = || {
        let own = State::read(&copy);
        merged(&own).filter(|merged| merged.write(&copy).is_ok()).unwrap_or(own)
    };
    // A lock taken for nothing could fail the session's git.
    let merged = match place.kind {
        _ if merged(&own).is_none_or(|merged| merged == own) => own,
        Kind::GitConfig => with_git_lock(&copy, write)?,
        _ => write(),
    };
    *base = now;
    Some(merged)
}

/// `None` if the real file cannot be written now.
fn flow_out(launch: &Launch, place: &Place, file: &Path, base: &mut State, own: &State) -> Option<()> {
    let (format, Some(before), Some(after)) = (place.format(), base.text(), own.text()) else {
        return Some(());
    };
    if before == after {
        return Some(());
    }
    if place.kind == Kind::Granted {
        return write_in_place(file, after).ok().map(|()| *base = base.with_text(after.to_vec()));
    }
    let (changes, held) = harmless::split(launch, place, format.changes(before, after).unwrap_or_default());
    // Written anew, JSON would lose the order of its keys.
    let made_in = |text: &[u8]| match format == Format::Json && held.is_empty() && text == before {
        true => Some(after.to_vec()),
        false => format.apply(text, &changes),
    };
    let Some(agreed) = made_in(before).filter(|_| !changes.is_empty()) else { return Some(()) };
    let write = || write_in_place(file, &made_in(State::read(file).text()?)?).ok();
    if format == Format::Git { with_git_lock(file, write)? } else { write() }?;
    *base = base.with_text(agreed);
    Some(())
}

/// The kernel drops a mount when its file is replaced from outside.
fn link_again(launch: &Launch, place: &Place, member: Pid) -> Option<()> {
    match mounts::seen(&mounts::root(member).ok()?, &place.path) {
        Some((FileType::RegularFile | FileType::Symlink, false)) => {
            let target = &place.copy.as_ref()?.1;
            mounts::change(launch, member, || wall::link_over(&place.path, target, &launch.dir.tmp())).ok()
        }
        _ => Some(()),
    }
}
