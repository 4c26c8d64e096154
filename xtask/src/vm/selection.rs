//! Which tests run in the guests. Emulation is slow, so only those that a kernel can affect.

/// One run of the test binary.
pub struct Round {
    /// Arguments of `sysctl`. They stay in force for later rounds.
    pub settings: &'static str,
    /// Parts of test names.
    pub filters: Vec<String>,
}

const ROUNDS: [(&str, &[&str]); 4] = [
    ("kernel.yama.ptrace_scope=0", AS_DEBIAN_SHIPS_IT),
    ("kernel.yama.ptrace_scope=1", WITH_YAMA),
    ("user.max_user_namespaces=0", WITH_YAMA_AND_NO_USER_NAMESPACES),
    // Last and alone, since it installs a probe that watches the whole machine.
    ("user.max_user_namespaces=1000", &["probe::in_vm::"]),
];

const AS_DEBIAN_SHIPS_IT: &[&str] = &[
    "walls::files::nothing_outside_can_be",
    "walls::files::with_seals_no_mode",
    "walls::files::a_file_given_as_input",
    "walls::files::everything_can_be_done",
    "walls::secrets::credential_stores",
    "walls::secrets::with_seals_untracked",
    "secrets::second_wall::a_failed_exec",
    "walls::sockets::outside_sockets_are",
    "walls::sockets::the_sessions_own",
    "walls::processes::outside_processes_cannot_be_signalled",
    "walls::processes::nothing_can_be_typed",
    "walls::tmp::each_side",
    "walls::work::the_operators_terminal",
    "network::direct::nothing_goes_around",
    "network::direct::the_sessions_own_servers",
    "sweep::changes::every_kind_of_change",
    "sweep::changes::an_edit_with_the_same_size",
    "sweep::undo::undo_never_follows_a_link",
    "steps::rewind::a_step_that_breaks",
    "probe::writes::a_forbidden_file_that_is_put_back",
    "probe::writes::a_refused_write",
    "probe::alerts::each_layout",
    "queue::limits::a_cgroup",
];

const WITH_YAMA: &[&str] = &[
    "yama::",
    "secrets::second_wall::a_failed_exec",
    "walls::sockets::the_sessions_own",
    "trail::what_an_execd_agent_left",
];

const WITH_YAMA_AND_NO_USER_NAMESPACES: &[&str] = &[
    "yama::",
    "walls::files::nothing_outside_can_be",
    "walls::files::untracked_protected_paths",
    "secrets::second_wall::a_failed_exec",
    "walls::sockets::outside_sockets_are",
    "walls::sockets::the_sessions_own",
    "walls::git::a_commit_works_in_a_plain_clone",
    "gate::exec::a_caller_that_hides_its_memory",
    "probe::writes::a_forbidden_file_that_is_created",
];

/// The usual selection, or one round of `filters` if there are any.
pub fn rounds(filters: &[String]) -> Vec<Round> {
    if !filters.is_empty() {
        return vec![Round { settings: ROUNDS[0].0, filters: filters.into() }];
    }
    let round = |(settings, names): (&'static str, &[&str])| Round {
        settings,
        filters: names.iter().map(|&name| name.into()).collect(),
    };
    ROUNDS.map(round).into()
}
