//! Reading typed values out of the tree.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Deref;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserialize, Deserializer, IntoDeserializer, Visitor};

use super::tree::{Node, Value};
use crate::error::Fault;

/// A value and the line that it stands on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Located<T> {
    pub line: Option<usize>,
    pub value: T,
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: JsonSchema> JsonSchema for Located<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

/// The formats hold no tuples, so [`Node`] answers a request for one with its line and itself.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(deserializer)
            .map(|(line, value): (usize, T)| Self { line: (line > 0).then_some(line), value })
    }
}

impl IntoDeserializer<'_, Fault> for Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl Node {
    /// Values that the parser does not lend, such as numbers, take the line of their key or list.
    fn or_at(self, line: Option<usize>) -> Self {
        Self { line: self.line.or(line), ..self }
    }

    fn fault(&self, message: &str) -> Fault {
        Fault::new(self.line, message)
    }
}

fn refuse_repeats(pairs: &[(Node, Node)]) -> Result<(), Fault> {
    let mut seen = HashSet::new();
    match pairs
        .iter()
        .find_map(|(key, _)| key.text().filter(|text| !seen.insert(*text)).map(|text| (key, text)))
    {
        Some((key, text)) => Err(key.fault(&format!("the key `{text}` is repeated; join the two into one"))),
        None => Ok(()),
    }
}

impl<'de> Deserializer<'de> for Node {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let Self { line, value } = self;
        match value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(value),
            Value::Integer(value) => visitor.visit_u64(value),
            Value::OtherNumber(value) => visitor.visit_f64(value),
            Value::Text(text) => visitor.visit_string(text),
            Value::List(items) => {
                visitor.visit_seq(SeqDeserializer::new(items.into_iter().map(|n| n.or_at(line))))
            }
            Value::Map(pairs) => refuse_repeats(&pairs).and_then(|()| {
                visitor.visit_map(MapDeserializer::new(pairs.into_iter().map(|(key, value)| {
                    let value = value.or_at(key.line);
                    (key, value)
                })))
            }),
        }
        .map_err(|fault: Fault| fault.or_at(line))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        // A key with no value is a slip, not a wish for the default.
        visitor.visit_some(self)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.value {
            Value::Text(_) => self.deserialize_any(visitor),
            Value::Null => {
                Err(self.fault("an entry is empty; fill it in, remove it, or put `~` or `#` in quotes"))
            }
            Value::List(_) => Err(self.fault(
                "an entry is itself a list; write its items here, or put it in quotes if it is a pattern",
            )),
            _ => Err(self.fault("an entry is not read as text; put it in quotes")),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.value {
            Value::List(_) => self.deserialize_any(visitor),
            Value::Null => Self { value: Value::List(Vec::new()), ..self }.deserialize_any(visitor),
            _ => Err(self.fault("this key takes a list; write [one, two], or start each line with `- `")),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.value {
            Value::Map(_) => self.deserialize_any(visitor),
            Value::Null => Self { value: Value::Map(Vec::new()), ..self }.deserialize_any(visitor),
            _ => {
                Err(self
                    .fault("keys with values belong here; write `key: value`, with a space after the colon"))
            }
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        names: &[&str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let text = self.text().ok_or_else(|| self.fault(&format!("use one of: {}", names.join(", "))))?;
        visitor.visit_enum(text.to_owned().into_deserializer()).map_err(|fault: Fault| fault.or_at(self.line))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Fault> {
        let line = self.line;
        let number = Node { line: None, value: Value::Integer(line.unwrap_or(0) as u64) };
        visitor
            .visit_seq(SeqDeserializer::new([number, self].into_iter()))
            .map_err(|fault: Fault| fault.or_at(line))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct newtype_struct
        tuple_struct identifier ignored_any
    }
}
