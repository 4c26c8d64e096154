//! Git's own state: refs, stashes, indexes, logs and objects.
//!
//! A [`Keeper`] mirrors each git folder into the store as a tree of hashes ([`scan`], [`listing`]), so that a
//! [`State`] is one hash for each. [`view`] reads such a tree as git would. [`moves`] says what differs between two,
//! [`owner`] whose doing that was, and [`restore`] takes it back. A session's [`GitRecord`] holds all of that,
//! and [`verdict`] judges it.

mod checkout;
mod doubt;
mod keeper;
mod listing;
mod moves;
mod owner;
mod record;
mod rejected;
mod restore;
mod scan;
mod verdict;
mod view;

pub use keeper::{Keeper, State};
pub use moves::{Move, Owner, Part, moves, net};
pub use owner::{Evidence, has_closed_checkout, other_checkouts};
pub use record::{GitRecord, Own};
pub use rejected::Rejected;
pub use restore::{Outcome, Restored, Selection, restore};
pub use scan::Care;
pub use verdict::{Additions, Excuse, PathRules, Present};
