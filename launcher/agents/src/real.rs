//! Finding an agent's real program, which is never a shim.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use agent_shim_fs::dirs::{Dirs, search_path};
use agent_shim_fs::files::is_program;
use anyhow::{Context, Result, ensure};

/// The name of the program that every shim links to.
pub const LAUNCHER: &str = "agent-shim";

/// Where `install --system` puts shims. The second is for cron, whose PATH lacks the first.
pub const SYSTEM_DIRS: [&str; 2] = ["/usr/local/bin", "/usr/bin"];

/// Where `install` keeps what a shim replaced.
pub fn kept_program(name: &str, dirs: &Dirs) -> PathBuf {
    dirs.bin.join(format!("{name}-real"))
}

/// The policy's `real`, else `NAME-real` beside the shim, else the next on PATH, else where cron does not look.
///
/// Links stay unresolved, since mise and asdf tell their tools apart by the link's name.
/// A `successor` comes before `NAME-real`.
pub fn find(
    name: &str,
    dirs: &Dirs,
    configured: Option<&Path>,
    successor: impl Fn() -> Option<PathBuf>,
) -> Result<PathBuf> {
    if let Some(path) = configured {
        ensure!(
            is_real(path),
            "`agents.{name}.real` names {}, which is a shim or no program; name the real {name}",
            path.display()
        );
        return Ok(path.to_owned());
    }
    let kept = kept_program(name, dirs);
    let unlisted = [&*dirs.bin].into_iter().chain(SYSTEM_DIRS.map(Path::new)).map(Path::to_owned);
    let on_path = search_path().into_iter().chain(unlisted).flat_map(|dir| {
        let is_system = SYSTEM_DIRS.iter().any(|system| dir == Path::new(system));
        [dir.join(name)].into_iter().chain(is_system.then(|| dir.join(format!("{name}-real"))))
    });
    successor().into_iter().chain([kept.clone()]).chain(on_path).find(|path| is_real(path)).with_context(|| {
        format!(
            "the real {name} is neither at {} nor on PATH; install it, or name it in `agents.{name}.real`",
            kept.display()
        )
    })
}

pub fn is_real(path: &Path) -> bool {
    is_program(path) && !is_shim(path)
}

/// Whether `path` is a link as `install` makes them, even if the launcher has been deleted.
pub fn is_shim_link(path: &Path) -> bool {
    fs::read_link(path).is_ok_and(|target| target == Path::new(LAUNCHER))
}

/// Whether `path` leads to this program, or to another copy of it.
pub fn is_shim(path: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    path.canonicalize().is_ok_and(|target| {
        target.ends_with(LAUNCHER) || identity(&target) == identity(Path::new("/proc/self/exe"))
    })
}

/// What `npm install --global` rewrites to update `program`, if npm installed it. The folder of
/// the shims is left out even when it is npm's.
pub fn npm_dirs(program: &Path, dirs: &Dirs) -> Vec<PathBuf> {
    let target = program.canonicalize().unwrap_or_default();
    let Some(modules) = target.ancestors().filter(|dir| dir.ends_with("lib/node_modules")).last() else {
        return Vec::new();
    };
    let scope = target.ancestors().find(|dir| dir.parent() == Some(modules));
    let bin = modules.ancestors().nth(2).map(|prefix| prefix.join("bin")).filter(|bin| *bin != dirs.bin);
    scope.map(Path::to_owned).into_iter().chain(bin).collect()
}
