//! What a git command line would push, which refs it would move or delete by name, and which worktree it would change.

use std::path::{Path, PathBuf};

use agent_shim_fs::git::Repo;
use agent_shim_fs::links::real;
use agent_shim_policy::Command;

use super::git_push::Push;
use crate::plan::Plan;

const WITH_VALUE: [&str; 7] =
    ["-m", "-o", "--push-option", "--repo", "--receive-pack", "--exec", "--recurse-submodules"];
const DRY: [&str; 4] = ["-h", "-n", "--dry-run", "--help"];
const BESIDE_DRY: [&str; 7] = ["-q", "-u", "-v", "--all", "--porcelain", "--tags", "--verbose"];
/// These write a worktree's HEAD or its index.
const OF_WORKTREE: &str = "add am apply bisect checkout cherry-pick commit merge mv pull read-tree rebase reset restore \
                           revert rm sparse-checkout stage stash switch update-index update-ref";

#[derive(Debug, Default, PartialEq)]
pub struct RefCommand {
    pub dir: PathBuf,
    /// Whether `dir` comes from `--git-dir`, which overrules the variable.
    pub names_git_dir: bool,
    pub push: Option<Push>,
    /// Full names, which need not exist. One entry of the stash is `refs/stash@{N}`.
    pub moved: Vec<String>,
    pub changes_worktree: bool,
    /// The worktree that it removes or moves, as typed.
    pub removed: Option<String>,
}

impl RefCommand {
    /// `None` for any other command.
    pub fn of(command: &Command, cwd: impl FnOnce() -> Option<PathBuf>) -> Option<Self> {
        let dashed = command.names.first()?.strip_prefix("git-");
        (dashed.is_some() || command.names.iter().any(|name| name == "git")).then_some(())?;
        let parsed = Self::parse(dashed.into_iter().chain(command.args.iter().map(String::as_str)))?;
        Some(Self { dir: cwd()?.join(parsed.dir), ..parsed })
    }

    fn parse<'a>(args: impl Iterator<Item = &'a str>) -> Option<Self> {
        let (mut parsed, all) = (Self::default(), Vec::from_iter(args));
        let mut args = all.iter().copied();
        let subcommand = super::git::subcommand(&mut args, &mut parsed.dir)?;
        let leading = &all[..all.len() - args.len()];
        parsed.names_git_dir = leading.iter().any(|it| it.starts_with("--git-dir"));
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
            "stash" if matches!(first, ["drop" | "pop" | "branch"]) => {
                let entry = operands.get(if first == ["branch"] { 2 } else { 1 }).unwrap_or(&"0");
                let number =
                    entry.trim_start_matches("refs/").trim_start_matches("stash@{").trim_end_matches('}');
                vec![number.parse().map_or("refs/stash".into(), |it: usize| format!("refs/stash@{{{it}}}"))]
            }
            "push" | "fetch" if first == ["."] => {
                let targets = operands.iter().filter_map(|refspec| Some(refspec.split_once(':')?.1));
                targets.flat_map(|name| [name.into(), format!("refs/heads/{name}")]).collect()
            }
            _ => Vec::new(),
        };
        // A letter may belong to an option's value, and a later option may take this one back.
        let is_dry = options.iter().any(|it| DRY.contains(it))
            && options.iter().all(|it| DRY.contains(it) || BESIDE_DRY.contains(it));
        if ["push", "send-pack", "http-push"].contains(&subcommand) && !is_dry {
            let refspecs =
                operands.iter().skip(1).filter(|word| **word != "tag" || operands.last() == Some(word));
            let wide =
                [("all branches", "refs/heads/*"), ("tags", "refs/tags/*"), ("mirror stdin", "refs/*")];
            let wide = wide.into_iter().filter(|(long, _)| has("", long)).map(|(_, refspec)| refspec);
            let settings = leading.windows(2).filter(|pair| pair[0] == "-c").map(|pair| pair[1].into());
            parsed.push = Some(Push {
                remote: first.first().map(|it| it.to_string()),
                refspecs: refspecs.copied().chain(wide).map(Into::into).collect(),
                settings: settings.collect(),
            });
        }
        let only_reads = options.contains(&"--help")
            || subcommand == "stash" && matches!(first, ["list" | "show"])
            || subcommand == "apply" && !has("3", "cached index 3way");
        parsed.changes_worktree = !only_reads && OF_WORKTREE.split(' ').any(|it| it == subcommand)
            || subcommand == "symbolic-ref" && operands.len() > 1;
        if let ("worktree", ["remove" | "move", worktree, ..]) = (subcommand, &operands[..]) {
            parsed.removed = Some(worktree.to_string());
        }
        (parsed.names_refs() || parsed.changes_worktree || parsed.removed.is_some()).then_some(parsed)
    }

    pub fn names_refs(&self) -> bool {
        self.push.is_some() || !self.moved.is_empty()
    }

    /// The checkout of another worktree that it would change, and that the session cannot write.
    pub fn foreign_checkout(&self, plan: &Plan) -> Option<PathBuf> {
        let common = plan.repo.common_dir.as_ref()?;
        let dir = real(&match &self.removed {
            // Git takes the end of a path, if only one worktree has that.
            Some(name) => {
                match &plan.linked_worktrees().filter(|it| it.ends_with(name)).collect::<Vec<_>>()[..] {
                    [only] => only.clone(),
                    _ => self.dir.join(name),
                }
            }
            None => self.changes_worktree.then(|| self.dir.clone())?,
        });
        let git_dir = match dir.starts_with(common) {
            true => dir.ancestors().find(|it| it.join("HEAD").exists() && !it.ends_with("logs"))?.to_owned(),
            false => Repo::discover(&dir, &plan.dirs.home).git_dir?,
        };
        plan.foreign_checkout(&git_dir)
    }

    pub fn repository(&self, home: &Path) -> Repo {
        Repo::discover(&real(&self.dir), home)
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
            ("push --al origin", Some("refs/heads/*")),
            ("push -n origin x", None),
            ("commit -m push", None),
        ] {
            assert_eq!(parse(line).push.map(|it| it.sources().join(" ")).as_deref(), sources, "{line}");
        }
        for (line, moved) in [
            ("update-ref -m why refs/heads/main HEAD", "refs/heads/main"),
            ("branch -qD a b", "refs/heads/a refs/heads/b"),
            ("branch --force a b", "refs/heads/a"),
            ("branch --format=x -a", ""),
            ("switch -c a", ""),
            ("fetch . HEAD:main", "main refs/heads/main"),
            ("stash clear", "refs/stash"),
            ("stash pop -q", "refs/stash@{0}"),
            ("stash branch new stash@{2}", "refs/stash@{2}"),
        ] {
            assert_eq!(parse(line).moved.join(" "), moved, "{line}");
        }
    }
}
