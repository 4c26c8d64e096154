//! The untyped tree, with aliases expanded within limits and merge keys applied.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, Visitor};

use super::{MAX_NESTING, too_deep};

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
}

impl<'a> Source<'a> {
    pub fn new(text: &'a str) -> Self {
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Self { text, line_ends, expanded: Cell::new(0) }
    }

    pub fn root(&'a self) -> Builder<'a> {
        Builder { source: self, depth: 0 }
    }

    /// The parser reports no positions, but it lends plain scalars straight from the text.
    fn line_of(&self, lent: &str) -> Option<usize> {
        let offset = lent.as_ptr().addr().checked_sub(self.text.as_ptr().addr())?;
        (offset <= self.text.len()).then(|| self.line_ends.partition_point(|&end| end < offset) + 1)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Builder<'a> {
    source: &'a Source<'a>,
    depth: usize,
}

impl Builder<'_> {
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

impl<'de> DeserializeSeed<'de> for Builder<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder<'_> {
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
