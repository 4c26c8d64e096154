//! The layers of a policy, and the order in which their sections apply.

mod adopt;
mod bounds;
mod credentials;
mod floor;
mod section;
mod tighten;

use std::path::Path;

pub use adopt::Surroundings;
use floor::Floor;
use section::Forms;
pub(crate) use section::Layer;

use crate::error::{Fault, choose_from};
use crate::format::{Section, check_version};
use crate::pattern::Root;
use crate::rule::{BASELINE, FULL};
use crate::yaml::{self, Located};
use crate::{
    AgentKeys, Context, Document, Error, GRANTS_FILE, Grant, MACHINE_FILE, MachinePolicy, Origin,
    POLICY_FILE, PathPattern, Policy,
};

/// Stands in for the operator's file on a machine whose policy makes that optional.
const NO_FILE: &str = "version: 1 # There is no such file.";

/// The files above the built-in baseline.
#[derive(Debug, Clone)]
pub struct Layers {
    pub machine: Option<MachinePolicy>,
    pub operator: Document,
    pub grants: Option<Document>,
    pub worktree: Option<Document>,
}

impl Layers {
    /// Reads the machine's policy, the operator's, the grants in `config_dir` and the worktree's policy.
    pub fn read(operator: &Path, config_dir: &Path, worktree: &Path) -> Result<Self, Error> {
        let machine = MachinePolicy::read()?;
        let is_optional = machine.is_some() && operator == config_dir.join(POLICY_FILE);
        let none =
            is_optional.then(|| Document { name: operator.display().to_string(), text: NO_FILE.into() });
        let missing = || {
            let message =
                "there is no policy; run `agent-shim install`, or create it with the line `version: 1`";
            Fault::new(None, message).in_file(&operator.display().to_string())
        };
        let own = worktree.join(POLICY_FILE);
        Ok(Self {
            machine,
            operator: Document::read(operator)?.or(none).ok_or_else(missing)?,
            grants: Document::read(&config_dir.join(GRANTS_FILE))?,
            worktree: if own == operator { None } else { Document::read_untrusted(&own)? },
        })
    }

    /// Those that exist, in order.
    pub fn files(&self) -> impl Iterator<Item = &Document> {
        let operator = Some(&self.operator).filter(|it| it.text != NO_FILE);
        let machine = self.machine.iter().map(|it| &it.document);
        machine.chain(operator).chain(&self.grants).chain(&self.worktree)
    }

    /// Adds the policy of a repository that holds the worktree. `context` has that repository's root.
    pub fn add_outer(&self, policy: &mut Policy, context: &Context) -> Result<(), Error> {
        let Some(Document { name, text }) = &Document::read_untrusted(&context.worktree.join(POLICY_FILE))?
        else {
            return Ok(());
        };
        policy.files.push(Document { name: name.clone(), text: text.clone() });
        let layer = Layer::new(name, Root::Worktree, context);
        layer.apply_file(text, &self.operator.name, policy).map_err(|fault| fault.in_file(name))
    }

    /// Merges the layers. Sections for other agents and projects are checked too.
    pub fn merge(&self, context: &Context) -> Result<Policy, Error> {
        self.merge_linked(context, None)
    }

    /// The same for a worktree that may be linked to a `main` one, whose projects and grants it shares.
    pub fn merge_linked(&self, context: &Context, main: Option<&Path>) -> Result<Policy, Error> {
        let mut policy = Policy { files: self.files().cloned().collect(), ..Policy::default() };
        let baseline = Layer::new(BASELINE, Root::FileSystem, context);
        for agent in context.agents {
            for (key, entries, rules) in [
                ("filesystem.protected", agent.protected, &mut policy.protected),
                ("filesystem.scratch", agent.scratch, &mut policy.scratch),
            ] {
                let entries =
                    entries.iter().map(|entry| Located { line: None, value: entry.clone() }).collect();
                baseline.add_paths(key, &entries, rules).map_err(|fault| fault.in_file(BASELINE))?;
            }
        }
        let baseline = Layer { main, ..baseline };
        let built_in = baseline.apply_file(include_str!("../../baseline.yaml"), BASELINE, &mut policy);
        built_in.map_err(|fault| fault.in_file(BASELINE))?;
        let floor = self.machine.as_ref().map(|machine| Floor::apply(machine, baseline, &mut policy));
        let floor = floor.transpose().map_err(|fault| fault.in_file(MACHINE_FILE))?;
        let mut add = |file: &str, text: &str, root| {
            let bounds = floor.as_ref().map(|floor| &floor.bounds);
            let layer = Layer { main, bounds, ..Layer::new(file, root, context) };
            layer.apply_file(text, &self.operator.name, &mut policy).map_err(|fault| fault.in_file(file))
        };
        for document in [&self.operator].into_iter().chain(&self.grants) {
            add(&document.name, &document.text, Root::FileSystem)?;
        }
        if let Some(document) = &self.worktree {
            add(&document.name, &document.text, Root::Worktree)?;
        }
        floor.into_iter().for_each(|floor| floor.restore(&mut policy));
        Ok(policy)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Level {
    File,
    Project,
    Grant,
    Agent,
}

impl Layer<'_> {
    fn apply_file(&self, text: &str, operator_file: &str, policy: &mut Policy) -> Result<(), Fault> {
        let file: Section = yaml::parse(text)?;
        let version = file.version.as_ref();
        check_version(
            version.ok_or_else(|| Fault::new(Some(1), "the version is missing; add `version: 1`"))?,
        )?;
        if self.root == Root::Worktree {
            tighten::refuse_widening(&file, operator_file)?;
        }
        for (name, _) in file.agents.iter().filter(|(_, part)| part.real.is_some()) {
            if self.known_agent(name.line, name, policy).is_err() {
                policy.described.push(checked_name(name)?);
            }
        }
        self.apply_nested(&file, Level::File, policy)
    }

    fn apply_nested(&self, section: &Section, level: Level, policy: &mut Policy) -> Result<(), Fault> {
        refuse_misplaced(section, level)?;
        let is_machine_top = level == Level::File && self.file == MACHINE_FILE;
        if let Some((key, line)) = section.machine_keys().next().filter(|_| !is_machine_top) {
            let message = format!("`{key}` does nothing here; it belongs at the top of {MACHINE_FILE}");
            return Err(Fault::new(line, message));
        }
        self.apply(section, policy)?;
        for (name, part) in &section.grants {
            policy.grants.push(name.value.clone());
            if name.value == Grant::GH && !part.environment.remove.is_empty() {
                self.apply_readable_gh(part, policy)?;
            } else {
                self.apply_nested(part, Level::Grant, policy)?;
            }
        }
        for (name, part) in &section.agents {
            refuse_inapplicable(name, self.known_agent(name.line, name, policy)?, part)?;
            if name.value == self.context.agent {
                self.apply_nested(part, Level::Agent, policy)?;
            } else {
                self.check_only(part, Level::Agent, policy)?;
            }
        }
        let mut ours = Vec::new();
        for (dir, part) in &section.projects {
            let origin = || Origin {
                key: "projects".into(),
                text: dir.value.clone(),
                file: self.file.into(),
                line: dir.line,
            };
            let forms = self.project_forms(dir)?.unwrap_or_else(|variable| {
                policy.inert.push((origin(), variable));
                Vec::new()
            });
            let of_main = self.main.and_then(|main| depth_among(&forms, main));
            if let Some(depth) = of_main.or_else(|| depth_among(&forms, self.context.worktree)) {
                // What is said of the linked worktree itself comes last.
                ours.push(((of_main.is_none(), depth), Layer { is_mains: of_main.is_some(), ..*self }, part));
                continue;
            }
            self.check_only(part, Level::Project, policy)?;
            let directories = forms.iter().filter(|form| form.depth() == Some(0)).map(PathPattern::base);
            let inner = directories.filter(|dir| dir.starts_with(self.context.worktree)).take(1);
            policy.inner_projects.extend(inner.map(|dir| (origin(), dir.to_owned())));
        }
        ours.sort_by_key(|(order, ..)| *order);
        ours.into_iter().try_for_each(|(_, layer, part)| layer.apply_nested(part, Level::Project, policy))
    }

    fn check_only(&self, section: &Section, level: Level, policy: &Policy) -> Result<(), Fault> {
        let context = Context { resolve: &|_| None, ..*self.context };
        let mut unused = Policy { described: policy.described.clone(), ..Policy::default() };
        Layer { context: &context, ..*self }.apply_nested(section, level, &mut unused)
    }

    fn project_forms(&self, dir: &Located<String>) -> Result<Forms<PathPattern>, Fault> {
        if !dir.starts_with(FULL) {
            let message =
                format!("the project `{}` is not a full path; start it with `/` or `~/`", dir.value);
            return Err(Fault::new(dir.line, message));
        }
        self.path_forms(dir)
    }

    /// `None` for one that the policy describes.
    fn known_agent(
        &self,
        line: Option<usize>,
        name: &str,
        policy: &Policy,
    ) -> Result<Option<&AgentKeys<'_>>, Fault> {
        let built_in = self.context.agents.iter().find(|agent| agent.name == name);
        if built_in.is_some() || policy.described.iter().any(|it| it == name) {
            return Ok(built_in);
        }
        let names = self.context.agents.iter().map(|agent| agent.name);
        let names: Vec<_> = names.chain(policy.described.iter().map(String::as_str)).collect();
        let new = format!("a new agent needs `agents.{name}.real` at the top of your own policy");
        Err(Fault::new(line, format!("unknown agent `{name}`; {} ({new})", choose_from(name, &names))))
    }
}

/// It becomes the name of a file beside the launcher, and a word in shell text.
fn checked_name(name: &Located<String>) -> Result<String, Fault> {
    let is_plain = name.len() <= 64
        && name.starts_with(|it: char| it.is_ascii_alphanumeric())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it));
    if is_plain && !name.starts_with("agent-shim") && !name.ends_with("-real") {
        return Ok(name.value.clone());
    }
    let rule = "use up to 64 letters, digits, `.`, `_` and `-`, with no `agent-shim` first or `-real` last";
    Err(Fault::new(name.line, format!("`{}` cannot be an agent's name; {rule}", name.value)))
}

/// How specific a project's folder is, if `worktree` lies in it.
fn depth_among(forms: &[PathPattern], worktree: &Path) -> Option<usize> {
    forms.iter().find(|form| form.covers(worktree, true)).map(|form| form.base().components().count())
}

fn line<T>(setting: Option<&Located<T>>) -> Option<Option<usize>> {
    setting.map(|setting| setting.line)
}

fn refuse_inapplicable(name: &str, agent: Option<&AgentKeys>, section: &Section) -> Result<(), Fault> {
    let takes = |key| agent.map_or(key != "trust", |agent| agent.keys.iter().any(|known| known == key));
    let keys = [
        ("trust", line(section.trust.as_ref())),
        ("run", line(section.run.as_ref())),
        ("real", line(section.real.as_ref())),
    ];
    keys.into_iter().try_for_each(|(key, line)| match line {
        Some(line) if !takes(key) => {
            Err(Fault::new(line, format!("`{key}` does nothing for {name}; remove it")))
        }
        _ => Ok(()),
    })
}

fn refuse_misplaced(section: &Section, level: Level) -> Result<(), Fault> {
    let for_agent = "under `agents.NAME`";
    let keys = [
        ("version", line(section.version.as_ref()), level == Level::File, "at the top of the file"),
        ("projects", line(section.projects.keys().next()), level == Level::File, "at the top of the file"),
        ("caches", line(section.caches.max_size.as_ref()), level == Level::File, "at the top of the file"),
        ("grants", line(section.grants.keys().next()), level == Level::Project, "into a project"),
        ("agents", line(section.agents.keys().next()), level != Level::Agent, "at the top or in a project"),
        ("run", line(section.run.as_ref()), level == Level::Agent, for_agent),
        ("real", line(section.real.as_ref()), level == Level::Agent, for_agent),
        ("trust", line(section.trust.as_ref()), level == Level::Agent, for_agent),
        ("may_start", line(section.may_start.first()), level == Level::Agent, for_agent),
    ];
    keys.into_iter().try_for_each(|(key, line, allowed, place)| match line {
        Some(line) if !allowed => {
            Err(Fault::new(line, format!("`{key}` does nothing here; move it {place}")))
        }
        _ => Ok(()),
    })
}
