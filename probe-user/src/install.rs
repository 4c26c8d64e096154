//! `agent-shim-probe install` and `uninstall`

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const SERVICE: &str = "agent-shim-probe.service";
/// Root runs it, so it is copied out of any folder that a user can write.
const PROGRAM: &str = "usr/local/sbin/agent-shim-probe";
const UNIT: &str = "etc/systemd/system/agent-shim-probe.service";
const GROUP: &str = "etc/sysusers.d/agent-shim.conf";

#[derive(clap::Args)]
pub struct Args {
    /// Only change the files, beneath this folder
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

impl Args {
    fn root(&self) -> Result<&Path> {
        if let Some(root) = &self.root {
            return Ok(root);
        }
        ensure!(rustix::process::geteuid().is_root(), "this changes the system; run it with sudo");
        ensure!(
            Path::new("/run/systemd/system").is_dir(),
            "systemd is not running; have your service manager run `agent-shim-probe serve` as root"
        );
        Ok(Path::new("/"))
    }
}

pub fn install(args: &Args) -> Result<()> {
    let root = args.root()?;
    // A folder that is made on the way, such as /usr/local, is everyone's.
    rustix::process::umask(0o022.into());
    if args.root.is_none() && is_packaged() {
        // The package's own files are used, so that an upgrade reaches the service.
        remove_copies(root)?;
    } else {
        put(&root.join(PROGRAM), &fs::read("/proc/self/exe")?, 0o755)?;
        put(&root.join(UNIT), include_bytes!("../agent-shim-probe.service"), 0o644)?;
        put(&root.join(GROUP), include_bytes!("../sysusers.conf"), 0o644)?;
    }
    if args.root.is_none() {
        run("systemd-sysusers", &["agent-shim.conf"])?;
        // This reloads systemd's units too.
        run("systemctl", &["reenable", "--quiet", SERVICE])?;
        run("systemctl", &["restart", SERVICE])?;
        println!(
            "The probe is running. Members of the group agent-shim see every user's alerts and sessions."
        );
    }
    Ok(())
}

pub fn uninstall(args: &Args) -> Result<()> {
    let root = args.root()?;
    if args.root.is_none() && (root.join(UNIT).exists() || is_packaged()) {
        run("systemctl", &["disable", "--quiet", "--now", SERVICE])?;
    }
    remove_copies(root)?;
    if args.root.is_none() {
        run("systemctl", &["daemon-reload"])?;
        println!("The group agent-shim and the alerts in /var/lib/agent-shim-probe are kept.");
    }
    Ok(())
}

fn is_packaged() -> bool {
    std::env::current_exe().is_ok_and(|this| this == Path::new("/usr/sbin/agent-shim-probe"))
        && Path::new("/usr/lib/systemd/system").join(SERVICE).exists()
}

fn remove_copies(root: &Path) -> Result<()> {
    for file in [PROGRAM, UNIT, GROUP].map(|file| root.join(file)) {
        match fs::remove_file(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => {
                removed.with_context(|| format!("cannot remove {}", file.display()))?;
                println!("removed {}", file.display());
            }
        }
    }
    Ok(())
}

/// By rename, since the old program may be running.
fn put(file: &Path, content: &[u8], mode: u32) -> Result<()> {
    let fresh = file.with_added_extension("new");
    fs::create_dir_all(file.with_file_name(""))
        .and_then(|()| fs::write(&fresh, content))
        .and_then(|()| fs::set_permissions(&fresh, Permissions::from_mode(mode)))
        .and_then(|()| fs::rename(&fresh, file))
        .with_context(|| format!("cannot write {}", file.display()))?;
    println!("wrote {}", file.display());
    Ok(())
}

fn run(program: &str, arguments: &[&str]) -> Result<()> {
    let status =
        Command::new(program).args(arguments).status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "`{program} {}` failed; see `journalctl -u {SERVICE}`", arguments.join(" "));
    Ok(())
}
