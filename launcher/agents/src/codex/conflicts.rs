//! Settings under which Codex would drop the gate, a rule or its commands, and say nothing.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use agent_shim_fs::settings::strings;
use agent_shim_policy::Trust;
use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::config::{Config, MANAGED};
use super::{OPEN_PROFILE, cloud, prefix_rules};
use crate::source::Source;

const FULL_ACCESS: &str = "danger-full-access";
const OWN_SANDBOX: &str = "keeps Codex's own sandbox on, which cannot start inside the walls";
const NO_GATE: &str = "would drop the gate's hook";
const LOGIN_SHELL: &str = "would take the gate's wrappers off PATH";
/// A turn's context is saved just before its first call, which is the one to refuse.
const TRANSCRIPT_TAIL: u64 = 256 << 10;

/// Says why a sandbox fails where no hook runs. Codex takes its own copy unless `--help` lists these options.
pub const BWRAP: &str = r#"#!/bin/sh
[ "$1" = --help ] && echo --argv0 --perms --as-pid-1 --ro-bind-fd && exit
echo 'agent-shim: bubblewrap cannot start inside the walls. If a client of Codex set `sandbox` or `sandboxPolicy`,' \
  'have it ask for full access, and set `sandbox_mode` in config.toml, which the walls enforce.' >&2
exit 1
"#;

/// A key, whether its value conflicts, and why.
type Conflict = (&'static str, fn(&Value) -> bool, &'static str);

const IN_REQUIREMENTS: &[Conflict] = &[
    ("allowed_sandbox_modes", |modes| !strings(modes).any(|mode| mode == FULL_ACCESS), OWN_SANDBOX),
    ("remote_sandbox_config", |_| true, OWN_SANDBOX),
    ("allowed_permission_profiles", |_| true, OWN_SANDBOX),
    ("permissions.filesystem.deny_read", |paths| strings(paths).next().is_some(), OWN_SANDBOX),
    ("experimental_network.enabled", |on| *on == true, OWN_SANDBOX),
    ("allow_managed_hooks_only", |on| *on == true, NO_GATE),
];
const IN_MANAGED_CONFIG: &[Conflict] = &[
    ("sandbox_mode", |mode| mode != FULL_ACCESS, OWN_SANDBOX),
    ("default_permissions", |_| true, OWN_SANDBOX),
];
const IN_BOTH: &[Conflict] = &[
    ("features.hooks", |on| *on == false, NO_GATE),
    ("features.network_proxy", |on| *on != false, OWN_SANDBOX),
    ("allow_login_shell", |on| *on == true, LOGIN_SHELL),
];

fn refuse(layer: &Source, conflicts: &[Conflict]) -> Result<()> {
    for (key, conflicts, why) in conflicts.iter().chain(IN_BOTH) {
        let setting = layer.at(key);
        if setting.is_set() && conflicts(setting.value) {
            return Err(setting.refusal(format_args!("{why}; ask your administrator to remove it")));
        }
    }
    Ok(())
}

/// Codex may fetch these after the launch, so they are read again at its tool calls.
pub fn refuse_from_cloud(state: &Path) -> Result<()> {
    cloud::requirements(state).iter().try_for_each(|layer| refuse(layer, IN_REQUIREMENTS))
}

pub fn requirements() -> Source {
    Source::read(Path::new("/etc/codex/requirements.toml"), Path::new("/etc/codex"), true)
}

pub fn refuse_at_launch(config: &Config) -> Result<()> {
    let requirements = requirements();
    let managed =
        config.layers.iter().filter(|layer| layer.name == MANAGED).map(|it| (it, IN_MANAGED_CONFIG));
    managed
        .chain([(&requirements, IN_REQUIREMENTS)])
        .try_for_each(|(layer, conflicts)| refuse(layer, conflicts))?;
    if let Some(taken) =
        config.layers.iter().map(|it| it.at("permissions").get(OPEN_PROFILE)).find(|it| it.is_set())
    {
        return Err(taken.refusal("has the name of the shim's own profile; rename it"));
    }
    for dir in config.trusts.iter().filter(|it| it.alone == Some(Trust::Trusted) && it.shimmed != it.alone) {
        let rules = dir.dir.join(".codex/rules");
        ensure!(
            prefix_rules::in_dir(&rules).iter().all(|rule| rule.allows),
            "Codex would not load the restrictions in {}, since the shim runs it untrusted; \
             add `agents: {{codex: {{trust: trusted}}}}` to your policy",
            rules.display()
        );
    }
    Ok(())
}

/// A client of `app-server`, or `/permissions`, outranks the shim's flags. Only the transcript shows it.
pub fn refuse_own_sandbox(hook_input: &Value) -> Result<()> {
    let Some(transcript) = hook_input["transcript_path"].as_str().and_then(tail) else { return Ok(()) };
    let mut contexts = transcript.lines().rev().filter(|line| line.contains(r#""type":"turn_context""#));
    let context = contexts.find_map(|line| serde_json::from_str::<Value>(line).ok()).unwrap_or_default();
    match context["payload"]["sandbox_policy"]["type"].as_str() {
        Some(mode @ ("read-only" | "workspace-write"))
            if context["payload"]["turn_id"] == hook_input["turn_id"] =>
        {
            bail!(
                "the client's `sandbox` or `sandboxPolicy`, or `/permissions`, chose {mode}, and Codex's own sandbox \
             cannot start inside the walls. Tell the operator to choose full access there, and to set \
             `sandbox_mode = \"{mode}\"` in Codex's config, which the walls then enforce."
            )
        }
        _ => Ok(()),
    }
}

fn tail(path: &str) -> Option<String> {
    let (mut file, mut bytes) = (File::open(path).ok()?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(TRANSCRIPT_TAIL))).ok()?;
    file.take(TRANSCRIPT_TAIL).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
