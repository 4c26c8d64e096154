//! What `install --system` changed, kept so that exactly that can be undone.

use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use agent_shim_fs::files::replace;
use agent_shim_sys::terminal::say;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::is_taken;

/// The package's scripts look for it too.
pub const RECORD: &str = "/var/lib/agent-shim/installed.json";

/// One thing that `install --system` did.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Folder(PathBuf),
    /// With its size and time, so that one that was changed since is left alone.
    File(PathBuf, u64, (i64, i64)),
    Link {
        link: PathBuf,
        target: PathBuf,
    },
    Moved {
        from: PathBuf,
        to: PathBuf,
    },
    /// A service, with the command that takes it away.
    Started {
        undo: Vec<String>,
    },
}

/// The changes in order. It is saved after each, so that half an installation can be undone too.
pub struct Record(Vec<Change>);

impl Record {
    pub fn read() -> Result<Self> {
        ensure!(rustix::process::geteuid().is_root(), "this changes the system; run it with sudo");
        // Every user must be able to read what is made here.
        rustix::process::umask(0o022.into());
        let changes = match fs::read(RECORD) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            json => serde_json::from_slice(&json?),
        };
        changes.map(Self).with_context(|| format!("{RECORD} is damaged; remove it, and the shims by hand"))
    }

    /// Returns whether there was anything to undo.
    pub fn undo(mut self) -> Result<bool> {
        if !Path::new(RECORD).exists() {
            return Ok(false);
        }
        while let Some(change) = self.0.pop() {
            change.undo()?;
            self.save()?;
        }
        fs::remove_file(RECORD)?;
        // It stays if anything else is kept in it.
        let _ = fs::remove_dir(Path::new(RECORD).with_file_name(""));
        Ok(true)
    }

    fn save(&self) -> Result<()> {
        let (file, json) = (Path::new(RECORD), serde_json::to_vec_pretty(&self.0)?);
        let saved = fs::create_dir_all(file.with_file_name("")).and_then(|()| replace(file, &json, 0o644));
        saved.with_context(|| format!("cannot write {RECORD}"))
    }

    pub fn add(&mut self, change: Change) -> Result<()> {
        self.0.retain(|earlier| *earlier != change);
        self.0.push(change);
        self.save()
    }

    pub fn has_made(&self, path: &Path) -> bool {
        Change::at(path).is_ok_and(|now| self.0.contains(&now))
    }

    pub fn make(&mut self, path: &Path, change: impl FnOnce() -> io::Result<Change>) -> Result<()> {
        let absent: Vec<_> = path.ancestors().skip(1).take_while(|dir| !dir.exists()).collect();
        for dir in absent.into_iter().rev() {
            fs::create_dir(dir).with_context(|| format!("cannot make {}", dir.display()))?;
            self.add(Change::Folder(dir.into()))?;
        }
        let before = Change::at(path).ok();
        let change = change().with_context(|| format!("cannot write {}", path.display()))?;
        self.0.retain(|earlier| Some(earlier) != before.as_ref());
        match &change {
            Change::Moved { from, to } => say(format_args!("kept {} as {}", from.display(), to.display())),
            _ => say(format_args!("wrote {}", path.display())),
        }
        self.add(change)
    }

    pub fn write(&mut self, path: &Path, content: &[u8], mode: u32) -> Result<()> {
        if !path.is_symlink() && fs::read(path).is_ok_and(|old| old == content) {
            return Ok(());
        }
        self.make(path, || replace(path, content, mode).and_then(|()| Change::at(path)))
    }

    /// By rename, since a shim may be starting.
    pub fn link(&mut self, link: &Path, target: &Path) -> Result<()> {
        let new = link.with_added_extension(std::process::id().to_string());
        self.make(link, || {
            symlink(target, &new).and_then(|()| fs::rename(&new, link)).and_then(|()| Change::at(link))
        })
    }
}

impl Change {
    /// The making of the file or link as it is now.
    fn at(path: &Path) -> io::Result<Self> {
        let found = path.symlink_metadata()?;
        Ok(match path.read_link() {
            Ok(target) => Self::Link { link: path.into(), target },
            Err(_) => Self::File(path.into(), found.len(), (found.mtime(), found.mtime_nsec())),
        })
    }

    fn undo(&self) -> Result<()> {
        match self {
            Self::Folder(dir) => _ = fs::remove_dir(dir),
            Self::File(path, ..) | Self::Link { link: path, .. } => {
                if Self::at(path).is_ok_and(|now| now == *self) {
                    fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
                }
            }
            Self::Moved { from, to } if is_taken(to) && is_taken(from) => {
                say(format_args!("{} is no shim, so it stays, and so does {}", from.display(), to.display()));
            }
            Self::Moved { from, to } if is_taken(to) => {
                fs::rename(to, from).with_context(|| format!("cannot restore {}", from.display()))?;
            }
            Self::Started { undo } if has_systemd() && Path::new(&undo[0]).exists() => run(undo)?,
            Self::Moved { .. } | Self::Started { .. } => {}
        }
        Ok(())
    }
}

pub fn has_systemd() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

pub fn run(words: &[impl AsRef<str>]) -> Result<()> {
    let words: Vec<_> = words.iter().map(AsRef::as_ref).collect();
    let succeeded = Command::new(words[0]).args(&words[1..]).status().is_ok_and(|status| status.success());
    ensure!(succeeded, "`{}` failed; mend that, and run this again", words.join(" "));
    Ok(())
}
