//! A snapshot through `serde`. `docs/internals/formats.md` describes both formats.
//!
//! Each key is stored as its JSON text, and the checksum is taken of that text. So it holds for a key that comes
//! back a little different, as when the user's type has gained a field.

use std::{
    fmt,
    hash::Hasher,
    io::{self, BufWriter, Write},
    marker::PhantomData,
};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeOwned, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer},
    ser::{self, SerializeStruct},
};
use siphasher::sip::SipHasher13;

use super::{Hashed, Part, Snapshot, format_1};

const FIELDS: [&str; 4] = ["format", "by_name", "hashed", "checksum"];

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

/// Hashes what is written to it.
struct Checksum(SipHasher13);

impl Write for Checksum {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// It is taken of the JSON text, whatever the snapshot is stored as, since `serde` does not show us the stored
/// bytes. So the fields of a format, and the text of a policy, must stay as they are. It has 63 bits, because
/// some formats have only signed numbers.
fn checksum_of(by_name: &Part<String>, hashed: &[Hashed]) -> io::Result<u64> {
    let mut writer = BufWriter::new(Checksum(SipHasher13::new()));
    serde_json::to_writer(&mut writer, &(by_name, hashed))?;
    writer.flush()?;
    Ok(writer.get_ref().0.finish() >> 1)
}

fn with_keys_as_text<K: Serialize>(part: &Part<K>) -> serde_json::Result<Part<String>> {
    let mut keys = Vec::with_capacity(part.keys.len());
    for (key, saved) in &part.keys {
        keys.push((serde_json::to_string(key)?, saved.clone()));
    }
    Ok(Part { taken_at: part.taken_at, policy: part.policy, age: part.age, keys })
}

fn with_keys_parsed<K: DeserializeOwned>(part: Part<String>) -> serde_json::Result<Part<K>> {
    let mut keys = Vec::with_capacity(part.keys.len());
    for (text, saved) in part.keys {
        keys.push((serde_json::from_str(&text)?, saved));
    }
    Ok(Part { taken_at: part.taken_at, policy: part.policy, age: part.age, keys })
}

impl<K: Serialize> Serialize for Snapshot<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let by_name = with_keys_as_text(&self.named).map_err(|error| {
            ser::Error::custom(format_args!("a key cannot be written as JSON: {error}"))
        })?;
        let checksum = checksum_of(&by_name, &self.hashed).map_err(ser::Error::custom)?;
        let mut fields = serializer.serialize_struct("Snapshot", FIELDS.len())?;
        fields.serialize_field(FIELDS[0], &(Format::Two as u32))?;
        fields.serialize_field(FIELDS[1], &by_name)?;
        fields.serialize_field(FIELDS[2], &self.hashed)?;
        fields.serialize_field(FIELDS[3], &checksum)?;
        fields.end()
    }
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Snapshot<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_struct("Snapshot", &FIELDS, Reader(PhantomData))
    }
}

/// The fields of both formats.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields<K> {
    /// It is written first, so that another format is refused before its fields are.
    format: Format,
    /// Format 1 has this in place of `by_name`, with the keys as they are.
    named: Option<Part<K>>,
    by_name: Option<Part<String>>,
    hashed: Vec<Hashed>,
    checksum: Option<u64>,
}

impl<K: DeserializeOwned> Fields<K> {
    fn into_snapshot<E: de::Error>(self) -> Result<Snapshot<K>, E> {
        let Self { format, named, by_name, hashed, checksum } = self;
        if format == Format::One {
            return Ok(Snapshot { named: named.ok_or_else(|| E::missing_field("named"))?, hashed });
        }
        let checksum = checksum.ok_or_else(|| E::missing_field(FIELDS[3]))?;
        let by_name = by_name.ok_or_else(|| E::missing_field(FIELDS[1]))?;
        if checksum != checksum_of(&by_name, &hashed).map_err(E::custom)? {
            return Err(E::custom("the snapshot is damaged: its checksum does not match"));
        }
        let named = with_keys_parsed(by_name).map_err(|error| {
            E::custom(format_args!("the snapshot has a key of another type: {error}"))
        })?;
        Ok(Snapshot { named, hashed })
    }
}

struct Reader<K>(PhantomData<K>);

impl<'de, K: DeserializeOwned> Visitor<'de> for Reader<K> {
    type Value = Snapshot<K>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a snapshot")
    }

    /// Fields with names can be missing, so one set of types reads both formats.
    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Snapshot<K>, A::Error> {
        Fields::deserialize(MapAccessDeserializer::new(map))?.into_snapshot()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut fields: A) -> Result<Snapshot<K>, A::Error> {
        let format = next(&mut fields, 0)?;
        if format == Format::One {
            let named: format_1::Format1Part<K> = next(&mut fields, 1)?;
            let hashed: Vec<format_1::Format1Hashed> = next(&mut fields, 2)?;
            let hashed = hashed.into_iter().map(Into::into).collect();
            return Ok(Snapshot { named: named.into(), hashed });
        }
        let (by_name, hashed) = (Some(next(&mut fields, 1)?), next(&mut fields, 2)?);
        let checksum = Some(next(&mut fields, 3)?);
        Fields { format, named: None, by_name, hashed, checksum }.into_snapshot()
    }
}

/// The next of `fields`, which has this `index`.
fn next<'de, T: Deserialize<'de>, A: SeqAccess<'de>>(
    fields: &mut A,
    index: usize,
) -> Result<T, A::Error> {
    fields.next_element()?.ok_or_else(|| de::Error::missing_field(FIELDS[index]))
}
