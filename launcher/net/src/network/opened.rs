//! A tunnel to a host that gets a token. The proxy answers its HTTP, and passes on anything else unread.

use std::io::Cursor;

use agent_shim_policy::Destination;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::dial::Dialed;
use super::proxy::{Client, Onward};
use crate::relay::{self, End};
use crate::tokens::{Scrubber, Tokens};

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
        let (inner, Onward::Upgraded(outer, Some(scrubber))) = self.tunnel.take()? else { return None };
        relay_scrubbed(inner.await.ok()?, outer.await.ok()?, &scrubber).await
    }
}

/// For a WebSocket. Nothing is held back, since a message could then wait for ever.
pub async fn relay_scrubbed(inner: Upgraded, outer: Upgraded, scrubber: &Scrubber) -> Option<()> {
    let (mut from_inner, mut to_inner) = tokio::io::split(TokioIo::new(inner));
    let (mut from_outer, mut to_outer) = tokio::io::split(TokioIo::new(outer));
    let up = async {
        tokio::io::copy(&mut from_inner, &mut to_outer).await?;
        to_outer.shutdown().await
    };
    let down = async {
        let mut buffer = vec![0; 32 << 10];
        while let length @ 1.. = from_outer.read(&mut buffer).await? {
            to_inner.write_all(&scrubber.clean(buffer[..length].to_vec().into())).await?;
            to_inner.flush().await?;
        }
        to_inner.shutdown().await
    };
    tokio::try_join!(up, down).ok().map(drop)
}
