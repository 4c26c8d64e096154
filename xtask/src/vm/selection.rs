//! Which tests run in the guests. Emulation is slow, so only those that a kernel can affect.

/// One run of the test binary.
pub struct Round {
    /// Arguments of `sysctl`. They stay in force for later rounds.
    pub settings: &'static str,
    /// Parts of test names.
    pub filters: Vec<String>,
}

const ROUNDS: [(&str, &[&str]); 3] = [
    ("kernel.yama.ptrace_scope=0", AS_DEBIAN_SHIPS_IT),
    ("kernel.yama.ptrace_scope=1", WITH_YAMA),
    ("user.max_user_namespaces=0", WITH_YAMA_AND_NO_USER_NAMESPACES),
];

const AS_DEBIAN_SHIPS_IT: &[&str] = &["support::"];

const WITH_YAMA: &[&str] = &["support::"];

const WITH_YAMA_AND_NO_USER_NAMESPACES: &[&str] = &["support::"];

/// The usual selection, or `filters` in every round if there are any.
pub fn rounds(filters: &[String]) -> Vec<Round> {
    let round = |(settings, usual): (&'static str, &[&str])| Round {
        settings,
        filters: if filters.is_empty() {
            usual.iter().map(|&name| name.into()).collect()
        } else {
            filters.into()
        },
    };
    ROUNDS.map(round).into()
}
