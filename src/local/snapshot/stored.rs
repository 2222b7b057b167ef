//! A snapshot through `serde`. `docs/internals/formats.md` describes both formats.

use std::{
    fmt,
    hash::Hasher,
    io::{self, BufWriter, Write},
    marker::PhantomData,
};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer},
    ser::{self, SerializeStruct},
};
use siphasher::sip::SipHasher13;

use super::{Hashed, Part, Snapshot, format_1};

const FIELDS: [&str; 4] = ["format", "named", "hashed", "checksum"];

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

impl<K: Serialize> Snapshot<K> {
    /// It is taken of the JSON text, whatever the snapshot is stored as, since `serde` does not show us the
    /// stored bytes. It has 63 bits, because some formats have only signed numbers.
    fn checksum(&self) -> io::Result<u64> {
        let mut writer = BufWriter::new(Checksum(SipHasher13::new()));
        serde_json::to_writer(&mut writer, &(&self.named, &self.hashed))?;
        writer.flush()?;
        Ok(writer.get_ref().0.finish() >> 1)
    }
}

impl<K: Serialize> Serialize for Snapshot<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let checksum = self.checksum().map_err(ser::Error::custom)?;
        let mut fields = serializer.serialize_struct("Snapshot", FIELDS.len())?;
        fields.serialize_field(FIELDS[0], &(Format::Two as u32))?;
        fields.serialize_field(FIELDS[1], &self.named)?;
        fields.serialize_field(FIELDS[2], &self.hashed)?;
        fields.serialize_field(FIELDS[3], &checksum)?;
        fields.end()
    }
}

/// The keys must be `Serialize` too, for the checksum.
impl<'de, K: Deserialize<'de> + Serialize> Deserialize<'de> for Snapshot<K> {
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
    checksum: Option<u64>,
}

impl<K: Serialize> Fields<K> {
    fn into_snapshot<E: de::Error>(self) -> Result<Snapshot<K>, E> {
        let snapshot = Snapshot { named: self.named, hashed: self.hashed };
        match self.checksum {
            None if self.format == Format::Two => Err(E::missing_field(FIELDS[3])),
            Some(stored) if stored != snapshot.checksum().map_err(E::custom)? => {
                Err(E::custom("the snapshot is damaged: its checksum does not match"))
            }
            Some(_) | None => Ok(snapshot),
        }
    }
}

struct Reader<K>(PhantomData<K>);

impl<'de, K: Deserialize<'de> + Serialize> Visitor<'de> for Reader<K> {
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
            let named: format_1::Part<K> = next(&mut fields, 1)?;
            let hashed: Vec<format_1::Hashed> = next(&mut fields, 2)?;
            let hashed = hashed.into_iter().map(Into::into).collect();
            return Ok(Snapshot { named: named.into(), hashed });
        }
        let (named, hashed) = (next(&mut fields, 1)?, next(&mut fields, 2)?);
        Fields { format, named, hashed, checksum: Some(next(&mut fields, 3)?) }.into_snapshot()
    }
}

/// The next of `fields`, which has this `index`.
fn next<'de, T: Deserialize<'de>, A: SeqAccess<'de>>(
    fields: &mut A,
    index: usize,
) -> Result<T, A::Error> {
    fields.next_element()?.ok_or_else(|| de::Error::missing_field(FIELDS[index]))
}
