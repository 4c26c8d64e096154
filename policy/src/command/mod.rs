//! The decision on a command, shared by the hook, the PATH wrappers and the exec check.

mod sieve;

use std::cell::OnceCell;
use std::path::Path;

use gix_glob::wildmatch::Mode;
use serde::{Deserialize, Serialize};
use sieve::Sieve;

use crate::pattern::{BadPattern, WILDCARDS, checked};
use crate::rule::restricting;
use crate::{Origin, Rule};

/// Git's options before the subcommand that take the next word. Any other option may or may not.
const GIT_OPTIONS_WITH_VALUE: [&str; 7] =
    ["-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source"];

const QUOTES: [char; 2] = ['"', '\''];

/// One program about to run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Command {
    /// Every name that the program goes by: as called, and with links resolved.
    pub names: Vec<String>,
    pub args: Vec<String>,
}

/// A `denied_commands` entry: one command, or several joined by `|`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CommandPattern {
    stages: Vec<Stage>,
    sieve: Sieve,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Stage {
    program: String,
    program_is_glob: bool,
    words: Vec<String>,
    /// The words as one glob, which any others may follow: `git push` means `git push origin` too.
    line: String,
}

impl CommandPattern {
    pub(crate) fn parse(text: &str, home: &Path) -> Result<Self, BadPattern> {
        let stages: Vec<_> =
            checked(text)?.split('|').map(|stage| Stage::parse(stage, home)).collect::<Result<_, _>>()?;
        Ok(Self { sieve: stages.first().map_or(Sieve::OPEN, Sieve::of_stage), stages })
    }

    /// The entry that spells out a recorded line and no other, if there is one.
    pub fn of_line(line: &str) -> Option<Self> {
        // The second stands for text that is not known.
        let is_literal = !line.contains(WILDCARDS) && !line.contains(char::REPLACEMENT_CHARACTER);
        let pattern = Self::parse(line, Path::new("/")).ok().filter(|_| is_literal)?;
        let is_same = |(stage, text): (&Stage, &str)| {
            shlex::split(text)
                .is_some_and(|typed| typed.split_first() == Some((&stage.program, &stage.words)))
        };
        pattern.stages.iter().zip(line.split('|')).all(is_same).then_some(pattern)
    }

    /// Only the hook sees a whole pipeline.
    pub fn is_pipeline(&self) -> bool {
        self.stages.len() > 1
    }

    /// The program that this entry names, if it names exactly one.
    pub fn program(&self) -> Option<&str> {
        match self.stages.as_slice() {
            [only] if !only.program_is_glob => Some(&only.program),
            _ => None,
        }
    }
}

impl Rule<CommandPattern> {
    /// A denial is read generously and an exception strictly. Each command comes in all its forms.
    fn matches(&self, pipeline: &[Vec<Subject>]) -> bool {
        let matches = if self.exception { Stage::spells_out } else { Stage::covers };
        if self.exception && pipeline.len() != self.pattern.stages.len() {
            return false;
        }
        let mut rest = pipeline.iter();
        self.pattern
            .stages
            .iter()
            .all(|stage| rest.any(|forms| forms.iter().any(|form| matches(stage, form))))
    }
}

impl Stage {
    fn parse(text: &str, home: &Path) -> Result<Self, BadPattern> {
        // The shell has expanded these by the time that a program starts.
        let expand = |word: &str| match word.split_at(word.find('/').unwrap_or(word.len())) {
            ("~" | "$HOME" | "${HOME}", rest) => format!("{}{rest}", home.display()),
            _ => word.to_owned(),
        };
        let mut words = words(text).map(expand);
        // A whole entry may stand in quotes.
        if self::words(text).next().is_some_and(|first| first.contains(char::is_whitespace)) {
            return Self::parse(&Vec::from_iter(loose_words(text)).join(" "), home);
        }
        let program = words.next().ok_or(BadPattern::Invalid("names no program; start it with one"))?;
        if program.split('/').next().is_some_and(|start| start.contains('=')) {
            return Err(BadPattern::Invalid(
                "starts with a variable, which no rule sees; start it with the program",
            ));
        }
        let program = program.rsplit('/').next().unwrap_or(&program).to_owned();
        let words: Vec<_> = words.collect();
        if text.contains("&&") && !text.contains(['"', '\'', '*']) {
            return Err(BadPattern::Invalid("is two commands; write one an entry"));
        }
        let loose = Vec::from_iter(loose_words(text).skip(1).map(expand));
        let line = open_ended(&loose).0.iter().flat_map(|word| [word, " "]).chain(["*"]).collect();
        Ok(Self { program_is_glob: program.contains(WILDCARDS), program, words, line })
    }

    fn names(&self, subject: &Subject) -> bool {
        subject
            .names
            .iter()
            .any(|name| *name == self.program || (self.program_is_glob && wild(&self.program, name)))
    }

    fn covers(&self, subject: &Subject) -> bool {
        let whole =
            |name| wild(&format!("{} {}", self.program, self.line), &format!("{name} {}", subject.text()));
        (self.names(subject) && (self.covers_words(subject) || self.covers_text(subject)))
            || (self.program_is_glob && subject.names.iter().any(whole))
    }

    /// Word by word, with options standing anywhere.
    fn covers_words(&self, subject: &Subject) -> bool {
        let (args, mut places) = (&subject.args, None::<Vec<usize>>);
        let words = Vec::from_iter(self.words.iter().flat_map(|word| loose_words(word)));
        for &word in open_ended(&words).0.iter().filter(|word| !word.starts_with('-')) {
            let here = places.as_deref().unwrap_or(subject.starts());
            let Some(&first) = here.first() else { return false };
            places = Some(match word {
                "*" => (first + 1..=args.len()).collect(),
                _ => {
                    let matched = here.iter().filter(|&&at| args.get(at).is_some_and(|arg| wild(word, arg)));
                    past_options(args, matched.map(|at| at + 1), |_| None)
                }
            });
        }
        places.is_none_or(|places| !places.is_empty())
            && words.iter().filter(|word| word.starts_with('-')).all(|option| subject.has_option(option))
    }

    /// As one line, so that a wildcard can span words and a rule can quote part of an argument.
    fn covers_text(&self, subject: &Subject) -> bool {
        // A glob that starts with `*` has tried every later start already.
        let tries = if self.line.starts_with('*') { 1 } else { usize::MAX };
        subject.offsets().iter().take(tries).any(|&offset| wild(&self.line, &subject.text()[offset..]))
    }

    /// Every word as written, and more only after a last, lone `*`.
    fn spells_out(&self, subject: &Subject) -> bool {
        let ((words, more), args) = (open_ended(&self.words), &subject.args);
        self.names(subject)
            && (args.len() == words.len() || (more && args.len() > words.len()))
            && words.iter().zip(args).all(|(word, arg)| wild(word, arg))
    }
}

/// The words of an entry. Quotes round several make them one.
pub(crate) fn words(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start();
        let (first, whole) = (text.chars().next()?, text);
        let ends_word = |at: &usize| whole[at + 1..].chars().next().is_none_or(char::is_whitespace);
        let closing = whole.match_indices(first).skip(1).map(|(at, _)| at);
        if let Some(end) = closing.take_while(|_| QUOTES.contains(&first)).find(ends_word) {
            text = &whole[end + 1..];
            return Some(&whole[1..end]);
        }
        let (word, rest) = whole.split_once(char::is_whitespace).unwrap_or((whole, ""));
        text = rest;
        Some(word.trim_matches(QUOTES))
    })
}

/// A denial holds however its words are grouped.
fn loose_words(text: &str) -> impl Iterator<Item = &str> {
    text.split_whitespace().map(|word| word.trim_matches(QUOTES))
}

/// The words before a last, lone `*`, and whether there is one.
fn open_ended<W: AsRef<str>>(words: &[W]) -> (&[W], bool) {
    words
        .split_last()
        .filter(|(last, _)| last.as_ref() == "*")
        .map_or((words, false), |(_, words)| (words, true))
}

/// Whether a glob matches. `*` spans slashes too.
pub fn wild(glob: &str, text: &str) -> bool {
    gix_glob::wildmatch(glob.into(), text.into(), Mode::empty())
}

/// Where the next operand could stand, in order: at one of `from`, or past options and their values.
fn past_options(
    args: &[&str],
    from: impl Iterator<Item = usize>,
    takes_value: impl Fn(&str) -> Option<bool>,
) -> Vec<usize> {
    let mut pending: std::collections::BTreeSet<_> = from.collect();
    let mut places = Vec::new();
    while let Some(at) = pending.pop_first().filter(|&at| at <= args.len()) {
        places.push(at);
        if let Some(option) = args.get(at).filter(|word| word.starts_with(['-', '+'])) {
            let takes = if option.starts_with('+') || option.contains('=') {
                Some(false)
            } else {
                takes_value(option)
            };
            pending.extend((takes != Some(true)).then_some(at + 1));
            pending.extend((takes != Some(false)).then_some(at + 2));
        }
    }
    places
}

/// A command prepared for matching. Little is built until some entry names its program.
#[derive(Default)]
struct Subject<'a> {
    names: Vec<&'a str>,
    args: Vec<&'a str>,
    starts: OnceCell<Vec<usize>>,
    text: OnceCell<String>,
    offsets: OnceCell<Vec<usize>>,
}

impl<'a> Subject<'a> {
    /// Git's own `git-push` program is also `git push`.
    fn forms(command: &'a Command) -> Vec<Self> {
        let (names, args) =
            (command.names.iter().map(String::as_str), command.args.iter().map(String::as_str));
        let undashed = names.clone().find_map(|name| name.strip_prefix("git-")).map(|subcommand| Self {
            names: vec!["git"],
            args: [subcommand].into_iter().chain(args.clone()).collect(),
            ..Self::default()
        });
        undashed
            .into_iter()
            .chain([Self { names: names.collect(), args: args.collect(), ..Self::default() }])
            .collect()
    }

    /// The arguments at which the subcommand could stand.
    fn starts(&self) -> &[usize] {
        let is_git = || self.names.contains(&"git");
        let takes_value = |option: &str| is_git().then(|| GIT_OPTIONS_WITH_VALUE.contains(&option));
        self.starts.get_or_init(|| past_options(&self.args, [0].into_iter(), takes_value))
    }

    /// The arguments, each followed by a space. An option quoted inside a message is text, not an option.
    fn text(&self) -> &str {
        self.text.get_or_init(|| self.args.iter().map(|word| word.replace(" -", "\t-") + " ").collect())
    }

    /// The starts within the text.
    fn offsets(&self) -> &[usize] {
        self.offsets.get_or_init(|| {
            let ends = self.args.iter().scan(0, |end, word| {
                *end += word.len() + 1;
                Some(*end)
            });
            let offsets: Vec<_> = [0].into_iter().chain(ends).collect();
            self.starts().iter().map(|&start| offsets[start]).collect()
        })
    }

    fn has_option(&self, option: &str) -> bool {
        let given = || self.args.iter().take_while(|word| **word != "--");
        let in_cluster =
            |letter| given().filter_map(|word| cluster(word)).any(|letters| letters.contains(letter));
        given().any(|word| wild(option, word) || word.split_once('=').is_some_and(|(name, _)| name == option))
            || cluster(option.trim_end_matches('*'))
                .is_some_and(|letters| letters.len() < 4 && letters.chars().all(in_cluster))
    }
}

/// The letters of short options written together, as in `-rf`.
fn cluster(word: &str) -> Option<&str> {
    word.strip_prefix('-')
        .filter(|rest| (1..=4).contains(&rest.len()) && rest.bytes().all(|b| b.is_ascii_alphabetic()))
}

pub(crate) fn denial<'r>(rules: &'r [Rule<CommandPattern>], pipeline: &[Command]) -> Option<&'r Origin> {
    let subjects: Vec<_> = pipeline.iter().map(Subject::forms).collect();
    let sieve = Sieve::of_subjects(subjects.iter().flatten());
    let deciding = |subjects: &[Vec<Subject>]| {
        let applies = |rule: &Rule<CommandPattern>| {
            rule.pattern.sieve.meets(sieve)
                && rule.pattern.is_pipeline() == (subjects.len() > 1)
                && rule.matches(subjects)
        };
        restricting(rules, applies)
    };
    let together = Some(&subjects[..]).filter(|all| all.len() > 1);
    subjects.chunks(1).chain(together).find_map(deciding).map(|rule| &rule.origin)
}
