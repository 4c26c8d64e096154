//! Toolchain caches. Later builds run what is in the operator's, so a session writes to its project's own.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Files;
use crate::dirs::{self, Dirs};
use crate::git::Repo;

pub struct Kind {
    pub name: &'static str,
    /// The variable that moves it.
    pub variable: &'static str,
    /// Beneath HOME. With `None` it lies in another cache unless the variable is set.
    usual: Option<&'static str>,
    /// Without an overlay, the first run of one of these fills the own cache from the operator's.
    pub programs: &'static [&'static str],
    /// What is linked then, since the tool only ever adds or replaces whole files there.
    pub linked: &'static [&'static str],
    /// What is copied, since the tool changes it in place.
    pub copied: &'static [&'static str],
}

const fn plain(name: &'static str, variable: &'static str, usual: Option<&'static str>) -> Kind {
    Kind { name, variable, usual, programs: &[], linked: &[], copied: &[] }
}

const PNPM: Kind = plain("pnpm", "pnpm_config_store_dir", Some(".local/share/pnpm/store"));

const KINDS: &[Kind] = &[
    Kind {
        programs: &["cargo"],
        linked: &["config.toml", "registry/cache", "registry/index"],
        copied: &["git/db"],
        ..plain("cargo", "CARGO_HOME", Some(".cargo"))
    },
    Kind {
        programs: &["npm", "npx"],
        linked: &["_cacache/content-v2"],
        copied: &["_cacache/index-v5"],
        ..plain("npm", "npm_config_cache", Some(".npm"))
    },
    Kind {
        programs: &["pip", "pip3"],
        linked: &["pip/http", "pip/http-v2", "pip/wheels"],
        ..plain("cache", "XDG_CACHE_HOME", Some(".cache"))
    },
    PNPM,
    plain("go", "GOMODCACHE", Some("go/pkg/mod")),
    plain("gradle", "GRADLE_USER_HOME", Some(".gradle")),
    plain("pip", "PIP_CACHE_DIR", None),
    plain("uv", "UV_CACHE_DIR", None),
    plain("go-build", "GOCACHE", None),
];

impl Kind {
    fn operators(&self, dirs: &Dirs) -> Option<PathBuf> {
        let moved = match self.name == PNPM.name {
            true => (dirs::from_variable("PNPM_HOME").map(|home| home.join("store")))
                .or_else(|| Some(dirs::from_variable("XDG_DATA_HOME")?.join("pnpm/store"))),
            false => None,
        };
        dirs::from_variable(self.variable).or(moved).or(self.usual.map(|usual| dirs.home.join(usual)))
    }
}

#[derive(Default)]
pub struct Caches {
    /// This project's folder: the upper layers of overlays, and `own`.
    pub project: PathBuf,
    pub each: Vec<Cache>,
}

pub struct Cache {
    pub kind: &'static Kind,
    /// The operator's folder, which need not exist.
    pub operators: PathBuf,
}

impl Caches {
    pub(super) fn plan(dirs: &Dirs, repo: &Repo, files: &Files) -> Self {
        let place = |kind: &'static Kind| Some(Cache { kind, operators: dirs::real(&kind.operators(dirs)?) });
        // One that is granted outright needs no stand-in.
        let each = KINDS
            .iter()
            .filter_map(place)
            .filter(|cache| files.grant_of(&cache.operators).is_none())
            .collect();
        let project = repo.common_dir.as_ref().unwrap_or(&repo.worktree);
        let name = blake3::hash(project.as_os_str().as_encoded_bytes()).to_hex();
        Self { project: dirs.cache.join(&name[..16]), each }
    }

    /// Where the tools are told that their caches are. `redirected` are the indexes of those with no overlay.
    pub fn variables(&self, dirs: &Dirs, redirected: &[usize]) -> BTreeMap<&'static str, PathBuf> {
        // Unless told, pnpm moves its store into the worktree when it cannot link across the seals.
        let mut variables = BTreeMap::from_iter(PNPM.operators(dirs).map(|store| (PNPM.variable, store)));
        let kinds = redirected.iter().map(|&index| self.each[index].kind);
        variables.extend(kinds.map(|kind| (kind.variable, self.own().join(kind.name))));
        // pnpm 10 reads only this name. npm warns of it, so it is set only where pnpm is installed.
        if dirs::search_path().iter().any(|folder| folder.join("pnpm").exists()) {
            variables
                .extend(variables.get(PNPM.variable).cloned().map(|store| ("npm_config_store_dir", store)));
        }
        variables
    }

    /// Holds a folder for each cache that gets no overlay.
    pub fn own(&self) -> PathBuf {
        self.project.join("own")
    }
}
