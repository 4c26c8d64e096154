//! What a capture between steps sees, and what it leaves to a later one.

use std::fs;
use std::time::Duration;

use agent_shim_fs::disk;

use crate::repository::{Care, Evidence, GitRecord, Own, Owner};
use crate::store::Store;

#[test]
fn an_edit_that_a_quick_capture_missed_is_not_put_down_to_an_idle_time() {
    let dir = tempfile::tempdir_in("/var/tmp").unwrap();
    let git = dir.path().canonicalize().unwrap().join(".git");
    let set = |name: &str, digit: &str| fs::write(git.join(name), digit.repeat(40) + "\n").unwrap();
    ["objects", "refs/heads", "refs/tags"].iter().for_each(|it| fs::create_dir_all(git.join(it)).unwrap());
    set("HEAD", "1");
    set("refs/heads/few", "1");
    (0..100).for_each(|number| set(&format!("refs/tags/{number}"), "1"));
    let settle = || std::thread::sleep(Duration::from_millis(30));
    settle();

    let (mut store, judge) = (Store::open(&dir.path().join("state")).unwrap(), Default::default());
    let own =
        Own { common_dir: disk::bytes(&git).into(), git_dir: disk::bytes(&git).into(), ..Own::default() };
    let (mut record, mut keeper) =
        GitRecord::begin(&mut store, "session", own, Vec::new(), u64::MAX).unwrap();
    let mut advance = |care, was_idle| {
        settle();
        let known = record.moves.len();
        record.advance(&mut store, &mut keeper, care, Evidence { was_idle, judge: &judge }).unwrap();
        let moves = &record.moves[known..];
        moves.iter().map(|it| (it.ref_name(b"").unwrap().to_string(), it.owner)).collect::<Vec<_>>()
    };
    assert_eq!(advance(Care::Quick, false), []);
    set("refs/heads/few", "2");
    assert_eq!(advance(Care::Quick, true), [("refs/heads/few".into(), Owner::Operator)]);
    set("refs/tags/7", "2");
    assert_eq!(advance(Care::Quick, false), []);
    assert_eq!(advance(Care::Files, true), [("refs/tags/7".into(), Owner::Session)]);
}
