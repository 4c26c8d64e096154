//! Adding the entries and settings of one section to a policy.

use std::path::{Path, PathBuf};

use super::bounds::Noted;
use crate::bounds::Bounds;
use crate::error::Fault;
use crate::format::{Entries, Section};
use crate::pattern::{BadPattern, Root, checked};
use crate::rule::FULL;
use crate::yaml::Located;
use crate::{
    CommandPattern, Context, GRANTS_FILE, HostPattern, Limits, MACHINE_FILE, Origin, PathPattern, Policy,
    Rule, Rules,
};

/// One file being read.
#[derive(Clone, Copy)]
pub(crate) struct Layer<'a> {
    pub file: &'a str,
    pub root: Root,
    pub context: &'a Context<'a>,
    /// For a linked worktree, the main one.
    pub main: Option<&'a Path>,
    /// Whether the section is for the main worktree, so that its paths there mean ours too.
    pub is_mains: bool,
    /// For a user's file under a machine's policy.
    pub bounds: Option<&'a Bounds>,
}

/// The patterns of an entry, or the name of the unset variable that it starts with.
pub(super) type Forms<P> = Result<Vec<P>, String>;

impl<'a> Layer<'a> {
    pub fn new(file: &'a str, root: Root, context: &'a Context<'a>) -> Self {
        Self { file, root, context, main: None, is_mains: false, bounds: None }
    }

    pub(super) fn apply(&self, section: &Section, policy: &mut Policy) -> Result<(), Fault> {
        let files = &section.filesystem;
        // A grant keeps its written form: whether its links may be followed is the launcher's to judge.
        let as_written = Context { resolve: &|_| None, ..*self.context };
        let grants = Layer { context: &as_written, is_mains: false, ..*self };
        let mut noted = Noted::default();
        for (layer, key, entries, rules) in [
            (&grants, "filesystem.writable", &files.writable, &mut policy.writable),
            (&grants, "filesystem.sockets", &files.sockets, &mut policy.sockets),
            (self, "filesystem.secret", &files.secret, &mut policy.secret),
            (self, "filesystem.protected", &files.protected, &mut policy.protected),
            (self, "filesystem.scratch", &files.scratch, &mut policy.scratch),
        ] {
            let entries = self.admitted(key, entries, &mut noted)?;
            policy.inert.extend(layer.add_paths(key, &entries, rules)?);
        }
        let denied = self.admitted("denied_commands", &section.denied_commands, &mut noted)?;
        let removed = self.admitted("environment.remove", &section.environment.remove, &mut noted)?;
        let hosts = self.admitted("network.allow", &section.network.allow, &mut noted)?;
        policy.overruled.extend(noted.overruled);
        policy.exceptions.extend(noted.exceptions);
        self.add("denied_commands", &denied, &mut policy.denied_commands, |text| {
            CommandPattern::parse(text, self.context.home)
        })?;
        self.add("environment.remove", &removed, &mut policy.removed_variables, |name| {
            match name.contains(['$', '=', ' ', ',']) {
                true => {
                    Err(BadPattern::Invalid("is no variable's name; write one name an entry, without `$`"))
                }
                false => checked(name),
            }
        })?;
        let lifted = removed.iter().filter_map(|entry| entry.value.strip_prefix('!'));
        policy.kept_variables.extend(lifted.map(str::to_owned));
        section.credentials.iter().try_for_each(|(name, keys)| self.add_credential(name, keys, policy))?;
        self.add("network.allow", &hosts, &mut policy.allowed_hosts, HostPattern::parse)?;
        section.may_start.iter().try_for_each(|name| {
            self.known_agent(name.line, name.trim_start_matches('!'), policy).map(drop)
        })?;
        self.add("may_start", &section.may_start, &mut policy.may_start, checked)?;

        policy.network_mode = section.network.mode.as_deref().copied().or(policy.network_mode);
        policy.probe_required = section.probe.required.as_deref().copied().unwrap_or(policy.probe_required);
        policy.run = section.run.as_deref().copied().or(policy.run);
        policy.trust = section.trust.as_deref().copied().or(policy.trust);
        if let Some(socket) = &section.probe.socket {
            policy.probe_socket = Some(self.one_path(socket)?);
        }
        if let Some(real) = &section.real {
            policy.real = Some(self.one_path(real)?);
        }
        if let Some(size) = &section.undo.max_size {
            policy.undo_max_size = Some(size.bytes()?);
        }
        if let Some(size) = &section.caches.max_size {
            policy.caches_max_size = Some(size.bytes()?);
        }
        let limits = Limits::parse(&section.limits)?;
        policy.limits = match self.root {
            Root::Worktree => policy.limits.lowered_by(limits),
            Root::FileSystem => policy.limits.replaced_by(limits),
        };
        Ok(())
    }

    /// Returns the entries that name nothing because their variable is unset.
    pub fn add_paths(
        &self,
        key: &str,
        entries: &Entries,
        rules: &mut Rules<PathPattern>,
    ) -> Result<Vec<(Origin, String)>, Fault> {
        let mut inert = Vec::new();
        for entry in entries {
            let (exception, bare, origin) = self.split(key, entry)?;
            // A slip in one of these would leave a file unguarded, and nothing would show it.
            let guards = matches!(key, "filesystem.secret" | "filesystem.protected");
            self.refuse_slips(&bare, guards && !exception).map_err(|bad| refusal(entry, bad))?;
            let any_kind = guards && !bare.contains(['*', '?']);
            // A user's link must not steer one of the machine's exceptions.
            let as_written = Context { resolve: &|_| None, ..*self.context };
            let is_fixed = exception && guards && origin.is_machine();
            let layer = Layer { context: if is_fixed { &as_written } else { self.context }, ..*self };
            match layer.path_forms(&bare)? {
                Ok(forms) => {
                    for pattern in forms {
                        let pattern = if any_kind { pattern.of_any_kind() } else { pattern };
                        let lifts_worktree = exception && pattern.covers(self.context.worktree, true);
                        rules.add(Rule { pattern, exception, origin: origin.clone() }, PathPattern::names);
                        // Taking a project out of a wider entry must not bare its own `.env`.
                        if lifts_worktree && self.root == Root::FileSystem {
                            rules.defer(|rule| {
                                !rule.origin.text.trim_start_matches(['!', ' ']).starts_with(FULL)
                            });
                        }
                    }
                }
                Err(variable) => inert.push((origin, variable)),
            }
        }
        Ok(inert)
    }

    fn refuse_slips(&self, entry: &str, guards: bool) -> Result<(), BadPattern> {
        let starts_another =
            |rest: &str| !entry.starts_with(FULL) || rest.starts_with(FULL) || rest.starts_with(['.', '*']);
        let is_by_hand = !self.file.ends_with(GRANTS_FILE);
        if guards && is_by_hand && entry.replace("\\,", "").split(", ").skip(1).any(starts_another) {
            return Err(BadPattern::Invalid(
                "looks like two paths; write one an entry, or `\\,` for the comma itself",
            ));
        }
        // With one name, as in `/app`, the worktree may well hold a folder of that name.
        let worktree = self.context.worktree;
        if self.root == Root::Worktree
            && worktree.iter().count() > 2
            && Path::new(entry).starts_with(worktree)
        {
            return Err(BadPattern::Invalid("is a full path; write it from the worktree's root"));
        }
        Ok(())
    }

    pub(super) fn add<P: PartialEq>(
        &self,
        key: &str,
        entries: &Entries,
        rules: &mut Rules<P>,
        parse: impl Fn(&str) -> Result<P, BadPattern>,
    ) -> Result<(), Fault> {
        entries.iter().try_for_each(|entry| {
            let (exception, bare, origin) = self.split(key, entry)?;
            let pattern = parse(&bare).map_err(|bad| refusal(entry, bad))?;
            rules.add(Rule { pattern, exception, origin }, P::eq);
            Ok(())
        })
    }

    /// Whether an entry starts with `!`, the rest of it, and where it stands.
    pub(super) fn split(
        &self,
        key: &str,
        entry: &Located<String>,
    ) -> Result<(bool, Located<String>, Origin), Fault> {
        let text = entry.trim();
        let bare = text.strip_prefix('!').unwrap_or(text).trim_start();
        if bare.is_empty() {
            return Err(Fault::new(
                entry.line,
                format!("an entry of `{key}` is empty; fill it in or remove it"),
            ));
        }
        if bare.starts_with(['“', '”', '‘', '’']) {
            return Err(refusal(entry, BadPattern::Invalid("is in curly quotes; use straight ones")));
        }
        let origin = Origin { key: key.into(), text: text.into(), file: self.file.into(), line: entry.line };
        Ok((text.starts_with('!'), Located { line: entry.line, value: bare.into() }, origin))
    }

    /// An entry as written, and again where its links lead. Links in the worktree are not followed.
    pub(super) fn path_forms(&self, entry: &Located<String>) -> Result<Forms<PathPattern>, Fault> {
        let pattern = match PathPattern::parse(entry, self.root, self.context) {
            Err(BadPattern::Unset(_)) if self.file == MACHINE_FILE => {
                let why = "starts with a variable that any user can change; write the full path";
                return Err(refusal(entry, BadPattern::Invalid(why)));
            }
            Err(BadPattern::Unset(variable)) => return Ok(Err(variable)),
            other => other.map_err(|bad| refusal(entry, bad))?,
        };
        let outside = entry.starts_with(['~', '$']) || !pattern.base().starts_with(self.context.worktree);
        let real = outside
            .then(|| (self.context.resolve)(pattern.base()))
            .flatten()
            .map(|base| pattern.rebased(base));
        // As in a git pathspec, `app/[id]/` also means the folder of just that name.
        let literal = (entry.contains('[') && !entry.contains('\\'))
            .then(|| PathPattern::parse(&entry.replace('[', "\\["), self.root, self.context).ok());
        let in_main = self
            .main
            .filter(|_| self.is_mains && !pattern.base().starts_with(self.context.worktree))
            .and_then(|main| pattern.base().strip_prefix(main).ok());
        let ours = in_main.map(|rest| pattern.rebased(self.context.worktree.iter().chain(rest).collect()));
        Ok(Ok([pattern].into_iter().chain(real).chain(literal.flatten()).chain(ours).collect()))
    }

    fn one_path(&self, entry: &Located<String>) -> Result<PathBuf, Fault> {
        PathPattern::parse(entry, self.root, self.context)
            .and_then(|pattern| match pattern.depth() {
                Some(0) if entry.starts_with(FULL) => Ok(pattern.base().to_owned()),
                _ => Err(BadPattern::Invalid("must be one full path; start it with `/` or `~/`")),
            })
            .map_err(|bad| refusal(entry, bad))
    }
}

pub(super) fn refusal(entry: &Located<String>, bad: BadPattern) -> Fault {
    let text = &entry.value;
    match bad {
        BadPattern::Invalid(why) => Fault::new(entry.line, format!("`{text}` {why}")),
        BadPattern::Unset(name) => {
            Fault::new(entry.line, format!("`{text}` needs ${name}; set it to a full path"))
        }
    }
}
