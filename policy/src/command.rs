//! The decision on a command, shared by the hook, the PATH wrappers and the exec check.

use std::cell::OnceCell;

use gix_glob::wildmatch::Mode;
use serde::{Deserialize, Serialize};

use crate::pattern::{BadPattern, WILDCARDS, checked};
use crate::{Origin, Policy};

/// Git's options before the subcommand that take the next word. For other programs either may be so.
const GIT_OPTIONS_WITH_VALUE: [&str; 7] =
    ["-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source"];

/// One program about to run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Command {
    /// Every name that the program goes by: as called, and with links resolved.
    pub names: Vec<String>,
    pub args: Vec<String>,
}

/// A `denied_commands` entry: one command, or several joined by `|`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CommandPattern(Vec<Stage>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Stage {
    program: String,
    program_is_glob: bool,
    /// The arguments as one glob.
    args: String,
    /// The same split in two, since options may stand anywhere.
    options: Vec<String>,
    operands: String,
}

impl CommandPattern {
    pub(crate) fn parse(text: &str) -> Result<Self, BadPattern> {
        checked(text)?.split('|').map(Stage::parse).collect::<Result<_, _>>().map(Self)
    }

    /// Only the hook sees a whole pipeline.
    pub fn is_pipeline(&self) -> bool {
        self.0.len() > 1
    }

    /// The program that this entry names, if it names exactly one.
    pub fn program(&self) -> Option<&str> {
        match self.0.as_slice() {
            [only] if !only.program_is_glob => Some(&only.program),
            _ => None,
        }
    }

    fn matches(&self, pipeline: &[Subject]) -> bool {
        let mut rest = pipeline.iter();
        self.0.iter().all(|stage| rest.any(|subject| stage.matches(subject)))
    }
}

impl Stage {
    fn parse(text: &str) -> Result<Self, BadPattern> {
        let mut words = text.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
        let program = words.next().ok_or(BadPattern::Invalid("names no program; start it with one"))?;
        let program = program.rsplit('/').next().unwrap_or(program).to_owned();
        let args: Vec<_> = words.collect();
        let (options, operands): (Vec<_>, Vec<_>) = args.iter().partition(|word| word.starts_with('-'));
        Ok(Self {
            program_is_glob: program.contains(WILDCARDS),
            program,
            args: leading_words(&args),
            options: options.into_iter().map(str::to_owned).collect(),
            operands: leading_words(&operands),
        })
    }

    fn matches(&self, subject: &Subject) -> bool {
        subject.command.names.iter().any(|name| {
            if *name == self.program {
                return self.matches_args(subject);
            }
            self.program_is_glob
                && ((wild(&self.program, name) && self.matches_args(subject))
                    || wild(
                        &format!("{} {}", self.program, self.args),
                        &format!("{name} {}", subject.all().text),
                    ))
        })
    }

    fn matches_args(&self, subject: &Subject) -> bool {
        subject.all().matches(&self.args)
            || (!self.options.is_empty()
                && self.options.iter().all(|option| subject.has_option(option))
                && subject.operands().matches(&self.operands))
    }
}

/// A glob for these words followed by any others: `git push` means `git push origin` too.
fn leading_words(words: &[&str]) -> String {
    let words = words.strip_suffix(&["*"]).unwrap_or(words);
    words.iter().flat_map(|word| [word, " "]).chain(["*"]).collect()
}

fn wild(glob: &str, text: &str) -> bool {
    gix_glob::wildmatch(glob.into(), text.into(), Mode::empty())
}

/// A command prepared for matching. Nothing is built until some entry names its program.
struct Subject<'a> {
    command: &'a Command,
    all: OnceCell<Line>,
    operands: OnceCell<Line>,
}

/// Words, each followed by a space, and the offsets at which the subcommand could start.
struct Line {
    text: String,
    starts: Vec<usize>,
}

impl Line {
    fn matches(&self, glob: &str) -> bool {
        // A glob that starts with `*` has tried every later start already.
        let starts = if glob.starts_with('*') { &self.starts[..1] } else { &self.starts };
        starts.iter().any(|&start| wild(glob, &self.text[start..]))
    }
}

impl<'a> Subject<'a> {
    fn new(command: &'a Command) -> Self {
        Self { command, all: OnceCell::new(), operands: OnceCell::new() }
    }

    fn all(&self) -> &Line {
        self.all.get_or_init(|| self.line(|_| true))
    }

    fn operands(&self) -> &Line {
        self.operands.get_or_init(|| self.line(|word| !word.starts_with('-')))
    }

    fn line(&self, keep: impl Fn(&str) -> bool) -> Line {
        let is_git = self.command.names.iter().any(|name| name == "git");
        let mut line = Line { text: String::new(), starts: vec![0] };
        let (mut starts_here, mut starts_next) = (true, false);
        for word in &self.command.args {
            let is_option = starts_here && word.starts_with(['-', '+']);
            let takes_value = is_option && is_git && GIT_OPTIONS_WITH_VALUE.contains(&word.as_str());
            let may_take_value = is_option && !is_git && word.starts_with('-') && !word.contains('=');
            (starts_here, starts_next) =
                (starts_next || (is_option && !takes_value), takes_value || may_take_value);
            if keep(word) {
                // An option quoted inside a message is text, not an option.
                line.text.push_str(&word.replace(" -", "\t-"));
                line.text.push(' ');
            }
            if starts_here {
                line.starts.push(line.text.len());
            }
        }
        line
    }

    fn has_option(&self, option: &str) -> bool {
        let given = || self.command.args.iter().take_while(|word| *word != "--");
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

impl Command {
    /// Git's own `git-push` program is `git push`.
    fn undashed(&self) -> Option<Self> {
        let subcommand = self.names.iter().find_map(|name| name.strip_prefix("git-"))?;
        let args = [subcommand.to_owned()].into_iter().chain(self.args.iter().cloned()).collect();
        Some(Self { names: self.names.iter().cloned().chain(["git".to_owned()]).collect(), args })
    }
}

impl Policy {
    /// The entry that denies a pipeline or any command in it. A lone command is a pipeline of one.
    pub fn denied_command(&self, pipeline: &[Command]) -> Option<&Origin> {
        let undashed: Vec<_> = pipeline.iter().map(Command::undashed).collect();
        let subjects: Vec<_> = pipeline
            .iter()
            .zip(&undashed)
            .map(|(plain, git)| Subject::new(git.as_ref().unwrap_or(plain)))
            .collect();
        let rules = &self.denied_commands;
        let alone = |subject| rules.deciding(|pattern| pattern.matches(std::slice::from_ref(subject)));
        let together = || rules.deciding(|pattern| pattern.is_pipeline() && pattern.matches(&subjects));
        subjects.iter().find_map(alone).or_else(together).map(|rule| &rule.origin)
    }

    /// The entry that keeps a variable from the agent.
    pub fn removed_variable(&self, name: &str) -> Option<&Origin> {
        self.removed_variables.deciding(|glob| wild(glob, name)).map(|rule| &rule.origin)
    }
}
