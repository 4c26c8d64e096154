//! Puts a live session's events on record, within bounds that the session cannot push.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use agent_shim_agents::Profile;
use agent_shim_net::tokens::TokenUse;
use agent_shim_net::{Refusal, Reporter};
use agent_shim_policy::Destination;
use agent_shim_sys::members::SessionId;
use agent_shim_sys::sync::locked;
use agent_shim_trail::{Event, Trail};

/// A program that loops on a refusal must fill neither the disk nor the watcher's memory.
const MAX_DENIALS: usize = 10_000;
const MAX_DENIAL_BYTES: usize = 8 << 20;
const MAX_USES: usize = 20_000;
const BATCH_TIME: Duration = Duration::from_millis(100);

pub struct Recorder {
    id: SessionId,
    profile: Option<&'static Profile>,
    trail: Mutex<Trail>,
    denials: Mutex<Denials>,
    uses: Mutex<Uses>,
    /// Whether the hook has seen a tool call.
    pub model_has_acted: AtomicBool,
}

#[derive(Default)]
pub struct Denials {
    pub events: Vec<Event>,
    bytes: usize,
    is_full: bool,
}

/// Uses of tokens. They are written in batches, so that no request waits for the disk.
#[derive(Default)]
struct Uses {
    pending: Vec<Event>,
    /// Of reads and of changes, so that the former cannot crowd out the latter.
    counts: [usize; 2],
}

impl Recorder {
    pub fn new(id: SessionId, profile: Option<&'static Profile>, trail: Trail) -> Self {
        Self {
            id,
            profile,
            trail: trail.into(),
            denials: Mutex::default(),
            uses: Mutex::default(),
            model_has_acted: false.into(),
        }
    }

    /// With all that has happened so far in it.
    pub fn trail(&self) -> MutexGuard<'_, Trail> {
        let trail = locked(&self.trail);
        let pending = std::mem::take(&mut locked(&self.uses).pending);
        if !pending.is_empty() {
            let _ = trail.write(|| pending.iter().try_for_each(|event| trail.log(Some(self.id), event)));
        }
        trail
    }

    pub fn denials(&self) -> MutexGuard<'_, Denials> {
        locked(&self.denials)
    }

    /// What has happened stands even if the trail cannot take it.
    pub fn log(&self, event: &Event) {
        let _ = self.trail().log(Some(self.id), event);
    }

    pub fn notice(&self, text: impl Into<String>) {
        self.log(&Event::Notice { text: text.into() });
    }

    /// Records a refusal.
    pub fn deny(&self, mut event: Event) {
        let mut denials = self.denials();
        if denials.is_full {
            return;
        }
        denials.bytes += serde_json::to_string(&event).map_or(0, |json| json.len());
        if denials.events.len() == MAX_DENIALS || denials.bytes > MAX_DENIAL_BYTES {
            event = Event::Notice {
                text: format!("refusals past the first {} are not recorded", denials.events.len()),
            };
            denials.is_full = true;
        }
        self.log(&event);
        denials.events.push(event);
    }
}

impl Reporter for Recorder {
    fn reached(&self, destination: &Destination) {
        self.log(&Event::HostReached { host: destination.to_string() });
    }

    fn refused(&self, Refusal { destination, rule, allow }: &Refusal) {
        self.deny(Event::HostDenied {
            host: destination.to_string(),
            rule: rule.clone(),
            allow: allow.clone(),
        });
    }

    fn token_used(&'static self, TokenUse { token, host, method, path }: TokenUse) {
        let (mut uses, is_change) = (locked(&self.uses), !matches!(&*method, "GET" | "HEAD"));
        uses.counts[usize::from(is_change)] += 1;
        let event = match uses.counts[usize::from(is_change)].checked_sub(MAX_USES + 1) {
            None => Event::TokenUsed { token, host, method, path },
            Some(0) => {
                let kind = if is_change { "changes" } else { "reads" };
                Event::Notice {
                    text: format!("{kind} with a token past the first {MAX_USES} are not recorded"),
                }
            }
            Some(_) => return,
        };
        uses.pending.push(event);
        if uses.pending.len() == 1 {
            let _ = std::thread::Builder::new().spawn(move || {
                std::thread::sleep(BATCH_TIME);
                drop(self.trail());
            });
        }
    }

    fn token_refused(&self, TokenUse { token, host, method, path }: TokenUse, rule: String) {
        self.deny(Event::TokenDenied { token, host, method, path, rule });
    }

    fn notice(&self, text: String) {
        self.notice(text);
    }

    fn is_optional(&self, destination: &Destination) -> bool {
        let is_listed = |profile: &Profile| profile.optional_hosts.contains(&destination.to_string());
        !self.model_has_acted.load(Ordering::Relaxed) && self.profile.is_some_and(is_listed)
    }
}
