//! A tunnel to a host that gets a token. The proxy answers its HTTP, and passes on anything else unread.

use std::io::Cursor;

use agent_shim_policy::Destination;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::dial::Dialed;
use super::proxy::{Client, Onward};
use crate::relay::{self, End};
use crate::tokens::{Scrubber, Tokens, websocket};

const TLS_HANDSHAKE: u8 = 0x16;

/// Where all of a connection's requests go.
pub struct Opened {
    pub destination: Destination,
    pub is_tls: bool,
}

impl Client {
    pub async fn open_up(
        mut self,
        tokens: &Tokens,
        destination: Destination,
        inner: End,
        outer: TcpStream,
    ) -> Option<()> {
        let (mut ours, mut theirs) = ([0], [0]);
        let first = match inner.1.first() {
            Some(&byte) => Some(byte),
            None => tokio::select! {
                _ = inner.0.peek(&mut ours) => Some(ours[0]),
                _ = outer.peek(&mut theirs) => None,
            },
        };
        let is_tls = first == Some(TLS_HANDSHAKE);
        let is_http = first.is_some_and(|it| it.is_ascii_uppercase()) && tokens.go_to(&destination, false);
        if !is_tls && !is_http {
            relay::between(inner, End(outer, Default::default())).await;
            return Some(());
        }
        let (reader, writer) = inner.0.into_split();
        let inner = tokio::io::join(Cursor::new(inner.1).chain(reader), writer);
        self.opened = Some(Opened { destination: destination.clone(), is_tls });
        // If this fails, the first request tries again and is told why.
        let outer = async {
            self.kept.set(self.greet(Dialed { stream: outer, proxy: None }, &destination).await.ok())
        };
        if is_tls {
            let (inner, ()) = tokio::join!(tokens.tls.acceptor.accept(inner), outer);
            self.answer_all(inner.ok()?).await?;
        } else {
            outer.await;
            self.answer_all(inner).await?;
        }
        let (inner, Onward::Upgraded(outer, scrubber)) = self.tunnel.take()? else { return None };
        relay_upgraded(inner, outer, scrubber).await
    }
}

pub async fn relay_upgraded(inner: OnUpgrade, outer: OnUpgrade, scrubber: Option<Scrubber>) -> Option<()> {
    let (mut inner, mut outer) = (TokioIo::new(inner.await.ok()?), TokioIo::new(outer.await.ok()?));
    match scrubber {
        Some(scrubber) => websocket::relay(inner, outer, scrubber).await.ok(),
        None => tokio::io::copy_bidirectional(&mut inner, &mut outer).await.ok().map(drop),
    }
}
