//! Signing with gpg inside a session.
//!
//! gpg-agent's main socket would export private keys, so a session gets the restricted one that is meant
//! for forwarding. gpg looks for it under the main one's name, and must write beside it, hence a home of its own.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::answer_of;
use super::entries::{Entries, pattern_of};
use super::reach::Reach;
use crate::dirs::{Dirs, from_variable};
use crate::launch::Launch;
use crate::paths::real;

const RESTRICTED_SOCKET: &str = "S.gpg-agent.extra";
const PUBLIC_FILES: [&str; 6] =
    ["pubring.kbx", "pubring.gpg", "public-keys.d/pubring.db", "trustdb.gpg", "gpg.conf", "common.conf"];

fn operators_home(dirs: &Dirs) -> PathBuf {
    from_variable("GNUPGHOME").unwrap_or_else(|| dirs.home.join(".gnupg"))
}

pub fn add(dirs: &Dirs, reach: &Reach, entries: &mut Entries) -> Result<()> {
    let socket = answer_of(reach.command("gpgconf")?.args(["--list-dirs", "agent-extra-socket"]))
        .context("git is set to sign with gpg, and `gpgconf` does not run; install GnuPG")?;
    entries.allow_socket(pattern_of(Path::new(&socket))?);
    for name in PUBLIC_FILES {
        entries.reveal(&pattern_of(&operators_home(dirs).join(name))?);
    }
    Ok(())
}

/// Returns the variable that names the session's own home, if it was granted the restricted socket.
pub fn make_home(Launch { plan, folder, .. }: &Launch) -> Result<Option<(&'static str, OsString)>> {
    let Some(socket) = plan.files.sockets.iter().find(|path| path.ends_with(RESTRICTED_SOCKET)) else {
        return Ok(None);
    };
    let home = folder.tmp().join(".gnupg");
    crate::files::make_private(&home.join("public-keys.d"))?;
    symlink(socket, home.join("S.gpg-agent"))?;
    for name in PUBLIC_FILES {
        let file = real(&operators_home(&plan.dirs).join(name));
        if file.is_file() && !plan.files.is_hidden(&file) {
            fs::copy(file, home.join(name))?;
        }
    }
    Ok(Some(("GNUPGHOME", home.into())))
}
