//! Proposals: changes to git's config and hooks and to the agents' settings that wait for `agent-shim ack`.
//!
//! Nothing outside the session has changed, so a proposal stops no launch.

pub(crate) mod accepted;
pub(crate) mod state;

use std::path::{Path, PathBuf};
use std::{fs, io};

use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::git::Repo;
use agent_shim_fs::merge::{Change, Format};
use agent_shim_fs::{disk, files, links, paths};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use state::State;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    #[serde(with = "paths::as_bytes")]
    pub path: PathBuf,
    pub session: String,
    /// Whether it concerns every project, as an agent's own settings do.
    pub is_global: bool,
    pub format: Format,
    pub before: State,
    pub after: State,
}

fn dir(dirs: &Dirs) -> PathBuf {
    dirs.state.join("proposals")
}

/// Those for this worktree, for its repository and for the agents' own settings.
pub fn waiting(dirs: &Dirs, repo: &Repo) -> Vec<Proposal> {
    let is_project = !dirs.home.starts_with(&repo.worktree);
    saved(dirs, |proposal| {
        let mut roots = repo.common_dir.iter().chain(is_project.then_some(&repo.worktree));
        proposal.is_global || roots.any(|root| proposal.path.starts_with(root))
    })
}

/// Those for every project.
pub fn all(dirs: &Dirs) -> Vec<Proposal> {
    saved(dirs, |_| true)
}

fn saved(dirs: &Dirs, is_meant: impl Fn(&Proposal) -> bool) -> Vec<Proposal> {
    let read = |entry: fs::DirEntry| serde_json::from_slice::<Proposal>(&fs::read(entry.path()).ok()?).ok();
    let mut files: Vec<_> = files::entries(&dir(dirs)).collect();
    // Of two for one key the later wins.
    files.sort_by_cached_key(|entry| entry.metadata().and_then(|found| found.modified()).ok());
    let mut all: Vec<_> =
        files.into_iter().filter_map(read).filter(is_meant).filter(|it| !it.is_made()).collect();
    all.sort_by(|one, other| one.path.cmp(&other.path));
    all
}

impl Proposal {
    /// `None` if the file can be changed only as a whole.
    fn changes(&self) -> Option<Vec<Change>> {
        self.format.changes(self.before.text()?, self.after.text()?)
    }

    pub fn is_empty(&self) -> bool {
        self.changes().map_or(self.before == self.after, |changes| changes.is_empty())
    }

    /// What `ack --only` calls it. The same change from another session has the same, and no other change has.
    pub fn id(&self) -> String {
        let what =
            self.changes().map_or_else(|| format!("{:?}", self.after), |changes| format!("{changes:?}"));
        blake3::hash(&[disk::bytes(&self.path), what.as_bytes()].concat()).to_hex()[..32].into()
    }

    fn file(&self, dirs: &Dirs) -> PathBuf {
        dir(dirs).join(format!("{}.json", self.id()))
    }

    pub fn save(&self, dirs: &Dirs) -> io::Result<()> {
        files::make_private(&dir(dirs))?;
        State::Absent.with_text(serde_json::to_vec(self)?).write(&self.file(dirs))
    }

    pub fn is_saved(&self, dirs: &Dirs) -> bool {
        self.file(dirs).exists()
    }

    pub fn remove(&self, dirs: &Dirs) -> io::Result<()> {
        disk::present(fs::remove_file(self.file(dirs))).map(drop)
    }

    /// What `current` becomes. `None` if it has changed in a way that cannot be merged.
    pub(crate) fn made_in(&self, current: &State) -> Option<State> {
        // Without seals, a running session has a guarded form of its hook there.
        let session = format!("-{} ]", self.session);
        let is_guarded =
            current.text().is_some_and(|text| text.windows(session.len()).any(|it| it == session.as_bytes()));
        match self.changes() {
            None if is_guarded && !self.session.is_empty() => Some(self.after.clone()),
            _ if *current == self.before || *current == self.after => Some(self.after.clone()),
            changes => Some(current.with_text(self.format.apply(current.text()?, &changes?)?)),
        }
    }

    /// As when the operator has run the same installer.
    fn is_made(&self) -> bool {
        let current = State::read(&self.path);
        self.made_in(&current) == Some(current)
    }

    pub fn accept(&self, dirs: &Dirs) -> Result<()> {
        let write = || -> Result<()> {
            let current = State::read(&self.path);
            let new = self
                .made_in(&current)
                .context("it has changed since; make the change yourself, and run `agent-shim ack --drop`")?;
            accepted::note(dirs, &self.path, &new);
            Ok(match (&new, current.mode()) {
                (State::File { content, mode }, Some(old)) if *mode == old => {
                    state::write_in_place(&self.path, content)
                }
                _ => new.write(&self.path),
            }?)
        };
        let parent = self.path.parent().unwrap_or(&self.path);
        let failure = || format!("cannot change {}", self.path.display());
        ensure!(
            links::through_links(parent).is_none(),
            "{}, since a link leads there; run `agent-shim ack --drop`",
            failure()
        );
        fs::create_dir_all(parent).with_context(failure)?;
        match self.format {
            Format::Git => {
                state::with_git_lock(&self.path, write).context("git has locked it; try again").flatten()
            }
            _ => write(),
        }
        .with_context(failure)?;
        Ok(self.remove(dirs)?)
    }

    /// A few words that show no value.
    pub fn summary(&self) -> String {
        match (self.changes(), &self.before, &self.after) {
            (Some(_), ..) if self.format == Format::Lines => "rules changed".into(),
            (Some(changes), ..) => {
                changes.iter().map(|change| change.key.join(".")).collect::<Vec<_>>().join(", ")
            }
            (_, State::Absent, _) => "added".into(),
            (_, _, State::Absent) => "removed".into(),
            _ => "replaced".into(),
        }
    }

    /// All of it, for review.
    pub fn lines(&self) -> Vec<String> {
        let Some(changes) = self.changes() else {
            return [("-", &self.before), ("+", &self.after)]
                .into_iter()
                .flat_map(|(sign, state)| shown(sign, state))
                .collect();
        };
        let side = |sign: &str, key: &str, value: &Value, other: &Value| -> Vec<String> {
            let items = |value: &Value| {
                value.as_array().cloned().unwrap_or(Vec::from_iter((!value.is_null()).then(|| value.clone())))
            };
            let line = |item| {
                if self.format == Format::Lines {
                    format!("{sign} {key}")
                } else {
                    format!("{sign} {key} = {item}")
                }
            };
            items(value).into_iter().filter(|item| !items(other).contains(item)).map(line).collect()
        };
        let both = |Change { key, before, after }: &Change| {
            [side("-", &key.join("."), before, after), side("+", &key.join("."), after, before)].concat()
        };
        changes.iter().flat_map(both).collect()
    }
}

fn shown(sign: &str, state: &State) -> Vec<String> {
    let lines = match state {
        State::Absent => Vec::new(),
        State::File { content, .. } if content.contains(&0) => {
            vec![format!("a program of {} bytes", content.len())]
        }
        State::File { content, .. } => String::from_utf8_lossy(content).lines().map(Into::into).collect(),
        State::Link(target) => vec![format!("a link to {}", Path::display(disk::as_path(target)))],
        State::Dir => vec!["a folder".into()],
        State::Other => vec!["a file that cannot be shown".into()],
    };
    lines.into_iter().map(|line| format!("{sign} {line}")).collect()
}
