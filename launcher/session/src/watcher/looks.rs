//! An idle agent's own looks at the project.
//!
//! Claude asks git about each file that the operator saves. If that counted as a command, the operator's next save
//! would be the session's. A look changes no file, and whatever it starts in turn is judged at its own exec.

use std::path::{Path, PathBuf};

use agent_shim_fs::links::real;
use agent_shim_policy::Command;
use rustix::fs::{fstat, stat};

use super::caller::Caller;
use crate::gate::{git, reading};
use crate::logins::outside::AgentWritable;
use crate::shared::Launch;

/// `program` is the real path of what the caller is about to run.
pub fn is_one(launch: &Launch, caller: &Caller, command: &Command, program: &Path) -> bool {
    let Some(name) = program.file_name().and_then(|name| name.to_str()) else { return false };
    let mut args = command.args.iter().map(String::as_str);
    let start = match name {
        // Under another name it runs another subcommand.
        "git" if command.names != ["git"] => return false,
        "git" => ["git"].into_iter().chain(git::subcommand(&mut args, &mut PathBuf::new())).collect(),
        _ if command.names.iter().any(|it| it == "rg") && program == real(&launch.program) => vec!["rg"],
        name => vec![name],
    };
    let words: Vec<_> = start.into_iter().chain(args).map(String::from).collect();
    // Claude shows the state of the branch's pull request.
    let asks_the_forge = words.starts_with(&["gh", "pr", "view"].map(String::from));
    (asks_the_forge || reading::reads(&words, false)) && is_installed(launch, caller, program)
}

/// In an overlay the session can have a file of its own under the operator's path.
fn is_installed(launch: &Launch, caller: &Caller, program: &Path) -> bool {
    let [seen, outside] = [caller.resolve(program).and_then(fstat), stat(program)]
        .map(|it| it.map(|it| (it.st_dev, it.st_ino)));
    seen.is_ok() && seen == outside && AgentWritable::of([&launch.plan]).is_beyond(program)
}
