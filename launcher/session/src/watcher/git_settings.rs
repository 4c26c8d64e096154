//! Git's configuration as one of the session's commands has it.

use agent_shim_fs::disk;
use agent_shim_fs::git::{Repo, Settings, config};

use crate::gate::git_push::Config;
use crate::own_copy::Kind;
use crate::proposals::State;
use crate::session_dir::HELD_CONFIG;
use crate::shared::Launch;

/// The real files, then what holds in the session alone, then the command's `variables`.
pub fn of(Launch { plan, dir, places, .. }: &Launch, repo: &Repo, variables: &[String]) -> Config {
    let mut all = Settings::read(disk::bytes(&repo.worktree), repo.git_dirs()).in_force;
    let is_here =
        |it: Option<&std::path::Path>| it == repo.common_dir.as_deref() || it == repo.git_dir.as_deref();
    for place in places.all.iter().filter(|it| it.kind == Kind::GitConfig && is_here(it.real.parent())) {
        let own =
            place.copy.as_ref().map_or_else(|| dir.open_copies(plan).join(HELD_CONFIG), |it| it.0.clone());
        let entries = State::read(&own).text().and_then(config::parse).map(|it| config::entries(&it));
        all.extend(entries.into_iter().flatten().map(|(key, value)| (key, value.to_string())));
    }
    let variable = |name: &str| variables.iter().find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
    let pair = |n| variable(&format!("GIT_CONFIG_KEY_{n}")).zip(variable(&format!("GIT_CONFIG_VALUE_{n}")));
    let count: usize = variable("GIT_CONFIG_COUNT").and_then(|it| it.parse().ok()).unwrap_or(0);
    // Git hands `-c` on to an alias as `'KEY'='VALUE' …`.
    let handed = variable("GIT_CONFIG_PARAMETERS").into_iter().flat_map(|all| all.split("' '"));
    let handed = handed.map(|it| it.split_once('=').unwrap_or((it, "true")));
    let plain = |text: &str| text.trim_matches('\'').to_owned();
    all.extend((0..count).map_while(pair).chain(handed).map(|(key, value)| (plain(key), plain(value))));
    all
}
