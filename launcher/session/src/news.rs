//! What a model is to be told when its conversation goes on, in this session or in one that resumes it.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use agent_shim_sweep::store;

fn file(state: &Path, conversation: &str) -> PathBuf {
    state.join("news").join(&blake3::hash(conversation.as_bytes()).to_hex()[..32])
}

pub fn leave(state: &Path, conversation: &str, text: &str) -> io::Result<()> {
    writeln!(
        store::create(&file(state, conversation), fs::File::options().create(true).append(true))?,
        "{text}"
    )
}

pub(crate) fn take(state: &Path, conversation: &str) -> Option<String> {
    let path = file(state, conversation);
    let text = fs::read_to_string(&path).ok()?;
    fs::remove_file(path).ok().map(|()| text.trim_end().to_owned())
}
