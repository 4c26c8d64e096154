//! The variables that send a session's programs to the proxy.

use std::net::SocketAddr;

/// The tools' own names are here because those beat a proxy in the tool's config file.
const PROXY: &[&str] = &[
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "CARGO_HTTP_PROXY",
    "PIP_PROXY",
    "YARN_HTTP_PROXY",
    "YARN_HTTPS_PROXY",
    "npm_config_proxy",
    "npm_config_https_proxy",
];
const NO_PROXY: &[&str] = &["NO_PROXY", "no_proxy", "npm_config_noproxy"];
/// A test suite must see its own server as it would without the shim, a refused connection included.
const DIRECT: &str = "localhost,127.0.0.1,::1,0.0.0.0";

pub fn url(proxy: SocketAddr) -> String {
    format!("http://{proxy}")
}

pub fn for_session(proxy: Option<SocketAddr>) -> Vec<(&'static str, String)> {
    let Some(proxy) = proxy else { return Vec::new() };
    let proxies = PROXY.iter().map(|&name| (name, url(proxy)));
    let direct = NO_PROXY.iter().map(|&name| (name, DIRECT.into()));
    proxies.chain(direct).chain([("NODE_USE_ENV_PROXY", "1".into())]).collect()
}

/// Every JVM reads it, and none reads the others.
pub const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

/// What to add to [`JAVA_OPTIONS`]. Java leaves loopback out by itself, and Maven 3.9 asks only if told to.
pub fn java_options(proxy: SocketAddr) -> String {
    let (host, port) = (proxy.ip(), proxy.port());
    let options =
        ["http", "https"].map(|scheme| format!("-D{scheme}.proxyHost={host} -D{scheme}.proxyPort={port}"));
    options.join(" ") + " -Daether.connector.http.useSystemProperties=true"
}
