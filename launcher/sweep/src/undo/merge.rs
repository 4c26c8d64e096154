//! Taking a change out of a text file that has had other changes since, or in between.

use agent_shim_fs::disk;
use agent_shim_fs::meta::Meta;

use super::hunks;
use crate::node::{ChangeKind, Content, Node};
use crate::record::{Item, Record};
use crate::store::Store;

/// Merging takes time with the square of the difference.
const MAX_SIZE: u64 = 1 << 20;

/// Where that leaves no conflict, turns an item into the change from the merged text to the file as it is now.
pub fn around_other_changes(store: &Store, record: &mut Record) {
    for item in record.items.iter_mut().filter(|item| item.kind == ChangeKind::Modified && !item.incidental) {
        let runs = record.besides.shared.get(&item.path);
        if let Some((merged, now)) = without(store, item, runs.map(Vec::as_slice)) {
            (item.before, item.after) = (Some(merged), Some(now));
            record.besides.shared.remove(&item.path);
        }
    }
}

fn without(store: &Store, item: &Item, runs: Option<&[Item]>) -> Option<(Node, Node)> {
    let (file, meta) = disk::open(&item.path).ok()?;
    if runs.is_none() && item.after.as_ref()?.meta == meta {
        return None;
    }
    let now = disk::read_opened((file, meta), MAX_SIZE).ok().filter(|text| !hunks::is_binary(text))?;
    let hash = blake3::hash(&now).into();
    let is_now = |node: &Option<Node>| node.as_ref().and_then(Node::hash) == Some(&hash);
    if is_now(&item.before) || runs.is_none() && is_now(&item.after) {
        return None;
    }
    let text =
        |node: &Option<Node>| store.read(node.as_ref().filter(|it| it.meta.size <= MAX_SIZE)?.kept()?).ok();
    let mut merged = now;
    for run in runs.unwrap_or(std::slice::from_ref(item)).iter().rev() {
        merged = diffy::merge_bytes(&text(&run.after)?, &merged, &text(&run.before)?).ok()?;
    }
    let [old, new] = [item.before.as_ref()?, item.after.as_ref()?].map(|node| node.meta.mode);
    let mode = if meta.mode == new { old } else { meta.mode };
    let merged_hash = blake3::hash(&merged).into();
    store.keep_bytes(&merged_hash, &merged).ok()?;
    let content = Content::Hashed { hash: merged_hash, kept: true };
    let merged = Node { meta: Meta { mode, size: merged.len() as u64, ..meta }, content };
    Some((merged, Node { meta, content: Content::Hashed { hash, kept: false } }))
}
