//! What the probe and a launcher read from each other.

use std::io::Write as _;
use std::os::unix::net::UnixStream;
use std::path::Path;

use agent_shim_probe_protocol::{
    Action, Alert, Connection, Exec, Health, Launch, Name, Parent, Reply, Request, Session, Write, frame,
};

use crate::Target;

const REQUEST: u8 = 0;
const REPLIES: u8 = 1;

pub fn prepare(_: &Path) -> Target {
    let text = || String::from("ab");
    let launch =
        Launch { session: text(), task: Some(text()), scope: Some(vec![text()]), ..Launch::default() };
    let requests = [
        Request::Register(launch.clone()),
        Request::Resume { session: text() },
        Request::Alerts { follow: true },
    ];
    let (program, first) = (b"/bin/sh", Name { base: b"/work", rest: b"../a", follows: true });
    let action = Action::Truncate { length: 1 << 40 };
    let replies = [
        Reply::Write(Write { program, action, first, second: first, modified: Some(-1), errno: 13 }),
        Reply::Exec(Exec { program, script: Some(first), arguments: b"sh\0-c\0" }),
        Reply::Session(Session { launch, uid: 1000, user: text(), pid: 2, started: 3 }),
        Reply::Health(Health {
            version: text(),
            started: 1,
            watched_cgroup: Some(text()),
            operator: true,
            unchecked_execs: 2,
        }),
        Reply::Alert(Alert {
            id: 1,
            time: 2,
            agent: text(),
            pid: 3,
            uid: 4,
            user: text(),
            program: text(),
            folder: text(),
            parents: vec![Parent { pid: 1, program: text() }],
            already_running: false,
            stopped: false,
        }),
    ];
    let replies = replies.map(|reply| {
        let mut frames = Vec::new();
        [reply, Reply::End].iter().for_each(|reply| reply.append_to(&mut frames));
        (REPLIES, frames)
    });
    let requests = requests.map(|request| (REQUEST, request.encode().unwrap().split_off(frame::HEADER)));
    Target::new(requests.into_iter().chain(replies), |kind, input| match kind {
        REQUEST => request(input),
        _ => replies_until_end(input),
    })
}

fn request(body: &[u8]) -> Option<()> {
    let request = Request::decode(body).ok()?;
    assert_eq!(Request::decode(&request.encode().ok()?[frame::HEADER..]).unwrap(), request);
    Some(())
}

fn replies_until_end(frames: &[u8]) -> Option<()> {
    let (mut probe, launcher) = UnixStream::pair().unwrap();
    probe.set_nonblocking(true).unwrap();
    probe.write_all(frames).ok()?;
    drop(probe);
    let mut connection = Connection::from(launcher);
    loop {
        let (reply, mut again) = (connection.receive().ok()?, Vec::new());
        reply.append_to(&mut again);
        assert_eq!(Reply::decode(&again[frame::HEADER..]).unwrap(), reply);
        if reply == Reply::End {
            return Some(());
        }
    }
}
