//! The scope manifest: what one task may change.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::Fault;
use crate::format::{Manifest, Task, check_version};
use crate::layers::Layer;
use crate::pattern::Root;
use crate::{Context, Document, Error, Limits, Origin, PathPattern, Reason, Rule, Rules, yaml};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Scope {
    pub file: String,
    pub task: Option<String>,
    pub write: Rules<PathPattern>,
    /// A saved snapshot has no use for them.
    #[serde(skip)]
    pub limits: Limits,
}

impl Scope {
    pub fn parse(document: &Document, context: &Context) -> Result<Self, Error> {
        Self::from_document(document, context).map_err(|fault| fault.in_file(&document.name))
    }

    fn from_document(document: &Document, context: &Context) -> Result<Self, Fault> {
        let manifest: Manifest = yaml::parse(&document.text)?;
        manifest.version.as_ref().map(check_version).transpose()?;
        let missing =
            "`write` is missing; list the paths that the task may change, or write `write: []` for none";
        let entries = manifest.write.ok_or_else(|| Fault::new(Some(1), missing))?;
        let mut write = Rules::default();
        let inert =
            Layer::new(&document.name, Root::Worktree, context).add_paths("write", &entries, &mut write)?;
        let outside = write.iter().filter(|rule| !rule.pattern.base().starts_with(context.worktree));
        if let Some(origin) =
            outside.map(|rule| &rule.origin).chain(inert.iter().map(|(origin, _)| origin)).next()
        {
            let message = format!(
                "`{}` is outside the worktree; a scope only narrows, so grant it with `agent-shim allow write`",
                origin.text
            );
            return Err(Fault::new(origin.line, message));
        }
        let limits = Limits::parse(&manifest.limits)?;
        Ok(Self { file: document.name.clone(), task: manifest.task.and_then(Task::text), write, limits })
    }

    /// Adds an absolute path that the operator named on the agent's command line.
    pub fn include(&mut self, path: &Path) {
        let (key, file) = ("write".into(), "the command line".into());
        let origin = Origin { key, text: path.display().to_string(), file, line: None };
        self.write.add(Rule { pattern: PathPattern::at(path, None), exception: false, origin }, |_, _| false);
    }

    /// Whether the task may change this absolute path.
    pub fn contains(&self, path: &Path, is_dir: bool) -> bool {
        self.write.deciding(|pattern| pattern.covers(path, is_dir)).is_some()
    }

    /// The entries of `write`, as written.
    pub fn entries(&self) -> Vec<String> {
        self.write.origins().map(|origin| origin.text.clone()).collect()
    }

    /// The rule that a change outside it breaks.
    pub fn breach(&self) -> Reason {
        Reason::Scope { write: self.summary(8), file: self.file.clone() }
    }

    /// The first entries, as many as fit a message.
    pub fn summary(&self, max_entries: usize) -> String {
        const MAX_BYTES: usize = 4000;
        let mut text = String::new();
        for (index, origin) in self.write.origins().enumerate() {
            text += if index == 0 { "" } else { ", " };
            if index == max_entries || text.len() + origin.text.len() > MAX_BYTES {
                return text + "…";
            }
            text += &origin.text;
        }
        text
    }
}
