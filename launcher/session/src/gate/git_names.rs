//! Which shared refs and settings a git command line could change. It errs towards more.

use agent_shim_policy::Command;

#[derive(Default)]
pub struct GitNames {
    /// Full names of refs, keys in lower case and `a new stash`, where a `*` at the end stands for any rest.
    pub names: Vec<String>,
    /// It builds on other commits.
    pub joins: bool,
}

impl GitNames {
    /// `None` for any other program.
    pub fn of(command: &Command) -> Option<Self> {
        let dashed = command.names.first()?.strip_prefix("git-");
        (dashed.is_some() || command.names.iter().any(|name| name == "git")).then_some(())?;
        let mut args = dashed.into_iter().chain(command.args.iter().map(String::as_str));
        let subcommand = super::git::subcommand(&mut args, &mut Default::default())?;
        let (options, operands): (Vec<_>, Vec<_>) = args.partition(|arg| arg.starts_with('-'));
        Some(Self {
            names: names(subcommand, &options, &operands),
            joins: matches!(subcommand, "merge" | "rebase"),
        })
    }
}

fn names(subcommand: &str, options: &[&str], operands: &[&str]) -> Vec<String> {
    // Git takes short options in a cluster, and any start of a long one.
    let has = |letters: &str, long: &str| {
        options.iter().any(|option| match option.strip_prefix("--") {
            Some(start) => !start.is_empty() && long.split(' ').any(|it| it.starts_with(start)),
            None => option.contains(|letter| letters.contains(letter)),
        })
    };
    let list = |names: &str| names.split(' ').map(String::from).collect::<Vec<_>>();
    let under =
        |dir: &str, names: &[&str]| names.iter().map(|name| format!("{dir}{name}")).collect::<Vec<_>>();
    // `origin/x` and `../x` both make a branch `x`.
    let branches = |names: &[&str]| {
        let ends = names
            .iter()
            .flat_map(|name| name.match_indices('/').map(|(at, _)| &name[at + 1..]).chain([*name]));
        under(
            "refs/heads/",
            &ends.map(|name| if name.contains("@{") { "*" } else { name }).collect::<Vec<_>>(),
        )
    };
    let (first, rest) = operands.split_at(operands.len().min(1));
    match subcommand {
        "update-ref" if has("", "stdin") => list("refs/*"),
        "fast-import" | "filter-branch" | "filter-repo" | "refs" => list("refs/*"),
        "update-ref" | "symbolic-ref" => under("", operands),
        "branch" if has("r", "remotes") => under("refs/remotes/", operands),
        "branch" if has("dDmMcCu", "delete move copy set-upstream-to") => branches(operands),
        "checkout" | "switch" if options.contains(&"-") => list("refs/heads/*"),
        "checkout" | "switch" if options.contains(&"--") || has("", "detach") => Vec::new(),
        "branch" | "checkout" | "switch" => branches(first),
        "worktree" if has("bB", "") => branches(&rest[..rest.len().min(2)]),
        "worktree" => branches(rest),
        "rebase" if has("", "update-refs") => list("refs/heads/*"),
        "rebase" => branches(rest),
        "tag" => under("refs/tags/", operands),
        "notes" | "replace" => vec![format!("refs/{subcommand}/*")],
        "stash" if matches!(first, ["pop" | "drop" | "clear" | "branch"]) => {
            [list("refs/stash"), branches(rest)].concat()
        }
        "stash" if !matches!(first, ["list" | "show" | "apply"]) => vec!["a new stash".into()],
        "reflog" if matches!(first, ["expire" | "delete" | "drop"]) => list("refs/stash"),
        "fetch" | "push" => {
            let targets = operands.iter().filter_map(|refspec| Some(refspec.split_once(':')?.1));
            let targets: Vec<_> = targets.filter(|_| subcommand == "fetch" || first == ["."]).collect();
            let tracked = if has("u", "set-upstream") { branches(rest) } else { Vec::new() };
            // A tag that comes along unasked stays in doubt, or every later one of the operator's would be the session's.
            let mirrors = if subcommand == "fetch" && has("tP", "tags prune-tags") {
                "refs/remotes/* refs/tags/*"
            } else {
                "refs/remotes/*"
            };
            [list(mirrors), under("", &targets), branches(&targets), tracked].concat()
        }
        "remote" if !matches!(first, [] | ["show" | "get-url"]) => {
            let mut all = list("refs/remotes/* remote.pushdefault");
            all.extend(rest.iter().map(|name| format!("remote.{}.*", name.to_lowercase())));
            all.extend(matches!(first, ["remove" | "rm" | "rename"]).then(|| "branch.*".into()));
            all
        }
        "config" if has("e", "edit") || first == ["edit"] => list("branch.* core.* remote.* user.*"),
        "config" if has("l", "get-all get-regexp list") || matches!(first, ["get" | "list"]) => Vec::new(),
        "config" if !rest.is_empty() || has("", "unset-all remove-section") => {
            operands.iter().flat_map(|key| ["", ".*"].map(|end| key.to_lowercase() + end)).collect()
        }
        "submodule" | "submodule--helper" => list("submodule.*"),
        "sparse-checkout" => list("core.sparse* index.sparse"),
        "maintenance" | "lfs" => vec![format!("{subcommand}.*")],
        _ => Vec::new(),
    }
}
