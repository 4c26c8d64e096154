//! The README and the pages under `docs/`.

use std::fs;
use std::path::{Path, PathBuf};

/// A fenced block.
pub struct Block {
    pub page: PathBuf,
    pub language: String,
    pub text: String,
}

/// The checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Each with its text.
pub fn pages() -> Vec<(PathBuf, String)> {
    let root = root();
    let (mut pending, mut pages) = (vec![root.join("docs"), root.join("README.md")], Vec::new());
    while let Some(path) = pending.pop() {
        pending.extend(fs::read_dir(&path).into_iter().flatten().map(|entry| entry.unwrap().path()));
        if path.extension().is_some_and(|it| it == "md") {
            pages.push((path.clone(), fs::read_to_string(path).unwrap()));
        }
    }
    pages
}

/// Those of one page come in its order.
pub fn blocks() -> Vec<Block> {
    let mut blocks = Vec::new();
    for (page, text) in pages() {
        for (language, text) in text.split("\n```").skip(1).step_by(2).filter_map(|it| it.split_once('\n')) {
            blocks.push(Block { page: page.clone(), language: language.into(), text: format!("{text}\n") });
        }
    }
    blocks
}
