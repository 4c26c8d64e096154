//! Other tools' logins, which no entry of a policy spells out.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use agent_shim_agents::Agent;
use agent_shim_fs::links::real;
use agent_shim_fs::paths::lies_in;
use agent_shim_policy::redact::{Syntax, redact};
use agent_shim_policy::{Origin, Reason, Regions};

use super::Plan;
use crate::secrets::places::{self, Finder, Redirect, Treatment};
use crate::secrets::{self, StandIns, includes};

const PROJECT_SETTINGS: [&str; 3] = [".npmrc", ".yarnrc.yml", ".bundle/config"];
pub const GIT_VARIABLE: &str = "GIT_CONFIG_GLOBAL";
const MAX_NAMED: usize = 20;

/// A file that mixes a login with settings.
#[derive(Debug, Clone)]
pub struct MixedFile {
    pub path: PathBuf,
    /// Where its tool looks for it, which may be a link.
    pub usual: PathBuf,
    pub without_login: Vec<u8>,
    pub redirect: Redirect,
}

/// A tool's settings outside the worktree, which may come to hold a login.
#[derive(Debug, Clone)]
pub struct SettingsFile {
    pub path: PathBuf,
    treatment: Treatment,
    /// Without seals, the variable that can name a copy.
    pub variable: Option<&'static str>,
}

impl SettingsFile {
    /// One that an exception takes out of a secret folder.
    pub(super) fn revealed(path: &Path) -> Self {
        Self { path: path.into(), treatment: Treatment::Copy, variable: None }
    }
}

/// What the list of places comes to on this disk.
#[derive(Default)]
pub(super) struct Usual {
    pub hidden: Regions<Reason>,
    pub mixed: Vec<MixedFile>,
    pub readable: Vec<PathBuf>,
    pub settings: Vec<SettingsFile>,
}

impl Plan {
    /// They come before the policy's entries, so that its exceptions reach them.
    pub(super) fn usual_secrets(&self) -> Usual {
        let Usual { mut hidden, mut mixed, mut readable, mut settings } = Usual::default();
        let mut finder = Finder::new(&self.dirs.home);
        let is_outside = |path: &PathBuf| {
            !self.is_in_project(path)
                && !self.repo.worktree.starts_with(path)
                && !self.dirs.home.starts_with(path)
                && !path.starts_with("/dev")
        };
        let mut hide = |path: &Path, origin: &Origin| hidden.add(path, Some(Reason::from(origin)));
        for listed in places::listed() {
            let mut found = finder.find(listed.text);
            let home = &self.dirs.home;
            let is_gits = listed.text.ends_with("gitconfig") || listed.text.ends_with("git/config");
            if listed.text == "~/.gitconfig" || listed.text == "~/.npmrc" {
                // These are often made while a session runs.
                found.extend(Some(home.join(&listed.text[2..])).filter(|path| !found.contains(path)));
            }
            let named = found.len();
            if listed.treatment == Treatment::Shell {
                includes::follow(&mut found, |line, _| includes::after_command(&[".", "source"], line, home));
                let read = found.iter().flat_map(|script| self.read_into_secret_variables(script));
                read.filter(is_outside)
                    .for_each(|path| hide(&path, &Origin::built_in("filesystem.secret", listed.text)));
            } else if is_gits {
                includes::follow(&mut found, |line, config| {
                    includes::in_git_config(line, config, home).into_iter().collect()
                });
            }
            for (index, path) in
                found.iter().map(|path| real(path)).enumerate().filter(|it| is_outside(&it.1))
            {
                let origin = Origin::built_in("filesystem.secret", listed.text);
                if listed.treatment == Treatment::Hide {
                    hide(&path, &origin);
                    continue;
                }
                // Only Java goes by the account's home folder where HOME or a variable names another.
                let is_unused = !found[index].starts_with(places::root_in_use(listed.text, home));
                let redirect = listed.redirect.filter(|it| *it == Redirect::Maven || !is_unused);
                let redirect = redirect.unwrap_or(Redirect::None);
                let of_git = (is_gits && index < named).then_some(GIT_VARIABLE);
                let file = SettingsFile {
                    path: path.clone(),
                    treatment: listed.treatment,
                    variable: redirect.variable().or(of_git),
                };
                let without_login = secrets::read(&path)
                    .and_then(|text| self.without_logins(&file, &text, StandIns::default()));
                settings.push(file);
                let Some(without_login) = without_login else { continue };
                if self.kernel.has_seals() || listed.redirect.is_some() {
                    hide(&path, &origin);
                    mixed.push(MixedFile { path, usual: found[index].clone(), without_login, redirect });
                } else {
                    readable.push(path);
                }
            }
        }
        // The baseline's own entries follow HOME and the variables alone.
        for origin in self.policy.secret.origins().filter(|origin| origin.is_baseline()) {
            finder
                .find(&origin.text)
                .iter()
                .map(|path| real(path))
                .filter(is_outside)
                .for_each(|path| hide(&path, origin));
        }
        let in_use: Vec<_> =
            self.all_needs().flat_map(|needs| &needs.writable).map(|path| real(path)).collect();
        for profile in Agent::all().map(|agent| agent.profile()) {
            let logins = profile.logins.iter().filter(|name| !name.starts_with('~'));
            let found = logins.flat_map(|name| finder.find(&format!("{}/{name}", profile.state)));
            let found =
                found.map(|path| real(&path)).filter(|path| is_outside(path) && !lies_in(path, &in_use));
            found.for_each(|path| hidden.add(path, Some(Reason::Login)));
        }
        self.hide_in_other_checkouts(&mut hidden);
        Usual { hidden, mixed, readable, settings }
    }

    fn without_logins(&self, file: &SettingsFile, text: &[u8], stand_ins: StandIns) -> Option<Vec<u8>> {
        if file.treatment == Treatment::Code {
            return redact(text, Syntax::Code, "", |_| None);
        }
        if file.treatment != Treatment::Shell {
            return secrets::with_placeholders(text, stand_ins);
        }
        let mut clean = redact(text, Syntax::Script, "", |name| self.is_secret_variable(name));
        // A login shell must not overwrite the placeholder that it inherits.
        for name in self.policy.placeholders().map(|it| &it.name) {
            let (script, export) =
                (String::from_utf8_lossy(clean.as_deref().unwrap_or(text)), format!("export {name}="));
            if script.contains(&export) {
                clean = Some(script.replace(&export, &format!(": {name}=")).into());
            }
        }
        clean
    }

    /// What a session may see of the file as it is now.
    pub fn shown_settings(&self, file: &SettingsFile, stand_ins: StandIns) -> Vec<u8> {
        let text = secrets::read(&file.path).unwrap_or_default();
        self.without_logins(file, &text, stand_ins)
            .filter(|_| !self.judge.is_revealed(&file.path))
            .unwrap_or(text)
    }

    /// The copies of the files with a login, once their placeholders are known.
    pub fn files_with_placeholders(&self, stand_ins: StandIns) -> BTreeMap<PathBuf, Vec<u8>> {
        let mixed =
            self.files.settings.iter().filter(|file| self.files.mixed.iter().any(|it| it.path == file.path));
        let in_worktree = self.files.in_worktree.iter().filter(|(_, shown)| !shown.is_empty());
        let copy = |path: &PathBuf| {
            Some((path.clone(), secrets::with_placeholders(&secrets::read(path)?, stand_ins)?))
        };
        let mixed = mixed.map(|file| (file.path.clone(), self.shown_settings(file, stand_ins)));
        mixed.chain(in_worktree.filter_map(|(path, _)| copy(path))).collect()
    }

    /// As in `export NPM_TOKEN=$(cat ~/.npm-token)`.
    fn read_into_secret_variables(&self, script: &Path) -> Vec<PathBuf> {
        let text = secrets::read(&real(script)).unwrap_or_default();
        let of = |line: &str| {
            let (start, value) = line.split_once('=')?;
            self.is_secret_variable(start.rsplit(' ').next()?)?
                .then(|| includes::after_command(&["cat", "<"], value, &self.dirs.home))
        };
        let text = String::from_utf8_lossy(&text);
        text.lines()
            .filter(|line| line.contains("cat ") || line.contains("(<"))
            .filter_map(of)
            .flatten()
            .map(|path| real(&path))
            .filter(|path| path.is_file())
            .collect()
    }

    /// Untracked files in the worktree that hold a tool's login, each with what is shown in its place.
    pub(super) fn logins_in_worktree(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let settings = PROJECT_SETTINGS.iter().map(|name| self.repo.worktree.join(name));
        let copies =
            settings.filter_map(|path| Some((secrets::without_logins(&secrets::read(&path)?)?, path)));
        let pointers =
            places::listed().filter(|it| it.treatment == Treatment::Hide && !it.text.contains('/'));
        let named = pointers.filter_map(|it| std::env::var_os(it.text.strip_prefix('$')?));
        let whole = named.map(|path| real(&self.options.call.cwd.join(path))).filter(|path| path.is_file());
        let all = copies.chain(whole.map(|path| (Vec::new(), path))).map(|(shown, path)| (path, shown));
        all.filter(|(path, _)| {
            self.is_in_project(path)
                && !self.judge.is_revealed(path)
                && !secrets::is_tracked(path, &self.dirs.home)
        })
        .collect()
    }

    /// Whether seals show a copy of this hidden file.
    pub fn shows_copy(&self, path: &Path) -> bool {
        self.kernel.has_seals() && self.files.mixed.iter().any(|file| file.path == path)
    }

    /// If this is a repository's config with a token in a URL or a header.
    pub fn git_config_without_login(&self, path: &Path) -> Option<Vec<u8>> {
        let is_config = ["config", "config.worktree"].iter().any(|name| path.ends_with(name));
        is_config
            .then(|| secrets::without_logins(&secrets::read(path)?))?
            .filter(|_| !self.judge.is_revealed(path))
    }

    /// What the operator is told where no seal can hide `in_worktree`.
    pub fn readable_secrets(&self, in_worktree: &[PathBuf]) -> Option<String> {
        if self.kernel.has_seals() || self.is_upkeep() {
            return None;
        }
        let config = self.repo.common_dir.iter().map(|dir| dir.join("config"));
        let config: Vec<_> = config.filter(|path| self.git_config_without_login(path).is_some()).collect();
        let all = in_worktree
            .iter()
            .filter(|path| !self.judge.hidden.covers(path))
            .chain(&config)
            .chain(self.files.in_worktree.iter().map(|(path, _)| path))
            .chain(&self.files.readable_logins);
        let mut names: Vec<_> = all.map(|path| self.shown(path).display().to_string()).collect();
        if names.len() > MAX_NAMED {
            let more = names.drain(MAX_NAMED..).count();
            names.push(format!("and {more} more"));
        }
        (!names.is_empty())
            .then(|| format!("without seals, commands can read the secrets in {}", names.join(", ")))
    }
}
