//! The part of a profile that stands in for code: the command line, the tools and how the plugin is loaded.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    pub plugin: Loading,
    /// A folder in its state that it gets as XDG_CACHE_HOME, since it loads code from there. Its plugin sets that back.
    pub own_cache: Option<String>,
    /// Set for every session.
    pub variables: BTreeMap<String, String>,
    /// The key of its MCP servers in its configs.
    pub servers: String,
    /// A value in its configs or logins that starts like this is a command that prints a key.
    pub command_mark: Option<String>,
    /// Arguments with which it loads its plugins and calls no model.
    pub doctor: Vec<String>,
    /// The flags with a value that could be taken for a subcommand or a folder, and those below.
    pub value_flags: Vec<String>,
    /// Their value is where it works.
    #[serde(default)]
    pub dir_flags: Vec<String>,
    /// Their value is a path that it writes.
    #[serde(default)]
    pub write_flags: Vec<String>,
    /// A first word that is no subcommand is where it works.
    #[serde(default)]
    pub takes_dir: bool,
    /// After any flag, a subcommand's name is a prompt.
    #[serde(default)]
    pub subcommand_is_first: bool,
    /// Subcommands that log in or change its settings.
    pub upkeep: Vec<String>,
    /// Those that replace its program, and the folders that they need besides npm's.
    pub updates: Vec<String>,
    #[serde(default)]
    pub update_dirs: Vec<String>,
    /// Subcommands and flags with which upkeep writes in the project.
    pub project_upkeep: Vec<String>,
    /// All the others.
    pub subcommands: Vec<String>,
    /// Flags and subcommands, each with the reason and the remedy.
    pub refused: BTreeMap<String, String>,
    pub tools: BTreeMap<String, Tool>,
}

/// How it is given `plugins/NAME.js`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loading {
    Flag(String),
    /// In the list `plugin` of the JSON in this variable.
    ConfigVariable(String),
}

/// What a tool does, and the field of its input that says to what.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tool {
    Shell(String),
    Read(String),
    /// It reads, and the field may be missing.
    Search(String),
    Write(String),
    Patch(String),
}
