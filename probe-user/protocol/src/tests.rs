use std::io::Write as _;
use std::os::unix::net::UnixStream;

use fastrand::Rng;

use crate::frame::{HEADER, MAX_REQUEST, VERSION};
use crate::*;

fn text(rng: &mut Rng) -> String {
    (0..rng.usize(..20)).map(|_| rng.char(..)).collect()
}

fn texts(rng: &mut Rng) -> Vec<String> {
    (0..rng.usize(..4)).map(|_| text(rng)).collect()
}

fn launch(rng: &mut Rng) -> Launch {
    let (session, agent, worktree) = (text(rng), text(rng), text(rng));
    Launch {
        session,
        agent,
        worktree,
        task: rng.bool().then(|| text(rng)),
        scope: rng.bool().then(|| texts(rng)),
        layers: texts(rng),
    }
}

fn request(rng: &mut Rng) -> Request {
    match rng.u8(..6) {
        0 => Request::Register(launch(rng)),
        1 => Request::Resume { session: text(rng) },
        2 => Request::CatchUp,
        3 => Request::Health,
        4 => Request::Sessions,
        _ => Request::Alerts { follow: rng.bool() },
    }
}

fn slice<'a>(rng: &mut Rng, noise: &'a [u8]) -> &'a [u8] {
    let start = rng.usize(..noise.len());
    &noise[start..rng.usize(start..noise.len())]
}

fn name<'a>(rng: &mut Rng, noise: &'a [u8]) -> Name<'a> {
    Name { base: slice(rng, noise), rest: slice(rng, noise), follows: rng.bool() }
}

fn reply<'a>(rng: &mut Rng, noise: &'a [u8]) -> Reply<'a> {
    let (pid, uid, time, program) = (rng.u32(..), rng.u32(..), rng.i64(..), slice(rng, noise));
    match rng.u8(..6) {
        0 => Reply::Write(Write {
            program,
            action: [Action::Rename, Action::Truncate { length: rng.u64(..) }][rng.usize(..2)],
            first: name(rng, noise),
            second: name(rng, noise),
            modified: rng.bool().then_some(time),
            errno: rng.u16(..),
        }),
        1 => {
            let script = rng.bool().then(|| name(rng, noise));
            Reply::Exec(Exec { program, script, arguments: slice(rng, noise) })
        }
        2 => Reply::Session(Session { launch: launch(rng), uid, user: text(rng), pid, started: time }),
        3 => Reply::Alert(Alert {
            id: rng.u64(..),
            time,
            agent: text(rng),
            pid,
            uid,
            user: text(rng),
            program: text(rng),
            folder: text(rng),
            parents: texts(rng).into_iter().map(|program| Parent { pid, program }).collect(),
            already_running: rng.bool(),
            stopped: false,
        }),
        4 => Reply::CaughtUp { lost: rng.u64(..) },
        _ => Reply::End,
    }
}

fn noise(rng: &mut Rng) -> Vec<u8> {
    (0..300).map(|_| rng.u8(..)).collect()
}

#[test]
fn requests_arrive_as_sent_and_no_part_or_excess_of_one_is_accepted() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..2000 {
        let request = request(&mut rng);
        let mut body = request.encode().unwrap().split_off(HEADER);
        assert_eq!(Request::decode(&body).unwrap(), request);
        assert!(Request::decode(&body[..rng.usize(..body.len())]).is_err());
        body.push(rng.u8(..));
        assert!(Request::decode(&body).is_err());
    }
}

#[test]
fn replies_arrive_as_sent_however_the_stream_is_split_and_a_cut_one_is_an_error() {
    let mut rng = Rng::with_seed(2);
    let noise = noise(&mut rng);
    let replies: Vec<_> = (0..2000).map(|_| reply(&mut rng, &noise)).collect();
    let mut frames = Vec::new();
    replies
        .iter()
        .chain([&Reply::CaughtUp { lost: u64::MAX }])
        .for_each(|reply| reply.append_to(&mut frames));
    frames.pop();
    let (mut probe, launcher) = UnixStream::pair().unwrap();
    std::thread::spawn(move || {
        let mut rest = &frames[..];
        while !rest.is_empty() {
            probe.write_all(rest.split_off(..rng.usize(1..=rest.len().min(200))).unwrap()).unwrap();
        }
    });
    let mut connection = Connection::from(launcher);
    for reply in replies {
        assert_eq!(connection.receive().unwrap(), reply);
    }
    assert!(matches!(connection.receive(), Err(Error::Closed)));
}

#[test]
fn a_damaged_message_is_refused_or_read_as_some_valid_one() {
    let mut rng = Rng::with_seed(3);
    let noise = noise(&mut rng);
    let mut refused = 0;
    for _ in 0..10_000 {
        let mut frame = request(&mut rng).encode().unwrap();
        if rng.bool() {
            frame.clear();
            reply(&mut rng, &noise).append_to(&mut frame);
        }
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(HEADER..frame.len());
            frame[at] = rng.u8(..);
        }
        match Request::decode(&frame[HEADER..]) {
            Ok(request) => {
                assert_eq!(Request::decode(&request.encode().unwrap()[HEADER..]).unwrap(), request)
            }
            Err(_) => refused += usize::from(Reply::decode(&frame[HEADER..]).is_err()),
        }
    }
    assert!(refused > 1000);
}

#[test]
fn oversized_messages_are_refused_from_their_header() {
    assert!(frame::length((MAX_REQUEST as u32).to_le_bytes(), MAX_REQUEST).is_ok());
    assert!(matches!(frame::length([0xff; HEADER], MAX_REQUEST), Err(Error::TooLarge { .. })));
    let request = Request::Resume { session: "x".repeat(MAX_REQUEST) };
    assert!(matches!(request.encode(), Err(Error::TooLarge { .. })));
}

#[test]
fn another_version_is_named_as_such() {
    let error = Request::decode(&[VERSION + 1, 0xff, 0xff]).unwrap_err();
    assert!(error.to_string().contains("install one version of both"), "{error}");
}
