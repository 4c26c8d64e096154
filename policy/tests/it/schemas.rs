//! The JSON Schemas, held against the parser: an editor must not flag a file that works.

use std::fs;
use std::path::Path;

use agent_shim_policy::{policy_schema, scope_schema};
use serde_json::Value;

use super::{merge, scope};

fn fits(schema: &Value, text: &str) -> bool {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("file:///schema.json", schema.clone()).unwrap();
    let compiled = compiler.compile("file:///schema.json", &mut schemas).unwrap();
    let mut file: serde_yaml::Value = serde_yaml::from_str(text).unwrap();
    file.apply_merge().unwrap();
    schemas.validate(&serde_json::to_value(file).unwrap(), compiled).is_ok()
}

/// What the schema says of a policy, and what the parser says.
fn as_policy(text: &str) -> [bool; 2] {
    [fits(policy_schema().as_value(), text), merge(text, None, "run").is_ok()]
}

fn as_manifest(text: &str) -> [bool; 2] {
    [fits(scope_schema().as_value(), text), scope(text).is_ok()]
}

#[test]
fn every_shipped_file_and_every_example_in_the_manual_passes_both() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap();
    let shipped = [
        "policy/baseline.yaml",
        "policy/example.yaml",
        "policy/demo/policy.yaml",
        "policy/demo/scope.yaml",
        "launcher/src/install/starter.yaml",
    ];
    let mut files: Vec<_> = shipped.iter().map(|path| read(path.as_ref())).collect();
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    // The exports have a file of their own.
    for page in
        pages.filter(|page| page.extension().is_some_and(|it| it == "md") && !page.ends_with("trail.md"))
    {
        let text = read(&page);
        files
            .extend(text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()));
    }
    assert!(files.len() > 10);
    for file in files {
        let has = |key| file.lines().any(|line| line.starts_with(key));
        let verdicts = match (has("write:"), has("version:")) {
            (true, _) => as_manifest(&file),
            (false, true) => as_policy(&file),
            (false, false) => as_policy(&format!("version: 1\n{file}")),
        };
        assert_eq!(verdicts, [true, true], "{file}");
    }
}

#[test]
fn the_policys_schema_agrees_with_the_parser() {
    for (keys, is_valid) in [
        ("filesystem:", true),
        ("filesystem: {secret: }\ndenied_commands:\nagents:\nprojects:", true),
        ("agents: {claude: }", true),
        ("undo: {max_size: 0}", true),
        ("projects: {~/a: &same {undo: {max_size: 5GB}}, ~/b: {<<: *same, probe: {required: true}}}", true),
        ("agents: {codex: {trust: trusted, run: exec, may_start: [claude]}}", true),
        ("limits: {time: 1h30m, memory: 8GB, processes: 2000}", true),
        ("limits: {time: 45}", false),
        ("limits: {processes: many}", false),
        ("filesytem: {}", false),
        ("agents: {codex: {filesystem: {secrets: []}}}", false),
        ("filesystem: {secret: .env}", false),
        ("filesystem: {secret: [[a]]}", false),
        ("network: {mode: closed}", false),
        ("probe: {required: maybe}", false),
        ("undo: {max_size: -1}", false),
    ] {
        assert_eq!(as_policy(&format!("version: 1\n{keys}")), [is_valid; 2], "{keys}");
    }
}

#[test]
fn the_manifests_schema_agrees_with_the_parser() {
    for (text, is_valid) in [
        ("write: []", true),
        ("version: 1\ntask: 4711\nwrite: [src/]", true),
        ("task:\nwrite: [src/]", true),
        ("write: []\nlimits: {time: 45m}", true),
        ("write: []\nlimits: {cpu: 2}", false),
        ("task: Fix it", false),
        ("write: src/", false),
        ("writes: [src/]", false),
        ("task: [a]\nwrite: []", false),
    ] {
        assert_eq!(as_manifest(text), [is_valid; 2], "{text}");
    }
}
