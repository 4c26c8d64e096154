//! A session's journal as read: its steps, and the history of each path.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::Path;

use agent_shim_policy::Lift;
use anyhow::{Context, Result};

use super::net::{History, Selection, is_same, joined, net};
use super::seals::Seals;
use super::{Call, Entry, Journal, Owner, Span};
use crate::compare::{Comparison, Difference};
use crate::findings::RefMove;
use crate::node::{self, Node};
use crate::record::{Besides, Item, Record};
use crate::repository::{self, GitRecord, Move};
use crate::tree::Tree;

pub struct Timeline {
    /// It has no changes.
    base: Record,
    seals: Seals,
    pub(crate) lifts: Vec<Lift>,
    pub calls: Vec<Call>,
    /// In order. None is [`Owner::Idle`].
    pub spans: Vec<Span>,
    moves: Vec<(Owner, Range<usize>)>,
    /// The agent's name for the session's latest conversation.
    pub conversation: Option<String>,
    gaps: Vec<(Owner, String)>,
    repositories: Vec<(Owner, Vec<u8>)>,
    over_since: Option<i64>,
    /// Nothing of the journal was cut short or damaged.
    is_whole: bool,
}

impl Timeline {
    /// With an error for the operator.
    pub fn of(state: &Path, session: &str) -> Result<Self> {
        let path = crate::store::Area::Steps.path(state).join(session);
        anyhow::ensure!(
            path.exists(),
            "session {session} has no steps on record: they have been pruned, or it is from an earlier release"
        );
        Self::read(state, session).with_context(|| format!("cannot read {}", path.display()))
    }

    pub(crate) fn read(state: &Path, session: &str) -> Result<Self> {
        let (entries, is_whole) = Journal::read(state, session)?;
        let is_hooked = entries.iter().any(|entry| matches!(entry, Entry::Hooked));
        let mut entries = entries.into_iter();
        let opening = entries
            .next()
            .and_then(|it| if let Entry::Opening(base, seals) = it { Some((base, seals)) } else { None });
        let (base, seals) = opening.context("it is cut short")?;
        let (calls, spans, seals) = (Vec::new(), Vec::new(), Seals::new(seals));
        let mut timeline = Self {
            base: *base,
            seals,
            lifts: Vec::new(),
            calls,
            spans,
            moves: Vec::new(),
            conversation: None,
            gaps: Vec::new(),
            repositories: Vec::new(),
            over_since: None,
            is_whole,
        };
        for entry in entries {
            match entry {
                Entry::Call(call) => timeline.calls.push(call),
                Entry::Span(mut span) => {
                    if let Owner::Idle(step) = span.owner {
                        span.owner = if is_hooked { Owner::Operator } else { Owner::Step(step) };
                    }
                    let deleted = span.items.iter().filter(|item| item.after.is_none());
                    deleted.for_each(|item| timeline.seals.note_deletion(&item.path));
                    timeline.spans.push(span);
                }
                Entry::Lifts(lifts) => {
                    timeline.seals.forget(&lifts);
                    timeline.lifts = lifts;
                }
                Entry::Moves(owner, range) => timeline.moves.push((owner, range)),
                Entry::Conversation(id) => timeline.conversation = Some(id),
                Entry::Gap(owner, text) => timeline.gaps.push((owner, text)),
                Entry::Repository(owner, path) => timeline.repositories.push((owner, path)),
                Entry::Over(time) => timeline.over_since = Some(time),
                Entry::Theirs(paths) => {
                    let spans = timeline.spans.iter_mut();
                    let items = spans
                        .flat_map(|span| span.items.extract_if(.., |it| paths.contains(&it.path)))
                        .collect();
                    timeline.spans.push(Span { owner: Owner::Operator, items, remakeable: Vec::new() });
                }
                Entry::Opening(..) | Entry::Hooked => {}
            }
        }
        Ok(timeline)
    }

    pub fn worktree(&self) -> &[u8] {
        &self.base.worktree
    }

    /// Whether the session has done nothing since the tracker last looked.
    pub(crate) fn is_over(&self) -> bool {
        self.is_whole && self.over_since.is_some()
    }

    /// For each of the session's moves, when it was made. Those that only the sweep found are the last step's.
    fn owners_of(&self, moves: &[Move]) -> Vec<Owner> {
        let mut owners = vec![Owner::Step(self.last_step()); moves.len()];
        for (owner, range) in &self.moves {
            owners.get_mut(range.clone()).into_iter().for_each(|owners| owners.fill(*owner));
        }
        owners
    }

    /// The refs and stashes that each step moved in the session's own repository.
    pub fn refs_by_step(&self, git: &GitRecord) -> BTreeMap<u32, Vec<RefMove>> {
        let mut steps = BTreeMap::<_, Vec<_>>::new();
        for (it, owner) in git.moves.iter().zip(self.owners_of(&git.moves)) {
            if let (Owner::Step(step), repository::Owner::Session) = (owner, it.owner) {
                steps.entry(step).or_default().push(it.clone());
            }
        }
        steps.into_iter().map(|(step, moves)| (step, git.refs_among(&moves))).collect()
    }

    pub(crate) fn chosen_moves(&self, moves: &[Move], selection: Selection) -> Vec<Move> {
        let mut begun = HashSet::new();
        // One that the chosen steps made has no earlier state to go back to.
        let is_new = |folder: &[u8]| {
            self.repositories.iter().any(|(owner, path)| path == folder && selection.takes(*owner, false))
        };
        let chosen =
            moves.iter().zip(self.owners_of(moves)).filter(|(it, _)| !is_new(&it.folder)).filter_map(
                |(it, owner)| {
                    let part = (&it.folder, &it.area, &it.part);
                    selection.takes(owner, begun.contains(&part)).then(|| {
                        begun.insert(part);
                        let mut it = it.clone();
                        if owner == Owner::Undo {
                            it.owner = repository::Owner::Session;
                        }
                        it
                    })
                },
            );
        chosen.collect()
    }

    pub(super) fn histories<'t>(
        spans: impl IntoIterator<Item = &'t Span>,
    ) -> BTreeMap<&'t [u8], History<'t>> {
        let mut histories = BTreeMap::<_, History>::new();
        for span in spans {
            span.items
                .iter()
                .for_each(|item| histories.entry(&item.path[..]).or_default().push((span.owner, item)));
        }
        histories
    }

    /// What the spans of one step changed, all told.
    pub fn net_of<'t>(spans: &[&'t Span]) -> Vec<Cow<'t, Item>> {
        let mut items: Vec<Cow<Item>> = match spans {
            [only] => only.items.iter().map(Cow::Borrowed).collect(),
            _ => {
                let histories = Self::histories(spans.iter().copied());
                histories
                    .values()
                    .filter_map(|history| Some(Cow::Owned(net(history, Selection::All)?.0)))
                    .collect()
            }
        };
        items.retain(|item| !item.incidental && !item.implied);
        items
    }

    /// The chosen changes, as the record of a session that had made only those.
    pub fn record(&self, selection: Selection) -> Record {
        let (mut items, mut besides) = (Vec::new(), Besides::default());
        for (path, history) in Self::histories(&self.spans) {
            match net(&history, selection) {
                Some((item, _)) if item.place.outside => {}
                Some((item, runs)) => {
                    besides.shared.extend(runs.map(|runs| (path.to_vec(), runs)));
                    let has_dir = item.before.iter().chain(&item.after).any(|node| node.meta.is_dir());
                    items.extend((has_dir || !item.incidental).then_some(item));
                }
                None if selection == Selection::All => {
                    let theirs = history.iter().filter(|(owner, _)| *owner == Owner::Operator);
                    let whole = theirs
                        .clone()
                        .next()
                        .zip(theirs.clone().next_back())
                        .and_then(|(first, last)| joined(first.1, last.1));
                    besides.operators.extend(
                        whole.filter(|it| !it.incidental && !it.implied).map(|it| (it.path, it.kind)),
                    );
                }
                None => {}
            }
        }
        let chosen = self.spans.iter().filter(|span| selection.takes(span.owner, false));
        besides.remakeable = chosen.flat_map(|span| span.remakeable.iter().cloned()).collect();
        let gaps = self.gaps.iter().filter(|(owner, _)| selection.takes(*owner, false));
        let mut incomplete: std::collections::BTreeSet<_> = gaps.map(|(_, text)| text.clone()).collect();
        incomplete.extend((!self.is_whole).then(|| "the later steps, since their file is damaged".into()));
        Record {
            worktree: self.base.worktree.clone(),
            history: self.base.history.clone(),
            items,
            incomplete: incomplete.into_iter().collect(),
            foreign: None,
            besides,
            ..self.base
        }
    }

    /// All that its changes refer to.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.spans.iter().flat_map(|span| &span.items).flat_map(|item| item.before.iter().chain(&item.after))
    }

    /// Whose change the sweep found after the tracker's last look.
    fn late_owner(&self, difference: &Difference) -> Owner {
        let is_late =
            |time| difference.is_after(time) && difference.after.is_none_or(|it| it.node.meta.changed > time);
        if self.is_whole && self.over_since.is_some_and(is_late) || self.seals.cover(&difference.path) {
            return Owner::Operator;
        }
        Owner::Step(self.last_step())
    }

    fn last_step(&self) -> u32 {
        self.calls.last().map_or(0, |call| call.step)
    }

    /// The paths among the sweep's differences that only the operator changed.
    pub(crate) fn operators<'c>(&self, comparison: &'c Comparison) -> HashSet<&'c [u8]> {
        let histories = Self::histories(&self.spans);
        let is_theirs = |difference: &Difference| {
            let history = histories.get(&difference.path[..]).map_or(&[][..], |history| history);
            let mut state = difference.before.map(|entry| &entry.node);
            let is_unbroken = history.iter().all(|(_, item)| {
                is_same(std::mem::replace(&mut state, item.after.as_ref()), item.before.as_ref())
            });
            let is_all_seen = is_same(state, difference.after.map(|entry| &entry.node));
            difference.kind.is_some()
                && is_unbroken
                && net(history, Selection::All).is_none()
                && (is_all_seen || self.late_owner(difference) == Owner::Operator)
        };
        let by_path = comparison.differences.chunk_by(|one, other| one.path == other.path);
        by_path.filter(|all| all.iter().all(is_theirs)).map(|all| &all[0].path[..]).collect()
    }

    /// Adds what the sweep found and the tracker had not, and returns it for the journal.
    pub(crate) fn catch_up(&mut self, comparison: &Comparison, record: &Record, now: &Tree) -> &[Span] {
        let span = |owner| Span { owner, items: Vec::new(), remakeable: Vec::new() };
        let (mut ours, mut theirs) = (span(Owner::Step(self.last_step())), span(Owner::Operator));
        let histories = Self::histories(&self.spans);
        let last = |path: &[u8]| histories.get(path).and_then(|history| Some(history.last()?.1));
        let owner = |path: &[u8]| {
            let found = comparison.differences.binary_search_by(|it| it.path[..].cmp(path));
            found.map(|position| self.late_owner(&comparison.differences[position])).ok()
        };
        let listed: HashSet<_> = record.items.iter().map(|item| &item.path[..]).collect();
        let unlisted = histories.keys().filter(|path| !listed.contains(*path)).filter_map(|path| last(path));
        for item in record.items.iter().chain(unlisted.filter(|item| !item.incidental)) {
            let before = last(&item.path).map_or(&item.before, |last| &last.after);
            let after = now.find(&item.path).map(|entry| &entry.node);
            if let Some(kind) = node::change(before.as_ref(), after) {
                let span = if owner(&item.path) == Some(Owner::Operator) { &mut theirs } else { &mut ours };
                span.items.push(Item { before: before.clone(), after: after.cloned(), kind, ..item.clone() });
            }
        }
        let known: HashSet<_> = self.spans.iter().flat_map(|span| &span.remakeable).collect();
        ours.remakeable
            .extend(record.besides.remakeable.iter().filter(|path| !known.contains(path)).cloned());
        let start = self.spans.len();
        self.spans
            .extend([ours, theirs].into_iter().filter(|span| span.items.len() + span.remakeable.len() > 0));
        &self.spans[start..]
    }

    /// Where the operator or an undo changed a path too, makes the record say what stands of the session's change.
    /// It may have deleted a file which was not there at launch. Returns the changes that the record lacked.
    pub(crate) fn amend(&self, record: &mut Record) -> Vec<Item> {
        let is_others = |(owner, item): &(Owner, &Item)| owner.step().is_none() && !item.place.outside;
        let histories =
            Self::histories(&self.spans).into_iter().filter(|(_, history)| history.iter().any(is_others));
        let mut nets: BTreeMap<_, _> =
            histories.map(|(path, history)| (path, net(&history, Selection::All))).collect();
        for (path, net) in &mut nets {
            match net.as_mut().and_then(|(_, runs)| runs.take()) {
                Some(runs) => _ = record.besides.shared.insert(path.to_vec(), runs),
                None => _ = record.besides.shared.remove(*path),
            }
        }
        record.items.retain_mut(|item| match nets.remove(&item.path[..]) {
            Some(Some((own, _))) => {
                *item = Item { violation: item.violation, secret: item.secret || own.secret, ..own };
                true
            }
            Some(None) => item.violation,
            None => true,
        });
        let unlisted = nets.into_values().flatten().map(|(item, _)| Item { violation: false, ..item });
        let unlisted: Vec<_> = unlisted.filter(|item| !item.incidental).collect();
        if !unlisted.is_empty() {
            record.items.extend_from_slice(&unlisted);
            record.items.sort_by(|one, other| one.path.cmp(&other.path));
        }
        unlisted
    }
}
