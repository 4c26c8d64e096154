use std::path::Path;

use agent_shim_probe_protocol::Alert;
use agent_shim_sys::members::SessionId;
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::retention::{LIMITS, Limits};

const DAY: i64 = 24 * 60 * 60 * 1000;

fn new_trail() -> (TempDir, Trail) {
    let state = TempDir::new().unwrap();
    let trail = Trail::open(state.path()).unwrap();
    (state, trail)
}

/// Opens a session with one event of `size` bytes, `days` ago.
fn begin(trail: &Trail, days: i64, size: usize) -> SessionId {
    let id = SessionId::random().unwrap();
    trail.db.execute("INSERT INTO unfinished VALUES (?, x'')", [id.to_string()]).unwrap();
    let row = "INSERT INTO sessions (id, agent, user, pid, worktree, run, holds, started)
               VALUES (?, 'run', 'u', 1, '/w', 'exec', '{}', 0)";
    trail.db.execute(row, [id.to_string()]).unwrap();
    let time = now().as_millisecond() - days * DAY;
    trail.log_at(time, Some(id), &Event::Notice { text: "x".repeat(size) }).unwrap();
    id
}

fn finished(trail: &Trail, days: i64, size: usize) -> SessionId {
    let id = begin(trail, days, size);
    trail.finish_session(id).unwrap();
    id
}

fn kept(trail: &Trail) -> Vec<SessionId> {
    trail.all_sessions().unwrap().iter().map(|session| session.id.parse().unwrap()).collect()
}

fn alert(id: u64, time: i64) -> Alert {
    let alert = json!({
        "id": id, "time": time, "agent": "claude", "pid": id, "uid": 1, "user": "u",
        "program": "/p", "folder": "/f", "parents": [], "already_running": false,
    });
    serde_json::from_value(alert).unwrap()
}

#[test]
fn an_expired_session_goes_unless_it_still_has_to_be_swept() {
    let (_state, trail) = new_trail();
    let (unswept, _expired, recent) =
        (begin(&trail, 400, 1), finished(&trail, 366, 1), finished(&trail, 364, 1));
    trail.prune(LIMITS).unwrap();
    assert_eq!(kept(&trail), [unswept, recent]);
    let stretch = trail.follow(&Default::default(), 10).unwrap();
    assert_eq!((stretch.events.len(), stretch.pruned, stretch.edits), (2, 1, vec![]));

    // The two pruned stretches become one.
    trail.finish_session(unswept).unwrap();
    trail.prune(LIMITS).unwrap();
    let stretch = trail.follow(&Default::default(), 10).unwrap();
    assert_eq!((stretch.events.len(), stretch.pruned, stretch.edits), (1, 2, vec![]));
    assert_eq!(trail.number("SELECT count(*) FROM pruned", []).unwrap(), Some(1));
}

#[test]
fn only_a_session_that_was_running_explains_an_event_before_a_pruned_one() {
    let (_state, trail) = new_trail();
    let (running, _, _) = (begin(&trail, 1, 1), finished(&trail, 1, 1), finished(&trail, 1, 1));
    let oldest = || [1, 2, 3].map(|seq| trail.was_oldest(seq).unwrap());
    assert_eq!(oldest(), [true, true, false]);
    trail.log(Some(running), &Event::Notice { text: "its end".into() }).unwrap();
    trail.finish_session(running).unwrap();
    assert_eq!(oldest(), [true, true, false]);
}

#[test]
fn a_trail_that_was_once_opened_over_the_network_has_no_write_ahead_log_from_then_on() {
    let (state, local) = new_trail();
    let first = finished(&local, 0, 1);
    let files = || std::fs::read_dir(&state).unwrap().map(|file| file.unwrap().file_name());
    let has_log = || files().any(|name| name == "trail.db-wal" || name == "trail.db-shm");
    assert!(has_log());
    drop(local);

    let open = || Trail::connect(state.path(), &state.path().join("trail.db"), |_| true).unwrap();
    let [remote, ..] =
        std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(open)).map(|it| it.join().unwrap()));
    let local = Trail::open(state.path()).unwrap();
    let all = [first, finished(&remote, 0, 1), finished(&local, 0, 1)];
    assert!(!has_log());
    assert_eq!((kept(&remote), kept(&local)), (all.into(), all.into()));
    assert!(remote.follow(&Default::default(), 10).unwrap().edits.is_empty());
}

#[test]
fn an_expired_event_stays_until_every_export_has_sent_it() {
    let (_state, trail) = new_trail();
    let (_sent, waiting) = (finished(&trail, 400, 1), finished(&trail, 400, 1));
    trail.move_cursor(Cursor::Otlp, 2).unwrap();
    trail.move_cursor(Cursor::Webhook, 1).unwrap();
    trail.prune(LIMITS).unwrap();
    assert_eq!(kept(&trail), [waiting]);
}

#[test]
fn a_full_trail_drops_its_oldest_sessions_and_its_file_stops_growing() {
    let (state, trail) = new_trail();
    let limits = Limits { bytes: 1 << 20, ..LIMITS };
    trail.move_cursor(Cursor::Otlp, 0).unwrap();
    let mut all = Vec::new();
    for _ in 0..30 {
        let round = || {
            all.extend((0..100).map(|_| finished(&trail, 0, 1000)));
            trail.prune(limits)
        };
        trail.write(round).unwrap();
        assert!(trail.bytes_in_use().unwrap() <= limits.bytes);
    }
    let kept = kept(&trail);
    assert!(kept.len() > 300 && all.ends_with(&kept), "{} kept", kept.len());
    assert!(Path::metadata(&state.path().join("trail.db")).unwrap().len() < 3 << 19);
}

#[test]
fn a_long_text_is_cut_at_a_character() {
    let (_state, trail) = new_trail();
    trail.log(None, &Event::Notice { text: "€".repeat(100_000) }).unwrap();
    assert_eq!(trail.events_after(0, None, 1).unwrap()[0].text("text"), "€".repeat(1365) + "…");
}

#[test]
fn each_alert_is_recorded_once_though_the_clock_goes_back_or_the_probe_counts_anew() {
    let (_state, trail) = new_trail();
    let time = now().as_millisecond();
    let first_probe = [alert(7, time), alert(8, time), alert(9, time - 50)];
    let second_probe = [alert(1, time + 10), alert(2, time + 10)];
    for alerts in [&first_probe[..], &first_probe, &second_probe, &second_probe] {
        alerts.iter().for_each(|alert| trail.note_alert(alert.clone()).unwrap());
    }
    let pids: Vec<_> = trail.open_alerts(10).unwrap().iter().map(|it| it.detail["pid"].clone()).collect();
    assert_eq!(pids, [2, 1, 9, 8, 7]);
    assert_eq!(trail.acknowledge_alerts(2, 3).unwrap(), 2);
    assert!(trail.check_rows().unwrap().edits.is_empty());
}

#[test]
fn an_expired_alert_is_no_longer_counted_and_is_not_copied_again() {
    let (_state, trail) = new_trail();
    trail.note_alert(alert(1, 0)).unwrap();
    assert_eq!(trail.count_open_alerts().unwrap(), 1);
    trail.prune(LIMITS).unwrap();
    trail.note_alert(alert(1, 0)).unwrap();
    assert_eq!(trail.count_open_alerts().unwrap(), 0);
}
