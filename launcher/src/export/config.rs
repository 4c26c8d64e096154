//! The receivers. Their URLs and headers are credentials, so a user's are in the state folder, which no
//! session can read, and the machine's may come from variables of the service.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use agent_shim_policy::{Exports, MachinePolicy, Receiver};
use anyhow::{Context, Result, anyhow, bail, ensure};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};

pub const FILE: &str = "export.yaml";
const KEYS_FILE: &str = "/etc/agent-shim/export.env";
const MAX_BYTES: u64 = 64 << 10;
const EXAMPLE: &str = "`otlp: {url: https://collector.example.com/v1/logs}` or `webhook: {url: https://…}`";

pub struct Config {
    /// For OTLP and for the webhook.
    pub targets: [Option<Target>; 2],
}

pub struct Target {
    pub url: Uri,
    pub headers: HeaderMap,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path).with_context(|| path.display().to_string())
    }

    pub fn of_machine(policy: Option<&MachinePolicy>) -> Result<Self> {
        let mut keys = policy.map(|policy| policy.export.clone()).unwrap_or_default();
        for Receiver { url, headers } in keys.otlp.iter_mut().chain(&mut keys.webhook) {
            headers.values_mut().chain([url]).try_for_each(expand)?;
        }
        Self::of(keys)
    }

    fn of(Exports { otlp, webhook }: Exports) -> Result<Self> {
        let otlp = otlp.map(|keys| Target::new(keys, "/v1/logs")).transpose().context("otlp")?;
        Ok(Self {
            targets: [otlp, webhook.map(|keys| Target::new(keys, "/")).transpose().context("webhook")?],
        })
    }

    fn parse(path: &Path) -> Result<Self> {
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("there is no such file; write {EXAMPLE} in it")
            }
            file => file?,
        };
        let metadata = file.metadata()?;
        ensure!(metadata.len() <= MAX_BYTES, "it is over the limit of {MAX_BYTES} bytes");
        let keys: Option<Exports> =
            serde_yaml::from_str(&std::io::read_to_string(file.take(MAX_BYTES))?).map_err(without_value)?;
        let keys = keys.filter(|keys| keys.otlp.is_some() || keys.webhook.is_some());
        Self::of(keys.with_context(|| format!("it names no receiver; write {EXAMPLE} in it"))?)
    }
}

/// Fails on a receiver that cannot work, and returns a warning for each key that looks misplaced.
pub fn check_machines(Exports { otlp, webhook }: &Exports) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for (receiver, keys) in [("otlp", otlp), ("webhook", webhook)] {
        let Some(keys) = keys else { continue };
        if !keys.url.contains("${") {
            Target::new(keys.clone(), "/").context(receiver)?;
        }
        for (name, value) in keys.headers.iter().filter(|(_, value)| !value.contains("${")) {
            if value.contains('$') || name.eq_ignore_ascii_case("authorization") {
                warnings.push(format!(
                    "{receiver}: `{name}` is sent as written, and every user can read it; \
                     write `${{NAME}}` for a key, and set it in {KEYS_FILE}"
                ));
            }
        }
    }
    Ok(warnings)
}

/// systemd puts the file's variables in the environment; cron and a shell do not.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().or_else(|| {
        let text = std::fs::read_to_string(KEYS_FILE).ok()?;
        let (_, value) = text.lines().filter_map(|it| it.split_once('=')).rfind(|it| it.0.trim() == name)?;
        let unquoted = |quote| value.trim().strip_prefix(quote)?.strip_suffix(quote);
        Some(unquoted('"').or_else(|| unquoted('\'')).unwrap_or(value.trim()).into())
    })
}

/// Replaces each `${NAME}` with that variable.
fn expand(text: &mut String) -> Result<()> {
    let (mut expanded, mut rest) = (String::new(), text.as_str());
    while let Some((before, (name, after))) =
        rest.split_once("${").and_then(|(it, rest)| Some((it, rest.split_once('}')?)))
    {
        let missing = || format!("`${{{name}}}` has no value; write `{name}=…` in {KEYS_FILE}");
        expanded.extend([before, &variable(name).with_context(missing)?]);
        rest = after;
    }
    *text = expanded + rest;
    Ok(())
}

/// serde quotes a value of the wrong type, which here is likely a URL with its key.
fn without_value(error: serde_yaml::Error) -> anyhow::Error {
    match error.location().filter(|_| error.to_string().contains("invalid type")) {
        Some(place) => anyhow!("line {} has the wrong form; write it like {EXAMPLE}", place.line()),
        None => error.into(),
    }
}

impl Target {
    /// No message repeats a URL or a header's value.
    fn new(keys: Receiver, usual_path: &str) -> Result<Self> {
        let is_web = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.host() != Some("");
        let url: Uri = keys
            .url
            .parse()
            .ok()
            .filter(is_web)
            .context("`url` must be a full https:// or http:// address")?;
        let is_bare = url.path() == "/" && url.query().is_none();
        let url =
            if is_bare { format!("{}{usual_path}", keys.url.trim_end_matches('/')).parse()? } else { url };
        let header = |(name, value): (&String, &String)| {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            header.with_context(|| format!("the header `{name}` has a character that HTTP does not allow"))
        };
        Ok(Self { url, headers: keys.headers.iter().map(header).collect::<Result<_>>()? })
    }
}
