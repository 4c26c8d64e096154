//! Events as OpenTelemetry logs, in OTLP's JSON encoding, which writes 64-bit integers as strings.

use agent_shim_trail as trail;
use agent_shim_trail::{Cursor, Logged};
use serde_json::{Value, json};

use super::{Format, Source};

pub const FORMAT: Format = Format {
    cursor: Cursor::Otlp,
    takes_history: true,
    wants: |_| true,
    encode,
    is_passing: |status| matches!(status, 429 | 502 | 503 | 504),
    partial,
};

fn encode(source: &Source, events: &[&Logged]) -> Value {
    let resource = [
        ("service.name", "agent-shim"),
        ("service.version", env!("CARGO_PKG_VERSION")),
        ("host.name", &source.host),
        ("user.name", &source.user),
    ];
    json!({"resourceLogs": [{
        "resource": {"attributes": resource.map(|(key, value)| attribute(key, &value.into()))},
        "scopeLogs": [{
            "scope": {"name": "agent-shim"},
            "logRecords": events.iter().map(|event| record(source, event)).collect::<Value>(),
        }],
    }]})
}

fn record(source: &Source, event: &Logged) -> Value {
    let (severity, severity_text) = match event.event.as_str() {
        "violation" | "trail-edited" | "unshimmed-agent" | "sweep-incomplete" | "shim-init-failed" => {
            (17, "ERROR")
        }
        name if name.ends_with("-denied") || matches!(name, "session-lost" | "limit-reached") => (13, "WARN"),
        _ => (9, "INFO"),
    };
    // The same in every delivery, so that a backend can drop repeats.
    let place = || format!("{}/{}", event.time.as_millisecond(), event.seq);
    let uid = format!("{}/{}/{}", source.host, source.user, event.hash.clone().unwrap_or_else(place));
    let mut attributes =
        vec![attribute("log.record.uid", &uid.into()), attribute("agent_shim.seq", &event.seq.into())];
    attributes.extend(event.hash.as_deref().map(|hash| attribute("agent_shim.hash", &hash.into())));
    attributes.extend(event.session.as_deref().map(|id| attribute("session.id", &id.into())));
    let fields = event.detail.iter().filter(|(_, value)| !value.is_null());
    attributes.extend(fields.map(|(key, value)| attribute(&format!("agent_shim.{key}"), value)));
    json!({
        "timeUnixNano": event.time.as_nanosecond().to_string(),
        "observedTimeUnixNano": trail::now().as_nanosecond().to_string(),
        "severityNumber": severity,
        "severityText": severity_text,
        "eventName": format!("agent_shim.{}", event.event.replace('-', "_")),
        "body": {"stringValue": agent_shim_sys::terminal::plain(format_args!("{} {}", event.event, event.summary()))},
        "attributes": attributes,
    })
}

fn attribute(key: &str, value: &Value) -> Value {
    json!({"key": key, "value": any_value(value)})
}

fn any_value(value: &Value) -> Value {
    match value {
        Value::Null => json!({}),
        Value::Bool(value) => json!({"boolValue": value}),
        Value::Number(value) if value.is_i64() => json!({"intValue": value.to_string()}),
        Value::Number(value) => json!({"doubleValue": value}),
        Value::String(value) => json!({"stringValue": value}),
        Value::Array(values) => {
            json!({"arrayValue": {"values": values.iter().map(any_value).collect::<Value>()}})
        }
        Value::Object(fields) => {
            json!({"kvlistValue": {"values": fields.iter().map(|(key, it)| attribute(key, it)).collect::<Value>()}})
        }
    }
}

/// A collector may take a request and reject some of its records. OTLP forbids sending those again.
fn partial(reply: &Value) -> (u64, &str) {
    let partial = &reply["partialSuccess"];
    let rejected = &partial["rejectedLogRecords"];
    let count = rejected.as_u64().or_else(|| rejected.as_str()?.parse().ok()).unwrap_or(0);
    (count, partial["errorMessage"].as_str().unwrap_or(if count > 0 { "it gave no reason" } else { "" }))
}
