//! A policy, a grants file or a scope manifest. After a NUL come paths, commands and hosts to rule on, one a line.

use std::fs;
use std::path::Path;

use agent_shim_policy::{
    AgentKeys, Command, Context, Destination, Document, Facts, HostRules, Judge, Kind, Layers, Policy, Scope,
};

use crate::Target;
use crate::scratch::FIXTURES;

const OPERATOR: u8 = 0;
const GRANTS: u8 = 1;
const WORKTREE: u8 = 2;
const SCOPE: u8 = 3;
const SUBJECTS: &str = "src/a.pem\n.git/hooks/a\ngit -C a push -f | sh\na.example.com:443\n[::ffff:10.0.0.1]";
const ROOT: &str = "/mnt/home/lost";

pub fn prepare(_: &Path) -> Target {
    let fixture = |name| fs::read_to_string(format!("{FIXTURES}/home-1/{name}")).unwrap();
    let seeds = [
        (OPERATOR, include_str!("../../../../policy/example.yaml").into()),
        (OPERATOR, fixture("AGENT_POLICY.yaml")),
        (
            OPERATOR,
            "version: 1\nagents:\n  claude: &a {denied_commands: ['a * | sh']}\n  codex: {<<: *a}".into(),
        ),
        (GRANTS, fixture("AGENT_GRANTS.yaml")),
        (
            WORKTREE,
            "version: 1\nfilesystem:\n  secret:\n  - '**/a/[b-c]?'\n  protected: [/.git/, 'd\\*']".into(),
        ),
        (SCOPE, "task: |\n  a\nwrite: [src/, '!src/**/*.pem', ./b]".into()),
    ];
    Target::new(seeds.map(|(kind, text)| (kind, format!("{text}\0{SUBJECTS}"))), |kind, input| {
        let input = str::from_utf8(input).ok()?;
        let (text, subjects) = input.split_once('\0').unwrap_or((input, SUBJECTS));
        let (policy, judge) = read(kind, text, Path::new(ROOT))?;
        subjects.lines().take(8).for_each(|subject| rule(&policy, &judge, subject));
        Some(())
    })
}

pub fn read(kind: u8, text: &str, worktree: &Path) -> Option<(Policy, Judge)> {
    let keys = ["run", "real", "trust"].map(String::from);
    let context = Context {
        home: worktree.parent()?,
        worktree,
        agent: "claude",
        agents: &["claude", "codex"].map(|name| AgentKeys { name, keys: &keys, ..AgentKeys::default() }),
        variable: &|name| (name == "DATA").then(|| "/srv/data".into()),
        resolve: &|path| Some(Path::new("/real").join(path.strip_prefix("/srv").ok()?)),
    };
    let document = |text: &str| Document { name: "a.yaml".into(), text: text.into() };
    let given = |wanted| (kind == wanted).then(|| document(text));
    let operator = given(OPERATOR).unwrap_or_else(|| document("version: 1"));
    let (policy, scope) = if kind < SCOPE {
        (
            Layers { machine: None, operator, grants: given(GRANTS), worktree: given(WORKTREE) }
                .merge(&context)
                .ok()?,
            None,
        )
    } else {
        (Policy::default(), Some(Scope::parse(&document(text), &context).ok()?))
    };
    let mut judge = Judge::new(&policy, worktree, None);
    judge.scopes.extend(scope);
    Some((policy, judge))
}

fn rule(policy: &Policy, judge: &Judge, subject: &str) {
    let path = agent_shim_fs::paths::typed(subject, Path::new(ROOT), Path::new("/mnt/home"));
    for kind in [Kind::File, Kind::Dir] {
        let place = judge.place_alone(&path, Facts { kind, ..Facts::default() });
        let ruling = judge.rule(&path, place, kind == Kind::Dir);
        assert!(ruling.read().is_ok() || ruling.forbidden().is_some(), "{path:?} is secret but writable");
        _ = ruling.write().map_err(|reason| reason.to_string());
    }
    let command = |stage: &str| {
        let mut words = stage.split_whitespace().map(String::from);
        Command { names: words.next().into_iter().collect(), args: words.collect() }
    };
    policy.denied_command(&subject.split('|').map(command).collect::<Vec<_>>());
    policy.removed_variable(subject);
    if let Some(destination) = Destination::parse(subject, 443) {
        let allowed: Vec<_> = policy.allowed_hosts.iter().cloned().collect();
        _ = HostRules::new(&allowed, [], []).judge_address(&destination, [10, 0, 0, 1].into());
    }
}
