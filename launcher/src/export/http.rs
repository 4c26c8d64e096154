//! One request to a receiver.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::Value;
use ureq::Agent;
use ureq::http::{StatusCode, header};
use ureq::tls::{RootCerts, TlsConfig};

use super::config::Target;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: u64 = 64 << 10;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60 * 60);

pub struct Client {
    pub target: Target,
    agent: Agent,
}

pub struct Answer {
    pub status: StatusCode,
    pub retry_after: Duration,
    pub body: Value,
}

impl Client {
    pub fn new(target: Target) -> Self {
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but aws-lc takes minutes to build"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("agent-shim/", env!("CARGO_PKG_VERSION")))
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            // A redirect to a login page would look like success, and take the headers elsewhere.
            .max_redirects(0);
        Self { target, agent: config.build().new_agent() }
    }

    pub fn post(&self, body: &Value) -> Result<Answer> {
        let request = self.agent.post(&self.target.url).content_type("application/json");
        let request =
            self.target.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let mut response = request.send(body.to_string())?;
        let retry_after =
            response.headers().get(header::RETRY_AFTER).and_then(|it| pause_in(it.to_str().ok()?));
        let body = response.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec().unwrap_or_default();
        Ok(Answer {
            status: response.status(),
            retry_after: retry_after.unwrap_or_default().min(MAX_RETRY_AFTER),
            body: serde_json::from_slice(&body).unwrap_or_default(),
        })
    }
}

/// Seconds, or a date.
fn pause_in(header: &str) -> Option<Duration> {
    let until = || {
        Some(jiff::fmt::rfc2822::parse(header).ok()?.timestamp().as_second() - Timestamp::now().as_second())
    };
    Some(Duration::from_secs(header.parse().ok().or_else(|| until()?.try_into().ok())?))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pause_is_given_in_seconds_or_as_a_date() {
        let seconds = |header| super::pause_in(header).map(|pause| pause.as_secs());
        assert_eq!(["120", "soon", "Sun, 06 Nov 1994 08:49:37 GMT"].map(seconds), [Some(120), None, None]);
        assert!(seconds("Fri, 31 Dec 2100 23:59:59 GMT") > Some(120));
    }
}
