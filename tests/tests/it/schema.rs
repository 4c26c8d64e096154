//! The stored formats of the trail and the undo store, and the trail's retention.

use agent_shim_tests::{Machine, Run};
use serde_json::json;

/// A trail as format 1 wrote it. A change to the schema takes a new number, a migration and a new fixture.
const FORMAT_1: &str = include_str!("../fixtures/trail-1.sql");

fn with_fixture() -> Machine {
    let m = Machine::new();
    m.write(format!("{}/trail.db", Machine::STATE), "");
    m.open_trail().execute_batch(FORMAT_1).unwrap();
    m
}

fn format_of(m: &Machine) -> (i64, Vec<String>) {
    let trail = m.open_trail();
    let mut schema = trail.prepare("SELECT sql FROM sqlite_schema WHERE sql NOT NULL ORDER BY name").unwrap();
    let statements = schema.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    (trail.query_row("PRAGMA user_version", [], |row| row.get(0)).unwrap(), statements)
}

#[test]
fn a_new_trail_has_the_format_of_the_stored_one() {
    let m = Machine::new();
    m.run("true").succeeds();
    assert_eq!(format_of(&m), format_of(&with_fixture()));
}

#[test]
fn a_trail_of_format_1_is_read_and_its_block_still_holds() {
    let m = with_fixture();
    let [session] = &m.sessions()[..] else { panic!("not one session") };
    assert_eq!((&session["task"], &session["scope"]), (&json!("Fix the source"), &json!(["src/"])));
    assert_eq!((&session["verdict"], &session["violations"]), (&json!("violations"), &json!(2)));
    assert_eq!(session["started"], "2020-01-01T00:00:00Z");
    assert_eq!(m.events("violation")[1]["path"], "stray");
    assert_eq!(m.dashboard().list("overview", "alerts")[0]["agent"], "codex");
    m.run("true").exits(1).says("/gone/.claude/settings.json");
}

/// The fixture is what format 1 kept of the same session, with the edited file's contents in two packs.
#[test]
fn an_undo_store_of_format_1_is_read() {
    let m = with_fixture();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/store-1");
    let store = m.path(Machine::STATE).join("store");
    std::process::Command::new("cp").arg("-r").arg(fixture).arg(&store).finish().succeeds();
    std::process::Command::new("chown").args(["-R", &m.uid().to_string()]).arg(&store).finish().succeeds();
    let patch = m.shim(["diff", "last"]).finish();
    patch
        .succeeds()
        .prints("+++ b/src/aa\n@@ -1,1 +1,1 @@\n-1\n+edited\n")
        .prints("+src/aa")
        .prints("new mode 100755");
    m.shim(["diff", "last", "--violations", "--stat"]).finish().prints("stray").never_shows("src/a");
}

#[test]
fn launches_drop_what_is_over_a_year_old_and_never_reuse_its_numbers() {
    let m = with_fixture();
    let last_old = m.log().last().unwrap()["seq"].as_i64();
    m.open_trail().execute("DELETE FROM blocks", []).unwrap();
    m.run("true").succeeds();
    let [session] = &m.sessions()[..] else { panic!("not one session") };
    assert_eq!(session["verdict"], "clean");
    assert!(m.log().iter().all(|event| event["seq"].as_i64() > last_old));
}
