//! Seals a secret again that the operator saved by rename, or created, while the session runs.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use agent_shim_fs::disk;
use agent_shim_fs::files::{entries, may_be_secret};
use agent_shim_fs::links::real;
use agent_shim_policy::{Guard, PathPattern};
use agent_shim_sweep::Observer;
use agent_shim_wall as wall;
use anyhow::{Context, Result};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::Watch;
use super::caller::Caller;
use super::makers::Makers;
use super::mounts::{self, is_bare_file};
use crate::secrets::{self, excludes, stand_in};

const TEMPLATES: [&str; 4] = ["example", "sample", "template", "dist"];

pub struct Reseal {
    watch: &'static Watch,
    /// The secret entries that name something in the worktree. They sift names before the judge is asked.
    patterns: Vec<&'static PathPattern>,
    events: Option<OwnedFd>,
    dirs: HashMap<i32, PathBuf>,
    /// Listed before the next command. A folder stays here if the kernel has no watch left for it.
    unlisted: Vec<PathBuf>,
    /// Secrets by their names. Each is looked at before every command.
    files: BTreeSet<PathBuf>,
    /// What has been hidden, and stays so even if the session adds it to an index.
    sealed: BTreeSet<PathBuf>,
    pub makers: Makers,
}

impl Reseal {
    /// It also finds new secrets, which takes knowing the commands that may have made them.
    pub fn new(watch: &'static Watch) -> Self {
        let plan = &watch.launch.plan;
        let mut reseal = Self {
            events: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(),
            unlisted: plan.has_project().then(|| plan.repo.worktree.clone()).into_iter().collect(),
            ..Self::of_the_launch(watch)
        };
        reseal.catch_up();
        reseal
    }

    /// It keeps up only the seals of the launch.
    pub fn of_the_launch(watch: &'static Watch) -> Self {
        let plan = &watch.launch.plan;
        let rules = plan
            .policy
            .secret
            .iter()
            .filter(|it| !it.exception && it.pattern.base().starts_with(&plan.repo.worktree));
        let adopted = plan.sealed.iter().filter(|(guard, _)| *guard == Guard::Secret).map(|(_, path)| path);
        let sealed: BTreeSet<_> = watch.hidden.iter().chain(adopted).cloned().collect();
        Self {
            watch,
            patterns: rules.map(|rule| &rule.pattern).collect(),
            events: None,
            dirs: HashMap::new(),
            unlisted: Vec::new(),
            files: sealed.clone(),
            sealed,
            makers: Makers::default(),
        }
    }

    /// Those that the launch found, and those that have come since.
    pub fn secrets(self) -> BTreeSet<PathBuf> {
        self.files
    }

    pub fn before_command(&mut self, caller: &Caller) -> Result<()> {
        self.catch_up();
        let (plan, root) = (&self.watch.launch.plan, caller.resolve(Path::new("/"))?);
        self.files.retain(|path| self.sealed.contains(path) || path.symlink_metadata().is_ok());
        let mut covers = Vec::new();
        for name in &self.files {
            let Some(path) = Some(real(name)).filter(|path| path == name || may_be_secret(path)) else {
                continue;
            };
            if is_bare_file(&root, &path)
                && !plan.judge.lifts.cover(&path)
                && (self.sealed.contains(&path) || !self.makers.made(&path, plan) && self.holds_secret(&path))
            {
                let shown = stand_in::of(&path).unwrap_or_default();
                covers.push((path, shown));
            }
        }
        covers.sort();
        covers.dedup();
        let logins = plan.files.in_worktree.iter().filter(|(path, _)| is_bare_file(&root, path));
        covers.extend(logins.cloned());
        let new = covers.iter().map(|(path, _)| path).filter(|path| self.sealed.insert((*path).clone()));
        let new: Vec<_> = new.collect();
        if !new.is_empty() {
            // If the session has spoilt the file, it is as with `git add --force`.
            let _ = excludes::add(&plan.dirs.home, &self.watch.launch.dir.tmp(), new.into_iter());
        }
        let config = plan
            .repo
            .common_dir
            .iter()
            .map(|dir| dir.join("config"))
            .filter(|path| is_bare_file(&root, path));
        covers.extend(config.filter_map(|path| Some((path.clone(), plan.git_config_without_login(&path)?))));
        if covers.is_empty() { Ok(()) } else { self.mount(caller, &covers) }
    }

    fn catch_up(&mut self) {
        if self.events.is_none() && self.unlisted.is_empty() {
            return;
        }
        let mut observer = Observer::new(&self.watch.snapshot);
        let (mut new, mut buffer) = (Vec::new(), [MaybeUninit::uninit(); 4096]);
        let mut reader = self.events.as_ref().map(|events| inotify::Reader::new(events, &mut buffer));
        while let Some(Ok(event)) = reader.as_mut().map(inotify::Reader::next) {
            match (self.dirs.get(&event.wd()), event.file_name()) {
                (Some(dir), Some(name)) => new.push((
                    dir.join(OsStr::from_bytes(name.to_bytes())),
                    event.events().contains(ReadFlags::ISDIR),
                )),
                _ if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                    self.unlisted.push(self.watch.launch.plan.repo.worktree.clone())
                }
                _ => _ = self.dirs.remove(&event.wd()),
            }
        }
        let (mut pending, mut unwatched) = (std::mem::take(&mut self.unlisted), BTreeSet::new());
        loop {
            for (path, is_dir) in new.drain(..) {
                let mut is_secret =
                    |path: &Path| matches!(observer.rule(disk::bytes(path)).guard, Some((Guard::Secret, _)));
                if is_dir {
                    // The baseline reaches into no ignored folder, and nor does this.
                    pending
                        .extend((!path.ends_with(".git") && is_secret(&path.join(".env"))).then_some(path));
                } else if self.patterns.iter().any(|it| it.covers(&path, false)) && is_secret(&path) {
                    self.files.insert(path);
                }
            }
            let Some(dir) = pending.pop() else { break };
            let flags =
                WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
            match self.events.as_ref().map(|events| inotify::add_watch(events, &dir, flags)) {
                Some(Ok(number)) => _ = self.dirs.insert(number, dir.clone()),
                _ if dir.is_symlink() || !dir.is_dir() || !unwatched.insert(dir.clone()) => continue,
                _ => {}
            }
            new.extend(
                entries(&dir).map(|entry| (entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir()))),
            );
        }
        self.unlisted = unwatched.into_iter().collect();
    }

    /// A sealed file cannot be removed, and git would take a tracked one for changed. So those are left that
    /// hold nothing new to the session, which may well have made them.
    fn holds_secret(&self, path: &Path) -> bool {
        let is_template = |content: &[u8]| {
            let template = |ending| secrets::read(&path.with_file_name(format!(".env.{ending}")));
            TEMPLATES.into_iter().filter_map(template).any(|it| it == content)
        };
        let is_known =
            |content: Vec<u8>| content.is_empty() || stand_in::is_one(&content) || is_template(&content);
        !secrets::read(path).is_some_and(is_known)
            && !secrets::is_tracked(path, &self.watch.launch.plan.dirs.home)
    }

    fn mount(&self, caller: &Caller, covers: &[(PathBuf, Vec<u8>)]) -> Result<()> {
        let Watch { launch, hidden, .. } = self.watch;
        // As at launch, since git may track what an agent's own rule hides.
        let is_adopted = |path: &PathBuf| {
            !hidden.contains(path) && launch.plan.sealed.contains(&(Guard::Secret, path.clone()))
        };
        let seal = |(path, content): &(PathBuf, Vec<u8>)| match is_adopted(path) {
            true => wall::close(path, std::iter::empty()),
            false => wall::cover(path, content, &launch.dir.tmp()),
        };
        mounts::change(launch, caller.call.thread, || covers.iter().try_for_each(seal))
            .context("a secret cannot be sealed again")
    }
}
