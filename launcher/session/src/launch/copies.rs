//! Files that a session gets in place of the operator's where no mount can be had, and what leads its tools to them.

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use agent_shim_fs::files::entries;
use agent_shim_fs::links::real;
use anyhow::Result;
use toml::{Table, Value};

use crate::plan::caches::MAVEN_OPTIONS;
use crate::secrets;
use crate::secrets::places::{self, Redirect};
use crate::session_dir::GRADLE_VARIABLE;
use crate::shared::Launch;

const UV_FILE: &str = "uv/uv.toml";
const SYSTEM_DIRS: &str = "XDG_CONFIG_DIRS";
/// The last folder in which cargo looks for settings on its way up. It has no public name for that.
const CARGO_CEILING: &str = "__CARGO_TEST_ROOT";

/// Every name that [`without_logins`] may set, but for those of options.
pub fn variable_names() -> impl Iterator<Item = &'static str> {
    places::listed().filter_map(|it| it.redirect?.variable()).chain([SYSTEM_DIRS, CARGO_CEILING])
}

#[derive(Default)]
pub struct Redirects {
    pub variables: Vec<(&'static str, OsString)>,
    /// What to add to variables that hold options.
    pub options: Vec<(&'static str, String)>,
}

pub fn without_logins(launch: &Launch) -> Result<Redirects> {
    let (Launch { plan, dir, .. }, mut redirects) = (launch, Redirects::default());
    for (index, file) in plan.files.mixed.iter().filter(|_| !plan.kernel.has_seals()).enumerate() {
        let text = launch.shown(&file.path, &file.without_login);
        let above = file.usual.ancestors().nth(2).unwrap_or(&plan.dirs.home);
        match file.redirect {
            Redirect::None => {}
            Redirect::Variable(name) => {
                let copy = dir.copies().join(name);
                fs::write(&copy, text)?;
                redirects.variables.push((name, copy.into()));
            }
            // The copy lies in the session's CARGO_HOME, but cargo stops at a file that it finds and cannot read.
            Redirect::Cargo => {
                let above = real(above);
                let last = plan.repo.worktree.ancestors().find(|dir| dir.parent() == Some(&above));
                redirects.variables.extend(last.map(|dir| (CARGO_CEILING, dir.into())));
            }
            // No variable names the file before Maven 3.9, and `-s` would outrank the command's own.
            Redirect::Maven => {
                let home = dir.copies().join(format!("home-{index}"));
                mirror(above, &home, Path::new(".m2/settings.xml"), text)?;
                redirects
                    .options
                    .extend(MAVEN_OPTIONS.map(|name| (name, format!("-Duser.home={}", home.display()))));
                // Or Gradle would read the file to learn this.
                let repository = above.join(".m2/repository");
                redirects
                    .options
                    .push((GRADLE_VARIABLE, format!("\"-Dmaven.repo.local={}\"", repository.display())));
            }
            // UV_CONFIG_FILE would turn the project's settings off, so the copy becomes the system's file.
            Redirect::Uv => {
                let (own, others) = (dir.copies().join(format!("xdg-{index}")), system_dirs());
                fs::create_dir_all(own.join("uv"))?;
                fs::write(own.join(UV_FILE), with_systems(text, &others).unwrap_or(text.into()))?;
                redirects.variables.push((SYSTEM_DIRS, env::join_paths([own].into_iter().chain(others))?));
            }
        }
    }
    Ok(redirects)
}

/// Makes `to` a folder of links to all that `from` holds, but for one file beneath it, which gets `text`.
fn mirror(from: &Path, to: &Path, file: &Path, text: &[u8]) -> io::Result<()> {
    let mut parts = file.iter();
    let Some(first) = parts.next() else { return fs::write(to, text) };
    fs::create_dir(to)?;
    let mut others = entries(from).map(|entry| entry.file_name()).filter(|name| name != first);
    others.try_for_each(|name| symlink(from.join(&name), to.join(&name)))?;
    mirror(&from.join(first), &to.join(first), parts.as_path(), text)
}

fn system_dirs() -> Vec<PathBuf> {
    env::split_paths(&env::var_os(SYSTEM_DIRS).filter(|it| !it.is_empty()).unwrap_or("/etc/xdg".into()))
        .collect()
}

/// uv reads only the first system file that it finds, so the copy must also say what that one does.
fn with_systems(text: &[u8], dirs: &[PathBuf]) -> Option<Vec<u8>> {
    let mut files = dirs.iter().map(|dir| dir.join(UV_FILE)).chain([Path::new("/etc").join(UV_FILE)]);
    let system = secrets::read(&real(&files.find(|file| file.is_file())?))?;
    let mut own: Table = toml::from_slice(text).ok()?;
    add_beneath(&mut own, toml::from_slice(&system).ok()?);
    Some(own.to_string().into())
}

/// As uv merges two levels: the upper one's values win, and its lists come first.
fn add_beneath(upper: &mut Table, lower: Table) {
    for (key, value) in lower {
        match (upper.get_mut(&key), value) {
            (Some(Value::Table(upper)), Value::Table(lower)) => add_beneath(upper, lower),
            (Some(Value::Array(upper)), Value::Array(lower)) => upper.extend(lower),
            (Some(_), _) => {}
            (None, value) => _ = upper.insert(key, value),
        }
    }
}
