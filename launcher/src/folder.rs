//! A session's temporary folder: its TMPDIR, the gate's socket and the layer over /tmp.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::dirs;
use crate::members::SessionId;
use crate::paths;
use crate::plan::Plan;

/// Names the folder inside a session.
pub const VARIABLE: &str = "AGENT_SHIM_SESSION";
pub const RUNTIME_VARIABLE: &str = "XDG_RUNTIME_DIR";
/// A socket's path has room for 107 bytes, and the session's programs make theirs beneath this.
const LONGEST_BASE: usize = 48;

#[derive(Debug, Clone)]
pub struct Folder(pub PathBuf);

impl Folder {
    /// Also returns the gate's socket.
    pub fn create(id: SessionId, plan: &Plan) -> Result<(Self, UnixListener)> {
        // It ends up in shell text, so it must need no quoting.
        let is_plain = |base: &Path| {
            let bytes = base.as_os_str().as_encoded_bytes();
            bytes.len() <= LONGEST_BASE
                && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(byte))
        };
        let is_free = |base: &Path| plan.files.grant_of(base).is_none() && !plan.files.is_hidden(base);
        let bases = dirs::from_variable("TMPDIR").into_iter().chain(["/tmp", "/var/tmp"].map(PathBuf::from));
        let base = bases
            .map(|base| paths::real(&base))
            .find(|base| is_plain(base) && is_free(base) && base.is_dir());
        let folder = Self(base.unwrap_or("/tmp".into()).join(format!("agent-shim-{id}")));
        let private = |path: &Path| DirBuilder::new().mode(0o700).create(path);
        let made = private(&folder.0)
            .and_then(|()| private(&folder.tmp()))
            .and_then(|()| folder.link_runtime_grants(plan));
        let gate =
            made.and_then(|()| UnixListener::bind(folder.socket())).inspect_err(|_| _ = folder.remove());
        let gate = gate.with_context(|| {
            format!("cannot create {}; free some space, or set TMPDIR", folder.0.display())
        })?;
        Ok((folder, gate))
    }

    /// The session's TMPDIR is its XDG_RUNTIME_DIR too, since pnpm and others must write there.
    /// What is granted in the operator's keeps its name.
    fn link_runtime_grants(&self, plan: &Plan) -> io::Result<()> {
        let Some(runtime) = dirs::from_variable(RUNTIME_VARIABLE).map(|path| paths::real(&path)) else {
            return Ok(());
        };
        let granted = [plan.files.granted(), plan.files.sockets.clone()].concat();
        let names: BTreeSet<_> =
            granted.iter().filter_map(|path| path.strip_prefix(&runtime).ok()?.iter().next()).collect();
        names.into_iter().try_for_each(|name| symlink(runtime.join(name), self.tmp().join(name)))
    }

    pub fn of_this_session() -> Result<Self> {
        let folder = env::var_os(VARIABLE).map(|folder| Self(folder.into()));
        folder
            .with_context(|| format!("no session is known, since {VARIABLE} is not set; keep that variable"))
    }

    pub fn tmp(&self) -> PathBuf {
        self.0.join("tmp")
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join("gate.sock")
    }

    /// A link to this program.
    pub fn launcher(&self) -> PathBuf {
        self.0.join("agent-shim")
    }

    /// Call it once the folder is as the session will see it.
    pub fn furnish(&self, plan: &Plan) -> io::Result<()> {
        symlink(env::current_exe()?, self.launcher())?;
        crate::allow::ssh::write_wrapper(plan, self)
    }

    /// Call it only once the session has no process left.
    ///
    /// Folders that are not empty are moved to the top, so that no depth of nesting exhausts a
    /// stack or a path's length, and are unlocked, since builds leave read-only ones.
    pub fn remove(&self) -> io::Result<()> {
        let mut pending = vec![self.0.clone()];
        let mut moved = 0u64;
        while let Some(folder) = pending.pop() {
            let entries: Vec<_> = fs::read_dir(&folder)?.collect::<Result<_, _>>()?;
            for entry in entries {
                let path = entry.path();
                if !entry.file_type()?.is_dir() {
                    fs::remove_file(path)?;
                } else if fs::remove_dir(&path).is_err() {
                    fs::set_permissions(&path, Permissions::from_mode(0o700))?;
                    moved += 1;
                    let top = if folder == self.0 {
                        path.clone()
                    } else {
                        self.0.join(format!("{moved}.{}", std::process::id()))
                    };
                    fs::rename(path, &top)?;
                    pending.push(top);
                }
            }
            if folder != self.0 {
                fs::remove_dir(folder)?;
            }
        }
        fs::remove_dir(&self.0)
    }
}
