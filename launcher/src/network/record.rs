//! The hosts reached and refused, each on record once.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Mutex;
use std::sync::atomic::Ordering;

use agent_shim_policy::Destination;

use super::Refusal;
use crate::locks::locked;
use crate::trail::Event;
use crate::watcher::Watch;

/// A scan must neither fill the trail nor crowd out the session's other refusals.
const MOST_HOSTS: usize = 2000;

pub struct Record {
    watch: &'static Watch,
    reached: Mutex<HashSet<Destination>>,
    done_without: Mutex<HashSet<Destination>>,
    refused: Mutex<HashSet<(Destination, Option<String>)>>,
}

impl Record {
    pub fn new(watch: &'static Watch) -> Self {
        Self { watch, reached: Mutex::default(), done_without: Mutex::default(), refused: Mutex::default() }
    }

    pub fn reached(&self, destination: &Destination) {
        if self.is_new(&self.reached, destination.clone(), "reached") {
            self.watch.log(&Event::HostReached { host: destination.to_string() });
        }
    }

    pub(super) fn refused(&self, Refusal { destination, rule, allow }: &Refusal) {
        // The agent's own errands at each start are not the operator's concern. A command's are.
        let is_optional = self.watch.launch.plan.needs.optional_hosts.contains(&&*destination.to_string());
        if is_optional && !self.watch.model_has_acted.load(Ordering::Relaxed) {
            if self.is_new(&self.done_without, destination.clone(), "refused") {
                self.watch.notice(format!("the agent starts without {destination}: {rule}"));
            }
            return;
        }
        if self.is_new(&self.refused, (destination.clone(), allow.clone()), "refused") {
            self.watch.deny(Event::HostDenied {
                host: destination.to_string(),
                rule: rule.clone(),
                allow: allow.clone(),
            });
        }
    }

    fn is_new<T: Hash + Eq>(&self, seen: &Mutex<HashSet<T>>, item: T, how: &str) -> bool {
        let mut seen = locked(seen);
        if seen.len() > MOST_HOSTS || !seen.insert(item) {
            return false;
        }
        if seen.len() > MOST_HOSTS {
            self.watch.notice(format!("hosts {how} past the first {MOST_HOSTS} are not recorded"));
        }
        seen.len() <= MOST_HOSTS
    }
}
