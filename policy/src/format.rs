//! The keys of a policy file and of a scope manifest, as written.

use std::collections::BTreeMap;

use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, schema_for};
use serde::{Deserialize, Serialize};

use crate::error::Fault;
use crate::yaml::Located;

pub(crate) type Entries = Vec<Located<String>>;
pub(crate) type Setting<T> = Option<Located<T>>;

/// A whole policy file, or its part for one agent or one project.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    /// The format's version: 1.
    pub version: Setting<u64>,
    pub filesystem: Filesystem,
    /// Globs over a program's name and arguments.
    pub denied_commands: Entries,
    pub environment: Environment,
    pub network: Network,
    /// Tokens that sessions use through placeholders, each under its variable's name.
    pub credentials: BTreeMap<Located<String>, CredentialKeys>,
    pub probe: Probe,
    pub undo: Undo,
    pub limits: Limits,
    pub caches: Caches,
    /// The same keys for one agent.
    pub agents: BTreeMap<Located<String>, Section>,
    /// The same keys for one folder and those beneath it.
    pub projects: BTreeMap<Located<String>, Section>,
    /// For one project: the same keys under the name of each grant that `agent-shim allow` made.
    pub grants: BTreeMap<Located<String>, Section>,
    /// For one agent: whether the shim becomes it or stays as its parent.
    pub run: Setting<RunMode>,
    /// For one agent: the path of its real program. Under a new name, this describes a further agent.
    pub real: Setting<String>,
    /// For Codex: whether its commands go to the operator for approval.
    pub trust: Setting<Trust>,
    /// For one agent: the other agents that it may start.
    pub may_start: Entries,
    /// In the machine's policy: whom users ask for a change to it.
    pub contact: Setting<String>,
    /// In the machine's policy: how far users may widen their sessions.
    pub grantable: Setting<Grantable>,
    /// In the machine's policy: where every user's events go.
    pub export: Setting<Exports>,
}

impl Section {
    /// Its keys that only the machine's policy takes, each with its line.
    pub fn machine_keys(&self) -> impl Iterator<Item = (&'static str, Option<usize>)> {
        let keys = [
            ("contact", self.contact.as_ref().map(|it| it.line)),
            ("grantable", self.grantable.as_ref().map(|it| it.line)),
            ("export", self.export.as_ref().map(|it| it.line)),
            ("probe.unshimmed", self.probe.unshimmed.as_ref().map(|it| it.line)),
        ];
        keys.into_iter().filter_map(|(key, line)| Some((key, line?)))
    }
}

/// A list for each kind of grant. Without the list anything may be granted, and with an empty one nothing.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Grantable {
    pub read: Option<Entries>,
    pub write: Option<Entries>,
    pub socket: Option<Entries>,
    pub host: Option<Entries>,
    pub command: Option<Entries>,
    pub env: Option<Entries>,
    pub token: Option<Entries>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Filesystem {
    /// Paths that may be written, besides the worktree.
    pub writable: Entries,
    /// Paths that are neither read nor written.
    pub secret: Entries,
    /// Paths that are read and never changed.
    pub protected: Entries,
    /// Paths that never count against a scope.
    pub scratch: Entries,
    /// Outside Unix sockets that may be reached.
    pub sockets: Entries,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Environment {
    /// Globs over the names of variables that the agent does not get.
    pub remove: Entries,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Network {
    pub mode: Setting<NetworkMode>,
    /// Hosts that may be reached in allowlist mode, with optional wildcard and port.
    pub allow: Entries,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CredentialKeys {
    /// The hosts that get the real value, each with an optional port.
    pub hosts: Entries,
    /// A command that prints the value. Without one it is the variable's.
    pub from: Entries,
    /// The HTTP methods that it may be used with.
    pub methods: Option<Entries>,
    /// The paths that it may be used at, and beneath.
    pub paths: Option<Entries>,
    /// The branches that it may push.
    pub push: Option<Entries>,
    /// The branches that it may delete.
    pub delete: Entries,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Probe {
    /// Where the probe listens.
    pub socket: Setting<String>,
    /// Whether a launch without the probe is refused.
    pub required: Setting<bool>,
    /// In the machine's policy: whether an agent that starts outside a session is killed.
    pub unshimmed: Setting<Unshimmed>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Undo {
    /// How much file content is kept for undo, such as 5GB. 0 keeps none.
    pub max_size: Setting<Size>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Caches {
    /// How much the toolchain caches of all projects may hold together, such as 10GB.
    pub max_size: Setting<Size>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a size is needed here; write it like 5GB, 500MB or 0")]
pub(crate) enum Size {
    Bytes(u64),
    WithUnit(String),
}

impl Located<Size> {
    pub fn bytes(&self) -> Result<u64, Fault> {
        match &self.value {
            Size::Bytes(bytes) => Ok(*bytes),
            Size::WithUnit(text) => {
                text.parse::<bytesize::ByteSize>().map(|size| size.as_u64()).map_err(|_| {
                    Fault::new(self.line, format!("`{text}` is no size; write it like 5GB, 500MB or 0"))
                })
            }
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    /// How long a session may run, such as 45m.
    pub time: Setting<Time>,
    /// How much memory its processes may hold together, such as 8GB.
    pub memory: Setting<Size>,
    /// How many processes and threads it may have at once.
    pub processes: Setting<Count>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a time with its unit is needed here; write it like 90s, 45m or 1h30m")]
pub(crate) enum Time {
    WithUnit(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a whole number is needed here; write it like 2000, without quotes")]
pub(crate) enum Count {
    Whole(u64),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RunMode {
    Exec,
    #[default]
    Supervise,
}

impl RunMode {
    /// As a policy and the trail spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Exec => "exec",
            Self::Supervise => "supervise",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NetworkMode {
    Open,
    Allowlist,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Trust {
    Trusted,
    Untrusted,
}

/// A scope manifest.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Manifest {
    /// The format's version: 1.
    pub version: Setting<u64>,
    /// What the agent is asked to do.
    pub task: Option<Task>,
    /// The paths that the task may change.
    pub write: Option<Entries>,
    /// These can only lower the policy's.
    #[serde(default)]
    pub limits: Limits,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`task` takes text; put it in quotes")]
pub(crate) enum Task {
    Text(Option<String>),
    Ticket(u64),
}

impl Task {
    pub fn text(self) -> Option<String> {
        match self {
            Self::Text(text) => text,
            Self::Ticket(number) => Some(number.to_string()),
        }
    }
}

pub(crate) fn check_version(version: &Located<u64>) -> Result<(), Fault> {
    match version.value {
        1 => Ok(()),
        other => Err(Fault::new(version.line, format!("version {other} is not known; write `version: 1`"))),
    }
}

/// The JSON Schema of a policy file, for editors. `agent-shim check` is stricter.
pub fn policy_schema() -> Schema {
    let mut schema = schema_for!(Section);
    schema.insert("title".into(), "agent-shim policy".into());
    RecursiveTransform(allow_a_key_with_nothing_under_it).transform(&mut schema);
    schema
}

fn allow_a_key_with_nothing_under_it(schema: &mut Schema) {
    if let Some(kind) = schema.get_mut("type").filter(|kind| *kind == "array" || *kind == "object") {
        *kind = [kind.take(), "null".into()].into();
    }
}

/// The JSON Schema of a scope manifest.
pub fn scope_schema() -> Schema {
    let mut schema = schema_for!(Manifest);
    schema.insert("title".into(), "agent-shim scope manifest".into());
    schema.insert("required".into(), ["write"].into());
    schema
}

/// What the probe does about an agent that starts outside a session.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Unshimmed {
    #[default]
    Alert,
    Stop,
}

/// Where every user's events go.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Exports {
    pub otlp: Option<Receiver>,
    pub webhook: Option<Receiver>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Receiver {
    pub url: String,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
}
