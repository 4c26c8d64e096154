//! Carrying bytes both ways, as they come.

use std::cell::RefCell;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use rustix::net::{RecvFlags, Shutdown, recv, shutdown, sockopt};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;

const CHUNK: usize = 256 << 10;

thread_local! {
    /// One for all connections. What a receiver cannot take yet stays in the sender's socket.
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; CHUNK]);
}

/// A connection, and what has been read from it but not passed on.
pub struct End(pub TcpStream, pub Bytes);

impl End {
    /// Takes a connection back from hyper.
    pub async fn after(upgrade: OnUpgrade) -> Option<Self> {
        let parts = upgrade.await.ok()?.downcast::<TokioIo<TcpStream>>().ok()?;
        // A copy, so that hyper's whole buffer is not kept alive.
        Some(Self(parts.io.into_inner(), Bytes::copy_from_slice(&parts.read_buf)))
    }
}

pub async fn between(End(mut one, from_one): End, End(mut other, from_other): End) {
    let carried = async {
        tokio::try_join!(other.write_all(&from_one), one.write_all(&from_other))?;
        tokio::try_join!(carry(&one, &other), carry(&other, &one))
    };
    if carried.await.is_err() {
        // A broken stream must not look like one that ended.
        [one, other].iter().for_each(|end| _ = sockopt::set_socket_linger(end, Some(Duration::ZERO)));
    }
}

async fn carry(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    loop {
        from.readable().await?;
        to.writable().await?;
        match BUFFER.with_borrow_mut(|buffer| pass(from, to, buffer)) {
            // A receiver that has gone shows in the other direction, after what it had sent.
            Ok(None) => return Ok(shutdown(to, Shutdown::Write).unwrap_or(())),
            Ok(Some(CHUNK)) => tokio::task::yield_now().await,
            Ok(Some(_)) => tokio::task::coop::consume_budget().await,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
}

/// How many bytes were passed on, or `None` if no more can be.
fn pass(from: &TcpStream, to: &TcpStream, buffer: &mut [u8]) -> io::Result<Option<usize>> {
    let (waiting, _) = from.try_io(Interest::READABLE, || Ok(recv(from, &mut *buffer, RecvFlags::PEEK)?))?;
    if waiting == 0 {
        return Ok(None);
    }
    let sent = to.try_write(&buffer[..waiting])?;
    // On TCP this flag drops the bytes without copying them.
    recv(from, &mut buffer[..sent], RecvFlags::TRUNC)?;
    Ok(Some(sent))
}
