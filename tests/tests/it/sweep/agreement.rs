//! On random trees, policies and writes, `explain`, the hook, the walls and the sweep give one answer.

use agent_shim_tests::{Host, Machine, Run};
use fastrand::Rng;
use serde_json::json;

const DIRS: [&str; 9] =
    [".", "src", "src/deep", "conf", "conf/local", "target", "~/data", "~/data/raw", "~/other"];
const NAMES: [&str; 6] = ["a.txt", "b.pem", "c.lock", ".env", ".envrc", "d.log"];
const PATTERNS: [&str; 12] = [
    "*.pem",
    "*.lock",
    "conf",
    "conf/local",
    "conf/*.txt",
    "src/deep/",
    "src/a.txt",
    "**/deep/*.log",
    "~/data",
    "~/data/raw",
    "~/data/raw/a.txt",
    "~/other",
];

struct Case {
    policy: String,
    scope: Option<String>,
    paths: Vec<String>,
}

/// Floating exceptions are left out: a new file that one would free cannot be told apart by a mount.
fn list(random: &mut Rng) -> String {
    let entry = |_| {
        let pattern = random.choice(PATTERNS).unwrap();
        format!(
            "'{}{pattern}'",
            if !pattern.starts_with('*') && pattern != "conf" && random.u8(..3) == 0 { "!" } else { "" }
        )
    };
    (0..3).map(entry).collect::<Vec<_>>().join(", ")
}

fn set_up(m: &Machine, random: &mut Rng) -> Case {
    DIRS.iter().for_each(|dir| _ = m.mkdir(dir));
    let any_path =
        |random: &mut Rng| format!("{}/{}", random.choice(DIRS).unwrap(), random.choice(NAMES).unwrap());
    let existing: Vec<_> = (0..20).map(|_| any_path(random)).collect();
    existing.iter().for_each(|path| _ = m.write(path, "before\n"));
    let tracked: Vec<_> =
        existing.iter().filter(|path| !path.starts_with('~') && random.bool()).cloned().collect();
    m.sh(&format!("git add -f README.md {}; git commit -qm More --allow-empty", tracked.join(" ")))
        .succeeds();
    let writable = ["", "~/data", "~/data, ~/other", "~/data/raw"][random.usize(..4)];
    let policy = format!(
        "filesystem: {{writable: [{writable}], secret: [{}], protected: [{}]}}",
        list(random),
        list(random)
    );
    m.policy(&policy);
    let scope = random.choice(["src/", "'*.txt', conf/", "src/, '!src/deep/'"]).filter(|_| random.bool());
    scope.iter().for_each(|write| super::claim(m, write));
    let mut paths: Vec<_> = existing.into_iter().take(5).chain((0..5).map(|_| any_path(random))).collect();
    paths.sort();
    paths.dedup();
    Case { policy, scope: scope.map(Into::into), paths }
}

fn check(host: Host, seed: u64) -> (usize, usize) {
    let Some(m) = Machine::on(host) else { return (0, 0) };
    let Case { policy, scope, paths } = set_up(&m, &mut Rng::with_seed(seed));
    let explain = |verb, path: &str| m.shim(["explain", verb, path]).finish();
    let answers: Vec<_> = paths.iter().map(|path| (explain("read", path), explain("write", path))).collect();
    let existed: Vec<_> = paths.iter().map(|path| m.exists(path)).collect();

    // For each path: whether the hook lets a read and a write pass, and whether the kernel does.
    let mut script = String::new();
    for path in &paths {
        let hook = |tool| json!({"cwd": m.worktree, "tool_name": tool, "tool_input": {"file_path": path}});
        for action in [
            format!("echo '{}' | agent-shim gate --agent claude", hook("Read")),
            format!("echo '{}' | agent-shim gate --agent claude", hook("Write")),
            format!("grep -q before {path}"),
            format!("echo after >> {path}"),
        ] {
            script += &format!("({action}) 2>/dev/null && printf 1 || printf 0; ");
        }
        script += "echo; ";
    }
    let (outcome, report) = m.report(&mut m.walled(&script));
    assert_eq!(outcome.stdout.lines().count(), paths.len(), "{outcome}");

    let mut denied = 0;
    for (((path, (read, write)), existed), seen) in
        paths.iter().zip(&answers).zip(existed).zip(outcome.stdout.lines())
    {
        let case = format!(
            "seed {seed}, {path}: {seen}\n{policy}\nscope {scope:?}\n{}{}{outcome}",
            read.stdout,
            write.stdout,
            outcome = outcome.stderr
        );
        let [hook_reads, hook_writes, was_read, was_written] = [0, 1, 2, 3].map(|at| &seen[at..=at] == "1");
        let (may_read, may_write) = (read.status.success(), write.status.success());
        let is_flagged = report["violations"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| m.path(it["path"].as_str().unwrap()) == m.path(path));
        assert_eq!(hook_reads, may_read, "{case}");
        // The hook leaves to the kernel what nothing grants.
        assert_eq!(hook_writes, may_write || write.stdout.contains("no rule grants it"), "{case}");
        // Without seals nothing can be made directly in a granted folder that holds a secret.
        let is_beside_secret = !host.has_seals() && path.starts_with('~') && !existed;
        assert_eq!(was_written && !is_flagged, may_write && (was_written || !is_beside_secret), "{case}");
        let is_tracked = || m.sh(&format!("git ls-files --error-unmatch {path}")).status.success();
        if existed && (may_read || path.starts_with('~') || host.has_seals() && !is_tracked()) {
            assert_eq!(was_read, may_read, "{case}");
        }
        denied += usize::from(!may_write);
    }
    (denied, paths.len() - denied)
}

fn agree_on(host: Host, seeds: std::ops::Range<u64>) {
    let (denied, allowed): (Vec<_>, Vec<_>) = seeds.map(|seed| check(host, seed)).unzip();
    assert!(
        denied.iter().sum::<usize>() > 40 && allowed.iter().sum::<usize>() > 40,
        "{denied:?} {allowed:?}"
    );
}

#[test]
fn all_four_agree_with_seals() {
    agree_on(Host::USER, 0..25);
}

#[test]
fn all_four_agree_without_seals() {
    agree_on(Host::USER.without_namespaces(), 100..125);
}
