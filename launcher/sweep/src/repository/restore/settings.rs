//! The settings of a branch or a remote, which git adds and drops along with its refs.

use std::collections::BTreeSet;
use std::io;

use agent_shim_fs::git::config;
use gix::bstr::ByteSlice;
use gix::config::File;

use super::Site;
use crate::repository::view::{MAIN, View};

impl Site<'_> {
    /// `refs` came or went, each so as to be as it is in its view. A setting that could run a program is left to
    /// the sweep of files.
    pub fn put_settings(&self, refs: &[(&[u8], &View)]) -> io::Result<()> {
        let (mut added, mut dropped, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (name, to) in refs {
            let remote = name.strip_prefix(b"refs/remotes/").and_then(|rest| rest.split_once_str("/"));
            let branch = name.strip_prefix(b"refs/heads/").map(|branch| ("branch", branch));
            let header = branch.or(remote.map(|(remote, _)| ("remote", remote)));
            let Some(header) = header.filter(|header| seen.insert(*header)) else { continue };
            let [found, wanted] = [self.now, to].map(|view| text_of(view.config.as_ref(), header));
            let is_harmless = |text| config::risky_settings(text).is_some_and(|risky| risky.is_empty());
            if found.is_empty() && is_harmless(&wanted) {
                added.extend(wanted);
            } else if wanted.is_empty() && is_harmless(&found) && to.target(MAIN, name)?.is_none() {
                dropped.push(header);
            }
        }
        let has_work = !(added.is_empty() && dropped.is_empty() || self.is_dry);
        let Some(entry) = self.now.find(MAIN, "config")?.filter(|_| has_work) else { return Ok(()) };
        let lock = self.lock(MAIN, "config")?;
        let text = lock.read().unwrap_or_default();
        let mut file =
            File::from_bytes_no_includes(&text, gix::config::file::Metadata::api(), Default::default())
                .map_err(|_| io::Error::other("git's config cannot be read"))?;
        for (section, name) in dropped {
            while file.remove_section(section, Some(name.as_bstr())).is_some() {}
        }
        rustix::fs::fchmod(&lock.file, rustix::fs::Mode::from_raw_mode(entry.permissions))?;
        lock.write(&[file.to_bstring().trim_ascii_end(), b"\n", &added].concat())
    }
}

fn text_of(config: Option<&File>, (section, name): (&str, &[u8])) -> Vec<u8> {
    let all = config.into_iter().filter_map(|config| config.sections_by_name(section)).flatten();
    let named = all.filter(|section| section.header().subsection_name() == Some(name.as_bstr()));
    named.flat_map(|section| [section.to_bstring().trim_ascii_end(), b"\n"].concat()).collect()
}
