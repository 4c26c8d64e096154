//! The proxy: it accepts the session's connections and answers their requests.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use agent_shim_policy::{Destination, HostRules};
use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, upgrade};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::{LocalSet, spawn_local};

use super::Network;
use super::dial::Failure;
use super::forward::Kept;
use super::opened::{Opened, relay_upgraded};
use crate::admission::Pass;
use crate::relay;
use crate::relay::End;
use crate::tokens::{Denial, Scrubbed, Scrubber};
use crate::upstream::Usage;

/// Further ones wait their turn.
const MAX_CONNECTIONS: usize = 4096;
const MAX_LOOKUPS: usize = 16;
/// Also the limit on a message's head.
pub const HTTP_BUFFER: usize = 128 << 10;

pub type Reply = Response<Either<Scrubbed, Full<Bytes>>>;

/// One connection from the session.
pub struct Client {
    pub network: &'static Network,
    pub rules: &'static HostRules,
    /// Set inside a tunnel that the proxy has opened up.
    pub opened: Option<Opened>,
    pub kept: Cell<Option<Kept>>,
    /// The two ends to join once HTTP is over.
    pub tunnel: Cell<Option<(OnUpgrade, Onward)>>,
}

pub enum Onward {
    Stream(TcpStream, Destination),
    Spare(Kept),
    /// With a scrubber for a WebSocket to a token's host.
    Upgraded(OnUpgrade, Option<Scrubber>),
}

pub fn start(network: &'static Network) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_LOOKUPS)
        .build()?;
    let listener = {
        let _inside = runtime.enter();
        TcpListener::from_std(network.port.listener.try_clone()?)?
    };
    std::thread::Builder::new()
        .spawn(move || LocalSet::new().block_on(&runtime, accept(network, listener)))?;
    Ok(())
}

async fn accept(network: &'static Network, listener: TcpListener) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(turn) = Arc::clone(&room).acquire_owned().await {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let Some(pass) = network.admission.admit(peer, network.port.address) else { continue };
                spawn_local(async move {
                    serve(network, pass, stream).await;
                    drop(turn);
                });
            }

            // Out of descriptors, until some connection ends.
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

async fn serve(network: &'static Network, Pass { rules, service }: Pass, stream: TcpStream) -> Option<()> {
    let client = Client { network, rules, opened: None, kept: Cell::default(), tunnel: Cell::default() };
    if let Some(service) = service {
        let outer = network.dial(rules, &service, Usage::Tunnel).await.ok()?.stream;
        return Box::pin(client.open_up(network.tokens?, service, End(stream, Bytes::new()), outer)).await;
    }
    client.answer_all(stream).await?;
    let (inner, onward) = client.tunnel.take()?;
    let outer = match onward {
        Onward::Stream(stream, destination) => match network.tokens.filter(|it| it.go_to(&destination, true))
        {
            Some(tokens) => {
                return Box::pin(client.open_up(tokens, destination, End::after(inner).await?, stream)).await;
            }
            None => End(stream, Bytes::new()),
        },
        Onward::Spare(kept) => {
            return Box::pin(client.inherit(network.tokens?, kept, End::after(inner).await?)).await;
        }
        Onward::Upgraded(outer, None) => End::after(outer).await?,
        Onward::Upgraded(outer, scrubber) => return Box::pin(relay_upgraded(inner, outer, scrubber)).await,
    };
    relay::between(End::after(inner).await?, outer).await;
    Some(())
}

impl Client {
    pub async fn answer_all(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Option<()> {
        let service = hyper::service::service_fn(|request| self.answer(request));
        let mut http = http1::Builder::new();
        http.preserve_header_case(true).auto_date_header(false).max_buf_size(HTTP_BUFFER);
        http.serve_connection(TokioIo::new(stream), service).with_upgrades().await.ok()
    }

    /// An error hangs up.
    async fn answer(&self, request: Request<Incoming>) -> hyper::Result<Reply> {
        let is_tunnel = request.method() == Method::CONNECT;
        let destination = match &self.opened {
            None => destination(&request, is_tunnel),
            Some(_) if is_tunnel => Err("a host that gets a token cannot be used as a proxy"),
            Some(opened) => Ok(opened.destination.clone()),
        };
        let destination = match destination {
            Ok(destination) => destination,
            Err(why) => return Ok(text(StatusCode::BAD_REQUEST, why)),
        };
        let reply = match is_tunnel {
            true => self.open_tunnel(request, &destination).await,
            false => Box::pin(self.forward(request, &destination)).await,
        };
        match reply {
            Ok(reply) => Ok(reply),
            Err(Failure::Refused(refusal)) => {
                self.network.log.refused(&refusal);
                Ok(text(StatusCode::FORBIDDEN, &format!("refused {refusal}")))
            }
            Err(Failure::Denied(denial)) => {
                let Denial { attempt, rule, report } = *denial;
                let refusal =
                    text(StatusCode::FORBIDDEN, &format!("refused to use {}: {rule}", attempt.token));
                self.network.log.report.token_refused(attempt, rule);
                Ok(report
                    .map_or(refusal, |report| reply_with("application/x-git-receive-pack-result", report)))
            }
            Err(Failure::Unreachable(why)) => {
                Ok(text(StatusCode::BAD_GATEWAY, &format!("cannot reach {destination}: {why}")))
            }
            Err(Failure::HungUp(error)) => Err(error),
        }
    }

    async fn open_tunnel(
        &self,
        request: Request<Incoming>,
        destination: &Destination,
    ) -> Result<Reply, Failure> {
        let onward = match self.network.spares.take(destination, self.rules) {
            Some(kept) => Onward::Spare(kept),
            None => {
                let line = self.network.dial(self.rules, destination, Usage::Tunnel).await?;
                Onward::Stream(line.stream, destination.clone())
            }
        };
        self.tunnel.set(Some((upgrade::on(request), onward)));
        Ok(Response::new(Either::Right(Full::default())))
    }
}

fn destination(request: &Request<Incoming>, is_tunnel: bool) -> Result<Destination, &'static str> {
    let usual_port = match request.uri().scheme_str() {
        None if is_tunnel => 443,
        Some("http" | "ws") if !is_tunnel => 80,
        _ => return Err("this is a proxy; send it CONNECT HOST:PORT, or a request for a whole http:// URL"),
    };
    let place = request.uri().authority().and_then(|authority| authority.as_str().rsplit('@').next());
    place
        .and_then(|place| Destination::parse(place, usual_port))
        .ok_or("the request names no valid host and port")
}

fn reply_with(kind: &'static str, body: Vec<u8>) -> Reply {
    let mut reply = Response::new(Either::Right(Full::from(body)));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    reply
}

/// Few clients show the body of a failed CONNECT, so the status line says it too.
fn text(status: StatusCode, message: &str) -> Reply {
    let line = format!("agent-shim: {}", agent_shim_sys::terminal::plain(message));
    let mut reply = reply_with("text/plain; charset=utf-8", format!("{line}\n").into());
    *reply.status_mut() = status;
    if let Ok(phrase) = ReasonPhrase::try_from(line.replace(|it: char| !it.is_ascii(), "?")) {
        reply.extensions_mut().insert(phrase);
    }
    reply
}
