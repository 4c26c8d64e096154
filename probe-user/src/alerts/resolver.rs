//! Resolving the links in a path that a user chose, without waiting on a file system that hangs.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use super::agents::Agent;

const TIMEOUT: Duration = Duration::from_millis(500);
/// As many as the kernel follows.
const MAX_LINKS: usize = 40;
const MAX_WRAPPER: u64 = 64 << 10;

pub struct Script {
    pub real: PathBuf,
    pub size: u64,
    /// Only of a small one that has an agent's path.
    pub text: Vec<u8>,
}

pub struct Resolver {
    questions: SyncSender<(PathBuf, u32)>,
    answers: Receiver<Option<Script>>,
    is_stuck: bool,
}

impl Resolver {
    pub fn start() -> Self {
        let ((questions, asked), (answer, answers)) = (sync_channel::<(PathBuf, u32)>(1), sync_channel(1));
        std::thread::spawn(move || asked.iter().try_for_each(|(path, uid)| answer.send(script(&path, uid))));
        Self { questions, answers, is_stuck: false }
    }

    /// A regular file that `uid` can reach. While an earlier path hangs, there is none.
    pub fn real_file(&mut self, path: &Path, uid: u32) -> Option<Script> {
        if self.is_stuck {
            self.answers.try_recv().ok()?;
        }
        self.questions.send((path.to_owned(), uid)).ok()?;
        let answer = self.answers.recv_timeout(TIMEOUT);
        self.is_stuck = answer.is_err();
        answer.ok()?
    }
}

fn script(path: &Path, uid: u32) -> Option<Script> {
    let real = resolve(path, uid)?;
    let size = real.metadata().ok().filter(|found| found.is_file())?.len();
    let mut text = Vec::new();
    if size <= MAX_WRAPPER && Agent::at(path).or(Agent::at(&real)).is_some() {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(&real);
        let _ = file.and_then(|file| file.take(MAX_WRAPPER).read_to_end(&mut text));
    }
    Some(Script { real, size, text })
}

pub fn resolve(path: &Path, uid: u32) -> Option<PathBuf> {
    let (mut real, mut links_left) = (PathBuf::from("/"), MAX_LINKS);
    walk(&mut real, path, uid, &mut links_left).map(|()| real)
}

/// The probe can enter any folder, and an alert must not tell a user what lies in one that is closed to them.
fn walk(real: &mut PathBuf, path: &Path, uid: u32, links_left: &mut usize) -> Option<()> {
    for component in path.components() {
        let may_enter =
            |folder: std::fs::Metadata| uid == 0 || folder.uid() == uid || folder.mode() & 0o011 == 0o011;
        if component != Component::RootDir && !real.metadata().is_ok_and(may_enter) {
            return None;
        }
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = real.pop(),
            _ => real.push(component),
        }
        // Links in /proc lead wherever their process can go.
        if real.starts_with("/proc") {
            return None;
        }
        if let Ok(target) = real.read_link() {
            *links_left = links_left.checked_sub(1)?;
            real.pop();
            walk(real, &target, uid, links_left)?;
        }
    }
    Some(())
}
