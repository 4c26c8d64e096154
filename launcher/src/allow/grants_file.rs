//! The grants file: a policy layer whose entries are grouped by project and by grant.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::links::real;
use agent_shim_policy::{Document, GRANTS_FILE};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::entries::{GrantEntries, pattern_of};

const HEADER: &str =
    "# Kept by `agent-shim allow`, which rewrites it. Your own rules belong in AGENT_POLICY.yaml.\n";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GrantsFile {
    #[serde(skip)]
    file: PathBuf,
    version: u64,
    #[serde(default)]
    projects: BTreeMap<String, Granted>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Granted {
    grants: BTreeMap<String, GrantEntries>,
}

#[derive(Serialize)]
pub struct Listed<'a> {
    pub project: &'a str,
    pub grant: &'a str,
    pub entries: &'a GrantEntries,
}

impl GrantsFile {
    pub fn read(dirs: &Dirs) -> Result<Self> {
        let file = real(&dirs.config.join(GRANTS_FILE));
        let Some(document) = Document::read(&file)? else {
            return Ok(Self { file, version: 1, projects: BTreeMap::new() });
        };
        let grants_file = serde_yaml::from_str(&document.text).with_context(|| {
            format!(
                "{} is not as `agent-shim allow` left it; mend it, or remove it and grant again",
                file.display()
            )
        })?;
        Ok(Self { file, ..grants_file })
    }

    /// The grants of some worktrees and of the folders above them, or with `None` all of them.
    pub fn list(&self, worktrees: Option<&[&Path]>) -> Vec<Listed<'_>> {
        let ours: Option<Vec<_>> =
            worktrees.map(|all| all.iter().flat_map(|path| path.ancestors()).flat_map(pattern_of).collect());
        let projects =
            self.projects.iter().filter(|(key, _)| ours.as_ref().is_none_or(|ours| ours.contains(key)));
        projects
            .flat_map(|(project, granted)| {
                granted.grants.iter().map(move |(grant, entries)| Listed { project, grant, entries })
            })
            .collect()
    }

    pub fn grants_of(&mut self, worktree: &Path) -> Result<&mut BTreeMap<String, GrantEntries>> {
        Ok(&mut self.projects.entry(pattern_of(worktree)?).or_default().grants)
    }

    /// The text of a grants file with one grant of this one's, and no other.
    pub fn only(&mut self, worktree: &Path, name: &str) -> Result<String> {
        let grants = self.grants_of(worktree)?.remove_entry(name).into_iter().collect();
        let projects = [(pattern_of(worktree)?, Granted { grants })].into();
        Ok(Self { file: PathBuf::new(), version: self.version, projects }.document()?.text)
    }

    pub fn document(&mut self) -> Result<Document> {
        self.projects.retain(|_, granted| !granted.grants.is_empty());
        let text = format!("{HEADER}{}", serde_yaml::to_string(self)?);
        Ok(Document { name: self.file.display().to_string(), text })
    }

    pub fn save(&mut self) -> Result<()> {
        let text = self.document()?.text;
        std::fs::create_dir_all(self.file.with_file_name(""))
            .and_then(|()| agent_shim_fs::files::replace(&self.file, text.as_bytes(), 0o600))
            .with_context(|| format!("cannot write {}; make its folder writable", self.file.display()))
    }
}
