//! Reading just enough of an agent's command line to find its subcommand and the flags that matter.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The flags that take values. Any other flag is read as a switch.
pub struct Grammar<'g> {
    pub one_value: &'g [&'g str],
    pub many_values: &'g [&'g str],
}

#[derive(Debug, PartialEq)]
pub struct Flag<'a> {
    pub name: String,
    pub values: Vec<&'a OsStr>,
    /// The arguments that it takes up.
    pub span: Range<usize>,
}

#[derive(Debug, Default)]
pub struct CommandLine<'a> {
    args: &'a [OsString],
    pub flags: Vec<Flag<'a>>,
    /// The positions of the arguments that belong to no flag.
    pub words: Vec<usize>,
    /// The position of `--`, or the number of arguments.
    pub end: usize,
}

impl<'a> CommandLine<'a> {
    pub fn read(args: &'a [OsString], grammar: &Grammar) -> Self {
        let mut line = Self { args, ..Self::default() };
        while let Some(arg) = args.get(line.end).filter(|arg| *arg != "--") {
            if is_flag(arg) {
                line.read_flags(arg.as_bytes(), grammar);
            } else {
                line.words.push(line.end);
                line.end += 1;
            }
        }
        line
    }

    /// One argument holds one long flag, or any number of short ones.
    fn read_flags(&mut self, arg: &'a [u8], grammar: &Grammar) {
        let start = self.end;
        self.end += 1;
        if arg.starts_with(b"--") {
            let mut parts = arg.splitn(2, |byte| *byte == b'=');
            let name = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
            self.add(name, parts.next(), start, grammar);
            return;
        }
        for (index, letter) in arg.iter().enumerate().skip(1) {
            let name = format!("-{}", char::from(*letter));
            if grammar.one_value.contains(&&*name) || grammar.many_values.contains(&&*name) {
                let rest = Some(&arg[index + 1..]).filter(|rest| !rest.is_empty());
                return self.add(
                    name,
                    rest.map(|rest| rest.strip_prefix(b"=").unwrap_or(rest)),
                    start,
                    grammar,
                );
            }
            self.add(name, None, start, grammar);
        }
    }

    fn add(&mut self, name: String, attached: Option<&'a [u8]>, start: usize, grammar: &Grammar) {
        let following = &self.args[self.end..];
        let taken = match attached {
            None if grammar.one_value.contains(&&*name) => following.len().min(1),
            None if grammar.many_values.contains(&&*name) => {
                following.iter().take_while(|arg| !is_flag(arg)).count()
            }
            _ => 0,
        };
        let values =
            attached.map(OsStr::from_bytes).into_iter().chain(following[..taken].iter().map(|arg| &**arg));
        self.end += taken;
        self.flags.push(Flag { name, values: values.collect(), span: start..self.end });
    }

    /// The `index`th argument that belongs to no flag, or "".
    pub fn word(&self, index: usize) -> &'a str {
        self.words.get(index).and_then(|at| self.args[*at].to_str()).unwrap_or_default()
    }

    pub fn named(&self, names: &[&str]) -> impl DoubleEndedIterator<Item = &Flag<'a>> {
        self.flags.iter().filter(move |flag| names.contains(&&*flag.name))
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.named(names).next().is_some()
    }

    pub fn values(&self, names: &[&str]) -> impl DoubleEndedIterator<Item = &'a OsStr> {
        self.named(names).flat_map(|flag| flag.values.iter().copied())
    }

    pub fn last(&self, names: &[&str]) -> Option<&'a OsStr> {
        self.values(names).next_back()
    }

    /// The paths that these flags name, each with its flag.
    pub fn paths(&self, names: &[&str], cwd: &Path) -> Vec<(String, PathBuf)> {
        let paths = |flag: &Flag| {
            flag.values.iter().map(|path| (flag.name.clone(), cwd.join(path))).collect::<Vec<_>>()
        };
        self.named(names).flat_map(paths).collect()
    }

    /// The arguments before `--`, with some flags replaced. Taking a flag out instead could hand
    /// the prompt after it to a list of values before it.
    pub fn replacing(&self, replacement: impl Fn(&Flag) -> Option<Vec<OsString>>) -> Vec<OsString> {
        let (mut args, mut copied) = (Vec::new(), 0);
        for flag in &self.flags {
            if let Some(new) = replacement(flag).filter(|_| flag.span.start >= copied) {
                args.extend_from_slice(&self.args[copied..flag.span.start]);
                args.extend(new);
                copied = flag.span.end;
            }
        }
        args.extend_from_slice(&self.args[copied..self.end]);
        args
    }

    /// `--` and what follows it.
    pub fn rest(&self) -> &'a [OsString] {
        &self.args[self.end..]
    }
}

fn is_flag(arg: &OsStr) -> bool {
    arg.len() > 1 && arg.as_bytes().starts_with(b"-")
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRAMMAR: Grammar = Grammar { one_value: &["-s", "--sandbox", "-m"], many_values: &["-i"] };

    fn args(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn every_spelling_of_a_value_is_found() {
        for spelling in ["-s ro", "-sro", "-s=ro", "--sandbox ro", "--sandbox=ro", "-xs ro"] {
            let args = args(&format!("{spelling} exec"));
            let line = CommandLine::read(&args, &GRAMMAR);
            assert_eq!(line.last(&["-s", "--sandbox"]), Some(OsStr::new("ro")), "{spelling}");
            assert_eq!(line.word(0), "exec", "{spelling}");
        }
    }

    #[test]
    fn values_and_what_follows_the_dashes_are_neither_words_nor_flags() {
        let args = args("-m login -i a login -x go -- -s ro");
        let line = CommandLine::read(&args, &GRAMMAR);
        assert_eq!((line.word(0), line.word(1), line.has(&["-s"])), ("go", "", false));
        assert_eq!(line.rest(), &args[7..]);
    }

    #[test]
    fn a_replaced_flag_keeps_its_place() {
        let given = args("-i a --sandbox=ro go -s");
        let line = CommandLine::read(&given, &GRAMMAR);
        let replaced = line.replacing(|flag| (flag.name == "--sandbox").then(|| args("-s rw")));
        assert_eq!(replaced, args("-i a -s rw go -s"));
    }
}
