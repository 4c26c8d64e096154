//! Git's configuration: one file of it, and which of its settings can run a program.

use std::path::{Path, PathBuf};

use gix::bstr::{BString, ByteSlice};
use gix::config::File;
use gix::config::file::{Metadata, init};

use crate::{disk, paths};

pub const SIZE_LIMIT: u64 = 16 << 20;

/// Settings that name no program and no further configuration, by section. Any other might.
const HARMLESS: [(&str, &str); 28] = [
    ("advice", "*"),
    ("branch", "autosetupmerge autosetuprebase description gh-merge-base github-pr-base-branch"),
    ("branch", "github-pr-owner-number merge rebase sort vscode-merge-base"),
    ("color", "*"),
    ("column", "*"),
    ("commit", "gpgsign verbose"),
    ("core", "abbrev autocrlf bare commitgraph eol filemode ignorecase logallrefupdates longpaths"),
    ("core", "precomposeunicode quotepath repositoryformatversion safecrlf sparsecheckout"),
    ("core", "sparsecheckoutcone splitindex symlinks untrackedcache whitespace"),
    ("diff", "algorithm colormoved context mnemonicprefix renamelimit renames"),
    ("extensions", "objectformat partialclone refstorage relativeworktrees worktreeconfig"),
    ("fetch", "prune prunetags"),
    ("gc", "auto autodetach"),
    ("http", "postbuffer version"),
    ("index", "sparse version"),
    ("init", "defaultbranch"),
    ("lfs", "access locksverify repositoryformatversion"),
    ("log", "abbrevcommit date decorate follow"),
    ("maintenance", "auto strategy"),
    ("merge", "conflictstyle ff"),
    ("pull", "ff rebase"),
    ("push", "autosetupremote default followtags"),
    ("rebase", "autosquash autostash updaterefs"),
    ("remote", "fetch gh-resolved mirror partialclonefilter promisor prune push tagopt"),
    ("status", "branch short showstash"),
    ("submodule", "active branch"),
    ("tag", "gpgsign sort"),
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

/// Each key is in lower case, but for its subsection.
pub fn entries(file: &File) -> Vec<(String, BString)> {
    let mut all = Vec::new();
    for section in file.sections() {
        let header = section.header();
        let name = header.name().to_string().to_ascii_lowercase();
        let subsection = header.subsection_name().map(|sub| format!(".{sub}")).unwrap_or_default();
        let whole = |key: &str| format!("{name}{subsection}.{}", key.to_ascii_lowercase());
        all.extend(section.body().into_iter().map(|(key, value)| (whole(&key), value)));
    }
    all
}

/// `key` is as [`entries`] gives it.
pub fn is_harmless(key: &str, value: &[u8]) -> bool {
    let (section, name) = (key.split('.').next().unwrap_or(key), key.rsplit('.').next().unwrap_or(key));
    listed(&HARMLESS, section, name) || listed(&ADDRESSES, section, name) && is_plain_address(value)
}

/// The user's own two files, the weaker first.
pub fn global_files(home: &Path) -> [PathBuf; 2] {
    [crate::dirs::Xdg::Config.dir(home).join("git/config"), home.join(".gitconfig")]
}

/// Whether the path is one of those, or the lock of one.
pub fn is_global(path: &Path, home: &Path) -> bool {
    let files = global_files(home).map(|file| crate::links::real(&file));
    files.iter().any(|file| path == file || path == file.with_added_extension("lock"))
}

pub fn is_remote_url(key: &str) -> bool {
    key.starts_with("remote.") && (key.ends_with(".url") || key.ends_with(".pushurl"))
}

/// Whether a push may go to what this setting names. That can be a path even where a remote's name is usual.
pub fn is_push_address(key: &str) -> bool {
    let (section, name) = (key.split('.').next().unwrap_or(key), key.rsplit('.').next().unwrap_or(key));
    section != "submodule" && listed(&ADDRESSES, section, name)
}

/// Where git looks for a remote with this address, from the top of a worktree. Empty if it is on another host.
pub fn local_remotes(address: &[u8], top: &Path, home: &Path) -> Vec<PathBuf> {
    let path = match gix::url::parse(address.as_bstr()) {
        Ok(url) if url.scheme == gix::url::Scheme::File => url.path,
        _ => return Vec::new(),
    };
    let forms = [&path[..], &[path.trim_end_with(|last| last == '/'), b".git"].concat()].map(<[u8]>::to_vec);
    forms.iter().map(|path| paths::typed(disk::as_path(path), top, home)).collect()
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
