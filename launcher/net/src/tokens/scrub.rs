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

/// A shorter text turns up in downloads by chance.
pub(super) const MIN_LENGTH: usize = 8;
/// A shorter part of a token may be a word or a host's name.
const MIN_PART: usize = 16;
const ESCAPED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Each secret, and what to show for it.
#[derive(Default, Clone)]
pub struct Scrubber(Vec<(Vec<u8>, Vec<u8>)>);

impl Scrubber {
    pub(super) fn hide(&mut self, secret: &str, shown: &str) {
        if secret.len() >= MIN_LENGTH && self.0.iter().all(|(known, _)| known != secret.as_bytes()) {
            // The longest goes last, since it may hold another.
            let index = self.0.partition_point(|(known, _)| known.len() < secret.len());
            self.0.insert(index, (secret.into(), shown.bytes().cycle().take(secret.len()).collect()));
        }
    }

    /// As it is, as a URL and JSON spell it, and in base64.
    pub(super) fn hide_token(&mut self, value: &str, placeholder: &str) {
        let in_json = value.replace('\\', "\\\\").replace('"', "\\\"");
        let in_url = utf8_percent_encode(value, ESCAPED_IN_URLS).to_string();
        for form in [value, &in_url, &in_json, &in_json.replace('/', "\\/")] {
            self.hide(form, placeholder);
        }
        // Without its longest part that nobody escapes, it is useless in any other spelling.
        let parts = value.split(|it: char| !it.is_ascii_alphanumeric() && !"-_.".contains(it));
        parts
            .filter(|it| it.len() >= MIN_PART)
            .max_by_key(|it| it.len())
            .inspect(|it| self.hide(it, placeholder));
        // What comes before it in the encoded text shifts its bits.
        for shift in 0..3 {
            let [value, placeholder] = [value, placeholder].map(|it| {
                let encoded = BASE64_STANDARD_NO_PAD.encode(" ".repeat(shift) + it);
                encoded[(shift * 4).div_ceil(3)..(shift + it.len()) * 4 / 3].to_owned()
            });
            self.hide(&value, &placeholder);
        }
    }

    pub fn clean(&self, data: Bytes) -> Bytes {
        self.clean_after(&[], data)
    }

    /// `done` is the start of `data`, cleaned already.
    fn clean_after(&self, done: &[u8], data: Bytes) -> Bytes {
        let possible = self.0.iter().filter(|(secret, _)| secret.len() <= data.len());
        let found =
            possible.flat_map(|(secret, shown)| memmem::find_iter(&data, secret).map(move |at| (at, shown)));
        let found: Vec<_> = found.filter(|(at, shown)| at + shown.len() > done.len()).collect();
        if found.is_empty() && data.starts_with(done) {
            return data;
        }
        let mut copy = BytesMut::from(data);
        copy[..done.len()].copy_from_slice(done);
        found.into_iter().for_each(|(at, shown)| copy[at..at + shown.len()].copy_from_slice(shown));
        copy.freeze()
    }

    /// How many bytes at the end could be the start of a secret, by their kind alone. The session sees where a body
    /// is cut, so a comparison with the secret would let it guess that a byte at a time.
    fn unfinished(&self, data: &[u8]) -> usize {
        let is_usual = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.~+/=%\\".contains(byte);
        let has_others = !self.0.iter().flat_map(|(secret, _)| secret).all(is_usual);
        let tail = data.iter().rev().take(self.0.last().map_or(0, |(longest, _)| longest.len() - 1));
        tail.take_while(|byte| is_usual(byte) || has_others && !byte.is_ascii_control()).count()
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
        reply.map(|body| Scrubbed { body, pieces: Pieces::new(self), last: None, is_framed })
    }
}

/// Data that comes in pieces. Only what could be the start of a secret is held back.
pub(super) struct Pieces {
    scrubber: Scrubber,
    held: Bytes,
    /// The same bytes as they came.
    raw: Vec<u8>,
}

impl Pieces {
    pub fn new(scrubber: Scrubber) -> Self {
        Self { scrubber, held: Bytes::new(), raw: Vec::new() }
    }

    /// Returns what may go on now.
    pub fn pass(&mut self, piece: Bytes, is_last: bool) -> Bytes {
        let data = if self.raw.is_empty() { piece } else { [&self.raw[..], &piece].concat().into() };
        let cut = data.len() - if is_last { 0 } else { self.scrubber.unfinished(&data) };
        self.raw = data[cut..].into();
        let mut clean = self.scrubber.clean_after(&self.held, data);
        self.held = clean.split_off(cut);
        clean
    }
}

/// A body that streams.
pub struct Scrubbed {
    body: Incoming,
    pieces: Pieces,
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
                    let data = this.pieces.pass(data, this.body.is_end_stream());
                    if !data.is_empty() {
                        return Poll::Ready(Some(Ok(Frame::data(data))));
                    }
                }
                other => {
                    let mut trailers = other.and_then(Result::err);
                    trailers
                        .iter_mut()
                        .flat_map(Frame::trailers_mut)
                        .for_each(|it| this.pieces.scrubber.clean_headers(it));
                    this.last = Some(trailers);
                }
            }
        }
        let held =
            Some(this.pieces.pass(Bytes::new(), true)).filter(|held| !held.is_empty()).map(Frame::data);
        Poll::Ready(held.or_else(|| this.last.as_mut()?.take()).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.pieces.held.is_empty() && self.last.as_ref().map_or(self.body.is_end_stream(), Option::is_none)
    }

    fn size_hint(&self) -> SizeHint {
        if self.pieces.held.is_empty() { self.body.size_hint() } else { SizeHint::new() }
    }
}

fn is_bare_close(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(value: &str) -> Pieces {
        let mut scrubber = Scrubber::default();
        scrubber.hide_token(value, &"x".repeat(value.len()));
        Pieces::new(scrubber)
    }

    #[test]
    fn where_a_body_is_cut_does_not_confirm_a_guess() {
        for guess in ["is ghp_01", "is ghp_0X", "is other"] {
            assert_eq!(pieces("ghp_0123456789abcdefghij").pass(guess.into(), false), "is ");
        }
        assert_eq!(pieces("my pass word").pass("data: my\n".into(), false), "data: my\n");
    }

    #[test]
    fn an_echo_is_found_in_any_spelling_and_at_any_cut() {
        let value = "0123456789abcdefghij+rest/of=";
        let passed = |echo: &str| {
            let at = |cut| {
                let (mut pieces, mut start) = (pieces(value), Bytes::from(format!("{echo} {:99}", "")));
                let end = start.split_off(cut);
                let all =
                    [pieces.pass(start, false), pieces.pass(end, false), pieces.pass(Bytes::new(), true)];
                String::from_utf8(all.concat()).unwrap().trim_end().to_owned()
            };
            (1..=echo.len()).for_each(|cut| assert_eq!(at(cut), at(0), "cut at {cut}"));
            at(0)
        };
        assert_eq!(passed(value), "x".repeat(value.len()));
        for escape in ["\\u002B", "%2b", "&#43;"] {
            assert_eq!(passed(&value.replace('+', escape)), format!("{}{escape}rest/of=", "x".repeat(20)));
        }
        for before in ["me:", "Bearer ", "user:"] {
            let shown = passed(&BASE64_STANDARD_NO_PAD.encode(format!("{before}{value} and more")));
            let shown = String::from_utf8_lossy(&BASE64_STANDARD_NO_PAD.decode(shown).unwrap()).into_owned();
            assert!(shown.starts_with(before) && shown.contains(&"x".repeat(value.len() - 2)), "{shown}");
        }
    }
}
