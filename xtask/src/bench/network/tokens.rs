//! Requests that carry a token, beside nono's credential proxy. curl is the client, and times itself.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{ADDRESS, LAUNCHES, ROUNDS};
use crate::bench::launch::on_an_idle_machine;
use crate::bench::timing::median;
use crate::bench::{Bench, Contender, Scratch, Table, Target, median_times};

const TOKEN: &str = "ghp_0123456789abcdefghijABCDEFGHIJ012345";
const CHUNK: usize = 64 << 10;

pub fn measure(bench: &Bench) -> Result<()> {
    let scratch = Scratch::new(bench)?;
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    scratch.sh(&format!(
        "cd; exec 2>/dev/null; {new} -subj /CN=authority -keyout authority.key -out authority.pem &&
         {new} -subj /CN=site -CA authority.pem -CAkey authority.key -keyout key -out certificate \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{ADDRESS}"
    ))?;
    let (host, other) = (serve(&scratch, TOKEN)?, serve(&scratch, "")?);
    let (authority, profile) = (scratch.home.join("authority.pem"), scratch.home.join("nono.json"));
    let route = serde_json::json!({
        "upstream": format!("https://{host}"), "credential_key": "env://KEY", "env_var": "KEY", "tls_ca": authority,
    });
    let network = serde_json::json!({"credentials": ["site"], "custom_credentials": {"site": route}});
    fs::write(&profile, serde_json::json!({"meta": {"name": "bench"}, "network": network}).to_string())?;
    let policies = [
        ("token", format!("credentials: {{KEY: {{hosts: ['{host}']}}}}")),
        ("none", String::new()),
        (
            "listed-token",
            format!(
                "network: {{mode: allowlist, allow: [{ADDRESS}]}}\ncredentials: {{KEY: {{hosts: ['{host}']}}}}"
            ),
        ),
        ("listed", format!("network: {{mode: allowlist, allow: [{ADDRESS}]}}")),
    ];
    for (name, keys) in &policies {
        fs::write(scratch.home.join(name), format!("version: 1\n{keys}\n"))?;
    }
    let walled = |policy: &str| scratch.shim(&["run", "--policy", &format!("../{policy}"), "--"]);

    // nono's users send their requests to the address that it names.
    let curl = |wall: Option<Command>, place: &str, path: &str, options: &str| {
        // curl parses its authorities for each connection, so all get the same few, and not the system's.
        let script = format!(
            r#"if [ "$AGENT_SHIM_SESSION" ]; then
                   sed '/END CERT/q' "$CURL_CA_BUNDLE" | cat - ~/authority.pem > "$TMPDIR/few"
                   export CURL_CA_BUNDLE=$TMPDIR/few SSL_CERT_FILE=$TMPDIR/few
               fi
               curl -fsS --no-sessionid -o /dev/null -w '%{{time_total}}\n' -H "Authorization: Bearer $KEY" {options} \
               "${{SITE_BASE_URL:-https://{place}}}/{path}""#
        );
        let mut command = wall?;
        command.args(["sh", "-c", &script]).env("KEY", TOKEN).env("SSL_CERT_FILE", &authority);
        command.env("CURL_CA_BUNDLE", &authority).env("NONO_NO_UPDATE_CHECK", "1");
        Some(as_curl_reports(command))
    };
    let times = |path: &str, options: &str| {
        let nono = ["run", "--silent", "--allow-cwd", "--profile", &profile.to_string_lossy(), "--"];
        let walls = [Some(scratch.command("env")), Some(walled("token")), scratch.peer("nono", &nono)];
        median_times(ROUNDS, walls.map(|wall| curl(wall, &host, path, options)))
    };
    let less = |with: Option<f64>, without: Option<f64>| Some((with? - without?) * 1e3);
    let (anew, many) = ("-H 'Connection: close'", "1?[1-200]");

    let [bare, ours, nono] = times("1?[1-1000]", "")?;
    Table::new("Added to a request with a token", less(ours, bare), "µs").beside(
        "nono",
        less(nono, bare),
        Target::AtMost(0.5),
    );
    // nono's clients speak plain HTTP to it, so it has no figure to compare.
    for method in ["GET", "POST"] {
        let [bare, ours, _] = times(many, &format!("{anew} -X {method}"))?;
        Table::new(&format!("Added to a new connection and its {method}"), less(ours, bare), "µs")
            .at_most(1000.0);
    }
    let [bare, ours, nono] = times("1000000000", "")?;
    Table::new("One gigabyte in one stream, searched for the token", ours, "ms")
        .beside("no walls", bare, Target::None)
        .beside("nono", nono, Target::None)
        .at_most(2000.0);

    let [open, bare, listed, wall] = median_times(
        ROUNDS,
        policies.each_ref().map(|(name, _)| curl(Some(walled(name)), &other, many, anew)),
    )?;
    Table::new("Added to a connection to another host, in allowlist mode", less(listed, wall), "µs");
    Table::new("The same in open mode, where it now takes the proxy", less(open, bare), "µs");
    symlink("agent-shim", scratch.bin.join("claude"))?;
    symlink("/bin/true", scratch.bin.join("claude-real"))?;
    scratch.sh(
        "cd; for name in token none; do install -Dm 600 $name of-$name/agent-shim/AGENT_POLICY.yaml; done",
    )?;
    let launch = |policy: &str| {
        let mut command = scratch.command(scratch.bin.join("claude"));
        command.env("XDG_CONFIG_HOME", scratch.home.join(format!("of-{policy}"))).env("KEY", TOKEN);
        Some(on_an_idle_machine(command))
    };
    let [with, without] = median_times(LAUNCHES, ["token", "none"].map(launch))?;
    Table::new(
        "Added to a launch of `claude` that has a token",
        less(with, without).map(|it| it / 1e3),
        "ms",
    );
    scratch.wait_for_sweeps()
}

fn as_curl_reports(mut command: Command) -> Contender<'static> {
    Contender(Box::new(move || {
        let output = command.stdout(Stdio::piped()).stderr(Stdio::piped()).output()?;
        ensure!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
        let seconds = String::from_utf8(output.stdout)?.lines().map(str::parse).collect::<Result<_, _>>()?;
        Ok(Duration::from_secs_f64(median(seconds)))
    }))
}

/// Answers `/N` with that many bytes, if the request holds `token`. Returns its address.
fn serve(scratch: &Scratch, token: &'static str) -> Result<String> {
    let chain = vec![CertificateDer::from_pem_file(scratch.home.join("certificate"))?];
    let key = PrivateKeyDer::from_pem_file(scratch.home.join("key"))?;
    #[allow(deprecated, reason = "it takes ring, the only provider that is built")]
    let config = Arc::new(ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key)?);
    let listener = TcpListener::bind((ADDRESS, 0))?;
    let place = listener.local_addr()?.to_string();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let config = Arc::clone(&config);
            thread::spawn(move || answer(client, config, token));
        }
    });
    Ok(place)
}

fn answer(client: TcpStream, config: Arc<ServerConfig>, token: &str) -> io::Result<()> {
    client.set_nodelay(true)?;
    let tls = ServerConnection::new(config).map_err(io::Error::other)?;
    let (mut stream, filler) = (BufReader::new(StreamOwned::new(tls, client)), [b'x'; CHUNK]);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head)? > 0 {}
        let length = head.split(['/', '?', ' ']).nth(2).and_then(|it| it.parse().ok());
        let length: usize = length.filter(|_| head.contains(token)).ok_or(io::ErrorKind::InvalidInput)?;
        let close =
            if head.to_lowercase().contains("connection: close") { "Connection: close\r\n" } else { "" };
        let head = format!("HTTP/1.1 200 OK\r\n{close}Content-Length: {length}\r\n\r\n");
        stream.get_mut().write_all(&[head.as_bytes(), &filler[..length % CHUNK]].concat())?;
        (0..length / CHUNK).try_for_each(|_| stream.get_mut().write_all(&filler))?;
        stream.get_mut().flush()?;
    }
}
