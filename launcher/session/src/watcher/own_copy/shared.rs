//! Files that git obeys outside the session and that no seal or copy covers: `commondir`, `config.worktree` and
//! what the configuration leads to. A session's change there is taken back at once, and proposed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use agent_shim_fs::disk;
use agent_shim_fs::files::entries;
use agent_shim_fs::git::{Settings, pointer_target};
use agent_shim_fs::merge::{Change, Format};
use agent_shim_fs::meta::Meta;

use super::direct::{Author, Session};
use super::{Wanted, harmless, is_fresh, look};
use crate::own_copy::{MAX_FILES, files_in};
use crate::proposals::State;
use crate::shared::Launch;

const POINTER: &str = "commondir";
const CONFIG: &str = "config.worktree";

pub(super) struct Shared {
    launch: &'static Launch,
    common: &'static Path,
    /// Each with all that it holds.
    roots: Vec<PathBuf>,
    /// Those that a seal or a copy covers.
    covered: BTreeSet<PathBuf>,
    bases: BTreeMap<PathBuf, State>,
    seen: BTreeMap<PathBuf, Option<Meta>>,
}

impl Shared {
    /// Call it before the first command.
    pub fn new(launch: &'static Launch) -> Option<Self> {
        let Launch { plan, places, .. } = launch;
        let common = plan.repo.common_dir.as_deref().filter(|dir| plan.judge.granted.covers(dir))?;
        let referenced = Settings::read(disk::bytes(&plan.repo.worktree), plan.repo.git_dirs()).referenced;
        let mut roots: Vec<_> = referenced.iter().map(|path| disk::as_path(path).to_owned()).collect();
        let is_covered = |path: &Path| {
            places.all.iter().any(|place| path.starts_with(&place.real))
                || plan.kernel.has_seals() && look(path).is_some()
        };
        roots.retain(|path| {
            (path.starts_with(common)
                || !path.starts_with(&plan.repo.worktree) && plan.judge.granted.covers(path))
                && !is_covered(path)
                && files_in(path).len() < MAX_FILES
        });
        // A link may be put in the place of a folder on the way.
        let on_the_way = roots.iter().flat_map(|path| path.ancestors().take_while(|it| look(it).is_none()));
        let bases = on_the_way.map(|path| (path.to_owned(), State::Absent)).collect();
        let mut shared =
            Self { launch, common, roots, covered: BTreeSet::new(), bases, seen: BTreeMap::new() };
        shared.covered = shared.of_worktrees().filter(|path| is_covered(path)).collect();
        shared.bases = shared.paths().into_iter().map(|path| (path.clone(), State::read(&path))).collect();
        Some(shared)
    }

    fn of_worktrees(&self) -> impl Iterator<Item = PathBuf> {
        let linked = entries(&self.common.join("worktrees")).map(|entry| entry.path());
        linked.chain([self.common.to_owned()]).flat_map(|dir| [POINTER, CONFIG].map(|name| dir.join(name)))
    }

    fn paths(&self) -> BTreeSet<PathBuf> {
        let within = self.roots.iter().flat_map(|root| files_in(root));
        let known = self.roots.iter().chain(self.bases.keys()).cloned();
        self.of_worktrees().filter(|path| !self.covered.contains(path)).chain(within).chain(known).collect()
    }

    pub fn sync(&mut self, session: &Session) -> Wanted {
        let mut wanted = Wanted::new();
        for path in self.paths() {
            let meta = look(&path);
            if self.seen.remove(&path) != Some(meta) {
                let (base, now) = (self.bases.get(&path).cloned().unwrap_or_default(), State::read(&path));
                let is_plain = now == base || self.is_harmless(&path, &base, &now);
                match if is_plain { Author::Operator } else { session.author_of_change(&path, &base, &now) } {
                    Author::Operator => _ = self.bases.insert(path.clone(), now),
                    Author::Another => continue,
                    Author::This | Author::Unknown => {
                        wanted.extend(self.put_back(session, &path, base).map(|base| (path, base, now)));
                        continue;
                    }
                }
            }
            self.seen.extend((!is_fresh(meta)).then_some((path, meta)));
        }
        wanted
    }

    fn is_linked(&self, path: &Path) -> bool {
        path.parent().and_then(Path::parent) == Some(&self.common.join("worktrees"))
    }

    fn is_harmless(&self, path: &Path, base: &State, now: &State) -> bool {
        let (is_linked, plan) = (self.is_linked(path), &self.launch.plan);
        let is_own = path.parent() == plan.repo.git_dir.as_deref();
        let leads_elsewhere = |change: &Change| {
            harmless::is_ruinous(change)
                || plan.scope().is_some() && !is_own && change.key[0] != "core" && change.key[0] != "index"
        };
        let is_like = |other: &State| {
            other.text().zip(now.text()).is_some_and(|(old, new)| {
                harmless::runs_the_same(old, new)
                    && Format::Git.changes(old, new).is_some_and(|all| !all.iter().any(leads_elsewhere))
            })
        };
        match now {
            State::Dir => *base == State::Absent,
            // Worktrees come and go.
            _ if is_linked && now.text().is_some_and(<[u8]>::is_empty) => true,
            State::File { .. } if is_linked && path.ends_with(POINTER) => {
                pointer_target(disk::bytes(path)).is_some_and(|to| to == disk::bytes(self.common))
            }
            // A new worktree gets a copy of the main one's.
            _ if path.ends_with(CONFIG) => {
                is_like(base) || is_linked && is_like(&State::read(&self.common.join(CONFIG)))
            }
            _ => false,
        }
    }

    /// Returns what is there then.
    fn put_back(&self, session: &Session, path: &Path, mut base: State) -> Option<State> {
        if self.is_linked(path) && path.ends_with(POINTER) {
            base = base.with_text(b"../..\n".into());
        }
        let is_back = match base {
            State::Dir => State::Absent.write(path).and_then(|()| make_dir(path)).is_ok(),
            _ => session.put(path, &base),
        };
        is_back.then_some(base)
    }
}

fn make_dir(path: &Path) -> std::io::Result<()> {
    let (parent, name) = disk::parent_of(disk::bytes(path))?;
    Ok(rustix::fs::mkdirat(parent, name, rustix::fs::Mode::from_raw_mode(0o755))?)
}
