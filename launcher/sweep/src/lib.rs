//! The snapshot before a session and the sweep after it, the store that they fill, and diff and undo.
//!
//! Both passes are the same walk ([`walk`]), in which the policy's judge gives each name a place. The files
//! whose metadata does not prove them unchanged are then hashed ([`contents`]). The sweep compares
//! the two trees ([`compare`]), reviews the differences ([`review`]) and leaves a [`record`].

mod clock;
mod compare;
mod contents;
mod findings;
mod fingerprint;
mod format;
mod guarded;
mod hashing;
mod look;
mod need;
mod node;
mod pool;
mod progress;
mod prune;
pub mod record;
mod remakeable;
pub mod repository;
mod review;
mod rules;
mod saved;
mod snapshot;
pub mod steps;
pub mod store;
#[cfg(test)]
mod tests;
pub mod tracker;
mod tree;
pub mod undo;
mod upkeep;
mod walk;

pub use findings::{Change, Findings, RefMove, Violation, shown};
pub use fingerprint::Fingerprint;
pub use guarded::Guarded;
pub use node::ChangeKind;
pub use rules::Depth;
pub use snapshot::{Extent, Observer, Snapshot, Standing};
