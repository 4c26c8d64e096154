//! Putting back git's config key by key, so that what others have set meanwhile stays.

use std::io;

use gix::bstr::{BString, ByteSlice};
use gix::config::File;

use super::Site;
use crate::repository::view::MAIN;

impl Site<'_> {
    /// Gives each key just these values.
    pub fn put_settings(&self, settings: &[(&str, Vec<BString>)]) -> io::Result<()> {
        let has_work = !(settings.is_empty() || self.is_dry);
        let Some(entry) = self.now.find(MAIN, "config")?.filter(|_| has_work) else { return Ok(()) };
        let lock = self.lock(MAIN, "config")?;
        let text = lock.read().unwrap_or_default();
        let mut file =
            File::from_bytes_no_includes(&text, gix::config::file::Metadata::api(), Default::default())
                .map_err(|_| io::Error::other("git's config cannot be read"))?;
        for (key, values) in settings {
            set(&mut file, key, values).ok_or_else(|| io::Error::other(format!("{key} cannot be set")))?;
        }
        rustix::fs::fchmod(&lock.file, rustix::fs::Mode::from_raw_mode(entry.permissions))?;
        lock.write(&file.to_bstring())
    }
}

fn set(file: &mut File, key: &str, values: &[BString]) -> Option<()> {
    let (header, name) = key.rsplit_once('.')?;
    let (section, subsection) = header
        .split_once('.')
        .map_or((header, None), |(section, sub)| (section, Some(sub.as_bytes().as_bstr())));
    let named = file.sections_and_ids_by_name(section).into_iter().flatten();
    let ids: Vec<_> =
        named.filter(|(it, _)| it.header().subsection_name() == subsection).map(|(_, id)| id).collect();
    for id in ids {
        let mut found = file.section_mut_by_id(id)?;
        while found.remove(name).is_some() {}
        if values.is_empty() && found.num_values() == 0 {
            file.remove_section_by_id(id);
        }
    }
    for value in values {
        file.section_mut_or_create_new(section, subsection).ok()?.push(name, Some(value.as_bstr())).ok()?;
    }
    Some(())
}
