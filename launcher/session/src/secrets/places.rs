//! Finds the logins that `places.txt` lists, also where HOME or a variable points away from them.

use std::collections::{HashMap, HashSet};
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use agent_shim_fs::files::entries;

/// Where beneath a home folder each of these leads if it is not set.
const USUAL: [(&str, &str); 9] = [
    ("~", ""),
    ("$ZDOTDIR", ""),
    ("$XDG_CONFIG_HOME", ".config"),
    ("$XDG_DATA_HOME", ".local/share"),
    ("$XDG_CACHE_HOME", ".cache"),
    ("$XDG_STATE_HOME", ".local/state"),
    ("$CARGO_HOME", ".cargo"),
    ("$DOCKER_CONFIG", ".docker"),
    ("$GRADLE_USER_HOME", ".gradle"),
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Treatment {
    Hide,
    Copy,
    Shell,
    Code,
}

/// How a tool gets to the copy of its settings where no mount can put that in the file's place.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Redirect {
    /// It does without the file.
    None,
    Variable(&'static str),
    Cargo,
    Maven,
    Uv,
}

impl Redirect {
    pub fn variable(self) -> Option<&'static str> {
        if let Self::Variable(name) = self { Some(name) } else { None }
    }
}

pub struct Listed {
    pub treatment: Treatment,
    pub text: &'static str,
    /// Without one, only seals can hide the file.
    pub redirect: Option<Redirect>,
}

pub fn listed() -> impl Iterator<Item = Listed> {
    include_str!("places.txt").lines().filter_map(|line| {
        let mut words = line.split(' ');
        let treatment = match words.next()? {
            "hide" => Treatment::Hide,
            "copy" => Treatment::Copy,
            "shell" => Treatment::Shell,
            "code" => Treatment::Code,
            _ => return None,
        };
        let text = words.next()?;
        let redirect = words.next().map(|word| match word {
            "-" => Redirect::None,
            "cargo" => Redirect::Cargo,
            "maven" => Redirect::Maven,
            "uv" => Redirect::Uv,
            name => Redirect::Variable(name),
        });
        Some(Listed { treatment, text, redirect })
    })
}

/// Of all the places that an entry can mean, its tool reads only those beneath this.
pub fn root_in_use(text: &str, home: &Path) -> PathBuf {
    let variable = text.split('/').next().and_then(|start| start.strip_prefix('$'));
    variable.and_then(agent_shim_fs::dirs::from_variable).unwrap_or(home.into())
}

/// In a larger folder it is quicker to ask for each file.
const MAX_NAMES: usize = 500;

/// A folder, and the names in it if it can be listed.
type Start = (PathBuf, Option<HashSet<OsString>>);

/// Lists each starting folder once, so that an absent file costs no system call.
pub struct Finder {
    /// HOME, and the account's own home folder if that is another.
    pub homes: Vec<PathBuf>,
    starts: HashMap<String, Vec<Start>>,
}

impl Finder {
    pub fn new(home: &Path) -> Self {
        let account =
            agent_shim_sys::process::account_home().filter(|it| it != home && it.parent().is_some());
        Self { homes: [home.to_owned()].into_iter().chain(account).collect(), starts: HashMap::new() }
    }

    /// The existing paths that an entry without wildcards can mean.
    pub fn find(&mut self, text: &str) -> Vec<PathBuf> {
        let (start, rest) = text.split_once('/').unwrap_or((text, ""));
        let starts = self.starts.entry(start.into()).or_insert_with(|| {
            let usual = USUAL.iter().filter(|(name, _)| *name == start);
            let usual = usual.flat_map(|(_, dir)| self.homes.iter().map(move |home| home.join(dir)));
            let moved = start.strip_prefix('$').and_then(env::var_os).unwrap_or_default();
            let mut dirs: Vec<_> =
                env::split_paths(&moved).filter(|dir| dir.is_absolute()).chain(usual).collect();
            dirs.dedup();
            let names = |dir: &Path| {
                entries(dir).take(MAX_NAMES).map(|entry| entry.file_name()).collect::<HashSet<_>>()
            };
            // No names may mean that it cannot be listed.
            let listed =
                |dir: PathBuf| (Some(names(&dir)).filter(|names| (1..MAX_NAMES).contains(&names.len())), dir);
            dirs.into_iter().filter(|dir| dir.exists()).map(listed).map(|(names, dir)| (dir, names)).collect()
        });
        let first = Path::new(rest).iter().next();
        let may_hold = |names: &Option<HashSet<OsString>>| {
            names.as_ref().zip(first).is_none_or(|(names, first)| names.contains(first))
        };
        let paths = starts
            .iter()
            .filter(|(_, names)| may_hold(names))
            .map(|(dir, _)| dir.iter().chain(Path::new(rest)).collect::<PathBuf>());
        match text.ends_with('/') {
            true => paths
                .flat_map(|dir| entries(&dir).take(MAX_NAMES).map(|it| it.path()).collect::<Vec<_>>())
                .collect(),
            false => paths.filter(|path| path.exists()).collect(),
        }
    }
}
