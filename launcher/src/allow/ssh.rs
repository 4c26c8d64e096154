//! ssh inside a session: a wrapper on PATH gives it a config that works there.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Grant, quoted};
use crate::agents::real::is_program;
use crate::dirs::{from_variable, real, search_path};
use crate::launch::Launch;

pub fn own_config(home: &Path) -> PathBuf {
    home.join(".ssh/config")
}

/// Returns the PATH that leads to the wrapper, if the session may use ssh.
pub fn wrap(launch: &Launch) -> Result<Option<(&'static str, OsString)>> {
    let Launch { plan, folder, .. } = launch;
    let is_granted = plan.policy.grants.contains(&Grant::GitSsh.to_string())
        || from_variable("SSH_AUTH_SOCK").is_some_and(|agent| plan.files.sockets.contains(&real(&agent)));
    let find = || search_path().into_iter().map(|folder| folder.join("ssh")).find(|path| is_program(path));
    let Some(program) = is_granted.then(find).flatten() else { return Ok(None) };

    let (bin, config) = (folder.0.join("ssh"), folder.0.join("ssh_config"));
    fs::write(&config, config_text(launch))?;
    fs::create_dir(&bin)?;
    let script =
        format!("#!/bin/sh\nexec {} -F {} \"$@\"\n", quoted(&program.to_string_lossy()), config.display());
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o700)
        .open(bin.join("ssh"))?
        .write_all(script.as_bytes())?;
    let path = env::var_os("PATH").unwrap_or_default();
    Ok(Some(("PATH", env::join_paths([bin].into_iter().chain(env::split_paths(&path)))?)))
}

/// ssh takes the first value that it meets for each key.
fn config_text(launch: &Launch) -> String {
    let plan = &launch.plan;
    // A shared connection's socket lies outside, and known_hosts is read-only.
    let mut text = String::from("ControlPath none\nUpdateHostKeys no\n");
    let own = own_config(&plan.dirs.home);
    if !plan.files.is_hidden(&real(&own)) {
        text += &format!("Include {own:?}\n");
    }
    // In a user namespace root's files seem to be nobody's, and ssh refuses to include such a file.
    if !plan.host.has_seals() || rustix::process::geteuid().is_root() {
        text += "Include /etc/ssh/ssh_config\n";
    }
    if let Some(proxy) = launch.proxy_address() {
        text += &format!("ProxyCommand {} tunnel {proxy} '%h' %p\n", launch.folder.launcher().display());
    }
    text
}
