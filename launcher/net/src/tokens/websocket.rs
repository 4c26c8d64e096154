//! A WebSocket to a token's host. Its messages are scrubbed, however the server cuts them into frames.

use std::io;
use std::mem::take;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::scrub::{Pieces, Scrubber};

const FINAL: u8 = 0x80;
const CONTROL: u8 = 0x08;
/// A longer message goes on in several frames.
const PIECE: u64 = 256 << 10;

pub async fn relay(
    inner: impl AsyncRead + AsyncWrite,
    outer: impl AsyncRead + AsyncWrite,
    scrubber: Scrubber,
) -> io::Result<()> {
    let (mut from_inner, mut to_inner) = tokio::io::split(inner);
    let (from_outer, mut to_outer) = tokio::io::split(outer);
    let up = async {
        tokio::io::copy(&mut from_inner, &mut to_outer).await?;
        to_outer.shutdown().await
    };
    let down = async {
        // Only the end of either side, or a broken frame, stops it.
        let _ = pass_messages(BufReader::new(from_outer), &mut to_inner, scrubber).await;
        to_inner.shutdown().await
    };
    tokio::try_join!(up, down).map(drop)
}

async fn pass_messages(
    mut from: impl AsyncRead + Unpin,
    to: &mut (impl AsyncWrite + Unpin),
    scrubber: Scrubber,
) -> io::Result<()> {
    let (mut pieces, mut message, mut kind) = (Pieces::new(scrubber.clone()), Vec::new(), 0);
    loop {
        let [first, second] = from.read_u16().await?.to_be_bytes();
        let mut left = match (second, first & CONTROL) {
            (..126, CONTROL) => {
                let mut data = vec![0; second.into()];
                from.read_exact(&mut data).await?;
                send(to, first, &scrubber.clean(data.into())).await?;
                continue;
            }
            (..126, _) => second.into(),
            (126, 0) => from.read_u16().await?.into(),
            (127, 0) => from.read_u64().await?,
            // A server never masks, and a control frame is short.
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        kind |= first & !FINAL;
        loop {
            let (start, length) = (message.len(), left.min(PIECE));
            message.resize(start + length as usize, 0);
            from.read_exact(&mut message[start..]).await?;
            left -= length;
            let end = if left == 0 { first & FINAL } else { 0 };
            if end == FINAL || message.len() as u64 >= PIECE {
                send(to, take(&mut kind) | end, &pieces.pass(take(&mut message).into(), end == FINAL))
                    .await?;
            }
            if left == 0 {
                break;
            }
        }
    }
}

async fn send(to: &mut (impl AsyncWrite + Unpin), first: u8, data: &[u8]) -> io::Result<()> {
    let length = (data.len() as u64).to_be_bytes();
    let (mark, more) = match data.len() {
        ..126 => (length[7], &[][..]),
        126..0x10000 => (126, &length[6..]),
        _ => (127, &length[..]),
    };
    to.write_all(&[&[first, mark], more, data].concat()).await?;
    to.flush().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn messages_of_every_size_keep_their_kind_and_lose_the_token() {
        let mut scrubber = Scrubber::default();
        scrubber.hide("real-secret", "placeholder");
        let (mut sent, mut expected, mut passed) = (Vec::new(), Vec::new(), Vec::new());
        let text = |length, end: &str| (" ".repeat(length) + end).into_bytes();
        for length in [0, 114, 115, 0xffff - 11, 0x10000] {
            send(&mut sent, 0x82, &text(length, "real-secret")).await.unwrap();
            send(&mut expected, 0x82, &text(length, "placeholder")).await.unwrap();
        }
        send(&mut sent, 0x81, &text(PIECE as usize - 4, "real-secret")).await.unwrap();
        send(&mut expected, 0x01, &text(PIECE as usize - 4, "")).await.unwrap();
        send(&mut expected, 0x80, b"placeholder").await.unwrap();
        let end = pass_messages(&sent[..], &mut passed, scrubber).await.unwrap_err();
        assert_eq!(end.kind(), io::ErrorKind::UnexpectedEof);
        assert!(passed == expected && passed.starts_with(b"\x82\x0bplaceholder\x82\x7d "));
    }
}
