//! Git's configuration: which settings can run a program, and which ones the sweep itself needs.

use std::env;

use gix::bstr::{BString, ByteSlice};
use gix::config::file::{Metadata, includes, init};
use gix::config::path::interpolate;
use gix::config::{File, Source};

use crate::{dirs, disk, links};

pub const SIZE_LIMIT: u64 = 16 << 20;

/// Settings that name no program and no further configuration, by section. Any other might.
const HARMLESS: [(&str, &str); 22] = [
    ("advice", "*"),
    ("branch", "autosetupmerge autosetuprebase description gh-merge-base github-pr-base-branch"),
    ("branch", "github-pr-owner-number merge rebase sort vscode-merge-base"),
    ("color", "*"),
    ("commit", "gpgsign verbose"),
    ("core", "abbrev autocrlf bare commitgraph eol filemode ignorecase logallrefupdates longpaths"),
    ("core", "precomposeunicode quotepath repositoryformatversion safecrlf sparsecheckout"),
    ("core", "sparsecheckoutcone splitindex symlinks untrackedcache whitespace"),
    ("extensions", "objectformat partialclone refstorage relativeworktrees worktreeconfig"),
    ("fetch", "prune prunetags"),
    ("gc", "auto autodetach"),
    ("index", "sparse version"),
    ("init", "defaultbranch"),
    ("lfs", "access locksverify repositoryformatversion"),
    ("maintenance", "auto strategy"),
    ("merge", "conflictstyle ff"),
    ("pull", "ff rebase"),
    ("push", "autosetupremote default followtags"),
    ("rebase", "autosquash autostash updaterefs"),
    ("remote", "fetch gh-resolved mirror partialclonefilter promisor prune push tagopt"),
    ("submodule", "active branch"),
    ("user", "email name signingkey"),
];

/// Settings that name a remote, which is harmless unless git would start a helper for it.
const ADDRESSES: [(&str, &str); 3] =
    [("branch", "pushremote remote"), ("remote", "pushdefault pushurl url"), ("submodule", "url")];

fn listed(table: &[(&str, &str)], section: &str, key: &str) -> bool {
    table.iter().any(|(name, keys)| *name == section && (*keys == "*" || keys.split(' ').any(|k| k == key)))
}

fn is_plain_address(address: &[u8]) -> bool {
    let scheme = address.split_once_str("://").map(|(scheme, _)| scheme);
    let helper = address.split_once_str("::").is_some_and(|(name, _)| !name.contains(&b'['));
    !helper
        && !address.starts_with(b"-")
        && scheme.is_none_or(|scheme| matches!(scheme, b"https" | b"http" | b"ssh" | b"git" | b"file"))
}

pub fn parse(text: &[u8]) -> Option<File> {
    // Git ends a value at a NUL and joins a lone CR to its line, where a parser may not.
    let doubtful = text.contains(&0) || text.lines().any(|line| line.contains(&b'\r'));
    let options = init::Options { lossy: true, ..Default::default() };
    File::from_bytes_no_includes(text, Metadata::api(), options).ok().filter(|_| !doubtful)
}

/// The repository's own file, without those that it includes.
pub fn read(git_dir: &[u8]) -> Option<File> {
    parse(&disk::read(&disk::join(git_dir, "config"), SIZE_LIMIT).ok()?)
}

/// The settings that could run a program, as keys and values. `None` if the text cannot be parsed.
pub fn risky_settings(text: &[u8]) -> Option<Vec<(String, BString)>> {
    let mut risky = Vec::new();
    for section in parse(text)?.sections() {
        let header = section.header();
        let name = header.name().to_string().to_ascii_lowercase();
        let subsection = header.subsection_name().map(|sub| format!(".{}", sub.escape_bytes()));
        for (key, value) in section.body() {
            let key = key.to_ascii_lowercase();
            if !(listed(&HARMLESS, &name, &key)
                || listed(&ADDRESSES, &name, &key) && is_plain_address(&value))
            {
                risky.push((format!("{name}{}.{key}", subsection.as_deref().unwrap_or("")), value));
            }
        }
    }
    Some(risky)
}

/// What the sweep takes from the operator's and the repository's configuration.
pub struct Settings {
    pub object_hash: gix::hash::Kind,
    /// The text of the operator's ignore file.
    pub operator_excludes: Vec<u8>,
    /// The same, then the repository's `info/exclude`.
    pub excludes: Vec<u8>,
    /// Hook folders and included files, which are as potent as `.git/config` itself.
    pub referenced: Vec<Vec<u8>>,
}

impl Settings {
    pub fn read(worktree: &[u8], common_dir: Option<&[u8]>) -> Self {
        let home = env::home_dir().unwrap_or_default();
        let xdg = dirs::Xdg::Config.dir(&home).join("git");
        let located = |source: Source| {
            Some(Metadata::from(source).at(source.storage_location(&mut |name| env::var_os(name))?))
        };
        let mut files = [Source::System, Source::Git, Source::User].into_iter().filter_map(located);
        let includes = includes::Options::follow_without_conditional(Some(&home));
        let options = init::Options { includes, lossy: true, ignore_io_errors: true };
        let operator = File::from_paths_metadata_buf(&mut files, &mut Vec::new(), false, options);
        let operator = operator.ok().flatten();

        let in_git = |name| disk::read(&disk::join(common_dir?, name), SIZE_LIMIT).ok();
        let local = common_dir.and_then(read);
        let locate = |base: &[u8], value: gix::config::Path| {
            let context = interpolate::Context { home_dir: Some(&home), ..Default::default() };
            disk::resolve(base, disk::bytes(&value.interpolate(context).ok()?))
        };
        let path_in = |file: &Option<File>, key: &str| locate(worktree, file.as_ref()?.path(key)?);
        let operator_excludes = match path_in(&local, "core.excludesFile") {
            Some(path) => disk::read(&path, SIZE_LIMIT).ok(),
            None => {
                let named = path_in(&operator, "core.excludesFile").map(|path| disk::as_path(&path).into());
                // The operator's own file is often a link into their dotfiles.
                disk::read(
                    disk::bytes(&links::real(&named.unwrap_or_else(|| xdg.join("ignore")))),
                    SIZE_LIMIT,
                )
                .ok()
            }
        }
        .unwrap_or_default();
        let excludes = [&operator_excludes[..], &in_git("info/exclude").unwrap_or_default()].join(&b'\n');

        let hooks = path_in(&local, "core.hooksPath").or_else(|| path_in(&operator, "core.hooksPath"));
        let included = local.iter().flat_map(File::sections).filter(|section| {
            let name = section.header().name();
            name.eq_ignore_ascii_case(b"include") || name.eq_ignore_ascii_case(b"includeif")
        });
        let included = included.flat_map(|section| section.values("path"));
        let referenced =
            hooks.into_iter().chain(included.filter_map(|value| locate(common_dir?, value.into())));
        let referenced = referenced.filter(|path| disk::beneath(worktree, path).is_some()).collect();
        Self { object_hash: object_hash(local.as_ref()), operator_excludes, excludes, referenced }
    }
}

pub fn object_hash(config: Option<&File>) -> gix::hash::Kind {
    match config.and_then(|config| config.string("extensions.objectFormat")) {
        Some(format) if format == "sha256" => gix::hash::Kind::Sha256,
        _ => gix::hash::Kind::Sha1,
    }
}

pub fn uses_reftable(config: Option<&File>) -> bool {
    config
        .and_then(|config| config.string("extensions.refStorage"))
        .is_some_and(|format| format == "reftable")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn risky_keys(text: &str) -> Vec<String> {
        risky_settings(text.as_bytes()).unwrap().into_iter().map(|(key, _)| key).collect()
    }

    #[test]
    fn tracking_remotes_and_identity_are_harmless() {
        let text = "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = git@example.com:a/b.git\n\
                    \tpushurl = ssh://[::1]/b\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n\
                    [Branch \"main\"]\n\tRemote = origin\n\tmerge = refs/heads/main\n[user]\nname = A\n";
        assert_eq!(risky_keys(text), [""; 0]);
    }

    #[test]
    fn whatever_can_name_a_program_is_risky() {
        for (text, key) in [
            ("[core]\nfsmonitor = ./x", "core.fsmonitor"),
            ("[CORE] hooksPath = x", "core.hookspath"),
            ("[core]\nfsmonitor", "core.fsmonitor"),
            ("[core]\nbare = fal\\\nse\npager = x", "core.pager"),
            ("[alias]\nst = !x", "alias.st"),
            ("[include]\npath = ../x", "include.path"),
            ("[filter \"a\"]\nclean = x", "filter.a.clean"),
            ("[remote.a]\nuploadpack = x", "remote.a.uploadpack"),
            ("[remote \"a\"]\nurl = ext::sh -c x", "remote.a.url"),
            ("[remote \"a\"]\nurl = e\"xt:\":x", "remote.a.url"),
            ("[branch \"a\"]\nremote = helper://x", "branch.a.remote"),
            ("[submodule \"a\"]\nupdate = !x", "submodule.a.update"),
            ("[future]\nthing = x", "future.thing"),
        ] {
            assert_eq!(risky_keys(text), [key], "{text}");
        }
    }
}
