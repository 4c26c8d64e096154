//! The untyped tree, with aliases expanded within limits and merge keys applied.

use std::cell::{Cell, OnceCell};
use std::collections::{HashMap, HashSet};
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, Visitor};

use super::{MAX_NESTING, too_deep};
use crate::error::Fault;

/// What a file may grow to through its aliases. Each value counts as its text plus a fixed part.
const MAX_EXPANDED_BYTES: usize = 16 << 20;
const BYTES_PER_VALUE: usize = 24;

pub(super) struct Node {
    pub line: Option<usize>,
    pub value: Value,
}

pub(super) enum Value {
    Null,
    Bool(bool),
    Integer(u64),
    OtherNumber(f64),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

pub(super) struct Source<'a> {
    text: &'a str,
    line_ends: Vec<usize>,
    expanded: Cell<usize>,
    /// The last word of each line and the first of the next, with that next line's number.
    seams: OnceCell<HashMap<[&'a str; 2], usize>>,
    /// A list's entry that the parser took from two lines.
    pub folded: OnceCell<Fault>,
}

impl<'a> Source<'a> {
    pub fn new(text: &'a str) -> Self {
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Self { text, line_ends, expanded: Cell::new(0), seams: OnceCell::new(), folded: OnceCell::new() }
    }

    pub fn root(&self) -> Builder<'_, 'a> {
        Builder { source: self, depth: 0 }
    }

    /// YAML joins lines with a space, so a missing or misplaced dash or comma makes one useless entry of two.
    fn note_if_folded(&self, item: &Node) {
        let Some(text) = item.text().filter(|_| item.line.is_none()) else { return };
        let seams = self.seams.get_or_init(|| {
            let ends = |(line, number): (&'a str, usize)| {
                Some((
                    words(line).next()?,
                    words(line).next_back()?,
                    number,
                    line.len() - line.trim_start().len(),
                ))
            };
            let lines: Vec<_> = self.text.lines().zip(1..).filter_map(ends).collect();
            let seam = |[(_, last, _, indent), (first, _, number, next_indent)]: &[_; 2]| {
                let is_next_item = *first == "-" && next_indent <= indent;
                (!is_next_item).then_some(([*last, *first], *number))
            };
            lines.array_windows().filter_map(seam).collect()
        });
        let words: Vec<_> = words(text).collect();
        if let Some(line) = words.array_windows().find_map(|pair| seams.get(pair)) {
            let remedy =
                "give each entry one line, with its dash in line with the others or a comma after it";
            let _ = self
                .folded
                .set(Fault::new(Some(*line), format!("this line joins the entry above it; {remedy}")));
        }
    }

    /// The parser reports no positions, but it lends plain scalars straight from the text.
    fn line_of(&self, lent: &str) -> Option<usize> {
        let offset = lent.as_ptr().addr().checked_sub(self.text.as_ptr().addr())?;
        (offset <= self.text.len()).then(|| self.line_ends.partition_point(|&end| end < offset) + 1)
    }
}

fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|it: char| it.is_whitespace() || "[]{},\"'".contains(it)).filter(|word| !word.is_empty())
}

#[derive(Clone, Copy)]
pub(super) struct Builder<'s, 'a> {
    source: &'s Source<'a>,
    depth: usize,
}

impl Builder<'_, '_> {
    fn node<E: de::Error>(self, line: Option<usize>, value: Value) -> Result<Node, E> {
        let size = if let Value::Text(text) = &value { text.len() } else { 0 };
        self.source.expanded.update(|bytes| bytes + size + BYTES_PER_VALUE);
        if self.source.expanded.get() > MAX_EXPANDED_BYTES {
            return Err(E::custom("the aliases expand to more than 16 MiB, so use fewer"));
        }
        Ok(Node { line, value })
    }

    fn deeper<E: de::Error>(self) -> Result<Self, E> {
        (self.depth < MAX_NESTING)
            .then_some(Self { depth: self.depth + 1, ..self })
            .ok_or_else(|| E::custom(too_deep()))
    }
}

impl<'de> DeserializeSeed<'de> for Builder<'_, '_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder<'_, '_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text, a list or keys with values")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        self.node(None, Value::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.visit_unit()
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Node, E> {
        self.node(None, Value::Bool(value))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Node, E> {
        self.node(None, Value::Integer(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Node, E> {
        self.visit_f64(value as f64)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Node, E> {
        self.node(None, Value::OtherNumber(value))
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<Node, E> {
        self.node(self.source.line_of(text), Value::Text(text.to_owned()))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        self.node(None, Value::Text(text.to_owned()))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, _: A) -> Result<Node, A::Error> {
        Err(de::Error::custom("YAML reads an unquoted `!` as a tag"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self.deeper()?)? {
            self.source.note_if_folded(&item);
            items.push(item);
        }
        self.node(None, Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let (mut pairs, mut merged) = (Vec::new(), Vec::new());
        while let Some((key, value)) = access.next_entry_seed(self.deeper()?, self.deeper()?)? {
            match (key.text(), value.value) {
                (Some("<<"), Value::List(maps)) => merged.extend(maps.into_iter().map(|map| map.value)),
                (Some("<<"), map) => merged.push(map),
                (_, other) => pairs.push((key, Node { value: other, ..value })),
            }
        }
        let mut seen: HashSet<_> = pairs.iter().map(|(key, _)| key.text().map(str::to_owned)).collect();
        for map in merged {
            let Value::Map(more) = map else { return Err(de::Error::custom("`<<` takes keys with values")) };
            pairs.extend(more.into_iter().filter(|(key, _)| seen.insert(key.text().map(str::to_owned))));
        }
        self.node(None, Value::Map(pairs))
    }
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }
}
