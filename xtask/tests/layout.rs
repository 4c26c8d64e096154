//! Imports run one way: between the crates, as the architecture page says, and between the top modules of each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Each crate, and those of ours that it may import.
const CRATES: [(&str, &str); 12] = [
    ("policy", ""),
    ("launcher/sys", ""),
    ("launcher/fs", "sys"),
    ("launcher/wall", "sys"),
    ("launcher/agents", "policy fs"),
    ("launcher/sweep", "policy fs sys"),
    ("launcher/net", "policy sys"),
    ("launcher/trail", "policy probe-protocol sys"),
    ("launcher/session", "policy probe-protocol sys fs wall agents sweep net trail"),
    ("launcher", "policy probe-protocol sys fs agents sweep net trail session"),
    ("probe-user/protocol", ""),
    ("probe-user", "policy sys probe-protocol probe-ebpf ebpf-toolchain"),
];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => path.extension().filter(|it| *it == "rs").map(|_| path.to_owned()).into_iter().collect(),
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|word| !word.is_empty())
}

/// The first name of each path that follows `prefix`.
fn named_after<'t>(prefix: &str, text: &'t str) -> Vec<&'t str> {
    let firsts = |rest: &'t str| match rest.strip_prefix('{') {
        Some(group) => {
            group[..group.find('}').unwrap()].split(',').filter_map(|item| words(item).next()).collect()
        }
        None => Vec::from_iter(words(rest).next()),
    };
    text.split(prefix).skip(1).flat_map(firsts).collect()
}

/// The top modules that each one imports, also by way of the root's re-exports.
fn imports(src: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let top =
        fs::read_to_string(src.join("lib.rs")).or_else(|_| fs::read_to_string(src.join("main.rs"))).unwrap();
    let mut owners = BTreeMap::new();
    for export in
        top.split("pub use ").skip(1).map(|rest| words(&rest[..rest.find(';').unwrap()]).collect::<Vec<_>>())
    {
        owners.extend(export.iter().map(|name| (*name, export[0])));
    }
    let mut graph = BTreeMap::<_, BTreeSet<_>>::new();
    for file in sources(src) {
        let relative = file.strip_prefix(src).unwrap();
        let module = Path::new(relative.iter().next().unwrap()).file_stem().unwrap().to_str().unwrap();
        let text = fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let is_top = relative.parent() == Some(Path::new("")) || relative == Path::new(module).join("mod.rs");
        let siblings = if is_top { named_after("super::", code) } else { Vec::new() };
        let named = named_after("crate::", code)
            .into_iter()
            .chain(siblings)
            .map(|name| *owners.get(name).unwrap_or(&name));
        graph
            .entry(module.to_owned())
            .or_default()
            .extend(named.filter(|name| *name != module).map(Into::into));
    }
    graph
}

#[test]
fn each_crate_imports_only_what_it_may_know() {
    for (folder, allowed) in CRATES {
        let manifest = fs::read_to_string(root().join(folder).join("Cargo.toml")).unwrap();
        for name in
            manifest.lines().filter_map(|line| line.strip_prefix("agent-shim-")?.split(['.', ' ']).next())
        {
            assert!(allowed.split(' ').any(|it| it == name), "{folder} imports {name}");
        }
    }
}

#[test]
fn no_crate_has_a_circle_between_its_top_modules() {
    for (folder, _) in CRATES {
        let mut graph = imports(&root().join(folder).join("src"));
        assert!(graph.values().any(|named| named.iter().any(|name| graph.contains_key(name))), "{folder}");
        // Takes away the modules that import none of the rest, until only circles and their users are left.
        while let Some(leaf) =
            graph.iter().find(|(_, named)| named.iter().all(|name| !graph.contains_key(name)))
        {
            graph.remove(&leaf.0.clone());
        }
        assert!(graph.is_empty(), "{folder}: {graph:?}");
    }
}
