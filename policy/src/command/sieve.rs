use serde::{Deserialize, Serialize};

use super::{Stage, Subject};
use crate::pattern::WILDCARDS;

/// Two bit sets that rule out most entries without a look at their text, since every exec meets every entry.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Sieve {
    programs: u64,
    /// The first bytes of words that could be the subcommand.
    initials: u64,
}

impl Sieve {
    pub const OPEN: Self = Self { programs: u64::MAX, initials: u64::MAX };

    fn bit(bytes: &[u8]) -> u64 {
        1 << (bytes.iter().fold(0u8, |sum, byte| sum.wrapping_mul(31).wrapping_add(*byte)) % 64)
    }

    pub fn of_stage(stage: &Stage) -> Self {
        let plain = stage
            .words
            .first()
            .and_then(|word| super::loose_words(word).next().filter(|start| word.starts_with(start)))
            .filter(|word| !word.is_empty() && !word.starts_with(WILDCARDS) && !word.starts_with('-'));
        let initials = plain.map_or(u64::MAX, |word| Self::bit(&word.as_bytes()[..1]));
        if stage.program_is_glob {
            Self::OPEN
        } else {
            Self { programs: Self::bit(stage.program.as_bytes()), initials }
        }
    }

    /// Never empty, so that it meets an entry that takes any word.
    pub fn of_subjects<'a>(subjects: impl Iterator<Item = &'a Subject<'a>>) -> Self {
        subjects.fold(Self { programs: 1, initials: 1 }, |mut sieve, subject| {
            subject.names.iter().for_each(|name| sieve.programs |= Self::bit(name.as_bytes()));
            let initials =
                subject.starts().iter().filter_map(|&at| subject.args.get(at)?.as_bytes().get(..1));
            initials.for_each(|initial| sieve.initials |= Self::bit(initial));
            sieve
        })
    }

    pub fn meets(self, other: Self) -> bool {
        self.programs & other.programs != 0 && self.initials & other.initials != 0
    }
}
