//! Listening to the probe for as long as a session lives.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use agent_shim_probe_protocol::{Connection, Error, Reply, Request};
use agent_shim_sweep::Findings;
use anyhow::Result;

use super::activity::{Activity, Watched};
use super::registration::accepted;

const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// How long the last events may take. There can be megabytes of them.
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Client {
    watch: Watched,
    state: Mutex<State>,
    progress: Condvar,
}

struct State {
    activity: Activity,
    /// Present while the probe is connected.
    stream: Option<UnixStream>,
    /// Requests to catch up that have not been answered.
    awaited: usize,
}

impl Client {
    pub fn start(watch: Watched, connection: Connection) -> Result<&'static Self> {
        let stream = Some(connection.stream().try_clone()?);
        let state = Mutex::new(State { activity: Activity::new(watch), stream, awaited: 0 });
        let client: &Self = Box::leak(Box::new(Self { watch, state, progress: Condvar::new() }));
        std::thread::Builder::new().spawn(|| client.attend(connection))?;
        Ok(client)
    }

    /// If the listening thread panics, the probe's last answer never comes, and that is a gap.
    fn state(&self) -> MutexGuard<'_, State> {
        agent_shim_sys::sync::locked(&self.state)
    }

    fn attend(&self, mut connection: Connection) {
        loop {
            while let Ok(reply) = connection.receive() {
                let mut state = self.state();
                state.activity.take(&reply);
                if let Reply::CaughtUp { .. } = reply {
                    state.awaited = state.awaited.saturating_sub(1);
                    self.progress.notify_all();
                }
            }
            let mut state = self.state();
            (state.stream, state.awaited) = (None, 0);
            state.activity.interrupt();
            drop(state);
            self.progress.notify_all();

            let Ok(resumed) = self.resume() else { return };
            connection = resumed;
            self.state().stream = connection.stream().try_clone().ok();
            self.watch.recorder.notice("the probe came back, and watches the session again");
        }
    }

    /// Waits for a probe to be there again. Fails if it does not know the session.
    fn resume(&self) -> Result<Connection, Error> {
        let Watched { plan, id, .. } = self.watch;
        let request = Request::Resume { session: id.to_string() };
        loop {
            std::thread::sleep(RETRY_INTERVAL);
            match Connection::ask(super::socket(&plan.policy), &request).and_then(accepted) {
                Err(Error::Io(_) | Error::Closed) => {}
                outcome => return outcome,
            }
        }
    }

    /// Waits for the session's last event so far, and adds to the findings of a sweep that has just ended.
    /// Returns how many violations it put at the end.
    pub fn add_findings(&self, findings: &mut Findings) -> usize {
        let mut state = self.state();
        if let Some(mut stream) = state.stream.as_ref() {
            // If this fails the connection is broken, which the listening thread reports.
            let _ = Request::CatchUp.encode().map(|request| stream.write_all(&request));
            state.awaited += 1;
        }
        let waited = self.progress.wait_timeout_while(state, TIMEOUT, |state| state.awaited > 0);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let is_caught_up = state.awaited == 0;
        state.activity.add_to(findings, is_caught_up)
    }
}
