use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::bounds::{Bounds, admits_host, admits_path};
use crate::command::{self, Command};
use crate::rule::restricting;
use crate::{
    AgentRule, CommandPattern, Credential, Document, HostPattern, Limits, NetworkMode, Origin, PathPattern,
    Rules, RunMode, Trust,
};

/// All layers merged, for one agent in one worktree.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Policy {
    pub writable: Rules<PathPattern>,
    pub secret: Rules<PathPattern>,
    pub protected: Rules<PathPattern>,
    pub scratch: Rules<PathPattern>,
    pub sockets: Rules<PathPattern>,
    pub denied_commands: Rules<CommandPattern>,
    pub removed_variables: Rules<String>,
    /// The names and globs that `"!entry"` lifts there. No value of theirs is taken for a secret.
    pub kept_variables: Vec<String>,
    /// `None` leaves it to the agent's default.
    pub network_mode: Option<NetworkMode>,
    pub allowed_hosts: Rules<HostPattern>,
    /// Only the watcher needs these.
    #[serde(skip)]
    pub credentials: Vec<Credential>,
    /// `None` means the probe's usual socket.
    pub probe_socket: Option<PathBuf>,
    pub probe_required: bool,
    /// See [`Policy::undo_max_size`].
    pub undo_max_size: Option<u64>,
    /// See [`Policy::caches_max_size`].
    pub caches_max_size: Option<u64>,
    pub limits: Limits,
    pub run: Option<RunMode>,
    pub real: Option<PathBuf>,
    pub trust: Option<Trust>,
    pub may_start: Rules<String>,
    /// The agents that have no profile, and that the policy names with their `real` program.
    pub described: Vec<String>,
    /// The names of the grants that apply, such as `git-ssh`.
    pub grants: Vec<String>,
    /// Entries that name nothing now, each with the variable that is unset.
    pub inert: Vec<(Origin, String)>,
    /// What was taken over from the agents' own settings. Its entries are in the lists too.
    pub adopted: Vec<AgentRule>,
    /// The projects whose folders lie inside the worktree, and so do not apply to it.
    #[serde(skip)]
    pub inner_projects: Vec<(Origin, PathBuf)>,
    /// The files that it was made from, in order.
    #[serde(skip)]
    pub files: Vec<Document>,
    /// A user's entries that the machine's policy leaves without effect.
    #[serde(skip)]
    pub overruled: Vec<Origin>,
    #[serde(skip)]
    pub bounds: Bounds,
    /// While the layers are merged under a machine's policy: the user's exceptions, each with a path that it names.
    #[serde(skip)]
    pub exceptions: Vec<(Origin, Option<PathBuf>)>,
}

impl Policy {
    /// How many bytes of file content the undo store may hold.
    pub fn undo_max_size(&self) -> u64 {
        self.undo_max_size.unwrap_or(5_000_000_000)
    }

    /// How many bytes the toolchain caches of all projects may hold.
    pub fn caches_max_size(&self) -> u64 {
        self.caches_max_size.unwrap_or(10_000_000_000)
    }

    /// The entry that denies a pipeline or any command in it. A lone command is a pipeline of one.
    pub fn denied_command(&self, pipeline: &[Command]) -> Option<&Origin> {
        command::denial(&self.denied_commands, pipeline)
    }

    /// The same, with the part that it denies: one command, or all of them together.
    pub fn denied_part<'p>(&self, pipeline: &'p [Command]) -> Option<(&'p [Command], &Origin)> {
        let rule = self.denied_command(pipeline)?;
        let alone = pipeline.chunks(1).find(|command| self.denied_command(command).is_some());
        Some((alone.unwrap_or(pipeline), rule))
    }

    /// The same for a line that is written as an entry is.
    pub fn denied_line(&self, line: &str) -> Option<&Origin> {
        let command = |stage: &str| {
            let mut words = command::words(stage).map(str::to_owned);
            // `sud[o]` is how an exception names a program without lifting its whole entry.
            let spelt = |name: &str| name.strip_suffix(']').map_or(name.into(), |name| name.replace('[', ""));
            let names =
                words.next().iter().flat_map(|program| program.rsplit('/').next()).map(spelt).collect();
            Command { names, args: words.collect() }
        };
        self.denied_command(&line.split('|').map(command).collect::<Vec<_>>())
    }

    /// Those that have not been made readable with `allow env`.
    pub fn placeholders(&self) -> impl Iterator<Item = &Credential> {
        self.credentials.iter().filter(|it| it.login().is_some() || !self.keeps_variable(&it.name))
    }

    pub fn keeps_variable(&self, name: &str) -> bool {
        self.removed_variable(name).is_none()
            && self.kept_variables.iter().any(|glob| command::wild(glob, name))
    }

    /// The entry that keeps a variable from the agent.
    pub fn removed_variable(&self, name: &str) -> Option<&Origin> {
        restricting(&self.removed_variables, |rule| command::wild(&rule.pattern, name))
            .map(|rule| &rule.origin)
    }

    /// Whether the machine lets a widening entry follow a link that its wildcard matched. Users make such links.
    pub fn admits_target(&self, entry: &Origin, target: &Path) -> bool {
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
