//! Which of the caller's variables the agent keeps.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use agent_shim_fs::links::real;

use super::Plan;
use crate::secrets::{self, StandIns};

impl Plan {
    pub fn removed_variables(&self) -> Vec<OsString> {
        env::vars_os()
            .filter(|(name, value)| self.removes(&name.to_string_lossy(), value))
            .map(|(name, _)| name)
            .collect()
    }

    /// Only the baseline makes way for the agent's own credentials and for a granted socket.
    pub fn removes(&self, name: &str, value: &OsStr) -> bool {
        self.policy.removed_variable(name).is_some_and(|origin| {
            let is_granted =
                Path::new(value).is_absolute() && self.files.sockets.contains(&real(Path::new(value)));
            !(origin.is_baseline() && (self.is_credential(name) || is_granted))
        })
    }

    /// A value that holds a secret, such as a URL with a password, with a placeholder for that part.
    /// Without the variable a program would fall back to some default.
    pub fn masked(&self, name: &str, value: &OsStr) -> Option<OsString> {
        let masked = secrets::masked(value.as_bytes(), StandIns::default())?;
        let mut profiles = self
            .options
            .agent
            .iter()
            .chain(self.children.iter().map(|child| &child.agent))
            .map(|it| it.profile());
        let is_agents =
            profiles.any(|it| it.url_variables.iter().chain(&it.second_wall.withheld).any(|own| own == name));
        // Without the network wall, the operator's proxy is the only way out.
        let is_proxy = name.to_lowercase().ends_with("proxy") && name != "GOPROXY";
        let is_kept = self.is_credential(name) || is_agents || is_proxy || self.policy.keeps_variable(name);
        (!is_kept && !self.removes(name, value)).then(|| OsString::from_vec(masked))
    }

    /// For a start-up file: whether no command is to get this variable, or the operator lets them have it.
    pub(super) fn is_secret_variable(&self, name: &str) -> Option<bool> {
        // Most words of a script are no variable's name, and the globs are many.
        Some(name).filter(|name| !name.bytes().all(|byte| byte.is_ascii_lowercase()))?;
        let is_removed = self.policy.removed_variable(name).is_some() && name != "SSH_AUTH_SOCK";
        is_removed.then_some(true).or(self.policy.keeps_variable(name).then_some(false))
    }

    fn is_credential(&self, name: &str) -> bool {
        self.all_needs().any(|needs| needs.credential_variables.iter().any(|own| own == name))
    }
}
