//! The configuration in force in a worktree: every level, with its includes.

use std::env;
use std::path::{Path, PathBuf};

use gix::bstr::{BString, ByteSlice};
use gix::config::Source;
use gix::config::path::interpolate;
use gix::glob::wildmatch::Mode;

use super::history::History;
use super::{config, git_dir_at, programs};
use crate::{dirs, disk, links};

/// As in git.
const MAX_DEPTH: usize = 10;
const MAX_FILES: usize = 200;

/// What the sweep takes from the operator's and the repository's configuration.
pub struct Settings {
    pub object_hash: gix::hash::Kind,
    /// Those that were read or looked for.
    pub files: Vec<PathBuf>,
    /// The operator's ignore file.
    pub excludes_file: PathBuf,
    /// Its text.
    pub operator_excludes: Vec<u8>,
    /// The same, then the repository's `info/exclude`.
    pub excludes: Vec<u8>,
    /// What is as potent as `.git/config` itself: the files that are read with it, hook folders, the scripts that
    /// git starts unasked, and the hooks and settings of remotes on this machine. They need not exist.
    pub referenced: Vec<Vec<u8>>,
    /// Keys and values, weakest first.
    pub in_force: Vec<(String, String)>,
}

impl Settings {
    /// `git_dirs` are the worktree's own git folder and the common one.
    pub fn read(worktree: &[u8], git_dirs: Option<(&[u8], &[u8])>) -> Self {
        let mut all = Levels { home: env::home_dir().unwrap_or_default(), git_dirs, ..Levels::default() };
        let operators = [Source::System, Source::Git, Source::User];
        for path in operators.iter().filter_map(|it| it.storage_location(&mut |name| env::var_os(name))) {
            // It is often a link into the operator's dotfiles.
            all.referenced
                .extend(links::through_links(&path).filter(|it| it.starts_with(disk::as_path(worktree))));
            all.add_file(&path, true, 0);
        }
        all.add_variables();
        let local = git_dirs.and_then(|(_, common_dir)| config::read(common_dir));
        if let Some((git_dir, common_dir)) = git_dirs {
            all.files.push(disk::as_path(common_dir).join("config"));
            local.iter().for_each(|local| all.add(local, disk::as_path(common_dir), true, 0));
            let is_on = local.as_ref().is_some_and(|it| it.string("extensions.worktreeConfig").is_some());
            all.add_file(&disk::as_path(git_dir).join("config.worktree"), is_on, 0);
        }

        let top = disk::as_path(worktree);
        let named = all.entries.iter().rfind(|it| it.is_in_force && it.key == "core.excludesfile");
        let path = named.and_then(|it| all.locate(top, &it.value));
        let path = path.unwrap_or_else(|| dirs::Xdg::Config.dir(&all.home).join("git/ignore"));
        let operator_excludes = read(&path).unwrap_or_default();
        let own = git_dirs
            .and_then(|(_, dir)| disk::read(&disk::join(dir, "info/exclude"), config::SIZE_LIMIT).ok());
        Self {
            object_hash: config::object_hash(local.as_ref()),
            excludes: [&operator_excludes[..], &own.unwrap_or_default()].join(&b'\n'),
            operator_excludes,
            excludes_file: path,
            files: std::mem::take(&mut all.files),
            referenced: all.referenced(top),
            in_force: all
                .entries
                .into_iter()
                .filter(|it| it.is_in_force)
                .map(|it| (it.key, it.value.to_string()))
                .collect(),
        }
    }
}

struct Entry {
    /// In lower case, but for its subsection.
    key: String,
    value: BString,
    /// False under a condition that a session could make true, such as the branch.
    is_in_force: bool,
}

#[derive(Default)]
struct Levels<'d> {
    home: PathBuf,
    git_dirs: Option<(&'d [u8], &'d [u8])>,
    /// Weakest first.
    entries: Vec<Entry>,
    referenced: Vec<PathBuf>,
    files: Vec<PathBuf>,
}

impl Levels<'_> {
    fn add_file(&mut self, path: &Path, is_in_force: bool, depth: usize) {
        self.files.push(path.into());
        if let Some(file) = read(path).and_then(|text| config::parse(&text)) {
            self.add(&file, path.parent().unwrap_or(path), is_in_force, depth);
        }
    }

    fn add(&mut self, file: &gix::config::File, dir: &Path, is_in_force: bool, depth: usize) {
        for (key, value) in config::entries(file) {
            self.add_entry(Entry { key, value, is_in_force }, dir, depth);
        }
    }

    fn add_variables(&mut self) {
        let count = env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse().ok()).unwrap_or(0);
        let variable = |name, number: usize| env::var(format!("GIT_CONFIG_{name}_{number}")).ok();
        for (key, value) in
            (0..count).map_while(|number| variable("KEY", number).zip(variable("VALUE", number)))
        {
            self.add_entry(
                Entry { key: key.to_lowercase(), value: value.into(), is_in_force: true },
                "/".as_ref(),
                0,
            );
        }
    }

    fn add_entry(&mut self, entry: Entry, dir: &Path, depth: usize) {
        let condition = entry.key.strip_prefix("includeif.").and_then(|rest| rest.strip_suffix(".path"));
        let holds = match condition {
            Some(condition) => self.holds(condition, dir),
            None if entry.key == "include.path" => Some(true),
            None => return self.entries.push(entry),
        };
        let Some((holds, path)) = holds.zip(self.locate(dir, &entry.value)) else { return };
        if depth < MAX_DEPTH && self.referenced.len() < MAX_FILES {
            self.referenced.push(path.clone());
            self.add_file(&path, holds && entry.is_in_force, depth + 1);
        }
    }

    /// `None` if it can never hold in this repository.
    fn holds(&self, condition: &str, dir: &Path) -> Option<bool> {
        let (kind, pattern) = condition.split_once(':')?;
        let matches = |pattern: &[u8], text: &[u8], mode: Mode| {
            let whole = [pattern, if pattern.ends_with(b"/") { b"**" } else { b"" }].concat();
            gix::glob::wildmatch(whole.as_bstr(), text.as_bstr(), mode | Mode::NO_MATCH_SLASH_LITERAL)
        };
        let (git_dir, common_dir) = self.git_dirs?;
        match kind {
            "gitdir" | "gitdir/i" => {
                let under = |base: &Path, rest: &str| disk::join(disk::bytes(&links::real(base)), rest);
                let pattern = match pattern.split_once('/') {
                    Some(("~", rest)) => under(&self.home, rest),
                    Some((".", rest)) => under(dir, rest),
                    Some(("", _)) => pattern.into(),
                    _ => format!("**/{pattern}").into(),
                };
                let mode = if kind == "gitdir" { Mode::empty() } else { Mode::IGNORE_CASE };
                // Git also tries the folder as it was typed, and that may be by way of a link.
                let fixed = pattern.find_byteset(b"*?[").unwrap_or(pattern.len());
                let (start, rest) = pattern.split_at(pattern[..fixed].rfind_byte(b'/').unwrap_or(0));
                let real = [disk::bytes(&links::real(disk::as_path(start))), rest].concat();
                let may_hold = [git_dir, common_dir]
                    .iter()
                    .any(|dir| [&pattern, &real].iter().any(|it| matches(it, dir, mode)));
                may_hold.then(|| matches(&pattern, git_dir, mode))
            }
            "onbranch" => {
                let hash = config::object_hash(config::read(common_dir).as_ref());
                let (branch, _) = History::read(git_dir, common_dir, hash).follow_head();
                let name = branch.strip_prefix(b"refs/heads/");
                Some(name.is_some_and(|name| matches(pattern.as_bytes(), name, Mode::empty())))
            }
            "hasconfig" => {
                let (pattern, local) = (pattern.strip_prefix("remote.*.url:")?, config::read(common_dir));
                let mut urls =
                    local.iter().flat_map(config::entries).filter(|(key, _)| config::is_remote_url(key));
                Some(urls.any(|(_, url)| matches(pattern.as_bytes(), &url, Mode::empty())))
            }
            // One of a later git's.
            _ => Some(false),
        }
    }

    fn locate(&self, base: &Path, value: &[u8]) -> Option<PathBuf> {
        let context = interpolate::Context { home_dir: Some(&self.home), ..Default::default() };
        Some(base.join(gix::config::Path::from(BString::from(value)).interpolate(context).ok()?))
    }

    /// Any value counts, and not only the last: the one that overrides it may be a harmless edit away.
    fn referenced(&self, top: &Path) -> Vec<Vec<u8>> {
        let mut all = self.referenced.clone();
        for Entry { key, value, .. } in &self.entries {
            if key == "core.hookspath" {
                all.extend(self.locate(top, value).filter(|_| !value.is_empty()));
            } else if config::is_remote_url(key) {
                let remote = config::local_remotes(value, top, &self.home)
                    .into_iter()
                    .find_map(|it| git_dir_at(&links::real(&it)));
                all.extend(remote.iter().flat_map(|dir| ["hooks", "config"].map(|name| dir.join(name))));
            } else if programs::runs_unasked(key) {
                let scripts =
                    programs::scripts_in(value).into_iter().filter_map(|it| self.locate(top, it.as_bytes()));
                all.extend(scripts.filter(|path| !path.is_dir()));
            }
        }
        // What is merged into the main worktree runs there.
        let main = self
            .git_dirs
            .and_then(|(_, common_dir)| disk::as_path(common_dir.strip_suffix(b"/.git")?).into());
        let ours = |path: &PathBuf| {
            Some(top.join(path.strip_prefix::<&Path>(main?).ok().filter(|it| !it.starts_with(".git"))?))
        };
        let counterparts: Vec<_> =
            all.iter().filter(|path| !path.starts_with(top)).filter_map(ours).collect();
        let forms = all.iter().chain(&counterparts).flat_map(|path| {
            let (real, on_the_way) =
                links::with_links(path).unwrap_or_else(|| (crate::paths::normalize(path), Vec::new()));
            on_the_way.into_iter().chain([real])
        });
        forms.filter(|path| !top.starts_with(path)).map(|path| disk::bytes(&path).to_vec()).collect()
    }
}

fn read(path: &Path) -> Option<Vec<u8>> {
    disk::read(disk::bytes(&links::real(path)), config::SIZE_LIMIT).ok()
}
