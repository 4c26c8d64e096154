//! `agent-shim check`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::git::Repo;
use agent_shim_fs::{dirs, files, links};
use agent_shim_policy::{Document, Error, Layers, MACHINE_FILE, MachinePolicy, POLICY_FILE, Scope};
use agent_shim_session::plan;
use agent_shim_session::plan::{Options, RUN, policy_file, with_context};
use agent_shim_sys::terminal;
use anyhow::{Context, Result, ensure};

use crate::output::print;

pub fn run(file: Option<PathBuf>) -> Result<()> {
    let dirs = Dirs::find()?;
    let cwd = dirs::current()?;
    let Some(file) = file else {
        let repo = Repo::discover(&cwd, &dirs.home);
        check_policy(&plan::read_layers(&policy_file(&dirs), &dirs, &repo.worktree)?, &dirs, &repo)?;
        let options = Options::at(cwd, None);
        return plan::read_scopes(&options, &dirs, &repo)?
            .iter()
            .try_for_each(|scope| accept_scope(scope, &repo.worktree));
    };
    let document =
        Document::read(&file)?.with_context(|| format!("{}: there is no such file", file.display()))?;
    let path = links::real(&cwd.join(&file));
    let repo = Repo::discover(path.parent().unwrap_or(&cwd), &dirs.home);
    if document.is_manifest() {
        let scope = with_context(&dirs, &repo.worktree, RUN, |context| Scope::parse(&document, context))?;
        // A manifest that is kept elsewhere is for the worktree in which it is checked.
        return accept_scope(
            &scope,
            &if repo.is_found() { repo } else { Repo::discover(&cwd, &dirs.home) }.worktree,
        );
    }
    let empty = || Document { name: policy_file(&dirs).display().to_string(), text: "version: 1".into() };
    let is_installed = path == links::real(MACHINE_FILE.as_ref());
    if is_installed || MachinePolicy::is_meant_by(&document.text) {
        is_installed.then(MachinePolicy::read).transpose()?;
        for (path, (bit, remedy)) in path.ancestors().zip([(0o4, "a+r"), (0o1, "a+x")]) {
            ensure!(
                !is_installed || path.metadata()?.mode() & bit != 0,
                "users cannot read {MACHINE_FILE}, so their launches are refused; run `chmod {remedy} {}`",
                path.display()
            );
        }
        let named = |error| Error { file: document.name.clone(), ..error };
        let machine = MachinePolicy::parse(document.text.clone()).map_err(named)?;
        let warnings = crate::export::check_machines(&machine.export).context(document.name.clone())?;
        plan::machine_alone(machine, &dirs, RUN).map_err(named)?;
        warnings.iter().for_each(terminal::say);
        return Ok(print(format_args!("{}: a valid policy for a machine", document.name))?);
    }
    let is_worktrees = path == repo.worktree.join(POLICY_FILE) && path != links::real(&policy_file(&dirs));
    let layers = if is_worktrees && (repo.git_dir.is_some() || repo.worktree == cwd) {
        with_context(&dirs, &repo.worktree, RUN, |context| {
            Layers { machine: None, operator: empty(), grants: None, worktree: Some(document.clone()) }
                .merge(context)
        })?;
        return Ok(print(format_args!("{}: a valid worktree policy", document.name))?);
    } else {
        Layers { machine: None, operator: document, grants: None, worktree: None }
    };
    check_policy(&layers, &dirs, &Repo::discover(&cwd, &dirs.home))
}

fn check_policy(layers: &Layers, dirs: &Dirs, repo: &Repo) -> Result<()> {
    let policy = plan::merge(layers, dirs, repo, RUN)?;
    for (origin, variable) in &policy.inert {
        terminal::say(format_args!("{origin} names nothing now, since ${variable} is not set"));
    }
    plan::doubts::find(&policy, layers.operator.name.as_ref(), &repo.worktree, &dirs::current()?, &dirs.home)
        .iter()
        .for_each(terminal::say);
    plan::overruled(layers, &policy).iter().for_each(terminal::say);
    Ok(layers.files().try_for_each(|document| print(format_args!("{}: a valid policy", document.name)))?)
}

fn accept_scope(scope: &Scope, worktree: &Path) -> Result<()> {
    for rule in scope.write.iter() {
        if let Some((absent, existing)) = near_miss(worktree, &rule.origin.text) {
            terminal::say(format_args!(
                "{}: there is no `{absent}`; write `{existing}` if you mean that folder",
                rule.origin
            ));
        }
    }
    Ok(print(format_args!("{}: a valid scope manifest", scope.file))?)
}

/// The first name in an entry that does not exist, and a folder beside it that is one slip away.
fn near_miss(worktree: &Path, entry: &str) -> Option<(String, String)> {
    let names = entry.trim_start_matches('!').split('/').take_while(|name| !name.contains(['*', '?', '[']));
    let path = worktree.join(names.collect::<PathBuf>());
    let absent = path.ancestors().take_while(|path| path.symlink_metadata().is_err()).last()?;
    let name = absent.file_name()?.to_string_lossy();
    let dirs = files::entries(absent.parent()?).filter(|entry| entry.path().is_dir());
    let is_near =
        |other: &String| strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase()) <= 1;
    let near = dirs.map(|entry| entry.file_name().to_string_lossy().into_owned()).filter(is_near).min()?;
    Some((name.into(), near))
}
