//! The commands that start a push in git's protocol, read before any of it goes on.

use std::pin::Pin;
use std::task::{Context, Poll};

use agent_shim_policy::Credential;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};

/// Room for some 30,000 branches.
const MAX_COMMAND_BYTES: usize = 4 << 20;
const MALFORMED: &str = "the push does not follow git's protocol, so its branches cannot be checked";
const FLUSH: &[u8] = b"0000";

/// A request's body, with the part that has been read already.
#[derive(Default)]
pub struct Replayed {
    read: Vec<u8>,
    rest: Option<Incoming>,
}

impl From<Incoming> for Replayed {
    fn from(rest: Incoming) -> Self {
        Self { read: Vec::new(), rest: Some(rest) }
    }
}

impl Replayed {
    async fn bytes(&mut self, range: std::ops::Range<usize>) -> Result<&[u8], &'static str> {
        if range.end > MAX_COMMAND_BYTES {
            return Err("the push names too many branches to check; push fewer at a time");
        }
        while self.read.len() < range.end {
            let frame = self.rest.as_mut().ok_or(MALFORMED)?.frame().await.and_then(Result::ok);
            self.read.extend(frame.and_then(|frame| frame.into_data().ok()).ok_or(MALFORMED)?);
        }
        Ok(&self.read[range])
    }

    /// All of it, if its length is known and small enough to hold.
    pub(super) async fn whole(&mut self) -> Option<&[u8]> {
        let length = self.size_hint().exact()?.try_into().ok()?;
        self.bytes(0..length).await.ok()
    }

    /// Git reads no answer before it has sent everything.
    pub(super) async fn discard(&mut self) {
        while let Some(Ok(_)) = self.frame().await {}
    }
}

impl Body for Replayed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match (std::mem::take(&mut self.read), &mut self.rest) {
            (read, _) if !read.is_empty() => Poll::Ready(Some(Ok(Frame::data(read.into())))),
            (_, Some(rest)) => Pin::new(rest).poll_frame(cx),
            (_, None) => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty() && self.rest.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(Some(0), |rest| rest.size_hint().exact());
        rest.map_or_else(SizeHint::new, |rest| {
            SizeHint::with_exact(rest.saturating_add(self.read.len() as u64))
        })
    }
}

#[derive(Default)]
pub struct Push {
    /// Each ref, and whether it is to be deleted.
    updates: Vec<(String, bool)>,
    capabilities: String,
}

impl Push {
    pub async fn read(body: &mut Replayed) -> Result<Self, &'static str> {
        let (mut push, mut at) = (Self::default(), 0);
        loop {
            let digits = body.bytes(at..at + 4).await?;
            let length =
                digits.iter().try_fold(0, |sum, it| Some(sum * 16 + char::from(*it).to_digit(16)? as usize));
            match length.ok_or(MALFORMED)? {
                0 => return Ok(push),
                1..=4 => return Err(MALFORMED),
                length => {
                    push.add(&String::from_utf8_lossy(body.bytes(at + 4..at + length).await?))?;
                    at += length;
                }
            }
        }
    }

    fn add(&mut self, line: &str) -> Result<(), &'static str> {
        let line = line.strip_suffix('\n').unwrap_or(line);
        let (command, capabilities) = line.split_once('\0').unwrap_or((line, ""));
        self.capabilities.push_str(capabilities);
        let is_id = |id: &str| matches!(id.len(), 40 | 64) && id.bytes().all(|it| it.is_ascii_hexdigit());
        match command.split(' ').collect::<Vec<_>>()[..] {
            ["shallow", id] if is_id(id) => {}
            ["push-cert"] => return Err("a signed push cannot be checked; push without `--signed`"),
            [old, new, name] if is_id(old) && is_id(new) && !name.contains(char::is_control) => {
                self.updates.push((name.into(), new.bytes().all(|it| it == b'0')));
            }
            _ => return Err(MALFORMED),
        }
        Ok(())
    }

    /// The first rule that it breaks, and a report that git shows as a rejection, if it asked for one.
    pub fn refusal(&self, credential: &Credential) -> Option<(String, Option<Vec<u8>>)> {
        let judge = |(name, is_deletion): &(String, bool)| credential.judge_push(name, *is_deletion).err();
        let rule = self.updates.iter().find_map(judge)?;
        let rejected = self.updates.iter().map(|update| {
            let why = judge(update).unwrap_or("another branch of this push is refused".into());
            format!("ng {} agent-shim: {why}\n", update.0)
        });
        let lines = ["unpack ok\n".to_owned()].into_iter().chain(rejected);
        let mut report: Vec<_> =
            lines.flat_map(|line| packet(&[], line.as_bytes())).chain(FLUSH.to_vec()).collect();
        if self.capabilities.contains("side-band") {
            report = report.chunks(900).flat_map(|part| packet(&[1], part)).chain(FLUSH.to_vec()).collect();
        }
        Some((rule, self.capabilities.contains("report-status").then_some(report)))
    }
}

fn packet(band: &[u8], data: &[u8]) -> Vec<u8> {
    [format!("{:04x}", 4 + band.len() + data.len()).as_bytes(), band, data].concat()
}
