//! Where things are in the checkout, and running commands there.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

/// Cargo's target folder, wherever it is configured to be: this program is `TARGET/debug/xtask`.
pub fn target() -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    Ok(program.ancestors().nth(2).context("run this as `cargo xtask`")?.to_owned())
}

/// Where downloads are kept. Not under HOME, which the user that root's tests run as cannot enter.
pub fn downloads() -> Result<PathBuf> {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};
    let user = std::fs::metadata("/proc/self")?.uid();
    let folder = PathBuf::from(format!("/var/tmp/agent-shim-dev-{user}"));
    std::fs::DirBuilder::new().recursive(true).mode(0o755).create(&folder)?;
    // The tests run programs from it, and anybody can make a folder in /var/tmp.
    ensure!(folder.symlink_metadata()?.uid() == user, "{} is another user's; remove it", folder.display());
    Ok(folder)
}

/// Empties `folder` and calls `fill`, unless an earlier call with the same `contents` succeeded.
pub fn fill_once(folder: &Path, contents: &str, fill: impl FnOnce() -> Result<()>) -> Result<()> {
    let stamp = folder.join("installed");
    if std::fs::read_to_string(&stamp).is_ok_and(|installed| installed == contents) {
        return Ok(());
    }
    if folder.exists() {
        std::fs::remove_dir_all(folder)?;
    }
    std::fs::create_dir(folder)?;
    fill()?;
    Ok(std::fs::write(stamp, contents)?)
}

pub fn cargo() -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(root());
    // Build scripts that watch these would rerun, and rebuild their crates, under `cargo run`'s values.
    for (name, _) in std::env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            command.env_remove(name);
        }
    }
    command
}

/// Builds `package` with optimisation and returns the folder that holds its programs.
pub fn build_release(package: &str) -> Result<PathBuf> {
    build_static(package, "release")?;
    Ok(target()?.join("release"))
}

/// A static program runs on any distribution, and starts in two thirds of the time.
pub fn build_static(package: &str, profile: &str) -> Result<()> {
    let mut build = cargo();
    build.args(["rustc", "--locked", "--profile", profile, "--package", package, "--bin", package]);
    run(build.args(["--", "-C", "target-feature=+crt-static"]))
}

/// Runs `command`, and fails if it does.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| cannot_start(command))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

/// As [`run`], returning stdout.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output().with_context(|| cannot_start(command))?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {}; is it installed?", command.get_program().display())
}

pub fn find_on_path(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}
