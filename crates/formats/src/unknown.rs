//! The keys of a JSON object that we don't know. They are kept as text, since serde's `flatten` would build trees of
//! them that take a hundred times the file's size.

use std::fmt;

use serde::de::{DeserializeSeed, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

#[derive(Clone, Debug, Default)]
pub struct Unknown(Vec<(Box<str>, Box<RawValue>)>);

impl Unknown {
    /// Each key, and its value's JSON.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, value.get()))
    }

    /// Wraps the deserializer of a struct, so that the keys which the struct lacks end up here.
    pub(crate) fn collecting<D>(&mut self, inner: D) -> Sorter<'_, D> {
        Sorter { inner, known: &[], unknown: self }
    }
}

impl PartialEq for Unknown {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Serialize for Unknown {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

/// Finishes serde's traits for a struct that derives them with `remote = "Self"`. The field that gets the unknown
/// keys is marked `flatten` and `skip_deserializing`.
macro_rules! keep_unknown {
    ($name:ident.$field:ident = $convert:expr) => {
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let mut unknown = $crate::unknown::Unknown::default();
                let known = Self::deserialize(unknown.collecting(deserializer))?;
                Ok(Self { $field: $convert(unknown), ..known })
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                Self::serialize(self, serializer)
            }
        }
    };
    ($name:ident) => {
        $crate::unknown::keep_unknown!($name.unknown = std::convert::identity);
    };
}
pub(crate) use keep_unknown;

/// Wraps in turn a deserializer, the struct's visitor, and the object's entries.
pub(crate) struct Sorter<'a, T> {
    inner: T,
    known: &'static [&'static str],
    unknown: &'a mut Unknown,
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Sorter<'_, D> {
    type Error = D::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.inner.deserialize_map(Sorter { inner: visitor, known, unknown: self.unknown })
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Sorter<'_, V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.inner.expecting(formatter)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(Sorter { inner: entries, known: self.known, unknown: self.unknown })
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Sorter<'_, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        while let Some(key) = self.inner.next_key::<Box<str>>()? {
            if self.known.contains(&&*key) {
                return seed.deserialize((&*key).into_deserializer()).map(Some);
            }
            self.unknown.0.push((key, self.inner.next_value()?));
        }
        self.unknown.0.shrink_to_fit();
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.inner.next_value_seed(seed)
    }
}
