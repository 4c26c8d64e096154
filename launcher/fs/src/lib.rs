//! Reading files that an agent may have shaped: one way to follow links, and one idea of what a repository is.

pub mod cover;
pub mod dirs;
pub mod disk;
pub mod files;
pub mod git;
pub mod links;
pub mod merge;
pub mod meta;
pub mod paths;
pub mod removal;
pub mod settings;
