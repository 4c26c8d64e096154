//! The settings that an organisation manages through ChatGPT, as Codex last fetched them.

use std::path::Path;

use agent_shim_fs::settings::{self, entries, items, read_own};
use jiff::Timestamp;
use serde_json::Value;

use crate::source::Source;

const CACHE: &str = "cloud-config-bundle-cache.json";

/// None once they have expired: Codex then fetches them again, which it can do only if it starts.
pub fn requirements(state: &Path) -> Vec<Source> {
    let file = state.join(CACHE);
    let payload = &read_own(&file)["signed_payload"];
    let expires = payload["expires_at"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    let layer = |text: &str| Source {
        name: format!("your organisation's requirements, in {}", file.display()),
        value: settings::parse(Path::new("requirements.toml"), text.as_bytes()).unwrap_or_default(),
        ..Source::default()
    };
    let is_current = expires.is_some_and(|time| time > Timestamp::now());
    contents(&payload["bundle"]["requirements_toml"]).into_iter().filter(|_| is_current).map(layer).collect()
}

fn contents(value: &Value) -> Vec<&str> {
    let inner = entries(value).map(|(_, value)| value).chain(items(value));
    value["contents"].as_str().map_or_else(|| inner.flat_map(contents).collect(), |text| vec![text])
}
