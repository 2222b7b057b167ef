//! One JSON object a line. Values stay text, so that a time keeps all its digits.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use anyhow::{Context, Result, anyhow};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::limits;

/// How deep a member may be nested and still be a column.
const MAX_DEPTH: usize = 8;
/// A member with a longer name is no column: the path of each member inside it repeats the name.
const MAX_NAME_BYTES: usize = 256;

/// The names that lead to a member, outermost first.
pub(super) type Path = Vec<String>;

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

pub(super) struct Object<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'a> Object<'a> {
    pub(super) fn parse(line: &'a [u8]) -> Result<Self> {
        let line = str::from_utf8(line).context("it is not UTF-8: save the file as UTF-8")?;
        serde_json::from_str(line).map_err(|error| {
            // The parser saw this line alone, so it would call it line 1.
            let problem = error.to_string().replace(" at line 1 column ", " at column ");
            anyhow!("it is not one whole JSON object: {problem}")
        })
    }

    fn nested(value: &'a RawValue) -> Option<Self> {
        value.get().starts_with('{').then(|| serde_json::from_str(value.get()).ok())?
    }

    /// The text of a member. One that is missing or null is empty.
    pub(super) fn get(&self, path: &[impl AsRef<str>]) -> Result<Cow<'a, str>> {
        let Some((first, rest)) = path.split_first() else { return Ok("".into()) };
        match self.0.iter().find(|(name, _)| name.0 == first.as_ref()) {
            Some((_, value)) if rest.is_empty() => text(value),
            found => {
                found.and_then(|it| Self::nested(it.1)).map_or(Ok("".into()), |it| it.get(rest))
            }
        }
    }

    fn collect_leaves(&self, outer: &[String], leaves: &mut BTreeMap<Path, (usize, String)>) {
        for (name, value) in self.0.iter().filter(|(name, _)| name.0.len() <= MAX_NAME_BYTES) {
            if leaves.len() == limits::COLUMNS {
                return;
            }
            let path = [outer, &[name.0.as_ref().into()]].concat();
            let first = (leaves.len(), text(value).unwrap_or_default());
            match Self::nested(value).filter(|_| path.len() < MAX_DEPTH) {
                Some(inner) => inner.collect_leaves(&path, leaves),
                None => _ = leaves.entry(path).or_insert_with(|| (first.0, first.1.into())),
            }
        }
    }
}

/// The member `name` of the object in `line`. Docker puts it first, and what follows is then not parsed.
pub(super) fn string_in(line: &[u8], name: &str) -> Option<String> {
    let as_first = || {
        let value =
            line.strip_prefix(b"{\"")?.strip_prefix(name.as_bytes())?.strip_prefix(b"\":")?;
        // A brace may start another line that has run into this one.
        let value = value.strip_suffix(b"}").filter(|it| memchr::memchr(b'{', it).is_none())?;
        String::deserialize(&mut serde_json::Deserializer::from_slice(value)).ok()
    };
    as_first().or_else(|| Some(Object::parse(line).ok()?.get(&[name]).ok()?.into_owned()))
}

pub(super) fn starts_object(line: &[u8]) -> bool {
    line.trim_ascii_start()
        .strip_prefix(b"{")
        .is_some_and(|inside| inside.trim_ascii_start().starts_with(b"\""))
}

/// Every member of `objects` that is not itself an object, with its first value, in the order met.
pub(super) fn members(objects: &[Object<'_>]) -> Vec<(Path, String)> {
    let mut leaves = BTreeMap::new();
    objects.iter().for_each(|object| object.collect_leaves(&[], &mut leaves));
    let mut leaves = Vec::from_iter(leaves);
    leaves.sort_by_key(|&(_, (place, _))| place);
    leaves.into_iter().map(|(path, (_, value))| (path, value)).collect()
}

fn text(value: &RawValue) -> Result<Cow<'_, str>> {
    Ok(match value.get() {
        "null" => "".into(),
        quoted if quoted.starts_with('"') && quoted.contains('\\') => {
            serde_json::from_str::<Text<'_>>(quoted).context("a string has a bad escape")?.0
        }
        plain => plain.trim_matches('"').into(),
    })
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Object(Vec::with_capacity(16)))
    }
}

/// An empty object visits a map, and becomes it.
impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
