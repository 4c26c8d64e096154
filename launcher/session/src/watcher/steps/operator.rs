//! Answering `steps`, `diff`, `undo` and `allow` while the session runs.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use agent_shim_sys::wire;

use super::{Watch, remotes};
use crate::live::{self, Answer, GrantOutcome, Request};

/// How long an undo may hold the agent's next call.
const TIMEOUT: Duration = Duration::from_secs(600);

/// If it fails, the commands say that the watcher does not answer.
pub fn serve(watch: &'static Watch) {
    let state = watch.steps.state();
    let listener = (!state.is_over).then(|| live::listen(&watch.launch.plan.dirs.state, watch.launch.id));
    drop(state);
    if let Some(Ok(listener)) = listener {
        let work = move || listener.incoming().flatten().for_each(|stream| _ = answer(watch, &stream));
        let _ = std::thread::Builder::new().spawn(work);
    }
}

fn answer(watch: &'static Watch, stream: &UnixStream) -> io::Result<()> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    let request = wire::receive(stream)?;
    if let Request::ListOnce = request {
        return wire::send(stream, &Answer::Done).and_then(|()| wire::send(stream, &watch.grants.once()));
    }
    if let Request::Grant(change) = &request {
        let mut state = watch.steps.state();
        if state.is_over {
            return wire::send(stream, &Answer::Over);
        }
        let outcome = watch.change_grant(change);
        state.set_lifts(watch.lifts());
        if matches!(outcome, GrantOutcome::Holds) {
            state.granted.push(change.to_string());
        }
        return wire::send(stream, &Answer::Done).and_then(|()| wire::send(stream, &outcome));
    }
    let snapshot = watch.fullest_snapshot();
    // What the operator edits once this has been answered is theirs.
    if let Some(state) = Some(watch.steps.state()).filter(|state| watch.may_have_commands(state)) {
        watch.outwait_a_command(state, Duration::ZERO)?;
    }
    remotes::before_a_cut(watch);
    let mut state = watch.steps.state();
    watch.start_tracker(&mut state, snapshot);
    state.cut(None, None, matches!(request, Request::Look { is_full: true }));
    let answer = match &state.failure {
        _ if state.is_over => Answer::Over,
        Some(failure) => Answer::Failed(failure.clone()),
        None => Answer::Done,
    };
    wire::send(stream, &answer)?;
    if let (Request::Rewind(paths), Answer::Done) = (request, answer) {
        // An undo that was killed may have done a part.
        let _ = wire::receive::<()>(stream);
        state.cut(None, Some(&paths), false);

        wire::send(stream, &())?;
    }
    Ok(())
}
