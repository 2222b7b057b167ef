//! From a connection's address to the key of its client.

use std::{
    error::Error,
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;

use super::forwarded::{ProxyHeader, single_address};

/// One subscriber usually has at least a /64, and can use any address in it.
const DEFAULT_IPV6_PREFIX: u8 = 64;
const MAX_NAME_BYTES: usize = 256;

/// The header that is believed.
#[derive(Clone, Debug)]
enum Header {
    /// A header that lists hops.
    List(ProxyHeader),
    /// The name, in lower case, of a header that holds one address.
    Single(String),
}

/// Turns a peer's address into a key that the client cannot choose.
///
/// The *peer* is whoever has connected to your server. By default its address is the client's, and no header is
/// believed. If the peer is your proxy, name it with [`behind`](Self::behind) or [`behind_header`](Self::behind_header),
/// and the client's address is read from the header that it writes.
///
/// All IPv6 addresses in one /64 have one key, since a subscriber can usually use any of them.
/// [`ipv6_prefix`](Self::ipv6_prefix) changes that size. An IPv6 address that stands for an IPv4 client (mapped, or in
/// NAT64's `64:ff9b::/96`) has the key of that IPv4 address.
///
/// ```
/// use tickgate::http::{ClientIp, ProxyHeader};
///
/// let client_ip = ClientIp::new().behind(ProxyHeader::XForwardedFor, ["10.0.0.0/8"])?;
///
/// // The proxy at 10.0.0.2 has added the last address, which is grouped by /64. The client may have made up the first.
/// let key = client_ip.forwarded_key("10.0.0.2".parse()?, ["198.51.100.1, 2001:db8::7"]);
/// assert_eq!(key.to_string(), "2001:db8::");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct ClientIp {
    header: Option<Header>,
    proxies: Vec<IpNet>,
    ipv6_prefix: u8,
}

impl ClientIp {
    /// Uses the peer's own address, with IPv6 grouped by /64.
    #[must_use]
    pub fn new() -> Self {
        Self { header: None, proxies: Vec::new(), ipv6_prefix: DEFAULT_IPV6_PREFIX }
    }

    /// Reads the client's address from `header`, if the request comes from one of `proxies`. Those are addresses or
    /// ranges such as `10.0.0.0/8`.
    ///
    /// Name the header that your proxies write. They pass any other header on as the client sent it.
    ///
    /// # Errors
    /// If one of `proxies` is neither an address nor a range.
    pub fn behind(
        self,
        header: ProxyHeader,
        proxies: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, ClientIpError> {
        self.trusting(Header::List(header), proxies)
    }

    /// As [`behind`](Self::behind), with the header by its name in any letter case.
    ///
    /// Any header other than `Forwarded` and `X-Forwarded-For` must hold one address, as `X-Real-IP` and
    /// `CF-Connecting-IP` do. Your proxies must replace any such header that the client has sent. If it holds anything
    /// else or is repeated, the request counts against the proxy's address.
    ///
    /// # Errors
    /// If `name` is not a header's name, or one of `proxies` is neither an address nor a range.
    pub fn behind_header(
        self,
        name: &str,
        proxies: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, ClientIpError> {
        // A token of RFC 9110.
        let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_token) {
            let start: String = name.chars().take(MAX_NAME_BYTES).collect();
            return Err(ClientIpError(format!(
                "{start:?} is not a header's name: write one like X-Real-IP"
            )));
        }
        let name = name.to_ascii_lowercase();
        let lists = [ProxyHeader::XForwardedFor, ProxyHeader::Forwarded];
        let header = match lists.into_iter().find(|list| list.name() == name) {
            Some(list) => Header::List(list),
            None => Header::Single(name),
        };
        self.trusting(header, proxies)
    }

    fn trusting(
        self,
        header: Header,
        proxies: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, ClientIpError> {
        let proxies = proxies.into_iter().map(|text| parse_range(text.as_ref()));
        Ok(Self { header: Some(header), proxies: proxies.collect::<Result<_, _>>()?, ..self })
    }

    /// Groups IPv6 addresses by their first `bits`.
    ///
    /// # Errors
    /// If `bits` is above 128.
    pub fn ipv6_prefix(self, bits: u8) -> Result<Self, ClientIpError> {
        if u32::from(bits) > Ipv6Addr::BITS {
            return Err(ClientIpError(format!("/{bits} is not an IPv6 prefix: use 0 to 128")));
        }
        Ok(Self { ipv6_prefix: bits, ..self })
    }

    /// The header that is believed, if it is `Forwarded` or `X-Forwarded-For`.
    /// [`header_name`](Self::header_name) gives the name of any header.
    #[must_use]
    pub fn header(&self) -> Option<ProxyHeader> {
        match self.header {
            Some(Header::List(header)) => Some(header),
            Some(Header::Single(_)) | None => None,
        }
    }

    /// The name, in lower case, of the header that is believed, if there is one. Pass that header's lines to
    /// [`forwarded_key`](Self::forwarded_key).
    #[must_use]
    pub fn header_name(&self) -> Option<&str> {
        self.header.as_ref().map(|header| match header {
            Header::List(header) => header.name(),
            Header::Single(name) => name,
        })
    }

    /// The key of a request from `peer`, given all lines of the proxy header in their order.
    ///
    /// It reads the header from the right, and makes the key from the first address that is not one of your proxies.
    /// If a proxy gives no address, or a malformed one, it uses that proxy's own address.
    #[inline]
    pub fn forwarded_key<'a, L: AsRef<[u8]> + ?Sized + 'a>(
        &self,
        peer: IpAddr,
        lines: impl IntoIterator<Item = &'a L, IntoIter: DoubleEndedIterator>,
    ) -> IpAddr {
        self.key(self.sender(peer, lines).address)
    }

    /// The sender of a request from `peer`, with its whole address.
    #[inline(always)]
    pub(super) fn sender<'a, L: AsRef<[u8]> + ?Sized + 'a>(
        &self,
        peer: IpAddr,
        lines: impl IntoIterator<Item = &'a L, IntoIter: DoubleEndedIterator>,
    ) -> Sender {
        let mut client = peer.to_canonical();
        let is_proxy = |address: IpAddr| self.proxies.iter().any(|range| range.contains(&address));
        // A proxy's own address only stands in for its client, until a header names that client.
        let mut is_stand_in = self.header.is_some() && is_proxy(client);
        let mut lines = lines.into_iter().rev().map(AsRef::as_ref);
        match self.header {
            Some(Header::List(header)) => {
                let mut hops = lines.flat_map(|line| header.hops(line));
                while is_proxy(client) {
                    let Some(hop) = hops.next() else { break };
                    is_stand_in = hop.is_none();
                    let Some(address) = hop else { break };
                    client = address.to_canonical();
                }
            }
            Some(Header::Single(ref name)) if is_proxy(client) => {
                if let Some(line) = lines.next()
                    && lines.next().is_none()
                    && let Some(address) = single_address(name, line)
                {
                    client = address;
                    is_stand_in = false;
                }
            }
            Some(Header::Single(_)) | None => {}
        }
        Sender { address: client, is_stand_in }
    }

    /// The key of `client`: its IPv4 address, or the first address of its IPv6 prefix. No header
    /// is read.
    #[inline(always)]
    #[must_use]
    pub fn key(&self, client: IpAddr) -> IpAddr {
        match client.to_canonical() {
            four @ IpAddr::V4(_) => four,
            IpAddr::V6(address) => self.key_of_v6(address),
        }
    }

    /// Groups an IPv6 address by its prefix. Translators and tunnels are exceptions, because under their
    /// prefixes strangers share a /64.
    fn key_of_v6(&self, address: Ipv6Addr) -> IpAddr {
        let bits = address.to_bits();
        let kept = match address.segments() {
            // NAT64's well-known prefix (RFC 6052), and translated addresses (RFC 2765).
            [0x64, 0xff9b, 0, 0, 0, 0, ..] | [0, 0, 0, 0, 0xffff, 0, ..] => {
                return Ipv4Addr::from_bits(bits as u32).into();
            }
            // NAT64 for local use (RFC 8215), where the site chooses the place of the IPv4 address.
            [0x64, 0xff9b, 1, ..] => u128::MAX,
            // Teredo (RFC 4380): the prefix and the client's address, without its server and port.
            [0x2001, 0, ..] => u128::MAX << 96 | u128::from(u32::MAX),
            _ => !u128::MAX.unbounded_shr(self.ipv6_prefix.into()),
        };
        Ipv6Addr::from_bits(bits & kept).into()
    }
}

/// Who has sent a request, as far as can be believed.
#[derive(Clone, Copy)]
pub(super) struct Sender {
    pub(super) address: IpAddr,
    /// Whether the address is a proxy's, which has passed the request on for a client that it does not name.
    #[cfg_attr(not(feature = "tower"), expect(dead_code, reason = "only an allow list asks"))]
    pub(super) is_stand_in: bool,
}

impl Default for ClientIp {
    fn default() -> Self {
        Self::new()
    }
}

/// Reads an address or a range of addresses.
pub(super) fn parse_range(text: &str) -> Result<IpNet, ClientIpError> {
    let parsed = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
    parsed.ok().and_then(canonical_range).ok_or_else(|| {
        ClientIpError(format!("{text:?} is not an address or a range: write one like 10.0.0.0/8"))
    })
}

/// An IPv4-mapped range becomes IPv4, as the addresses that it is compared with do.
fn canonical_range(range: IpNet) -> Option<IpNet> {
    let network = range.network().to_canonical();
    // This is 96 for a mapped range, and 0 for any other.
    let mapping_bits = range.max_prefix_len() - IpNet::from(network).max_prefix_len();
    IpNet::new(network, range.prefix_len().checked_sub(mapping_bits)?).ok()
}

/// An option of a [`ClientIp`], or an allow list, that is not valid. The message names the value and the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientIpError(pub(super) String);

impl fmt::Display for ClientIpError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for ClientIpError {}
