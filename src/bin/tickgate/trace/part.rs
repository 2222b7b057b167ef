//! What a column takes from its field, so that a name means the same in every format.

use anyhow::{Context, Result};

use super::client::{self, Who};
use crate::view::text::quoted;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Whole,
    Client,
    /// A table's own `client`, which may be any name. An address loses its port.
    Label,
    /// A client that always has a port, which IPv6 without brackets would hide.
    Peer,
    FirstHop,
    LastHop,
    WhoClient,
    WhoUser,
    /// An address that was put before the client.
    WhoForwarded,
    Method,
    /// Of a request line.
    Path,
    /// A path that may have a query.
    Target,
    Bytes,
}

/// The columns that a log's field gives, if they are not just itself.
pub(super) fn columns_of(field: &str) -> Option<&'static [(&'static str, Part)]> {
    Some(match field {
        "client" => &[("client", Part::Client)],
        "peer" => &[("client", Part::Peer)],
        "who" => &[("client", Part::WhoClient), ("user", Part::WhoUser)],
        "forwarded" => &[("forwarded", Part::FirstHop)],
        // The proxy has appended its own client.
        "hops" => &[("client", Part::LastHop), ("forwarded", Part::FirstHop)],
        "request" => &[("method", Part::Method), ("path", Part::Path), ("request", Part::Whole)],
        "bytes" => &[("bytes", Part::Bytes)],
        _ => return None,
    })
}

/// What servers call the usual columns, the most certain first.
pub(super) const ALIASES: [(&str, Part, &str); 9] = [
    (
        "client",
        Part::Client,
        "client_ip c-ip id.orig_h remote_addr remote_ip ClientAddr ClientHost client_address \
         remote_address downstream_remote_address remote_host source_ip src_ip ip",
    ),
    (
        "forwarded",
        Part::FirstHop,
        "X-Forwarded-For http_x_forwarded_for cs(X-Forwarded-For) forwardedfor xff fwd X-Real-IP \
         http_x_real_ip",
    ),
    ("user", Part::Whole, "remote_user cs-username ClientUsername"),
    ("method", Part::Whole, "request_method cs-method ClientRequestMethod"),
    ("path", Part::Target, "cs-uri-stem cs-uri request_uri uri RequestPath ClientRequestURI"),
    (
        "status",
        Part::Whole,
        "sc-status response_code DownstreamStatus EdgeResponseStatus response.status",
    ),
    (
        "bytes",
        Part::Bytes,
        "body_bytes_sent bytes_sent sc-bytes DownstreamContentSize response.size",
    ),
    ("referer", Part::Whole, "http_referer cs(Referer)"),
    ("agent", Part::Whole, "http_user_agent cs(User-Agent) User-Agent ua"),
];

impl Part {
    pub(super) fn is_client(self) -> bool {
        matches!(self, Self::Client | Self::Peer | Self::LastHop | Self::WhoClient)
    }

    pub(super) fn of(self, field: &[u8]) -> Result<&str> {
        fn without_query(target: &[u8]) -> &[u8] {
            target.split(|&byte| byte == b'?').next().unwrap_or_default()
        }
        let word =
            |index| field.split(|&byte| byte == b' ').filter(|word| !word.is_empty()).nth(index);
        let bytes = match self {
            Self::WhoClient => Who::split(field).client,
            Self::WhoUser => Who::split(field).user,
            Self::WhoForwarded => Who::split(field).before,
            Self::Method => word(0).unwrap_or_default(),
            Self::Path => without_query(word(1).unwrap_or_default()),
            Self::Target => without_query(field),
            _ => field,
        };
        let text = str::from_utf8(bytes).map(str::trim).ok();
        let text = text
            .with_context(|| format!("`{}` is not UTF-8: save the file as UTF-8", quoted(bytes)))?;
        Ok(match self {
            Self::Client | Self::WhoClient => client::checked(text)?,
            Self::Peer => client::checked(client::without_port(text))?,
            Self::Label if text.contains(':') => client::address(text).unwrap_or(text),
            Self::FirstHop => client::hops(text).next().unwrap_or_default(),
            Self::LastHop => client::hops(text).next_back().unwrap_or_default(),
            // With a port, it is a virtual host.
            Self::WhoForwarded => {
                let mut words = text.split([',', ' ']);
                words.find(|word| client::address(word) == Some(word)).unwrap_or_default()
            }
            Self::Bytes if text == "-" => "0",
            _ => text,
        })
    }
}
