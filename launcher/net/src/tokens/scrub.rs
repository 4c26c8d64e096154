//! Taking a token out of an answer that echoes it. Every replacement has the length of what it replaces.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use bytes::{Bytes, BytesMut};
use hyper::Response;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_LENGTH, HeaderMap, HeaderValue, TRANSFER_ENCODING};
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Token;

/// A shorter text turns up in downloads by chance.
pub(super) const MIN_LENGTH: usize = 8;
const ESCAPED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Each secret, and what to show for it.
#[derive(Default, Clone)]
pub struct Scrubber(Vec<(Vec<u8>, Vec<u8>)>);

impl Scrubber {
    pub(super) fn hide(&mut self, secret: &str, shown: &str) {
        if secret.len() >= MIN_LENGTH && self.0.iter().all(|(known, _)| known != secret.as_bytes()) {
            // The longest goes first, since it may hold another.
            let index = self.0.partition_point(|(known, _)| known.len() > secret.len());
            self.0.insert(index, (secret.into(), shown.bytes().cycle().take(secret.len()).collect()));
        }
    }

    /// As it is, as a URL and JSON spell it, and in base64.
    pub(super) fn hide_token(&mut self, Token { value, placeholder, .. }: &Token) {
        let in_json = value.replace('\\', "\\\\").replace('"', "\\\"");
        let in_url = utf8_percent_encode(value, ESCAPED_IN_URLS).to_string();
        for form in [value, &in_url, &in_json, &in_json.replace('/', "\\/")] {
            self.hide(form, placeholder);
        }
        let [value, placeholder] =
            [value, placeholder].map(|it| BASE64_STANDARD_NO_PAD.encode(&it.as_bytes()[..it.len() / 3 * 3]));
        self.hide(&value, &placeholder);
    }

    pub fn clean(&self, mut data: Bytes) -> Bytes {
        for (secret, shown) in &self.0 {
            let found: Vec<_> = memmem::find_iter(&data, secret).collect();
            if !found.is_empty() {
                let mut copy = BytesMut::from(data);
                found.into_iter().for_each(|at| copy[at..at + shown.len()].copy_from_slice(shown));
                data = copy.freeze();
            }
        }
        data
    }

    /// How many bytes at the end could be the start of a secret.
    fn unfinished(&self, data: &[u8]) -> usize {
        let of = |secret: &[u8]| {
            let tail = &data[data.len().saturating_sub(secret.len() - 1)..];
            let start = memchr::memchr_iter(secret[0], tail).find(|&at| secret.starts_with(&tail[at..]));
            start.map_or(0, |at| tail.len() - at)
        };
        self.0.iter().map(|(secret, _)| of(secret)).max().unwrap_or(0)
    }

    fn clean_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            let clean = self.clean(Bytes::copy_from_slice(value.as_bytes()));
            *value = HeaderValue::from_maybe_shared(clean).unwrap_or(HeaderValue::from_static(""));
        }
        let is_echo = |name: &str| {
            self.0.iter().any(|(it, _)| {
                name.len() >= it.len() && name.contains(&String::from_utf8_lossy(it).to_lowercase())
            })
        };
        let echoes: Vec<_> = headers.keys().filter(|name| is_echo(name.as_str())).cloned().collect();
        echoes.iter().for_each(|name| _ = headers.remove(name));
    }

    pub fn answer(self, mut reply: Response<Incoming>) -> Response<Scrubbed> {
        if !self.0.is_empty() {
            self.clean_headers(reply.headers_mut());
            reply.extensions_mut().remove::<ReasonPhrase>();
        }
        let is_framed =
            [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|name| reply.headers().contains_key(name));
        reply.map(|body| Scrubbed { body, scrubber: self, held: Bytes::new(), last: None, is_framed })
    }
}

/// A body that streams. It holds back only what could be the start of a secret.
pub struct Scrubbed {
    body: Incoming,
    scrubber: Scrubber,
    held: Bytes,
    /// What follows the held bytes, once the data has ended.
    last: Option<Option<Frame<Bytes>>>,
    /// False if it ends where the connection does.
    is_framed: bool,
}

impl Body for Scrubbed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        while this.last.is_none() {
            let frame = match ready!(Pin::new(&mut this.body).poll_frame(cx)) {
                // Many servers close without TLS's last word, and clients accept that.
                Some(Err(error)) if !this.is_framed && is_bare_close(&error) => None,
                frame => frame.transpose()?,
            };
            match frame.map(Frame::into_data) {
                Some(Ok(data)) => {
                    let data =
                        if this.held.is_empty() { data } else { [&this.held[..], &data].concat().into() };
                    let mut data = this.scrubber.clean(data);
                    this.held = data.split_off(data.len() - this.scrubber.unfinished(&data));
                    if !data.is_empty() {
                        return Poll::Ready(Some(Ok(Frame::data(data))));
                    }
                }
                other => {
                    let mut trailers = other.and_then(Result::err);
                    trailers
                        .iter_mut()
                        .flat_map(Frame::trailers_mut)
                        .for_each(|it| this.scrubber.clean_headers(it));
                    this.last = Some(trailers);
                }
            }
        }
        let held = Some(std::mem::take(&mut this.held)).filter(|held| !held.is_empty()).map(Frame::data);
        Poll::Ready(held.or_else(|| this.last.as_mut()?.take()).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_empty() && self.last.as_ref().map_or(self.body.is_end_stream(), Option::is_none)
    }

    fn size_hint(&self) -> SizeHint {
        if self.held.is_empty() { self.body.size_hint() } else { SizeHint::new() }
    }
}

fn is_bare_close(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}
