//! `grantable`: how far the machine's policy lets a user's policy and grants widen a session.

use super::Layer;
use super::section::refusal;
use crate::command::wild;
use crate::error::Fault;
use crate::format::{Entries, Section};
use crate::pattern::checked;
use crate::yaml::{self, Located};
use crate::{Credential, Effect, HostPattern, Origin, PathPattern, Policy, Rules};

/// `None` is no bound.
#[derive(Debug, Clone, Default)]
pub struct Bounds {
    read: Option<Rules<PathPattern>>,
    write: Option<Rules<PathPattern>>,
    sockets: Option<Rules<PathPattern>>,
    hosts: Option<Rules<HostPattern>>,
    commands: Option<Rules<String>>,
    variables: Option<Rules<String>>,
    tokens: Option<Rules<String>>,
}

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
        })
    }

    /// That on a list of paths, or on an agent's own setting.
    fn on_paths(&self, key: &str) -> &Option<Rules<PathPattern>> {
        match key {
            "filesystem.secret" => &self.read,
            "filesystem.sockets" => &self.sockets,
            _ => &self.write,
        }
    }

    pub(super) fn admit_token(&self, token: &Credential) -> bool {
        let names = |glob: &String| wild(glob, &token.name);
        admits(&self.tokens, names, names)
            && token.hosts.iter().all(|host| admits_host(&self.hosts, &host.to_string()))
    }

    /// Whether a rule of an agent's own settings lies within the bounds.
    pub(super) fn admit_effect(
        &self,
        effect: &Effect,
        resolve: impl Fn(&PathPattern) -> PathPattern,
    ) -> bool {
        match effect {
            Effect::Write(path) => admits_path(&self.write, &resolve(path)),
            Effect::AllowHost(host) => admits_host(&self.hosts, host),
            _ => true,
        }
    }
}

/// Whether all that an entry stands for is in one that `contains` it, and out of each later exception.
fn admits<P>(bound: &Option<Rules<P>>, contains: impl Fn(&P) -> bool, meets: impl Fn(&P) -> bool) -> bool {
    bound.as_ref().is_none_or(|rules| {
        let decides = |rule: &&crate::Rule<P>| {
            if rule.exception { meets(&rule.pattern) } else { contains(&rule.pattern) }
        };
        rules.iter().rfind(decides).is_some_and(|rule| !rule.exception)
    })
}

fn admits_path(bound: &Option<Rules<PathPattern>>, path: &PathPattern) -> bool {
    admits(bound, |it| it.covers(&path.sample(), true), |it| it.may_meet(path))
}

fn admits_host(bound: &Option<Rules<HostPattern>>, text: &str) -> bool {
    let Ok(host) = HostPattern::parse(text) else { return true };
    admits(bound, |it| it.contains(&host), |it| it.contains(&host) || host.contains(it))
}

impl Policy {
    /// Whether the machine lets a widening entry follow a link that its wildcard matched. Users make such links.
    pub fn admits_target(&self, entry: &Origin, target: &std::path::Path) -> bool {
        !(entry.is_machine() && entry.text.starts_with('!'))
            && admits_path(self.bounds.on_paths(&entry.key), &PathPattern::at(target, None))
    }

    /// Whether the machine lets a host be reached that a user's variable or an agent's config names.
    pub fn admits_host(&self, text: &str) -> bool {
        let is_listed =
            |host| self.allowed_hosts.iter().any(|it| !it.exception && it.pattern.contains(&host));
        admits_host(&self.bounds.hosts, text) || HostPattern::parse(text).is_ok_and(is_listed)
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
