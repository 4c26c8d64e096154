//! One session: its plan, the launch inside the walls, and the watcher outside them. Start at [`launch`].

pub mod blocks;
pub mod caches;
mod exec;
pub mod gate;
pub mod guardian;
mod info_exclude;
pub mod launch;
pub mod live;
pub mod logins;
pub mod lost;
mod moves;
pub mod plan;
mod private_tmp;
pub mod probe;
mod recorder;
mod refusal;
mod report;
mod restore;
pub mod search_path;
mod secrets;
pub mod session_dir;
mod shared;
pub mod stored;
pub mod sweeper;
mod verdict;
mod watcher;
