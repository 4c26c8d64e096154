//! Puts a live session's events on record, within bounds that the session cannot push.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};

use agent_shim_agents::Profile;
use agent_shim_net::{Refusal, Reporter};
use agent_shim_policy::Destination;
use agent_shim_sys::members::SessionId;
use agent_shim_sys::sync::locked;
use agent_shim_trail::{Event, Trail};

/// A program that loops on a refusal must fill neither the disk nor the watcher's memory.
const MAX_DENIALS: usize = 10_000;
const MAX_DENIAL_BYTES: usize = 8 << 20;

pub struct Recorder {
    id: SessionId,
    profile: Option<&'static Profile>,
    trail: Mutex<Trail>,
    denials: Mutex<Denials>,
    /// Whether the hook has seen a tool call.
    pub model_has_acted: AtomicBool,
}

#[derive(Default)]
pub struct Denials {
    pub events: Vec<Event>,
    bytes: usize,
    is_full: bool,
}

impl Recorder {
    pub fn new(id: SessionId, profile: Option<&'static Profile>, trail: Trail) -> Self {
        Self { id, profile, trail: trail.into(), denials: Mutex::default(), model_has_acted: false.into() }
    }

    pub fn trail(&self) -> MutexGuard<'_, Trail> {
        locked(&self.trail)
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

    fn notice(&self, text: String) {
        self.notice(text);
    }

    fn is_optional(&self, destination: &Destination) -> bool {
        let is_listed = |profile: &Profile| profile.optional_hosts.contains(&destination.to_string());
        !self.model_has_acted.load(Ordering::Relaxed) && self.profile.is_some_and(is_listed)
    }
}
