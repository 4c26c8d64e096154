//! A tunnel to a host that gets a token. The proxy answers its HTTP, and passes on anything else unread.

use std::io::Cursor;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use agent_shim_policy::Destination;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::dial::Dialed;
use super::forward::Kept;
use super::proxy::{Client, Onward};
use crate::relay::{self, End};
use crate::tokens::{Scrubber, Tokens, websocket};
use crate::upstream::Usage;

const TLS_HANDSHAKE: u8 = 0x16;
const LINGER: Duration = Duration::from_secs(2);

/// Where all of a connection's requests go.
pub struct Opened {
    pub destination: Destination,
    pub is_tls: bool,
}

impl Client {
    /// `kept` is a spare connection, so its server is known to speak TLS.
    pub async fn inherit(self, tokens: &Tokens, kept: Kept, inner: End) -> Option<()> {
        let destination = kept.destination.clone();
        if first_byte(&inner).await != TLS_HANDSHAKE {
            let outer = self.network.dial(self.rules, &destination, Usage::Tunnel).await.ok()?;
            return self.open_up(tokens, destination, inner, outer.stream).await;
        }
        self.kept.set(Some(kept));
        self.answer_within(tokens, Opened { destination, is_tls: true }, inner, None).await
    }

    pub async fn open_up(
        self,
        tokens: &Tokens,
        destination: Destination,
        inner: End,
        outer: TcpStream,
    ) -> Option<()> {
        let mut theirs = [0];
        let first = tokio::select! {
            biased;
            byte = first_byte(&inner) => Some(byte),
            _ = outer.peek(&mut theirs) => None,
        };
        let is_tls = first == Some(TLS_HANDSHAKE);
        let is_http = first.is_some_and(|it| it.is_ascii_uppercase()) && tokens.go_to(&destination, false);
        if !is_tls && !is_http {
            relay::between(inner, End(outer, Default::default())).await;
            return Some(());
        }
        self.answer_within(tokens, Opened { destination, is_tls }, inner, Some(outer)).await
    }

    async fn answer_within(
        mut self,
        tokens: &Tokens,
        opened: Opened,
        inner: End,
        outer: Option<TcpStream>,
    ) -> Option<()> {
        let twin = inner.0.as_fd().try_clone_to_owned().ok()?;
        let (reader, writer) = inner.0.into_split();
        let inner = tokio::io::join(Cursor::new(inner.1).chain(reader), writer);
        let (destination, is_tls) = (opened.destination.clone(), opened.is_tls);
        self.opened = Some(opened);
        // If this fails, the first request tries again and is told why.
        let outer = async {
            if let Some(stream) = outer {
                self.kept.set(self.greet(Dialed { stream, proxy: None }, &destination).await.ok());
            }
        };
        if is_tls {
            let (inner, ()) = tokio::join!(tokens.tls.acceptor.accept(inner), outer);
            self.answer_all(inner.ok()?).await;
            self.kept.take().into_iter().for_each(|kept| self.network.spares.put(kept, self.rules));
        } else {
            outer.await;
            self.answer_all(inner).await;
        }
        let Some((inner, Onward::Upgraded(outer, scrubber))) = self.tunnel.take() else {
            return linger(twin).await;
        };
        drop(twin);
        relay_upgraded(inner, outer, scrubber).await
    }
}

/// Closing on an unread upload would reset the connection, and the client would lose the answer that refused it.
async fn linger(client: OwnedFd) -> Option<()> {
    let mut client = TcpStream::from_std(client.into()).ok()?;
    client.shutdown().await.ok()?;
    tokio::time::timeout(LINGER, tokio::io::copy(&mut client, &mut tokio::io::sink()))
        .await
        .ok()?
        .ok()
        .map(drop)
}

/// Zero if the client has hung up.
async fn first_byte(End(stream, read): &End) -> u8 {
    let mut first = [read.first().copied().unwrap_or_default()];
    if read.is_empty() {
        let _ = stream.peek(&mut first).await;
    }
    first[0]
}

pub async fn relay_upgraded(inner: OnUpgrade, outer: OnUpgrade, scrubber: Option<Scrubber>) -> Option<()> {
    let (mut inner, mut outer) = (TokioIo::new(inner.await.ok()?), TokioIo::new(outer.await.ok()?));
    match scrubber {
        Some(scrubber) => websocket::relay(inner, outer, scrubber).await.ok(),
        None => tokio::io::copy_bidirectional(&mut inner, &mut outer).await.ok().map(drop),
    }
}
