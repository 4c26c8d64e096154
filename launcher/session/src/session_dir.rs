//! A session's temporary folder: its TMPDIR, the gate's socket and its copies of the operator's files.

use std::collections::BTreeSet;
use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::{env, io};

use agent_shim_fs::removal::remove_tree;
use agent_shim_fs::{dirs, links};
use agent_shim_sys::members::SessionId;
use anyhow::{Context, Result};
use rustix::fs::{Access, access};

use crate::plan::Plan;
use crate::plan::tmp::{SHARED_MEMORY, TMP};

/// Names the folder inside a session.
pub const VARIABLE: &str = "AGENT_SHIM_SESSION";
/// Even headless, Chromium needs a profile that it can write.
pub const BROWSER_VARIABLE: &str = "CHROME_CONFIG_HOME";
pub const GRADLE_VARIABLE: &str = "GRADLE_OPTS";
pub const RUNTIME_VARIABLE: &str = "XDG_RUNTIME_DIR";
/// Among the copies: the settings of git's that hold in this session alone, where no mount can be had.
pub const HELD_CONFIG: &str = "git-config";
/// A socket's path has room for 107 bytes, and the session's programs make theirs beneath this.
const MAX_BASE: usize = 48;

#[derive(Debug, Clone)]
pub struct SessionDir(pub PathBuf);

impl SessionDir {
    /// Also returns the gate's socket.
    pub fn create(id: SessionId, plan: &Plan) -> Result<(Self, UnixListener)> {
        // It ends up in shell text, so it must need no quoting.
        let is_plain = |base: &Path| {
            let bytes = base.as_os_str().as_encoded_bytes();
            bytes.len() <= MAX_BASE
                && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(byte))
        };
        // Other sessions can write in the shared folders.
        let taken = [Path::new(TMP), Path::new(SHARED_MEMORY)]
            .into_iter()
            .chain(plan.has_project().then_some(&*plan.repo.worktree));
        let is_free = |base: &Path| {
            !plan.judge.granted.covers(base)
                && !plan.judge.hidden.covers(base)
                && !taken.clone().any(|dir| base.starts_with(dir))
        };
        let bases = dirs::from_variable("TMPDIR").into_iter().chain(["/var/tmp".into()]);
        let base = bases
            .map(|base| links::real(&base))
            .find(|base| is_plain(base) && is_free(base) && access(base.join("."), Access::WRITE_OK).is_ok());
        let dir = Self(base.unwrap_or(TMP.into()).join(format!("agent-shim-{id}")));
        let private = |path: &Path| DirBuilder::new().mode(0o700).create(path);
        let made = private(&dir.0).and_then(|()| private(&dir.tmp()));
        let made = made.and_then(|()| symlink(dir.open_copies(plan), dir.copies()));
        let made = made.and_then(|()| agent_shim_fs::files::make_private(&dir.open_copies(plan)));
        let made = made.and_then(|()| dir.link_runtime_grants(plan));
        let gate = made.and_then(|()| UnixListener::bind(dir.socket())).inspect_err(|_| _ = dir.remove());
        let gate = gate
            .with_context(|| format!("cannot create {}; free some space, or set TMPDIR", dir.0.display()))?;
        Ok((dir, gate))
    }

    /// The session's TMPDIR is its XDG_RUNTIME_DIR too, since pnpm and others must write there.
    /// What is granted in the operator's keeps its name.
    fn link_runtime_grants(&self, plan: &Plan) -> io::Result<()> {
        let Some(runtime) = dirs::from_variable(RUNTIME_VARIABLE).map(|path| links::real(&path)) else {
            return Ok(());
        };
        let granted = plan.judge.granted.starts().chain(plan.files.sockets.iter().map(PathBuf::as_path));
        let names: BTreeSet<_> =
            granted.filter_map(|path| path.strip_prefix(&runtime).ok()?.iter().next()).collect();
        names.into_iter().try_for_each(|name| symlink(runtime.join(name), self.tmp().join(name)))
    }

    pub fn of_this_session() -> Result<Self> {
        let dir = env::var_os(VARIABLE).map(|dir| Self(dir.into()));
        dir.with_context(|| format!("no session is known, since {VARIABLE} is not set; keep that variable"))
    }

    pub fn tmp(&self) -> PathBuf {
        self.0.join("tmp")
    }

    /// Holds the session's copies of the operator's files. It lies in the shim's state, where no other session can read it.
    pub fn stored(&self, plan: &Plan) -> PathBuf {
        plan.dirs.state.join("copies").join(self.0.file_name().unwrap_or_default())
    }

    /// Those that any program of the session may use.
    pub fn open_copies(&self, plan: &Plan) -> PathBuf {
        self.stored(plan).join("open")
    }

    /// Where the session finds those: a link, or with seals a mount.
    pub fn copies(&self) -> PathBuf {
        self.0.join("copies")
    }

    /// Those that only the agent's own process may change.
    pub fn agents_copies(&self, plan: &Plan) -> PathBuf {
        self.stored(plan).join("agent")
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join("gate.sock")
    }

    /// A link to this program.
    pub fn launcher(&self) -> PathBuf {
        self.0.join("agent-shim")
    }

    pub fn plugin(&self, agent: &str) -> PathBuf {
        self.0.join(format!("{agent}.mjs"))
    }

    /// The hook, as one line for a shell.
    pub fn gate_command(&self, agent: &str) -> String {
        format!("{} gate --agent {agent} --session {}", self.launcher().display(), self.0.display())
    }

    pub fn remove(&self) -> io::Result<()> {
        let open = std::fs::read_link(self.copies()).unwrap_or_default();
        let own = Path::new("copies").join(self.0.file_name().unwrap_or_default());
        let stored = open.parent().filter(|dir| dir.ends_with(own)).map(remove_tree);
        remove_tree(&self.0).and(agent_shim_fs::disk::present(stored.unwrap_or(Ok(()))).map(drop))
    }
}
