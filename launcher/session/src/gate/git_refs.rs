//! What a git command line would push, and which refs it would move or delete by name.

use std::path::{Path, PathBuf};

use agent_shim_policy::Command;

const WITH_VALUE: [&str; 7] =
    ["-m", "-o", "--push-option", "--repo", "--receive-pack", "--exec", "--recurse-submodules"];

#[derive(Debug, Default, PartialEq)]
pub struct RefCommand {
    pub dir: PathBuf,
    /// For a push, the left sides of its refspecs. With none, the configuration decides.
    pub pushed: Option<Vec<String>>,
    /// Full names, which need not exist.
    pub moved: Vec<String>,
}

impl RefCommand {
    /// `None` for any other command.
    pub fn of(command: &Command, cwd: impl FnOnce() -> Option<PathBuf>) -> Option<Self> {
        let dashed = command.names.first()?.strip_prefix("git-");
        (dashed.is_some() || command.names.iter().any(|name| name == "git")).then_some(())?;
        let parsed = Self::parse(dashed.into_iter().chain(command.args.iter().map(String::as_str)))?;
        Some(Self { dir: cwd()?.join(parsed.dir), ..parsed })
    }

    fn parse<'a>(mut args: impl Iterator<Item = &'a str>) -> Option<Self> {
        let mut parsed = Self::default();
        let subcommand = super::git::subcommand(&mut args, &mut parsed.dir)?;
        let (mut options, mut operands) = (Vec::new(), Vec::new());
        while let Some(arg) = args.next() {
            if WITH_VALUE.contains(&arg) && subcommand != "branch" {
                args.next();
            }
            if arg.starts_with('-') { &mut options } else { &mut operands }.push(arg);
        }
        // Git takes short options in a cluster, and any start of a long one.
        let has = |letters: &str, long: &str| {
            options.iter().any(|option| match option.strip_prefix("--") {
                Some(start) => !start.is_empty() && long.split(' ').any(|it| it.starts_with(start)),
                None => option.contains(|letter| letters.contains(letter)),
            })
        };
        let under = |dir: &str, names: &[&str]| names.iter().map(|name| format!("{dir}{name}")).collect();
        let first = &operands[..operands.len().min(1)];
        parsed.moved = match subcommand {
            "update-ref" => under("", first),
            "branch" if has("r", "remotes") => Vec::new(),
            "branch" if has("dDmM", "delete move") => under("refs/heads/", &operands),
            "branch" if has("C", "") => under("refs/heads/", &operands[operands.len().saturating_sub(1)..]),
            "branch" if has("f", "force") => under("refs/heads/", first),
            "checkout" | "switch" if has("BC", "") || options.contains(&"--force-create") => {
                under("refs/heads/", first)
            }
            "tag" if has("d", "delete") => under("refs/tags/", &operands),
            "tag" if has("f", "force") => under("refs/tags/", first),
            "stash" if first == ["clear"] => vec!["refs/stash".into()],
            "push" | "fetch" if first == ["."] => {
                let targets = operands.iter().filter_map(|refspec| Some(refspec.split_once(':')?.1));
                targets.flat_map(|name| [name.into(), format!("refs/heads/{name}")]).collect()
            }
            _ => Vec::new(),
        };
        if ["push", "send-pack", "http-push"].contains(&subcommand) && !has("hn", "help dry-run") {
            let refspecs =
                operands.iter().skip(1).filter(|word| **word != "tag" || operands.last() == Some(word));
            let sources =
                refspecs.map(|refspec| refspec.trim_start_matches('+').split(':').next().unwrap_or_default());
            let is_wide = has("", "all branches tags mirror stdin") || operands.contains(&":");
            let sources = sources.filter(|source| !source.is_empty()).chain(is_wide.then_some("refs/*"));
            parsed.pushed = Some(sources.map(Into::into).collect());
        }
        (parsed.pushed.is_some() || !parsed.moved.is_empty()).then_some(parsed)
    }

    pub fn repository(&self, home: &Path) -> agent_shim_fs::git::Repo {
        agent_shim_fs::git::Repo::discover(&agent_shim_fs::links::real(&self.dir), home)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_and_moved_refs_are_read_from_the_line() {
        let parse = |line: &str| RefCommand::parse(line.split(' ')).unwrap_or_default();
        for (line, sources) in [
            ("push", Some("")),
            ("-c a=b push -u -o ci.skip origin +HEAD~:x tag v1", Some("HEAD~ v1")),
            ("push --al origin", Some("refs/*")),
            ("push -n origin x", None),
            ("commit -m push", None),
        ] {
            assert_eq!(parse(line).pushed.map(|all| all.join(" ")).as_deref(), sources, "{line}");
        }
        for (line, moved) in [
            ("update-ref -m why refs/heads/main HEAD", "refs/heads/main"),
            ("branch -qD a b", "refs/heads/a refs/heads/b"),
            ("branch --force a b", "refs/heads/a"),
            ("branch --format=x -a", ""),
            ("switch -c a", ""),
            ("fetch . HEAD:main", "main refs/heads/main"),
            ("stash clear", "refs/stash"),
        ] {
            assert_eq!(parse(line).moved.join(" "), moved, "{line}");
        }
    }
}
