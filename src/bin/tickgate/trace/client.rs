//! Who sent a request: an address or a host name, with no port.

use std::net::{IpAddr, Ipv6Addr};

use anyhow::{Result, ensure};

use crate::view::text::excerpt;

/// The address that `text` is, with or without a port.
pub(super) fn address(text: &str) -> Option<&str> {
    let is_address = |text: &&str| {
        text.parse::<IpAddr>().is_ok()
            || text.split_once('%').is_some_and(|(zoned, _)| zoned.parse::<Ipv6Addr>().is_ok())
    };
    let bare =
        Some(text).filter(is_address).or_else(|| Some(without_port(text)).filter(is_address))?;
    Some(bare.strip_prefix("::ffff:").filter(|mapped| mapped.contains('.')).unwrap_or(bare))
}

pub(super) fn without_port(text: &str) -> &str {
    let (front, port) =
        text.split_at(text.len() - text.bytes().rev().take_while(u8::is_ascii_digit).count());
    let host = front.strip_suffix(':').filter(|_| port.parse::<u16>().is_ok());
    host.unwrap_or(text).trim_matches(['[', ']'])
}

/// It is empty where the server had none.
pub(super) fn checked(text: &str) -> Result<&str> {
    if let Some(address) = address(text) {
        return Ok(address);
    }
    if matches!(text, "" | "-" | "unix") || text.starts_with("unix:") {
        return Ok("");
    }
    let host = without_port(text);
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_alphanumeric() || c == '-' || c == '_')
    };
    let labels = host.strip_suffix('.').unwrap_or(host).rsplit('.');
    ensure!(
        labels.clone().all(is_label)
            && labels.take(1).any(|last| last.contains(char::is_alphabetic)),
        "the client `{}` is not an address or a host name: if another field has it, or you mean this \
         one as it is, name the fields with --pattern",
        excerpt(text)
    );
    Ok(host)
}

/// The addresses in a forwarding header, or among captured headers, from the farthest on.
pub(super) fn hops(list: &str) -> impl DoubleEndedIterator<Item = &str> {
    list.split([',', ' ', '+', '|', '{', '}', '"']).filter_map(address)
}

/// What stands before the time in an access log: `client identity user`, with what operators add to it.
pub(super) struct Who<'a> {
    pub(super) before: &'a [u8],
    pub(super) client: &'a [u8],
    pub(super) user: &'a [u8],
}

impl<'a> Who<'a> {
    pub(super) fn split(text: &'a [u8]) -> Self {
        let words = || text.split(|&byte| byte == b' ').filter(|word| !word.is_empty());
        let is_address =
            |word: &&[u8]| str::from_utf8(word).is_ok_and(|word| address(word).is_some());
        let start = |word: &[u8]| word.as_ptr().addr() - text.as_ptr().addr();
        let (usual, last) = (words().nth_back(2), words().next_back().unwrap_or_default());
        if let Some(client) = usual.filter(is_address) {
            return Self { before: &text[..start(client)], client, user: last };
        }
        // Hosts stand before or after the client, a dash may be missing, and a user may have spaces.
        let dash = words().skip(1).find(|word| *word == b"-").map(start);
        let front = || words().take_while(|word| dash.is_none_or(|dash| start(word) < dash));
        let named = if dash.is_some() { front().last() } else { usual };
        let client = front().filter(is_address).last().or(named).unwrap_or(text);
        let user = dash.map(|dash| text[dash + 1..].trim_ascii()).filter(|user| !user.is_empty());
        Self { before: &text[..start(client)], client, user: user.unwrap_or(last) }
    }
}
