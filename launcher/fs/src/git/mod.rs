//! Git's files, read without running git, following a link or opening a special file.

pub mod config;
pub mod graph;
pub mod history;
pub mod index;
mod marks;
pub mod objects;
mod pointers;
mod programs;
pub mod refs;
pub mod reftable;
mod repo;
mod settings;

pub use marks::Marks;
pub use pointers::{Nested, is_linked_worktree, nested, pointer_target};
pub use repo::{Repo, git_dir_at};
pub use settings::Settings;
