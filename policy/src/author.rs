//! Who made a change. Only the probe can name a program.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Author {
    #[default]
    Unknown,
    /// One of the session's processes, by its executable's path.
    Program(String),
    /// A process outside the session.
    Foreign,
}

impl Author {
    /// The fields that it adds to a change or a violation in JSON.
    pub fn fields<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Program(program) => serializer.collect_map([("program", program)]),
            other => serializer.collect_map((*other == Self::Foreign).then_some(("foreign", true))),
        }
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
