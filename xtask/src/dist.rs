//! `cargo xtask dist`: a static tarball and a Debian package, with the same files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::workspace::{self, output};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PROGRAMS: [(&str, &str); 2] = [("agent-shim", "bin"), ("agent-shim-probe", "sbin")];
/// Each file that the launcher prints, and the arguments that ask for it.
const PRINTED: [(&str, [&str; 2]); 5] = [
    ("share/bash-completion/completions/agent-shim", ["completions", "bash"]),
    ("share/zsh/vendor-completions/_agent-shim", ["completions", "zsh"]),
    ("share/fish/vendor_completions.d/agent-shim.fish", ["completions", "fish"]),
    ("share/agent-shim/policy.schema.json", ["schema", "policy"]),
    ("share/agent-shim/scope.schema.json", ["schema", "scope"]),
];
const COPIED: [(&str, &str); 7] = [
    ("share/agent-shim/apparmor/agent-shim", "launcher/apparmor"),
    ("share/doc/agent-shim/README.md", "README.md"),
    ("share/doc/agent-shim/CHANGELOG.md", "CHANGELOG.md"),
    ("share/doc/agent-shim/LICENSE-MIT", "LICENSE-MIT"),
    ("share/doc/agent-shim/LICENSE-APACHE", "LICENSE-APACHE"),
    ("share/doc/agent-shim/policy/baseline.yaml", "policy/baseline.yaml"),
    ("share/doc/agent-shim/policy/example.yaml", "policy/example.yaml"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Package the unoptimised build, to check that packaging works
    #[arg(long)]
    pub debug: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let (profile, built) = if args.debug { ("dev", "debug") } else { ("release", "release") };
    let built = workspace::target()?.join(built);
    PROGRAMS.iter().try_for_each(|(program, _)| workspace::build_static(program, profile))?;
    let stage = stage(&built)?;

    let dist = built.join("dist");
    fs::create_dir_all(&dist)?;
    let level = if args.debug { 1 } else { 9 };
    let name = format!("agent-shim-{VERSION}-{}-linux", std::env::consts::ARCH);
    let tarball = dist.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--sort=name", &format!("--transform=s,^usr,{name},")]);
    workspace::run(
        tar.args(["-I", &format!("gzip -n{level}"), "-cf"])
            .arg(&tarball)
            .arg("-C")
            .arg(stage.path())
            .arg("usr"),
    )?;
    println!("{}", tarball.display());

    println!("{}", debian_package(&stage, &dist, level)?.display());
    Ok(())
}

/// The files of a package of the programs in `built`, beneath `usr`.
pub fn stage(built: &Path) -> Result<TempDir> {
    let stage = tempfile::tempdir_in(workspace::target()?)?;
    let usr = stage.path().join("usr");
    for (program, folder) in PROGRAMS {
        put(&usr.join(folder).join(program), &fs::read(built.join(program))?)?;
        workspace::run(Command::new("chmod").arg("+x").arg(usr.join(folder).join(program)))?;
    }
    furnish(&usr)?;
    workspace::run(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(stage.path()))?;
    Ok(stage)
}

/// Makes it in the folder `dist`, at this level of compression.
pub fn debian_package(stage: &TempDir, dist: &Path, level: u8) -> Result<PathBuf> {
    let architecture = output(Command::new("dpkg").arg("--print-architecture"))?.trim().to_owned();
    put(&stage.path().join("DEBIAN/control"), control(&architecture)?.as_bytes())?;
    for script in ["postinst", "prerm"] {
        let (source, file) = (
            workspace::root().join("launcher/debian").join(script),
            stage.path().join("DEBIAN").join(script),
        );
        workspace::run(Command::new("install").arg("-m755").arg(source).arg(file))?;
    }
    workspace::run(Command::new("chmod").arg("755").arg(stage.path().join("DEBIAN")))?;
    let package = dist.join(format!("agent-shim_{VERSION}_{architecture}.deb"));
    let mut dpkg = Command::new("dpkg-deb");
    output(
        dpkg.args(["--root-owner-group", "-Zgzip", &format!("-z{level}"), "--build"])
            .arg(stage.path())
            .arg(&package),
    )?;
    Ok(package)
}

/// Adds all but the programs.
fn furnish(usr: &Path) -> Result<()> {
    let (root, man) = (workspace::root(), usr.join("share/man/man1"));
    fs::create_dir_all(&man)?;
    for (program, folder) in PROGRAMS {
        workspace::run(Command::new(usr.join(folder).join(program)).arg("man").arg(&man))?;
    }
    for (file, args) in PRINTED {
        put(&usr.join(file), output(Command::new(usr.join("bin/agent-shim")).args(args))?.as_bytes())?;
    }
    for (file, source) in COPIED {
        put(&usr.join(file), &fs::read(root.join(source))?)?;
    }
    workspace::run(
        Command::new("cp").arg("-r").arg(root.join("docs")).arg(usr.join("share/doc/agent-shim")),
    )?;
    let unit = fs::read_to_string(root.join("probe-user/agent-shim-probe.service"))?;
    put(
        &usr.join("lib/systemd/system/agent-shim-probe.service"),
        unit.replace("/usr/local/", "/usr/").as_bytes(),
    )?;
    put(&usr.join("lib/sysusers.d/agent-shim.conf"), &fs::read(root.join("probe-user/sysusers.conf"))?)
}

fn control(architecture: &str) -> Result<String> {
    let maintainer =
        output(Command::new("git").current_dir(workspace::root()).args(["log", "-1", "--format=%cn <%ce>"]))?;
    let fields = [
        "Package: agent-shim".to_owned(),
        format!("Version: {VERSION}"),
        format!("Architecture: {architecture}"),
        format!("Maintainer: {}", maintainer.trim()),
        "Section: devel".into(),
        "Priority: optional".into(),
        "Description: run coding agents inside kernel walls, on record".into(),
        " `agent-shim install` sets up one user, and `agent-shim install --system` all.\n".into(),
    ];
    Ok(fields.join("\n"))
}

fn put(file: &Path, content: &[u8]) -> Result<()> {
    fs::create_dir_all(file.with_file_name(""))?;
    Ok(fs::write(file, content)?)
}
