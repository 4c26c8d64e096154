//! Resolving the links in a path that a user chose, without waiting on a file system that hangs.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_millis(500);

pub struct Resolver {
    questions: SyncSender<PathBuf>,
    answers: Receiver<Option<PathBuf>>,
    is_stuck: bool,
}

impl Resolver {
    pub fn start() -> Self {
        let ((questions, asked), (answer, answers)) = (sync_channel::<PathBuf>(1), sync_channel(1));
        std::thread::spawn(move || {
            asked
                .iter()
                .try_for_each(|path| answer.send(path.canonicalize().ok().filter(|real| real.is_file())))
        });
        Self { questions, answers, is_stuck: false }
    }

    /// The real path of a regular file. While an earlier path hangs, there is none.
    pub fn real_file(&mut self, path: &Path) -> Option<PathBuf> {
        if self.is_stuck {
            self.answers.try_recv().ok()?;
        }
        self.questions.send(path.to_owned()).ok()?;
        let answer = self.answers.recv_timeout(PATIENCE);
        self.is_stuck = answer.is_err();
        answer.ok()?
    }
}
