//! Adding the `credentials` of one section to a policy.

use super::Layer;
use super::bounds::Noted;
use crate::credential::{GITHUB, LOGIN_TOOLS, gh_hosts};
use crate::error::Fault;
use crate::format::{CredentialKeys, Entries, Section};
use crate::pattern::checked;
use crate::rule::CREDENTIALS;
use crate::yaml::Located;
use crate::{Credential, CredentialHost, HostPattern, Origin, Policy};

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

impl Layer<'_> {
    /// It replaces an earlier one of its name, unless that is the machine's.
    pub(super) fn add_credential(
        &self,
        name: &Located<String>,
        keys: &CredentialKeys,
        policy: &mut Policy,
    ) -> Result<(), Fault> {
        let credential = self.credential(name, keys)?;
        let is_fixed = |earlier: &Credential| earlier.name == credential.name && earlier.origin.is_machine();
        let is_beyond = self.bounds.is_some_and(|bounds| !bounds.admit_token(&credential));
        if is_beyond || !credential.origin.is_machine() && policy.credentials.iter().any(is_fixed) {
            policy.overruled.push(credential.origin);
            return Ok(());
        }
        let here = |value: String| Located { line: name.line, value };
        let hosts = credential.hosts.iter().map(|host| here(host.to_string())).collect();
        self.add_hosts(CREDENTIALS, &hosts, policy)?;
        if credential.login().is_none() {
            self.add(CREDENTIALS, &vec![here(name.value.clone())], &mut policy.removed_variables, checked)?;
        }
        if let [program, file] = &keys.from[..]
            && program.rsplit('/').next() == Some("cat")
        {
            self.add_paths("filesystem.secret", &vec![here(file.value.clone())], &mut policy.secret)?;
        }
        policy.credentials.retain(|earlier| earlier.name != credential.name);
        policy.credentials.push(credential);
        Ok(())
    }

    /// As far as the machine's policy lets hosts be granted.
    fn add_hosts(&self, key: &str, hosts: &Entries, policy: &mut Policy) -> Result<(), Fault> {
        let mut noted = Noted::default();
        let hosts = self.admitted("network.allow", hosts, &mut noted)?;
        policy.overruled.extend(noted.overruled);
        self.add(key, &hosts, &mut policy.allowed_hosts, HostPattern::parse)
    }

    fn credential(&self, name: &Located<String>, keys: &CredentialKeys) -> Result<Credential, Fault> {
        let tool = name.split_once(':').map(|(tool, _)| tool);
        let is_variable = !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
        if !is_variable && !tool.is_some_and(|tool| LOGIN_TOOLS.contains(&tool)) {
            // What was written may hold the value.
            let message =
                "a token is named by its variable; write it like NPM_TOKEN, with no `$` and no value";
            return Err(Fault::new(name.line, message));
        }
        if keys.hosts.is_empty() {
            let message = format!("`{}` has no `hosts`; name the host that may get it", name.value);
            return Err(Fault::new(name.line, message));
        }
        let list = |entries: &Option<Entries>, read: fn(&str) -> Result<String, &'static str>| {
            entries.as_ref().map(|entries| each(entries, read)).transpose()
        };
        let only_reads = tool.is_some_and(|tool| tool != "gh").then(|| vec!["GET".into(), "HEAD".into()]);
        let expanded = |word: &str| match word.strip_prefix("~/") {
            Some(rest) => Ok(self.context.home.join(rest).to_string_lossy().into_owned()),
            None => Ok(word.to_owned()),
        };
        Ok(Credential {
            name: name.value.clone(),
            hosts: each(&keys.hosts, CredentialHost::parse)?,
            from: each(&keys.from, expanded)?,
            methods: list(&keys.methods, method)?.or(only_reads),
            paths: list(&keys.paths, path)?,
            push: list(&keys.push, branch)?,
            delete: each(&keys.delete, branch)?,
            origin: Origin {
                key: CREDENTIALS.into(),
                text: name.value.clone(),
                file: self.file.into(),
                line: name.line,
            },
        })
    }

    /// `allow gh` used to save entries that make the login readable. Its hosts stand, and it gets placeholders.
    pub(super) fn apply_readable_gh(&self, grant: &Section, policy: &mut Policy) -> Result<(), Fault> {
        let allowed = &grant.network.allow;
        self.add_hosts("network.allow", allowed, policy)?;
        allowed.iter().try_for_each(|entry| {
            let host = entry.strip_suffix(":443").filter(|it| *it == GITHUB).unwrap_or(entry);
            if CredentialHost::parse(host).is_err() {
                return Ok(());
            }
            let here = |value| Located { line: entry.line, value };
            let keys = CredentialKeys {
                hosts: gh_hosts(host).into_iter().map(here).collect(),
                ..Default::default()
            };
            self.add_credential(&here(format!("gh:{host}")), &keys, policy)
        })
    }
}

fn each<T>(entries: &Entries, read: impl Fn(&str) -> Result<T, &'static str>) -> Result<Vec<T>, Fault> {
    let one = |entry: &Located<String>| {
        read(entry).map_err(|why| Fault::new(entry.line, format!("`{}` {why}", entry.value)))
    };
    entries.iter().map(one).collect()
}

fn method(text: &str) -> Result<String, &'static str> {
    Some(text.to_ascii_uppercase())
        .filter(|it| METHODS.contains(&it.as_str()))
        .ok_or("is no method; choose from GET, HEAD, POST, PUT, PATCH, DELETE and OPTIONS")
}

fn path(text: &str) -> Result<String, &'static str> {
    text.starts_with('/').then(|| text.into()).ok_or("is no path of a URL; write it like /repos/acme")
}

fn branch(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && !text.starts_with('!') && !text.contains([' ', ':']);
    is_name.then(|| text.into()).ok_or("is no branch; list those that are allowed, like \"agent/*\"")
}
