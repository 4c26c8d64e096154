//! Passing one request on, and its reply back as it comes.

use agent_shim_policy::Destination;
use http_body_util::Either;
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1;
use hyper::client::conn::http1::SendRequest;
use hyper::header::{
    CONNECTION, CONTENT_ENCODING, HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION, SET_COOKIE,
    TRANSFER_ENCODING, UPGRADE,
};
use hyper::{Method, Request, Response, StatusCode, Uri, upgrade};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use super::dial::{Dialed, Failure, TIMEOUT};
use super::proxy::{Client, HTTP_BUFFER, Onward, Reply};
use crate::tokens::{Admitted, Replayed, Scrubber};
use crate::upstream::Usage;

const FOR_ONE_HOP: [&str; 5] =
    ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "upgrade"];

/// The connection of the client's last request, for its next one to the same place.
pub struct Kept {
    pub destination: Destination,
    pub sender: SendRequest<Replayed>,
    /// Whether the other end is on this machine.
    pub is_local: bool,
    pub proxy: Option<Intercept>,
    /// Another client has left it, and this one has yet to use it.
    pub is_inherited: bool,
}

impl Kept {
    pub fn is_open(&self) -> bool {
        !self.sender.is_closed()
    }
}

impl Client {
    pub async fn forward(
        &self,
        mut request: Request<Incoming>,
        destination: &Destination,
    ) -> Result<Reply, Failure> {
        // The server may be closing an inherited connection, and a client repeats nothing on what it takes for a new one.
        let can_repeat = request.method().is_safe() && request.body().is_end_stream();
        let is_usable = |kept: &Kept| kept.destination == *destination && (can_repeat || !kept.is_inherited);
        let mut earlier = self.kept.take().filter(is_usable);
        if let Some(kept) = &mut earlier
            && kept.sender.ready().await.is_err()
        {
            earlier = None;
        }
        let is_reused = earlier.is_some();
        let mut kept = match earlier {
            Some(kept) => kept,
            None => self.connect(destination).await?,
        };
        let (inner, is_tls) = (upgrade::on(&mut request), self.is_tls());
        // Without TLS nothing shows that a server of the session's has not taken the service's place.
        let may_be_own = !is_tls && kept.is_local && self.network.own.has_listened_on(destination.port);
        let tokens = self.network.tokens.filter(|tokens| tokens.go_to(destination, is_tls) && !may_be_own);
        let Admitted { mut request, destination, scrubber, uses } = match tokens {
            Some(tokens) => tokens.admit(request, destination, is_tls).await.map_err(Failure::Denied)?,
            None => Admitted {
                request: request.map(Replayed::from),
                destination: destination.clone(),
                scrubber: Scrubber::default(),
                uses: Vec::new(),
            },
        };
        let has_token = !uses.is_empty();
        uses.into_iter().for_each(|used| self.network.log.report.token_used(used));
        address(&mut request, &destination, is_tls, kept.proxy.as_ref())?;
        let has_body = !request.body().is_end_stream();
        let takes_body = matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH);
        let (head, body) = request.into_parts();
        let again = std::mem::take(&mut kept.is_inherited).then(|| head.clone());
        let mut reply = match (kept.sender.send_request(Request::from_parts(head, body)).await, again) {
            (Err(_), Some(head)) => {
                kept = self.connect(&kept.destination).await?;
                kept.sender.send_request(Request::from_parts(head, Replayed::default())).await?
            }
            (Err(error), _) if is_reused => return Err(Failure::HungUp(error)),
            (reply, _) => reply?,
        };
        if has_token && is_compressed(&reply) {
            let why = "it compressed its answer unasked, which then cannot be searched for the token";
            return Err(Failure::Unreachable(why.into()));
        }
        if has_token {
            // It could be a login that the session can read, and that no rule narrows.
            reply.headers_mut().remove(SET_COOKIE);
        }
        // A server would take a body that it left unread for the start of the next request, token and all.
        let may_be_unread = has_body && !(takes_body && reply.status().is_success());
        let switches = reply.status() == StatusCode::SWITCHING_PROTOCOLS;
        strip(reply.headers_mut(), switches);
        if switches {
            let protocol = reply.headers().get(UPGRADE).map(HeaderValue::as_bytes).unwrap_or_default();
            let is_scrubbed = has_token || tokens.is_some() && protocol.eq_ignore_ascii_case(b"websocket");
            let scrubber = is_scrubbed.then(|| scrubber.clone());
            self.tunnel.set(Some((inner, Onward::Upgraded(upgrade::on(&mut reply), scrubber))));
        } else if tokens.is_none() || !may_be_unread {
            self.kept.set(Some(kept));
        }
        Ok(scrubber.answer(reply).map(Either::Left))
    }

    fn is_tls(&self) -> bool {
        self.opened.as_ref().is_some_and(|opened| opened.is_tls)
    }

    async fn connect(&self, destination: &Destination) -> Result<Kept, Failure> {
        let usage = if self.opened.is_some() { Usage::Tunnel } else { Usage::PlainHttp };
        self.greet(self.network.dial(self.rules, destination, usage).await?, destination).await
    }

    /// Starts HTTP on a new connection, over TLS if the client's is.
    pub async fn greet(
        &self,
        Dialed { stream, proxy }: Dialed,
        destination: &Destination,
    ) -> Result<Kept, Failure> {
        let peer = stream.peer_addr()?.ip();
        let is_local = peer.is_loopback() || peer == stream.local_addr()?.ip();
        let sender = match self.network.tokens.filter(|_| self.is_tls()) {
            Some(tokens) => {
                start_http(timeout(TIMEOUT, tokens.tls.connect(&destination.host, stream)).await??).await?
            }
            None => start_http(stream).await?,
        };
        Ok(Kept { destination: destination.clone(), sender, is_local, proxy, is_inherited: false })
    }
}

async fn start_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> hyper::Result<SendRequest<Replayed>> {
    let mut http = http1::Builder::new();
    http.preserve_header_case(true).title_case_headers(true).max_buf_size(HTTP_BUFFER);
    let (sender, connection) = http.handshake(TokioIo::new(stream)).await?;
    tokio::task::spawn_local(connection.with_upgrades());
    Ok(sender)
}

fn is_compressed(reply: &Response<Incoming>) -> bool {
    let mut codings =
        [CONTENT_ENCODING, TRANSFER_ENCODING].into_iter().flat_map(|name| reply.headers().get_all(name));
    let is_plain = |it: &HeaderValue| {
        ["", "identity", "chunked"].iter().any(|plain| it.as_bytes().eq_ignore_ascii_case(plain.as_bytes()))
    };
    !reply.body().is_end_stream() && !codings.all(is_plain)
}

/// The request names the host that was judged and no other, whatever its Host header said.
fn address(
    request: &mut Request<Replayed>,
    destination: &Destination,
    is_tls: bool,
    proxy: Option<&Intercept>,
) -> Result<(), Failure> {
    let place = destination.to_string();
    let place = place.strip_suffix(if is_tls { ":443" } else { ":80" }).unwrap_or(&place);
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    let origin = proxy.map(|_| format!("http://{place}")).unwrap_or_default();
    *request.uri_mut() = Uri::try_from(format!("{origin}{}{query}", request.uri().path()))?;
    let headers = request.headers_mut();
    strip(headers, true);
    headers.insert(HOST, HeaderValue::try_from(place)?);
    headers.extend(proxy.and_then(Intercept::basic_auth).map(|login| (PROXY_AUTHORIZATION, login.clone())));
    Ok(())
}

/// Removes the headers that were meant for one connection. hyper frames the body anew by itself.
fn strip(headers: &mut HeaderMap, keep_upgrade: bool) {
    let upgrade = headers.get(UPGRADE).filter(|_| keep_upgrade).cloned();
    let lists = headers.get_all(CONNECTION).iter().filter_map(|list| list.to_str().ok());
    let named: Vec<_> = lists.flat_map(|list| list.split(',')).map(|name| name.trim().to_owned()).collect();
    for name in named.iter().map(String::as_str).chain(FOR_ONE_HOP) {
        headers.remove(name);
    }
    if let Some(upgrade) = upgrade {
        headers.extend([(CONNECTION, HeaderValue::from_static("Upgrade")), (UPGRADE, upgrade)]);
    }
}
