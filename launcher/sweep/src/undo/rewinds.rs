//! The undos that a session has had. Each is a record of its own, which leads to all that it replaced.

use std::{fs, io};

use crate::record::Item;
use crate::repository::{GitRecord, Move};
use crate::steps::{Entry, Journal, Owner, Selection, Span};
use crate::store::{Area, Store, entries};

/// A rewind is named by its session, its number and its selection, with this between them.
pub const SEPARATOR: char = '.';

fn label(selection: Selection) -> String {
    match selection {
        Selection::All => "all".into(),
        Selection::Step(step) => format!("step-{step}"),
        Selection::From(step) => format!("from-{step}"),
    }
}

/// The names of those that stand, oldest first. An earlier release marked the session's own record.
pub(crate) fn all(store: &Store, session: &str) -> io::Result<Vec<String>> {
    let marks = entries(&Area::Undone.path(&store.state))?.into_iter();
    let names = marks.filter_map(|mark| mark.file_name().into_string().ok());
    let mut names: Vec<_> = names.filter(|name| name.split(SEPARATOR).next() == Some(session)).collect();
    names.sort();
    Ok(names)
}

/// Those that `--redo` takes back for this selection, newest first.
pub fn to_redo(store: &Store, session: &str, selection: Selection) -> io::Result<Vec<String>> {
    let is_meant = |name: &String| {
        selection == Selection::All || name.rsplit(SEPARATOR).next() == Some(&label(selection))
    };
    let is_saved = |name: &String| store.path(Area::Records, name).exists();
    Ok(all(store, session)?.into_iter().rev().filter(is_meant).filter(is_saved).collect())
}

pub fn next_name(store: &Store, session: &str, selection: Selection) -> io::Result<String> {
    let last = all(store, session)?.pop().and_then(|name| name.split(SEPARATOR).nth(1)?.parse::<u32>().ok());
    Ok(format!("{session}{SEPARATOR}{:06}{SEPARATOR}{}", last.unwrap_or(0) + 1, label(selection)))
}

/// Puts what an undo did after the session's end in its steps, so that the next undo starts from there.
pub fn note(store: &Store, session: &str, items: Vec<Item>, moves: Vec<Move>) -> anyhow::Result<()> {
    let journal = Journal::open(&store.state, session)?;
    journal.append(&Entry::Span(Span { owner: Owner::Undo, items, remakeable: Vec::new() }))?;
    if let Some(mut git) = GitRecord::load(store, session)?.filter(|_| !moves.is_empty()) {
        let start = git.moves.len();
        git.moves.extend(moves);
        git.moves[start..].iter_mut().for_each(|it| it.violation = false);
        git.save(store)?;
        journal.append(&Entry::Moves(Owner::Undo, start..git.moves.len()))?;
    }
    Ok(())
}

/// Once it has been taken back whole, the store may let go of it.
pub fn release(store: &Store, name: &str) -> io::Result<()> {
    fs::remove_file(store.path(Area::Undone, name))
}
