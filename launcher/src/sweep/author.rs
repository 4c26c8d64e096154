//! Who made a change. Only the probe can tell.

use std::fmt;

use serde::ser::{Serialize, SerializeMap, Serializer};

#[derive(Debug, Clone, PartialEq)]
pub enum Author {
    Unknown,
    /// One of the session's processes, by its executable's path.
    Program(String),
    /// A process outside the session.
    Foreign,
}

/// The fields that it adds to a change or a violation.
impl Serialize for Author {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_map(None)?;
        match self {
            Self::Unknown => {}
            Self::Program(program) => fields.serialize_entry("program", program)?,
            Self::Foreign => fields.serialize_entry("foreign", &true)?,
        }
        fields.end()
    }
}

/// The words that it adds after a path.
impl fmt::Display for Author {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unknown => Ok(()),
            Self::Program(program) => write!(f, " (by {program})"),
            Self::Foreign => f.write_str(" (not by this session)"),
        }
    }
}
