use std::fmt;

use serde::de::{Expected, Unexpected};

/// A file that cannot be used: where, why, and what to do about it.
#[derive(Debug, thiserror::Error)]
pub struct Error {
    pub file: String,
    pub line: Option<usize>,
    /// The cause, then the remedy.
    pub message: String,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

/// An [`Error`] that does not know its file yet.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Fault {
    pub line: Option<usize>,
    pub message: String,
}

impl Fault {
    pub fn new(line: Option<usize>, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }

    pub fn or_at(self, line: Option<usize>) -> Self {
        Self { line: self.line.or(line), ..self }
    }

    pub fn in_file(self, file: &str) -> Error {
        Error { file: file.to_owned(), line: self.line, message: self.message }
    }
}

impl serde::de::Error for Fault {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(None, message.to_string())
    }

    fn invalid_type(found: Unexpected, wanted: &dyn Expected) -> Self {
        Self::custom(match &*wanted.to_string() {
            "u64" => format!("found {found}; write a whole number, without quotes"),
            "a boolean" => format!("found {found}; write true or false"),
            wanted => format!("found {found}; write {wanted}"),
        })
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self::new(None, format!("unknown key `{key}`; {}", choose_from(key, known)))
    }

    fn unknown_variant(value: &str, known: &'static [&'static str]) -> Self {
        Self::new(None, format!("unknown value `{value}`; {}", choose_from(value, known)))
    }
}

pub(crate) fn choose_from(word: &str, known: &[&str]) -> String {
    let word = word.to_lowercase();
    match known.iter().find(|candidate| strsim::damerau_levenshtein(&word, candidate) <= 2) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("use one of: {}", known.join(", ")),
    }
}
