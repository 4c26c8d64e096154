//! The shims, such as `claude` and `codex`, and the command `agent-shim`.

mod allow;
mod cli;
mod dashboard;
mod export;
mod install;
mod intake;
mod output;
mod sessions;
mod steps;

use std::path::PathBuf;
use std::process::ExitCode;

use agent_shim_agents::{Agent, Call};
use agent_shim_session::caches::upkeep;
use agent_shim_session::plan::Options;
use agent_shim_session::{gate, guardian, launch};
use agent_shim_sys as sys;

fn main() -> ExitCode {
    if cfg!(all(target_env = "gnu", target_feature = "crt-static")) {
        sys::runtime::keep_name_lookups_built_in();
    }
    sys::runtime::let_the_heap_grow_in_strides();
    let mut args = std::env::args_os();
    let argv0 = args.next().unwrap_or_default();
    let args: Vec<_> = args.collect();
    if let [flag, _script, args @ ..] = args.as_slice()
        && let Some(name) = flag.to_str().and_then(|flag| flag.strip_prefix(gate::wrappers::FLAG))
    {
        gate::wrappers::run(name, args)
    }
    match args.split_first() {
        Some((flag, args)) if flag == guardian::FLAG => guardian::run(args),
        Some((flag, args)) if flag == upkeep::FLAG => upkeep::run(args),
        _ => {}
    }
    // Claude starts its own program under other names, so argv0 does not say which shim this is.
    match Agent::of_shim(sys::process::started_as()) {
        Some(agent) => launch::start(Options {
            agent: Some(agent),
            call: Call { argv0, args, cwd: PathBuf::new() },
            ..Options::default()
        }),
        None => cli::main(),
    }
}
