//! What the product recorded, read as a user would.

use std::process::Command;

use serde_json::Value;

use crate::{Machine, Outcome, Run, Signal, is_alive, send_signal, wait_for, wait_until};

#[derive(PartialEq)]
enum Job {
    Watch,
    Sweep,
    Guard,
    Track,
    Tend,
}

impl Machine {
    /// `agent-shim sessions --all --json`.
    #[track_caller]
    pub fn sessions(&self) -> Vec<Value> {
        self.shim(["sessions", "--all", "--json"]).finish().succeeds().json_lines()
    }

    /// Waits until some session is in `state` (`active`, `ended` or `lost`), and returns it.
    #[track_caller]
    pub fn wait_for_session(&self, state: &str) -> Value {
        wait_for(&format!("a session that is {state}"), || {
            self.sessions().into_iter().find(|session| session["state"] == state)
        })
    }

    /// The live processes that run one of this machine's copies of the launcher, other than to sweep or guard.
    pub fn watchers(&self) -> Vec<u32> {
        self.launchers(Job::Watch)
    }

    /// The children that sweep, or wait to.
    pub fn sweepers(&self) -> Vec<u32> {
        self.launchers(Job::Sweep)
    }

    /// Those that finish a supervised session if its shim is killed.
    pub fn guardians(&self) -> Vec<u32> {
        self.launchers(Job::Guard)
    }

    /// The children that follow steps.
    pub fn trackers(&self) -> Vec<u32> {
        self.launchers(Job::Track)
    }

    /// Those that sync and prune the caches after a session.
    pub fn cache_tenders(&self) -> Vec<u32> {
        self.launchers(Job::Tend)
    }

    #[track_caller]
    pub fn wait_until_tended(&self) {
        crate::wait_until("the caches' upkeep", || {
            self.watchers().is_empty() && self.cache_tenders().is_empty()
        });
    }

    fn launchers(&self, wanted: Job) -> Vec<u32> {
        let is_ours = |pid: &u32| {
            let read = |entry| std::fs::read(format!("/proc/{pid}/{entry}")).unwrap_or_default();
            let job = match &read("comm")[..] {
                b"sweep\n" => Job::Sweep,
                b"steps\n" => Job::Track,
                _ if read("cmdline").starts_with(b"agent-shim\0--guard-session") => Job::Guard,
                _ if read("cmdline").starts_with(b"agent-shim\0--tend-caches") => Job::Tend,
                _ => Job::Watch,
            };
            if job != wanted {
                return false;
            }
            let program = std::fs::read_link(format!("/proc/{pid}/exe"));
            program.is_ok_and(|program| program.starts_with(&self.root) && program.ends_with("agent-shim"))
        };
        let entries = std::fs::read_dir("/proc").unwrap().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_ours).collect()
    }

    /// Kills the watcher of the only session, after its guardian, as a power cut would. Waits until it has gone.
    #[track_caller]
    pub fn kill_watcher(&self) {
        // Its children look like it until they have named themselves.
        let only = || <[_; 1]>::try_from(self.watchers()).ok();
        let [watcher] = crate::wait_for("exactly one watcher", only);
        for pid in self.guardians().into_iter().chain([watcher]) {
            send_signal(pid, Signal::KILL);
            wait_until("the watcher to die", || !is_alive(pid));
        }
    }

    /// Until this is dropped, a sweep gets no further than opening the store.
    pub fn hold_sweeps(&self) -> std::fs::File {
        let ledger = std::fs::File::open(self.path(Self::STATE).join("store/ledger")).unwrap();
        ledger.lock().unwrap();
        ledger
    }

    /// The database itself, to lock or to tamper with.
    pub fn open_trail(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path(Self::STATE).join("trail.db")).unwrap()
    }

    /// `agent-shim log --json`.
    #[track_caller]
    pub fn log(&self) -> Vec<Value> {
        self.shim(["log", "--json"]).finish().succeeds().json_lines()
    }

    /// The events of one kind in the log.
    #[track_caller]
    pub fn events(&self, kind: &str) -> Vec<Value> {
        self.log().into_iter().filter(|event| event["event"] == kind).collect()
    }

    /// Runs `command` to the end with `AGENT_SHIM_REPORT` set, and returns the report too.
    #[track_caller]
    pub fn report(&self, command: &mut Command) -> (Outcome, Value) {
        let path = self.root.join(format!("report-{:x}.json", fastrand::u64(..)));
        let outcome = command.env("AGENT_SHIM_REPORT", &path).finish();
        let Ok(text) = std::fs::read(&path) else { panic!("wrote no report: {outcome}") };
        (outcome, serde_json::from_slice(&text).unwrap())
    }
}
