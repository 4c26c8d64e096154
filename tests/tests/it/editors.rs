//! The JSON Schemas, held against the parser: an editor must not flag a file that works.

use std::fs;
use std::process::{Command, Stdio};

use agent_shim_tests::{Machine, Run, downloads, manual};
use serde_json::Value;

/// Both the schema of `format` and `agent-shim check` must say of each file whether it is valid.
fn both_know(format: &str, files: &[(String, bool)]) {
    let m = Machine::new();
    let schema = m.write("~/schema.json", m.shim(["schema", format]).finish().succeeds().stdout);
    let name = format!("AGENT_{}.yaml", format.to_uppercase());
    let paths: Vec<_> =
        files.iter().zip(0..).map(|((text, _), n)| m.write(format!("~/{n}/{name}"), text)).collect();
    let mut validator = Command::new("python3");
    validator
        .args(["-m", "check_jsonschema", "--output-format=json", "--schemafile"])
        .arg(schema)
        .args(&paths);
    validator.env("PYTHONPATH", downloads().join("check-jsonschema")).stdout(Stdio::piped());
    let answer: Value = serde_json::from_str(&validator.finish().stdout).expect("run `cargo xtask test`");
    assert!(answer["parse_errors"].as_array().is_none_or(Vec::is_empty), "{answer}");
    for ((text, is_valid), path) in files.iter().zip(&paths) {
        let fits =
            answer["errors"].as_array().unwrap().iter().all(|it| it["filename"] != path.to_str().unwrap());
        let checked = m.shim(["check".as_ref(), path.as_os_str()]).finish();
        assert_eq!([fits, checked.status.success()], [*is_valid; 2], "{text}\n{}", checked.stderr);
    }
}

#[test]
fn every_shipped_file_and_every_example_in_the_manual_passes_both() {
    let shipped = [
        "policy/example.yaml",
        "policy/demo/policy.yaml",
        "policy/demo/scope.yaml",
        "launcher/src/install/starter.yaml",
    ];
    let shipped = shipped.map(|path| fs::read_to_string(manual::root().join(path)).unwrap());
    // The exports have a file of their own.
    let examples =
        manual::blocks().into_iter().filter(|it| it.language == "yaml" && !it.page.ends_with("trail.md"));
    let has = |file: &str, key| file.lines().any(|line| line.starts_with(key));
    let (scopes, policies): (Vec<_>, Vec<_>) =
        examples.map(|it| it.text).chain(shipped).partition(|file| has(file, "write:"));
    let whole =
        |file: String| (if has(&file, "version:") { file } else { format!("version: 1\n{file}") }, true);
    assert!(policies.len() > 5 && !scopes.is_empty());
    both_know("policy", &policies.into_iter().map(whole).collect::<Vec<_>>());
    both_know("scope", &scopes.into_iter().map(whole).collect::<Vec<_>>());
}

#[test]
fn the_policys_schema_agrees_with_the_parser() {
    let cases = [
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
    ];
    both_know("policy", &cases.map(|(keys, is_valid)| (format!("version: 1\n{keys}"), is_valid)));
}

#[test]
fn the_manifests_schema_agrees_with_the_parser() {
    let cases = [
        ("write: []", true),
        ("version: 1\ntask: 4711\nwrite: [src/]", true),
        ("task:\nwrite: [src/]", true),
        ("write: []\nlimits: {time: 45m}", true),
        ("write: []\nlimits: {cpu: 2}", false),
        ("task: Fix it", false),
        ("write: src/", false),
        ("writes: [src/]", false),
        ("task: [a]\nwrite: []", false),
    ];
    both_know("scope", &cases.map(|(text, is_valid)| (text.into(), is_valid)));
}
