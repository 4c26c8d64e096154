//! The hosts reached and refused, each reported once.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Mutex;

use agent_shim_policy::Destination;
use agent_shim_sys::sync::locked;

use crate::refusal::Refusal;
use crate::tokens::TokenUse;

/// A scan must neither fill the trail nor crowd out the session's other refusals.
const MAX_HOSTS: usize = 2000;

/// Who keeps the session's record.
pub trait Reporter: Sync {
    fn reached(&self, destination: &Destination);
    fn refused(&self, refusal: &Refusal);
    fn token_used(&'static self, used: TokenUse);
    fn token_refused(&self, attempt: TokenUse, rule: String);
    fn notice(&self, text: String);
    /// Whether it is only the agent that tries this host, on an errand of its own.
    fn is_optional(&self, destination: &Destination) -> bool;
}

pub struct HostLog {
    pub report: &'static dyn Reporter,
    reached: Mutex<HashSet<Destination>>,
    done_without: Mutex<HashSet<Destination>>,
    refused: Mutex<HashSet<(Destination, Option<String>)>>,
}

impl HostLog {
    pub fn new(report: &'static dyn Reporter) -> Self {
        Self { report, reached: Mutex::default(), done_without: Mutex::default(), refused: Mutex::default() }
    }

    pub fn reached(&self, destination: &Destination) {
        if self.is_new(&self.reached, destination.clone(), "reached") {
            self.report.reached(destination);
        }
    }

    pub fn refused(&self, refusal: &Refusal) {
        let Refusal { destination, rule, allow } = refusal;
        if self.report.is_optional(destination) {
            if self.is_new(&self.done_without, destination.clone(), "refused") {
                self.report.notice(format!("the agent starts without {destination}: {rule}"));
            }
        } else if self.is_new(&self.refused, (destination.clone(), allow.clone()), "refused") {
            self.report.refused(refusal);
        }
    }

    fn is_new<T: Hash + Eq>(&self, seen: &Mutex<HashSet<T>>, item: T, how: &str) -> bool {
        let mut seen = locked(seen);
        if seen.len() > MAX_HOSTS || !seen.insert(item) {
            return false;
        }
        if seen.len() > MAX_HOSTS {
            self.report.notice(format!("hosts {how} past the first {MAX_HOSTS} are not recorded"));
        }
        seen.len() <= MAX_HOSTS
    }
}
