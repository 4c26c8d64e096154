//! What a session gets of `/tmp`.

use std::path::{Path, PathBuf};

use agent_shim_agents::Agent;
use agent_shim_fs::dirs::search_path;
use agent_shim_fs::links::real;
use agent_shim_fs::paths::is_within;

use super::Plan;

pub const TMP: &str = "/tmp";
pub const SHARED_MEMORY: &str = "/dev/shm";
/// Programs outside the wall trust whoever listens in these.
const SOCKET_DIRS: [&str; 2] = [".X11-unix", ".ICE-unix"];

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Tmp {
    /// The real one.
    Shared,
    /// A layer over it, which is kept with the session's record.
    Private,
    /// No more of it than the grants give.
    #[default]
    AsGranted,
}

impl Plan {
    /// Call it once the guards, the grants and the caches are known.
    pub(super) fn lay_out_tmp(&mut self) {
        let (tmp, seals) = (Path::new(TMP), self.kernel.has_seals());
        let kept = self.kept_in_shared_dirs();
        // Landlock cannot take a folder out of one in which files may be made.
        let obstacle = kept.iter().find(|path| *path == tmp || !seals && path.starts_with(tmp));
        self.files.tmp = match obstacle {
            _ if self.judge.granted.covers(tmp) => Tmp::AsGranted,
            None if seals && (self.needs.closes_tmp || self.scope().is_some()) => Tmp::Private,
            None if !self.needs.closes_tmp => Tmp::Shared,
            Some(path) if !seals && !self.needs.closes_tmp && !self.is_upkeep() => {
                self.notices
                    .push(format!("without seals /tmp is read-only, since it holds {}", path.display()));
                Tmp::AsGranted
            }
            _ => Tmp::AsGranted,
        };
        let why = match self.files.tmp {
            Tmp::Shared => Some("the baseline grants it"),
            Tmp::Private => Some("the session writes to a copy, which is kept with its record"),
            Tmp::AsGranted => None,
        };
        self.judge.private.add(tmp, why.map(Into::into));
        // All of the entry that holds one, so that it cannot be renamed away either.
        let entries =
            kept.iter().map(|path| path.iter().take(if path.starts_with(tmp) { 3 } else { 4 }).collect());
        let servers = (seals && self.files.tmp == Tmp::Shared).then(socket_dirs).into_iter().flatten();
        for path in entries.chain(servers).filter(|path: &PathBuf| !seals || path.starts_with(tmp)) {
            self.judge.private.add(path, None);
        }
    }

    /// What lies in `/tmp` or `/dev/shm` and must stay out of the session's reach.
    fn kept_in_shared_dirs(&self) -> Vec<PathBuf> {
        let Self { dirs, judge, repo, .. } = self;
        let own = [&dirs.home, &dirs.cache, &repo.worktree].into_iter().chain(&repo.common_dir);
        let own =
            own.chain(self.files.caches.each.iter().map(|cache| &cache.operators)).map(PathBuf::as_path);
        let guarded = own.chain(judge.hidden.starts()).chain(judge.frozen.starts());
        let report =
            std::env::var_os(super::REPORT_VARIABLE).map(|file| real(&self.options.call.cwd.join(file)));
        let found = search_path().into_iter().chain(self.other_checkouts());
        let is_shared = |path: &Path| [TMP, SHARED_MEMORY].iter().any(|dir| is_within(path, dir.as_ref()));
        let found = found.filter(|path| is_shared(path) && path.exists());
        let all = guarded
            .filter(|path| is_shared(path))
            .map(Path::to_owned)
            .chain(found)
            .chain(report.filter(|it| is_shared(it)));
        // Seals also keep the folders above a grant in their place.
        all.filter(|path| self.kernel.has_seals() || !judge.granted.covers(path)).collect()
    }

    /// Where the operator's tmux looks for its server, which can make a client run any command.
    /// `None` if the session was granted that.
    pub fn tmux_dir(&self) -> Option<PathBuf> {
        let name = format!("tmux-{}", rustix::process::geteuid().as_raw());
        let is_granted = self.files.sockets.iter().any(|socket| socket.iter().any(|part| *part == *name));
        (!is_granted).then(|| Path::new(TMP).join(name))
    }
}

fn socket_dirs() -> Vec<PathBuf> {
    let user = rustix::process::geteuid().as_raw().to_string();
    let of_agents =
        Agent::all().flat_map(|agent| &agent.profile().tmp_dirs).map(|name| name.replace("$UID", &user));
    let named =
        SOCKET_DIRS.map(String::from).into_iter().chain(of_agents).map(|name| Path::new(TMP).join(name));
    let ssh =
        agent_shim_fs::dirs::from_variable("SSH_AUTH_SOCK").map(|socket| socket.iter().take(3).collect());
    named.chain(ssh).collect()
}
