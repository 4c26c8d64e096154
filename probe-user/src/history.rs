//! Each session's start, end and verdict, and the head of its trail. Entries are only ever added, one JSON
//! object a line, to a file for each user, so nobody can push out another's.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use agent_shim_probe_protocol::{Entry, Fact};

/// A file of this size replaces the user's older one. A session takes under a kilobyte.
const MAX_FILE_BYTES: u64 = 32 << 20;

pub struct History {
    folder: PathBuf,
    writing: Mutex<()>,
}

impl History {
    pub fn open(state: &Path) -> io::Result<Self> {
        let folder = state.join("history");
        fs::create_dir_all(&folder).map(|()| Self { folder, writing: Mutex::default() })
    }

    /// The older one first.
    fn files(&self, uid: u32) -> [PathBuf; 2] {
        ["old", "jsonl"].map(|ending| self.folder.join(format!("{uid}.{ending}")))
    }

    pub fn add(&self, uid: u32, session: &str, fact: Fact) {
        let entry =
            Entry { time: crate::now(), uid, user: crate::user_name(uid), session: session.into(), fact };
        let [older, current] = self.files(uid);
        let append = || -> io::Result<()> {
            let json = serde_json::to_string(&entry)?;
            tracing::info!("session {json}");
            let _alone = self.writing.lock().unwrap();
            if current.metadata().is_ok_and(|file| file.len() > MAX_FILE_BYTES) {
                fs::rename(&current, older)?;
            }
            // The newline comes first, so that half a line from a crash costs no other entry.
            File::options().append(true).create(true).open(current)?.write_all(format!("\n{json}").as_bytes())
        };
        if let Err(error) = append() {
            tracing::warn!(%error, "a session's entry is only in this log");
        }
    }

    /// Reads as it goes, since any user can ask many times at once.
    pub fn read(&self, visible: impl Fn(u32) -> bool) -> io::Result<impl Iterator<Item = Entry>> {
        let uid_of = |file: fs::DirEntry| file.path().file_stem()?.to_str()?.parse().ok();
        let users: BTreeSet<u32> = fs::read_dir(&self.folder)?.flatten().filter_map(uid_of).collect();
        let paths: Vec<_> =
            users.into_iter().filter(|&uid| visible(uid)).flat_map(|uid| self.files(uid)).collect();
        let files = paths.into_iter().flat_map(File::open);
        let lines = files.flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
        Ok(lines.filter_map(|line| serde_json::from_slice(&line).ok()))
    }
}
