//! The Linux source, as a large real tree.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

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

pub fn unpack_into(folder: &Path) -> Result<()> {
    let mut tar = Command::new("tar");
    workspace::run(
        tar.args(["--strip-components=1", "--no-same-owner", "-xf"]).arg(archive()?).current_dir(folder),
    )
}
