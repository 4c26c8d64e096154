//! Where a name that a syscall was given led.
//!
//! For calls such as `rename` the kernel's own path is out of the probe's reach, so it sends the folder that
//! the call started from and the caller's text. Links and folders that the session made are known from its
//! events, even if they are gone again. Any other is read from the disk.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;

use agent_shim_probe_protocol::{Action, Name};

use crate::paths::MOST_LINKS;
use crate::sweep::disk;

const MAX_KNOWN: usize = 50_000;

#[derive(Clone)]
enum Kind {
    Folder,
    Link(Vec<u8>),
}

#[derive(Default)]
pub struct Links {
    known: BTreeMap<Vec<u8>, Kind>,
}

impl Links {
    /// `None` if the way leads through `/proc`, whose links mean something else to each process.
    pub fn resolve(&mut self, name: Name) -> Option<Vec<u8>> {
        let mut path = Vec::with_capacity(name.base.len() + name.rest.len() + 1);
        path.extend_from_slice(name.base);
        let mut links_left = MOST_LINKS;
        self.walk(&mut path, name.rest, Last { follows: name.follows, is_folder: false }, &mut links_left)?;
        Some(path)
    }

    fn walk(&mut self, path: &mut Vec<u8>, text: &[u8], last: Last, links_left: &mut usize) -> Option<()> {
        let mut names =
            text.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b".")).peekable();
        while let Some(name) = names.next() {
            if name == b".." {
                go_up(path);
                continue;
            }
            disk::push(path, name);
            if path.starts_with(b"/proc/") {
                return None;
            }
            let step = if names.peek().is_some() { Last { follows: true, is_folder: true } } else { last };
            if step.follows
                && let Some(target) = self.target(path, step.is_folder)
            {
                *links_left = links_left.checked_sub(1)?;
                if target.starts_with(b"/") {
                    path.truncate(1)
                } else {
                    go_up(path)
                }
                self.walk(path, &target, step, links_left)?;
            }
        }
        Some(())
    }

    fn target(&mut self, path: &[u8], is_folder: bool) -> Option<Vec<u8>> {
        let kind = self.known.get(path).cloned().unwrap_or_else(|| {
            let read = fs::read_link(disk::as_path(path));
            let kind = read.map_or(Kind::Folder, |target| Kind::Link(target.into_os_string().into_vec()));
            if is_folder {
                self.learn(path, kind.clone());
            }
            kind
        });
        if let Kind::Link(target) = kind { Some(target) } else { None }
    }

    fn learn(&mut self, path: &[u8], kind: Kind) {
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        self.known.insert(path.to_vec(), kind);
    }

    pub fn is_folder(&self, path: &[u8]) -> bool {
        matches!(self.known.get(path), Some(Kind::Folder))
    }

    /// Takes in a call that succeeded. For `Symlink`, `second` is the link's text.
    pub fn apply(&mut self, action: Action, first: &[u8], second: &[u8]) {
        match action {
            Action::Mkdir => self.learn(first, Kind::Folder),
            Action::Symlink => self.learn(first, Kind::Link(second.to_vec())),
            Action::Unlink | Action::Rmdir | Action::Create => _ = self.known.remove(first),
            Action::Rename | Action::Exchange => {
                let (moved, replaced) =
                    (take_tree(&mut self.known, first), take_tree(&mut self.known, second));
                self.known.extend(moved.into_iter().map(|(rest, kind)| ([second, &rest].concat(), kind)));
                if action == Action::Exchange {
                    self.known
                        .extend(replaced.into_iter().map(|(rest, kind)| ([first, &rest].concat(), kind)));
                }
            }
            _ => {}
        }
    }
}

/// What is known of the last component of a text.
#[derive(Clone, Copy)]
struct Last {
    follows: bool,
    is_folder: bool,
}

fn go_up(path: &mut Vec<u8>) {
    path.truncate(disk::split(path).0.len());
}

/// Removes `root` and all beneath it, and returns each with the rest of its path.
pub fn take_tree<T>(paths: &mut BTreeMap<Vec<u8>, T>, root: &[u8]) -> Vec<(Vec<u8>, T)> {
    let own = paths.remove_entry(root);
    // `0` is the byte after `/`.
    let beneath = paths.extract_if([root, b"/"].concat()..[root, b"0"].concat(), |_, _| true);
    own.into_iter().chain(beneath).map(|(path, value)| (path[root.len()..].to_vec(), value)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes random folders and links, some told of and some not, and compares with the kernel's own answer.
    #[test]
    fn names_resolve_as_the_kernel_resolves_them() {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut compared = 0;
        for _ in 0..40 {
            let root = tempfile::tempdir().unwrap();
            let base = root.path().canonicalize().unwrap().join("x/x/x/x/x/x/x/x");
            fs::create_dir_all(&base).unwrap();
            let mut links = Links::default();
            let text = |rng: &mut fastrand::Rng| {
                (0..rng.usize(1..4))
                    .map(|_| ["a", "b", "c", ".", ".."][rng.usize(..5)])
                    .collect::<Vec<_>>()
                    .join("/")
            };
            for step in 0..60 {
                let (one, other) = (text(&mut rng), text(&mut rng));
                let name = |rest, follows| Name { base: disk::bytes(&base), rest, follows };
                if let Ok(real) = base.join(&one).canonicalize()
                    && step > 20
                {
                    assert_eq!(
                        links.resolve(name(one.as_bytes(), true)).unwrap(),
                        disk::bytes(&real),
                        "{one}"
                    );
                    compared += 1;
                }
                let (from, to) = (base.join(&one), base.join(&other));
                let places = [&from, &to].map(|path| {
                    let folder =
                        path.parent()?.canonicalize().ok().filter(|folder| folder.starts_with(&base))?;
                    Some(folder.join(path.file_name()?))
                });
                let [Some(from), Some(to)] = places else { continue };
                let (action, second, done) = match rng.u8(..4) {
                    0 => (Action::Mkdir, &[][..], fs::create_dir(&from)),
                    1 => (Action::Symlink, other.as_bytes(), std::os::unix::fs::symlink(&other, &from)),
                    2 => (Action::Unlink, &[][..], fs::remove_file(&from)),
                    _ => (Action::Rename, disk::bytes(&to), fs::rename(&from, &to)),
                };
                if done.is_ok() && step > 20 {
                    links.apply(action, disk::bytes(&from), second);
                }
            }
        }
        assert!(compared > 300, "{compared}");
    }
}
