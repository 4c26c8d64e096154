//! Which shell lines plainly only read. In doubt, one does not.

use std::panic::catch_unwind;

use brush_parser::ast::{self, CommandPrefixOrSuffixItem as Item};
use brush_parser::word::{self, WordPiece, WordPieceWithSource};
use brush_parser::{Parser, ParserOptions};

const MAX_LINE: usize = 4096;
/// No argument makes these write or run anything.
const HARMLESS: &str = "basename cat cd cmp cut df diff dirname du echo false grep head id ls nl pwd readlink realpath \
                        stat tail tr true uname wc which whoami";
const HARMLESS_REDIRECTIONS: [&str; 3] = ["2>/dev/null", ">/dev/null", "2>&1"];
const FIND_ACTIONS: [&str; 5] = ["-exec", "-ok", "-delete", "-fprint", "-fls"];
const GIT_READERS: &str = "blame check-attr check-ignore diff diff-files diff-index diff-tree for-each-ref log ls-files \
                           ls-tree merge-base rev-list rev-parse show show-ref status";
const GIT_CONFIG_OPTIONS: &str =
    "-z --bool --global --includes --local --null --path --show-origin --worktree";
const GIT_LISTINGS: &str = "-a -r -v -vv --all --list --remotes --show-current --verbose";

pub fn only_reads(line: &str) -> bool {
    let parse = || Parser::new(format!("{line}\n\n").as_bytes(), &ParserOptions::default()).parse_program();
    let Some(Ok(Ok(program))) = (line.len() <= MAX_LINE).then(|| catch_unwind(parse)) else { return false };
    let pipelines = program.complete_commands.iter().flat_map(|list| &list.0).flat_map(|item| item.0.iter());
    let commands: Option<Vec<_>> = pipelines.flat_map(|(_, pipeline)| &pipeline.seq).map(words_of).collect();
    let has = |name: &str| commands.iter().flatten().any(|(words, _)| words[0] == name);
    // In another folder, git could find a bare repository among the project's files, and obey its config.
    !(has("cd") && has("git"))
        && commands
            .is_some_and(|all| !all.is_empty() && all.iter().all(|(words, has_glob)| reads(words, *has_glob)))
}

/// Those of a simple command that is spelt out, and whether one is a glob.
fn words_of(command: &ast::Command) -> Option<(Vec<String>, bool)> {
    let ast::Command::Simple(ast::SimpleCommand { prefix: None, word_or_name: Some(name), suffix }) = command
    else {
        return None;
    };
    let (mut spelt, mut has_glob) = (vec![&name.value], false);
    for item in suffix.iter().flat_map(|suffix| &suffix.0) {
        match item {
            Item::Word(word) | Item::AssignmentWord(_, word) => spelt.push(&word.value),
            Item::IoRedirect(to) if HARMLESS_REDIRECTIONS.contains(&&*to.to_string().replace(' ', "")) => {}
            _ => return None,
        }
    }
    for word in &spelt {
        for piece in catch_unwind(|| word::parse(word, &ParserOptions::default())).ok()?.ok()? {
            match piece.piece {
                WordPiece::Text(text) if !text.contains(['(', '{', '$']) => {
                    has_glob |= text.contains(['*', '?', '['])
                }
                WordPiece::SingleQuotedText(_)
                | WordPiece::EscapeSequence(_)
                | WordPiece::TildeExpansion(_) => {}
                WordPiece::DoubleQuotedSequence(inner) if is_literal(&inner) => {}
                _ => return None,
            }
        }
    }
    let unquoted = |word: &String| <[_; 1]>::try_from(shlex::split(word)?).ok().map(|[word]| word);
    Some((spelt.into_iter().map(unquoted).collect::<Option<_>>()?, has_glob))
}

/// The parser takes an expansion that it does not know for text, so a `$` can only come last, as in a pattern.
fn is_literal(quoted: &[WordPieceWithSource]) -> bool {
    let texts = quoted.iter().map(|it| match &it.piece {
        WordPiece::Text(text) => Some(text.as_str()),
        WordPiece::EscapeSequence(_) => Some("\\"),
        _ => None,
    });
    let text: Option<String> = texts.collect();
    text.is_some_and(|text| !text.strip_suffix('$').unwrap_or(&text).contains(['$', '`']))
}

/// The same for one program and its arguments.
pub fn reads(words: &[String], has_glob: bool) -> bool {
    let is_in = |list: &str, word: &str| list.split(' ').any(|it| it == word);
    let lacks =
        |starts: &[&str]| !words.iter().any(|word| starts.iter().any(|start| word.starts_with(start)));
    let is_short = |word: &&String| word.starts_with('-') && !word.starts_with("--");
    let lacks_letter = |letter: char| !words.iter().filter(is_short).any(|word| word.contains(letter));
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [name, ..] if is_in(HARMLESS, name) => true,
        // A file's name could be an option.
        _ if has_glob => false,
        ["find", ..] => lacks(&FIND_ACTIONS),
        ["rg", ..] => lacks(&["--pre", "--hostname-bin", "--search-zip"]) && lacks_letter('z'),
        ["sort", ..] => lacks(&["--o", "--co"]) && lacks_letter('o'),
        ["uniq", options @ ..] => options.iter().all(|it| is_in("-c -d -u", it)),
        ["sed", "-n", script, files @ ..] => {
            let is_range = |it: &str| {
                it.strip_suffix('p').is_some_and(|it| it.chars().all(|it| "0123456789,$".contains(it)))
            };
            script.split(';').all(is_range) && !files.iter().any(|file| file.starts_with('-'))
        }
        ["git", "--no-pager", rest @ ..] | ["git", rest @ ..] => match rest {
            ["remote", "get-url", ..] | ["worktree" | "stash", "list"] => true,
            ["symbolic-ref", rest @ ..] => {
                matches!(rest, [options @ .., "HEAD"] if options.iter().all(|it| is_in("-q --quiet --short", it)))
            }
            ["config", rest @ ..] => match rest.iter().position(|it| !is_in(GIT_CONFIG_OPTIONS, it)) {
                Some(at) if is_in("-l --get --get-all --get-regexp --list", rest[at]) => {
                    rest[at + 1..].iter().all(|it| !it.starts_with('-') || is_in(GIT_CONFIG_OPTIONS, it))
                }
                // A name alone asks for its value.
                Some(at) => at + 1 == rest.len() && rest[at].contains('.') && !rest[at].starts_with('-'),
                None => false,
            },
            ["branch" | "remote" | "tag", options @ ..] => options.iter().all(|it| is_in(GIT_LISTINGS, it)),
            [verb, ..] => {
                is_in(GIT_READERS, verb) && lacks(&["--ou", "--ext", "--textc", "--show-sig", "--help"])
            }
            [] => false,
        },
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_spelt_out_and_cannot_write_or_run_counts() {
        let reading = r#"ls -la src/*.rs ~/x
            git status --short && git --no-pager log -3 --format='%h $x' | head -n 2
            rg -n "a|b\($" --glob '*.rs' . 2>/dev/null || true
            cd src; nl -ba a.rs | sed -n '1,20p;30,$p' 2>&1
            git config user.name; git config --local -z --get-regexp ^remote; git remote get-url origin
            git check-ignore -v a; git symbolic-ref --short HEAD; git stash list
            find . -name '*.md' | sort -r | uniq -c; git branch --show-current"#;
        reading.lines().for_each(|line| assert!(only_reads(line), "{line}"));
        let others = r#"
            ls > out
            ls >& out
            ls; touch x
            ./ls
            PATH=. ls
            cat $(touch x)
            echo "`touch x`"
            echo ${a:=b}
            echo "${ touch x; }"
            echo "${(e):-\$(touch x)}"
            cat <(touch x)
            (ls)
            ls() { touch x; }; ls
            ls *(e:x:)
            find . -'delete'
            find . {-delete,-print}
            find *
            rg --pre=./x a
            sort -ro out in
            uniq in out
            sed -n '1w out' in
            sed -n 1p -i in
            git -c core.pager=x log
            git diff --output=x
            git config user.name other
            git config edit
            git config --get --no-get a.b c
            git symbolic-ref -d HEAD
            git branch new
            git tag -d v1
            cd vendored && git status"#;
        others.lines().for_each(|line| assert!(!only_reads(line), "{line}"));
    }
}
