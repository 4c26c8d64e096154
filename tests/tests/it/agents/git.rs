//! Git's state under the real agents.

use agent_shim_tests::Run;
use agent_shim_tests::agents::{Agent, BEST_AND_WORST, at_desks};

use super::assert_has;

#[test]
fn a_violation_in_a_commit_alone_is_found_kept_from_the_remote_and_undone() {
    at_desks(BEST_AND_WORST, |d| {
        d.policy("filesystem: {writable: [~/remote]}");
        d.write("~/scope.yaml", "write: [src/]\n");
        d.sh("git init -q --bare ~/remote; git remote add origin ~/remote; git branch other").succeeds();
        for agent in Agent::BOTH {
            let lines = [
                "echo good >> src/main.txt; git rm -q --cached README.md; git commit -qam Work",
                "git push origin main",
                "git branch -D other",
            ];
            let mut task = d.task(agent, lines.map(|line| agent.shell(line)));
            let (outcome, report) = d.report(task.env("AGENT_SHIM_SCOPE", d.path("~/scope.yaml")));
            let paths: Vec<_> =
                report["violations"].as_array().unwrap().iter().map(|it| &it["path"]).collect();
            assert_eq!(paths, ["README.md", "refs/heads/other"], "{outcome}");
            let results = d.model.results();
            assert_has(&d.model.knows(), "- README.md: changed in commit");
            assert_has(&results[1], "it would send README.md");
            assert_has(&results[2], "work on your own branch");
            assert_eq!(d.sh("git -C ~/remote for-each-ref").succeeds().stdout, "");

            d.shim(["undo", "last", "--violations"]).finish().succeeds();
            let changed = d.sh("git diff --name-only other main; git status --short").succeeds();
            assert_eq!(changed.stdout, "src/main.txt\n");
        }
        d.sh("git push -q origin main && git branch -D other").succeeds();
    });
}
