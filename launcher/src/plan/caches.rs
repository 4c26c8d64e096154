//! Toolchain caches. Later builds run what is in the operator's, so a session writes to its project's own.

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
    plain("go", "GOMODCACHE", Some("go/pkg/mod")),
    plain("gradle", "GRADLE_USER_HOME", Some(".gradle")),
    plain("pip", "PIP_CACHE_DIR", None),
    plain("uv", "UV_CACHE_DIR", None),
    plain("go-build", "GOCACHE", None),
];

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
        let place = |kind: &'static Kind| {
            let folder =
                dirs::from_variable(kind.variable).or(kind.usual.map(|usual| dirs.home.join(usual)))?;
            Some(Cache { kind, operators: dirs::real(&folder) })
        };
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

    /// Holds a folder for each cache that gets no overlay.
    pub fn own(&self) -> PathBuf {
        self.project.join("own")
    }
}
