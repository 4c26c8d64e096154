//! The versions of git that the tests of git's own files run, besides the system's.

use crate::{Machine, cannot_run, downloads};

const PACKAGES: &str = include_str!("../gits.txt");

/// Runs `test` with each version, on a machine from `make`. All of them know the reftable format.
pub fn with_each_git(make: impl Fn() -> Machine, test: impl Fn(Machine)) {
    for package in PACKAGES.lines() {
        let program = downloads().join(package.replace('=', "-")).join("bin/git");
        if !program.exists() {
            return cannot_run(
                "it needs other versions of git; install micromamba and run `cargo xtask test`",
            );
        }
        eprintln!("with {package}");
        let machine = make();
        machine.symlink(program, machine.root.join("bin/git"));
        // Newer versions would go on working in the background after a commit.
        machine.sh("git config --global maintenance.auto false").succeeds();
        test(machine);
    }
}
