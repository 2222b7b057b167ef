//! The addresses that proxies pass on, read from the right.
//!
//! The client writes the left part of these headers and may leave anything there, such as an open
//! quote or bytes that are not text. Nothing to the left of an entry affects how it is read.

use std::{iter, net::IpAddr, str};

/// The header in which a proxy passes on its client's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ProxyHeader {
    /// `X-Forwarded-For: 203.0.113.7, 10.0.0.2`
    XForwardedFor,
    /// `Forwarded: for=203.0.113.7;proto=https, for=10.0.0.2` (RFC 7239)
    Forwarded,
}

impl ProxyHeader {
    /// The header's name, in lower case.
    #[must_use]
    pub fn name(self) -> &'static str {
        match self {
            Self::XForwardedFor => "x-forwarded-for",
            Self::Forwarded => "forwarded",
        }
    }

    /// The hops in one line of this header, nearest first. One with no address is `None`.
    pub(super) fn hops(self, line: &[u8]) -> impl Iterator<Item = Option<IpAddr>> {
        pieces_from_right(line, b',').map(move |entry| match self {
            Self::XForwardedFor => address(entry),
            Self::Forwarded => address(for_parameter(entry)?),
        })
    }
}

/// Splits at each `separator` that is not in quotes, and skips empty pieces.
///
/// A proxy copies the client's `Host` into a quoted parameter, so a plain split would let the
/// client add a `for` of its own.
fn pieces_from_right(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(text);
    let pieces = iter::from_fn(move || {
        let text = rest.take()?;
        let Some(at) = last_unquoted(text, separator) else { return Some(text) };
        rest = Some(&text[..at]);
        Some(&text[at + 1..])
    });
    pieces.map(<[u8]>::trim_ascii).filter(|piece| !piece.is_empty())
}

/// The position of the last `separator` that is not in quotes.
fn last_unquoted(text: &[u8], separator: u8) -> Option<usize> {
    let mut is_quoted = false;
    for (at, &byte) in text.iter().enumerate().rev() {
        if byte == b'"' && !ends_in_an_escape(&text[..at]) {
            is_quoted = !is_quoted;
        }
        if byte == separator && !is_quoted {
            return Some(at);
        }
    }
    None
}

/// Whether `text` escapes the byte after it, by ending in an odd number of backslashes.
fn ends_in_an_escape(text: &[u8]) -> bool {
    let backslashes = text.iter().rev().take_while(|byte| **byte == b'\\').count();
    !backslashes.is_multiple_of(2)
}

/// The value of `for` in an element of `Forwarded`, if there is exactly one.
fn for_parameter(element: &[u8]) -> Option<&[u8]> {
    let mut values = pieces_from_right(element, b';').filter_map(|pair| {
        let (name, value) = pair.split_at_checked("for=".len())?;
        name.eq_ignore_ascii_case(b"for=").then_some(value)
    });
    let value = values.next()?;
    if values.next().is_some() { None } else { Some(value) }
}

/// The address in `line`, of a header called `name` that must hold exactly one.
pub(super) fn single_address(name: &str, line: &[u8]) -> Option<IpAddr> {
    if line.contains(&b',') {
        return None;
    }
    let mut node = line.trim_ascii();
    // This header always ends with a port, which could pass for a group of an IPv6 address.
    if name == "cloudfront-viewer-address"
        && let Some(colon) = node.iter().rposition(|byte| *byte == b':')
    {
        node = &node[..colon];
    }
    address(node)
}

/// Reads an address, with or without quotes, brackets and a port.
fn address(node: &[u8]) -> Option<IpAddr> {
    let node = str::from_utf8(node).ok()?.trim_matches('"');
    match node.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?.0.parse().ok(),
        None => node.parse().ok().or_else(|| node.rsplit_once(':')?.0.parse().ok()),
    }
}
