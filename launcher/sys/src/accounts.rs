//! Users and groups. A static program finds only those in /etc by itself, and asks `getent` about a directory's.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use uzers::os::unix::UserExt;

use crate::sync::locked;

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_AGE: Duration = Duration::from_secs(60);
/// The rest of a longer entry is a group's members.
const MAX_BYTES: u64 = 4096;

pub struct User {
    pub name: String,
    pub home: PathBuf,
}

pub fn user(uid: u32) -> Option<User> {
    if let Some(user) = uzers::get_user_by_uid(uid) {
        return Some(User { name: user.name().to_string_lossy().into(), home: user.home_dir().into() });
    }
    let entry = remembered("passwd", uid.to_string())?;
    let mut fields = entry.split(':');
    Some(User { name: fields.next()?.into(), home: fields.nth(4)?.into() })
}

pub fn group_id(name: &str) -> Option<u32> {
    let listed = uzers::get_group_by_name(name).map(|group| group.gid());
    listed.or_else(|| remembered("group", name.into())?.split(':').nth(2)?.parse().ok())
}

/// A miss is kept too, so that no caller can make the probe start one process after another.
fn remembered(database: &'static str, key: String) -> Option<String> {
    type Answers = BTreeMap<(&'static str, String), (Instant, Option<String>)>;
    static ANSWERS: Mutex<Answers> = Mutex::new(BTreeMap::new());
    let mut answers = locked(&ANSWERS);
    answers.retain(|_, (time, _)| time.elapsed() < MAX_AGE);
    let ask = |(_, key): &(_, String)| (Instant::now(), getent(database, key));
    answers.entry((database, key)).or_insert_with_key(ask).1.clone()
}

fn getent(database: &str, key: &str) -> Option<String> {
    let (ours, theirs) = UnixStream::pair().ok()?;
    ours.set_read_timeout(Some(TIMEOUT)).ok()?;
    let mut child = Command::new("/usr/bin/getent")
        .args([database, key])
        .env_clear()
        .stdin(Stdio::null())
        .stdout(OwnedFd::from(theirs))
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    let line = BufReader::new(ours.take(MAX_BYTES)).split(b'\n').next();
    let _ = child.kill().and_then(|()| child.wait());
    Some(String::from_utf8_lossy(&line?.ok()?).into())
}
