//! `agent-shim export`: OTLP logs and the webhook.

mod losses;
mod system;

use std::net::TcpListener;

use agent_shim_tests::receiver::Receiver;
use agent_shim_tests::{Host, Machine, Outcome, Probe, Run, wait_until};
use serde_json::{Value, json};

const CONFIG: &str = "~/.local/state/agent-shim/export.yaml";
const RECORDS: &str = "/resourceLogs/0/scopeLogs/0/logRecords";

fn exporting(kind: &str, url: &str) -> Machine {
    let m = Machine::new();
    m.write("AGENT_SCOPE.yaml", "write: [src/]\n");
    m.write(CONFIG, format!("{kind}: {{url: '{url}', headers: {{x-key: the-key}}}}"));
    m
}

fn export_once(m: &Machine) -> Outcome {
    m.shim(["export", "--once"]).finish().never_shows("the-key")
}

fn attribute(holder: &Value, key: &str) -> Value {
    let attributes = holder["attributes"].as_array().unwrap();
    attributes.iter().find(|it| it["key"] == key).unwrap_or_else(|| panic!("no {key} in {holder}"))["value"]
        .clone()
}

/// Whether the collector has accepted each event of the log once, in order.
fn has_the_whole_log(collector: &Receiver, m: &Machine) -> bool {
    let received = collector.accepted(RECORDS).into_iter().map(|record| attribute(&record, "agent_shim.seq"));
    received.eq(m.log().iter().map(|event| json!({"intValue": event["seq"].to_string()})))
}

#[test]
fn events_arrive_as_opentelemetry_logs() {
    let collector = Receiver::start();
    let m = exporting("otlp", &collector.url);
    m.run("touch stray").exits(2);
    export_once(&m).succeeds();
    export_once(&m).succeeds();
    assert!(has_the_whole_log(&collector, &m));

    let [delivery] = &collector.deliveries()[..] else { panic!("not one request") };
    for line in ["post /v1/logs http/1.1", "content-type: application/json", "x-key: the-key"] {
        assert!(delivery.head.contains(line), "{}", delivery.head);
    }
    let resource = &delivery.body["resourceLogs"][0]["resource"];
    assert_eq!(attribute(resource, "service.name"), json!({"stringValue": "agent-shim"}));
    let records = collector.accepted(RECORDS);
    let violation = records.iter().find(|record| record["eventName"] == "agent_shim.violation").unwrap();
    assert_eq!(violation["severityNumber"], 17);
    assert_eq!(violation["timeUnixNano"].as_str().unwrap().len(), 19);
    assert_eq!(attribute(violation, "agent_shim.path"), json!({"stringValue": "stray"}));
    assert_eq!(attribute(violation, "session.id")["stringValue"], m.sessions()[0]["id"]);
}

#[test]
fn neither_an_outage_nor_a_wrong_key_or_address_costs_an_event() {
    let collector = Receiver::start();
    let m = exporting("otlp", &collector.url);
    for failure in [None, Some(503), Some(429), Some(401), Some(404), Some(302)] {
        collector.behave(move |_| failure);
        m.run("true").succeeds();
        export_once(&m).exits(1).says("otlp").says("wait in the trail");
    }
    assert_eq!(collector.deliveries().len(), 6, "a redirect was followed");
    m.run("touch $(seq 600)").exits(2);
    collector.behave(|body| Some(if body.to_string().len() > 50_000 { 413 } else { 200 }));
    export_once(&m).succeeds();
    assert!(has_the_whole_log(&collector, &m));
}

#[test]
fn a_running_export_resumes_after_an_outage_and_after_being_killed() {
    let collector = Receiver::start();
    let m = exporting("otlp", &collector.url);
    collector.behave(|_| None);
    m.run("true").succeeds();
    let export = m.shim(["export"]).start();
    export.expect("cannot send");
    export_once(&m).exits(1).says("another");
    drop(export);

    let export = m.shim(["export"]).start();
    export.expect("cannot send");
    m.run("touch stray").exits(2);
    collector.behave(|_| Some(200));
    export.expect("caught up");
    m.run("true").succeeds();
    wait_until("the whole log", || has_the_whole_log(&collector, &m));
}

#[test]
fn a_collector_that_never_answers_holds_up_neither_a_launch_nor_the_webhook() {
    let (silent, webhook) = (TcpListener::bind("127.0.0.1:0").unwrap(), Receiver::start());
    let m = exporting("webhook", &webhook.url);
    m.write(CONFIG, format!("{}\notlp: {{url: 'http://{}'}}", m.read(CONFIG), silent.local_addr().unwrap()));
    m.run("true").succeeds();
    let export = m.shim(["export"]).start();
    let _request_under_way = silent.accept().unwrap();
    m.run("touch stray").exits(2);
    wait_until("the webhook's call", || webhook.accepted("/events").len() == 1);
    assert_eq!(export.stderr(), "", "the collector's request has timed out");
}

#[test]
fn the_webhook_gets_only_new_violations_and_their_names_stay_text() {
    let webhook = Receiver::start();
    let m = Machine::new();
    m.write("AGENT_SCOPE.yaml", "write: [src/]\n");
    m.run("touch earlier").exits(2);
    // A file's time may lag the clock by a tick.
    std::thread::sleep(std::time::Duration::from_millis(30));
    m.write(CONFIG, format!("webhook: {{url: '{}/the-key'}}", webhook.url));
    m.run("touch src/fine").succeeds();
    m.run("touch '`<!channel>'").exits(2);
    webhook.behave(|_| Some(500));
    export_once(&m).exits(1).says("500");
    webhook.behave(|_| Some(200));
    export_once(&m).succeeds();

    assert_eq!(webhook.accepted("/events"), m.events("violation")[1..]);
    let text = webhook.deliveries()[1].body["text"].to_string();
    assert!(text.contains("'&lt;!channel&gt;") && !text.contains('<'), "{text}");
}

#[test]
fn the_webhook_gets_alerts_with_no_dashboard_running() {
    let Some(probe) = Probe::shared() else { return };
    let (webhook, m) = (Receiver::start(), probe.machine(Host::USER).unwrap());
    m.write(CONFIG, format!("webhook: {{url: '{}'}}", webhook.url));
    let _export = m.shim(["export"]).start();
    let program = m.copy_program("/bin/true".as_ref(), "~/elsewhere/codex");
    probe.watch(m.command(&program)).finish().succeeds();
    wait_until("the alert", || webhook.accepted("/events").iter().any(|it| it["program"] == json!(program)));
}

#[test]
fn https_goes_only_to_a_receiver_that_the_system_trusts() {
    let m = Machine::new();
    m.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert \
          -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE && cat cert key > both")
        .succeeds();
    let collector = Receiver::start_secure(&m.path("both"));
    m.write(CONFIG, format!("otlp: {{url: '{}'}}", collector.url));
    m.run("true").succeeds();
    export_once(&m).exits(1).says("certificate");
    assert!(collector.deliveries().is_empty());
    m.shim(["export", "--once"]).env("SSL_CERT_FILE", m.path("cert")).finish().succeeds();
    assert!(has_the_whole_log(&collector, &m));
}

#[test]
fn an_agent_cannot_read_the_receivers_keys() {
    let m = exporting("otlp", "https://collector.example.com");
    m.sh(&format!("cat {CONFIG}")).prints("the-key");
    m.run(&format!("cat {CONFIG}")).fails().never_shows("the-key");
}

#[test]
fn a_bad_configuration_is_told_what_is_wrong() {
    let m = Machine::new();
    export_once(&m).exits(1).says("export.yaml").says("otlp: {url:");
    for (text, cause) in [
        ("", "names no receiver"),
        ("otpl: {}", "otpl"),
        ("otlp: {}", "url"),
        ("webhook: {url: 'ftp://example.com/the-key'}", "https://"),
        ("otlp: {url: 'https://example.com', headers: {x-key: \"the-key\\n\"}}", "x-key"),
        (&"#".repeat(100_000), "limit"),
    ] {
        m.write(CONFIG, text);
        export_once(&m).exits(1).says(cause);
    }
}

#[test]
fn a_misplaced_url_or_header_is_not_repeated() {
    let m = Machine::new();
    for text in ["webhook: https://a.test/the-key", "otlp: {url: 'https://a.test', headers: the-key}"] {
        m.write(CONFIG, text);
        export_once(&m).exits(1).says("line 1 has the wrong form");
    }
}
