//! Unattended runs: many tickets in one repository, each with its report and its limits.

mod hosts;
mod limits;
mod report;
mod shared_git;
mod tickets;
mod worktrees;
