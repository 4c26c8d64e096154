//! All that is a table about an agent, read from its file in `profiles/`.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use agent_shim_fs::dirs::Xdg;
use agent_shim_fs::git::Repo;
use agent_shim_fs::links;
use agent_shim_policy::{Exemption, PathPattern, RunMode, Upkeep};
use serde::Deserialize;

pub static ALL: LazyLock<Vec<Profile>> = LazyLock::new(|| {
    serde_json::from_str(include_str!(concat!(env!("OUT_DIR"), "/profiles.json")))
        .expect("the built-in profiles are valid")
});

/// A path starts in the state folder, or with `~/`, `$XDG_…_HOME/`, `$WORKTREE/`, `$CWD/` or `$GIT/`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    /// The name of the shim, and the key under `agents` in a policy.
    pub name: String,
    pub run: RunMode,
    /// The keys that it takes there, besides those of every section.
    pub policy_keys: Vec<String>,
    /// It gets a shim only where it is found.
    pub is_optional: bool,
    /// Its state folder, and the variable that moves it.
    pub state: String,
    pub state_variable: String,
    /// Further folders that its own process writes.
    more_state: Vec<String>,
    /// The command that takes up its last conversation.
    pub resume: String,
    /// For the probe: the ends of its programs' paths. A `*` at the end of a name stands for any text.
    pub programs: Vec<String>,
    /// Names under which its program is a tool and not the agent.
    pub helpers: Vec<String>,
    /// Its maker's model and login hosts, written as in `network.allow`.
    pub hosts: Vec<String>,
    /// Further hosts for its login and update commands.
    pub upkeep_hosts: Vec<String>,
    /// Hosts that it tries by itself as it starts, and can do without.
    pub optional_hosts: Vec<String>,
    /// Hosts that it calls at any time and does without. They are refused and logged, but not summed up.
    pub idle_hosts: Vec<String>,
    /// Variables that hold the URL of its model.
    pub url_variables: Vec<String>,
    /// Variables that it keeps although the baseline removes them.
    pub credential_variables: Vec<String>,
    /// Files that can hold its login or its MCP servers' tokens.
    pub logins: Vec<String>,
    /// The operator's settings, which can hold tokens too.
    pub settings: String,
    /// More such files, which it never saves.
    pub configs: Vec<String>,
    /// Patterns for the files that govern it in a project. They are part of the baseline.
    pub project_files: Vec<String>,
    /// Those of them that it has git ignore, which it cannot do from inside the walls. They join `scratch`.
    pub local_files: Vec<String>,
    /// Files and folders that govern it: read-only under seals, and swept.
    pub protected: Vec<String>,
    /// Those that hold its instructions, and that `agent-shim allow write` can open to it.
    pub instructions: Vec<String>,
    /// Those that it must be able to rewrite: swept only.
    pub watched: Vec<String>,
    /// Folders that a session sees empty and may write; the writes end with it. Needs seals.
    pub throwaway: Vec<String>,
    /// Folders that a session may change in a copy, which ends with it. Needs seals.
    pub copied: Vec<String>,
    /// Folders in /tmp where its sessions and daemons outside the walls keep sockets and scripts. Seals guard them.
    pub tmp_dirs: Vec<String>,
    saves: Vec<Saves>,
    pub second_wall: SecondWall,
    pub(crate) generic: Option<crate::table::Table>,
}

/// What its commands get of its state folder, which they can otherwise read and not write.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SecondWall {
    /// Names in the state folder that they cannot read, besides the logins. Each stands for all that start with it.
    pub hidden: Vec<String>,
    pub writable: Vec<String>,
    /// Protected paths that the agent keeps up by itself. While only its own process can, they have no seal or sweep.
    pub maintained: Vec<String>,
    /// Records of its sessions, which its editing tools may not change. A path may hold wildcards.
    records: Vec<String>,
    /// Variables that it sets or uses and they do not get, besides its credentials.
    pub withheld: Vec<String>,
    /// If it hands the model's line to a shell just as it does a hook's: a variable that only the former gets.
    pub command_variable: Option<String>,
}

/// What it changes by itself in guarded files. Here a path may hold wildcards.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Saves {
    paths: Vec<String>,
    upkeep: Upkeep,
}

/// Where the paths of a profile start.
#[derive(Clone, Copy)]
pub struct Anchors<'a> {
    pub home: &'a Path,
    pub repo: &'a Repo,
    pub cwd: &'a Path,
}

impl Profile {
    /// That of an agent of which only the name is known.
    pub(crate) fn described(name: &str) -> Self {
        Self { name: name.into(), is_optional: true, resume: name.into(), ..Self::default() }
    }

    /// The folder that its variable names. The agents take a relative one too.
    pub fn moved_state(&self) -> Option<PathBuf> {
        std::path::absolute(
            Some(&self.state_variable).filter(|name| !name.is_empty()).and_then(std::env::var_os)?,
        )
        .ok()
    }

    pub fn state_dir(&self, home: &Path) -> PathBuf {
        self.moved_state().or_else(|| in_home(&self.state, home)).unwrap_or_default()
    }

    pub fn has_plugin(&self) -> bool {
        self.generic.is_some()
    }

    /// The state folder first.
    pub fn state_dirs(&self, home: &Path) -> Vec<PathBuf> {
        [self.state_dir(home)]
            .into_iter()
            .chain(self.more_state.iter().flat_map(|it| in_home(it, home)))
            .collect()
    }

    /// The operator's files that can hold tokens among their settings.
    pub fn settings_files(&self) -> impl Iterator<Item = &String> {
        [&self.settings].into_iter().filter(|name| !name.is_empty()).chain(&self.configs)
    }

    pub fn paths(&self, entries: &[String], anchors: Anchors) -> Vec<PathBuf> {
        let mut paths: Vec<_> = entries.iter().filter_map(|entry| self.path(entry, anchors)).collect();
        paths.dedup();
        paths
    }

    /// What sessions of other agents cannot read. Settings that link into a repository of dotfiles hold no
    /// token, and hiding a tracked file would corrupt commits there.
    pub fn credential_files(&self, anchors: Anchors) -> Vec<PathBuf> {
        let settings = self.settings_files().flat_map(|entry| self.path(entry, anchors));
        let settings = settings.filter(|path| links::through_links(path).is_none());
        self.paths(&self.logins, anchors).into_iter().chain(settings).collect()
    }

    pub fn exemptions(&self, anchors: Anchors) -> Vec<Exemption> {
        let of = |Saves { paths, upkeep }: &Saves| {
            self.patterns(paths, anchors)
                .into_iter()
                .map(|path| Exemption { path, upkeep: upkeep.clone() })
                .collect()
        };
        self.saves.iter().flat_map::<Vec<_>, _>(of).collect()
    }

    pub fn records(&self, anchors: Anchors) -> Vec<PathPattern> {
        self.patterns(&self.second_wall.records, anchors)
    }

    /// A link in the operator's own folders is followed, and one in a project is not.
    fn patterns(&self, entries: &[String], anchors: Anchors) -> Vec<PathPattern> {
        let mut starts = Vec::new();
        for entry in entries {
            let glob_start =
                entry.find('*').map(|star| entry[..star].rfind('/').map_or(0, |slash| slash + 1));
            let (plain, glob) = glob_start.map_or((&**entry, None), |at| (&entry[..at], Some(&entry[at..])));
            let Some(base) = self.path(plain, anchors) else { continue };
            let is_projects = entry.starts_with('$') && !entry.starts_with("$XDG_");
            let forms = if is_projects { vec![base] } else { links::both_forms(&base) };
            starts.extend(forms.into_iter().map(|base| (base, glob)));
        }
        starts.sort();
        starts.dedup();
        starts.into_iter().map(|(base, glob)| PathPattern::at(&base, glob)).collect()
    }

    fn path(&self, entry: &str, Anchors { home, repo, cwd }: Anchors) -> Option<PathBuf> {
        Some(match entry.split_once('/') {
            Some(("$WORKTREE", rest)) => repo.worktree.join(rest),
            Some(("$CWD", rest)) => cwd.join(rest),
            Some(("$GIT", rest)) => repo.common_dir.as_ref()?.join(rest),
            _ => in_home(entry, home).unwrap_or_else(|| self.state_dir(home).join(entry)),
        })
    }
}

fn in_home(entry: &str, home: &Path) -> Option<PathBuf> {
    let (start, rest) = entry.split_once('/')?;
    let base = match start {
        "~" => home.to_owned(),
        "$XDG_CONFIG_HOME" => Xdg::Config.dir(home),
        "$XDG_DATA_HOME" => Xdg::Data.dir(home),
        "$XDG_STATE_HOME" => Xdg::State.dir(home),
        _ => return None,
    };
    Some(base.join(rest))
}

pub fn named(name: &str) -> &'static Profile {
    ALL.iter().find(|profile| profile.name == name).expect("each agent has a profile")
}
