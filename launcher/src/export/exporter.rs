//! Takes the events of one or more trails to one receiver, each trail's in order.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use agent_shim_sys::terminal::{counted, say};
use agent_shim_trail::{Logged, Trail};
use anyhow::{Context, Result, bail, ensure};
use ureq::http::StatusCode;

use super::Format;
use super::config::Target;
use super::feed::{Feed, Stamp};
use super::http::{Answer, Client};
use super::progress::Progress;

const BATCH: u32 = 256;
const MIN_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(60);

pub struct Exporter {
    format: &'static Format,
    client: Client,
    /// The time from which a new trail's events are sent.
    first: i64,
    /// Halved whenever the receiver finds a request too large.
    batch: u32,
    /// What the receiver's last `Retry-After` asked for.
    asked_pause: Duration,
    rejected: u64,
}

/// What is known of a trail between rounds.
#[derive(Default)]
struct Turn {
    /// How its files were when all had been sent.
    stamp: Option<Stamp>,
    /// After a failure: the last pause, and its end.
    pause: Option<(Duration, Instant)>,
    failure: Option<String>,
}

impl Exporter {
    pub fn new(format: &'static Format, target: Target, first: i64) -> Self {
        Self {
            format,
            client: Client::new(target),
            first,
            batch: BATCH,
            asked_pause: Duration::ZERO,
            rejected: 0,
        }
    }

    /// Sends events as they come, and waits out any failure. Trails take turns, a batch at a time.
    pub fn keep_up(&mut self, interval: Duration, mut feeds: impl FnMut() -> Vec<Feed>) -> ! {
        let mut turns = HashMap::<PathBuf, Turn>::new();
        loop {
            let mut has_more = false;
            for feed in feeds() {
                has_more |= self.take_turn(&feed, turns.entry(feed.progress.clone()).or_default());
                std::thread::sleep(std::mem::take(&mut self.asked_pause));
            }
            if !has_more {
                std::thread::sleep(interval);
            }
        }
    }

    fn take_turn(&mut self, feed: &Feed, turn: &mut Turn) -> bool {
        let stamp = feed.stamp();
        if turn.pause.map_or(stamp.is_some() && stamp == turn.stamp, |(_, end)| Instant::now() < end) {
            return false;
        }
        let outcome = self.advance(feed).map_err(|error| format!("{error:#}"));
        match &outcome {
            Err(failure) if turn.failure.as_ref() != Some(failure) => say(failure),
            Ok(false) if turn.failure.is_some() => say(format_args!("{}: caught up", self.name(feed))),
            _ => {}
        }
        match &outcome {
            Ok(true) => (turn.stamp, turn.pause) = (None, None),
            Ok(false) => *turn = Turn { stamp, ..Turn::default() },
            Err(failure) => {
                let pause = turn.pause.map_or(MIN_PAUSE, |(last, _)| MAX_PAUSE.min(last * 2));
                // So that many machines do not come back at one moment.
                let jitter = pause * (agent_shim_sys::random::number().unwrap_or(0) % 50) as u32 / 100;
                (turn.pause, turn.failure) =
                    (Some((pause, Instant::now() + pause + jitter)), Some(failure.clone()));
            }
        }
        outcome == Ok(true)
    }

    /// Sends all that is waiting, and fails if any of it did not arrive.
    pub fn catch_up(&mut self, feeds: &[Feed]) -> Result<()> {
        let whole = |feed| {
            while self.advance(feed)? {}
            Ok(())
        };
        all(feeds.iter().map(whole))?;
        ensure!(
            self.rejected == 0,
            "{}: {} did not arrive",
            self.format.cursor.name(),
            events(self.rejected)
        );
        Ok(())
    }

    fn name(&self, feed: &Feed) -> String {
        let whose = feed.owner.map(|_| format!(", for {}", feed.source.user));
        format!("{}{}", self.format.cursor.name(), whose.unwrap_or_default())
    }

    /// Sends one batch and notes how that went. Returns whether there may be more.
    fn advance(&mut self, feed: &Feed) -> Result<bool> {
        let file = feed.progress_file(self.format.cursor);
        let before = Progress::read(&file)?;
        let mut progress = Progress { failure: None, ..before.clone() };
        let outcome = self.send_batch(feed, &mut progress);
        progress.failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
        if progress != before {
            progress.write(&file)?;
        }
        // Retention keeps what has yet to be sent.
        if let Some(sent) =
            progress.sent.filter(|it| feed.owner.is_none() && Some(it) != before.sent.as_ref())
        {
            Trail::open(&feed.state)?.move_cursor(self.format.cursor, sent.seq)?;
        }
        outcome.with_context(|| self.name(feed))
    }

    fn send_batch(&mut self, feed: &Feed, progress: &mut Progress) -> Result<bool> {
        let batch =
            feed.read(&progress.query(feed, self.first, self.batch)).context("cannot read the trail")?;
        let (records, name) = (batch.records()?, self.name(feed));
        let records: Vec<&Logged> = records.iter().filter(|it| (self.format.wants)(it)).collect();
        let stretch = &batch.stretch;
        if !records.is_empty() {
            let host = self.client.target.url.host().unwrap_or_default();
            let failure = format!("cannot send to {host}, so events wait in the trail");
            let answer =
                self.client.post(&(self.format.encode)(&feed.source, &records)).context(failure.clone())?;
            if answer.status == StatusCode::PAYLOAD_TOO_LARGE && self.batch > 1 && stretch.events.len() > 1 {
                self.batch = self.batch.min(stretch.events.len() as u32) / 2;
                return Ok(true);
            }
            let (count, reason) = self.rejected_of(&answer, records.len() as u64).context(failure)?;
            if count > 0 {
                say(format_args!("{name}: the receiver rejected {} for good: {reason}", events(count)));
                (progress.rejected, progress.rejection) = (progress.rejected + count, Some(reason));
                self.rejected += count;
            } else if !reason.is_empty() {
                say(format_args!("{name}: the receiver warns: {reason}"));
            }
            if answer.status == StatusCode::PAYLOAD_TOO_LARGE {
                self.batch = BATCH;
            }
        }
        stretch
            .edits
            .iter()
            .take(10)
            .for_each(|edit| say(format_args!("{name}: the trail was edited: {edit}")));
        if stretch.pruned > 0 && progress.sent.as_ref().is_some_and(|sent| sent.seq > 0) {
            say(format_args!("{name}: the trail pruned {} before their turn", events(stretch.pruned as u64)));
            progress.pruned = progress.pruned.saturating_add(stretch.pruned as u64);
        }
        let before = progress.sent.replace(stretch.end.clone());
        if batch.is_broken && progress.broken.is_none() {
            progress.broken = before.clone();
        }
        progress.time = stretch.events.last().map(|last| last.time.as_millisecond()).or(progress.time);
        Ok(progress.sent != before)
    }

    /// How many of `count` records are lost, and why. Fails if they are to be sent again.
    fn rejected_of(&mut self, answer: &Answer, count: u64) -> Result<(u64, String)> {
        let Answer { status, body, .. } = answer;
        let shorten = |text: &str| text.chars().take(300).collect::<String>();
        if status.is_success() {
            let (rejected, reason) = (self.format.partial)(body);
            return Ok((rejected.min(count), shorten(reason)));
        }
        // A wrong key or address says nothing against these events, and would cost all others too.
        let is_set_up =
            status.as_u16() < 400 || matches!(status.as_u16(), 401..=405 | 407 | 408 | 410 | 415 | 421);
        if is_set_up || (self.format.is_passing)(status.as_u16()) {
            self.asked_pause = answer.retry_after;
            bail!("it answered {status}");
        }
        Ok((count, shorten(format!("{status} {}", body["message"].as_str().unwrap_or_default()).trim())))
    }
}

/// Goes through every outcome, says each failure but the last, and returns that.
pub fn all(outcomes: impl Iterator<Item = Result<()>>) -> Result<()> {
    let last = outcomes.filter_map(Result::err).reduce(|earlier, next| {
        say(format_args!("{earlier:#}"));
        next
    });
    last.map_or(Ok(()), Err)
}

fn events(count: u64) -> String {
    counted(count as usize, "event")
}
