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
        let (text, mut quoted) = (rest?, false);
        let cut = (0..text.len()).rev().find(|&at| {
            let escapes = || text[..at].iter().rev().take_while(|byte| **byte == b'\\').count();
            quoted ^= text[at] == b'"' && escapes().is_multiple_of(2);
            text[at] == separator && !quoted
        });
        rest = cut.map(|at| &text[..at]);
        Some(text[cut.map_or(0, |at| at + 1)..].trim_ascii())
    });
    pieces.filter(|piece| !piece.is_empty())
}

/// The value of `for` in an element of `Forwarded`, if there is exactly one.
fn for_parameter(element: &[u8]) -> Option<&[u8]> {
    let mut values = pieces_from_right(element, b';').filter_map(|pair| {
        let (name, value) = pair.split_at_checked("for=".len())?;
        name.eq_ignore_ascii_case(b"for=").then_some(value)
    });
    values.next().filter(|_| values.next().is_none())
}

/// An address, with or without quotes, brackets and a port.
pub(super) fn address(node: &[u8]) -> Option<IpAddr> {
    let node = str::from_utf8(node).ok()?.trim_matches('"');
    match node.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?.0.parse().ok(),
        None => node.parse().ok().or_else(|| node.rsplit_once(':')?.0.parse().ok()),
    }
}
