//! Files that a session gets in place of the operator's, and the variables that lead its tools to them.

use std::ffi::OsString;
use std::fs;

use anyhow::Result;

use crate::shared::Launch;

/// Where no mount can put a copy in a file's place.
pub fn without_logins(launch: &Launch) -> Result<Vec<(&'static str, OsString)>> {
    let Launch { plan, dir, .. } = launch;
    let mut variables = Vec::new();
    for file in plan.files.mixed.iter().filter(|_| !plan.kernel.has_seals()) {
        let Some(variable) = file.variable else { continue };
        let copy = dir.copies().join(variable);
        fs::write(&copy, launch.shown(&file.path, &file.without_login))?;
        variables.push((variable, copy.into()));
    }
    Ok(variables)
}
