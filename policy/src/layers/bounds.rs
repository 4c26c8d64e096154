//! Reading `grantable`, and keeping a user's entries within it.

use super::Layer;
use super::section::refusal;
use crate::bounds::{Bounds, admits, admits_host, admits_path};
use crate::command::wild;
use crate::error::Fault;
use crate::format::{Entries, Section};
use crate::pattern::checked;
use crate::yaml::{self, Located};
use crate::{HostPattern, Origin, Rules};

/// What the bounds refused, and the exceptions that they let pass.
#[derive(Default)]
pub(super) struct Noted {
    pub overruled: Vec<Origin>,
    pub exceptions: Vec<(Origin, Option<std::path::PathBuf>)>,
}

impl Bounds {
    pub(super) fn parse(text: &str, layer: Layer) -> Result<Self, Fault> {
        let keys = yaml::parse::<Section>(text)?.grantable.map(|it| it.value).unwrap_or_default();
        fn list<P>(
            entries: Option<Entries>,
            add: impl Fn(&Entries, &mut Rules<P>) -> Result<(), Fault>,
        ) -> Result<Option<Rules<P>>, Fault> {
            let mut rules = Rules::default();
            entries.map(|entries| add(&entries, &mut rules).map(|()| rules)).transpose()
        }
        let paths = |entries: &_, rules: &mut _| layer.add_paths("grantable", entries, rules).map(drop);
        let globs = |entries: &_, rules: &mut _| layer.add("grantable", entries, rules, checked);
        Ok(Self {
            read: list(keys.read, paths)?,
            write: list(keys.write, paths)?,
            sockets: list(keys.socket, paths)?,
            hosts: list(keys.host, |entries, rules| {
                layer.add("grantable", entries, rules, HostPattern::parse)
            })?,
            commands: list(keys.command, globs)?,
            variables: list(keys.env, globs)?,
            tokens: list(keys.token, globs)?,
            ..Self::default()
        })
    }
}

impl Layer<'_> {
    /// The entries of a list, less those that would widen the policy past the machine's bounds.
    pub(super) fn admitted(&self, key: &str, entries: &Entries, noted: &mut Noted) -> Result<Entries, Fault> {
        let Some(bounds) = self.bounds else { return Ok(entries.clone()) };
        let mut admitted = Vec::new();
        for entry in entries {
            let (exception, bare, origin) = self.split(key, entry)?;
            let is_guard = !matches!(key, "filesystem.writable" | "filesystem.sockets" | "network.allow");
            if exception != is_guard
                || key == "filesystem.scratch"
                || self.admits(bounds, &origin, &bare, noted)?
            {
                admitted.push(entry.clone());
            } else {
                noted.overruled.push(origin);
            }
        }
        Ok(admitted)
    }

    fn admits(
        &self,
        bounds: &Bounds,
        origin: &Origin,
        entry: &Located<String>,
        noted: &mut Noted,
    ) -> Result<bool, Fault> {
        let by_name = |bound| {
            admits(bound, |glob: &String| wild(glob, entry), |glob| wild(glob, entry) || wild(entry, glob))
        };
        let mut sample = None;
        let mut by_path = |bound| {
            let Ok(forms) = self.path_forms(entry)? else { return Ok::<_, Fault>(true) };
            // Where a link leads is what would be granted.
            let real = (self.context.resolve)(forms[0].base()).map(|base| forms[0].rebased(base));
            let real = real.as_ref().unwrap_or(&forms[0]);
            sample = Some(real.sample());
            Ok(admits_path(bound, real))
        };
        let is_admitted = match origin.key.as_str() {
            key if key.starts_with("filesystem.") => by_path(bounds.on_paths(key))?,
            "denied_commands" => by_name(&bounds.commands),
            "environment.remove" => by_name(&bounds.variables),
            _ => {
                HostPattern::parse(entry).map_err(|bad| refusal(entry, bad))?;
                admits_host(&bounds.hosts, entry)
            }
        };
        if is_admitted && origin.text.starts_with('!') {
            noted.exceptions.push((origin.clone(), sample));
        }
        Ok(is_admitted)
    }
}
