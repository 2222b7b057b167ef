//! A snapshot through `serde`. `docs/internals/formats.md` describes both formats.
//!
//! Format 2 is format 1 and one more field. A derived reader would ask a binary format for that field
//! in any case, and so could not open format 1.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer},
    ser::SerializeStruct,
};

use super::{HashFunction, Hashed, Part, Snapshot};

const FIELDS: [&str; 4] = ["format", "named", "hashed", "hashed_1_3"];

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "u32")]
enum Format {
    One = 1,
    Two = 2,
}

impl TryFrom<u32> for Format {
    type Error = String;

    fn try_from(number: u32) -> Result<Self, String> {
        match number {
            1 => Ok(Self::One),
            2 => Ok(Self::Two),
            _ => Err(format!(
                "the snapshot has format {number}, and this version of tickgate reads formats 1 and 2"
            )),
        }
    }
}

impl Format {
    fn fields(self) -> usize {
        if self == Self::One { FIELDS.len() - 1 } else { FIELDS.len() }
    }
}

/// It has format 1 if that can say all of it, so that an earlier release can read it too.
impl<K: Serialize> Serialize for Snapshot<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (hashed_1_3, hashed): (Vec<_>, Vec<_>) =
            self.hashed.iter().partition(|it| it.function == HashFunction::Sip13);
        let format = if hashed_1_3.is_empty() { Format::One } else { Format::Two };
        let mut fields = serializer.serialize_struct("Snapshot", format.fields())?;
        fields.serialize_field(FIELDS[0], &(format as u32))?;
        fields.serialize_field(FIELDS[1], &self.named)?;
        fields.serialize_field(FIELDS[2], &hashed)?;
        if format == Format::Two {
            fields.serialize_field(FIELDS[3], &hashed_1_3)?;
        }
        fields.end()
    }
}

impl<'de, K: Deserialize<'de>> Deserialize<'de> for Snapshot<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_struct("Snapshot", &FIELDS, Reader(PhantomData))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields<K> {
    /// It is written first, so that another format is refused before its fields are.
    format: Format,
    named: Part<K>,
    hashed: Vec<Hashed>,
    hashed_1_3: Option<Vec<Hashed>>,
}

impl<K> Fields<K> {
    fn into_snapshot<E: de::Error>(self) -> Result<Snapshot<K>, E> {
        let Self { format, named, mut hashed, hashed_1_3 } = self;
        if format == Format::Two && hashed_1_3.is_none() {
            return Err(E::missing_field(FIELDS[3]));
        }
        for part in hashed_1_3.into_iter().flatten() {
            hashed.push(Hashed { function: HashFunction::Sip13, ..part });
        }
        Ok(Snapshot { named, hashed })
    }
}

struct Reader<K>(PhantomData<K>);

impl<'de, K: Deserialize<'de>> Visitor<'de> for Reader<K> {
    type Value = Snapshot<K>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a snapshot")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Snapshot<K>, A::Error> {
        Fields::deserialize(MapAccessDeserializer::new(map))?.into_snapshot()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut fields: A) -> Result<Snapshot<K>, A::Error> {
        let missing = |index: usize| de::Error::missing_field(FIELDS[index]);
        let format = fields.next_element()?.ok_or_else(|| missing(0))?;
        let named = fields.next_element()?.ok_or_else(|| missing(1))?;
        let hashed = fields.next_element()?.ok_or_else(|| missing(2))?;
        let hashed_1_3 = if format == Format::Two { fields.next_element()? } else { None };
        Fields { format, named, hashed, hashed_1_3 }.into_snapshot()
    }
}
