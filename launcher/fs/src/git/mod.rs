//! Git's files, read without running git, following a link or opening a special file.

pub mod config;
pub mod history;
pub mod index;
mod marks;
pub mod objects;
mod pointers;
pub mod refs;
pub mod reftable;
mod repo;

pub use marks::Marks;
pub use pointers::{Nested, is_linked_worktree, nested, pointer_target};
pub use repo::{Repo, git_dir_at};
