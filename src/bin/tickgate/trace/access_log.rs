//! The common and combined log formats of Apache and nginx:
//!
//! `client - user [time] "method path protocol" status bytes ...`

use memchr::{memchr, memchr2};

pub(super) const COLUMNS: [&str; 7] =
    ["client", "user", "time", "method", "path", "status", "bytes"];
/// The place of `time` in [`COLUMNS`].
pub(super) const TIME: usize = 2;

/// The values of [`COLUMNS`], if this is such a line.
pub(super) fn split(line: &[u8]) -> Option<[&[u8]; COLUMNS.len()]> {
    let (who, rest) = split_at(b'[', line)?;
    let (time, rest) = split_at(b']', rest)?;
    // The virtual-host formats put the server's name before the client.
    let mut who = words(who).rev();
    let (user, _identity, client) = (who.next()?, who.next()?, who.next()?);

    // Some of nginx's formats put the status before the request.
    let (before, rest) = split_at(b'"', rest)?;
    let (request, after) = split_quoted(rest)?;
    let mut request = words(request);
    let (method, target) = (request.next().unwrap_or_default(), request.next().unwrap_or_default());
    let path = split_at(b'?', target).map_or(target, |(path, _query)| path);

    let mut response = words(before).chain(words(after));
    let (status, bytes) = (response.next()?, response.next()?);
    Some([client, user, time, method, path, status, if bytes == b"-" { b"0" } else { bytes }])
}

fn words(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split(|&byte| byte == b' ').filter(|word| !word.is_empty())
}

fn split_at(mark: u8, text: &[u8]) -> Option<(&[u8], &[u8])> {
    memchr(mark, text).map(|at| (&text[..at], &text[at + 1..]))
}

/// Splits at the first quote that has no backslash before it.
fn split_quoted(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut at = 0;
    loop {
        at += memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some((&text[..at], &text[at + 1..]));
        }
        at += 2;
    }
}
