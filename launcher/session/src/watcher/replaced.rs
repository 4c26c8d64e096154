//! Settings that the operator saves while the session runs, as `git config --global` and `npm login` do.
//!
//! Landlock's rule stays with the old file. So the next program gets a copy of the new one, without its logins:
//! by a link that is mounted in its place, or without seals by its tool's variable.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use agent_shim_fs::git::config;
use agent_shim_fs::meta::Meta;
use agent_shim_fs::{disk, files};
use agent_shim_wall as wall;
use anyhow::Result;
use rustix::fs::{CWD, FileType};

use super::caller::Caller;
use super::mounts;
use crate::plan::{GIT_VARIABLE, SettingsFile};
use crate::secrets::includes;
use crate::shared::Launch;

pub struct Replaced {
    launch: &'static Launch,
    /// Each as it was last seen.
    files: Vec<(&'static SettingsFile, Option<Meta>)>,
    /// Each with the file that it stands for, and the copy that it names.
    variables: BTreeMap<&'static str, (&'static Path, PathBuf)>,
}

impl Replaced {
    pub fn new(launch: &'static Launch) -> Self {
        let plan = &launch.plan;
        let can_follow = |file: &&SettingsFile| {
            !plan.judge.granted.covers(&file.path) && (plan.kernel.has_seals() || file.variable.is_some())
        };
        let files = plan.files.settings.iter().filter(can_follow).map(|file| (file, look(file))).collect();
        Self { launch, files, variables: BTreeMap::new() }
    }

    /// Returns the variables that the caller's new program lacks, each as `NAME=VALUE`.
    pub fn before_exec(&mut self, caller: &Caller) -> Vec<Vec<u8>> {
        for index in 0..self.files.len() {
            let (file, seen) = self.files[index];
            let now = look(file);
            // If this fails the file stays unreadable, and the next program tries again.
            if now != seen && self.show(caller, file, index).is_ok() {
                self.files[index].1 = now;
            }
        }
        if self.variables.is_empty() {
            return Vec::new();
        }
        let set = caller.variables().unwrap_or_default();
        let value =
            |name: &str| set.iter().find_map(|it| it.strip_prefix(name)?.strip_prefix('=')).map(Path::new);
        // With a HOME of its own, as in a project's tests, it does not read the operator's files.
        let is_operators = value("HOME") == std::env::home_dir().as_deref();
        let lacking = self
            .variables
            .iter()
            .filter(|(name, (file, _))| value(name).map_or(is_operators, |it| it == *file));
        lacking.map(|(name, (_, copy))| [name.as_bytes(), copy.as_os_str().as_bytes()].join(&b'=')).collect()
    }

    fn show(&mut self, caller: &Caller, file: &'static SettingsFile, index: usize) -> Result<()> {
        let Launch { plan, dir, .. } = self.launch;
        if let Some(variable) = file.variable.filter(|_| !plan.kernel.has_seals()) {
            let text = if variable == GIT_VARIABLE {
                self.all_of_gits()
            } else {
                plan.shown_settings(file, self.launch.stand_ins())
            };
            let copy = dir.copies().join(variable);
            files::replace(&copy, &text, 0o400)?;
            self.variables.insert(variable, (&file.path, copy));
            return Ok(());
        }
        let name = format!("settings-{index}");
        let copy = dir.copies().join(&name);
        files::replace(
            &dir.open_copies(plan).join(name),
            &plan.shown_settings(file, self.launch.stand_ins()),
            0o400,
        )?;
        match mounts::seen(&caller.resolve(Path::new("/"))?, &file.path) {
            Some((FileType::RegularFile, _)) => mounts::change(self.launch, caller.call.thread, || {
                wall::link_over(&file.path, &copy, &dir.tmp())
            }),
            _ => Ok(()),
        }
    }

    /// Git's variable stands for both of its files.
    fn all_of_gits(&self) -> Vec<u8> {
        let (plan, home) = (&self.launch.plan, &self.launch.plan.dirs.home);
        let part = |path: PathBuf| match self.files.iter().find(|(file, _)| file.path == path) {
            Some((file, _)) => {
                includes::from_anywhere(&plan.shown_settings(file, self.launch.stand_ins()), &path, home)
            }
            None => format!("[include]\npath = {path:?}\n").into(),
        };
        config::global_files(home).map(part).concat()
    }
}

fn look(file: &SettingsFile) -> Option<Meta> {
    disk::stat(CWD, &file.path).ok()
}
