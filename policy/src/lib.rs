//! The policy formats.
