//! Debian packages, unpacked into a folder instead of installed.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::workspace;

/// Some packages with all that they depend on. No maintainer script has run.
pub struct Tree {
    pub root: PathBuf,
}

impl Tree {
    /// Downloads and unpacks `packages`, unless an earlier run left just these under `name`.
    pub fn unpack(name: &str, packages: &[&str]) -> Result<Self> {
        let root = workspace::downloads()?.join(name);
        workspace::fill_once(&root, &packages.join(" "), || {
            let archives = tempfile::tempdir_in(&root)?;
            download(packages, archives.path()).context("is this Debian 12, after `apt-get update`?")?;
            for folder in ["bin", "sbin", "lib", "lib64"] {
                fs::create_dir_all(root.join("usr").join(folder))?;
                symlink(Path::new("usr").join(folder), root.join(folder))?;
            }
            for entry in fs::read_dir(&archives)? {
                let path = entry?.path();
                if path.extension().is_some_and(|extension| extension == "deb") {
                    extract(&path, &root)?;
                }
            }
            Ok(())
        })?;
        Ok(Self { root })
    }

    /// Runs one of the tree's programs on this host, with the tree's libraries, as `name`.
    pub fn command(&self, program: &str, name: &str) -> Command {
        let libraries = self.root.join("usr/lib/x86_64-linux-gnu");
        let mut command = Command::new(libraries.join("ld-linux-x86-64.so.2"));
        command.args(["--argv0", name, "--library-path"]).arg(libraries).arg(self.root.join(program));
        command
    }

    /// The release names of the kernels in the tree.
    pub fn kernels(&self) -> Result<Vec<String>> {
        let entries = fs::read_dir(self.root.join("usr/lib/modules"))?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }
}

fn download(packages: &[&str], folder: &Path) -> Result<()> {
    fs::create_dir(folder.join("partial"))?;
    let mut apt = Command::new("apt-get");
    apt.args(["install", "-qq", "--download-only", "--no-install-recommends"]);
    // With an empty status file apt believes that nothing is installed, and fetches every dependency.
    apt.args(["-oDir::State::status=/dev/null", "-oDebug::NoLocking=true", "-oDir::Cache::pkgcache="]);
    workspace::run(apt.arg(format!("-oDir::Cache::archives={}", folder.display())).args(packages))
}

/// Not `dpkg -x`, which would replace the links from `/bin` and `/lib` into `/usr`.
fn extract(package: &Path, root: &Path) -> Result<()> {
    let mut dpkg =
        Command::new("dpkg-deb").arg("--fsys-tarfile").arg(package).stdout(Stdio::piped()).spawn()?;
    let mut tar = Command::new("tar");
    tar.args(["-x", "--keep-directory-symlink", "--exclude=./usr/share/doc", "--exclude=./usr/share/locale"]);
    workspace::run(tar.current_dir(root).stdin(dpkg.stdout.take().expect("piped")))?;
    ensure!(dpkg.wait()?.success(), "cannot unpack {}", package.display());
    Ok(())
}
