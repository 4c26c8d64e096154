//! Ignored folders and files that a tool can make again. Undo keeps no copy of them.

use agent_shim_policy::Place;

use crate::tree::{Entry, Listing, Tree};

const DIRS: &str = "node_modules bower_components __pycache__ .pytest_cache .mypy_cache .ruff_cache .tox .nox \
    .next .nuxt .svelte-kit .turbo .parcel-cache .angular .pnpm-store .gradle .dart_tool .stack-work .ccache \
    .zig-cache zig-cache dist-newstyle _build Pods site-packages";
/// A folder that holds one of these is a cache, an environment or a build's output.
const MARKERS: [&str; 7] = [
    "CACHEDIR.TAG",
    "pyvenv.cfg",
    "conda-meta",
    "CMakeCache.txt",
    "build.ninja",
    "maven-status",
    "project.assets.json",
];
const COMPILED: [&str; 6] = [".o", ".o.cmd", ".obj.d", ".ko", ".pyc", ".class"];

/// Whether this folder is the top of one, or anywhere within one.
pub fn is_dir(listing: &Listing) -> bool {
    listing.place.is_scratch()
        && (has_name(listing) || MARKERS.iter().any(|name| listing.get(name.as_bytes()).is_some()))
}

/// Whether it is one whatever it holds.
pub fn has_name(listing: &Listing) -> bool {
    DIRS.split(' ').any(|name| name.as_bytes() == listing.name.to_bytes())
}

pub fn is_file(name: &[u8], place: Place) -> bool {
    place.is_scratch() && COMPILED.iter().any(|ending| name.ends_with(ending.as_bytes()))
}

impl Tree {
    /// Whether the listing is such a folder's, or lies beneath one.
    pub fn is_remakeable(&self, number: u32) -> bool {
        let above = std::iter::successors(Some(self.listing(number)), |it| Some(self.listing(it.parent)));
        above.take_while(|listing| listing.place.disposable).any(is_dir)
    }

    /// The entries of a listing, with their positions, less those that a tool can make again.
    pub fn keepable(&self, number: u32) -> impl Iterator<Item = (usize, &Entry)> + Clone {
        let is_remakeable = self.is_remakeable(number);
        self.listing(number).entries.iter().enumerate().filter(move |(_, entry)| {
            !entry.place.is_scratch() || !is_remakeable && !is_file(entry.name.to_bytes(), entry.place)
        })
    }
}
