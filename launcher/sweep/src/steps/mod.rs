//! A session as a list of steps: what each changed, and which changes were not the session's at all.
//!
//! While the session runs, the tracker follows the worktree and appends to the session's [`Journal`].
//! A [`Timeline`] is that journal as read. The verdict does not rest on it: it comes from the sweep,
//! which asks the timeline only whose a change was.

mod completion;
mod journal;
pub(crate) mod lifts;
mod net;
mod seals;
mod timeline;

pub use journal::{Call, Entry, Journal, Owner, Span};
pub use net::Selection;
pub use seals::Seal;
pub(crate) use seals::Seals;
pub use timeline::Timeline;
