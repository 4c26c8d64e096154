//! What an undo must know beyond the net changes: the folders that it needs, and the edits that it will not bring back.

use std::collections::{BTreeMap, HashSet};

use agent_shim_fs::disk;

use super::net::{History, is_same};
use super::{Owner, Selection, Timeline};
use crate::node::ChangeKind;
use crate::record::{Discarded, Item, Record};

type Histories<'t> = BTreeMap<&'t [u8], History<'t>>;

impl Timeline {
    pub(crate) fn complete(&self, record: &mut Record, selection: Selection) {
        let histories = Self::histories(&self.spans);
        add_parents(record, &histories);
        for (path, history) in &histories {
            let last = history.iter().rfind(|(owner, _)| selection.takes(*owner, false));
            if matches!(last, Some((Owner::Between(_), _))) {
                record.besides.in_doubt.insert(path.to_vec());
            }
            if !record.besides.shared.contains_key(*path) {
                let found = record.items.binary_search_by(|item| item.path[..].cmp(path));
                let discarded =
                    discarded(history, selection, found.ok().map(|position| &record.items[position]));
                record.besides.discarded.extend(discarded);
            }
        }
    }
}

/// The session may have made a folder, and deleted it with a file of the operator's in it.
fn add_parents(record: &mut Record, histories: &Histories) {
    let mut needed = HashSet::new();
    for item in record.items.iter().filter(|item| item.before.is_some()) {
        let mut dir = disk::split(&item.path).0;
        while let Some((known, _)) = histories.get_key_value(dir).filter(|(known, _)| needed.insert(**known))
        {
            dir = disk::split(known).0;
        }
    }
    record.items.retain(|item| item.kind != ChangeKind::Added || !needed.contains(&item.path[..]));
    record.items.iter().for_each(|item| _ = needed.remove(&item.path[..]));
    let deletions =
        needed.iter().filter_map(|dir| Some(histories[dir].last()?.1)).filter(|last| last.after.is_none());
    record.items.extend(deletions.map(|last| Item { violation: false, ..last.clone() }));
    record.items.sort_by(|one, other| one.path.cmp(&other.path));
}

/// The latest content that was or may have been the operator's, that a chosen step replaced, and that is not `restored`.
fn discarded(history: &History, selection: Selection, restored: Option<&Item>) -> Option<Discarded> {
    history.windows(2).rev().find_map(|pair| {
        let [(maker, made), (Owner::Step(step), replaced)] = pair else { return None };
        let content = made.after.as_ref().filter(|node| node.kept().is_some())?;
        let stands = restored.map_or(history.last()?.1.after.as_ref(), |item| item.before.as_ref());
        let is_theirs = *maker == Owner::Operator;
        let is_meant = (is_theirs || matches!(maker, Owner::Between(_)) && !made.place.is_scratch())
            && selection.takes(Owner::Step(*step), false)
            && !is_same(Some(content), stands);
        is_meant.then(|| Discarded { path: replaced.path.clone(), step: *step, is_operators: is_theirs })
    })
}
