//! A governed machine, each test on a scratch system of its own.

pub mod governed;
mod install;
mod policy;
mod stop;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use agent_shim_tests::{Outcome, Run, built};

/// Runs a script as the administrator, with a strict umask.
pub fn as_root(script: &str) -> Outcome {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-ec", &format!("umask 077; {script}")]).env_clear().env("HOME", "/run/root");
    shell
        .env("PATH", "/usr/local/bin:/usr/bin:/usr/sbin")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .finish()
}

pub fn dpkg(args: &str) -> Outcome {
    as_root(&format!("dpkg --force-unsafe-io --log=/dev/null --no-triggers {args}")).succeeds()
}

pub fn install_package() -> Outcome {
    let packages = fs::read_dir(built("dist")).unwrap().map(|entry| entry.unwrap().path());
    let package: Option<PathBuf> =
        packages.filter(|path| path.extension().is_some_and(|it| it == "deb")).max();
    dpkg(&format!("--install {}", package.unwrap().display()))
}
