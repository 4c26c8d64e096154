//! Git's config. A key is a section, perhaps a subsection, and a name. Its value is the list of all that it is set to.

use gix::bstr::BStr;
use gix::config::File;
use gix::config::file::{Metadata, SectionRef};
use serde_json::{Value, json};

use super::Entries;
use crate::git::config;
use crate::settings::strings;

pub fn entries(text: &[u8]) -> Option<Entries> {
    let mut entries = Entries::new();
    for section in config::parse(text)?.sections() {
        for (name, value) in section.body() {
            let is_bare = value.is_empty() && section.value_implicit(&name) == Some(None);
            let value = if is_bare { "true" } else { str::from_utf8(&value).ok()? };
            let key = [header(&section)?, vec![name.to_ascii_lowercase()]].concat();
            entries.entry(key).or_insert(json!([])).as_array_mut()?.push(value.into());
        }
    }
    Some(entries)
}

pub fn edit(text: &[u8], edits: &[(&[String], Value)]) -> Option<Vec<u8>> {
    let mut file = File::from_bytes_no_includes(text, Metadata::api(), Default::default()).ok()?;
    for (key, values) in edits {
        let (name, wanted) = key.split_last()?;
        let sections =
            file.sections_and_ids().filter(|(section, _)| header(section).is_some_and(|it| it == wanted));
        let ids: Vec<_> = sections.map(|(_, id)| id).collect();
        for id in &ids {
            while file.section_mut_by_id(*id)?.remove(name).is_some() {}
        }
        for value in strings(values) {
            let subsection = wanted.get(1).map(BStr::new);
            file.section_mut_or_create_new(&wanted[0], subsection)
                .ok()?
                .push(name, Some(BStr::new(value)))
                .ok()?;
        }
        for id in ids {
            if file.section_mut_by_id(id)?.num_values() == 0 {
                file.remove_section_by_id(id);
            }
        }
    }
    Some(file.to_bstring().into())
}

fn header(section: &SectionRef) -> Option<Vec<String>> {
    let header = section.header();
    let subsection =
        header.subsection_name().map(|name| String::from_utf8(name.to_vec())).transpose().ok()?;
    Some([header.name().to_string().to_ascii_lowercase()].into_iter().chain(subsection).collect())
}
