//! What is rejected, late or edited is counted and told.

use std::time::{Duration, Instant};

use agent_shim_tests::receiver::Receiver;
use agent_shim_tests::{Machine, Outcome, Run, wait_until};

use super::{RECORDS, attribute, export_once, exporting, has_the_whole_log};
use crate::verify::RECHAIN;

fn status(m: &Machine) -> Outcome {
    m.shim(["status"]).finish().succeeds()
}

fn edits_told(collector: &Receiver) -> String {
    let records =
        collector.accepted(RECORDS).into_iter().filter(|it| it["eventName"] == "agent_shim.trail_edited");
    records.map(|record| attribute(&record, "agent_shim.text")["stringValue"].to_string()).collect()
}

#[test]
fn a_rejected_batch_is_dropped_and_counted_and_holds_up_no_later_event() {
    let collector = Receiver::start();
    let m = exporting("otlp", &collector.url);
    m.run("true").succeeds();
    m.open_trail().execute_batch(&format!("UPDATE events SET time = time - 86400000; {RECHAIN}")).unwrap();
    m.run("true").succeeds();
    status(&m).prints("your otlp export is behind by 4 events").prints("run `agent-shim export`");
    collector.behave(|_| Some(503));
    export_once(&m).exits(1);
    m.shim(["doctor"])
        .finish()
        .exits(1)
        .prints("PROBLEM      your otlp export is behind by 4 events")
        .prints("503");

    // As Loki does, but for the whole request.
    let old = m.log()[0]["hash"].as_str().unwrap().to_owned();
    collector.answer(move |body| {
        Some(if body.to_string().contains(&old) {
            (400, "", r#"{"message": "entry too far behind"}"#)
        } else {
            (200, "", "{}")
        })
    });
    export_once(&m).exits(1).says("rejected 2 events for good: 400 Bad Request entry too far behind");
    assert_eq!(collector.accepted(RECORDS).len(), m.log().len() - 2);

    collector.answer(|_| {
        Some((200, "", r#"{"partialSuccess": {"rejectedLogRecords": "1", "errorMessage": "too long"}}"#))
    });
    m.run("true").succeeds();
    export_once(&m).exits(1).says("rejected 1 event for good: too long");
    for refusal in [413, 500] {
        collector.behave(move |_| Some(refusal));
        m.run("true").succeeds();
        export_once(&m).exits(1).says("2 events did not arrive");
    }
    let requests = collector.deliveries().len();
    export_once(&m).succeeds();
    assert_eq!(collector.deliveries().len(), requests, "something was sent again");
    status(&m).prints("is up to date; it dropped 7 events");
}

#[test]
fn an_export_of_format_1_goes_on_from_its_cursor_and_waits_as_long_as_it_is_asked_to() {
    let collector = Receiver::start();
    let m = exporting("otlp", &collector.url);
    m.run("true").succeeds();
    m.open_trail().execute_batch(&format!("INSERT INTO cursors VALUES ('otlp', 1); {RECHAIN}")).unwrap();
    let mut asked = None::<Instant>;
    collector.answer(move |_| match asked.replace(Instant::now()) {
        None => Some((429, "retry-after: 2\r\n", "")),
        Some(time) => Some((if time.elapsed() >= Duration::from_secs(2) { 200 } else { 400 }, "", "")),
    });
    let _export = m.shim(["export"]).start();
    wait_until("the second request", || collector.deliveries().len() == 2);
    let [record] = &collector.accepted(RECORDS)[..] else { panic!("not one record") };
    assert_eq!(record["eventName"], "agent_shim.session_ended");
}

#[test]
fn the_collector_holds_the_chain_and_is_told_of_edits() {
    let collector = Receiver::start();
    let m = exporting("otlp", &collector.url);
    m.run("touch stray").exits(2);
    export_once(&m).succeeds();
    assert!(has_the_whole_log(&collector, &m));
    let hash = attribute(&collector.accepted(RECORDS)[2], "agent_shim.hash")["stringValue"].clone();
    let head = format!("3:{}", hash.as_str().unwrap());
    m.shim(["verify", "--head", &head]).finish().succeeds().prints("your otlp export, through event 3");

    m.run("touch other").exits(2);
    m.open_trail().execute_batch("DELETE FROM events WHERE seq = 5").unwrap();
    export_once(&m).succeeds().says("event 5 was deleted").never_shows("pruned");
    assert_eq!(edits_told(&collector), r#""event 5 was deleted""#);

    m.open_trail()
        .execute_batch(&format!("DELETE FROM events WHERE event = 'violation'; {RECHAIN}"))
        .unwrap();
    m.run("true").succeeds();
    export_once(&m).succeeds().says("no longer in the trail as they were");
    export_once(&m).succeeds().never_shows("edited");
    assert_eq!(attribute(&collector.accepted(RECORDS).pop().unwrap(), "agent_shim.seq")["intValue"], "8");
    m.shim(["verify"])
        .finish()
        .exits(2)
        .prints("event 6 or one before it is not what your otlp export holds");
}
