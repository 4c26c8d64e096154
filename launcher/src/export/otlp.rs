//! Events as OpenTelemetry logs, in OTLP's JSON encoding, which writes 64-bit integers as strings.

use agent_shim_trail as trail;
use agent_shim_trail::{Cursor, Logged};
use serde_json::{Value, json};

use super::{Format, Source};

pub const FORMAT: Format = Format { cursor: Cursor::Otlp, takes_history: true, encode, complaint };

fn encode(source: &Source, events: &[Logged]) -> Option<Value> {
    let resource = [
        ("service.name", "agent-shim"),
        ("service.version", env!("CARGO_PKG_VERSION")),
        ("host.name", &source.host),
        ("user.name", &source.user),
    ];
    Some(json!({"resourceLogs": [{
        "resource": {"attributes": resource.map(|(key, value)| attribute(key, &value.into()))},
        "scopeLogs": [{
            "scope": {"name": "agent-shim"},
            "logRecords": events.iter().map(|event| record(source, event)).collect::<Value>(),
        }],
    }]}))
}

fn record(source: &Source, event: &Logged) -> Value {
    let (severity, severity_text) = match event.event.as_str() {
        "violation" | "unshimmed-agent" | "sweep-incomplete" | "shim-init-failed" => (17, "ERROR"),
        name if name.ends_with("-denied") || matches!(name, "session-lost" | "limit-reached") => (13, "WARN"),
        _ => (9, "INFO"),
    };
    // The same in every delivery, so that a backend can drop repeats.
    let uid = format!("{}/{}/{}/{}", source.host, source.user, event.time.as_millisecond(), event.seq);
    let mut attributes =
        vec![attribute("log.record.uid", &uid.into()), attribute("agent_shim.seq", &event.seq.into())];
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
fn complaint(reply: &Value) -> Option<String> {
    let partial = &reply["partialSuccess"];
    let rejected = &partial["rejectedLogRecords"];
    let count = rejected.as_u64().or_else(|| rejected.as_str()?.parse().ok()).filter(|count| *count > 0)?;
    let reason = partial["errorMessage"].as_str().unwrap_or("it gave no reason");
    Some(format!("the collector rejected {count} of the records for good: {reason}"))
}
