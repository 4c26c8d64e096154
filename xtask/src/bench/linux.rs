//! The Linux source, as a large real tree.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Bench, Scratch};
use crate::workspace;

const PACKAGE: &str = "linux-source-6.1";

/// An uncompressed archive of Debian's Linux source, downloaded on first use.
pub fn archive() -> Result<PathBuf> {
    let folder = workspace::downloads()?.join(PACKAGE);
    workspace::fill_once(&folder, PACKAGE, || {
        let script = format!(
            "apt-get download -qq {PACKAGE}
             dpkg-deb --fsys-tarfile *.deb | tar -xO ./usr/src/{PACKAGE}.tar.xz | xz -d > source.tar
             rm *.deb"
        );
        std::fs::create_dir_all(&folder)?;
        workspace::run(Command::new("sh").args(["-ec", &script]).current_dir(&folder))
            .context("is this Debian 12, after `apt-get update`?")
    })?;
    Ok(folder.join("source.tar"))
}

/// A scratch HOME whose worktree is that source, committed.
pub fn repository(bench: &Bench) -> Result<Scratch> {
    let scratch = Scratch::new(bench)?;
    workspace::run(
        scratch.command("tar").args(["--strip-components=1", "--no-same-owner", "-xf"]).arg(archive()?),
    )?;
    // Debian's packaging tells git to ignore the whole tree.
    scratch.sh(r"sed -i '\,^/\*$,d' .gitignore; git add -f .; git -c gc.auto=0 commit -qm Linux; sync")?;
    Ok(scratch)
}
