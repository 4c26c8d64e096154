//! Which git commands change a repository otherwise than by committing.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use agent_shim_fs::git::Repo;
use agent_shim_fs::links::real;
use agent_shim_policy::{Command, Origin};

use crate::plan::Plan;
use crate::secrets::excludes;

const OPTIONS_WITH_VALUE: [&str; 6] = ["-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env"];
const ALWAYS: &str = "am bisect checkout cherry-pick fetch filter-branch gc merge pack-refs prune pull rebase repack \
                      replace reset restore revert switch update-ref";
/// Options with which `branch` and `tag` list, whatever follows.
const LISTING: &str =
    "-l --list --contains --no-contains --merged --no-merged --points-at --verify --sort --format";

/// The git folder of the repository in which this command would make such a change.
pub fn changed_repository(command: &Command, cwd: &Path, home: &Path) -> Option<PathBuf> {
    command.names.iter().find(|name| *name == "git")?;
    let dashed = command.names[0].strip_prefix("git-").map(String::from);
    let args: Vec<_> = dashed.into_iter().chain(command.args.iter().cloned()).collect();
    Repo::discover(&real(&changed_dir(&args, cwd)?), home).common_dir
}

/// The rule that refuses such a command in this git folder, and what its caller is told.
pub fn refusal<'p>(plan: &'p Plan, command: &Command, dir: &Path) -> Option<(&'p Origin, String)> {
    let ((origin, remedy), line) = (plan.git_rule(dir)?, super::line_of(std::slice::from_ref(command)));
    Some((origin, format!("`{line}` changes .git, where {origin} allows only commits. {remedy}")))
}

/// Whether git with these arguments runs other commands as a part of a commit: its hooks, and its housekeeping.
pub fn is_part_of_commit(args: &[String]) -> bool {
    let mut args = args.iter().map(String::as_str);
    subcommand(&mut args, &mut PathBuf::new()).is_some_and(|it| ["commit", "maintenance"].contains(&it))
}

/// An option without which this command would fail inside the walls, and where it goes.
pub fn missing_option(
    args: &[String],
    has_global_lfs: impl FnOnce() -> bool,
) -> Option<(usize, &'static str)> {
    let mut rest = args.iter().map(String::as_str);
    let subcommand = subcommand(&mut rest, &mut PathBuf::new())?;
    let (at, rest) = (args.len() - rest.len(), Vec::from_iter(rest));
    let has =
        |options: &str| rest.iter().any(|arg| options.split(' ').any(|it| arg.split('=').next() == Some(it)));
    match subcommand {
        // Seals make `.git` a mount of its own, which no link can cross.
        "clone" if has("--local -l") && !has("--no-hardlinks") => Some((at, "--no-hardlinks")),
        // It would put its filter in the operator's global config.
        "lfs" if rest.first() == Some(&"install") && !has("--local -l --worktree -w --system --file") => {
            (!has_global_lfs()).then_some((at + 1, "--local"))
        }
        _ => None,
    }
}

/// For `git clean`, the options that have it pass over what the session may not remove, and where they go.
pub fn sparing_options(
    args: &[String],
    mut dir: PathBuf,
    home: &Path,
    guarded: impl FnOnce() -> anyhow::Result<Vec<OsString>>,
) -> anyhow::Result<(usize, BTreeSet<OsString>)> {
    let mut rest = args.iter().map(String::as_str);
    if subcommand(&mut rest, &mut dir) != Some("clean") {
        return Ok(Default::default());
    }
    let (at, root) = (args.len() - rest.len(), Repo::discover(&real(&dir), home).worktree);
    // With `-X` it removes just what is excluded, and an excluded folder whole.
    let only_ignored = rest.any(|arg| arg.starts_with('-') && !arg.starts_with("--") && arg.contains('X'));
    let (start, depth) = if only_ignored { ("!/", usize::MAX) } else { ("/", 1) };
    let guarded = guarded()?;
    let names = guarded.iter().filter_map(|path| Path::new(path).strip_prefix(&root).ok());
    let names = names.filter(|name| !name.starts_with(".git")).flat_map(|name| name.ancestors().take(depth));
    let option =
        |name: &OsStr| OsString::from_vec([&b"--exclude="[..], &excludes::pattern(start, name)].concat());
    Ok((at, names.map(Path::as_os_str).filter(|name| !name.is_empty()).map(option).collect()))
}

/// Takes the arguments up to the subcommand, and moves `dir` to where they lead.
pub fn subcommand<'a>(args: &mut impl Iterator<Item = &'a str>, dir: &mut PathBuf) -> Option<&'a str> {
    loop {
        match args.next()? {
            "-C" | "--git-dir" => dir.push(args.next()?),
            option if OPTIONS_WITH_VALUE.contains(&option) => _ = args.next(),
            option if option.starts_with('-') => dir.extend(option.strip_prefix("--git-dir=")),
            subcommand => return Some(subcommand),
        }
    }
}

fn changed_dir(args: &[String], cwd: &Path) -> Option<PathBuf> {
    let (mut args, mut dir) = (args.iter().map(String::as_str), cwd.to_owned());
    let subcommand = subcommand(&mut args, &mut dir)?;
    let (options, operands): (Vec<_>, Vec<_>) = args.partition(|arg| arg.starts_with('-'));
    let is_in = |list: &str, word: &str| list.split(' ').any(|it| it == word);
    let first_in = |list| operands.first().is_some_and(|word| is_in(list, word));
    let changes = match subcommand {
        "branch" | "tag" => !operands.is_empty() && !options.iter().any(|option| is_in(LISTING, option)),
        // A new branch to commit on.
        "checkout" | "switch" if operands.len() == 1 => {
            let is_plain = options.iter().all(|option| is_in("-b -c -qb -qc --create -q --quiet", option));
            !is_plain || !options.iter().any(|option| is_in("-b -c -qb -qc --create", option))
        }
        "stash" => !first_in("list show"),
        "symbolic-ref" => operands.len() > 1,
        "notes" | "reflog" | "remote" | "submodule" | "worktree" => {
            first_in("add append deinit delete expire move prune remove rename rm set-head set-url update")
        }
        _ => is_in(ALWAYS, subcommand),
    };
    (changes && !options.contains(&"--help")).then_some(dir)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn committing_and_listing_are_no_such_change() {
        let dir =
            |line: &str| changed_dir(&line.split(' ').map(Into::into).collect::<Vec<_>>(), Path::new("/w"));
        for line in [
            "commit -m reset",
            "add .",
            "switch -c new",
            "branch -a",
            "tag -l v*",
            "stash list",
            "remote -v",
            "-c a=b log",
        ] {
            assert_eq!(dir(line), None, "{line}");
        }
        for line in [
            "tag v1",
            "branch -D x",
            "stash",
            "checkout .",
            "switch -C old",
            "-c a=b reset --hard",
            "worktree add x",
        ] {
            assert_eq!(dir(line), Some("/w".into()), "{line}");
        }
        assert_eq!(dir("-C /other checkout x"), Some("/other".into()));
    }
}
