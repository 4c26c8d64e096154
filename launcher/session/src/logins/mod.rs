//! Readies ssh and gpg for a session that was granted them, and finds the logins of gh and package managers.

pub mod gh;
pub mod gpg;
pub mod outside;
pub mod registries;
pub mod ssh;

use std::ffi::OsString;

use anyhow::{Context, Result};

use crate::plan::Plan;
use crate::session_dir::SessionDir;

/// Returns the variables that they need.
pub(crate) fn equip(plan: &Plan, dir: &SessionDir) -> Result<Vec<(&'static str, OsString)>> {
    if plan.is_upkeep() {
        return Ok(Vec::new());
    }
    let mut variables = Vec::from_iter(ssh::path(plan, dir));
    variables.extend(gpg::make_home(plan, dir).context("cannot set up gpg for the session")?);
    Ok(variables)
}
