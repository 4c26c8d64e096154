//! Adding an agent's own rules to a policy, as its last layer.

use std::path::{Path, PathBuf};

use crate::{AgentRule, Effect, HostPattern, Origin, PathPattern, Policy, Rule, Rules};

/// What adopted rules are read against.
pub struct Surroundings<'a> {
    /// The agents' state folders. Their own sandboxes bound only commands, and the agent needs these.
    pub state: &'a [PathBuf],
    /// Where the agent starts.
    pub dir: &'a Path,
    /// Where a path really is, if links make that another place.
    pub resolve: &'a dyn Fn(&Path) -> Option<PathBuf>,
}

impl Policy {
    /// No rule of the agent's lifts one of the policy's. Fails with a host's denial that it cannot express.
    pub fn adopt(&mut self, mut rules: Vec<AgentRule>, around: &Surroundings) -> Result<(), Origin> {
        rules.retain(|rule| rule.is_own || !rule.is_grant());
        let real = |path: &PathPattern| {
            (around.resolve)(path.base()).map_or(path.clone(), |base| path.rebased(base))
        };
        let beyond = rules.extract_if(.., |rule| !self.bounds.admit_effect(&rule.effect, real));
        self.overruled.extend(beyond.map(|rule| rule.origin));
        let (mut secret, mut protected, mut denied_hosts) =
            (Guards::default(), Guards::default(), Vec::new());
        let mut allowed_hosts = Vec::new();
        for rule in &rules {
            let origin = &rule.origin;
            match &rule.effect {
                Effect::Hide(path) => secret.add(path, false, rule, around),
                Effect::Reveal(path) => secret.add(path, true, rule, around),
                Effect::Protect(path) => protected.add(path, false, rule, around),
                Effect::Unprotect(path) => protected.add(path, true, rule, around),
                Effect::Write(path) => self.writable.surround([], [entry(path.clone(), false, origin)]),
                Effect::RemoveVariable(name) => {
                    self.removed_variables.surround([], [entry(name.clone(), false, origin)]);
                }
                Effect::AllowHost(host) => {
                    allowed_hosts.extend(HostPattern::parse(host).map(|host| entry(host, false, origin)));
                }
                Effect::DenyHost(host) => {
                    let host = HostPattern::parse(host).map_err(|_| origin.clone())?;
                    denied_hosts.push(entry(host, true, origin));
                }
                Effect::Confine(_) | Effect::AskForGit { .. } | Effect::ApproveCommands { .. } => {}
            }
        }
        self.allowed_hosts.surround(allowed_hosts, denied_hosts);
        let writable = rules.iter().filter_map(|rule| match &rule.effect {
            Effect::Write(path) => Some(path.base()),
            _ => None,
        });
        writable.chain([around.dir]).for_each(|path| secret.open(path, "the agent may write there", around));
        for (mut guards, list) in [(secret, &mut self.secret), (protected, &mut self.protected)] {
            around.state.iter().for_each(|dir| guards.open(dir, "the agent's own state", around));
            guards.join(list);
        }
        self.adopted = rules;
        Ok(())
    }

    /// Whether a rule that [`Self::adopt`] left out, since it is on the agent's state folder, hides some of `path`.
    pub fn hides_from_commands(&self, path: &Path, is_dir: bool) -> bool {
        let effects = || self.adopted.iter().map(|rule| &rule.effect);
        let reaches =
            |pattern: &PathPattern| pattern.covers(path, is_dir) || pattern.base().starts_with(path);
        effects().any(|effect| matches!(effect, Effect::Hide(pattern) if reaches(pattern)))
            && !effects()
                .any(|effect| matches!(effect, Effect::Reveal(pattern) if pattern.covers(path, true)))
    }

    pub fn is_adopted(&self, origin: &Origin) -> bool {
        self.adopted.iter().any(|rule| rule.origin == *origin)
    }
}

fn entry<P>(pattern: P, exception: bool, origin: &Origin) -> Rule<P> {
    Rule { pattern, exception, origin: origin.clone() }
}

/// The agent's entries for one list.
#[derive(Default)]
struct Guards {
    /// Each with whether it is the operator's.
    entries: Vec<(Rule<PathPattern>, bool)>,
}

impl Guards {
    fn add(&mut self, path: &PathPattern, exception: bool, rule: &AgentRule, around: &Surroundings) {
        if around.state.iter().any(|dir| path.base().starts_with(dir)) {
            return;
        }
        let real = (around.resolve)(path.base()).map(|base| path.rebased(base));
        let forms = [path.clone()].into_iter().chain(real);
        self.entries.extend(forms.map(|form| (entry(form, exception, &rule.origin), rule.is_own)));
    }

    /// Takes a folder out of the entries above it.
    fn open(&mut self, dir: &Path, why: &str, around: &Surroundings) {
        if self.entries.is_empty() {
            return;
        }
        for dir in [dir.to_owned()].into_iter().chain((around.resolve)(dir)) {
            let is_above =
                |rule: &Rule<PathPattern>| dir.parent().is_some_and(|it| rule.pattern.covers(it, true));
            if self.entries.iter().any(|(rule, _)| !rule.exception && is_above(rule)) {
                let (text, file) = (format!("!{}", dir.display()), AgentRule::DEFAULT.into());
                let origin = Origin { key: why.into(), text, file, line: None };
                self.entries.push((entry(PathPattern::at(&dir, None), true, &origin), true));
            }
        }
    }

    /// The last entry that matches decides. So exceptions go before the policy's entries, with those that they
    /// are exceptions to, and all others after them.
    fn join(self, list: &mut Rules<PathPattern>) {
        let lifts = |exception: &Rule<PathPattern>, rule: &Rule<PathPattern>| {
            exception.exception && !rule.exception && rule.pattern.covers(exception.pattern.base(), true)
        };
        let lifts_own =
            |exception| self.entries.iter().any(|(rule, is_own)| *is_own && lifts(exception, rule));
        let mut rules: Vec<_> = self
            .entries
            .iter()
            .filter(|(rule, is_own)| *is_own || !lifts_own(rule))
            .map(|(rule, _)| rule)
            .collect();
        rules.sort_by_cached_key(|rule| (rule.pattern.base().components().count(), rule.exception));
        let (before, after): (Vec<_>, Vec<_>) = rules.iter().map(|rule| (*rule).clone()).partition(|rule| {
            rule.exception || rule.origin.file == AgentRule::DEFAULT || rules.iter().any(|it| lifts(it, rule))
        });
        list.surround(before, after);
    }
}
