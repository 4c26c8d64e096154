use agent_shim_policy::{Command, Policy};

use crate::policy;

/// Words are split at spaces, and `_` stands for a space within one.
fn denies(policy: &Policy, line: &str) -> bool {
    let command = |stage: &str| {
        let mut words = stage.split(' ').map(|word| word.replace('_', " "));
        Command { names: words.next().into_iter().collect(), args: words.collect() }
    };
    policy.denied_command(&line.split(" | ").map(command).collect::<Vec<_>>()).is_some()
}

#[track_caller]
fn check(rules: &str, denied: &[&str], allowed: &[&str]) {
    let policy = policy(&format!("denied_commands: [{rules}]"));
    denied.iter().for_each(|line| assert!(denies(&policy, line), "{rules} lets `{line}` through"));
    allowed.iter().for_each(|line| assert!(!denies(&policy, line), "{rules} stops `{line}`"));
}

#[test]
fn a_rule_is_read_as_an_operator_means_it() {
    check(
        "'git push*'",
        &[
            "git push",
            "git push origin",
            "git -C dir push",
            "git -c a=b push",
            "git --git-dir=x -p push",
            "git-push",
        ],
        &[
            "git",
            "git status",
            "git commit -m git_push",
            "git stash push",
            "git -p stash push",
            "git -C push log",
            "echo git push",
        ],
    );
    check(
        "'terraform apply', '/usr/bin/kubectl delete *', 'cargo publish*'",
        &[
            "terraform -chdir=x apply -y",
            "kubectl -n prod delete pod",
            "kubectl delete",
            "cargo +nightly publish",
        ],
        &["terraform applying", "terraform plan apply", "kubectl -n prod get delete", "cargo build"],
    );
    check(
        "'psql *DROP TABLE*', 'mkfs*', '*prod-db*'",
        &["psql -c DROP_TABLE_t", "mkfs.ext4 x", "ssh prod-db"],
        &["psql -c x"],
    );
}

#[test]
fn options_match_wherever_and_however_they_are_written() {
    check(
        "'rm -rf /', 'find -delete'",
        &["rm -rf /", "rm -fr /", "rm -r -f /", "rm -rfv /", "rm / -rf", "find . -delete"],
        &["rm -rf /tmp/x", "rm -r /", "find . -name x -type d -ls"],
    );
}

#[test]
fn the_baseline_stops_sudo_and_a_forced_push() {
    check(
        "",
        &[
            "sudo",
            "sudo ls",
            "git push -f",
            "git push origin main --force",
            "git -C d push -uf o",
            "git push o +main",
            "git push --force-with-lease=a",
        ],
        &[
            "sum x",
            "git push",
            "git push -u origin fix-f",
            "git push --follow-tags",
            "git commit -m push_--force",
            "git fetch -f",
        ],
    );
}

#[test]
fn a_pipeline_rule_needs_the_whole_pipeline() {
    check(
        "",
        &["curl x | sh", "curl x | tee y | sh -s", "ls | sudo tee x"],
        &["curl x", "sh", "curl x | shasum", "sh | curl x"],
    );
}

#[test]
fn options_between_a_rules_words_do_not_hide_them() {
    check(
        "'git push origin main', 'gh pr merge', 'aws s3 rm', 'git-crypt unlock', 'rm -rf ~'",
        &[
            "git push -u origin main",
            "gh pr -R a/b merge 1",
            "aws s3 --profile p rm x",
            "git-crypt unlock",
            "rm -fr /home/op",
        ],
        &["git push origin dev", "gh pr view merge", "aws s3 ls rm", "git-crypt status", "rm -rf /home/op/x"],
    );
}

#[test]
fn an_exception_lets_through_only_what_it_spells_out() {
    check(
        "'!sudo', 'git push*', '!git push origin wip/*', 'make', '!make test *'",
        &[
            "git push origin main",
            "git push origin wip/a --force",
            "git push origin wip/a main",
            "make deploy",
        ],
        &["sudo ls", "git push origin wip/a", "make test", "make test a b"],
    );
}

#[test]
fn an_exception_keeps_its_quoted_words_together_and_its_pipeline_whole() {
    check(
        r#"'git tag*', '!git tag -m "a b" v1', '!curl a | sh'"#,
        &["git tag -m a b v1", "git tag -m a b_v1", "curl a | curl b | sh", "curl b | curl a | sh"],
        &["git tag -m a_b v1", "curl a | sh"],
    );
    check(
        r#"'ssh "rm -rf x"', '"make deploy"', 'psql -c "DROP TABLE *"'"#,
        &["ssh rm -fr x", "make deploy", "psql -c DROP_TABLE_t", "psql -c DROP_TABLE"],
        &["ssh rm x", "make", "psql -c DROP"],
    );
}

#[test]
fn only_gits_subcommand_decides_whatever_surrounds_it() {
    const GLOBAL: [&str; 8] =
        ["-C push", "-C a_b", "-c push=1", "-p", "--bare", "--git-dir push", "--git-dir=x", "--no-pager"];
    const WORDS: [&str; 7] = ["push", "git", "-m", "git_push", "--", "origin", "-C"];
    let policy = policy("denied_commands: ['git push*']");
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..2000 {
        let subcommand = random.choice(["push", "stash", "commit", "log"]).unwrap();
        let mut line = vec!["git"];
        line.extend((0..random.usize(..4)).filter_map(|_| random.choice(GLOBAL)));
        line.push(subcommand);
        line.extend((0..random.usize(..4)).filter_map(|_| random.choice(WORDS)));
        assert_eq!(denies(&policy, &line.join(" ")), subcommand == "push", "{line:?}");
    }
}
