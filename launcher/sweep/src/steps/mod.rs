//! A session as a list of steps: what each changed, and which changes were not the session's at all.
//!
//! While the session runs, a [`Tracker`] follows the worktree and appends to the session's [`Journal`].
//! A [`Timeline`] is that journal as read. The verdict does not rest on it: it comes from the sweep,
//! which asks the timeline only whose a change was.

mod git;
mod journal;
pub(crate) mod lifts;
mod seals;
mod timeline;
mod tracker;
mod watches;

pub use git::record_moves;
pub use journal::{Call, Entry, Journal, Owner, Span};
pub use seals::Seal;
pub use timeline::{Selection, Timeline};
pub use tracker::{Cut, Seen, Tracker};
