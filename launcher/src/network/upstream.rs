//! The operator's own proxy, which all but loopback and its NO_PROXY go on through.

use agent_shim_policy::{Destination, Host};
use anyhow::{Result, ensure};
use hyper::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::dial::{Failure, Line, Usage};
use crate::plan::Plan;

const LONGEST_REPLY: usize = 16 << 10;
const SOCKS: [&str; 2] = ["socks5", "socks5h"];

pub struct Upstream(Matcher);

impl Upstream {
    /// A proxy that cannot be used refuses the launch, since going around it is not ours to decide.
    pub fn of(plan: &Plan) -> Result<Self> {
        let variable = |name: &str| {
            let names = [name.to_lowercase(), name.to_owned()];
            let configured = names.iter().filter_map(|name| plan.needs.variables.get(name).cloned());
            let inherited = names.iter().filter_map(|name| std::env::var(name).ok());
            configured.chain(inherited).find(|value| !value.is_empty())
        };
        let proxy = |name: &str| {
            let found = [name, "ALL_PROXY"].into_iter().find_map(|name| Some((name, variable(name)?)));
            let Some((name, url)) = found else { return Ok(String::new()) };
            let parsed =
                Matcher::builder().http(&url).build_lossy().intercept(&Uri::from_static("http://host"));
            // The value may hold a password, and is not shown.
            ensure!(
                parsed.as_ref().and_then(place).is_some(),
                "${name} names no proxy that the network wall can use; \
                 write it as http://HOST:PORT or socks5://HOST:PORT, or unset it"
            );
            Ok(url)
        };
        let matcher = Matcher::builder().http(proxy("HTTP_PROXY")?).https(proxy("HTTPS_PROXY")?);
        Ok(Self(matcher.no(variable("NO_PROXY").unwrap_or_default()).build_lossy()))
    }

    /// The proxy to use, and where it is.
    pub fn for_destination(
        &self,
        destination: &Destination,
        usage: Usage,
    ) -> Option<(Intercept, Destination)> {
        // Some clients tunnel plain HTTP too.
        let scheme = if usage == Usage::Tunnel && destination.port != 80 { "https" } else { "http" };
        let proxy = self.0.intercept(&format!("{scheme}://{destination}").parse().ok()?)?;
        place(&proxy).map(|place| (proxy, place))
    }
}

fn is_socks(proxy: &Intercept) -> bool {
    proxy.uri().scheme_str().is_some_and(|scheme| SOCKS.contains(&scheme))
}

fn place(proxy: &Intercept) -> Option<Destination> {
    let usual_port =
        if is_socks(proxy) { 1080 } else { (proxy.uri().scheme_str()? == "http").then_some(80)? };
    Destination::parse(proxy.uri().authority()?.as_str(), usual_port)
}

/// Has the proxy at the other end of `stream` connect onward, if this usage needs that.
pub async fn ask(
    mut stream: TcpStream,
    proxy: Intercept,
    destination: &Destination,
    usage: Usage,
) -> Result<Line, Failure> {
    match (is_socks(&proxy), usage) {
        (true, _) => socks(&mut stream, &proxy, destination).await?,
        (false, Usage::Tunnel) => tunnel(&mut stream, &proxy, destination).await?,
        (false, Usage::PlainHttp) => return Ok(Line { stream, proxy: Some(proxy) }),
    }
    Ok(Line { stream, proxy: None })
}

async fn tunnel(stream: &mut TcpStream, proxy: &Intercept, destination: &Destination) -> Result<(), Failure> {
    let login = proxy.basic_auth().map(|it| it.to_str()).transpose()?;
    let login = login.map(|it| format!("Proxy-Authorization: {it}\r\n")).unwrap_or_default();
    let request = format!("CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n{login}\r\n");
    stream.write_all(request.as_bytes()).await?;
    // Byte by byte, since what follows the reply is the destination's.
    let mut reply = Vec::new();
    while !reply.ends_with(b"\r\n\r\n") && reply.len() < LONGEST_REPLY {
        reply.push(stream.read_u8().await?);
    }
    let status = String::from_utf8_lossy(&reply).split_whitespace().nth(1).and_then(|it| it.parse().ok());
    match status {
        Some(200..300u16) if reply.len() < LONGEST_REPLY => Ok(()),
        Some(status) => Err(Failure::Unreachable(format!("it answered {status}"))),
        None => Err(Failure::Unreachable("its answer is not HTTP".into())),
    }
}

/// SOCKS 5 (RFC 1928), with a user and a password if the URL has them (RFC 1929).
async fn socks(stream: &mut TcpStream, proxy: &Intercept, destination: &Destination) -> Result<(), Failure> {
    const BY_PASSWORD: u8 = 2;
    let counted = |text: &str| u8::try_from(text.len()).map(|length| [&[length], text.as_bytes()].concat());
    let mut status =
        exchange(stream, if proxy.raw_auth().is_some() { &[5, 2, 0, BY_PASSWORD] } else { &[5, 1, 0] })
            .await?;
    if let (BY_PASSWORD, Some((user, password))) = (status, proxy.raw_auth()) {
        status = exchange(stream, &[vec![1], counted(user)?, counted(password)?].concat()).await?;
    }
    if status != 0 {
        return Err(Failure::Unreachable("it refused the login".into()));
    }
    let address = match &destination.host {
        Host::Address(std::net::IpAddr::V4(address)) => [&[1][..], &address.octets()].concat(),
        Host::Address(std::net::IpAddr::V6(address)) => [&[4][..], &address.octets()].concat(),
        Host::Name(name) => [vec![3], counted(name)?].concat(),
    };
    match exchange(stream, &[&[5, 1, 0][..], &address, &destination.port.to_be_bytes()].concat()).await? {
        0 => {}
        status => return Err(Failure::Unreachable(format!("it answered with SOCKS error {status}"))),
    }
    let own_address = match stream.read_u16().await? {
        1 => 4,
        4 => 16,
        _ => stream.read_u8().await?.into(),
    };
    Ok(stream.read_exact(&mut vec![0; own_address + 2]).await.map(drop)?)
}

/// Every SOCKS reply starts with a version and a status.
async fn exchange(stream: &mut TcpStream, message: &[u8]) -> std::io::Result<u8> {
    stream.write_all(message).await?;
    Ok(stream.read_u16().await? as u8)
}
