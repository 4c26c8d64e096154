//! An agent that only the policy describes. It starts as it was typed, with no hook.

use std::path::{Path, PathBuf};

use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::links::in_real_dir;
use anyhow::{Context, Result};

use crate::adapter::{Adapter, Call, Invocation, Needs, Request, SessionInfo, Start};
use crate::profile::Profile;
use crate::real;

pub struct Described(pub &'static Profile);

impl Adapter for Described {
    fn name(&self) -> &'static str {
        &self.0.name
    }

    fn profile(&self) -> &'static Profile {
        self.0
    }

    fn request(&self, _call: &Call) -> Result<Request> {
        Ok(Request::default())
    }

    fn needs(&self, _invocation: &Invocation) -> Result<Needs> {
        Ok(Needs::default())
    }

    /// `real` may name the very place that the shim has taken.
    fn real_program(&self, _call: &Call, dirs: &Dirs, configured: Option<&Path>) -> Result<PathBuf> {
        let name = self.name();
        let configured = configured.with_context(|| {
            format!("the policy describes no agent `{name}`; add `agents: {{{name}: {{real: PATH}}}}` to it")
        })?;
        let mut places = [&*dirs.bin].into_iter().chain(real::SYSTEM_DIRS.map(Path::new));
        let is_displaced =
            places.any(|dir| in_real_dir(configured) == dir.join(name)) && real::is_shim(configured);
        real::find(name, dirs, Some(configured).filter(|_| !is_displaced), || None)
    }

    fn start(&self, invocation: &Invocation, _session: &SessionInfo) -> Result<Start> {
        Ok(Start { args: invocation.call.args.clone(), environment: Vec::new() })
    }
}
