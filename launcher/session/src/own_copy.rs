//! The session's own copy of files that ordinary work saves, but that can name a program.
//!
//! With seals a copy stands in each place. Without, the session writes the real file, and the watcher takes out
//! what could run. Here are the places, as a launch finds them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use agent_shim_fs::files::{entries, make_private};
use agent_shim_fs::git::config::{self, risky_settings};
use agent_shim_fs::git::git_dir_at;
use agent_shim_fs::git::history::History;
use agent_shim_fs::links::real;
use agent_shim_fs::merge::Format;
use agent_shim_policy::Upkeep;
use anyhow::{Context, Result};

use crate::plan::Plan;
use crate::proposals::State;
use crate::secrets;
use crate::session_dir::SessionDir;

/// Files get their times from a clock that may lag by this much.
pub const TICK: Duration = Duration::from_millis(10);
/// In one folder, with those in it.
pub const MAX_FILES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    GitConfig,
    /// A folder.
    Hooks,
    /// The agent's, in its state folder.
    Settings,
    /// A folder of the agent's, in which it saves "don't ask again".
    Rules,
    /// A file in which the agent saves that and which has no copy. It is taken out at the end.
    Answers,
    /// A single file that the session may write. It needs a copy once the operator has replaced it.
    Granted,
}

#[derive(Debug)]
pub struct Place {
    pub kind: Kind,
    /// Where the session looks for it, which may be a link to `real`.
    pub path: PathBuf,
    pub real: PathBuf,
    /// With seals: where the watcher finds the copy, and where the session does.
    pub copy: Option<(PathBuf, PathBuf)>,
    /// Each real file, as the session got it.
    pub files: BTreeMap<PathBuf, State>,
    /// A folder that the launch did not find. It is removed again if it is empty at the end.
    pub new_dir: Option<PathBuf>,
}

pub struct Places {
    pub all: Vec<Place>,
    pub since: SystemTime,
    /// With a scope, the branches of the session's worktree and of the main one, as `refs/heads/NAME`.
    pub branches: Option<[String; 2]>,
}

impl Places {
    pub fn make(plan: &Plan, dir: &SessionDir) -> Result<Self> {
        let since = SystemTime::now() - TICK;
        let mut all = Vec::new();
        for (kind, path) in of_git(plan).into_iter().chain(of_agents(plan)).filter(|_| !plan.is_upkeep()) {
            let is_taken = |place: &Place| path.starts_with(&place.path) || path.starts_with(&place.real);
            if !all.iter().any(is_taken) {
                let place = Place::make(kind, path.clone(), plan, dir, all.len());
                all.extend(
                    place.with_context(|| format!("cannot copy {}; free some space", path.display()))?,
                );
            }
        }
        let branches = plan.scope().and(plan.repo.git_dirs()).map(|(own, common)| {
            let hash = config::object_hash(config::read(common).as_ref());
            [own, common].map(|dir| History::read(dir, common, hash).follow_head().0.to_string())
        });
        Ok(Self { all, since, branches })
    }

    /// Whether a copy stands at this path or above it, so that it needs no seal.
    pub fn has_copy_of(&self, path: &Path) -> bool {
        let mut copied = self.all.iter().filter(|place| place.copy.is_some() && place.kind != Kind::Granted);
        copied.any(|place| path.starts_with(&place.path) || path.starts_with(&place.real))
    }

    /// Removes the folders that were made for mounts to stand on.
    pub fn remove_stands(&self) {
        self.all.iter().filter(|place| place.is_dir()).for_each(Place::remove_new_dir);
    }

    /// The file that the session means, if links have led it to a copy.
    pub fn original(&self, path: &Path) -> PathBuf {
        let original = |place: &Place| {
            Some(place.real.iter().chain(path.strip_prefix(&place.copy.as_ref()?.1).ok()?).collect())
        };
        self.all.iter().find_map(original).unwrap_or_else(|| path.into())
    }
}

impl Place {
    /// If it is empty.
    pub fn remove_new_dir(&self) {
        if let Some(Ok((parent, name))) =
            self.new_dir.as_ref().map(|dir| agent_shim_fs::disk::parent_of(agent_shim_fs::disk::bytes(dir)))
        {
            let _ = rustix::fs::unlinkat(parent, name, rustix::fs::AtFlags::REMOVEDIR);
        }
    }

    /// `None` for what is left to a seal and the sweep.
    fn make(kind: Kind, path: PathBuf, plan: &Plan, dir: &SessionDir, number: usize) -> Result<Option<Self>> {
        let real = if kind == Kind::Settings { real(&path) } else { path.clone() };
        let mut place = Self { kind, path, real, copy: None, files: BTreeMap::new(), new_dir: None };
        // Hooks whose folder's parent is yet to come have no place for a mount, and are followed as without seals.
        let has_stand = kind != Kind::Hooks || place.real.parent().is_some_and(Path::exists);
        let is_copied = plan.kernel.has_seals() && kind != Kind::Answers && has_stand;
        let top = if kind == Kind::Granted { State::Other } else { State::read(&place.real) };
        // A mount needs something to stand on.
        let is_made =
            is_copied && place.is_dir() && top == State::Absent && fs::create_dir(&place.real).is_ok();
        let above = place.real.parent().filter(|dir| kind == Kind::Answers && !dir.exists());
        place.new_dir = above.or(is_made.then_some(&place.real)).map(Into::into);
        let is_usable = match kind {
            Kind::GitConfig => top.mode().and(top.text()).and_then(risky_settings).is_some(),
            Kind::Hooks | Kind::Rules => top == State::Dir || is_made || top == State::Absent && !is_copied,
            Kind::Settings => top.mode().is_some(),
            Kind::Answers => top.text().is_some(),
            Kind::Granted => true,
        };
        match place.is_dir() {
            true => place
                .files
                .extend(files_in(&place.real).into_iter().map(|file| (file.clone(), State::read(&file)))),
            false if kind != Kind::Granted => {
                _ = place.files.insert(place.real.clone(), place.shown(top, plan))
            }
            false => {}
        }
        if !is_usable || place.files.len() >= MAX_FILES || place.files.values().any(|it| *it == State::Other)
        {
            return Ok(None);
        }
        if is_copied {
            place.copy = Some(match kind {
                Kind::Settings => {
                    let name = place.path.file_name().unwrap_or_default();
                    make_private(&dir.agents_copies(plan))?;
                    (
                        dir.agents_copies(plan).join(name),
                        place.path.with_file_name(crate::plan::COPIES).join(name),
                    )
                }
                // No command can reach it.
                Kind::Rules => (dir.stored(plan).join(number.to_string()), place.path.clone()),
                _ => (dir.open_copies(plan).join(number.to_string()), dir.copies().join(number.to_string())),
            });
            place.copy.iter().filter(|_| place.is_dir()).try_for_each(|(copy, _)| fs::create_dir(copy))?;
            for (file, state) in &place.files {
                let copy = place.copy_of(file);
                copy.parent()
                    .filter(|_| file.parent() != Some(&place.real) && place.is_dir())
                    .map(fs::create_dir_all);
                state.write(&copy)?;
            }
        }
        Ok(Some(place))
    }

    pub fn is_gits(&self) -> bool {
        matches!(self.kind, Kind::GitConfig | Kind::Hooks)
    }

    pub fn is_dir(&self) -> bool {
        matches!(self.kind, Kind::Hooks | Kind::Rules)
    }

    pub fn copy_of(&self, file: &Path) -> PathBuf {
        self.copy
            .iter()
            .flat_map(|(copy, _)| copy)
            .chain(file.strip_prefix(&self.real).unwrap_or(file))
            .collect()
    }

    /// What the session gets of a real file.
    pub fn shown(&self, state: State, plan: &Plan) -> State {
        let is_cleaned =
            self.kind == Kind::GitConfig && plan.kernel.has_seals() && !plan.judge.is_revealed(&self.real);
        let clean = state.text().filter(|_| is_cleaned).and_then(secrets::without_logins);
        clean.map_or_else(|| state.clone(), |text| state.with_text(text))
    }

    pub fn format(&self) -> Format {
        match (self.kind, self.path.extension().and_then(|it| it.to_str())) {
            (Kind::GitConfig, _) => Format::Git,
            (Kind::Hooks | Kind::Granted, _) => Format::Whole,
            (_, Some("json")) => Format::Json,
            (_, Some("toml")) => Format::Toml,
            _ => Format::Lines,
        }
    }
}

/// All but folders and git's samples. It stops at [`MAX_FILES`].
pub fn files_in(dir: &Path) -> Vec<PathBuf> {
    let (mut files, mut pending, mut listed) = (Vec::new(), vec![dir.to_owned()], 0);
    while let Some(dir) = pending.pop().filter(|dir| listed < MAX_FILES && !dir.is_symlink()) {
        listed += 1;
        for entry in entries(&dir)
            .filter(|it| !it.file_name().as_encoded_bytes().ends_with(b".sample"))
            .take(MAX_FILES)
        {
            let is_dir = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_dir { &mut pending } else { &mut files }.push(entry.path());
        }
    }
    files
}

fn of_git(plan: &Plan) -> Vec<(Kind, PathBuf)> {
    let Some(common) = plan.repo.common_dir.as_ref().filter(|dir| plan.judge.granted.covers(dir)) else {
        return Vec::new();
    };
    let mut all = vec![(Kind::GitConfig, common.join("config")), (Kind::Hooks, common.join("hooks"))];
    if plan.kernel.has_seals() {
        let own = plan.repo.git_dir.as_ref().unwrap_or(common);
        all.push((Kind::GitConfig, own.join("config.worktree")));
        all.extend(submodules(own).into_iter().map(|dir| (Kind::GitConfig, dir.join("config"))));
    }
    all.retain(|(_, path)| plan.judge.git_guard(path, false).is_none());
    // husky keeps its hooks in a folder of its own, which it has git ignore.
    let husky = plan.repo.worktree.join(".husky/_");
    let may_come =
        |dir| State::read(dir) == State::Absent && plan.repo.worktree.join("package.json").exists();
    if husky.parent().is_some_and(|dir| State::read(dir) == State::Dir || may_come(dir))
        && plan.judge.granted.covers(&husky)
        && secrets::tracked_in(&husky, &plan.dirs.home).is_empty()
    {
        all.push((Kind::Hooks, husky));
    }
    all.retain(|(_, path)| !plan.sealed.iter().any(|(_, sealed)| path.starts_with(sealed)));
    all
}

/// Their git folders. A submodule's name may hold slashes.
fn submodules(git_dir: &Path) -> Vec<PathBuf> {
    let (mut found, mut pending) = (Vec::new(), vec![git_dir.join("modules")]);
    for _ in 0..MAX_FILES {
        let Some(dir) = pending.pop() else { break };
        for path in
            entries(&dir).filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path())
        {
            let is_git_dir = git_dir_at(&path).is_some();
            pending.push(if is_git_dir { path.join("modules") } else { path.clone() });
            found.extend(is_git_dir.then_some(path));
        }
    }
    found
}

fn of_agents(plan: &Plan) -> Vec<(Kind, PathBuf)> {
    let mut all = Vec::new();
    if plan.kernel.has_seals() {
        // Only the second wall keeps commands from the copy.
        let walls = plan.second_wall.iter().filter(|wall| !wall.agent.profile().settings.is_empty());
        let settings = walls.map(|wall| wall.state.join(&wall.agent.profile().settings));
        all.extend(
            settings.filter(|path| !plan.may_be_tracked(&real(path))).map(|path| (Kind::Settings, path)),
        );
        all.extend(plan.all_needs().flat_map(|needs| &needs.copied).map(|path| (Kind::Rules, real(path))));
        let files = plan
            .judge
            .granted
            .starts()
            .filter(|path| path.is_file() && !path.starts_with(&plan.repo.worktree));
        all.extend(files.map(|path| (Kind::Granted, path.to_owned())));
    }
    let answered = plan
        .judge
        .exemptions
        .iter()
        .filter(|it| matches!(it.upkeep, Upkeep::Answers(_) | Upkeep::AnswerLines(..)));
    all.extend(answered.map(|it| (Kind::Answers, it.path.base().to_owned())));
    all
}
