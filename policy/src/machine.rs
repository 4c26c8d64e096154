//! The machine's policy: the administrator's file, which holds for every user.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::Fault;
use crate::format::{Exports, Section, Unshimmed};
use crate::{Document, Error, MACHINE_FILE, Origin, Reason, yaml};

#[derive(Debug, Clone)]
pub struct MachinePolicy {
    pub document: Document,
    /// The user's home by the system's records. `~` means it too, whatever HOME says.
    pub account_home: Option<PathBuf>,
    pub contact: Option<String>,
    pub unshimmed: Unshimmed,
    /// Whether it requires the probe or has it stop agents.
    pub needs_probe: bool,
    pub export: Exports,
    /// The agents' real programs by name, as they are written.
    pub programs: BTreeMap<String, PathBuf>,
}

impl MachinePolicy {
    /// `None` if the machine has none. Its entries are checked when the layers are merged.
    pub fn read() -> Result<Option<Self>, Error> {
        let (file, dir) = (Path::new(MACHINE_FILE), Path::new(MACHINE_FILE).with_file_name(""));
        if dir.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return Ok(None);
        }
        // Whoever can write a folder on the way can take the file away.
        let real = file.canonicalize().unwrap_or_default();
        for path in dir.ancestors().chain(real.ancestors()).filter(|path| path.exists()) {
            refuse_if_not_roots(path).map_err(|fault| fault.in_file(MACHINE_FILE))?;
        }
        Document::read(file)?.map(|document| Self::parse(document.text)).transpose()
    }

    pub fn parse(text: String) -> Result<Self, Error> {
        let keys: Section = yaml::parse(&text).map_err(|fault| fault.in_file(MACHINE_FILE))?;
        let unshimmed = keys.probe.unshimmed.map(|it| it.value).unwrap_or_default();
        Ok(Self {
            document: Document { name: MACHINE_FILE.into(), text },
            account_home: None,
            programs: keys
                .agents
                .into_iter()
                .filter_map(|(name, it)| Some((name.value, it.real?.value.into())))
                .collect(),
            contact: keys.contact.map(|it| it.value),
            unshimmed,
            needs_probe: unshimmed == Unshimmed::Stop || keys.probe.required.is_some_and(|it| it.value),
            export: keys.export.map(|it| it.value).unwrap_or_default(),
        })
    }

    /// Whether the text has a key that no other file takes.
    pub fn is_meant_by(text: &str) -> bool {
        yaml::parse::<Section>(text).is_ok_and(|keys| keys.machine_keys().next().is_some())
    }

    /// The end of a refusal.
    pub fn whom_to_ask(&self) -> String {
        let contact = self.contact.as_deref().unwrap_or("this machine's administrator");
        format!("ask {contact}, who keeps {MACHINE_FILE}")
    }
}

impl Origin {
    pub fn is_machine(&self) -> bool {
        self.file == MACHINE_FILE
    }
}

impl Reason {
    pub fn is_machine(&self) -> bool {
        matches!(self, Self::Entry(entry) if entry.is_machine())
    }
}

fn refuse_if_not_roots(path: &Path) -> Result<(), Fault> {
    let about = |path: &Path| fs::metadata(path).map_err(|error| Fault::new(None, error.to_string()));
    let (found, shown) = (about(path)?, path.display());
    // In a session's user namespace, root has another number.
    let (problem, remedy) = if found.uid() != 0 && found.uid() != about(Path::new("/"))?.uid() {
        ("does not belong to root", "chown root")
    } else if found.mode() & 0o022 != 0 {
        ("can be written by others than root", "chmod go-w")
    } else {
        return Ok(());
    };
    Err(Fault::new(None, format!("{shown} {problem}; have the administrator run `{remedy} {shown}`")))
}
