//! Toolchain caches. Later builds run what is in the operator's, so a session writes to its project's own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::git::Repo;
use agent_shim_fs::{dirs, links};
use agent_shim_policy::Regions;

#[derive(Debug)]
pub struct Tool {
    pub name: &'static str,
    /// The variable that moves it.
    pub variable: &'static str,
    /// Beneath HOME. With `None` it lies in another cache unless the variable is set.
    usual: Option<&'static str>,
    /// The first run of one of these fills the cache: without an overlay from the operator's, and with one from
    /// those of the project's other sessions.
    pub programs: &'static [&'static str],
    /// What is linked then, since the tool only ever adds or replaces whole files there.
    pub linked: &'static [&'static str],
    /// What is copied, since the tool changes it in place.
    pub copied: &'static [&'static str],
    /// What is taken only from other sessions, besides those two.
    pub shared: &'static [&'static str],
    /// The operator's settings there, as files or folders of files. They may hold a login.
    pub settings: &'static [&'static str],
}

const fn plain(name: &'static str, variable: &'static str, usual: Option<&'static str>) -> Tool {
    Tool { name, variable, usual, programs: &[], linked: &[], copied: &[], shared: &[], settings: &[] }
}

pub const UPKEEP: &str = "upkeep";
const PNPM_10_STORE: &str = "npm_config_store_dir";
const PNPM_HOME: &str = "PNPM_HOME";
const PNPM: Tool = plain("pnpm", "pnpm_config_store_dir", Some(".local/share/pnpm/store"));
const MAVEN: Tool = Tool {
    programs: &["mvn", "mvnw"],
    shared: &["repository"],
    ..plain("maven", "MAVEN_USER_HOME", Some(".m2"))
};
/// Its script passes both to Java. `~/.mavenrc` often overwrites the one, and `mvnDebug` the other.
pub const MAVEN_OPTIONS: [&str; 2] = ["MAVEN_OPTS", "MAVEN_DEBUG_OPTS"];
/// It uses this folder only if that exists, and else one in XDG_CACHE_HOME.
const CCACHE: Tool = plain("ccache", "CCACHE_DIR", Some(".ccache"));

const KINDS: &[Tool] = &[
    Tool {
        programs: &["cargo"],
        linked: &["registry/cache", "registry/index"],
        copied: &["git/db"],
        settings: &["config", "config.toml"],
        ..plain("cargo", "CARGO_HOME", Some(".cargo"))
    },
    Tool {
        programs: &["npm", "npx"],
        linked: &["_cacache/content-v2"],
        copied: &["_cacache/index-v5"],
        ..plain("npm", "npm_config_cache", Some(".npm"))
    },
    Tool {
        programs: &["pip", "pip3"],
        linked: &["pip/http", "pip/http-v2", "pip/wheels"],
        ..plain("cache", "XDG_CACHE_HOME", Some(".cache"))
    },
    PNPM,
    Tool { programs: &["go"], shared: &["cache/download"], ..plain("go", "GOMODCACHE", Some("go/pkg/mod")) },
    Tool {
        programs: &["gradle", "gradlew"],
        shared: &["caches/modules-2/files-2.1"],
        settings: &["gradle.properties", "init.gradle", "init.gradle.kts", "init.d"],
        ..plain("gradle", "GRADLE_USER_HOME", Some(".gradle"))
    },
    MAVEN,
    CCACHE,
    plain("pip", "PIP_CACHE_DIR", None),
    plain("uv", "UV_CACHE_DIR", None),
    plain("uv-tools", "UV_TOOL_DIR", Some(".local/share/uv/tools")),
    plain("go-build", "GOCACHE", None),
];

/// Every name that [`Caches::variables`] may set.
pub fn variable_names() -> impl Iterator<Item = &'static str> {
    KINDS.iter().map(|kind| kind.variable).chain([PNPM_10_STORE, PNPM_HOME]).chain(MAVEN_OPTIONS)
}

impl Tool {
    fn operators(&self, dirs: &Dirs) -> Option<PathBuf> {
        let in_pnpm_home =
            || Some(dirs::from_variable(PNPM_HOME).filter(|_| self.name == PNPM.name)?.join("store"));
        let in_data_home =
            || Some(dirs::from_variable("XDG_DATA_HOME")?.join(self.usual?.strip_prefix(".local/share/")?));
        let usual = self
            .usual
            .map(|usual| dirs.home.join(usual))
            .filter(|dir| self.name != CCACHE.name || dir.exists());
        dirs::from_variable(self.variable).or_else(in_pnpm_home).or_else(in_data_home).or(usual)
    }
}

/// Holds a folder of PATH wrappers for each set of names. No session can write there.
pub fn wrappers_dir(dirs: &Dirs) -> PathBuf {
    dirs.cache.join("wrappers")
}

/// The folder of a project's caches. `root` is its common git folder, or else its worktree.
pub fn project_dir(dirs: &Dirs, root: &Path) -> PathBuf {
    dirs.cache.join(&blake3::hash(root.as_os_str().as_encoded_bytes()).to_hex()[..16])
}

#[derive(Debug, Clone, Default)]
pub struct Caches {
    /// This project's folder: the upper layers of overlays, and `own`.
    pub project: PathBuf,
    pub each: Vec<Cache>,
}

#[derive(Debug, Clone)]
pub struct Cache {
    pub kind: &'static Tool,
    /// The operator's folder.
    pub operators: PathBuf,
    pub exists: bool,
}

impl Caches {
    pub(super) fn plan(dirs: &Dirs, repo: &Repo, is_upkeep: bool, granted: &Regions<String>) -> Self {
        let place = |kind: &'static Tool| {
            let operators = links::real(&kind.operators(dirs)?);
            Some(Cache { kind, exists: operators.is_dir(), operators })
        };
        // One that is granted outright needs no stand-in.
        let each = KINDS.iter().filter_map(place).filter(|cache| !granted.covers(&cache.operators)).collect();
        let project = repo.common_dir.as_ref().unwrap_or(&repo.worktree);
        // An update installs what it finds in its cache, so it shares none with a working session.
        Self { project: if is_upkeep { dirs.cache.join(UPKEEP) } else { project_dir(dirs, project) }, each }
    }

    /// Where the tools are told that their caches are. `redirected` are the indexes of those with no overlay.
    pub fn variables(&self, dirs: &Dirs, redirected: &[usize]) -> BTreeMap<&'static str, PathBuf> {
        // Unless told, pnpm moves its store into the worktree when it cannot link across the seals.
        let mut variables = BTreeMap::from_iter(PNPM.operators(dirs).map(|store| (PNPM.variable, store)));
        let kinds = redirected.iter().map(|&index| self.each[index].kind);
        variables.extend(kinds.map(|kind| (kind.variable, self.own().join(kind.name))));
        if dirs::search_path().iter().any(|dir| dir.join("pnpm").exists()) {
            // pnpm 10 reads only this name, and npm warns of it.
            variables.extend(variables.get(PNPM.variable).cloned().map(|store| (PNPM_10_STORE, store)));
            // It installs there the version that a project asks for. The operator's is on PATH, so gets no overlay.
            variables.insert(PNPM_HOME, self.own().join("pnpm-home"));
        }
        variables
    }

    /// What to add to [`MAVEN_OPTIONS`]. No variable of its own moves its repository.
    pub fn maven_options(&self, redirected: &[usize]) -> Option<String> {
        let cache =
            redirected.iter().map(|&index| &self.each[index]).find(|it| it.kind.name == MAVEN.name)?;
        let [own, operators] =
            [&self.own().join(MAVEN.name), &cache.operators].map(|dir| dir.join("repository"));
        // Its script splits them at every space.
        let plain =
            |path: &Path| path.to_str().filter(|text| !text.contains(char::is_whitespace)).map(str::to_owned);
        let tail = plain(&operators).map(|dir| format!(" -Dmaven.repo.local.tail={dir}")).unwrap_or_default();
        Some(format!("-Dmaven.repo.local={}{tail}", plain(&own)?))
    }

    /// Holds a folder for each cache that gets no overlay.
    pub fn own(&self) -> PathBuf {
        self.project.join("own")
    }
}
