//! The names of the keys in Redis: `prefix:v1:name:algorithm:key`. `docs/redis.md` has the format.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{RedisError, script::Micros};
use crate::policy::Algorithm;

/// Changes only when a release cannot read what an earlier one stored under the same name.
const FORMAT: &str = "v1";
/// Everything else is percent-encoded, so a key has no `:` to reach another limiter's keys and no
/// `{` to choose a cluster slot.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
/// A longer key is stored as its digest, so that strangers cannot choose how much memory it takes.
const MAX_KEY_BYTES: usize = 128;
const MAX_NAME_BYTES: usize = 128;

/// All of a key's name but the user's part.
pub(super) struct Namespace(String);

impl Namespace {
    pub(super) fn new(
        prefix: &str,
        name: &str,
        algorithm: Algorithm,
        span: Micros,
    ) -> Result<Self, RedisError> {
        check("prefix", prefix, "-._:")?;
        check("name", name, "-._")?;
        let period = if algorithm.is_window() { format!("-{span}us") } else { String::new() };
        Ok(Self(format!("{prefix}:{FORMAT}:{name}:{algorithm}{period}:")))
    }

    /// The two marks cannot begin an escaped key.
    pub(super) fn name_of(&self, key: Option<&str>) -> String {
        let mut name = String::with_capacity(self.0.len() + 48);
        name.push_str(&self.0);
        match key {
            None => name.push('!'),
            Some(key) if key.len() > MAX_KEY_BYTES => {
                name.extend(["#", &sha1_smol::Sha1::from(key).digest().to_string()]);
            }
            Some(key) => name.extend(utf8_percent_encode(key, ESCAPED)),
        }
        name
    }
}

fn check(what: &str, text: &str, marks: &str) -> Result<(), RedisError> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
    if is_plain && (1..=MAX_NAME_BYTES).contains(&text.len()) {
        return Ok(());
    }
    let start: String = text.chars().take(MAX_NAME_BYTES).collect();
    Err(RedisError::new(format!(
        "{start:?} cannot be the {what} of a limit in Redis: use 1 to {MAX_NAME_BYTES} ASCII \
         letters, digits and any of `{marks}`"
    )))
}
