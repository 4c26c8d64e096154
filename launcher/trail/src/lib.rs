//! The trail: every session and event of this user, in SQLite, with no daemon.

mod alerts;
mod blocks;
mod chain;
mod cursors;
mod db;
mod events;
mod facts;
mod findings;
mod history;
mod holds;
mod migrations;
mod retention;
mod sessions;
#[cfg(test)]
mod tests;
mod verdict;

pub use blocks::Block;
pub use chain::{Fate, Stretch};
pub use cursors::Cursor;
pub use db::{Trail, Unusable, now};
pub use events::{Cited, Event, Logged, PolicyFile};
pub use facts::RowCheck;
pub use findings::{Marks, Refusal};
pub use history::Filter;
pub use holds::{Coverage, Holds, Protection};
pub use sessions::{DOCTORS_DIR, Session, State, Unfinished};
pub use verdict::Verdict;
