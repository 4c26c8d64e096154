//! `grantable`: how far the machine's policy lets a user's policy and grants widen a session.

use crate::command::wild;
use crate::{Credential, Effect, Grant, HostPattern, PathPattern, Rules};

/// `None` is no bound.
#[derive(Debug, Clone, Default)]
pub struct Bounds {
    pub(crate) read: Option<Rules<PathPattern>>,
    pub(crate) write: Option<Rules<PathPattern>>,
    pub(crate) sockets: Option<Rules<PathPattern>>,
    pub(crate) hosts: Option<Rules<HostPattern>>,
    pub(crate) commands: Option<Rules<String>>,
    pub(crate) variables: Option<Rules<String>>,
    pub(crate) tokens: Option<Rules<String>>,
    /// Whether the machine rules out `mode: open`.
    pub pins_allowlist: bool,
    /// The end of a refusal that only the administrator can lift.
    pub whom_to_ask: String,
}

impl Bounds {
    /// Whether a refusal must not recommend this grant, since it would have no effect.
    pub fn forbid(&self, grant: &Grant) -> bool {
        let on_path = |bound, path: &std::path::Path| admits_path(bound, &PathPattern::at(path, None));
        !match grant {
            Grant::Host { name } => admits_host(&self.hosts, name),
            Grant::Read { path } => on_path(&self.read, path.as_ref()),
            Grant::Write { path } => on_path(&self.write, path.as_ref()),
            _ => true,
        }
    }

    /// That on a list of paths, or on an agent's own setting.
    pub(crate) fn on_paths(&self, key: &str) -> &Option<Rules<PathPattern>> {
        match key {
            "filesystem.secret" => &self.read,
            "filesystem.sockets" => &self.sockets,
            _ => &self.write,
        }
    }

    pub(crate) fn admit_token(&self, token: &Credential) -> bool {
        let names = |glob: &String| wild(glob, &token.name);
        admits(&self.tokens, names, names)
            && token.hosts.iter().all(|host| admits_host(&self.hosts, &host.to_string()))
    }

    /// Whether a rule of an agent's own settings lies within the bounds.
    pub(crate) fn admit_effect(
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
pub(crate) fn admits<P>(
    bound: &Option<Rules<P>>,
    contains: impl Fn(&P) -> bool,
    meets: impl Fn(&P) -> bool,
) -> bool {
    bound.as_ref().is_none_or(|rules| {
        let decides = |rule: &&crate::Rule<P>| {
            if rule.exception { meets(&rule.pattern) } else { contains(&rule.pattern) }
        };
        rules.iter().rfind(decides).is_some_and(|rule| !rule.exception)
    })
}

pub(crate) fn admits_path(bound: &Option<Rules<PathPattern>>, path: &PathPattern) -> bool {
    admits(bound, |it| it.covers(&path.sample(), true), |it| it.may_meet(path))
}

pub(crate) fn admits_host(bound: &Option<Rules<HostPattern>>, text: &str) -> bool {
    let Ok(host) = HostPattern::parse(text) else { return true };
    admits(bound, |it| it.contains(&host), |it| it.contains(&host) || host.contains(it))
}
